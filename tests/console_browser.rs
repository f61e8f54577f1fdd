//! The console's pages in Chromium, on a real cluster.

use std::process::Stdio;

use anyhow::Context;
use axum::http::{HeaderMap, header};
use axum::response::Html;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpListener;
use tokio::process::{Child, Command};
use tokio::sync::mpsc;

use crate::console::Console;
use crate::harness::*;

/// Ends the driver and its browser when it is dropped.
struct Chromium {
    page: Client,
    _driver: Driver,
}

struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        if let Some(pid) = self.0.id() {
            _ = killpg(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
    }
}

impl Chromium {
    async fn start(cluster: &Cluster) -> Result<Self> {
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TMPDIR", cluster.dir()).process_group(0).stdout(Stdio::piped());
        let mut driver = Driver(command.spawn()?);
        let mut lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await?.context("chromedriver ended")?;
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let args = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1280,900"];
        let args =
            [&args[..], &["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]].concat();
        let options = json!({ "args": args, "prefs": { "download.default_directory": cluster.dir() } });
        let capabilities = [("goog:chromeOptions".to_owned(), options)].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let page = builder.capabilities(capabilities).connect(&format!("http://127.0.0.1:{port}")).await?;
        Ok(Self { page, _driver: driver })
    }

    async fn log_in(&self, console: &Console) -> Result<()> {
        self.until_says("label", "Password").await?;
        self.type_in("#password", &format!("{}\n", console.password)).await
    }

    async fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let script = "return [...document.querySelectorAll(arguments[0])].map(element => element.textContent)";
        Ok(serde_json::from_value(self.page.execute(script, vec![selector.into()]).await?)?)
    }

    async fn until(&self, selector: &str, condition: impl Fn(&[String]) -> bool) -> Result<()> {
        wait_for(selector, async || {
            let texts = self.texts(selector).await?;
            ensure!(condition(&texts), "it shows {texts:?}");
            Ok(())
        })
        .await
    }

    async fn until_says(&self, selector: &str, words: &str) -> Result<()> {
        self.until(selector, |texts| texts.iter().any(|text| text.contains(words))).await
    }

    async fn type_in(&self, selector: &str, keys: &str) -> Result<()> {
        Ok(self.page.find(Locator::Css(selector)).await?.send_keys(keys).await?)
    }

    async fn click(&self, selector: &str) -> Result<()> {
        wait_for(selector, async || Ok(self.page.find(Locator::Css(selector)).await?.click().await?)).await
    }
}

#[tokio::test]
async fn an_administrator_logs_in_watches_a_surge_changes_a_priority_and_drains_a_node() -> Result<()> {
    let (mut cluster, dispatcher) = Cluster::of(2, 0.1, "1GiB").await?;
    let shop = cluster.sample("shop", 10.0, "memory = '64MiB'\npriority = 10");
    cluster.apply(&(shop + &cluster.sample("blog", 10.0, "memory = '64MiB'")), &[]).await?;
    let console = Console::start(&mut cluster, &[]).await?;
    let browser = Chromium::start(&cluster).await?;

    browser.page.goto(&console.url).await?;
    browser.until_says("label", "Password").await?;
    browser.type_in("#password", "a wrong guess\n").await?;
    browser.until_says("[role=alert]", "not the password").await?;
    browser.log_in(&console).await?;
    browser.until_says("h1", "All is well").await?;
    browser.until(".blocks [data-app=shop]", |blocks| blocks == ["shop 100%"]).await?;

    // A reload would lose this mark.
    browser.page.execute("window.mark = true", vec![]).await?;
    let loads =
        [("shop.localhost", 30.0), ("blog.localhost", 8.0)].map(|(host, rps)| Load::get(dispatcher, host, "/", rps));
    browser.until(".blocks [data-app=shop]", |blocks| blocks.len() == 2).await?;
    browser.until_says(".feed", "of shop from").await?;
    browser.until_says(".problems", "outbid by shop").await?;
    assert_eq!(browser.page.execute("return window.mark", vec![]).await?, true);

    browser.click(".problems a[href='/apps/blog']").await?;
    browser.until_says("h1", "blog").await?;
    browser.type_in("input[name=priority]", "5x\n").await?;
    browser.until_says("dialog[open]", "5x is not a priority").await?;
    browser.click("dialog button").await?;
    browser.page.find(Locator::Css("input[name=priority]")).await?.clear().await?;
    browser.type_in("input[name=priority]", "50").await?;
    browser.until_says("#preview", "shop loses").await?;
    browser.type_in("input[name=priority]", "\n").await?;
    browser.until("#priority", |priority| priority == ["50"]).await?;
    cluster.until("the priority", |status| status.app("blog").unwrap().priority == Some(50.0)).await?;

    for (section, words) in [("events", "set the priority of blog to 50"), ("market", "Seller"), ("nodes", "d1")] {
        browser.click(&format!("nav a[href='/{section}']")).await?;
        browser.until_says("main[data-live]", words).await?;
    }
    browser.click("nav a[href='/apps']").await?;
    browser.click("th a[href*='sort=Req']").await?;
    browser.until("td:first-child", |names| names == ["shop", "blog"]).await?;
    browser.type_in("input[type=search]", "BLO").await?;
    browser.until("td:first-child", |names| names == ["blog"]).await?;

    drop(loads);
    browser.click("td a[href='/apps/blog']").await?;
    browser.click("#freeze button").await?;
    browser.until_says("#freeze", "Frozen.").await?;
    browser.click("a[download]").await?;
    let csv = cluster.dir().join("app-blog-live.csv");
    eventually("the download", async || std::fs::read_to_string(&csv).is_ok_and(|csv| csv.starts_with("time,")))
        .await?;
    for (tab, words) in [("versions", "live"), ("logs", "serving on")] {
        browser.click(&format!(".tabs a[href$={tab}]")).await?;
        browser.until_says("main[data-live]", words).await?;
    }

    browser.page.back().await?;
    browser.until_says("th", "Version").await?;

    let node = cluster.status().await?.ready("shop")[0].node.clone();
    browser.page.goto(&format!("{}/nodes/{node}", console.url)).await?;
    browser.click("#gently").await?;
    browser.until_says("#drain", "It is drained").await?;
    assert!(cluster.status().await?.instances("shop").iter().all(|instance| instance.node != node));
    browser.click("#undrain").await?;
    browser.until_says(".title .state", "up").await?;

    cluster.daemon("c1").end(Signal::SIGTERM);
    browser.until_says("#stale:not([hidden])", "last answered").await
}

#[tokio::test]
async fn a_login_reaches_no_other_port_of_the_host_and_ends_with_logging_out() -> Result<()> {
    let (mut cluster, _) = Cluster::of(1, 1.0, "1GiB").await?;
    cluster.apply(&cluster.sample("shop", 1.0, "memory = '64MiB'"), &[]).await?;
    let console = Console::start(&mut cluster, &[]).await?;
    let (heard, mut requests) = mpsc::unbounded_channel();
    let neighbour = axum::Router::new().fallback(async move |headers: HeaderMap| {
        _ = heard.send(headers);
        Html("<h1>A neighbour</h1>")
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let next_door = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, neighbour).into_future());

    let browser = Chromium::start(&cluster).await?;
    browser.page.goto(&format!("{}/apps/shop", console.url)).await?;
    browser.log_in(&console).await?;
    browser.until_says("h1", "shop").await?;
    assert!(browser.page.get_all_cookies().await?.is_empty());

    browser.page.execute("location.assign(arguments[0])", vec![next_door.into()]).await?;
    browser.until_says("h1", "A neighbour").await?;
    let headers = requests.try_recv()?;
    let telling = [header::COOKIE, header::AUTHORIZATION, header::REFERER];
    assert!(telling.iter().all(|name| !headers.contains_key(name)), "{headers:?}");
    assert_eq!(browser.page.execute("return localStorage.length", vec![]).await?, 0);

    browser.page.goto(&format!("{}/api/v1/status", console.url)).await?;
    browser.until_says("pre", r#""name":"shop""#).await?;
    browser.page.goto(&console.url).await?;
    browser.click("form[action='/logout'] button").await?;
    browser.until_says("label", "Password").await?;
    browser.page.goto(&console.url).await?;
    browser.until_says("label", "Password").await
}
