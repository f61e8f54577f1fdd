//! Saved, booted guests, from which later instances resume.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use virt::connect::Connect;
use virt::domain::Domain;

use super::store::{DISK, copy_privately};

const MEMORY: &str = "memory";
const PARTICULARS: &str = "particulars.json";

/// Ends `domain`, whose files are in `folder`, and keeps its state in `entry`.
pub fn save(domain: &Domain, folder: &Path, particulars: &[String], entry: &Path) -> Result<()> {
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
    Ok(fs::write(entry.join(PARTICULARS), serde_json::to_vec(particulars)?)?)
}

/// Starts a clone of the guest in `entry`, with its files in `folder`.
pub fn resume(connect: &Connect, entry: &Path, folder: &Path, particulars: &[String]) -> Result<()> {
    let originals: Vec<String> = serde_json::from_slice(&fs::read(entry.join(PARTICULARS))?)?;
    if entry.join(DISK).exists() {
        copy_privately(&entry.join(DISK), &folder.join(DISK))?;
    }
    let memory = folder.join(MEMORY);
    edit_xml(&copy_privately(&entry.join(MEMORY), &memory)?, |xml| {
        originals.iter().zip(particulars).fold(xml, |xml, (original, own)| xml.replace(original, own))
    })?;
    Domain::domain_restore(connect, &memory.to_string_lossy())?;
    Ok(fs::remove_file(memory)?)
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
