//! What the data plane allocates. It counts for the whole process, so this test has a program to itself.

#[allow(dead_code, unused_imports)]
#[path = "proxy/support/mod.rs"]
mod support;

use std::alloc::System;

use bourse_protocol::{InstanceId, Target};
use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use stats_alloc::StatsAlloc;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;

use self::support::*;

#[global_allocator]
static ALLOCATOR: StatsAlloc<System> = StatsAlloc::system();

fn allocated() -> isize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

#[tokio::test]
async fn a_hundred_websockets_stay_open_through_a_thousand_share_changes_in_flat_memory() {
    let (a, b) = (Backend::websocket().await, Backend::websocket().await);
    let dispatcher = Dispatcher::start(route([a.target(0.5), b.target(0.5)]));
    let mut sockets = join_all((0..100).map(async |_| {
        let stream = TcpStream::connect(dispatcher.address).await.unwrap();
        tokio_tungstenite::client_async("ws://shop.test/", stream).await.unwrap().0
    }))
    .await;
    let mut warm = 0;
    // The first hundred are extra: in them each socket makes its buffers.
    for change in 0..1100 {
        let passing = Target { instance: InstanceId(1 << 20 | change), ..b.target(1.0) };
        dispatcher.set(route([passing, a.target(0.0)].into_iter().take(1 + change as usize % 2)));
        let (socket, message) = (&mut sockets[change as usize % 100], Message::text(format!("{change:04}")));
        socket.send(message.clone()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap(), message);
        assert!(dispatcher.uses(&a) && dispatcher.uses(&b));
        if change == 99 {
            warm = allocated();
        }
    }
    // Less than any record of an instance, for each change.
    until("memory is as it was", async || allocated() - warm < 32 * 1000).await;
    dispatcher.set(route([]));
    drop(sockets);
    until("nothing is left of them", async || dispatcher.routes.take_traffic().is_empty()).await;
}
