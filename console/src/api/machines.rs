//! Machines.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use bourse_control::MachineStatus;
use schemars::JsonSchema;
use serde::Deserialize;

use super::operation::Api;
use super::{Reply, Shared};
use crate::failure::Failure;

pub fn add_to(api: &mut Api) {
    api.add(Method::GET, "/machines/{name}", "One machine, or the disk that it left", machine)
        .returns::<MachineStatus>();
    api.add(Method::PUT, "/machines/{name}/node", "Start moving it; 409 if it cannot go there", order_move)
        .query::<Destination>()
        .returns::<MachineStatus>();
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    /// A node's name or id. Without it, the node that bids best.
    node: Option<String>,
}

async fn machine(State(console): Shared, Path(name): Path<String>) -> Reply<MachineStatus> {
    let found = console.watcher.view().status.machine(&name).cloned();
    found.map(Json).ok_or_else(|| Failure::new(StatusCode::NOT_FOUND, format!("there is no machine `{name}`")))
}

async fn order_move(
    console: Shared,
    name: Path<String>,
    to: Result<Query<Destination>, QueryRejection>,
) -> Reply<MachineStatus> {
    console.watcher.move_machine(&name, to?.node.as_deref()).await?;
    machine(console, name).await
}
