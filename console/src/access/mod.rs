//! Who may see and change what.
//!
//! A request shows a password, as `Authorization: Bearer`, or a session's token: a browser's as `Authorization: Session`,
//! and any other client's in a cookie.

mod passwords;
mod sessions;
mod shield;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use data_encoding::BASE32_DNSSEC;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::passwords::Passwords;
use self::sessions::Sessions;
pub use self::shield::shield;
use crate::failure::Failure;
use crate::server::Peer;
use crate::{Console, api, pages};

const SECRET_BYTES: usize = 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Administrator,
    Viewer,
}

pub struct Access {
    passwords: Mutex<Passwords>,
    sessions: Mutex<Sessions>,
    /// A jar's cookies are shared between the ports of a host, so each console names its own.
    cookie_name: String,
}

impl Access {
    pub fn open(data_dir: &Path) -> Result<Self> {
        Ok(Self {
            passwords: Mutex::new(Passwords::open(data_dir)?),
            sessions: Mutex::default(),
            cookie_name: format!("bourse-{:08x}", rand::random::<u32>()),
        })
    }

    /// Returns the new session's token.
    pub fn log_in(&self, password: &str, from: IpAddr) -> Result<String, Failure> {
        let role = self.check(password, from)?;
        Ok(self.sessions.lock().open(role, Instant::now()))
    }

    /// Never for a browser, which would send it to every instance and dispatcher on this host.
    pub fn cookie(&self, token: String, peer: Peer) -> CookieJar {
        let cookie = Cookie::build((self.cookie_name.clone(), token)).path("/");
        CookieJar::new().add(cookie.secure(peer.tls).http_only(true).same_site(SameSite::Strict))
    }

    pub fn log_out(&self, headers: &HeaderMap) {
        if let Some(token) = self.token(headers) {
            self.sessions.lock().close(&token);
        }
    }

    fn check(&self, password: &str, from: IpAddr) -> Result<Role, Failure> {
        self.passwords.lock().check(password, from, Instant::now())
    }

    fn token(&self, headers: &HeaderMap) -> Option<String> {
        let in_cookie = || Some(CookieJar::from_headers(headers).get(&self.cookie_name)?.value().to_owned());
        credential(headers, "session").map(str::to_owned).or_else(in_cookie)
    }

    fn role(&self, headers: &HeaderMap, from: IpAddr) -> Result<Role, Failure> {
        if let Some(password) = credential(headers, "bearer") {
            return self.check(password, from);
        }
        self.token(headers).and_then(|token| self.sessions.lock().role(&token, Instant::now())).ok_or_else(|| {
            Failure::new(StatusCode::UNAUTHORIZED, "log in, or send a password as `Authorization: Bearer PASSWORD`")
        })
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn credential<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credential) = text(headers, header::AUTHORIZATION).split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(credential)
}

/// Every browser calls itself this.
pub fn is_browser(headers: &HeaderMap) -> bool {
    text(headers, header::USER_AGENT).starts_with("Mozilla/")
}

/// A browser that goes to an address sends no token; only the console's script can.
fn is_visit(request: &Request) -> bool {
    let headers = request.headers();
    request.method().is_safe()
        && is_browser(headers)
        && text(headers, header::ACCEPT).contains("text/html")
        && !headers.contains_key(header::AUTHORIZATION)
}

/// Lets a request on with its [`Role`]. A viewer may only read.
pub async fn require_login(State(console): State<Arc<Console>>, mut request: Request, next: Next) -> Response {
    if is_visit(&request) {
        return pages::empty_frame().into_response();
    }
    let from = request.extensions().get::<Peer>().map_or(IpAddr::from([0; 4]), |peer| peer.ip);
    let path = request.uri().path();
    match console.access.role(request.headers(), from) {
        Ok(Role::Viewer) if !request.method().is_safe() => {
            Failure::new(StatusCode::FORBIDDEN, "this login is read-only; use the administrator's password")
                .into_response()
        }
        Ok(role) => {
            request.extensions_mut().insert(role);
            next.run(request).await
        }
        Err(failure) if api::is_for_programs(path) => ([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response(),
        // A form's address cannot be come back to.
        Err(_) => Redirect::to(&pages::login_then(if request.method().is_safe() { path } else { "/" })).into_response(),
    }
}

fn secret() -> String {
    BASE32_DNSSEC.encode(&rand::random::<[u8; SECRET_BYTES]>())
}

/// Whether `text` has the form of what [`secret`] makes.
fn is_secret(text: &str) -> bool {
    BASE32_DNSSEC.decode(text.as_bytes()).is_ok_and(|bytes| bytes.len() == SECRET_BYTES)
}
