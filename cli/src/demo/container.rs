//! The demo on containers: the processes' show, from an image of this very binary.

use anyhow::{Context, Result};
use bourse_lab::{Cluster, Image, engine_socket};

use super::{Show, process};

/// The image is left in `image`, to be removed after the cluster's containers.
pub async fn stage(cluster: &mut Cluster, image: &mut Option<Image>) -> Result<Show> {
    println!("Building an image of the sample application");
    let built = Image::of(cluster.binary(), "").await.context("this demo needs a Docker engine that you may use")?;
    let image = image.insert(built);
    cluster.use_engine(&engine_socket().await?);
    process::stage_with(cluster, |name, cpu_ms, settings| image.sample(name, cpu_ms, settings)).await
}
