//! The servers, installed for one run, and how each side starts them.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use bourse_lab::Image;
use serde_json::json;
use tempfile::TempDir;

use crate::guests::Guest;
use crate::hardware::Hardware;
use crate::workload::{App, Server};

const SOURCES: [(&str, &str); 4] = [
    ("work.py", include_str!("apps/work.py")),
    ("wsgi.py", include_str!("apps/wsgi.py")),
    ("threaded.py", include_str!("apps/threaded.py")),
    ("server.js", include_str!("apps/server.js")),
];
/// This executable, which is also the pool server.
const POOL: &str = "live";
/// What each instance is given.
pub const MEMORY_MIB: usize = 160;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Runtime {
    Process,
    Container,
    Vm,
}

impl Runtime {
    /// What an instance takes of a node, by the node's books: its own memory, and the engine's or the emulator's.
    pub fn slot_mib(self) -> usize {
        match self {
            Self::Process => MEMORY_MIB,
            Self::Container => MEMORY_MIB + 8,
            Self::Vm => MEMORY_MIB + 224,
        }
    }
}

enum Package {
    Files,
    Image(Image),
    Guest(Guest),
}

pub struct Programs {
    pub runtime: Runtime,
    package: Package,
    cores: String,
    dir: TempDir,
}

impl Programs {
    pub async fn install(runtime: Runtime, hardware: &Hardware) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("bourse-live-").tempdir()?;
        publish(dir.path())?;
        for (name, text) in SOURCES {
            fs::write(dir.path().join(name), text)?;
            publish(&dir.path().join(name))?;
        }
        let pool = dir.path().join(POOL);
        fs::copy("/proc/self/exe", &pool)?;
        publish(&pool)?;
        let package = match runtime {
            Runtime::Process => Package::Files,
            Runtime::Container => Package::Image(Image::of(&pool, "").await?),
            Runtime::Vm => Package::Guest(Guest::build(&pool, dir.path()).await?),
        };
        Ok(Self { runtime, package, cores: hardware.core_list(), dir })
    }

    /// A folder that any user can reach.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A new folder within it, which any user can reach too.
    pub fn subfolder(&self) -> Result<TempDir> {
        let folder = tempfile::tempdir_in(self.dir())?;
        publish(folder.path())?;
        Ok(folder)
    }

    /// The runtime's table in a manifest.
    pub fn manifest(&self, app: &App) -> String {
        match &self.package {
            Package::Files => format!("process.command = {}", json!(self.process(app, "$HOST:$PORT"))),
            Package::Image(image) => {
                // The image has no `taskset`.
                let (pool, workers) = (format!("/bin/{POOL}"), app.workers.to_string());
                let command = json!([pool, "pool", "--workers", workers, "--cores", self.cores]);
                format!("container = {{ image = '{}', port = 8080, command = {command} }}", image.name)
            }
            Package::Guest(guest) => guest.manifest(app),
        }
    }

    /// The command for a replica, which also needs `address` in `HOST` and `PORT`. A container's rival is a process.
    pub fn command(&self, app: &App, address: SocketAddr) -> Vec<String> {
        match &self.package {
            Package::Files | Package::Image(_) => self.process(app, &address.to_string()),
            Package::Guest(guest) => self.pinned(&guest.command(app, address)),
        }
    }

    /// Whole paths, so that both sides run Debian's programs whatever their `PATH`.
    fn process(&self, app: &App, address: &str) -> Vec<String> {
        let (dir, workers) = (self.dir().display().to_string(), app.workers.to_string());
        let file = |name: &str| format!("{dir}/{name}");
        match app.server {
            Server::Pool => self.pinned(&[&file(POOL), "pool", "--workers", &workers]),
            Server::Gunicorn => {
                self.pinned(&["/usr/bin/gunicorn", "--workers", &workers, "--bind", address, "--chdir", &dir, "wsgi"])
            }
            Server::Node => self.pinned(&["/usr/bin/node", &file("server.js")]),
            Server::Threaded => self.pinned(&["/usr/bin/python3", &file("threaded.py")]),
        }
    }

    fn pinned(&self, words: &[impl AsRef<str>]) -> Vec<String> {
        let taskset = ["taskset", "--cpu-list", &self.cores];
        taskset.into_iter().chain(words.iter().map(AsRef::as_ref)).map(str::to_owned).collect()
    }
}

/// Instances run as other users, whatever the umask is.
fn publish(path: &Path) -> Result<()> {
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}
