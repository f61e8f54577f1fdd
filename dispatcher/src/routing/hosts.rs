//! Finds the application for a host and path.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;

use super::Application;
use super::paths::{is_below, normalised};

const MAX_NAME: usize = 255;

/// Path prefixes without their last slash, longest first.
type Prefixes = Vec<(Box<str>, Arc<Application>)>;

#[derive(Default)]
pub struct Hosts {
    exact: HashMap<Box<[u8]>, Prefixes>,
    /// By what follows the `*`.
    wildcards: HashMap<Box<[u8]>, Prefixes>,
}

impl Hosts {
    /// The most specific host wins, and within it the longest prefix.
    pub fn find(&self, authority: &[u8], path: &str) -> Option<&Arc<Application>> {
        let name = host_name(authority);
        let lowered;
        let name = if name.iter().any(u8::is_ascii_uppercase) {
            lowered = name.to_ascii_lowercase();
            &lowered
        } else {
            name
        };
        if name.len() > MAX_NAME {
            return None;
        }
        let path = normalised(path);
        let suffixes = (1..name.len()).filter(|&at| name[at] == b'.').map(|at| &name[at..]).chain([&[][..]]);
        let wildcards = suffixes.filter_map(|suffix| self.wildcards.get(suffix));
        self.exact.get(name).into_iter().chain(wildcards).find_map(|prefixes| {
            prefixes.iter().find(|(prefix, _)| is_below(&path, prefix)).map(|(_, application)| application)
        })
    }
}

impl<'a> FromIterator<&'a Arc<Application>> for Hosts {
    fn from_iter<I: IntoIterator<Item = &'a Arc<Application>>>(applications: I) -> Self {
        let mut hosts = Self::default();
        for application in applications {
            let app = application.app();
            let whole = app.spec.paths.is_empty().then_some("");
            let paths = app.spec.paths.iter().map(|path| path.trim_end_matches('/')).chain(whole);
            for host in &app.spec.hosts {
                let (table, key) = match host.strip_prefix('*') {
                    Some(suffix) => (&mut hosts.wildcards, suffix),
                    None => (&mut hosts.exact, host.as_str()),
                };
                let prefixes = table.entry(key.as_bytes().into()).or_default();
                prefixes.extend(paths.clone().map(|path| (normalised(path).into(), application.clone())));
            }
        }
        for prefixes in hosts.exact.values_mut().chain(hosts.wildcards.values_mut()) {
            prefixes.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        }
        hosts
    }
}

/// Drops the port, and the dot that ends a fully qualified name.
pub fn host_name(authority: &[u8]) -> &[u8] {
    let name = match authority.iter().rposition(|byte| !byte.is_ascii_digit()) {
        Some(colon) if authority[colon] == b':' => &authority[..colon],
        _ => authority,
    };
    name.strip_suffix(b".").unwrap_or(name)
}
