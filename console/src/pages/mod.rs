//! The pages. Each is rendered whole from the latest view; a small script fetches it again and patches what changed.

mod app;
mod apps;
mod chart;
mod drain;
mod events;
mod freeze;
mod holdings;
mod instances;
mod jobs;
mod layout;
mod listing;
mod login;
mod logs;
mod machines;
mod market;
mod node;
mod nodes;
mod overview;
mod parts;
mod power;
mod priority;
mod versions;

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get, post};

use self::layout::Page;
pub use self::login::{empty_frame, login_then};
use crate::Console;
use crate::failure::Failure;

pub fn private() -> Router<Arc<Console>> {
    let missing = async |page: Page| page.failure(Failure::new(StatusCode::NOT_FOUND, "there is no such page"));
    Router::new()
        .route("/", get(overview::show))
        .route("/apps", get(apps::show))
        .route("/apps/{name}", get(app::show))
        .route("/apps/{name}/priority", post(priority::set))
        .route("/apps/{name}/versions", get(versions::show))
        .route("/apps/{name}/logs", get(logs::show))
        .route("/apps/{name}/move", post(machines::order_move))
        .route("/jobs", get(jobs::show))
        .route("/jobs/{id}", get(jobs::show_one))
        .route("/jobs/{id}/cancel", post(jobs::cancel))
        .route("/nodes", get(nodes::show))
        .route("/nodes/{name}", get(node::show))
        .route("/nodes/{name}/drain", post(drain::set))
        .route("/nodes/{name}/wake", post(power::wake))
        .route("/goal", post(power::set_goal))
        .route("/freeze", post(freeze::set))
        .route("/market", get(market::show))
        .route("/events", get(events::show))
        .route("/{*rest}", get(missing))
}

pub fn public() -> Router<Arc<Console>> {
    Router::new()
        .route("/login", get(login::show).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/console.css", asset("text/css", include_str!("../../assets/console.css")))
        .route("/console.js", asset("text/javascript", include_str!("../../assets/console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Console>> {
    get(([(header::CONTENT_TYPE, kind)], text))
}
