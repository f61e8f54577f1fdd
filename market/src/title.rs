//! Who may run what must never run twice. Timers only repeat messages; none of them decides anything.
//!
//! Under one charter there is one title: its first node creates it once, a holder stores that it has given it away before
//! it says so, and a node takes it only at a higher epoch than any it has stored. A charter's title is created only when
//! every witness has stored that it has done with the earlier ones.

use std::collections::{BTreeMap, BTreeSet};

use bourse_protocol::{AppName, CharterId, Custody, Deed, DiskId, MemberId, Message, Moment, TitleMessage, TitleStep};

use crate::Action;
use crate::context::Context;
use crate::pacing::Backoff;
use crate::tuning::{AUDIENCE, RESEND_PAUSE};

#[derive(Default)]
pub struct Titles(BTreeMap<AppName, Title>);

struct Title {
    deed: Deed,
    /// Until it is, nothing is said or started on the strength of the deed.
    stored: bool,
    /// It was held by an earlier daemon, and no other node has yet said that its charter still stands.
    doubted: bool,
    /// The witnesses that have promised, or the next holder once it has taken the title.
    answered: BTreeSet<MemberId>,
    /// The last holder, while it is owed word that the title was taken.
    giver: Option<MemberId>,
    repeat: Backoff,
}

impl Title {
    fn new(deed: Deed) -> Self {
        Self { deed, stored: false, doubted: false, answered: BTreeSet::new(), giver: None, repeat: Backoff::default() }
    }
}

impl Titles {
    /// Notes that `deed` is on disk, from this daemon or an earlier one.
    pub fn handle_stored(&mut self, app: AppName, deed: Deed) {
        let title = self.0.entry(app).or_insert_with(|| Title { doubted: true, ..Title::new(deed) });
        if title.deed == deed {
            (title.stored, title.repeat) = (true, Backoff::default());
        }
    }

    pub fn deeds(&self) -> impl Iterator<Item = (&AppName, Deed)> {
        self.0.iter().filter(|(_, title)| title.stored).map(|(app, title)| (app, title.deed))
    }

    /// Whether this node knows of a charter that its catalogue does not, having lost the record in a crash.
    pub fn is_ahead(&self, app: &AppName, custody: Option<&Custody>) -> bool {
        self.0.get(app).is_some_and(|title| custody.is_none_or(|custody| title.deed.charter > custody.id))
    }

    /// A holder carries on until there is a live node to hand over to.
    pub fn may_run(&self, context: &Context, app: &AppName, custody: &Custody) -> bool {
        let holds =
            |title: &Title| title.stored && (title.deed.charter, title.deed.holder) == (custody.id, Some(context.id));
        self.0.get(app).is_some_and(holds) && !is_wanted_elsewhere(context, custody)
    }

    /// A node that comes back cut off from the rest cannot know whether an administrator gave it up for dead.
    pub fn may_start(&self, context: &Context, app: &AppName, custody: &Custody) -> bool {
        let alone = custody.charter.witnesses.iter().chain(context.roster.nodes()).all(|node| *node == context.id);
        self.may_run(context, app, custody) && (alone || !self.0[app].doubted)
    }

    pub fn handle_message(&mut self, context: &mut Context, from: MemberId, message: TitleMessage) {
        let TitleMessage { app, charter, step } = message;
        let Some(title) = self.0.get_mut(&app).filter(|title| title.deed.charter == charter) else { return };
        let Deed { epoch: known, holder, .. } = title.deed;
        match step {
            TitleStep::Ask if title.stored && known == 0 => say(context, from, &app, title.deed, TitleStep::Promise),
            TitleStep::Promise if known == 0 => _ = title.answered.insert(from),
            TitleStep::Check => say(context, from, &app, title.deed, TitleStep::Current),
            TitleStep::Current => title.doubted = false,
            // The first epoch is never given: it would start a machine on a new disk, with no witness asked.
            TitleStep::Give { epoch: ..=1 } => {}
            TitleStep::Give { epoch } => {
                if epoch > known {
                    *title = Title::new(Deed { charter, epoch, holder: Some(context.id) });
                }
                title.giver = Some(from);
            }
            TitleStep::Taken { epoch } if epoch >= known && holder == Some(from) => _ = title.answered.insert(from),
            TitleStep::Ask | TitleStep::Promise | TitleStep::Taken { .. } | TitleStep::Unknown => {}
        }
    }

