//! A job in a container.

use std::path::Path;

use bourse_lab::Image;

use crate::harness::bench::BUSYBOX;
use crate::harness::*;
use crate::jobs::spawn;

#[tokio::test]
async fn a_job_in_a_container_has_its_two_streams_byte_for_byte_and_its_code() -> Result<()> {
    let image = Image::of(Path::new(BUSYBOX), "").await?;
    let (cluster, _) = Cluster::with_engine().await?;
    let script = format!(r"{BUSYBOX} cat {BUSYBOX}; printf 'no end \377' >&2; exit 3");
    let job = spawn(&cluster, &["run", "--image", &image.name, "--", BUSYBOX, "sh", "-c", &script])?;
    let output = job.wait_with_output().await?;
    assert_eq!((output.status.code(), &*output.stderr), (Some(3), &b"no end \xff"[..]));
    assert!(output.stdout == std::fs::read(BUSYBOX)?, "{} bytes came", output.stdout.len());
    let missing = spawn(&cluster, &["run", "--image", &image.name, "--", "no-such-program"])?;
    assert_eq!(missing.wait_with_output().await?.status.code(), Some(127));
    Ok(())
}
