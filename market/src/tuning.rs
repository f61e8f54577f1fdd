//! The market's constants. Values are in units of the lowest priority at stake, for each second.

use std::time::Duration;

use bourse_protocol::{Amounts, Cores, Cost, FEWEST_COPIES};

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

// Valuation

/// The cost of one more core of load on a full node. It falls with utilisation, which is what evens loads out.
pub const LOAD_COST: f64 = 0.3;
/// The cost of a start, for each core of the smaller party.
pub const START_COST: f64 = 0.008;
/// What a start costs beyond that on a node that must first fetch the files.
pub const FETCH_COST: f64 = 0.005;
/// The cost of unloading an application that has requests, which must then find another node, for each core.
pub const UNLOAD_COST: f64 = 0.003;
/// The same for one whose WebSockets or long requests would be cut.
pub const CUT_COST: f64 = 0.05;
/// The part of an unloaded share that the application's other holders are expected to take. From about 0.8 up, each
/// unloading leads to more than one other, and the market churns.
pub const RESALE: f64 = 0.6;
/// A node relies on that at most this often.
pub const RESALE_PAUSE: Duration = secs(10);
/// An application with no instance must be worth this many times what it displaces, so that noise swaps none back.
pub const OUTBID: f64 = 1.7;
/// The same for a spare that displaces spares.
pub const SPARE_OUTBID: f64 = 4.0;
/// The cost of filling a node's memory, for each of its cores. It steers new instances to empty nodes.
pub const MEMORY_COST: f64 = 0.002;
/// The least gain worth a trade, for each core of the smaller party.
pub const MARGIN: f64 = 1e-6;
/// Loads are evened out only by a node that is at least this busy...
pub const BALANCE_FROM: f64 = 0.5;
/// ...and only with a buyer whose utilisation is lower by this part of the seller's headroom.
pub const BALANCE_GAP: f64 = 0.3;
/// How a seller ranks a gain that must wait for a start, beside one that is there at once.
pub const COLD_DISCOUNT: f64 = 0.3;
/// Stands in for a cost that nobody has measured yet.
pub const ASSUMED_COST: Cost = Cost(0.005);
/// What an untried application's requests are hoped to be worth, in its bid for memory.
pub const HOPED_COST: Cost = Cost(0.02);
/// The most load that an application is assumed to have before its cost is measured.
pub const ASSUMED_LOAD: Cores = Cores(0.25);
/// What an instance of a minimum is worth, in whole nodes of guaranteed CPU.
pub const MINIMUM_WORTH: f64 = 10.0;
/// The knapsack settles for its best answer after this many branches.
pub const KNAPSACK_BRANCHES: u32 = 2_000;

// Blocks

/// The cost of a load that differs from the other nodes', against 1 for each resource's own. More would strand more.
pub const UNEVEN_COST: f64 = 20.0;
/// How much each resource counts in a group's spread. Disk space only has to fit.
pub const SPREAD_WEIGHTS: Amounts = Amounts { cpu: 0.3, memory: 0.3, disk: 0.0, disk_io: 0.2, network: 0.2 };
/// How many layouts the group search breeds from.
pub const POPULATION: usize = 12;
/// The trades that it may try for each pair of blocks...
pub const SEARCH_STEPS_PER_PAIR: usize = 300;
/// ...and in all.
pub const MOST_SEARCH_STEPS: usize = 5_000_000;

// Machines

/// A node stays hot once it has been so for this part of the time, in an average that fades over this long.
pub const STAYS_HOT: (f64, Duration) = (0.7, secs(60));
/// How often a node with machines looks at its heat and at what they use.
pub const MACHINE_WATCH: Duration = secs(5);
/// How long a machine that has arrived is not offered again for heat.
pub const MACHINE_REST: Duration = secs(600);
/// How many peers hear an offer of machines, and how long it gathers their bids.
pub const MACHINE_AUDIENCE: usize = 32;
pub const MACHINE_BIDDING_TIME: Duration = ms(500);
/// The pause after an offer or a move that came to nothing doubles from the first to the second.
pub const MOVE_PAUSE: (Duration, Duration) = (secs(2), secs(120));
/// How often an administrator's order is tried.
pub const MOVE_TRIES: u32 = 4;
/// How long a node keeps room for a machine that it has admitted or received, if no guest or title follows.
pub const ARRIVAL_WAIT: Duration = secs(60);
/// The part of its CPUs that a machine is assumed to use until it has been measured.
pub const ASSUMED_MACHINE_LOAD: f64 = 0.25;

