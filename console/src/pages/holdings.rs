//! The picture of which node holds which shares.

use std::collections::HashMap;

use bourse_control::words::{self, percent};
use bourse_control::{AppStatus, InstanceStatus, MemberState, NodeStatus, Status, fraction};
use maud::{Markup, html};

use super::parts::{css_percent, member_state, node_link};

/// With more nodes than this, each is a square, and only the busiest are drawn in full.
const MAX_ROWS: usize = 16;
const BUSIEST_ROWS: usize = 6;
/// A node's smaller instances are drawn as one.
const MAX_BLOCKS: usize = 12;
const COLOURS: usize = 10;

struct Holding<'a> {
    app: &'a AppStatus,
    instance: &'a InstanceStatus,
    colour: usize,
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
    html! {
        div.squares {
            @for node in &status.nodes {
                @let up = node.state == MemberState::Up;
                // The list of nodes is the way in by keyboard.
                a.down[!up] href={ "/nodes/" (node.id) } tabindex="-1" style={ "--load:" (css_percent(node.cpu_load())) }
                    title={ (node.name) ": " @if up { (percent(node.cpu_load())) } @else { (node.state) } } {}
            }
        }
        p.note { "A square for each node: the stronger its colour, the busier. Red is down. The busiest:" }
        (rows(status, &nodes[..BUSIEST_ROWS]))
    }
}

pub fn rows(status: &Status, nodes: &[&NodeStatus]) -> Markup {
    let mut held: HashMap<_, _> = nodes.iter().map(|node| (node.id, Vec::new())).collect();
    for (index, app) in status.apps.iter().enumerate() {
        for instance in &app.instances {
            if let Some(holdings) = held.get_mut(&instance.node_id) {
                holdings.push(Holding { app, instance, colour: index % COLOURS });
            }
        }
    }
    html! {
        div.holdings {
            @for node in nodes { (row(node, held.remove(&node.id).unwrap_or_default())) }
        }
    }
}

fn row(node: &NodeStatus, holdings: Vec<Holding>) -> Markup {
    let (mut serving, waiting): (Vec<_>, Vec<_>) = holdings.into_iter().partition(|held| held.instance.share > 0.0);
    if serving.len() > MAX_BLOCKS {
        serving.sort_by(|a, b| b.instance.cpu.0.total_cmp(&a.instance.cpu.0));
    }
    let (blocks, rest) = serving.split_at(serving.len().min(MAX_BLOCKS));
    let width = |cores| format!("flex-basis:{}", css_percent(fraction(cores, node.cpu.0)));
    html! {
        div.holder {
            span.name { (node_link(node.id, &node.name)) }
            div.blocks {
                @for Holding { app, instance, colour } in blocks {
                    a id={ "held-" (instance.id) } class={ "c" (colour) } href={ "/apps/" (app.name) }
                        style=(width(instance.cpu.0)) data-app=(app.name)
                        title={ (percent(instance.share)) " of " (app.name) ", with " (words::cores(instance.cpu.0)) } {
                        span { (app.name) " " b { (percent(instance.share)) } }
                    }
                }
                @if !rest.is_empty() {
                    a href={ "/nodes/" (node.id) } style=(width(rest.iter().map(|held| held.instance.cpu.0).sum())) {
                        span { (rest.len()) " more" }
                    }
                }
            }
            span.load {
                @if node.state == MemberState::Up {
                    b { (percent(node.cpu_load())) } " CPU · " b { (percent(node.memory_load())) } " memory"
                } @else { (member_state(node.state)) }
            }
            @if !waiting.is_empty() {
                @let names: Vec<_> = waiting.iter().map(|it| format!("{} ({})", it.app.name, it.instance.state)).collect();
                span.waiting { (words::list(&names)) }
            }
        }
    }
}
