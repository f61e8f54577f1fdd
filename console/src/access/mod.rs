//! Who may see and change what.

mod passwords;
mod sessions;
mod shield;

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::passwords::Passwords;
use self::sessions::Sessions;
pub use self::shield::shield;
use crate::Console;
use crate::failure::Failure;
use crate::server::Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Administrator,
    Viewer,
}

pub struct Access {
    passwords: Mutex<Passwords>,
    sessions: Mutex<Sessions>,
    /// Browsers share cookies between the ports of a host, so each console names its own.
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

    pub fn log_in(&self, password: &str, peer: Peer, cookies: CookieJar) -> Result<CookieJar, Failure> {
        let role = self.check(password, peer.ip)?;
        let token = self.sessions.lock().open(role, Instant::now());
        let cookie = Cookie::build((self.cookie_name.clone(), token)).path("/");
        Ok(cookies.add(cookie.secure(peer.tls).http_only(true).same_site(SameSite::Lax)))
    }

    pub fn log_out(&self, cookies: CookieJar) -> CookieJar {
        if let Some(cookie) = cookies.get(&self.cookie_name) {
            self.sessions.lock().close(cookie.value());
        }
        cookies.remove(Cookie::build(self.cookie_name.clone()).path("/"))
    }

    fn check(&self, password: &str, from: IpAddr) -> Result<Role, Failure> {
        self.passwords.lock().check(password, from, Instant::now())
    }

    fn role(&self, headers: &HeaderMap, from: IpAddr) -> Result<Role, Failure> {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        if let Some((_, password)) = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            return self.check(password, from);
        }
        let cookies = CookieJar::from_headers(headers);
        let session =
            cookies.get(&self.cookie_name).and_then(|it| self.sessions.lock().role(it.value(), Instant::now()));
        session.ok_or_else(|| {
            Failure::new(StatusCode::UNAUTHORIZED, "log in, or send a password as `Authorization: Bearer PASSWORD`")
        })
    }
}

/// Lets a request on with its [`Role`]. A viewer may only read.
pub async fn require_login(State(console): State<Arc<Console>>, mut request: Request, next: Next) -> Response {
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
        Err(failure) if path.starts_with("/api/") || path == "/metrics" => {
            ([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response()
        }
        Err(_) => Redirect::to(&crate::pages::login_then(path)).into_response(),
    }
}

/// 144 random bits.
fn secret() -> String {
    data_encoding::BASE32_DNSSEC.encode(&rand::random::<[u8; 18]>())
}
