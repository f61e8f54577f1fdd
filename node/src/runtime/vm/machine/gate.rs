//! What the leaving node may ask of the arriving node's libvirtd, which would otherwise do anything for it, as root.
//!
//! Only the calls of one migration pass. Their arguments are written afresh, so the guest is described by this node, and
//! reaches no file or device that its manifest does not give it. The calls are in libvirt's remote protocol: XDR, after a
//! length and a header of six numbers.

use anyhow::{Context, Result, bail, ensure};
use virt::sys;

use super::hardware;

/// A description and a cookie are a few KiB.
pub const LONGEST_CALL: u32 = 1 << 20;
/// The copy stays paused. A guest that writes to its memory or disk faster than they can be copied is slowed.
pub const FLAGS: u32 = sys::VIR_MIGRATE_LIVE
    | sys::VIR_MIGRATE_PAUSED
    | sys::VIR_MIGRATE_NON_SHARED_DISK
    | sys::VIR_MIGRATE_NON_SHARED_SYNCHRONOUS_WRITES
    | sys::VIR_MIGRATE_AUTO_CONVERGE
    | sys::VIR_MIGRATE_ABORT_ON_ERROR;

const PROGRAM: u32 = 0x2000_8086;
const HEADER: usize = 24;
const OPEN: u32 = 1;
const PREPARE: u32 = 303;
const FINISH: u32 = 306;
/// Closing, asking for features, authenticating, and asking to be told of a hang-up or not.
const HARMLESS: [u32; 6] = [2, 60, 66, 70, 360, 361];
const XML: &str = "destination_xml";

pub struct Gate {
    pub name: String,
    pub xml: String,
    pub memory_uri: String,
    pub disk_uri: String,
}

impl Gate {
    /// The call to make in place of `call`. Neither has its length.
    pub fn vet(&self, call: &[u8]) -> Result<Vec<u8>> {
        let mut theirs = Reader(call);
        let header = [(); 6].map(|()| theirs.number().ok());
        let [Some(PROGRAM), Some(1), Some(procedure), Some(0), Some(_), Some(0)] = header else {
            bail!("the other node sent its libvirt something that is not a call");
        };
        let mut ours = Writer(call[..HEADER].to_vec());
        match procedure {
            OPEN => _ = ours.number(1).bytes(b"qemu:///system").number(0),
            PREPARE | FINISH => {
                let xml = theirs.description()?;
                if procedure == PREPARE {
                    let xml = hardware::carry_over(&self.xml, xml.context("the guest came with no description")?)?;
                    ours.parameters(&[(XML, &xml), ("migrate_uri", &self.memory_uri), ("disks_uri", &self.disk_uri)]);
                } else {
                    ours.parameters(&[("destination_name", &self.name)]);
                }
                let (cookie, flags) = (theirs.bytes()?, theirs.number()?);
                ours.bytes(cookie).number(flags & FLAGS | sys::VIR_MIGRATE_PAUSED);
                if procedure == FINISH {
                    ours.number(theirs.number()?);
                }
            }
            _ if HARMLESS.contains(&procedure) => ours.0.extend(theirs.0),
            _ => bail!("the other node made libvirt's call {procedure}, which is no part of a move"),
        }
        Ok(ours.0)
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..length.next_multiple_of(4)).context("a call to libvirt is cut short")?;
        Ok(&taken[..length])
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.number()?;
        ensure!(length <= LONGEST_CALL, "a call to libvirt is cut short");
        self.take(length as usize)
    }

    /// Reads a list of parameters, of which only the guest's description is kept.
    fn description(&mut self) -> Result<Option<&'a str>> {
        let mut xml = None;
        for _ in 0..self.number()? {
            let name = self.bytes()?;
            let value = match self.number()? {
                sys::VIR_TYPED_PARAM_STRING => self.bytes()?,
                sys::VIR_TYPED_PARAM_LLONG | sys::VIR_TYPED_PARAM_ULLONG | sys::VIR_TYPED_PARAM_DOUBLE => {
                    self.take(8)?
                }
                _ => self.take(4)?,
            };
            if name == XML.as_bytes() {
                xml = Some(str::from_utf8(value)?);
            }
        }
        Ok(xml)
    }
}

struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: u32) -> &mut Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u32).0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn parameters(&mut self, parameters: &[(&str, &str)]) -> &mut Self {
        self.number(parameters.len() as u32);
        for (name, value) in parameters {
            self.bytes(name.as_bytes()).number(sys::VIR_TYPED_PARAM_STRING).bytes(value.as_bytes());
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(procedure: u32) -> Writer {
        Writer([PROGRAM, 1, procedure, 0, 9, 0].map(u32::to_be_bytes).concat())
    }

    fn described(disk: &str) -> String {
        format!("<domain type='qemu'><os><type machine='pc'/></os>\n<cpu a='b'></cpu>\n<disk>{disk}</disk></domain>")
    }

    fn gate() -> Gate {
        Gate { name: "db".into(), xml: described("ours"), memory_uri: "memory".into(), disk_uri: "disk".into() }
    }

    #[test]
    fn a_guest_is_prepared_as_this_node_describes_it_and_stays_paused() {
        let (mut asked, mut made) = (call(PREPARE), call(PREPARE));
        asked.parameters(&[(XML, &described("theirs")), ("listen_address", "elsewhere")]);
        asked.bytes(b"cookie").number(sys::VIR_MIGRATE_LIVE | sys::VIR_MIGRATE_PERSIST_DEST);
        made.parameters(&[(XML, &described("ours")), ("migrate_uri", "memory"), ("disks_uri", "disk")]);
        made.bytes(b"cookie").number(sys::VIR_MIGRATE_LIVE | sys::VIR_MIGRATE_PAUSED);

        assert_eq!(gate().vet(&asked.0).unwrap(), made.0);
        assert!((0..asked.0.len()).all(|length| gate().vet(&asked.0[..length]).is_err()));
    }

    #[test]
    fn no_other_call_passes() {
        let passing: Vec<_> = (0..500).filter(|procedure| gate().vet(&call(*procedure).0).is_ok()).collect();
        assert_eq!(passing, [&[OPEN][..], &HARMLESS].concat());
    }
}
