//! The variables that an instance is started with.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use super::Launch;

type Variables = BTreeMap<String, String>;

/// What the node tells an instance about its place. These override any other variable.
pub struct Environment {
    own: Variables,
    /// What `bourse run` is given has been through a shell already, and is passed on as it is.
    literal: bool,
}

impl Environment {
    /// `address`, `scratch` and `mounts` are as the instance sees them.
    pub fn new(launch: &Launch, address: SocketAddr, scratch: &Path, mounts: &BTreeMap<String, PathBuf>) -> Self {
        let listening =
            [("HOST", address.ip().to_string()), ("PORT", address.port().to_string()), (ADDRESS, address.to_string())];
        let fixed = [
            ("BOURSE_APP", launch.app.name.to_string()),
            ("BOURSE_INSTANCE", launch.id.to_string()),
            (SCRATCH, scratch.display().to_string()),
        ];
        let fixed = fixed.into_iter().chain(listening.into_iter().filter(|_| launch.app.spec.job.is_none()));
        let mounts =
            mounts.iter().map(|(name, at)| (format!("BOURSE_MOUNT_{}", name.to_uppercase()), at.display().to_string()));
        let mut all = Self::of_services(launch, |host| host);
        all.own.extend(fixed.map(|(name, value)| (name.to_owned(), value)).chain(mounts));
        all
    }

    /// Only where its services are. `seen_as` gives the address by which the instance reaches one of its node's.
    pub fn of_services(launch: &Launch, seen_as: impl Fn(IpAddr) -> IpAddr) -> Self {
        let variables = launch.services.iter().flat_map(|(name, address)| {
            let name = name.as_str().to_uppercase().replace('-', "_");
            let address = SocketAddr::new(seen_as(address.ip()), address.port());
            [("HOST", address.ip().to_string()), ("PORT", address.port().to_string()), ("ADDRESS", address.to_string())]
                .map(|(part, value)| (format!("BOURSE_SERVICE_{name}_{part}"), value))
        });
        let literal = launch.app.spec.job.as_ref().is_some_and(|job| job.schedule.is_none());
        Self { own: variables.collect(), literal }
    }

    /// Every variable. `base` is the runtime's own defaults, which the manifest and then the secrets override.
    pub fn variables(&self, base: Variables, manifest: &Variables, launch: &Launch) -> Variables {
        let mut all = Variables::new();
        // A guest has no scratch space, and its own system sees to these.
        if let Some(scratch) = self.own.get(SCRATCH) {
            // Python holds back what it prints to a pipe, until there is much of it.
            let defaults = [("HOME", &**scratch), ("TMPDIR", scratch), ("PYTHONUNBUFFERED", "1")];
            all.extend(defaults.map(|(name, value)| (name.to_owned(), value.to_owned())));
        }
        all.extend(base);
        all.extend(manifest.iter().map(|(name, value)| (name.clone(), self.expand(value))));
        all.extend(launch.secret_env.0.clone());
        all.extend(self.own.clone());
        all
    }

    /// Fills in the node's variables, so that a program that takes them as arguments needs no shell.
    pub fn expand(&self, word: &str) -> String {
        if self.literal { word.to_owned() } else { expand(word, &self.own) }
    }
}

/// `word` as a shell must be given it.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

const SCRATCH: &str = "BOURSE_SCRATCH";
const ADDRESS: &str = "BOURSE_ADDRESS";

/// Replaces `$NAME` and `${NAME}` for each of `variables`, unless the `$` is doubled. Any other `$` is left as it is.
fn expand(word: &str, variables: &Variables) -> String {
    let (mut done, mut rest) = (String::new(), word);
    while let Some((before, after)) = rest.split_once('$') {
        done += before;
        let escaped = after.strip_prefix('$').filter(|text| variables.contains_key(name_at(text).0));
        let (name, tail) = name_at(after);
        let (next, after_next) = tail.strip_prefix(":$").map(name_at).unwrap_or_default();
        let (text, remainder) = match (escaped, variables.get(name)) {
            (Some(escaped), _) => ("$", escaped),
            // An IPv6 address needs brackets before a port.
            (None, Some(_)) if name == "HOST" && next == "PORT" => (&*variables[ADDRESS], after_next),
            (None, Some(value)) => (&**value, tail),
            (None, None) => ("$", after),
        };
        done += text;
        rest = remainder;
    }
    done + rest
}

/// The whole name that `text` starts with, in braces or not, and what follows it.
fn name_at(text: &str) -> (&str, &str) {
    match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').unwrap_or(("", text)),
        None => text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_expanded_and_a_doubled_dollar_escapes_them() {
        let variables = [("HOST", "::1"), ("PORT", "80"), (ADDRESS, "[::1]:80"), (SCRATCH, "/$PORT")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        for (word, expanded) in [
            ("--bind=$HOST,${HOST}x", "--bind=::1,::1x"),
            ("$HOST:$PORT/ ${HOST}:${PORT} $HOST:$PORTS", "[::1]:80/ [::1]:80 ::1:$PORTS"),
            ("$$PORT $${PORT} $$HOST:$PORT", "$PORT ${PORT} $HOST:80"),
            ("$BOURSE_SCRATCH ${OTHER:-$PORT}", "/$PORT ${OTHER:-80}"),
        ] {
            assert_eq!(expand(word, &variables), expanded);
        }
        let untouched = "$HOSTNAME $HOST_A $$ $$OTHER ${PORT $é $";
        assert_eq!(expand(untouched, &variables), untouched);
    }
}