// Auctions

/// How many peers, drawn at random, hear an offer or tender.
pub const AUDIENCE: usize = 8;
/// How many fruitless offers in a row are heard by up to four times as many.
pub const WIDE_OFFERS: u32 = 8;
/// A tender for a minimum that nobody answers is heard by twice as many each time, up to this.
pub const WIDEST_AUDIENCE: usize = 128;
/// How many other holders each holder knows, and how many of them all hear an offer.
pub const PEERS_KNOWN: usize = 6;
pub const PEERS_ASKED: usize = 8;
/// How long a seller gathers bids. Later ones are judged singly.
pub const BIDDING_TIME: Duration = ms(60);
/// How much longer a steward gathers them while each would displace a minimum.
pub const DISPLACEMENT_WAIT: Duration = ms(1500);
/// How long a bid sets capacity aside.
pub const BID_HOLD: Duration = ms(120);
/// How long a bid can be awarded, and a seller waits for word of an award.
pub const BID_LIFE: Duration = secs(3);
/// The most bids that a buyer or an auction remembers.
pub const MAX_BIDS: usize = 256;
/// The pause after an auction doubles from the first to the second while nothing sells.
pub const OFFER_PAUSE: (Duration, Duration) = (ms(150), secs(4));
pub const TENDER_PAUSE: (Duration, Duration) = (ms(200), secs(4));
/// The same for what is merely desirable: even loads, and spares and zones.
pub const TIDY_PAUSE: (Duration, Duration) = (secs(2), secs(120));
pub const SPARE_PAUSE: (Duration, Duration) = (secs(1), secs(30));
/// A steward stops asking for a spare after this many tenders, until something changes.
pub const SPARE_TRIES: u32 = 5;
/// A change in utilisation that makes a new offer worthwhile.
pub const NEWS: f64 = 0.004;
/// How many trades a report lists.
pub const TRADES_KEPT: usize = 32;

// Records

/// Inputs that arrive within this time share one decision.
pub const BATCH: Duration = ms(2);
/// The pause before an unacknowledged record or award is sent again.
pub const RESEND_PAUSE: (Duration, Duration) = (ms(500), secs(8));
/// How long a settled purchase is remembered, and a sale outlasts a silent buyer.
pub const RECEIPT_LIFE: Duration = secs(20);
pub const LONGEST_SLEEP: Duration = secs(20);
pub const CLAIM_REFRESH: Duration = secs(120);
pub const CLAIM_LIFE: Duration = secs(300);
/// A dispatcher repeats itself after a change, ever more slowly.
pub const DEMAND_PAUSE: (Duration, Duration) = (ms(600), secs(12));
/// While every request is served, news waits this long for each holding in the cluster, up to the longest.
pub const DEMAND_PAUSE_PER_HOLDING: Duration = Duration::from_micros(55);
pub const LONGEST_NEWS_PAUSE: Duration = secs(2);
pub const DEMAND_LIFE: Duration = secs(60);
/// How long a new steward listens for holders before it believes that there are none.
pub const STEWARD_GRACE: Duration = secs(1);
/// How long a restarted node has to find its instances healthy before its old records lapse.
pub const ADOPTION_GRACE: Duration = secs(3);
/// How long requests are held for an application that nobody has yet taken on.
pub const PLACEMENT_WAIT: Duration = secs(6);

// Instances

