//! Drains and freezes.

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::Method;
use bourse_control::{AppStatus, DrainState, drain_misfits, drain_pending};
use bourse_protocol::Drain;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::Api;
use super::{Reply, Shared, app};

pub fn add_to(api: &mut Api) {
    let path = "/nodes/{name}/drain";
    api.add(Method::GET, path, "How its drain is going, or what one would cost", progress).returns::<DrainProgress>();
    api.add(Method::PUT, path, "Start draining it; 409 if not everything fits elsewhere", drain)
        .query::<DrainOptions>()
        .returns::<DrainProgress>();
    api.add(Method::DELETE, path, "Let it take work again", undrain).returns::<DrainProgress>();

    let path = "/apps/{name}/freeze";
    api.add(Method::PUT, path, "Stop its voluntary moves", freeze_app::<true>).returns::<AppStatus>();
    api.add(Method::DELETE, path, "Lift its own freeze", freeze_app::<false>).returns::<AppStatus>();
    api.add(Method::PUT, "/freeze", "Stop all voluntary moves", freeze::<true>).returns::<Freeze>();
    api.add(Method::DELETE, "/freeze", "Lift the cluster's freeze", freeze::<false>).returns::<Freeze>();
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DrainOptions {
    /// Drain it even if not everything fits elsewhere, and stop what no other node takes.
    #[serde(default)]
    force: bool,
}

#[derive(Serialize, JsonSchema)]
struct DrainProgress {
    /// Null unless it has been told to drain.
    state: Option<DrainState>,
    waiting_for: Option<String>,
    /// What would be lost if it were empty now.
    misfits: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Freeze {
    frozen: bool,
}

async fn progress(State(console): Shared, Path(name): Path<String>) -> Reply<DrainProgress> {
    let view = console.watcher.view();
    let node = view.node(&name)?;
    let waiting_for = drain_pending(&view, node.id).ok().flatten();
    Ok(Json(DrainProgress { state: node.drain, waiting_for, misfits: drain_misfits(&view, node) }))
}

async fn drain(
    console: Shared,
    name: Path<String>,
    options: Result<Query<DrainOptions>, QueryRejection>,
) -> Reply<DrainProgress> {
    console.watcher.set_drain(&name, Some(Drain { force: options?.force })).await?;
    progress(console, name).await
}

async fn undrain(console: Shared, name: Path<String>) -> Reply<DrainProgress> {
    console.watcher.set_drain(&name, None).await?;
    progress(console, name).await
}

async fn freeze_app<const FROZEN: bool>(console: Shared, name: Path<String>) -> Reply<AppStatus> {
    console.watcher.set_frozen(Some(&name), FROZEN).await?;
    app(console, name).await
}

async fn freeze<const FROZEN: bool>(State(console): Shared) -> Reply<Freeze> {
    console.watcher.set_frozen(None, FROZEN).await?;
    Ok(Json(Freeze { frozen: console.watcher.view().status.frozen }))
}
