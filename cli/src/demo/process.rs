//! The demo on processes: three small nodes and three applications.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use bourse_lab::{Cluster, sample};

use super::{Scene, Show};

/// Small, so that the whole cluster can be overloaded while the machine is not.
const NODE_CORES: f64 = 0.3;
const CPU_MS: f64 = 5.0;
const APPS: [(&str, u32); 3] = [("shop", 10), ("blog", 3), ("reports", 1)];
/// The node's own binary, by a path that an application's user can follow even if the temporary folder is private.
const BOURSE: &str = "/proc/self/exe";

pub async fn stage(cluster: &mut Cluster) -> Result<Show> {
    stage_with(cluster, |name, cpu_ms, settings| {
        sample::manifest(name, cpu_ms, settings, "process.command", Path::new(BOURSE))
    })
    .await
}

/// `sample` writes a manifest, as [`Cluster::sample`] does.
pub async fn stage_with(cluster: &mut Cluster, sample: impl Fn(&str, f64, &str) -> String) -> Result<Show> {
    for name in ["n1", "n2", "n3"] {
        cluster.node(name, NODE_CORES, "256MiB").await?;
    }
    let manifest = |(name, priority)| sample(name, CPU_MS, &format!("priority = {priority}\nmemory = \"64MiB\""));
    let scene = |caption, nodes_of_load: [f64; 3]| Scene {
        caption,
        length: Duration::from_secs(15),
        rates: nodes_of_load.map(|nodes| nodes * NODE_CORES * 1000.0 / CPU_MS).into(),
    };
    Ok(Show {
        manifest: APPS.map(manifest).concat(),
        apps: APPS.map(|(name, _)| name).into(),
        path: "/",
        guests: false,
        scenes: vec![
            scene("A quiet morning: each application fits on one node.", [0.3, 0.3, 0.3]),
            scene("A sale at the shop overflows its node, and the others buy parts of it.", [1.7, 0.3, 0.3]),
            scene("Everyone at once: there is too little CPU, and the lowest priority is shed.", [1.5, 0.8, 1.5]),
            scene("The sale ends, and reports gets what it frees.", [0.3, 0.3, 1.7]),
        ],
    })
}
