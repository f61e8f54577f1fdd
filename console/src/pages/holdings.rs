//! The picture of which node holds which shares.

use std::collections::HashMap;

use bourse_control::words::{self, percent};
use bourse_control::{AppStatus, Holder, MemberState, NodeStatus, Status, fraction};
use maud::{Markup, html};

use super::parts::{css_percent, member_state, node_link};

/// With more nodes than this, each is a square, and only the busiest are drawn in full.
const MAX_ROWS: usize = 16;
const BUSIEST_ROWS: usize = 6;
/// Those that are down come first, and then the busiest.
const MAX_SQUARES: usize = 2000;
/// A node's smaller shares are drawn as one.
const MAX_BLOCKS: usize = 12;
const COLOURS: usize = 10;

#[derive(Default)]
struct Holdings<'a> {
    /// Each with its colour.
    shares: Vec<(&'a AppStatus, Holder<'a>, usize)>,
    /// Instances that have no share.
    waiting: Vec<String>,
}

pub fn cluster(status: &Status) -> Markup {
    let mut nodes: Vec<_> = status.nodes.iter().collect();
    if nodes.len() <= MAX_ROWS {
        return html! {
            (rows(status, &nodes))
            @if status.apps.len() <= COLOURS {
                ul.key { @for (colour, app) in status.apps.iter().enumerate() { li class={ "c" (colour) } { (app.name) } } }
            }
        };
    }
    nodes.sort_by(|a, b| b.cpu_load().total_cmp(&a.cpu_load()));
    let mut squares = nodes.clone();
    squares.sort_by_key(|node| node.state);
    squares.truncate(MAX_SQUARES);
    squares.sort_by_key(|node| &node.name);
    html! {
        div.squares {
            @for node in squares {
                @let up = node.state == MemberState::Up;
                // The list of nodes is the way in by keyboard.
                a.down[node.state.is_missing()] href={ "/nodes/" (node.id) } tabindex="-1" style={ "--load:" (css_percent(node.cpu_load())) }
                    title={ (node.name) ": " @if up { (percent(node.cpu_load())) } @else { (node.state) } } {}
            }
        }
        p.note {
            "A square for each node" @if nodes.len() > MAX_SQUARES { " of the " (MAX_SQUARES) " that matter most" }
            ": the stronger its colour, the busier. Red is down. The busiest:"
        }
        (rows(status, &nodes[..BUSIEST_ROWS]))
    }
}

pub fn rows(status: &Status, nodes: &[&NodeStatus]) -> Markup {
    let mut held: HashMap<_, _> = nodes.iter().map(|node| (node.id, Holdings::default())).collect();
    for (index, app) in status.apps.iter().enumerate() {
        if !app.instances.iter().any(|instance| held.contains_key(&instance.node_id)) {
            continue;
        }
        for holder in app.holders() {
            held.entry(holder.node_id).and_modify(|it| it.shares.push((app, holder, index % COLOURS)));
        }
        for instance in app.instances.iter().filter(|instance| instance.share <= 0.0) {
            held.entry(instance.node_id).and_modify(|it| it.waiting.push(format!("{} ({})", app.name, instance.state)));
        }
    }
    html! {
        div.holdings {
            @for node in nodes { (row(node, held.remove(&node.id).unwrap_or_default())) }
        }
    }
}

fn row(node: &NodeStatus, Holdings { mut shares, waiting }: Holdings) -> Markup {
    if shares.len() > MAX_BLOCKS {
        shares.sort_by(|(_, a, _), (_, b, _)| b.cpu.0.total_cmp(&a.cpu.0));
    }
    let (blocks, rest) = shares.split_at(shares.len().min(MAX_BLOCKS));
    let width = |cores| format!("flex-basis:{}", css_percent(fraction(cores, node.cpu.0)));
    html! {
        div.holder {
            span.name { (node_link(node.id, &node.name)) }
            div.blocks {
                @for (app, holder, colour) in blocks {
                    a id={ "held-" (node.id) "-" (app.name) } class={ "c" (colour) } href={ "/apps/" (app.name) }
                        style=(width(holder.cpu.0)) data-app=(app.name)
                        title={ (percent(holder.share)) " of " (app.name) ", with " (words::cores(holder.cpu.0)) } {
                        span { (app.name) " " b { (percent(holder.share)) } }
                    }
                }
                @if !rest.is_empty() {
                    a href={ "/nodes/" (node.id) } style=(width(rest.iter().map(|(_, holder, _)| holder.cpu.0).sum())) {
                        span { (rest.len()) " more" }
                    }
                }
            }
            span.load {
                @if node.state == MemberState::Up {
                    b { (percent(node.cpu_load())) } " CPU · " b { (percent(node.memory_load())) } " memory"
                } @else { (member_state(node.state)) }
            }
            @if !waiting.is_empty() { span.waiting { (words::list(&waiting)) } }
        }
    }
}