/// The pause after a failure doubles from the first to the second.
pub const FAILURE_PAUSE: (Duration, Duration) = (ms(500), secs(60));
/// An instance that has been healthy for this long clears its application's failures.
pub const PROVEN_AFTER: Duration = secs(30);
/// The longest wait for dispatchers to let go of an instance, without and with sticky sessions.
pub const DRAIN_TIME: Duration = secs(30);
pub const STICKY_DRAIN_TIME: Duration = secs(600);
/// An application with no minimum stops after this long without a request.
pub const IDLE_TIME: Duration = secs(60);
/// Each time that proves premature the wait is four times longer, up to this.
pub const LONGEST_IDLE_TIME: Duration = secs(3600);
/// A reservation takes effect this early, so that its instances are warm in time.
pub const RESERVATION_LEAD: Duration = secs(120);
/// A memory grant is this multiple of the working set.
pub const MEMORY_HEADROOM: f64 = 1.3;
/// How long a grant must have been too large before it shrinks.
pub const SHRINK_AFTER: Duration = secs(5);
/// An application that has had too many instances for `IDLE_TIME` loses one this often.
pub const SHRINK_PAUSE: Duration = secs(10);
/// How long the latest instance must have served before it is known whether more are needed.
pub const GROWTH_PAUSE: Duration = secs(2);
/// The pause between tries to move quiet minimums out of a busy application's way.
pub const ROOM_PAUSE: (Duration, Duration) = (secs(4), secs(60));
/// How long an instance must have been out of a dispatcher's reach before it moves.
pub const CUT_OFF_AFTER: Duration = secs(1);
/// How long its node then takes no work that others would, doubling while it keeps happening.
pub const CUT_OFF_PAUSE: (Duration, Duration) = (secs(10), secs(600));
pub const LEAST_CPU_GRANT: Cores = Cores(0.01);
/// The most instances of one application that a node runs.
pub const MOST_INSTANCES_ON_A_NODE: u32 = 128;

// Updates and drains

/// How long the first instance of a new version must serve well, unless its manifest says.
pub const TRIAL_TIME: Duration = secs(5);
/// A trial that has seen errors, but too few to judge by, goes on for up to this much longer.
pub const TRIAL_EXTENSION: Duration = secs(25);
/// A start that fails sooner than this is tried once more, as it may have been bad luck.
pub const QUICK_FAILURE: Duration = secs(5);
/// Errors have jumped if their rate is above twice the old version's plus this...
pub const ERROR_MARGIN: f64 = 0.05;
/// ...by at least this many errors.
pub const ERROR_EVIDENCE: f64 = 3.0;
/// How many of the latest requests the old version's rate of errors is taken over.
pub const BASELINE_REQUESTS: f64 = 2000.0;
/// How long a steward waits for its holders to hear of an update, or for a node with room to try it on.
pub const UPDATE_MUSTER: Duration = ms(1500);
/// A version that no node has found room for in this time fails its trial.
pub const UNPLACED_TIME: Duration = secs(15);
/// After the first, one in this many holders updates at a time.
pub const UPDATE_BATCHES: usize = 4;
/// A node that is giving an application up sells it first, if it takes more than this part of its CPU.
pub const LADEN: f64 = 2.0 * START_COST;
/// How long a node that must go waits for a sign that another will take an application on.
pub const RELIEF_WAIT: Duration = secs(3);

// Measurement

/// The shortest time over which CPU is set against requests.
pub const METER_WINDOW: Duration = ms(500);
/// How long a reading of the CPU in use takes to fade.
pub const USE_MEMORY: Duration = ms(300);
/// For how long dispatchers are still told that an application is out of CPU, so that a lull does not flood it.
pub const EXHAUSTION_MEMORY: Duration = secs(1);
/// How long a measurement of cost takes to fade.
pub const METER_MEMORY: Duration = secs(10);
/// How long a steady demand is averaged over.
pub const DEMAND_MEMORY: Duration = secs(4);
/// How many standard deviations make a change in demand, rather than noise.
pub const SURGE_DEVIATIONS: f64 = 4.0;

// Power

/// The cost of keeping a node awake under the goal `pack`, for each of its cores.
pub const POWER_COST: f64 = 0.02;
/// A node rests only if the others could spare this part of it too.
pub const REST_MARGIN: f64 = 0.1;
/// For how many of its wake times a node must have been needless before it rests.
pub const CALM: u32 = 5;
/// That wait doubles, up to this many times, whenever work lacks room soon after a node has rested.
pub const MOST_STRIKES: u32 = 5;
/// They hold the catalogue and the shipped files, and either can wake the rest if the other dies.
pub const FEWEST_AWAKE: usize = FEWEST_COPIES;
/// One node empties at a time, and one more for each so many that trade.
pub const REST_BATCHES: usize = 8;
/// Every node hears from every other, so a cluster with more nodes awake than this does not pack.
pub const MOST_PACKED: usize = 256;
pub const POWER_TICK: Duration = secs(1);
/// The time between a node's pulses is the first, or the second for each node if that is longer.
pub const PULSE_PERIOD: Duration = secs(5);
pub const PULSE_SPACING: Duration = ms(250);
/// The time between the points of the forecast of all demand, and how many of its misses are remembered.
pub const POWER_FORECAST_PERIOD: Duration = secs(30);
pub const MISSES_KEPT: usize = 120;
/// That forecast is never below the upper quartile of so many of the latest points.
pub const DIP_POINTS: usize = 30;
/// Demand is expected to exceed it by at most this factor, unless it has lately been as high.
pub const STEEPEST_RISE: f64 = 1.25;
/// How long the market has to find room for work before a node is called for it.
pub const ROOM_WAIT: Duration = secs(2);
/// A node that is not empty by then trades again. It allows for sticky sessions.
pub const EMPTYING_TIME: Duration = secs(900);
/// What a host is given to go off or to come back, beyond twice its wake time.
pub const POWER_PATIENCE: Duration = secs(30);
/// A power-off command that seems to have failed may yet take effect, so for this long the node takes no work.
pub const LATE_SHUTDOWN: Duration = secs(600);
/// The pause after a failure doubles from the first to the second.
pub const WAKE_PAUSE: (Duration, Duration) = (secs(30), secs(1800));
pub const REST_PAUSE: (Duration, Duration) = (secs(600), secs(6 * 3600));

