//! Logging in and out.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::document;
use crate::Console;
use crate::access::is_browser;
use crate::server::Peer;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Login {
    password: String,
    /// The page that was asked for.
    then: String,
}

/// The address of the login page, which goes on to `path`.
pub fn login_then(path: &str) -> String {
    match own_page(path) {
        "/" => "/login".to_owned(),
        path => format!("/login?then={path}"),
    }
}

/// Anything that could lead to another site gives way to the overview.
fn own_page(path: &str) -> &str {
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_".contains(c));
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

pub async fn show(Query(login): Query<Login>) -> Markup {
    form(&login.then, None)
}

pub async fn log_in(
    State(console): State<Arc<Console>>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Response {
    let then = own_page(&login.then);
    match console.access.log_in(&login.password, peer.ip) {
        Ok(token) if is_browser(&headers) => {
            document("Log in", html! { main data-session=(token) data-then=(then) { (needs_script()) } })
                .into_response()
        }
        Ok(token) => (console.access.cookie(token, peer), Redirect::to(then)).into_response(),
        Err(failure) => (failure.status, form(then, Some(&failure.error))).into_response(),
    }
}

pub async fn log_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Redirect {
    console.access.log_out(&headers);
    Redirect::to("/login")
}

/// What a browser gets at any address. Its script asks again, with the session's token.
pub fn empty_frame() -> Markup {
    document("Loading", html! { p #stale role="status" hidden {} main data-live { (needs_script()) } })
}

fn needs_script() -> Markup {
    html! { noscript { p { "The console needs JavaScript, to keep your login from the other ports of this host." } } }
}

fn form(then: &str, error: Option<&str>) -> Markup {
    let body = html! {
        main.login {
            form.card method="post" action="/login" {
                h1.brand { img src="/icon.svg" alt=""; "Bourse" }
                label for="password" { "Password" }
                input #password type="password" name="password" autocomplete="current-password" required autofocus;
                input type="hidden" name="then" value=(own_page(then));
                @if let Some(error) = error { p.alarming role="alert" { (error) } }
                button.primary { "Log in" }
                p.note {
                    "It is in the file " code { "password" } " in the console's data folder, whose path is logged at "
                    "start. " code { "viewer-password" } " gives a read-only login."
                }
            }
        }
    };
    document("Log in", body)
}
