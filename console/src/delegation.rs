//! The console's own key, which can change where and when things run, but not what runs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use bourse_mesh::{AdminKey, Error, Mesh};
use bourse_protocol::{Change, NamedKey, Rights};
use tracing::{info, warn};

/// The key to sign with. Given the cluster's first key, it delegates once, so that a web server need not keep that one.
pub async fn key(mesh: &Mesh, data_dir: &Path, given: Option<AdminKey>) -> Result<Option<AdminKey>> {
    match AdminKey::load(data_dir) {
        Err(Error::NoCredential { .. }) => {}
        own => return Ok(Some(own?)),
    }
    let Some(given) = given else {
        warn!("the console is read-only, as it has no admin.key; `bourse key add NAME --operations-only` makes one");
        return Ok(None);
    };

    // It takes its final name only once the cluster knows of it.
    let draft = data_dir.join("admin.key.new");
    fs::remove_file(&draft).ok();
    let own = AdminKey::create(&draft)?;
    let name = format!("console-{:.8}", mesh.member().id.to_string());
    let named =
        NamedKey { name: name.clone(), key: own.public(), power: Rights::Operations, honoured: BTreeSet::new() };
    match mesh.client().publish(&given, vec![Change::SetKey(named)]).await {
        Ok(_) => {
            fs::rename(&draft, data_dir.join("admin.key"))?;
            info!("the console now has a key of its own, {name}, and no longer needs admin.key");
            Ok(Some(own))
        }
        // The given key is itself a delegation, and cannot make another.
        Err(Error::Refused(_)) => {
            fs::remove_file(&draft)?;
            Ok(Some(given))
        }
        Err(error) => Err(error.into()),
    }
}
