//! Landlock, as far as the kernel has it.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
    path_beneath_rules,
};

use super::Folders;

const FEATURES: ABI = ABI::V6;
const TEMPORARY: [&str; 2] = ["/var/tmp", "/dev/shm"];
const DEVICES: [&str; 3] = ["/dev/null", "/dev/zero", "/dev/urandom"];

type Rule = (PathBuf, BitFlags<AccessFs>);

/// Restricts the calling thread to find out.
pub fn are_enforced() -> bool {
    restrict(Vec::new()).is_ok_and(|status| status != RulesetStatus::NotEnforced)
}

/// Leaves files to their permissions, but forbids mounting, and signalling or inspecting a process outside the instance.
pub fn confine_process() -> Result<()> {
    restrict(vec![("/".into(), AccessFs::from_all(FEATURES))]).map(drop).context("cannot apply Landlock")
}

/// Also allows only the instance's own folders, and what any user of the machine could reach outside `private`.
///
/// Landlock can only allow, and a rule covers all beneath it. So the folders above a private one get no rule, and each
/// of their other entries gets its own.
pub fn confine_files(private: &[PathBuf], folders: &Folders) -> Result<()> {
    let (read, all) = (AccessFs::from_read(FEATURES), AccessFs::from_all(FEATURES));
    let home = env::home_dir().and_then(|home| fs::canonicalize(home).ok());
    let above: BTreeSet<&Path> = private.iter().chain(&home).flat_map(|path| path.ancestors()).collect();
    let is_private = |path: &Path| private.iter().any(|private| path.starts_with(private));

    let entries = above.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let public =
        entries.chain(TEMPORARY.map(PathBuf::from)).filter(|path| !above.contains(&**path) && !is_private(path));
    let mut rules: Vec<Rule> = public
        .filter_map(|path| {
            // A link is judged by where it leads, which has its own rule or none.
            let mode = fs::symlink_metadata(&path).ok().filter(|entry| !entry.is_symlink())?.mode();
            (mode & 0o005 != 0).then_some((path, if mode & 0o002 != 0 { all } else { read }))
        })
        .collect();
    rules.extend(DEVICES.map(|device| (device.into(), all)));
    rules.push((folders.working.clone(), read));
    rules.extend(folders.writable().map(|folder| (folder.clone(), all)));
    restrict(rules).map(drop).context("cannot apply Landlock")
}

fn restrict(rules: Vec<Rule>) -> Result<RulesetStatus, RulesetError> {
    let ruleset = Ruleset::default().handle_access(AccessFs::from_all(FEATURES))?.scope(Scope::Signal)?.create()?;
    let rules = rules.into_iter().flat_map(|(path, access)| path_beneath_rules([path], access));
    Ok(ruleset.add_rules(rules)?.restrict_self()?.ruleset)
}
