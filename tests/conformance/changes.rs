//! Updates and drains under steady load, on a cluster of two nodes.

use std::any::Any;
use std::path::Path;

use bourse_lab::Image;
use bourse_protocol::RuntimeKind;

use crate::harness::*;

/// Versions of `shop`, on one runtime.
pub struct Versions {
    first: String,
    second: String,
    /// It ends as it starts, with these last words.
    broken: (String, &'static str),
    runtime: RuntimeKind,
    rps: f64,
    _lasts: Box<dyn Any>,
}

const SETTINGS: &str = "memory = '128MiB'\ntrial = '2s'";

impl Versions {
    pub async fn of_a_process() -> Result<Self> {
        let cluster = Cluster::empty().await?;
        Ok(Self::of_the_sample([1.0, 2.0, -1.0].map(|cpu_ms| cluster.sample("shop", cpu_ms, SETTINGS)), cluster))
    }

    pub async fn of_a_container() -> Result<Self> {
        let image = Image::of(Path::new(BOURSE), "").await?;
        let versions = [1.0, 2.0, -1.0].map(|cpu_ms| image.sample("shop", cpu_ms, SETTINGS));
        Ok(Self { runtime: RuntimeKind::Container, ..Self::of_the_sample(versions, image) })
    }

    fn of_the_sample([first, second, broken]: [String; 3], lasts: impl Any) -> Self {
        let broken = (broken, "unexpected argument '-1'");
        Self { first, second, broken, runtime: RuntimeKind::Process, rps: 30.0, _lasts: Box::new(lasts) }
    }

    #[cfg(feature = "vm")]
    pub async fn of_a_guest() -> Result<Self> {
        let (guest, turn) = crate::vm::rig::small_guest().await?;
        let [first, second, broken] = ["version=1", "version=2", "rdinit=/bin/busybox panic=-1 -- echo no luck"]
            .map(|cmdline| guest.manifest("shop", &format!("{SETTINGS}\nvm.cmdline = '{cmdline}'")));
        Ok(Self {
            first,
            second,
            broken: (broken, "Kernel"),
            runtime: RuntimeKind::Vm,
            rps: 1.0,
            _lasts: Box::new(turn),
        })
    }
}

pub async fn an_update_a_failed_update_and_a_drain_fail_no_request(versions: &Versions) -> Result<()> {
    let mut cluster = Cluster::empty().await?;
    if versions.runtime == RuntimeKind::Container {
        cluster.use_engine(&engine_socket().await?);
    }
    for node in ["n1", "n2"] {
        match versions.runtime {
            RuntimeKind::Vm => cluster.vm_node(node, 2.0, "1GiB").await?,
            _ => cluster.node(node, 2.0, "1GiB").await?,
        }
    }
    let dispatcher = cluster.dispatcher("d1", "127.0.0.1:0").await?;
    let revision = async || anyhow::Ok(cluster.status().await?.json["apps"][0]["revision"].clone());
    let patiently = ["--deadline", "10m"];
    cluster.apply(&versions.first, &patiently).await?;
    let (first, load) = (revision().await?, Load::post(dispatcher, "shop.localhost", "/", versions.rps));
    let served_again = async || {
        let served = load.tally().served;
        eventually("more replies", async || load.tally().served > served + 1).await
    };
    served_again().await?;

    cluster.apply(&versions.second, &patiently).await?;
    let second = revision().await?;
    assert_ne!(second, first);
    served_again().await?;

    let (broken, last_words) = &versions.broken;
    let complaint = cluster.apply(broken, &patiently).await.unwrap_err().to_string();
    assert!(complaint.contains("shop was rolled back") && complaint.contains(last_words), "{complaint}");
    assert_eq!(revision().await?, second);
    served_again().await?;

    let holder = cluster.status().await?.ready("shop")[0].node.clone();
    cluster.run(&["drain", &holder]).await?;
    let status = cluster.status().await?;
    assert!(status.instances("shop").iter().all(|instance| instance.node != holder), "{:#}", status.json);
    served_again().await?;

    let tally = load.finish().await;
    assert_eq!(tally.served, tally.sent, "{tally:?}");
    Ok(())
}
