//! Placing calls, putting them through to this member's services, and relaying a client's.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bourse_market::ledger::Ledger;
use bourse_protocol::{MACHINE_PORT_SERVICE, Roster};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Daemon;
use crate::Error;
use crate::call::{ANSWER_TIMEOUT, Answer, Call, Dialled};
use crate::gate::Visitor;
use crate::net::{Channel, Switch, frame, within};

/// Each takes two descriptors, and twice that if it is relayed.
const MAX_CALLS: usize = 192;
/// Connections to machines are many and last long, so they are counted apart, and leave room for every other call.
pub const MAX_CONNECTIONS: usize = 4096;
const RELAY_BUFFER: usize = 64 << 10;

#[derive(Default)]
pub struct Calls {
    services: Mutex<HashMap<&'static str, mpsc::Sender<Call>>>,
    open: Mutex<Vec<Open>>,
}

struct Open {
    caller: Visitor,
    switch: Switch,
    is_connection: bool,
}

impl Calls {
    pub fn serve(&self, service: &'static str) -> mpsc::Receiver<Call> {
        let (sender, calls) = mpsc::channel(MAX_CALLS);
        self.services.lock().insert(service, sender);
        calls
    }

    pub fn cut_if(&self, unwanted: impl Fn(&Visitor) -> bool) {
        self.open.lock().iter().filter(|open| unwanted(&open.caller)).for_each(|open| open.switch.cut());
    }

    fn admit(&self, caller: &Visitor, channel: &Channel, is_connection: bool) -> bool {
        let mut open = self.open.lock();
        open.retain(|open| open.switch.is_live() && !open.switch.is_for(channel));
        let most = if is_connection { MAX_CONNECTIONS } else { MAX_CALLS };
        let room = open.iter().filter(|open| open.is_connection == is_connection).count() < most;
        open.extend(room.then(|| Open { caller: caller.clone(), switch: channel.switch(), is_connection }));
        room
    }
}

impl Daemon {
    pub async fn call(&self, dialled: &Dialled) -> Result<Channel, Error> {
        let address = self.roster().get(dialled.to).map(|member| member.address);
        let address = address.ok_or_else(|| Error::Refused(format!("{} is not a member", dialled.to)))?;
        dialled.place(&self.endpoint, dialled.to, address).await
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    pub fn consult<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        read(&self.replica.ledger.lock())
    }

    pub(super) async fn take_call(self: Arc<Self>, caller: Visitor, mut channel: Channel) -> io::Result<()> {
        let mut admitted = self.calls.admit(&caller, &channel, false);
        let dialled: Dialled = within(ANSWER_TIMEOUT, frame::read(&mut channel, frame::MAX_GREETING)).await?;
        if dialled.service == MACHINE_PORT_SERVICE && dialled.to == self.member.id {
            admitted = self.calls.admit(&caller, &channel, true);
        }
        let name = &self.member.name;
        if !admitted {
            return channel.send(&Answer::Err(format!("{name} is busy with {MAX_CALLS} other calls"))).await;
        }
        if dialled.to != self.member.id {
            return self.relay(channel, Dialled { for_client: true, ..dialled }).await;
        }
        let service = self.calls.services.lock().get(dialled.service.as_str()).cloned();
        let Some(place) = service.and_then(|service| service.try_reserve_owned().ok()) else {
            return channel.send(&Answer::Err(format!("{name} does not serve {}", dialled.service))).await;
        };
        channel.send(&Answer::Ok(())).await?;
        place.send(Call { from: (caller.is_member && !dialled.for_client).then_some(caller.id), channel });
        Ok(())
    }

    async fn relay(&self, mut near: Channel, dialled: Dialled) -> io::Result<()> {
        let mut far = match self.call(&dialled).await {
            Ok(far) => far,
            Err(error) => return near.send(&Answer::Err(error.to_string())).await,
        };
        near.send(&Answer::Ok(())).await?;
        tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, RELAY_BUFFER, RELAY_BUFFER).await.map(drop)
    }
}
