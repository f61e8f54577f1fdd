//! Which shipped files are still wanted.

use std::collections::BTreeSet;

use bourse_protocol::{Catalogue, Change, ContentId, Program, Signed};

use super::Record;

/// What any version in `records` names, of the applications that `catalogue` still has.
///
/// A machine's image may be a whole database, and no rollback needs it, so only the present one is kept.
pub fn contents_in(records: &[Signed<Record>], catalogue: &Catalogue) -> BTreeSet<ContentId> {
    let edits = records.iter().filter_map(Signed::open).flat_map(|record| record.edits);
    let contents = edits.filter_map(|edit| match edit.read()? {
        Change::Apply { app, mut spec } | Change::SetFallback { app, mut spec } if catalogue.get(&app).is_some() => {
            if let (Some(_), Program::Vm(vm)) = (&spec.machine, &mut spec.program) {
                vm.image = None;
            }
            Some(spec.contents())
        }
        _ => None,
    });
    let machines = catalogue.all().filter(|app| app.spec.machine.is_some());
    contents.chain(machines.map(|app| app.spec.contents())).flatten().collect()
}
