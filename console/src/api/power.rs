//! The cluster's goal, and waking its sleepers.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::Method;
use bourse_control::NodeStatus;
use bourse_protocol::Goal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operation::Api;
use super::{Reply, Shared};

pub fn add_to(api: &mut Api) {
    api.add(Method::GET, "/goal", "What the cluster does with capacity that nobody needs", goal).returns::<Setting>();
    api.add(Method::PUT, "/goal", "Set the goal", set_goal).body::<Setting>().returns::<Setting>();
    api.add(Method::POST, "/nodes/{name}/wake", "Start waking it, if it sleeps", wake).returns::<NodeStatus>();
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Setting {
    #[serde(deserialize_with = "Goal::deserialize_known")]
    #[schemars(with = "Goal")]
    goal: Goal,
}

async fn goal(State(console): Shared) -> Json<Setting> {
    Json(Setting { goal: console.watcher.view().status.goal })
}

async fn set_goal(console: Shared, new: Result<Json<Setting>, JsonRejection>) -> Reply<Setting> {
    console.watcher.set_goal(new?.goal).await?;
    Ok(goal(console).await)
}

async fn wake(State(console): Shared, Path(name): Path<String>) -> Reply<NodeStatus> {
    console.watcher.wake(&name).await?;
    Ok(Json(console.watcher.view().node(&name)?.clone()))
}
