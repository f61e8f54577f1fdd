//! Saved, booted guests, from which later instances resume.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use bourse_mesh::versioned;
use bourse_protocol::InstanceId;
use serde::{Deserialize, Serialize};
use tracing::warn;
use virt::connect::Connect;
use virt::domain::Domain;

use super::domain;
use super::store::{DISK, copy_privately};

const MEMORY: &str = "memory";
const ORIGINAL: &str = "original.json";
/// An agent may come up a little after the application, and libvirt notices it a little after a resume.
const AGENT_PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// The guest that was saved.
#[derive(Serialize, Deserialize)]
struct Original {
    particulars: Vec<String>,
    has_agent: bool,
}

/// Ends `domain`, whose files are in `folder`, and keeps its state in `entry`.
pub fn save(domain: &Domain, folder: &Path, particulars: &[String], entry: &Path) -> Result<()> {
    let original = Original { particulars: particulars.to_vec(), has_agent: agent_appears(domain)? };
    let memory = CString::new(folder.join(MEMORY).as_os_str().as_encoded_bytes())?;
    // SAFETY: both pointers are valid until the call returns. The `virt` crate has no wrapper for it.
    #[expect(unsafe_code)]
    if unsafe { virt::sys::virDomainSave(domain.as_ptr(), memory.as_ptr()) } < 0 {
        return Err(virt::error::Error::last_error().into());
    }
    for name in [MEMORY, DISK] {
        if folder.join(name).exists() {
            fs::rename(folder.join(name), entry.join(name))?;
        }
    }
    Ok(versioned::save(&entry.join(ORIGINAL), &original)?)
}

/// Starts a clone of the guest in `entry`, with its files in `folder`.
pub fn resume(
    connect: &Connect,
    instance: InstanceId,
    entry: &Path,
    folder: &Path,
    particulars: &[String],
) -> Result<()> {
    let original: Original = versioned::load(&entry.join(ORIGINAL))?.context("the saved guest is incomplete")?;
    if entry.join(DISK).exists() {
        copy_privately(&entry.join(DISK), &folder.join(DISK))?;
    }
    let memory = folder.join(MEMORY);
    edit_xml(&copy_privately(&entry.join(MEMORY), &memory)?, |xml| {
        original.particulars.iter().zip(particulars).fold(xml, |xml, (theirs, own)| xml.replace(theirs, own))
    })?;
    Domain::domain_restore(connect, &memory.to_string_lossy())?;
    fs::remove_file(memory)?;

    let domain = domain::find(connect, instance)?.context("the guest ended as it resumed")?;
    if original.has_agent
        && let Err(error) = set_clock(&domain)
    {
        warn!(%instance, "its clock is behind: {error:#}");
    }
    Ok(())
}

/// A resumed guest believes that it is still the moment of the save.
fn set_clock(domain: &Domain) -> Result<()> {
    ensure!(agent_appears(domain)?, "its agent has gone");
    let now = SystemTime::UNIX_EPOCH.elapsed()?;
    domain.set_time(now.as_secs().try_into()?, now.subsec_nanos().try_into()?, 0)?;
    Ok(())
}

fn agent_appears(domain: &Domain) -> Result<bool> {
    let began = Instant::now();
    while !domain::has_agent(domain)? {
        if began.elapsed() > AGENT_PATIENCE {
            return Ok(false);
        }
        std::thread::sleep(POLL);
    }
    Ok(true)
}

/// Edits the domain in a file that libvirt saved. Its own call for that refuses a new name or UUID, which a clone needs.
///
/// The file starts with a header, then padded room for two C strings: the XML, and a cookie. QEMU's state follows.
fn edit_xml(file: &File, edit: impl FnOnce(String) -> String) -> Result<()> {
    const MAGIC: &[u8] = b"LibvirtQemudSave";
    const HEADER: usize = 92;
    const VERSION_AT: usize = 16;
    const ROOM_AT: usize = 20;
    const COOKIE_AT: usize = 32;
    const MOST_ROOM: u32 = 16 << 20;

    let mut header = [0; HEADER];
    file.read_exact_at(&mut header, 0)?;
    let field = |at: usize| u32::from_ne_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    let known = header.starts_with(MAGIC) && field(VERSION_AT) == 2 && field(ROOM_AT) <= MOST_ROOM;
    ensure!(known, "libvirt saved it in a format that Bourse does not know");

    let mut room = vec![0; field(ROOM_AT) as usize];
    file.read_exact_at(&mut room, HEADER as u64)?;
    let mut strings = str::from_utf8(&room)?.split('\0');
    let xml = edit(strings.next().context("it has no XML")?.to_owned());
    let mut edited = format!("{xml}\0{}\0", strings.next().unwrap_or_default()).into_bytes();
    ensure!(edited.len() <= room.len(), "it has no room for the new XML");
    edited.resize(room.len(), 0);

    file.write_all_at(&edited, HEADER as u64)?;
    if field(COOKIE_AT) != 0 {
        file.write_all_at(&u32::try_from(xml.len() + 1)?.to_ne_bytes(), COOKIE_AT as u64)?;
    }
    Ok(())
}
