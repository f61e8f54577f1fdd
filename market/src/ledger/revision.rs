//! Which changes to a manifest need new instances.

use std::collections::BTreeMap;

use bourse_protocol::{AppSpec, Digest, Program, Revision, VmSpec, cbor};
use cbor4ii::core::Value;
use serde::Serialize;

/// A digest of what an instance is started with: its program, files, secrets, services, memory ceiling and
/// interface, and whether it is a singleton.
pub fn revision(spec: &AppSpec) -> Revision {
    match (&spec.machine, &spec.program) {
        // A machine's image is only ever used to make its disk.
        (Some(machine), Program::Vm(vm)) => {
            digest(&(VmSpec { image: None, ..vm.clone() }, spec.memory, machine.cpus, &spec.secrets))
        }
        _ => revision_of_app(spec),
    }
}

fn revision_of_app(spec: &AppSpec) -> Revision {
    let interface = (spec.protocol, &spec.health);
    let settings = (&spec.program, spec.max_memory, &spec.files, &spec.secrets, &spec.needs, spec.singleton, interface);
    digest(&settings)
}

fn digest(settings: &impl Serialize) -> Revision {
    let mut settings = cbor::decode(&cbor::encode(settings)).expect("it was just encoded");
    drop_unset(&mut settings);
    Revision(u64::from_be_bytes(Digest::of(&[&cbor::encode(&settings)]).prefix()))
}

/// Makes a revision depend on the versions of the secrets that it uses.
pub(super) fn with_secrets(revision: Revision, versions: impl Iterator<Item = u64>) -> Revision {
    let mix = |mixed: u64, version: u64| Digest::of(&[&mixed.to_be_bytes(), &version.to_be_bytes()]).prefix();
    Revision(versions.fold(revision.0, |mixed, version| u64::from_be_bytes(mix(mixed, version))))
}

/// Whether anything that is set in the encoding `written` did not make it into `read`.
pub fn is_read_in_part(written: &[u8], read: &impl Serialize) -> bool {
    let read = cbor::encode(read);
    if read == written {
        return false;
    }
    let (Ok(mut written), Ok(read)) = (cbor::decode(written), cbor::decode(&read)) else { return true };
    drop_unset(&mut written);
    !is_within(&written, &read)
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Map(part), Value::Map(whole)) => {
            let whole: BTreeMap<_, _> = whole.iter().map(|(key, field)| (cbor::encode(key), field)).collect();
            part.iter().all(|(key, field)| whole.get(&cbor::encode(key)).is_some_and(|other| is_within(field, other)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(item, other)| is_within(item, other))
        }
        _ => part == whole,
    }
}

/// Leaves out unset fields, so that an upgrade which adds a setting does not restart every instance.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        Value::Map(fields) => fields.retain_mut(|(_, field)| {
            drop_unset(field);
            match field {
                Value::Null | Value::Bool(false) => false,
                Value::Array(items) => !items.is_empty(),
                Value::Map(fields) => !fields.is_empty(),
                _ => true,
            }
        }),
        _ => {}
    }
}
