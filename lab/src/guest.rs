//! The small guest of `examples/guest`.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::process::Command;

use crate::Browser;

/// Carried in the binary, so that the demo needs no source tree.
const SOURCES: [(&str, &str); 4] = [
    ("build", include_str!("../../examples/guest/build")),
    ("root/init", include_str!("../../examples/guest/root/init")),
    ("root/www/up", include_str!("../../examples/guest/root/www/up")),
    ("root/www/cgi-bin/index.cgi", include_str!("../../examples/guest/root/www/cgi-bin/index.cgi")),
];

pub struct SmallGuest {
    pub kernel: PathBuf,
    pub initrd: PathBuf,
}

impl SmallGuest {
    /// Builds it beneath `cache`, unless it is there already.
    pub async fn find_or_build(cache: &Path) -> Result<Self> {
        let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(SOURCES);
        let dir = cache.join(format!("guest-{version:016x}"));
        let guest = Self { kernel: dir.join("kernel"), initrd: dir.join("initrd") };
        if !guest.initrd.exists() {
            let sources = tempfile::tempdir()?;
            fs::create_dir_all(sources.path().join("root/www/cgi-bin"))?;
            for (name, text) in SOURCES {
                fs::write(sources.path().join(name), text)?;
            }
            let output = Command::new("bash").arg(sources.path().join("build")).arg(&dir).output().await?;
            ensure!(
                output.status.success(),
                "cannot build a guest: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(guest)
    }

    /// A manifest for it on `NAME.localhost`, with more `settings`.
    pub fn manifest(&self, name: &str, settings: &str) -> String {
        let [kernel, initrd] = [&self.kernel, &self.initrd].map(|path| serde_json::json!(path));
        format!(
            "[app.{name}]\nhosts = [\"{name}.localhost\"]\nhealth = \"/up\"\n{settings}\n\
             vm.kernel = {kernel}\nvm.initrd = {initrd}\nvm.port = 80\n\n"
        )
    }
}

/// What the guest says of itself.
#[derive(Debug, Deserialize)]
pub struct Inside {
    pub cpus: u32,
    pub memory_mib: u64,
    /// What requests have asked it to hold.
    pub held_mib: u64,
    pub oom_kills: u64,
    /// Drawn at each boot.
    pub boot: String,
    /// Its clock, in seconds since 1970.
    pub time: u64,
}

impl Inside {
    /// `query` may ask it to `burn=MILLISECONDS` of CPU time, and to `hold=MIB` of memory `for=SECONDS`.
    pub async fn ask(guest: &Browser, host: &str, query: &str) -> Result<Self> {
        let reply = guest.get(host, &format!("/?{query}")).await?;
        serde_json::from_str(&reply.body).with_context(|| format!("the guest answered {reply:?}"))
    }
}
