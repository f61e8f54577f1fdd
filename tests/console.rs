//! The console over HTTP: logins, the API and metrics.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::process::Command;

use crate::harness::*;

pub struct Console {
    pub url: String,
    pub password: String,
    viewer_password: String,
}

impl Console {
    pub async fn start(cluster: &mut Cluster, args: &[&str]) -> Result<Self> {
        cluster.start(&[], "console", "c1", &[&["--http", "127.0.0.1:0"], args].concat()).await?;
        Self::find(cluster).await
    }

    /// Waits until it knows of an application.
    async fn find(cluster: &mut Cluster) -> Result<Self> {
        let daemon = cluster.daemon("c1");
        let url = daemon.word_after("browse to ").await?.trim_end_matches('/').to_owned();
        let read = |name| anyhow::Ok(fs::read_to_string(daemon.data_dir.join(name))?.trim().to_owned());
        let console = Self { url, password: read("password")?, viewer_password: read("viewer-password")? };
        wait_for("the console to join", async || {
            ensure!(console.get("/api/v1/status").await?.contains("\"ready\""));
            Ok(())
        })
        .await?;
        Ok(console)
    }

    pub async fn curl(&self, path: &str, args: &[&str]) -> Result<(u16, String)> {
        curl(&format!("{}{path}", self.url), args).await
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        let (status, body) = self.curl(path, &["--oauth2-bearer", &self.viewer_password]).await?;
        ensure!(status == 200, "{path}: {status} {body}");
        Ok(body)
    }

    async fn put_priority(&self, password: &str, json: &str) -> Result<u16> {
        let args = ["--oauth2-bearer", password, "--request", "PUT", "--json", json];
        Ok(self.curl("/api/v1/apps/shop/priority", &args).await?.0)
    }
}

async fn curl(url: &str, args: &[&str]) -> Result<(u16, String)> {
    let options = ["--silent", "--insecure", "--noproxy", "*", "--max-time", "60", "--write-out", "%{http_code}"];
    let text = String::from_utf8(Command::new("curl").args(options).args(args).arg(url).output().await?.stdout)?;
    let (body, status) = text.split_at(text.len() - 3);
    Ok((status.parse()?, body.to_owned()))
}

const NODE_IN_A_PATH: &str = "%3Cb%3En%221";

async fn with_shop() -> Result<Cluster> {
    let mut cluster = Cluster::empty().await?;
    cluster.start(&[], "node", "<b>n\"1", &["--cpu", "1", "--memory", "1GiB", "--metrics", "127.0.0.1:0"]).await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    Ok(cluster)
}

