//! What is said of requests that wait.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::harness::*;

/// One worker, which takes a second over `/slow`.
const SLOW_SERVER: &str = "
import http.server, os, time
class Slow(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(self.path == '/slow')
        self.send_response(204)
        self.end_headers()
http.server.HTTPServer((os.environ['HOST'], int(os.environ['PORT'])), Slow).serve_forever()
";

#[tokio::test]
async fn status_and_explain_say_that_the_clients_of_a_slow_server_give_up() -> Result<()> {
    let (cluster, dispatcher) = Cluster::of(1, 1.0, "1GiB").await?;
    let command = serde_json::json!(["python3", "-c", SLOW_SERVER]);
    let settings = "hosts = ['shop.localhost']\nmemory = '64MiB'\nmax_instances = 1";
    cluster.apply(&format!("[app.shop]\n{settings}\nprocess.command = {command}"), &[]).await?;

    let impatient_clients = async {
        loop {
            let visit = async move { Browser::new(dispatcher).get("shop.localhost", "/slow").await };
            tokio::spawn(timeout(Duration::from_millis(700), visit));
            sleep(Duration::from_millis(200)).await;
        }
    };
    let word_of_it = wait_for("a word of it", async || {
        let status = cluster.run(&["status"]).await?;
        ensure!(status.contains("of its clients give up") && !status.contains("All is well"), "{status}");
        let explanation = cluster.run(&["explain", "shop"]).await?;
        ensure!(explanation.contains("clients gave up lately"), "{explanation}");
        let shop = &cluster.status().await?.json["apps"][0];
        ensure!(shop["state"] == "short" && shop["abandoned_rps"].as_f64() > Some(0.0), "{shop:#}");
        Ok(())
    });
    tokio::select! {
        () = impatient_clients => {}
        outcome = word_of_it => outcome?,
    }
    cluster.until("it to pass with the clients", |status| status.json["apps"][0]["state"] == "serving").await.map(drop)
}
