//! Tells the other dispatchers which instances are busy with this one's requests.

use std::sync::Arc;
use std::time::Duration;

use bourse_mesh::Mesh;
use bourse_protocol::{InFlight, Message, Sequence};

use crate::Routes;

/// The pause after each round, for each dispatcher that was told.
const PAUSE: Duration = Duration::from_millis(2);
const PAUSE_WHEN_ALONE: Duration = Duration::from_secs(1);

pub async fn share(mesh: Mesh, routes: Arc<Routes>) {
    let own = mesh.member().id;
    for count in 1.. {
        let apps = routes.changed_in_flight().await;
        let roster = mesh.roster();
        let sequence = Sequence { boot: roster.get(own).map_or(0, |own| own.boot), count };
        let in_flight = Arc::new(InFlight { sequence, apps });
        let peers: Vec<_> = roster.dispatchers().iter().filter(|peer| **peer != own).collect();
        for peer in &peers {
            mesh.send(**peer, Message::InFlight(in_flight.clone()));
        }
        tokio::time::sleep(if peers.is_empty() { PAUSE_WHEN_ALONE } else { PAUSE * peers.len() as u32 }).await;
    }
}
