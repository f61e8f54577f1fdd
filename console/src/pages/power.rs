//! The switch between the goals, and the button that wakes a node.

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use bourse_control::{MemberState, NodeStatus};
use bourse_protocol::Goal;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;
use super::parts::card;

#[derive(Deserialize)]
pub struct Submitted {
    #[serde(deserialize_with = "Goal::deserialize_known")]
    goal: Goal,
}

pub async fn set_goal(page: Page, Form(Submitted { goal }): Form<Submitted>) -> Response {
    let set = async {
        page.console.watcher.set_goal(goal).await?;
        Ok("/nodes".to_owned())
    };
    page.then_go(set.await)
}

pub async fn wake(page: Page, Path(name): Path<String>) -> Response {
    let wake = async {
        page.console.watcher.wake(&name).await?;
        Ok(format!("/nodes/{}", page.view.node(&name)?.id))
    };
    page.then_go(wake.await)
}

pub fn goal_form(page: &Page) -> Markup {
    let (meaning, other, label) = match page.view.status.goal {
        Goal::Balance => ("Capacity that nobody needs is headroom on every node.", Goal::Pack, "Pack"),
        Goal::Pack => ("Work gathers on few nodes, and those that can switch off do.", Goal::Balance, "Balance"),
    };
    html! {
        form.order #goal method="post" action="/goal" {
            p { strong { "The goal is " (page.view.status.goal) ". " } span.quiet { (meaning) } }
            @if page.may_change() { button name="goal" value=(other) { (label) } }
        }
    }
}

pub fn node_card(page: &Page, node: &NodeStatus) -> Markup {
    html! {
        @if node.state == MemberState::Asleep {
            (card("Power", html! {
                form.order #wake method="post" action={ "/nodes/" (node.id) "/wake" } {
                    p { "It has switched itself off. " span.quiet { "Its peers wake it when there is work for it." } }
                    @if page.may_change() && node.power.is_none() { button { "Wake" } }
                }
            }))
        } @else if let Some(why) = &node.stays_on {
            (card("Power", html! { p { "It stays on because " (why) "." } }))
        }
    }
}
