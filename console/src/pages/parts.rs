//! Pieces that several pages use.

use bourse_control::{AppState, DrainState, MemberState, NodeStatus, PowerState, Severity, TradeStatus};
use bourse_protocol::{AppName, InstanceState, MemberId};
use jiff::SignedDuration;
use maud::{Markup, Render, html};

use super::layout::Page;

const FOLD_WITHIN: SignedDuration = SignedDuration::from_mins(1);

pub fn tone(severity: Option<Severity>) -> &'static str {
    match severity {
        None => "good",
        Some(Severity::Critical) => "bad",
        Some(Severity::Warning) => "warn",
        Some(Severity::Notice) => "plain",
    }
}

pub fn app_state(state: AppState) -> Markup {
    let tone = match state {
        AppState::Idle => "plain",
        AppState::Starting | AppState::Updating => "busy",
        _ => tone(state.severity()),
    };
    html! { span.state.(tone) { (state) } }
}

pub fn member_state(state: MemberState) -> Markup {
    let tone = match state {
        MemberState::Up => "good",
        MemberState::Asleep => "plain",
        MemberState::Silent => "warn",
        MemberState::Down => "bad",
    };
    html! { span.state.(tone) { (state) } }
}

pub fn node_state(node: &NodeStatus) -> Markup {
    match node.drain.filter(|_| node.state == MemberState::Up) {
        Some(drain) => html! { span.state.(if drain == DrainState::Draining { "busy" } else { "plain" }) { (drain) } },
        None => match node.power {
            Some(power) => html! { span.state.(if power == PowerState::Idle { "plain" } else { "busy" }) { (power) } },
            None => member_state(node.state),
        },
    }
}

pub fn instance_state(state: InstanceState) -> Markup {
    let tone = match state {
        InstanceState::Ready => "good",
        InstanceState::Starting => "busy",
        _ => "plain",
    };
    html! { span.state.(tone) { (state) } }
}

pub fn app_link(name: &AppName) -> Markup {
    html! { a href={ "/apps/" (name) } { (name) } }
}

pub fn node_link(id: MemberId, name: &str) -> Markup {
    html! { a href={ "/nodes/" (id) } { (name) } }
}

/// Where to learn more about something that concerns an application or a node.
pub fn address_of(app: Option<&AppName>, node: Option<MemberId>) -> Option<String> {
    app.map(|app| format!("/apps/{app}")).or(node.map(|node| format!("/nodes/{node}")))
}

/// Sets what stands between backticks as code.
pub fn sentence(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn figure(label: &str, value: impl Render, note: impl Render) -> Markup {
    html! { div.figure { dt { (label) } dd { strong { (value) } span { (note) } } } }
}

pub fn meter(fraction: f64, label: impl Render) -> Markup {
    html! { span.meter { span.track { i style={ "width:" (css_percent(fraction)) } {} } span { (label) } } }
}

pub fn css_percent(fraction: f64) -> String {
    format!("{:.1}%", fraction.clamp(0.0, 1.0) * 100.0)
}

pub fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}

pub fn nothing(advice: &str) -> Markup {
    html! { p.nothing { (sentence(advice)) } }
}

pub fn trades<'a>(page: &Page, trades: impl Iterator<Item = &'a TradeStatus>, most: usize) -> Markup {
    // Trades of one application between the same two nodes are one line, while they are close in time.
    let mut runs: Vec<(&TradeStatus, usize)> = Vec::new();
    for trade in trades {
        let same = |(latest, _): &&mut (&TradeStatus, usize)| {
            (&latest.app, latest.seller_id, latest.buyer_id) == (&trade.app, trade.seller_id, trade.buyer_id)
                && latest.at.duration_since(trade.at) < FOLD_WITHIN
        };
        if let Some(run) = runs.iter_mut().find(same) {
            run.1 += 1;
        } else if runs.len() < most {
            runs.push((trade, 0));
        }
    }
    html! {
        @if runs.is_empty() { (nothing("No trades lately. Nodes trade when one of them runs short of room.")) }
        ol.feed {
            @for (trade, earlier) in runs {
                li {
                    a href={ "/apps/" (trade.app) } {
                        (trade) @if earlier > 0 { " " span.tag title={ "And " (earlier) " like it" } { "+" (earlier) } }
                    }
                    (page.age(trade.at))
                }
            }
        }
    }
}
