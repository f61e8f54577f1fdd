//! What an instance is given from the cluster's stores: its files and its secrets.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bourse_market::ledger::Ledger;
use bourse_mesh::Mesh;
use bourse_protocol::{AppSpec, ContentId};
use bourse_store::{Depot, Lease};

use crate::mask::Mask;
use crate::runtime::Launch;

/// One instance's files, which are not collected while this lasts.
pub struct Supplies {
    depot: Arc<Depot>,
    leases: BTreeMap<ContentId, Lease>,
    pub mask: Mask,
}

/// Of all the values that the secrets of `spec` have had: an instance may have been started with an earlier one.
pub fn mask_for(spec: &AppSpec, ledger: &Ledger) -> Mask {
    let values: Vec<_> = spec.secrets.values().flat_map(|name| ledger.values_of(name)).collect();
    Mask::new(values.iter().map(|value| value.expose()))
}

impl Supplies {
    /// Gives `launch` its secrets, and the place where its files will be.
    pub fn reserve(mesh: &Mesh, depot: &Arc<Depot>, launch: &mut Launch) -> Self {
        let spec = &launch.app.spec;
        let leases: BTreeMap<_, _> = spec.contents().into_iter().map(|id| (id, depot.lease(id))).collect();
        launch.files = spec.files.as_deref().and_then(ContentId::of).map(|id| leases[&id].folder());
        let mask = mesh.consult(|ledger| {
            for (variable, name) in &spec.secrets {
                let value = ledger.secret_for(&launch.app, name);
                launch.secret_env.0.extend(value.map(|value| (variable.clone(), value.expose().into())));
            }
            mask_for(spec, ledger)
        });
        Self { depot: depot.clone(), leases, mask }
    }

    /// Returns once `launch` lacks nothing.
    pub async fn deliver(&self, launch: &Launch) -> Result<()> {
        let mut secrets = launch.app.spec.secrets.iter();
        if let Some((_, name)) = secrets.find(|(variable, _)| !launch.secret_env.0.contains_key(*variable)) {
            bail!("its secret `{name}` is not set; set it with `bourse secret set {name}`");
        }
        for lease in self.leases.values() {
            self.depot.obtain(lease).await.context("cannot fetch its files")?;
        }
        Ok(())
    }

    /// `launch` as a runtime takes it: with each image named by its path on this node.
    pub fn locate(&self, launch: &Launch) -> Launch {
        let mut launch = launch.clone();
        for image in Arc::make_mut(&mut launch.app).spec.program.images_mut() {
            if let Some(id) = ContentId::of(image) {
                *image = self.leases[&id].file();
            }
        }
        launch
    }
}
