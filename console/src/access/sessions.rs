//! Clients that have logged in. A restart logs them all out.

use std::collections::VecDeque;
use std::time::Duration;

use subtle::ConstantTimeEq;
use tokio::time::Instant;

use super::{Role, secret};

const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// For each role, so that viewers cannot push an administrator out.
const MAX_SESSIONS: usize = 256;

/// The oldest first.
#[derive(Default)]
pub struct Sessions(VecDeque<Session>);

struct Session {
    token: String,
    role: Role,
    opened: Instant,
}

impl Sessions {
    pub fn open(&mut self, role: Role, now: Instant) -> String {
        let alike: Vec<_> = (0..self.0.len()).filter(|&index| self.0[index].role == role).collect();
        if alike.len() >= MAX_SESSIONS {
            self.0.remove(alike[0]);
        }
        let token = secret();
        self.0.push_back(Session { token: token.clone(), role, opened: now });
        token
    }

    pub fn role(&self, token: &str, now: Instant) -> Option<Role> {
        let session = self.0.iter().find(|session| session.token.as_bytes().ct_eq(token.as_bytes()).into())?;
        (now - session.opened < LIFETIME).then_some(session.role)
    }

    pub fn close(&mut self, token: &str) {
        self.0.retain(|session| session.token != token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_age_but_not_through_another_roles_logins() {
        let (mut sessions, now) = (Sessions::default(), Instant::now());
        let (administrator, viewer) = (sessions.open(Role::Administrator, now), sessions.open(Role::Viewer, now));
        for _ in 0..MAX_SESSIONS {
            sessions.open(Role::Viewer, now);
        }
        assert_eq!(sessions.role(&viewer, now), None);
        assert_eq!(sessions.role(&administrator, now), Some(Role::Administrator));
        assert_eq!(sessions.role(&administrator, now + LIFETIME), None);
    }
}