// Spares

/// The value of a core of cover, beside that of a core in use.
pub const COVER_VALUE: f64 = 1e-3;
/// Even an application with no demand is covered for this part of a node.
pub const COVER_FLOOR: f64 = 0.007;
/// The cores of cover that a spare must give for each core's worth of an empty node's memory.
pub const COVER_RENT: f64 = 0.0003;
/// Spares leave the rest of a node's memory free, so that a start seldom waits for a stop.
pub const FULLEST_FOR_SPARES: f64 = 0.95;
/// An application gets spares once a holder has been this busy, or if it could not take twice its forecast.
pub const BUSY: f64 = 0.5;
pub const BUSY_MEMORY: Duration = secs(1800);
/// A holder beyond the minimum is let go once nothing has called for it for this long, and another after each pause.
pub const SURPLUS_TIME: (Duration, Duration) = (secs(600), secs(60));
/// The time between the points of a forecast.
pub const FORECAST_PERIOD: Duration = secs(20);
/// How long a high forecast takes to fade.
pub const PEAK_MEMORY: Duration = secs(1800);
/// How long a node remembers that it turned an application away for want of memory, and how many such.
pub const REFUSAL_MEMORY: Duration = secs(10);
pub const REFUSALS_KEPT: usize = 32;

// Jobs

/// The time over which a resource's use is averaged, and held against its SLA.
pub const SLA_WINDOW: Duration = secs(300);
/// How long a job's busiest window takes to fade.
pub const JOB_PEAK_MEMORY: Duration = secs(86_400);
/// How many jobs of a class the next one's needs are guessed from.
pub const JOBS_REMEMBERED: f64 = 4.0;
/// A job that this many later ones have overtaken goes to the priority queue.
pub const OVERTAKINGS: u32 = 32;
/// How often a node with jobs looks at what they use, and at what requests leave.
pub const JOB_REVIEW: Duration = ms(250);
/// Jobs leave this multiple of the CPU that more valuable requests need.
pub const REQUEST_HEADROOM: f64 = 1.2;
/// Jobs leave this part of a node's memory free or to spares, since a running job gives none back to a surge.
pub const SURGE_MEMORY: f64 = 0.2;
/// Requests that need less than this part of a node keep no job from starting.
pub const JOB_SLACK: f64 = 0.1;
/// A job that has waited this long is offered to nodes that could start it, until it has moved this often.
pub const JOB_PATIENCE: Duration = ms(250);
pub const VOLUNTARY_HOPS: u32 = 4;
/// How many jobs a node that must pass them on offers at a time.
pub const JOB_OFFERS: usize = 32;
/// How long a node must have been down before a job on it that asked for retries is retried elsewhere.
pub const LOST_AFTER: Duration = secs(15);
/// The same, for one that was passed a job as it switched off.
pub const SLEEPER_LOST_AFTER: Duration = secs(600);
/// How often a witness asks whether a job that it would retry is still its to watch.
pub const INQUIRY_PAUSE: Duration = secs(5);
/// A witness hears of an unfinished job this often, and drops one that a live holder has long not mentioned.
pub const NOTE_REFRESH: Duration = secs(60);
pub const NOTE_LIFE: Duration = secs(200);
/// How many unfinished jobs a node accepts, and how many ended ones it remembers.
pub const MOST_JOBS: usize = 2000;
