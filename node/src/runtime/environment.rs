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
        let fixed = [
            ("HOST", address.ip().to_string()),
            ("PORT", address.port().to_string()),
            ("BOURSE_APP", launch.app.name.to_string()),
            ("BOURSE_INSTANCE", launch.id.to_string()),
            (SCRATCH, scratch.display().to_string()),
        ];
        let fixed = fixed.into_iter().filter(|(name, _)| launch.app.spec.job.is_none() || name.starts_with("BOURSE"));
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
        all.extend(
            self.own.get(SCRATCH).into_iter().flat_map(|at| ["HOME", "TMPDIR"].map(|it| (it.to_owned(), at.clone()))),
        );
        all.extend(base);
        all.extend(manifest.iter().map(|(name, value)| (name.clone(), self.expand(value))));
        all.extend(launch.secret_env.0.clone());
        all.extend(self.own.clone());
        all
    }

    /// Fills in the node's variables, so that a program that takes them as arguments needs no shell.
    pub fn expand(&self, word: &str) -> String {
        let filled = self.own.iter().filter(|_| !self.literal);
        filled.fold(word.to_owned(), |word, (name, value)| expand(&word, name, value))
    }
}

/// `word` as a shell must be given it.
pub fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

const SCRATCH: &str = "BOURSE_SCRATCH";

/// Replaces `${NAME}` and `$NAME`, but not the start of a longer name such as `$HOSTNAME`.
fn expand(word: &str, name: &str, value: &str) -> String {
    let word = word.replace(&format!("${{{name}}}"), value);
    let bare = format!("${name}");
    let mut pieces = word.split(&bare);
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |done, rest| {
        let goes_on = rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
        done + if goes_on { &bare } else { value } + rest
    })
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn only_whole_names_are_expanded() {
        assert_eq!(expand("--bind=$HOST:80,${HOST}x", "HOST", "::1"), "--bind=::1:80,::1x");
        assert_eq!(expand("$HOSTNAME $HOST_A $PORT", "HOST", "::1"), "$HOSTNAME $HOST_A $PORT");
    }
}
