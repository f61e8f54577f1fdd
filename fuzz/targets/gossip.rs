//! Any gossip, given to a member that has a neighbour.

#![no_main]

mod corpus;

use bourse_market::membership::{Gossip, Membership};
use bourse_protocol::{Member, MemberId, Role, SecretKey, cbor};

fn member(number: u8) -> (MemberId, Membership) {
    let key = SecretKey::from_seed([number; 32]);
    let (id, address) = (key.public().member_id(), ([127, 0, 0, number], 7400).into());
    let member = Member { id, name: number.to_string(), role: Role::Node, address, boot: 1, up: true };
    (id, Membership::new(key, &member))
}

/// Two members that have met, and what the second has said.
fn acquaintances() -> (Membership, MemberId, Vec<Gossip>) {
    let ((first, mut listener), (second, mut speaker)) = (member(1), member(2));
    let mut said = Vec::new();
    speaker.handle_contact(first);
    for _ in 0..4 {
        for (_, gossip) in speaker.poll_gossip() {
            listener.handle_gossip(second, gossip.clone());
            said.push(gossip);
        }
        listener.poll_gossip().into_iter().for_each(|(_, gossip)| speaker.handle_gossip(first, gossip));
        [&mut listener, &mut speaker].into_iter().for_each(Membership::handle_tick);
    }
    speaker.handle_unreachable(first);
    said.extend(speaker.poll_gossip().into_iter().map(|(_, gossip)| gossip));
    (listener, second, said)
}

libfuzzer_sys::fuzz_target!(init: corpus::plant([cbor::encode(&acquaintances().2)]), |bytes: &[u8]| {
    let Ok(script) = cbor::decode::<Vec<Gossip>>(bytes) else { return };
    let (mut listener, speaker, _) = acquaintances();
    let own = listener.roster().members().find(|member| member.id != speaker).cloned().unwrap();
    for gossip in script {
        listener.handle_gossip(speaker, gossip);
        listener.handle_tick();
        listener.poll_gossip();
        assert_eq!(listener.roster().get(own.id), Some(&own), "no other member can speak for it");
    }
});
