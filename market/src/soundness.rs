//! Numbers from a peer that the market's arithmetic cannot work with.

use std::time::Duration;

use bourse_protocol::{
    Amounts, Bid, Brief, Demand, Holding, Lot, MachineMessage, Message, Quote, Resource, Stake, Standing,
};

/// Far beyond any real quantity, yet products of a few stay finite.
const LARGEST: f64 = 1e30;
/// On one node.
const MOST_INSTANCES: u32 = 100_000;
const LONGEST_START: Duration = Duration::from_secs(7 * 86_400);

fn amounts(numbers: impl IntoIterator<Item = f64>) -> bool {
    numbers.into_iter().all(|number| (0.0..=LARGEST).contains(&number))
}

/// For what is divided by.
pub fn divisors(numbers: impl IntoIterator<Item = f64>) -> bool {
    numbers.into_iter().all(|number| number > 0.0 && number <= LARGEST)
}

fn gains(numbers: impl IntoIterator<Item = f64>) -> bool {
    amounts(numbers.into_iter().map(f64::abs))
}

/// A message that fails this is dropped whole, as if it had been lost.
pub fn is_sound(message: &Message) -> bool {
    match message {
        Message::Holdings(all) => all.holdings.iter().all(holding),
        Message::Demand(it) => demand(it),
        Message::Relay(relay) => demand(&relay.demand),
        Message::Claim(claim) => claim.stake.iter().all(stake),
        Message::Notice(notice) => brief(&notice.brief),
        Message::Offer(offer) => divisors([offer.capacity.0]) && offer.lots.iter().all(lot),
        Message::Tender(tender) => {
            quote(&tender.quote) && amounts([tender.weight]) && amounts(tender.most_loss) && standing(tender.standing)
        }
        Message::Bid(terms) => bid(terms),
        Message::Award(award) => amounts([award.weight]),
        Message::Machine(MachineMessage::Bid { occupancy: it, .. }) => {
            each_resource([it.capacity, it.booked, it.used]) && amounts([it.warn, it.refuse])
        }
        Message::Pulse(pulse) => amounts([pulse.supply.0, pulse.demand.0, pulse.need.0]),
        _ => true,
    }
}

pub fn each_resource(all: impl IntoIterator<Item = Amounts>) -> bool {
    all.into_iter().all(|it| gains(Resource::ALL.map(|resource| it[resource])))
}

fn demand(demand: &Demand) -> bool {
    demand.apps.iter().all(|app| {
        amounts([app.rate.0, app.spill.0, app.total_weight, app.completed, app.errors]) && divisors(app.workers)
    })
}

fn holding(holding: &Holding) -> bool {
    amounts([holding.weight]) && amounts(holding.rate.map(|rate| rate.0))
}

fn stake(stake: &Stake) -> bool {
    amounts([stake.weight])
        && amounts(stake.transition.yields)
        && gains([stake.limit.0])
        && stake.instances <= MOST_INSTANCES
        && divisors(stake.cost.map(|cost| cost.0))
        && amounts(stake.saturation.map(|cores| cores.0))
        && stake.start_time.is_none_or(|time| time <= LONGEST_START)
}

fn brief(brief: &Brief) -> bool {
    amounts([brief.others_weight])
        && divisors(brief.cost.map(|cost| cost.0))
        && amounts(brief.saturation.map(|cores| cores.0))
        && standing(brief.standing)
}

fn lot(lot: &Lot) -> bool {
    quote(&lot.quote) && amounts([lot.weight, lot.for_sale]) && amounts(lot.ceiling.map(|cores| cores.0))
}

fn quote(quote: &Quote) -> bool {
    divisors([quote.priority.0, quote.total_weight])
        && divisors(quote.cost.map(|cost| cost.0))
        && amounts([quote.demand.0, quote.guaranteed.0])
        && amounts(quote.saturation.map(|cores| cores.0))
}

fn bid(bid: &Bid) -> bool {
    amounts([bid.weight, bid.crowding]) && divisors([bid.capacity.0]) && gains([bid.gain, bid.outlay, bid.utilisation])
}

fn standing(standing: Standing) -> bool {
    !matches!(standing, Standing::Cover(cover) if !amounts([cover.peak.0]))
}
