//! Jobs. Submitting one takes an administrator's own key, which a console does not have.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::Method;
use bourse_control::{JobStatus, JobTail};

use super::operation::Api;
use super::{Reply, Shared};

pub fn add_to(api: &mut Api) {
    api.add(Method::GET, "/jobs", "Every job that the nodes remember, oldest first", list).returns::<Vec<JobStatus>>();
    api.add(Method::GET, "/jobs/{name}", "A job, by its id or its schedule, and the end of its output", one)
        .returns::<JobTail>();
    api.add(Method::DELETE, "/jobs/{name}", "Cancel it, and wait until it has ended", cancel).returns::<JobStatus>();
}

async fn list(State(console): Shared) -> Reply<Vec<JobStatus>> {
    Ok(Json(console.watcher.jobs().await?))
}

async fn one(State(console): Shared, Path(id): Path<String>) -> Reply<JobTail> {
    Ok(Json(console.watcher.job(&id).await?))
}

async fn cancel(State(console): Shared, Path(id): Path<String>) -> Reply<JobStatus> {
    Ok(Json(console.watcher.cancel_job(&id).await?))
}
