//! A name for a container's user, where that is a number which its image does not know.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bollard::models::ContainerCreateBody;

use super::engine::Engine;
use crate::runtime::Launch;
use crate::runtime::passwd::{self, PASSWD};

/// A file to stand in for `/etc/passwd` in the container `id`, if it needs one. `user` is as the engine takes it.
pub async fn stand_in(
    engine: &Engine,
    id: &str,
    launch: &Launch,
    definition: &ContainerCreateBody,
    user: &str,
) -> Result<Option<PathBuf>> {
    let (user, group) = user.split_once(':').unwrap_or((user, ""));
    let Ok(uid @ 1..) = user.parse::<u32>() else { return Ok(None) };
    let Some(entries) = engine.read(id, PASSWD).await? else { return Ok(None) };
    let is_its = |line: &str| line.split(':').nth(2).is_some_and(|number| number.parse() == Ok(uid));
    if String::from_utf8_lossy(&entries).lines().any(is_its) {
        return Ok(None);
    }
    let home = definition.env.iter().flatten().find_map(|variable| variable.strip_prefix("HOME=")).unwrap_or("/");
    // Without a group, the engine takes root's.
    let entry = passwd::entry(launch.app.name.as_str(), uid, group.parse().unwrap_or(0), Path::new(home));
    passwd::stand_in(&launch.dir, PASSWD, &entry, &entries).map(Some)
}