#[tokio::test]
async fn only_the_administrator_changes_a_priority_and_only_from_the_consoles_own_pages() -> Result<()> {
    let mut cluster = with_shop().await?;
    let console = Console::start(&mut cluster, &[]).await?;
    assert_eq!(fs::metadata(cluster.dir().join("c1/password"))?.permissions().mode() & 0o077, 0);
    for (path, status) in [("/", 303), ("/apps/shop", 303), ("/api/v1/status", 401), ("/metrics", 401)] {
        assert_eq!(console.curl(path, &[]).await?.0, status, "{path}");
    }
    assert_eq!(console.put_priority("not the password", r#"{"priority": 7}"#).await?, 401);
    assert_eq!(console.put_priority(&console.viewer_password, r#"{"priority": 7}"#).await?, 403);
    assert_eq!(console.put_priority(&console.password, r#"{"priority": -7}"#).await?, 400);

    let jar = cluster.dir().join("cookies").display().to_string();
    let login = format!("password={}&then=//example.org", console.password);
    assert!(console.curl("/login", &["--include", "-c", &jar, "-d", &login]).await?.1.contains("location: /\r\n"));
    assert_eq!(console.curl("/api/v1/status", &["-b", &jar]).await?.0, 200);
    let post =
        async |header: &str| console.curl("/apps/shop/priority", &["-b", &jar, "-H", header, "-d", "priority=7"]).await;
    for header in ["Sec-Fetch-Site: same-site", "Origin: http://127.0.0.1:1", "Origin: null"] {
        assert_eq!(post(header).await?.0, 403, "{header}");
    }
    assert_eq!(cluster.status().await?.apps[0].priority, Some(1.0));

    assert_eq!(post(&format!("Origin: {}", console.url)).await?.0, 303);
    cluster.until("the new priority", |status| status.apps[0].priority == Some(7.0)).await?;
    let events: Value = serde_json::from_str(&console.get("/api/v1/events").await?)?;
    let change = events.as_array().unwrap().iter().find(|event| event["author"].is_string()).unwrap();
    let text = change["text"].as_str().unwrap();
    assert!(text.starts_with("console-") && text.ends_with("set the priority of shop to 7"), "{text}");

    console.curl("/logout", &["-b", &jar, "-d", ""]).await?;
    assert_eq!(console.curl("/api/v1/status", &["-b", &jar]).await?.0, 401);
    Ok(())
}

#[tokio::test]
async fn without_a_key_the_console_is_read_only_and_names_stay_text() -> Result<()> {
    let mut cluster = with_shop().await?;
    fs::remove_file(cluster.home().join("admin.key"))?;
    let console = Console::start(&mut cluster, &[]).await?;
    assert_eq!(console.put_priority(&console.password, r#"{"priority": 7}"#).await?, 403);
    for path in ["/", "/nodes", "/nodes/%3Cb%3En%221", "/apps/shop", "/apps?q=%3Cb%3En"] {
        let page = console.get(path).await?;
        assert!(page.contains("&lt;b&gt;n") && !page.contains("<b>n"), "{path}");
    }
    Ok(())
}

#[tokio::test]
async fn every_operation_answers_as_the_openapi_description_says() -> Result<()> {
    let mut cluster = with_shop().await?;
    let console = Console::start(&mut cluster, &[]).await?;
    let description: Value = serde_json::from_str(&console.get("/api/v1/openapi.json").await?)?;
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.contains_key("/api/v1/status"));
    let job = cluster.run(&["run", "--detach", "--", "sleep", "600"]).await?;
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            let (name, query) = match path.rsplit('/').next() {
                Some("preview") => ("shop", "?priority=3"),
                Some("wake") => (NODE_IN_A_PATH, ""),
                Some("drain") => (NODE_IN_A_PATH, "?force=true"),
                _ if path.contains("/jobs/") => (job.trim(), ""),
                _ => ("shop", ""),
            };
            let method = method.to_uppercase();
            let json = if path.ends_with("/goal") { r#"{"goal": "pack"}"# } else { r#"{"priority": 3}"# };
            let args = ["--oauth2-bearer", &console.password, "--request", &method, "--json", json];
            let (status, body) = console.curl(&(path.replace("{name}", name) + query), &args).await?;
            // Machines need a hypervisor, so their own tests ask for one that exists.
            if path.contains("/machines/") {
                assert!(status >= 400 && body.contains("machine"), "{method} {path}: {body}");
                continue;
            }
            assert_eq!(status, 200, "{method} {path}: {body}");
            if let Some(name) = operation["responses"]["200"]["content"]["application/json"]["schema"]["$ref"].as_str()
            {
                let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
                let schema = description.pointer(&name[1..]).unwrap();
                assert_eq!(keys(&serde_json::from_str(&body)?), keys(&schema["properties"]), "{path}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_failure_of_the_api_is_json_and_guesses_do_not_lock_the_operator_out() -> Result<()> {
    let mut cluster = with_shop().await?;
    let console = Console::start(&mut cluster, &[]).await?;
    let mut last = 0;
    for _ in 0..25 {
        last = last.max(console.put_priority("a guess", "{}").await?);
    }
    assert_eq!(last, 429);

    for (method, path, status, words) in [
        ("POST", "/api/v1/status", 405, "does not take POST"),
        ("DELETE", "/api/v1/openapi.json", 405, "does not take DELETE"),
        ("GET", "/api", 404, "no such operation"),
        ("GET", "/api/", 404, "no such operation"),
        ("PUT", "/api/v2/status", 404, "no such operation"),
        ("GET", "/api/v1/apps/shpo", 404, "did you mean `shop`"),
        ("GET", "/api/v1/apps/%FF", 400, "UTF-8"),
        ("PUT", "/api/v1/apps/shop/priority", 415, "Content-Type"),
    ] {
        let (given, body) = console.curl(path, &["--oauth2-bearer", &console.password, "--request", method]).await?;
        let failure: Value = serde_json::from_str(&body)?;
        assert!(given == status && failure["error"].as_str().unwrap().contains(words), "{path}: {given} {body}");
    }
    Ok(())
}

#[tokio::test]
async fn history_and_the_consoles_own_key_outlast_a_restart() -> Result<()> {
    let mut cluster = with_shop().await?;
    let console = Console::start(&mut cluster, &[]).await?;
    wait_for("a reading", async || {
        ensure!(console.get("/api/v1/history.csv?app=shop").await?.lines().count() > 1);
        Ok(())
    })
    .await?;
    cluster.daemon("c1").end(Signal::SIGTERM);
    fs::remove_file(cluster.home().join("admin.key"))?;
    cluster.daemon("c1").restart()?;

    let console = Console::find(&mut cluster).await?;
    let csv = console.get("/api/v1/history.csv?app=shop&resolution=year").await?;
    assert!(csv.starts_with("time,demand_rps,demand_rps_peak,") && csv.contains("-01-01T00:00:00Z,0,0,"), "{csv}");
    assert_eq!(console.put_priority(&console.password, r#"{"priority": 7}"#).await?, 200);
    Ok(())
}

#[tokio::test]
async fn with_a_certificate_it_speaks_only_tls() -> Result<()> {
    let mut cluster = with_shop().await?;
    let request = "req -x509 -newkey ed25519 -noenc -subj /CN=localhost -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(cluster.dir()).output().await?;
    assert!(made.status.success());
    let console = Console::start(&mut cluster, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]).await?;

    let login = format!("password={}", console.password);
    assert!(console.curl("/login", &["--include", "-d", &login]).await?.1.contains("Secure"));
    assert_eq!(curl(&console.url.replace("https:", "http:"), &[]).await?.0, 0);
    Ok(())
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_the_alert_rules_that_use_them() -> Result<()> {
    let mut cluster = with_shop().await?;
    let node = cluster.daemon("<b>n\"1").address_after("serving metrics on ").await?;
    let of_cluster = Console::start(&mut cluster, &[]).await?.get("/metrics").await?;
    let of_node = wait_for("the node's metrics", async || {
        let (_, text) = curl(&format!("http://{node}/metrics"), &[]).await?;
        ensure!(text.contains("bourse_node_instances{app=\"shop\"} 1"), "{text}");
        Ok(text)
    });
    for metrics in [&of_cluster, &of_node.await?] {
        let file = cluster.dir().join("metrics");
        fs::write(&file, metrics)?;
        let mut promtool = Command::new("promtool");
        let checked = promtool.args(["check", "metrics"]).stdin(Stdio::from(fs::File::open(file)?)).output().await?;
        assert!(checked.status.success(), "{checked:?}");
    }

    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/alerts.yml");
    assert!(Command::new("promtool").args(["check", "rules", rules]).output().await?.status.success());
    let rules = fs::read_to_string(rules)?;
    for name in rules.split([' ', '\n', '(', ')']).filter(|word| word.starts_with("bourse_")) {
        assert!(of_cluster.contains(&format!("# TYPE {name} ")), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_drains_freezes_sets_the_goal_and_lists_versions_and_logs() -> Result<()> {
    let mut cluster = with_shop().await?;
    let console = Console::start(&mut cluster, &[]).await?;
    assert!(console.get("/api/v1/apps/shop/versions").await?.contains(r#""state":"live""#));
    assert!(console.get("/api/v1/apps/shop/logs").await?.contains("serving on"));

    let drain = &format!("/api/v1/nodes/{NODE_IN_A_PATH}/drain");
    for (password, method, path, status, words) in [
        (&console.viewer_password, "PUT", "/api/v1/freeze", 403, ""),
        (&console.password, "PUT", "/api/v1/freeze", 200, r#""frozen":true"#),
        (&console.password, "DELETE", "/api/v1/freeze", 200, r#""frozen":false"#),
        (&console.password, "PUT", "/api/v1/apps/shop/freeze", 200, r#""frozen":true"#),
        (&console.password, "PUT", drain, 409, "shop needs 1 node"),
        (&console.password, "PUT", &format!("{drain}?force=true"), 200, r#""state":"drain"#),
        (&console.password, "DELETE", drain, 200, r#""state":null"#),
    ] {
        let reply = console.curl(path, &["--oauth2-bearer", password, "--request", method]).await?;
        assert!(reply.0 == status && reply.1.contains(words), "{method} {path}: {reply:?}");
    }
    for (json, status, words) in
        [(r#"{"goal": "packed"}"#, 422, "`balance` or `pack`"), (r#"{"goal": "pack"}"#, 200, "pack")]
    {
        let args = ["--oauth2-bearer", &console.password, "--request", "PUT", "--json", json];
        let reply = console.curl("/api/v1/goal", &args).await?;
        assert!(reply.0 == status && reply.1.contains(words), "{json}: {reply:?}");
    }
    assert!(console.get("/nodes").await?.contains("The goal is pack"));
    Ok(())
}

#[tokio::test]
async fn no_page_or_reply_shows_a_secret() -> Result<()> {
    const VALUE: &str = "correct-horse-battery";
    let (mut cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.run_with(&["secret", "set", "db"], VALUE).await?;
    cluster.apply(&cluster.site(&[], crate::secrets::PASSWORD)?, &[]).await?;
    assert_eq!(wait_for("the site", async || page(dispatcher, "/env/PASSWORD").await).await?, VALUE);
    let console = Console::start(&mut cluster, &[]).await?;

    let description: Value = serde_json::from_str(&console.get("/api/v1/openapi.json").await?)?;
    let job = cluster.run(&["run", "--detach", "--memory", "32MiB", "--secret", "PASSWORD=db", "--", "env"]).await?;
    cluster.run(&["job", "logs", "--follow", job.trim()]).await?;
    let readable = description["paths"].as_object().unwrap().iter().filter(|(_, methods)| methods["get"].is_object());
    // There is no machine here, and none of their replies has a manifest's values.
    let api = readable.filter(|(path, _)| !path.contains("/machines/")).map(|(path, _)| {
        path.replace("nodes/{name}", "nodes/n1")
            .replace("jobs/{name}", &format!("jobs/{}", job.trim()))
            .replace("{name}", "site")
            + if path.ends_with("preview") { "?priority=3" } else { "" }
    });
    let pages =
        "/ /apps /apps/site /apps/site/versions /apps/site/logs /nodes /nodes/n1 /market /events /metrics /jobs";
    let pages = format!("{pages} /jobs/{}", job.trim());
    for path in api.chain(pages.split(' ').map(String::from)) {
        let (status, body) = console.curl(&path, &["--oauth2-bearer", &console.password]).await?;
        assert!(status == 200 && !body.contains(VALUE), "{path}: {status} {body}");
        assert!(!(path.ends_with("/logs") || path.contains("/jobs/")) || body.contains("***"), "{path}: {body}");
    }
    Ok(())
}
