//! What every page has.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use bourse_control::{View, words};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::parts::{sentence, tone};
use crate::Console;
use crate::access::Role;
use crate::failure::Failure;
use crate::history::{Resolution, Series, Topic};

const SECTIONS: [(&str, &str); 6] = [
    ("/", "Overview"),
    ("/apps", "Applications"),
    ("/jobs", "Jobs"),
    ("/nodes", "Nodes"),
    ("/market", "Market"),
    ("/events", "Events"),
];
/// A view older than this is marked with its age.
const STALE_SECONDS: i64 = 5;

/// All that a page's address can ask for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub q: String,
    pub sort: String,
    pub page: usize,
    pub span: Resolution,
    pub priority: String,
}

/// One request for a page.
pub struct Page {
    pub console: Arc<Console>,
    pub view: Arc<View>,
    pub role: Role,
    pub choices: Choices,
    path: String,
}

impl FromRequestParts<Arc<Console>> for Page {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, StatusCode> {
        Ok(Self {
            console: console.clone(),
            view: console.watcher.view(),
            role: *parts.extensions.get().ok_or(StatusCode::UNAUTHORIZED)?,
            choices: Query::try_from_uri(&parts.uri).map(|Query(choices)| choices).unwrap_or_default(),
            path: parts.uri.path().to_owned(),
        })
    }
}

impl Page {
    pub fn series(&self, topic: &Topic) -> Result<Series, Failure> {
        Ok(self.console.watcher.history.series(topic, self.choices.span, self.view.status.at)?)
    }

    pub fn age(&self, at: Timestamp) -> Markup {
        let exact = format!("{at:.0}");
        html! { time datetime=(exact) title=(exact) { (words::age(self.view.status.at.duration_since(at).as_secs())) } }
    }

    pub fn render(&self, title: &str, content: Result<Markup, Failure>) -> Response {
        content.map_or_else(|failure| self.failure(failure), |content| self.frame(title, content).into_response())
    }

    pub fn may_change(&self) -> bool {
        self.role == Role::Administrator && self.console.can_sign
    }

    /// Answers a form, with the address to go to if it worked.
    pub fn then_go(&self, outcome: Result<String, Failure>) -> Response {
        outcome.map_or_else(|failure| self.failure(failure), |address| Redirect::to(&address).into_response())
    }

    pub fn failure(&self, failure: Failure) -> Response {
        let title = failure.status.canonical_reason().unwrap_or("Error");
        let content = html! {
            section.card.empty {
                h1 { (title) }
                p { (sentence(&failure.error)) }
                a.button href="/" { "Go to the overview" }
            }
        };
        (failure.status, self.frame(title, content)).into_response()
    }

    fn frame(&self, title: &str, content: Markup) -> Markup {
        let status = &self.view.status;
        let age = Timestamp::now().duration_since(status.at).as_secs();
        let is_here = |path: &str| self.path == path || path != "/" && self.path.starts_with(path);
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                a.brand href="/" { img src="/icon.svg" alt=""; "Bourse" }
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        a href=(path) aria-current=[is_here(path).then_some("page")] { (name) }
                    }
                }
                a.state.(tone(status.severity())) href="/" { (status.headline()) }
                form method="post" action="/logout" {
                    button.quiet { "Log out" @if self.role == Role::Viewer { " (read-only)" } }
                }
            }
            p #stale role="status" hidden[age <= STALE_SECONDS] {
                @if age > STALE_SECONDS { "The cluster last answered " (words::age(age)) ". This is how it was then." }
            }
            main #main data-live { (content) }
        };
        document(title, body)
    }
}

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Bourse" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script type="module" src="/console.js" {}
            }
            body { (body) }
        }
    }
}
