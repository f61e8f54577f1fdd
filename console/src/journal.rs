//! What the console saw happen between one survey and the next.

use std::collections::{HashMap, VecDeque};

use bourse_control::{AppState, Event, MemberState, Severity, Status};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

const MAX_EVENTS: usize = 1000;
/// An event that comes again within this time is counted, not listed again.
const FOLD_WITHIN: SignedDuration = SignedDuration::from_mins(10);

/// The latest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal(VecDeque<Event>);

impl Journal {
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.0.iter()
    }

    pub fn compare(&mut self, before: &Status, now: &Status) {
        let were: HashMap<_, _> = before.apps.iter().map(|app| (&app.name, app.state)).collect();
        for app in &now.apps {
            let Some(&was) = were.get(&app.name).filter(|was| **was != app.state) else { continue };
            let text = match app.state {
                AppState::Short => format!("{} had requests unserved", app.name),
                AppState::Down => format!("{} was down", app.name),
                AppState::Degraded => format!("{} was degraded", app.name),
                AppState::Serving if was.severity().is_some() => format!("{} served all its demand again", app.name),
                _ => continue,
            };
            let event = Event { app: Some(app.name.clone()), detail: app.why.clone(), ..Event::new(now.at, text) };
            self.add(Event { severity: app.state.severity(), ..event });
        }

        let heard = |state| if state == MemberState::Silent { MemberState::Up } else { state };
        let members = |status: &Status| {
            let nodes = status.nodes.iter().map(|it| (it.id, (format!("Node {}", it.name), heard(it.state), true)));
            let dispatchers = status.dispatchers.iter();
            let dispatchers =
                dispatchers.map(|it| (it.id, (format!("Dispatcher {}", it.name), heard(it.state), false)));
            nodes.chain(dispatchers).collect::<HashMap<_, _>>()
        };
        let were = members(before);
        for (id, (name, state, is_node)) in members(now) {
            let (what, severity) = match (were.get(&id).map(|(_, was, _)| *was), state) {
                (None, MemberState::Up) => ("joined", None),
                (Some(MemberState::Down), MemberState::Up) => ("came back", None),
                (Some(MemberState::Asleep), MemberState::Up) => ("woke", None),
                (Some(MemberState::Up), MemberState::Asleep) => ("went to sleep", None),
                (Some(MemberState::Up), MemberState::Down) => ("went down", Some(Severity::Warning)),
                _ => continue,
            };
            self.add(Event { node: is_node.then_some(id), severity, ..Event::new(now.at, format!("{name} {what}")) });
        }
    }

    fn add(&mut self, mut event: Event) {
        let mut recent = self.0.iter().take_while(|earlier| event.at.duration_since(earlier.at) < FOLD_WITHIN);
        if let Some(earlier) = recent.position(|earlier| earlier.text == event.text).and_then(|at| self.0.remove(at)) {
            event.times += earlier.times;
        }
        self.0.push_front(event);
        self.0.truncate(MAX_EVENTS);
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn repeats_are_folded_until_they_pause() {
        let mut journal = Journal::default();
        for (second, text) in [(0, "down"), (5, "up"), (10, "down"), (15, "up"), (2000, "down")] {
            journal.add(Event::new(Timestamp::constant(second, 0), text.to_owned()));
        }
        let events: Vec<_> = journal.events().map(|event| (event.text.as_str(), event.times)).collect();
        assert_eq!(events, [("down", 1), ("up", 2), ("down", 2)]);
    }
}
