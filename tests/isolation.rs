//! What a process may and may not do, under a daemon that is root and under one that is not.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use bourse_node::runtime::Ending;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::bench::*;
use crate::harness::*;

#[tokio::test]
async fn each_application_has_a_user_of_its_own_which_is_the_same_on_every_node() -> Result<()> {
    let uid = async |app: &str| {
        let bench = Bench::processes().await?;
        let manifest = bench.manifest(&["id", "-u"], "").replace("app.shop", app);
        anyhow::Ok(bench.output(launch(&bench.data_dir(), &manifest, |_| {})?).await?.trim().parse::<u32>()?)
    };
    let (shop, again, blog) = (uid("app.shop").await?, uid("app.shop").await?, uid("app.blog").await?);
    assert!(shop == again && shop != blog && shop != 0 && blog != 0, "{shop}, {again}, {blog}");
    Ok(())
}

#[tokio::test]
async fn a_manifest_may_name_an_account_that_the_node_has() -> Result<()> {
    let bench = Bench::processes().await?;
    assert_eq!(bench.output(bench.script("id -un", "run.user = 'nobody'", |_| {})?).await?, "nobody\n");
    let (ending, log) = bench.finish(bench.script("true", "run.user = 'no-such-user'", |_| {})?).await?;
    assert!(ending == Ending::Exited(1) && log.contains("this node has no user `no-such-user`"), "{log}");
    Ok(())
}

#[tokio::test]
async fn a_process_sees_nothing_of_the_data_folder_but_its_own_parts() -> Result<()> {
    let bench = Bench::processes().await?;
    // Open to all, so that it is not permissions that hide them.
    fs::set_permissions(bench.data_dir().join(".."), Permissions::from_mode(0o755))?;
    fs::write(bench.data_dir().join("key"), "")?;
    let neighbour = Running::serving(&*bench.runtime, bench.probe("")?).await?;

    let launch = bench.script(&format!("cd {}; find . | sort", bench.data_dir().display()), "", |_| {})?;
    let own = format!("./instances/{}", launch.id);
    assert_eq!(bench.output(launch).await?, format!(".\n./instances\n{own}\n{own}/empty\n{own}/scratch\n"));
    neighbour.instance.stop().await
}

#[tokio::test]
async fn ordinary_servers_work_under_a_closed_home() -> Result<()> {
    let bench = Bench::processes().await?;
    let files = bench.data_dir().join("files");
    let nginx = r#"cd $BOURSE_SCRATCH; echo "daemon off; pid pid; events {} http { access_log /dev/stdout;
        client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
        server { listen $HOST:$PORT; root $OLDPWD; } }" > conf; exec nginx -e /dev/stderr -p $PWD -c conf"#;
    let node = "require('http').createServer((request, reply) => \
        reply.end(fs.readFileSync(process.cwd() + request.url))).listen(process.env.PORT, process.env.HOST)";
    for command in
        [&["python3", "-m", "http.server", "-b", "$HOST", "$PORT"][..], &["sh", "-c", nginx], &["node", "-e", node]]
    {
        let launch = launch(&bench.data_dir(), &bench.manifest(command, ""), |it| it.files = Some(files.clone()))?;
        let server = Running::serving(&*bench.runtime, launch).await?;
        assert_eq!(server.get("/up").await?, "up\n");
        server.instance.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn redis_saves_to_its_scratch_space() -> Result<()> {
    let bench = Bench::processes().await?;
    let command = ["redis-server", "--bind", "$HOST", "--port", "$PORT", "--dir", "$BOURSE_SCRATCH"];
    let launch = launch(&bench.data_dir(), &bench.manifest(&command, ""), |_| {})?;
    let redis = bench.runtime.start(&launch).await?;

    let mut client = wait_for("Redis", async || Ok(tokio::net::TcpStream::connect(launch.address).await?)).await?;
    client.write_all(b"SET a b\r\nSAVE\r\nQUIT\r\n").await?;
    let mut replies = String::new();
    client.read_to_string(&mut replies).await?;
    assert_eq!(replies, "+OK\r\n".repeat(3));
    redis.stop().await
}
