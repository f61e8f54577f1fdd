//! Pacing an update: one holder first, and the rest in batches once it has proved itself.

use bourse_protocol::{App, Digest, Fault, MemberId, Moment, Revision, Stake, Verdict};

use super::ward::Ward;
use crate::context::Context;
use crate::tuning::{UNPLACED_TIME, UPDATE_BATCHES, UPDATE_MUSTER};

#[derive(Default)]
pub struct Rollout {
    /// The revision and the update that the rest is about.
    subject: (Revision, Option<Digest>),
    /// Since when no holder has been moving to it.
    pub stalled: Option<Moment>,
    /// Those who may move, and have yet to say that they have.
    permitted: Vec<MemberId>,
    /// The only holder has no room for a second instance, so another node is wanted.
    pub wants_room: bool,
    repeat: Moment,
}

impl Rollout {
    pub fn leave_for(&self, node: MemberId) -> Option<Revision> {
        self.permitted.contains(&node).then_some(self.subject.0)
    }
}

impl Ward {
    pub fn pace_update(&mut self, context: &mut Context, app: &App) {
        let mut rollout = std::mem::take(&mut self.rollout);
        let subject = (app.revision, app.trial.as_ref().map(|trial| trial.update));
        if rollout.subject != subject {
            rollout.permitted.retain(|_| rollout.subject.0 == app.revision);
            rollout = Rollout { subject, permitted: rollout.permitted, ..Rollout::default() };
        }
        let waits = |stake: &Stake| stake.transition.revision == app.revision && stake.transition.awaits_leave;
        rollout.permitted.retain(|node| self.holders().any(|(holder, stake)| holder == *node && waits(stake)));
        rollout.wants_room = false;
        if app.trial.is_some() || self.holders().any(|(_, stake)| waits(stake)) {
            self.admit(context, app, &mut rollout);
        }
        self.rollout = rollout;
    }

    fn admit(&self, context: &mut Context, app: &App, rollout: &mut Rollout) {
        let fit: Vec<_> = self.holders().filter(|(_, stake)| !stake.unfit).collect();
        let informed = fit.iter().filter(|(_, stake)| stake.transition.revision == app.revision).copied();
        let (mut waiting, moved): (Vec<_>, Vec<_>) =
            informed.partition(|(node, stake)| stake.transition.awaits_leave && !rollout.permitted.contains(node));
        let done = moved.iter().filter(|(_, stake)| stake.serving == Some(app.revision)).count();

        if moved.is_empty() {
            let stalled = *rollout.stalled.get_or_insert(context.now);
            let hopeless = context.room_expected.max(stalled + UNPLACED_TIME);
            if let Some(trial) = app.trial.as_ref().filter(|_| context.reached(hopeless)) {
                let fault = Fault { revision: app.revision, tried: None, detail: "no node has room for it".to_owned() };
                let verdict = Verdict { app: app.name.clone(), update: trial.update, fault: Some(fault) };
                return context.pronounce(verdict, &mut rollout.repeat);
            }
            rollout.wants_room =
                matches!(fit[..], [(_, only)] if only.transition.cramped) && self.may_grow(context, app);
            if (rollout.wants_room || waiting.len() < fit.len()) && !context.reached(stalled + UPDATE_MUSTER) {
                return;
            }
            rollout.wants_room = false;
        } else {
            rollout.stalled = None;
        }

        let places = match app.trial.is_some() || done == 0 {
            true => usize::from(moved.is_empty()),
            false => (fit.len() / UPDATE_BATCHES).max(1).saturating_sub(moved.len() - done),
        };
        // The first needs enough requests to be judged by, and no more.
        let enough = fit.iter().map(|(_, stake)| stake.weight).sum::<f64>() / (2 * fit.len()) as f64;
        let drawbacks = |stake: &Stake| (stake.weight < enough, stake.transition.cramped, stake.serving.is_none());
        waiting.sort_by(|(_, a), (_, b)| drawbacks(a).cmp(&drawbacks(b)).then(a.weight.total_cmp(&b.weight)));
        rollout.permitted.extend(waiting.iter().take(places).map(|(node, _)| *node));
    }

    fn may_grow(&self, context: &Context, app: &App) -> bool {
        context.roster.nodes().len() > 1 && app.spec.max_instances.is_none_or(|most| most > 1)
    }

    /// Whether a node is about to be able to take over from those that are unfit.
    pub fn expects_relief(&self) -> bool {
        self.tendering.awaited() > 0 || self.holders().any(|(_, stake)| stake.stays() && stake.serving.is_none())
    }
}
