//! A password for each role, in a file that only its owner can read.

use std::collections::HashMap;
use std::fs;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use tracing::info;

use super::{Role, is_secret, secret};
use crate::failure::Failure;

const MIN_LENGTH: usize = 12;
/// From one address, in each `WINDOW`.
const MAX_WRONG_GUESSES: u32 = 10;
const WINDOW: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 10_000;

pub struct Passwords {
    digests: [(Role, [u8; 32]); 2],
    wrong_guesses: HashMap<IpAddr, u32>,
    window_began: Instant,
}

impl Passwords {
    pub fn open(data_dir: &Path) -> Result<Self> {
        let (administrator, viewer) = (data_dir.join("password"), data_dir.join("viewer-password"));
        // If the two are alike, the lesser role is the safe one to give.
        let digests = [(Role::Viewer, load_or_make(&viewer)?), (Role::Administrator, load_or_make(&administrator)?)];
        info!("the administrator's password is in {}", administrator.display());
        info!("the read-only password is in {}", viewer.display());
        Ok(Self { digests, wrong_guesses: HashMap::new(), window_began: Instant::now() })
    }

    pub fn check(&mut self, password: &str, from: IpAddr, now: Instant) -> Result<Role, Failure> {
        if now - self.window_began >= WINDOW {
            (self.wrong_guesses, self.window_began) = (HashMap::new(), now);
        }
        let wrong = self.wrong_guesses.get(&from).copied().unwrap_or(0);
        let barred = wrong >= MAX_WRONG_GUESSES || self.wrong_guesses.len() >= MAX_ADDRESSES;
        let guess = digest(password);
        match self.digests.iter().find(|(_, digest)| digest.ct_eq(&guess).into()) {
            // A password that the console made is past guessing, and on loopback a guesser has the operator's address.
            Some((role, _)) if !barred || is_secret(password.trim()) => Ok(*role),
            _ if barred => {
                Err(Failure::new(StatusCode::TOO_MANY_REQUESTS, "too many wrong passwords; try again in a minute"))
            }
            _ => {
                self.wrong_guesses.insert(from, wrong + 1);
                Err(Failure::new(StatusCode::UNAUTHORIZED, "that is not the password"))
            }
        }
    }
}

fn load_or_make(path: &Path) -> Result<[u8; 32]> {
    if !path.exists() {
        bourse_mesh::create_private_file(path, format!("{}\n", secret()).as_bytes())?;
    }
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let password = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        password.len() >= MIN_LENGTH,
        "the password in {} is shorter than {MIN_LENGTH} characters; lengthen it, or delete the file to get a new one",
        path.display()
    );
    Ok(digest(password))
}

fn digest(password: &str) -> [u8; 32] {
    Sha256::digest(password.trim()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guessing_bars_one_address_for_a_minute_from_a_chosen_password_but_not_from_a_made_one() -> Result<()> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("password"), "\u{feff}a chosen password\r\n")?;
        let mut passwords = Passwords::open(dir.path())?;
        let (guesser, other, now) = (IpAddr::from([192, 0, 2, 1]), IpAddr::from([192, 0, 2, 2]), Instant::now());
        let made = fs::read_to_string(dir.path().join("viewer-password"))?;
        let mut check = |password, from, at| passwords.check(password, from, at).map_err(|failure| failure.status);

        for _ in 0..MAX_WRONG_GUESSES {
            assert_eq!(check("a guess", guesser, now), Err(StatusCode::UNAUTHORIZED));
        }
        assert_eq!(check("a chosen password", guesser, now), Err(StatusCode::TOO_MANY_REQUESTS));
        assert_eq!(check(&made, guesser, now), Ok(Role::Viewer));
        assert_eq!(check("a chosen password", other, now), Ok(Role::Administrator));
        assert_eq!(check("a chosen password", guesser, now + WINDOW), Ok(Role::Administrator));
        Ok(())
    }

    #[test]
    fn an_empty_password_file_is_refused() -> Result<()> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join("password"), "\n")?;
        assert!(Passwords::open(dir.path()).is_err_and(|error| error.to_string().contains("shorter than 12")));
        Ok(())
    }
}
