//! The most CPU that one instance can use, if it runs out of workers or has one thread before its node is full.

use std::time::Duration;

use bourse_protocol::{Backlog, Moment};

use crate::tuning::METER_MEMORY;

/// The part of the node from which the lack of CPU explains a queue.
const FULL: f64 = 0.8;
/// How long a ceiling stands without anything to confirm it.
const BELIEF: Duration = Duration::from_secs(3600);
/// How long an instance must stay at one core during a backlog, which outlasts its cause, to be taken for one thread.
const PINNED_FOR: Duration = Duration::from_secs(2);
/// An instance that has used this many cores has more than one thread.
const THREADED: f64 = 1.5;
/// The part of its ceiling that an instance is booked to, for the smallest and the largest application.
const COMFORT: (f64, f64) = (0.6, 0.85);

#[derive(Default)]
pub struct Saturation {
    /// In cores of this node, and when it was last confirmed.
    ceiling: Option<(f64, Moment)>,
    /// When the node last had no more CPU for it. That made its requests slow, and its workers seem few.
    starved: Option<Moment>,
    /// Since when each instance has used one core while requests waited, and when each last used clearly more.
    pinned_since: Option<Moment>,
    threaded: Option<Moment>,
}

/// What the instances of one application did here lately. CPU is in cores of this node.
pub struct Evidence {
    pub instances: f64,
    /// What each used.
    pub cores: f64,
    /// What each would use with all its workers busy, if the dispatchers have counted them.
    pub cores_when_full: Option<f64>,
    /// Whether each used one whole core and no more.
    pub has_one_core: bool,
    /// The most that the node could give them together.
    pub cores_left: f64,
    pub capacity: f64,
    pub backlog: Backlog,
}

impl Saturation {
    pub fn known(now: Moment, ceiling: Option<f64>) -> Self {
        Self { ceiling: ceiling.map(|cores| (cores, now)), ..Self::default() }
    }

    pub fn note_starvation(&mut self, now: Moment) {
        self.starved = Some(now);
    }

    pub fn ceiling(&self) -> Option<f64> {
        self.ceiling.map(|(cores, _)| cores)
    }

    /// What to book one instance to, if the whole application has this many requests `in_flight`.
    ///
    /// Chance adds about the square root of that, so a large application can run its workers hotter.
    pub fn comfortable(&self, in_flight: f64) -> Option<f64> {
        let comfort = (1.0 / (1.0 + in_flight.max(1.0).sqrt().recip())).clamp(COMFORT.0, COMFORT.1);
        self.ceiling().map(|cores| comfort * cores)
    }

    pub fn observe(&mut self, now: Moment, evidence: Evidence) {
        let Evidence { instances, cores, cores_left, capacity, backlog, .. } = evidence;
        let was_fed = self.starved.is_none_or(|then| now - then > METER_MEMORY);
        let pinned = self.is_pinned(now, &evidence).then_some(cores);
        match evidence.cores_when_full.or(pinned).map(|full| full.max(cores)) {
            _ if backlog == Backlog::Stubborn => self.ceiling = None,
            Some(full) if full >= FULL * capacity => self.ceiling = None,
            Some(full) if was_fed && full * instances < FULL * cores_left => self.ceiling = Some((full, now)),
            _ => {
                self.ceiling.take_if(|(ceiling, confirmed)| cores > 1.25 * *ceiling || now - *confirmed > BELIEF);
            }
        }
    }

    /// An instance may use one core by chance, while the backlog is another holder's doing.
    fn is_pinned(&mut self, now: Moment, evidence: &Evidence) -> bool {
        if evidence.cores > THREADED {
            self.threaded = Some(now);
        }
        let seems_so = evidence.has_one_core && !evidence.backlog.is_none();
        self.pinned_since = seems_so.then(|| self.pinned_since.unwrap_or(now));
        self.pinned_since.is_some_and(|since| now - since >= PINNED_FOR)
            && self.threaded.is_none_or(|then| now - then > BELIEF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ceiling_after(cores_when_full: f64, cores_left: f64) -> Option<f64> {
        let (mut saturation, cores_when_full) = (Saturation::default(), Some(cores_when_full));
        let (backlog, has_one_core) = (Backlog::Some, false);
        let evidence =
            Evidence { instances: 1.0, cores: 0.1, cores_when_full, has_one_core, cores_left, capacity: 4.0, backlog };
        saturation.observe(Moment::default(), evidence);
        saturation.ceiling()
    }

    #[test]
    fn busy_workers_are_a_ceiling_only_if_the_node_has_cpu_to_spare() {
        assert_eq!(ceiling_after(1.0, 4.0), Some(1.0));
        assert_eq!(ceiling_after(1.0, 1.1), None);
        assert_eq!(ceiling_after(3.9, 4.0), None);
    }

    /// The ceiling of an instance that uses these cores, one second after another, during a backlog.
    fn ceiling_after_using(cores: &[f64]) -> Option<f64> {
        let mut saturation = Saturation::default();
        for (second, &cores) in (0..).zip(cores) {
            let evidence = Evidence {
                instances: 1.0,
                cores,
                cores_when_full: None,
                has_one_core: cores == 1.0,
                cores_left: 4.0,
                capacity: 4.0,
                backlog: Backlog::Some,
            };
            saturation.observe(Moment(Duration::from_secs(second)), evidence);
        }
        saturation.ceiling()
    }

    #[test]
    fn one_core_is_a_ceiling_only_if_it_lasts_and_more_was_never_used() {
        assert_eq!(ceiling_after_using(&[1.0, 1.0, 1.0]), Some(1.0));
        assert_eq!(ceiling_after_using(&[1.0, 1.0, 0.5, 1.0]), None);
        assert_eq!(ceiling_after_using(&[3.0, 1.0, 1.0, 1.0]), None);
    }
}
