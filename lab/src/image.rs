//! Container images that need no registry.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::sample;

/// Dropping it removes the image from the engine.
pub struct Image {
    pub name: String,
}

impl Image {
    /// Holds only `program`, in `/bin`, and its libraries. `instructions` are more lines for its Dockerfile.
    pub async fn of(program: &Path, instructions: &str) -> Result<Self> {
        let context = tempfile::tempdir()?;
        let root = context.path().join("root");
        fs::create_dir_all(root.join("bin"))?;
        fs::copy(program, root.join("bin").join(program.file_name().context("a program has a name")?))?;
        // It prints no path for a static program.
        let libraries = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
        for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
            let copy = root.join(library);
            fs::create_dir_all(copy.parent().unwrap_or(&root))?;
            fs::copy(Path::new("/").join(library), copy)?;
        }
        fs::write(context.path().join("Dockerfile"), format!("FROM scratch\nCOPY root /\n{instructions}\n"))?;

        let image = Self { name: format!("bourse-lab:{:016x}", rand::random::<u64>()) };
        docker(&[
            "build",
            "--quiet",
            "--no-cache",
            "--force-rm",
            "--tag",
            &image.name,
            &context.path().to_string_lossy(),
        ])
        .await?;
        Ok(image)
    }

    /// As [`crate::Cluster::sample`], for an image of `bourse`.
    pub fn sample(&self, name: &str, cpu_ms: f64, settings: &str) -> String {
        let container = format!("container.image = \"{}\"\ncontainer.port = 8080\ncontainer.command", self.name);
        sample::manifest(name, cpu_ms, settings, &container, Path::new("/bin/bourse"))
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rmi", &self.name]).stdout(Stdio::null()).stderr(Stdio::null()).status();
    }
}

/// The socket that the `docker` command uses, and so where images are built. The engine itself is not asked.
pub async fn engine_socket() -> Result<PathBuf> {
    let host = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]).await?;
    Ok(host.strip_prefix("unix://").with_context(|| format!("the engine at {host} has no local socket"))?.into())
}

/// Runs the `docker` command, and returns what it printed.
pub async fn docker(args: &[&str]) -> Result<String> {
    let output = tokio::process::Command::new("docker").args(args).kill_on_drop(true).output().await;
    let output = output.context("cannot run `docker`; is it installed?")?;
    ensure!(output.status.success(), "docker {}: {}", args[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
