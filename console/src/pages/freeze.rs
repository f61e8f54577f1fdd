//! The switch that stops voluntary moves.

use axum::Form;
use axum::response::Response;
use bourse_protocol::App;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::Page;

#[derive(Deserialize)]
pub struct Submitted {
    /// Without one, it is the cluster's switch.
    app: Option<String>,
    frozen: bool,
}

pub async fn set(page: Page, Form(Submitted { app, frozen }): Form<Submitted>) -> Response {
    let set = async {
        page.console.watcher.set_frozen(app.as_deref(), frozen).await?;
        let Some(name) = &app else { return Ok("/market".to_owned()) };
        Ok(format!("/apps/{}", page.view.app(name)?.0.name))
    };
    page.then_go(set.await)
}

pub fn form(page: &Page, app: Option<&App>) -> Markup {
    let cluster = page.view.status.frozen;
    let frozen = app.map_or(cluster, |app| app.frozen);
    html! {
        form.order #freeze method="post" action="/freeze" {
            p {
                @if frozen { strong { "Frozen. " } }
                @else if cluster { strong { "The whole cluster is frozen. " } }
                @else { "Shares move to even out the load. " }
                span.quiet { "A freeze stops voluntary moves. Failover, added capacity, updates and drains go on." }
            }
            @if let Some(app) = app { input type="hidden" name="app" value=(app.name); }
            @if page.may_change() { button name="frozen" value=(!frozen) { @if frozen { "Unfreeze" } @else { "Freeze" } } }
        }
    }
}
