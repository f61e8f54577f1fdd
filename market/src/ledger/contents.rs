//! Which shipped files are still wanted.

use std::collections::BTreeSet;

use bourse_protocol::{Catalogue, Change, ContentId, Signed};

use super::Record;

/// What any version in `records` names, of the applications that `catalogue` still has.
pub fn contents_in(records: &[Signed<Record>], catalogue: &Catalogue) -> BTreeSet<ContentId> {
    let edits = records.iter().filter_map(Signed::open).flat_map(|record| record.edits);
    let contents = edits.filter_map(|edit| match edit.read()? {
        Change::Apply { app, spec } | Change::SetFallback { app, spec } if catalogue.get(&app).is_some() => {
            Some(spec.contents())
        }
        _ => None,
    });
    contents.flatten().collect()
}
