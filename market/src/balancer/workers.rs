//! Learns how many requests an instance serves at once, from the order of its replies.
//!
//! A server with four workers starts a fifth request only when one of the first four has ended. So a reply that
//! overtakes n earlier requests shows n + 1 workers, whatever the requests cost. Requests that all take equally long
//! overtake nothing, but then replies that come closer together than that time show the same.

use std::collections::VecDeque;
use std::time::Duration;

use bourse_protocol::Moment;

/// How many requests an instance is trusted with before it has shown anything, at first and at most.
const FIRST_ALLOWANCE: u32 = 4;
const BLIND_ALLOWANCE: u32 = 32;
/// A trial fails after this many requests in a row that were well past the known workers, and showed no more.
const MISSES: u32 = 5;
/// The pause after a failed trial starts at four reply times, and doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A figure that this many replies have not confirmed is lowered, as threads can swap two replies by chance.
const ROUND: u32 = 64;
/// This much work may queue in an instance, so that a quick one never idles for a round trip.
const PIPELINE: f64 = 0.002;

/// One reply, as evidence.
#[derive(Clone, Copy)]
pub struct Sample {
    /// How many requests were in flight when this one was sent, counting it.
    pub level: u32,
    /// How many of the earlier ones still are.
    pub overtaken: u32,
    pub latency: Duration,
}

#[derive(Clone)]
pub struct Workers {
    /// The most that two replies have each shown.
    shown: u32,
    /// What `shown` was when a trial last failed. `None` if it has no limit that has been reached.
    limit: Option<u32>,
    /// From then on it is tried with twice as many.
    trial_from: Moment,
    failed_trials: u32,
    misses: u32,
    /// A higher figure that one reply has shown.
    candidate: Option<u32>,
    /// What it is trusted with until a trial fails.
    allowance: u32,
    /// The replies of this round, and the three highest figures that they showed.
    round: (u32, [u32; 3]),
    /// The latest times that requests took without queueing, in seconds.
    times: VecDeque<f64>,
    /// The times of the replies that overlap the next.
    replies: VecDeque<Moment>,
    /// How many requests make up `PIPELINE`.
    pipeline: u32,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            shown: 1,
            limit: None,
            trial_from: Moment::default(),
            failed_trials: 0,
            misses: 0,
            candidate: None,
            allowance: FIRST_ALLOWANCE,
            round: (0, [0; 3]),
            times: VecDeque::new(),
            replies: VecDeque::new(),
            pipeline: 0,
        }
    }
}

impl Workers {
    /// What a new instance of the same application starts from. It may have more, so it is tried at once.
    pub fn inherit(&self) -> Self {
        Self { trial_from: Moment::default(), failed_trials: 0, replies: VecDeque::new(), ..self.clone() }
    }

    /// How many requests it is known to start at once.
    pub fn shown(&self) -> u32 {
        self.shown
    }

    /// How many it can have in flight with no wait that matters.
    pub fn at_once(&self) -> u32 {
        self.shown + self.pipeline
    }

    /// How many it has, if it was found to have no more.
    pub fn limit(&self) -> Option<u32> {
        self.limit
    }

    /// The most requests that it may have in flight.
    pub fn room(&self, now: Moment) -> u32 {
        if now >= self.trial_from { (self.usual() + self.shown).max(self.allowance) } else { self.usual() }
    }

    /// A large pool seldom shows all its workers at once, so it gets a third more.
    fn usual(&self) -> u32 {
        self.at_once() + self.shown / 3
    }

    /// Whether it could be given the benefit of the doubt, with this many in flight.
    pub fn may_widen(&self, in_flight: u32) -> bool {
        self.limit.is_none() && self.allowance < widened(in_flight)
    }

    /// Requests are waiting while it says nothing. Slow ones look like that too.
    pub fn widen(&mut self, in_flight: u32) {
        self.allowance = widened(in_flight);
    }

