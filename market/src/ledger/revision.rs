//! Which changes to a manifest need new instances.

use bourse_protocol::{AppSpec, Digest, Revision, cbor};
use cbor4ii::core::Value;

/// A digest of what an instance is started with: its program, files, secrets, services, memory ceiling and
/// interface, and whether it is a singleton.
pub fn revision(spec: &AppSpec) -> Revision {
    let interface = (spec.protocol, &spec.health);
    let settings = (&spec.program, spec.max_memory, &spec.files, &spec.secrets, &spec.needs, spec.singleton, interface);
    let mut settings = cbor::decode(&cbor::encode(&settings)).expect("it was just encoded");
    drop_unset(&mut settings);
    Revision(u64::from_be_bytes(Digest::of(&[&cbor::encode(&settings)]).prefix()))
}

/// Makes a revision depend on the versions of the secrets that it uses.
pub(super) fn with_secrets(revision: Revision, versions: impl Iterator<Item = u64>) -> Revision {
    let mix = |mixed: u64, version: u64| Digest::of(&[&mixed.to_be_bytes(), &version.to_be_bytes()]).prefix();
    Revision(versions.fold(revision.0, |mixed, version| u64::from_be_bytes(mix(mixed, version))))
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
