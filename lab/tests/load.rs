//! The load generator, against small servers on loopback.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use bourse_lab::{Load, Outcome, Visit, play, wait_for};
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

const LONG: Duration = Duration::from_secs(60);

fn serve(routes: Router) -> Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let address = socket.local_addr()?;
    tokio::spawn(axum::serve(socket.listen(4096)?, routes).into_future());
    Ok(address)
}

fn visit(due_ms: u64, path: &str) -> Visit {
    Visit { due: Duration::from_millis(due_ms), host: "shop".to_owned(), path: path.to_owned() }
}

#[tokio::test]
async fn a_load_goes_on_sending_while_nothing_is_answered() -> Result<()> {
    let (gate, waiting) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
    let (its_gate, its_count) = (gate.clone(), waiting.clone());
    let server = serve(Router::new().fallback(async move || {
        its_count.fetch_add(1, Ordering::Relaxed);
        let _ = its_gate.acquire().await;
    }))?;
    let load = Load::get(server, "shop", "/", 0.0);
    tokio::task::yield_now().await;
    load.set_rate(500.0);
    wait_for("600 requests in flight", async || {
        ensure!(waiting.load(Ordering::Relaxed) >= 600);
        Ok(())
    })
    .await?;

    gate.close();
    let tally = load.finish().await;
    assert_eq!(tally.served, tally.sent, "{tally:?}");
    assert!(tally.latencies.quantile(0.99) > Some(Duration::from_millis(500)), "{tally:?}");
    Ok(())
}

#[tokio::test]
async fn a_stall_of_the_sender_counts_as_latency() -> Result<()> {
    // The server shares the test's one thread, so the second visit is sent late.
    let stall = get(async || std::thread::sleep(Duration::from_millis(500)));
    let server = serve(Router::new().route("/stall", stall).route("/", get("")))?;
    let outcomes = play(vec![visit(0, "/stall"), visit(300, "/")], &[server], LONG).await?;
    assert!(matches!(outcomes[1], Outcome::Served(latency) if latency.as_millis() >= 200), "{outcomes:?}");
    Ok(())
}

#[tokio::test]
async fn a_client_gives_up_on_a_silent_server() -> Result<()> {
    let server = serve(Router::new().fallback(std::future::pending::<()>))?;
    let outcomes = play(vec![visit(0, "/")], &[server], Duration::from_millis(50)).await?;
    assert_eq!(outcomes, [Outcome::Failed("no reply in time".to_owned())]);
    Ok(())
}

#[tokio::test]
async fn a_request_that_cannot_be_sent_has_failed() -> Result<()> {
    let not_listening = TcpSocket::new_v4()?;
    not_listening.bind("127.0.0.1:0".parse()?)?;
    let outcomes = play(vec![visit(0, "/")], &[not_listening.local_addr()?], LONG).await?;
    assert!(matches!(outcomes[..], [Outcome::Failed(_)]), "{outcomes:?}");
    Ok(())
}

#[tokio::test]
async fn visits_are_spread_over_the_proxies() -> Result<()> {
    let willing = serve(Router::new().fallback(StatusCode::OK))?;
    let full = serve(Router::new().fallback(StatusCode::SERVICE_UNAVAILABLE))?;
    let outcomes = play((0..100).map(|ms| visit(ms, "/")).collect(), &[willing, full], LONG).await?;
    let refused = outcomes.iter().filter(|outcome| **outcome == Outcome::Refused).count();
    assert!((35..=65).contains(&refused), "{refused} were refused");
    Ok(())
}
