//! Seeds, which each target writes into its corpus before it starts.

use std::fs;
use std::path::{Path, PathBuf};

use bourse_protocol::Digest;

fn home() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn plant(seeds: impl IntoIterator<Item = Vec<u8>>) {
    let folder = home().join("corpus").join(env!("CARGO_BIN_NAME"));
    fs::create_dir_all(&folder).unwrap();
    for seed in seeds {
        fs::write(folder.join(Digest::of(&[&seed]).to_string()), seed).unwrap();
    }
}

/// The text of the example manifests.
#[allow(dead_code, reason = "not every target uses it")]
pub fn examples() -> impl Iterator<Item = String> {
    let folders = ["../examples", "../examples/guest"].map(|folder| fs::read_dir(home().join(folder)).unwrap());
    let files = folders.into_iter().flatten().map(|file| file.unwrap().path());
    let is_manifest = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "toml");
    files.filter(is_manifest).map(|file| fs::read_to_string(file).unwrap())
}
