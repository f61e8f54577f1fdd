//! The last routes, on disk, for a dispatcher that restarts while the mesh is down.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bourse_protocol::Route;
use serde::{Deserialize, Serialize};

const FILE: &str = "routes.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    routes: Vec<Route>,
}

/// A file that cannot be read is only a lost head start, as the mesh has the routes too.
pub fn load_routes(folder: &Path) -> Vec<Route> {
    let path = folder.join(FILE);
    let read = || -> Result<_> {
        let saved: Saved = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        ensure!(saved.version == VERSION, "it has version {}, and this dispatcher reads {VERSION}", saved.version);
        Ok(saved.routes)
    };
    read().unwrap_or_else(|error| {
        tracing::warn!("ignoring {}: {error}", path.display());
        Vec::new()
    })
}

pub fn save_routes(folder: &Path, routes: Vec<Route>) -> Result<()> {
    replace(folder, FILE, &serde_json::to_vec(&Saved { version: VERSION, routes })?)
}

/// Replaces a file atomically and durably. Only its owner can read it.
pub fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(name))?;
        std::fs::File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", folder.join(name).display()))
}