    /// It answered a probe and none of its requests, as a server with long polls or slow uploads does.
    pub fn doubt(&mut self, now: Moment, in_flight: u32) {
        if in_flight >= self.room(now) {
            self.trial_from = self.trial_from.min(now);
        }
        self.allowance = self.allowance.max(in_flight.saturating_mul(if self.limit.is_none() { 8 } else { 2 }));
    }

    /// Replies since it had shown this many have overtaken a request that had not reached it.
    pub fn retract(&mut self, shown: u32) {
        self.candidate = None;
        if shown < self.shown {
            (self.shown, self.limit) = (shown, self.limit.map(|limit| limit.min(shown)));
            self.times.clear();
        }
    }

    pub fn observe(&mut self, now: Moment, sample: Sample) {
        let shows = 1 + sample.overtaken + self.count_overlap(now, sample);
        if shows > self.shown {
            self.confirm(shows);
        } else if 2 * sample.level >= 3 * self.shown {
            self.misses += 1;
            if self.misses >= MISSES && now >= self.trial_from {
                self.fail_trial(now);
            }
        }
        if sample.level > 1 {
            self.extend_round(now, shows);
        }
        // With no time known, nothing shows that its requests are quick.
        let time = if self.times.is_empty() { f64::INFINITY } else { self.longest_time().max(PIPELINE / 100.0) };
        self.pipeline = (f64::from(self.shown) * PIPELINE / time) as u32;
    }

    /// How many replies came while this request was surely being served.
    fn count_overlap(&mut self, now: Moment, Sample { level, latency, .. }: Sample) -> u32 {
        if level <= self.usual() {
            if self.times.len() == 4 {
                self.times.pop_front();
            }
            self.times.push_back(latency.as_secs_f64() * f64::from(self.shown.min(level)) / f64::from(level));
        }
        // The more the times differ, the less they say about this one.
        let shortest = self.times.iter().copied().fold(latency.as_secs_f64(), f64::min);
        let served = 0.9 * shortest * shortest / self.longest_time().max(shortest).max(f64::MIN_POSITIVE);
        let served = if self.times.is_empty() { Duration::ZERO } else { Duration::from_nanos((served * 1e9) as u64) };
        while self.replies.pop_front_if(|then| *then + served <= now).is_some() {}
        self.replies.push_back(now);
        self.replies.len() as u32 - 1
    }

    fn longest_time(&self) -> f64 {
        self.times.iter().copied().fold(0.0, f64::max)
    }

    fn confirm(&mut self, shows: u32) {
        self.misses = 0;
        let Some(earlier) = self.candidate.replace(shows) else { return };
        self.shown = earlier.min(shows);
        self.candidate = Some(earlier.max(shows)).filter(|higher| *higher > self.shown);
        if self.limit.take_if(|limit| self.shown > *limit + limit.div_ceil(2)).is_some() {
            (self.trial_from, self.failed_trials, self.allowance) = (Moment::default(), 0, FIRST_ALLOWANCE);
        }
    }

    fn fail_trial(&mut self, now: Moment) {
        let pause = Duration::from_secs_f64(4.0 * self.longest_time()).max(Duration::from_millis(100));
        self.trial_from = now + (pause * (1 << self.failed_trials.min(10))).min(LONGEST_PAUSE.max(pause));
        self.failed_trials += 1;
        (self.limit, self.candidate, self.misses, self.allowance) = (Some(self.shown), None, 0, 0);
    }

    fn extend_round(&mut self, now: Moment, shows: u32) {
        let (replies, highest) = &mut self.round;
        *replies += 1;
        if shows > highest[0] {
            highest[0] = shows;
            highest.sort_unstable();
        }
        if *replies == ROUND {
            if 4 * highest[0] < 3 * self.shown {
                (self.shown, self.candidate, self.misses) = (highest[0].max(self.shown.div_ceil(2)), None, 0);
                self.trial_from = self.trial_from.min(now);
            }
            self.round = (0, [0; 3]);
        }
    }
}

fn widened(in_flight: u32) -> u32 {
    (2 * in_flight).min(BLIND_ALLOWANCE)
}
