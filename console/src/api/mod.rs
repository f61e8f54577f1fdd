//! `/api/v1`.

mod jobs;
mod machines;
mod operation;
mod orders;
mod power;

use std::sync::Arc;

use axum::body::to_bytes;
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use bourse_control::{
    AppStatus, AppVersion, Event, Explanation, LastLines, Shift, Status, explain, parse_priority, preview_priority,
};
use bourse_mesh::aside;
use bourse_protocol::Priority;
use schemars::JsonSchema;
use serde::Deserialize;

use self::operation::Api;
use crate::Console;
use crate::failure::Failure;
use crate::history::{Resolution, Series, Topic};

type Shared = State<Arc<Console>>;
type Reply<T> = Result<Json<T>, Failure>;

pub fn routes() -> Router<Arc<Console>> {
    let mut api = Api::new();
    api.add(Method::GET, "/status", "The whole cluster, as `bourse status --json` prints it", status)
        .returns::<Status>();
    api.add(Method::GET, "/apps/{name}", "One application", app).returns::<AppStatus>();
    api.add(Method::GET, "/apps/{name}/explanation", "Why it runs where it does, or goes unserved", explanation)
        .returns::<Explanation>();
    api.add(Method::PUT, "/apps/{name}/priority", "Set its priority", set_priority)
        .body::<NewPriority>()
        .returns::<AppStatus>();
    api.add(Method::DELETE, "/apps/{name}/priority", "Go back to its manifest's priority", reset_priority)
        .returns::<AppStatus>();
    api.add(Method::GET, "/apps/{name}/preview", "Who would gain and lose at another priority", preview)
        .query::<NewPriority>()
        .returns::<Vec<Shift>>();
    api.add(Method::GET, "/apps/{name}/versions", "Its versions, the latest first", versions)
        .returns::<Vec<AppVersion>>();
    api.add(Method::GET, "/apps/{name}/logs", "The last 100 lines of each of its instances", logs)
        .returns::<LastLines>();
    orders::add_to(&mut api);
    machines::add_to(&mut api);
    power::add_to(&mut api);
    jobs::add_to(&mut api);
    api.add(Method::GET, "/events", "What was changed and what happened, the latest first", events)
        .returns::<Vec<Event>>();
    api.add(Method::GET, "/history", "Figures over time", history).query::<Wanted>().returns::<Series>();
    api.add(Method::GET, "/history.csv", "Figures over time, as CSV", history_csv).query::<Wanted>().returns_csv();

    let (router, description) = api.finish();
    let unknown = any(async || StatusCode::NOT_FOUND);
    let router = ["/api", "/api/", "/api/{*rest}"].iter().fold(router, |all, path| all.route(path, unknown.clone()));
    router.route("/api/v1/openapi.json", get(Json(description))).layer(map_response(in_json))
}

/// Whether what is at `path` is read by programs, which a login page is of no use to.
pub fn is_for_programs(path: &str) -> bool {
    path == "/metrics" || path == "/api" || path.starts_with("/api/")
}

/// Words the refusals of the router and of extractors as every other failure is.
async fn in_json(method: Method, reply: Response) -> Response {
    let is_json = reply.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !reply.status().is_client_error() {
        return reply;
    }
    let status = reply.status();
    let cause = match status {
        StatusCode::NOT_FOUND => "there is no such operation".to_owned(),
        StatusCode::METHOD_NOT_ALLOWED => format!("this path does not take {method}"),
        _ => String::from_utf8_lossy(&to_bytes(reply.into_body(), usize::MAX).await.unwrap_or_default()).into_owned(),
    };
    Failure::new(status, format!("{cause}; see /api/v1/openapi.json")).into_response()
}

#[derive(Deserialize, JsonSchema)]
struct NewPriority {
    priority: f64,
}

impl NewPriority {
    fn checked(&self) -> Result<Priority, Failure> {
        Ok(parse_priority(&self.priority.to_string())?)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wanted {
    /// An application's name. With neither this nor `node`, the history is the whole cluster's.
    app: Option<String>,
    /// A node's name or id.
    node: Option<String>,
    #[serde(default)]
    resolution: Resolution,
}

impl Wanted {
    fn read(&self, console: &Console) -> Result<(Topic, Series), Failure> {
        let view = console.watcher.view();
        let topic = match (&self.app, &self.node) {
            (None, None) => Topic::Cluster,
            // The history of a removed application can still be read.
            (Some(name), None) => {
                Topic::App(name.parse().or_else(|_| view.app(name).map(|(app, _)| app.name.clone()))?)
            }
            (None, Some(node)) => Topic::Node(view.node(node)?.id),
            (Some(_), Some(_)) => return Err(Failure::new(StatusCode::BAD_REQUEST, "give `app` or `node`, not both")),
        };
        let series = console.watcher.history.series(&topic, self.resolution, view.status.at)?;
        if let Some(name) = self.app.as_ref().filter(|_| series.points.is_empty()) {
            view.app(name)?;
        }
        Ok((topic, series))
    }
}

async fn status(State(console): Shared) -> Response {
    let view = console.watcher.view();
    aside(move || Json(&view.status).into_response()).await
}

async fn app(State(console): Shared, Path(name): Path<String>) -> Reply<AppStatus> {
    Ok(Json(console.watcher.view().app(&name)?.1.clone()))
}

async fn explanation(State(console): Shared, Path(name): Path<String>) -> Reply<Explanation> {
    Ok(Json(explain(&console.watcher.view(), &name)?))
}

async fn set_priority(
    console: Shared,
    name: Path<String>,
    new: Result<Json<NewPriority>, JsonRejection>,
) -> Reply<AppStatus> {
    console.watcher.set_priority(&name, Some(new?.checked()?)).await?;
    app(console, name).await
}

async fn reset_priority(console: Shared, name: Path<String>) -> Reply<AppStatus> {
    console.watcher.set_priority(&name, None).await?;
    app(console, name).await
}

async fn preview(
    State(console): Shared,
    Path(name): Path<String>,
    new: Result<Query<NewPriority>, QueryRejection>,
) -> Reply<Vec<Shift>> {
    let view = console.watcher.view();
    Ok(Json(preview_priority(&view, view.app(&name)?.0, new?.checked()?)))
}

async fn versions(State(console): Shared, Path(name): Path<String>) -> Reply<Vec<AppVersion>> {
    Ok(Json(console.watcher.versions(&name).await?))
}

async fn logs(State(console): Shared, Path(name): Path<String>) -> Reply<LastLines> {
    Ok(Json(console.watcher.logs(&name).await?))
}

async fn events(State(console): Shared) -> Json<Vec<Event>> {
    Json(console.watcher.events())
}

async fn history(State(console): Shared, wanted: Result<Query<Wanted>, QueryRejection>) -> Reply<Series> {
    Ok(Json(wanted?.read(&console)?.1))
}

async fn history_csv(
    State(console): Shared,
    wanted: Result<Query<Wanted>, QueryRejection>,
) -> Result<Response, Failure> {
    let (topic, series) = wanted?.read(&console)?;
    let disposition = format!("attachment; filename=\"{topic}-{}.csv\"", series.resolution);
    let headers = [(header::CONTENT_TYPE, "text/csv".to_owned()), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, series.csv()).into_response())
}