    /// Takes one title as far as it can go. `vacant` says that nothing of the application is left on this node.
    pub fn review(&mut self, context: &mut Context, app: &AppName, custody: &Custody, vacant: bool) {
        if vacant && self.0.get(app).is_none_or(|title| title.deed.charter < custody.id) {
            self.0.insert(app.clone(), Title::new(Deed { charter: custody.id, epoch: 0, holder: None }));
        }
        let Some(title) = self.0.get_mut(app).filter(|title| title.deed.charter == custody.id) else { return };
        if let Some(giver) = title.giver.take_if(|_| title.stored) {
            say(context, giver, app, title.deed, TitleStep::Taken { epoch: title.deed.epoch });
        }
        let next = match title.deed.holder {
            None if custody.charter.first == context.id && title.awaited(context.id, custody).is_empty() => {
                Some(context.id)
            }
            Some(holder) if holder == context.id && vacant && is_wanted_elsewhere(context, custody) => {
                Some(custody.home)
            }
            _ => None,
        };
        if next.is_some() {
            *title = Title::new(Deed { epoch: title.deed.epoch + 1, holder: next, ..title.deed });
        }
        title.press(context, app, custody);
    }

    /// What this node has stored of the title under `charter`.
    pub fn deed(&self, app: &AppName, charter: CharterId) -> Option<Deed> {
        self.0.get(app).filter(|title| title.stored && title.deed.charter == charter).map(|title| title.deed)
    }

    /// Whether the node that it was given to has stored that it has it.
    pub fn is_taken(&self, app: &AppName) -> bool {
        self.0.get(app).is_some_and(|title| title.deed.holder.is_some_and(|holder| title.answered.contains(&holder)))
    }

    /// Gives a machine's title to the node that has made `copy` of its disk. Nothing of it may be left running here.
    pub fn give(&mut self, copy: &DiskId, to: MemberId) {
        let precedes = |title: &&mut Title| (title.deed.charter, title.deed.epoch + 1) == (copy.charter, copy.epoch);
        if let Some(title) = self.0.get_mut(&copy.machine).filter(precedes) {
            *title = Title::new(Deed { epoch: copy.epoch, holder: Some(to), ..title.deed });
        }
    }

    /// The nodes whose answer this one needs before it has done with a title.
    pub fn awaited(&self, own: MemberId, app: &AppName, custody: &Custody) -> Vec<MemberId> {
        let title = self.0.get(app).filter(|title| title.deed.charter == custody.id);
        title.map_or_else(Vec::new, |title| title.awaited(own, custody))
    }

    /// Whether this node has the title, or has yet to see it into other hands.
    pub fn binds(&self, own: MemberId, app: &AppName, custody: &Custody) -> bool {
        let holder = self.0.get(app).filter(|title| title.deed.charter == custody.id).and_then(|it| it.deed.holder);
        holder.unwrap_or(custody.charter.first) == own || !self.awaited(own, app, custody).is_empty()
    }

    /// A node that is back should not have to wait out a long pause.
    pub fn hurry(&mut self, now: Moment) {
        self.0.values_mut().for_each(|title| title.repeat.reset(now));
    }
}

impl Title {
    /// The nodes whose answer this one needs.
    fn awaited(&self, own: MemberId, custody: &Custody) -> Vec<MemberId> {
        let unanswered = |node: &MemberId| *node != own && !self.answered.contains(node);
        match self.deed.holder {
            None if custody.charter.first == own => {
                custody.charter.witnesses.iter().copied().filter(unanswered).collect()
            }
            holder => holder.into_iter().filter(unanswered).collect(),
        }
    }

    /// Asks, or asks again, for what it waits for.
    fn press(&mut self, context: &mut Context, app: &AppName, custody: &Custody) {
        let (step, mut asked) = match self.deed.holder {
            None => (TitleStep::Ask, self.awaited(context.id, custody)),
            Some(holder) if holder == context.id && self.doubted => (TitleStep::Check, context.sample_nodes(AUDIENCE)),
            Some(_) => (TitleStep::Give { epoch: self.deed.epoch }, self.awaited(context.id, custody)),
        };
        asked.retain(|node| *node != context.id && context.roster.is_up(*node));
        if self.stored && asked.is_empty() || !context.reached(self.repeat.due()) {
            return;
        }
        self.repeat.pause(context.now, RESEND_PAUSE);
        context.wake_at(self.repeat.due());
        if self.stored {
            asked.into_iter().for_each(|node| say(context, node, app, self.deed, step));
        } else {
            context.actions.push_back(Action::Store { app: app.clone(), deed: self.deed });
        }
    }
}

fn is_wanted_elsewhere(context: &Context, custody: &Custody) -> bool {
    custody.charter.disk.is_none() && custody.home != context.id && context.roster.is_up(custody.home)
}

fn say(context: &mut Context, to: MemberId, app: &AppName, deed: Deed, step: TitleStep) {
    context.send(to, Message::Title(TitleMessage { app: app.clone(), charter: deed.charter, step }));
}
