//! Sticky sessions.

use std::time::Duration;

use bourse_protocol::{Route, Target};

use crate::support::*;

fn sticky(targets: impl IntoIterator<Item = Target>) -> Route {
    route_of("shop", targets, |spec| spec.sticky = true)
}

fn cookie(answer: &Answer) -> Option<String> {
    Some(answer.headers.get("set-cookie")?.to_str().unwrap().split(';').next()?.to_owned())
}

async fn visit(dispatcher: &Dispatcher, cookie: &str) -> Answer {
    dispatcher.connect().await.ask(request("GET", "/").header("cookie", format!("a=b; {cookie}")), "").await
}

#[tokio::test]
async fn a_session_stays_on_its_instance_through_any_dispatcher() {
    let (a, b) = (Backend::named("a").await, Backend::named("b").await);
    let [first, second] = [(); 2].map(|()| Dispatcher::start(sticky([a.target(0.5), b.target(0.5)])));
    let pinned = first.get("/").await;
    for dispatcher in [&first, &second, &second, &first] {
        let answer = visit(dispatcher, &cookie(&pinned).unwrap()).await;
        assert_eq!((&answer.text, cookie(&answer)), (&pinned.text, None));
    }
    first.set(route([a.target(1.0)]));
    assert_eq!(cookie(&first.get("/").await), None);
}

#[tokio::test]
async fn a_trade_leaves_a_live_session_where_it_is() {
    let (seller, buyer) = (Backend::named("seller").await, Backend::named("buyer").await);
    let sold = || sticky([Target { draining: true, ..seller.target(0.0) }, buyer.target(1.0)]);
    let dispatcher = Dispatcher::start(sticky([seller.target(1.0)]));
    let session = cookie(&dispatcher.get("/").await).unwrap();
    dispatcher.set(sold());
    assert_eq!(dispatcher.get("/").await.text, "buyer");
    assert!(dispatcher.uses(&seller) && dispatcher.uses(&seller));
    assert_eq!(visit(&dispatcher, &session).await.text, "seller");

    let brief = Dispatcher::with(sold(), balancing(|limits| limits.session = Duration::from_millis(300)), |_| {});
    assert_eq!(visit(&brief, &session).await.text, "seller");
    until("the idle session lets the seller go", async || !brief.uses(&seller)).await;
}

#[tokio::test]
async fn a_session_whose_instance_goes_is_pinned_anew() {
    let (old, new) = (Backend::named("old").await, Backend::named("new").await);
    let dispatcher = Dispatcher::start(sticky([old.target(1.0), new.target(0.0)]));
    let session = cookie(&dispatcher.get("/").await).unwrap();
    drop(old);
    tokio::task::yield_now().await;
    for stale in [session.as_str(), "bourse_shop=nonsense"] {
        let answer = visit(&dispatcher, stale).await;
        assert_eq!((answer.text.as_str(), cookie(&answer)), ("new", Some(format!("bourse_shop={}", new.id()))));
    }
}
