//! A job in a guest.

use super::rig::small_guest;
use crate::harness::*;
use crate::jobs::{finish, start};

#[tokio::test]
async fn a_job_in_a_guest_has_its_two_streams_and_its_code() -> Result<()> {
    let (guest, _turn) = small_guest().await?;
    let mut cluster = Cluster::empty().await?;
    cluster.vm_node("n1", 1.0, "1GiB").await?;
    let [kernel, initrd] = [&guest.kernel, &guest.initrd].map(|path| path.to_string_lossy());
    let options = ["--kernel", &kernel, "--initrd", &initrd, "--memory", "128MiB"];
    let ended = finish(start(&cluster, &options, r#"seq 3000; printf "it's\r$BOURSE_JOB_INDEX" >&2; exit 3"#)?).await?;
    assert_eq!(ended, (3, (1..=3000).map(|number| format!("{number}\n")).collect(), "it's\r0".into()));
    Ok(())
}
