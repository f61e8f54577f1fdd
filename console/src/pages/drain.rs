//! Draining a node, with a check of whether everything fits elsewhere.

use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use bourse_control::{NodeStatus, drain_misfits, drain_pending};
use bourse_protocol::Drain;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;

#[derive(Deserialize)]
pub struct Submitted {
    /// Without it, the node is undrained.
    force: Option<bool>,
}

pub async fn set(page: Page, Path(name): Path<String>, Form(submitted): Form<Submitted>) -> Response {
    let set = async {
        page.console.watcher.set_drain(&name, submitted.force.map(|force| Drain { force })).await?;
        Ok(format!("/nodes/{}", page.view.node(&name)?.id))
    };
    page.then_go(set.await)
}

pub fn form(page: &Page, node: &NodeStatus) -> Markup {
    let waiting_for = drain_pending(&page.view, node.id).ok().flatten();
    let misfits = drain_misfits(&page.view, node);
    html! {
        form.order #drain method="post" action={ "/nodes/" (node.id) "/drain" } {
            div {
                p { @match (node.drain, waiting_for) {
                    (Some(_), Some(what)) => { "It is waiting for " (what) "." },
                    (Some(_), None) => "It is drained, and takes nothing until it is undrained.",
                    (None, _) if misfits.is_empty() => "All that it serves fits on other nodes. A drain fails no request.",
                    (None, _) => "Not all that it serves fits on other nodes:",
                } }
                ul.points { @for misfit in &misfits { li.alarming { (misfit) } } }
            }
            @if page.may_change() {
                @if node.drain.is_some() { button #undrain { "Undrain" } }
                @else if misfits.is_empty() { button.primary #gently name="force" value="false" { "Drain" } }
                @else { button #regardless name="force" value="true" { "Drain regardless" } }
            }
        }
    }
}
