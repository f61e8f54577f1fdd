//! Hosts and paths, and who claims them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use super::error::Mistake;
use super::reader::{Result, Value};
use crate::{App, AppName};

const MAX_HOSTS: usize = 1000;
const MAX_PATHS: usize = 100;
/// Pairs of a host and a path, in a whole manifest.
const MAX_CLAIMS: usize = 200_000;
const MAX_HOST_LENGTH: usize = 253;
const MAX_PATH_LENGTH: usize = 1024;

/// The application that each host and path belongs to, and where the manifest says so.
#[derive(Debug, Default)]
pub(super) struct Claims(HashMap<(String, String), (AppName, Range<usize>)>);

impl Claims {
    /// Reads an application's hosts, and claims `paths` on each.
    pub fn read_hosts(&mut self, value: Value, app: &AppName, paths: &[String]) -> Result<Vec<String>> {
        let mut hosts = Vec::new();
        for item in value.items(MAX_HOSTS)? {
            let host = host(item)?;
            for path in prefixes(paths) {
                match self.0.entry((host.clone(), path.to_owned())) {
                    Entry::Vacant(free) => _ = free.insert((app.clone(), item.span())),
                    Entry::Occupied(taken) if taken.get().0 == *app => {}
                    Entry::Occupied(taken) => {
                        let cause = format!("`{}` and `{app}` both claim {host}{path}", taken.get().0);
                        return Err(item.wrong(cause, "give one of them other `hosts` or `paths`"));
                    }
                }
            }
            if self.0.len() > MAX_CLAIMS {
                let cause = format!("the manifest has more than {MAX_CLAIMS} pairs of a host and a path");
                return Err(item.wrong(cause, "use wildcards, such as `*.example.org`"));
            }
            if !hosts.contains(&host) {
                hosts.push(host);
            }
        }
        Ok(hosts)
    }

    pub fn check_against(&self, live: &App) -> Result<()> {
        for host in &live.spec.hosts {
            for path in prefixes(&live.spec.paths) {
                if let Some((app, span)) = self.0.get(&(host.clone(), path.to_owned())) {
                    let owner = &live.name;
                    let cause = format!("`{app}` claims {host}{path}, which the cluster's `{owner}` already serves");
                    let fix = format!("give it other `hosts` or `paths`, or first run `bourse remove {owner}`");
                    return Err(Mistake::new(span.clone(), cause, fix));
                }
            }
        }
        Ok(())
    }
}

fn prefixes(paths: &[String]) -> impl Iterator<Item = &str> {
    paths.iter().map(String::as_str).chain(paths.is_empty().then_some(""))
}

fn host(value: Value) -> Result<String> {
    let text = value.text()?.trim();
    let host = text.trim_end_matches('.').to_ascii_lowercase();
    if is_host(&host) {
        return Ok(host);
    }
    let bare = host.rsplit("://").next().and_then(|rest| rest.split([':', '/']).next()).unwrap_or_default();
    let fix = if is_host(bare) {
        format!("write just `{bare}`; a port is the dispatcher's, and a path goes in `paths`")
    } else if host.contains([',', ' ']) {
        "give each host its own quotes: `[\"a.example.org\", \"b.example.org\"]`".to_owned()
    } else if !host.is_ascii() {
        "write an international name in its `xn--` form".to_owned()
    } else {
        "write it like `shop.example.org`, `*.example.org` or `*`".to_owned()
    };
    Err(value.wrong(format!("`{text}` is not a host name"), fix))
}

fn is_host(host: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len()) && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    host == "*" || host.len() <= MAX_HOST_LENGTH && host.strip_prefix("*.").unwrap_or(host).split('.').all(is_label)
}

/// Prefixes without a final slash. `/` covers every path, which an empty list stands for.
pub(super) fn paths(value: Value) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for item in value.items(MAX_PATHS)? {
        let target = request_target(item)?;
        let path = target.trim_end_matches('/');
        if path.contains(['*', '?']) || path.split('/').skip(1).any(|segment| matches!(segment, "" | "." | "..")) {
            let fix = "write whole segments, like `/api`, which also matches everything below it";
            return Err(item.wrong(format!("`{target}` is not a path prefix"), fix));
        }
        if !paths.iter().any(|known| known == path) {
            paths.push(path.to_owned());
        }
    }
    Ok(if paths.iter().any(String::is_empty) { Vec::new() } else { paths })
}

/// A path, and perhaps a query, that is safe in a request line.
pub(super) fn request_target(value: Value) -> Result<String> {
    let text = value.text()?.trim();
    let fix = if !text.starts_with('/') {
        "start it with `/`, and leave out the host".to_owned()
    } else if text.len() > MAX_PATH_LENGTH {
        format!("keep it within {MAX_PATH_LENGTH} characters")
    } else if !text.chars().all(|c| c.is_ascii_graphic() && !"#<>\"`".contains(c)) {
        "percent-encode spaces, quotes and letters outside ASCII".to_owned()
    } else {
        return Ok(text.to_owned());
    };
    Err(value.wrong(format!("`{text}` is not a path"), fix))
}
