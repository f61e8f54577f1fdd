//! Offers, bids and awards as they happen.

use axum::response::Response;
use bourse_control::words::{count, number};
use bourse_control::{OfferStatus, TradeStatus};
use maud::{Markup, html};

use super::chart::{self, Line, chart};
use super::freeze;
use super::layout::Page;
use super::listing::{is_wanted, search_box};
use super::parts::{card, figure, node_link, nothing, trades};
use crate::failure::Failure;
use crate::history::Topic;

const MAX_LINES: usize = 15;

pub async fn show(page: Page) -> Response {
    page.render("Market", content(&page))
}

fn content(page: &Page) -> Result<Markup, Failure> {
    let status = &page.view.status;
    let series = page.series(&Topic::Cluster)?;
    let is_wanted_trade = |it: &&TradeStatus| is_wanted(&page.choices, [it.app.as_str(), &it.seller, &it.buyer]);
    let offers: Vec<&OfferStatus> =
        status.offers.iter().filter(|offer| is_wanted(&page.choices, [&*offer.seller])).take(MAX_LINES).collect();
    let short = status.nodes.iter().filter(|node| node.core_price > 0.0).count();
    Ok(html! {
        div.title { h1 { "Market" } (search_box(&page.choices, "Search applications and nodes")) }
        dl.figures {
            (figure("Price of a core", number(status.summary.core_price), "value that one more would add"))
            (figure("Price of a GiB", number(status.summary.gib_price), "value that one more would add"))
            (figure("Nodes that want CPU", short, format!("of {}", status.summary.nodes_up)))
        }
        (card("Moves", freeze::form(page, None)))
        div.pair {
            (card("Offers and bids", offer_table(page, &offers)))
            (card("Awards", trades(page, status.trades.iter().filter(is_wanted_trade), MAX_LINES)))
        }
        (chart::heading(&series, ""))
        div.pair {
            (chart("Price of a core", &series, [Line::new(&series, "core_price", "a second", "accent area")]))
            (chart("Price of a GiB", &series, [Line::new(&series, "gib_price", "a second", "second area")]))
        }
    })
}

fn offer_table(page: &Page, offers: &[&OfferStatus]) -> Markup {
    if offers.is_empty() {
        return nothing("No offers lately. A node makes one when it is busy.");
    }
    html! {
        div.scroll { table {
            thead { tr {
                th { "Seller" } th { "Why" } th.number.wide { "Offers" } th.number { "Bids" } th.number { "Awards" }
                th.number.wide { "Latest" }
            } }
            tbody { @for offer in offers {
                tr {
                    td { (node_link(offer.seller_id, &offer.seller)) }
                    td { @if offer.short { span.state.warn { "overloaded" } } @else { span.state.plain { "balancing" } } }
                    td.number.wide title={ "The latest went to " (count(offer.asked, "peer")) } { (offer.offers) }
                    td.number { (offer.bids) } td.number { (offer.awards) } td.number.wide { (page.age(offer.at)) }
                }
            } }
        } }
    }
}
