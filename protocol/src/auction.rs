//! Offers, bids and awards.
//!
//! CPU is counted here in standard cores, which do the same work on every node.

use serde::{Deserialize, Serialize};

use crate::{AppName, Cores, Cost, Priority, Reason, Rps, Standing};

/// A seller's whole book, from which each buyer picks the lot and size that help the two of them most.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub auction: AuctionId,
    pub capacity: Cores,
    /// In order of application.
    pub lots: Vec<Lot>,
}

/// A node's share of one application.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lot {
    pub app: AppName,
    pub quote: Quote,
    pub weight: f64,
    /// How much of the weight may be bought.
    pub for_sale: f64,
    /// The most that the seller's instances can use, if that is less than the node.
    pub ceiling: Option<Cores>,
    /// Whether a buyer may start an instance for it.
    pub may_add: bool,
}

/// What an application's requests need and are worth.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub priority: Priority,
    /// For the whole application.
    pub demand: Rps,
    pub total_weight: f64,
    /// `None` until it has been measured.
    pub cost: Option<Cost>,
    /// The CPU that the whole application is guaranteed.
    pub guaranteed: Cores,
    /// The most that one instance can use, if there is such a limit.
    pub saturation: Option<Cores>,
}

/// A steward's call for a node to take an application on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tender {
    pub auction: AuctionId,
    pub app: AppName,
    pub quote: Quote,
    /// The new weight that the winner gets; none for a spare.
    pub weight: f64,
    pub standing: Standing,
    pub bidders: Bidders,
    /// Zones in which the application already runs.
    pub zones: Vec<String>,
    /// Requests are waiting for the spare that it asks for.
    #[serde(default)]
    pub pressing: bool,
    /// The most value that the winner may give up, if the application only moves to make room where it is.
    #[serde(default)]
    pub most_loss: Option<f64>,
}

/// Who may answer a tender.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bidders {
    Holders,
    Newcomers,
    /// Newcomers in a zone that the application is not yet in.
    NewZone,
    #[serde(other)]
    Unknown,
}

/// Tells one seller's offers and tenders apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuctionId(pub u64);

/// Tells one buyer's bids apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BidId(pub u64);

/// A buyer's terms. It sets the capacity aside for a moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bid {
    pub id: BidId,
    pub auction: AuctionId,
    pub app: AppName,
    /// The most that it will take.
    pub weight: f64,
    /// What all of that adds to the value that it serves. A part adds at least in proportion.
    pub gain: f64,
    /// What it gives up to take any at all: a start, and the work that it unloads.
    pub outlay: f64,
    /// Its load over its capacity, before the trade.
    pub utilisation: f64,
    pub capacity: Cores,
    /// The lowest priority in the two books, in which the small costs are counted.
    pub unit: Priority,
    /// What guaranteed CPU is worth beyond its priority.
    pub premium: f64,
    /// Whether it already runs the application.
    pub warm: bool,
    /// Whether it is in a zone that the application is not yet in.
    pub new_zone: bool,
    /// How much less it would have bid on a tender for each other one that it wins meanwhile.
    #[serde(default)]
    pub crowding: f64,
}

/// It is repeated until a receipt says that the lot was taken or refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Award {
    pub bid: BidId,
    pub weight: f64,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub bid: BidId,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The buyer's instance is not healthy yet.
    Pending,
    /// The buyer serves the weight now, so the seller drops it.
    Taken,
    #[serde(other)]
    Refused,
}
