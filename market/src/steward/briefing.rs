//! What a steward tells each holder.

use bourse_protocol::{AppName, Brief, Cost, Cover, MemberId, Message, Notice, Stake, Standing};

use super::ward::{Needs, Ward};
use crate::context::Context;
use crate::pacing::{differs, differs_if_known};
use crate::tuning::{PEERS_KNOWN, RESEND_PAUSE, SURPLUS_TIME};

/// How many times the expected peak the other holders must have room for, before one is let go.
const SURPLUS_ROOM: f64 = 4.0;

impl Ward {
    pub fn brief_holders(&mut self, context: &mut Context, name: &AppName, needs: &Needs) {
        let costs: Vec<_> = self.holders().filter_map(|(_, stake)| Some(stake.cost?.0.ln())).collect();
        if !costs.is_empty() {
            self.cost = Some(Cost((costs.iter().sum::<f64>() / costs.len() as f64).exp()));
        }
        let shared_cost = self.cost.filter(|_| costs.len() > 1);
        let saturation = self.saturation();
        let nodes: Vec<_> = self.holders().map(|(node, _)| node).collect();
        let total_weight: f64 = self.holders().map(|(_, stake)| stake.weight).sum();
        let mut standings = self.standings(needs, context.reached(self.contested_until));
        standings.sort_by_key(|(node, ..)| *node);
        let relief = self.expects_relief();

        for (node, claimant) in self.claims.iter_mut().filter(|(_, claimant)| claimant.live) {
            let brief = match (nodes.binary_search(node), &claimant.stake) {
                (Ok(at), Some(stake)) => Brief {
                    standing: standings[at].1,
                    peers: neighbours(&nodes, at),
                    may_add: standings[at].2,
                    leave: self.rollout.leave_for(*node),
                    relief: relief && !stake.stays(),
                    others_weight: (total_weight - stake.weight).max(0.0),
                    cost: shared_cost,
                    saturation,
                },
                _ => Brief::default(),
            };
            claimant.minimum = brief.standing == Standing::Minimum;
            // A lost order would hold up an update or a drain, so it is repeated until a claim shows that it was obeyed.
            let is_order = brief.leave.is_some() || brief.standing == Standing::Retired;
            let repeats = is_order && context.reached(claimant.told_at + RESEND_PAUSE.0);
            if repeats || claimant.told.as_ref().is_none_or(|told| is_news(told, &brief)) {
                claimant.told_at = context.now;
                if is_order {
                    context.wake_at(context.now + RESEND_PAUSE.0);
                }
                claimant.told = Some(brief.clone());
                let notice = Notice { app: name.clone(), heard: claimant.sequence, brief };
                context.send(*node, Message::Notice(Box::new(notice)));
            }
        }
    }

    /// Lets holders go, one at a time, once the rest could serve several times the most that is expected.
    pub fn shrink(&mut self, context: &mut Context, needs: &Needs) {
        let ranked = self.ranked();
        let last = ranked.split_last().filter(|(_, rest)| rest.len() as u32 >= needs.minimum.instances.max(1));
        let surplus = last.filter(|(_, rest)| {
            let room: f64 = rest.iter().map(|(_, stake)| stake.limit.0).sum();
            room > SURPLUS_ROOM * needs.peak.0 && rest.iter().all(|(_, stake)| stake.stays() && stake.serving.is_some())
        });
        let is_calm = self.backlog.is_none() && needs.app.trial.is_none() && !context.catalogue.is_frozen(&needs.app);
        let Some(((node, _), _)) = surplus.filter(|_| is_calm && !self.wants_cover(needs)) else {
            self.shrinks_at = None;
            return;
        };
        let node = *node;
        if context.reached(*self.shrinks_at.get_or_insert(context.now + SURPLUS_TIME.0)) {
            self.claims.entry(node).and_modify(|claimant| claimant.surplus = true);
            self.shrinks_at = Some(context.now + SURPLUS_TIME.1);
        }
    }

