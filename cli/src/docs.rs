//! Checks every command and manifest in the docs against the parsers.

use std::fs;
use std::path::Path;

use bourse_protocol::Manifest;
use clap::{CommandFactory, Parser};

use crate::Cli;

fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let folders =
        ["", "docs", "docs/benchmarks"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = folders.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.map(|path| (path.display().to_string(), fs::read_to_string(path).unwrap())).collect()
}

/// Each block of `language`, with the page that it is on.
fn blocks(language: &str) -> Vec<(String, String)> {
    let blocks_of = |(page, text): (String, String)| -> Vec<_> {
        let blocks = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        blocks.filter(|(named, _)| *named == language).map(|(_, block)| (page.clone(), block.to_owned())).collect()
    };
    pages().into_iter().flat_map(blocks_of).collect()
}

#[test]
fn every_command_in_the_docs_is_one_that_bourse_takes() {
    let mut checked = 0;
    for (page, block) in blocks("sh") {
        for line in block.replace("\\\n", " ").lines() {
            let words = shlex::split(line).unwrap_or_default();
            let command = words.iter().skip_while(|word| *word != "bourse");
            let command: Vec<_> = command.take_while(|word| !word.starts_with(['&', '|', '<', '>'])).collect();
            // What is left is a name, as in `cargo test -p bourse`; and addresses and folders are checked against the machine.
            if command.get(1).is_some_and(|verb| !verb.starts_with('-')) && !line.contains("cargo ") {
                let complaint = Cli::try_parse_from(command).err().map(|error| error.to_string());
                let is_local = |it: &String| it.contains("no such address") || it.contains("is not a folder");
                assert!(complaint.as_ref().is_none_or(is_local), "{page}: {line}\n{}", complaint.unwrap());
                checked += 1;
            }
        }
    }
    assert!(checked > 30, "found only {checked} commands");
}

#[test]
fn every_manifest_in_the_docs_is_valid() {
    let manifests: Vec<_> = blocks("toml").into_iter().filter(|(_, block)| block.contains("memory")).collect();
    for (page, block) in &manifests {
        if let Err(error) = Manifest::parse(block, Path::new(".")) {
            panic!("{page}: {error}\n{block}");
        }
    }
    assert!(manifests.len() >= 5, "found only {} manifests", manifests.len());
}

#[test]
fn every_verb_is_in_the_reference() {
    let reference = include_str!("../../docs/cli.md");
    for verb in Cli::command().get_subcommands().filter(|verb| !verb.is_hide_set()) {
        let is_named = ["`", " "].iter().any(|end| reference.contains(&format!("`{}{end}", verb.get_name())));
        assert!(is_named, "docs/cli.md lacks `{}`", verb.get_name());
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept =
            heading.trim_start_matches('#').trim().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
        kept.to_lowercase().replace(' ', "-")
    };
    for (page, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone().into() } else { Path::new(&page).with_file_name(file) };
            let has_heading = |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            let found = path.exists() && (wanted.is_empty() || fs::read_to_string(path).is_ok_and(has_heading));
            assert!(found, "{page} links to {link}");
        }
    }
}
