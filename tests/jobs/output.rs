//! A job's standard output is data for an administrator. Nobody else is shown the secrets in it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

const PRINT: &str = r#"printf '%s out' "$PASS"; printf '%s err' "$PASS" >&2"#;

/// A PostgreSQL server, which listens only on a socket in its folder. The user `shop` has the password `orchid`.
struct Postgres(std::process::Child);

impl Postgres {
    fn start(folder: &Path) -> Result<Self> {
        const NOBODY: u32 = 65534;
        let script = r#"PATH=$(echo /usr/lib/postgresql/*/bin | tr ' ' :):$PATH; echo orchid >password
            initdb --no-sync --no-locale --username shop --auth scram-sha-256 --pwfile password data &&
            exec postgres -D data -F -h '' -k "$PWD""#;
        let mut server = std::process::Command::new("sh");
        server.args(["-c", script]).current_dir(folder).uid(NOBODY).gid(NOBODY);
        Ok(Self(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGQUIT);
        _ = self.0.wait();
    }
}

#[tokio::test]
async fn a_dump_is_whole_when_the_password_is_also_a_word_in_the_data() -> Result<()> {
    let cluster = nodes(1).await?;
    let shared = cluster.dir().join("shared");
    let _server = Postgres::start(&shared)?;
    cluster.run_with(&["secret", "set", "db"], "orchid").await?;
    let run = ["run", "--secret", "PGPASSWORD=db", "--mount", "shared"];
    let database = format!("host={} user=shop dbname=postgres", shared.display());
    let fill = ["psql", &database, "--command", "create table plants as select 'an orchid in a pot' as name"];
    wait_for("the server", async || cluster.run(&[&run[..], &fill].concat()).await).await?;

    let dump = cluster.run(&[&run[..], &["pg_dump", &database]].concat()).await?;
    assert!(dump.contains("\nan orchid in a pot\n"), "{dump}");
    Ok(())
}

#[tokio::test]
async fn only_an_administrator_reads_a_secret_and_only_in_standard_output() -> Result<()> {
    let cluster = nodes(1).await?;
    cluster.run_with(&["secret", "set", "db"], "hunter2").await?;
    assert_eq!(finish(start(&cluster, &["--secret", "PASS=dbx"], "true")?).await?.0, 3);
    let exact = (0, "hunter2 out".to_owned(), "*** err".to_owned());
    assert_eq!(finish(start(&cluster, &["--secret", "PASS=db"], PRINT)?).await?, exact);

    let job = detach(&cluster, &["--secret", "PASS=db"], PRINT).await?;
    let logs = async || finish(spawn(&cluster, &["job", "logs", "--follow", &job])?).await;
    assert_eq!(logs().await?, exact);

    cluster.run_with(&["secret", "set", "db"], "another").await?;
    let (key, other) = (cluster.home().join("admin.key"), Cluster::empty().await?);
    fs::copy(other.home().join("admin.key"), &key)?;
    let with_a_foreign_key = logs().await?;
    fs::remove_file(&key)?;
    for (_, output, remarks) in [with_a_foreign_key, logs().await?] {
        assert!(output == "*** out" && remarks.contains("secrets are masked"), "{output}\n{remarks}");
    }
    Ok(())
}