    /// Each holder's standing, and whether it may add an instance.
    fn standings(&self, needs: &Needs, uncontested: bool) -> Vec<(MemberId, Standing, bool)> {
        let ranked = self.ranked();
        let most = needs.app.spec.max_instances.unwrap_or(u32::MAX);
        let fit = || ranked.iter().filter(|(_, stake)| stake.stays());
        let running: u32 = fit().map(|(_, stake)| stake.instances).sum();
        let needed = needs.minimum.instances.max(u32::from(self.demand.0 > 0.0));
        let is_sure = |node: &MemberId| uncontested || !self.claims[node].doubted;
        let relieved = fit().filter(|(node, stake)| stake.serving.is_some() && is_sure(node)).count() as u32 >= needed;

        // What is left below the maximum goes first to those who are short.
        let mut room = most.saturating_sub(running + self.tendering.awaited());
        let mut room_for_others = room.saturating_sub(ranked.iter().filter(|(_, stake)| stake.short).count() as u32);
        let mut kept = 0;
        let judge = |(place, (node, stake)): (usize, &(MemberId, &Stake))| {
            let standing = if needs.dormant
                || (!stake.stays() && relieved && !stake.transition.laden)
                || (stake.stays() && kept >= most && uncontested)
                || (self.claims[node].surplus && place as u32 >= needed.max(1))
            {
                Standing::Retired
            } else if (place as u32) < needs.minimum.instances || stake.transition.yields.is_some() {
                Standing::Minimum
            } else {
                Standing::Cover(Cover { peak: needs.peak, rank: place as u32 + 1 })
            };
            kept += stake.instances;
            let permits = if stake.short { &mut room } else { &mut room_for_others };
            let may_add = *permits > 0;
            *permits = permits.saturating_sub(1);
            (*node, standing, may_add)
        };
        ranked.iter().enumerate().map(judge).collect()
    }

    /// The holders, those most worth keeping first: fit, then alone in their zone, serving, and heavy.
    fn ranked(&self) -> Vec<(MemberId, &Stake)> {
        let mut ranked: Vec<_> = self.holders().collect();
        // A present member of the minimum is favoured, so that the choice does not flap with the weights.
        let merit = |(node, stake): &(MemberId, &Stake)| {
            let favour = if self.claims[node].minimum { 2.0 } else { 1.0 };
            (stake.stays(), stake.serving.is_some(), stake.weight * favour, favour)
        };
        ranked.sort_by(|a, b| merit(b).partial_cmp(&merit(a)).unwrap_or(std::cmp::Ordering::Equal));
        let mut zones = Vec::new();
        let mut keyed: Vec<_> = (ranked.into_iter())
            .map(|holder| {
                let repeats = holder.1.zone.as_ref().map_or(0, |zone| {
                    zones.push(zone);
                    zones.iter().filter(|seen| **seen == zone).count() - 1
                });
                ((!holder.1.stays(), holder.1.serving.is_none(), repeats), holder)
            })
            .collect();
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().map(|(_, holder)| holder).collect()
    }
}

/// A few of the others, at doubling distances so that any two holders are a few hops apart.
fn neighbours(nodes: &[MemberId], at: usize) -> Vec<MemberId> {
    let count = nodes.len();
    if count <= PEERS_KNOWN + 1 {
        return (1..count).map(|step| nodes[(at + step) % count]).collect();
    }
    (0..PEERS_KNOWN / 2).flat_map(|hop| [1 << hop, count - (1 << hop)]).map(|step| nodes[(at + step) % count]).collect()
}

fn is_news(told: &Brief, brief: &Brief) -> bool {
    let standing = match (told.standing, brief.standing) {
        (Standing::Cover(old), Standing::Cover(new)) => {
            differs(old.rank.into(), new.rank.into(), 0.15) || differs(old.peak.0, new.peak.0, 0.5)
        }
        (old, new) => old != new,
    };
    standing
        || differs_if_known(told.saturation.map(|cpu| cpu.0), brief.saturation.map(|cpu| cpu.0), 0.1)
        || told.peers != brief.peers
        || told.may_add != brief.may_add
        || (told.leave, told.relief) != (brief.leave, brief.relief)
        || differs(told.others_weight, brief.others_weight, 0.5)
        || differs_if_known(told.cost.map(|cost| cost.0), brief.cost.map(|cost| cost.0), 0.03)
}
