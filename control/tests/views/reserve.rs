use bourse_control::reserve;
use bourse_protocol::{Cores, Reservation};
use jiff::SignedDuration;

use crate::fixture::*;

fn booking(hours: std::ops::Range<i64>, cpu: f64, instances: u32) -> Reservation {
    let at = |hour| NOW + SignedDuration::from_hours(hour);
    Reservation { from: at(hours.start), until: at(hours.end), cpu: Cores(cpu), instances }
}

fn refusal(cluster: &Fixture, booking: Reservation) -> Option<String> {
    reserve(&cluster.view(), "exam", booking).err().map(|error| error.to_string())
}

#[test]
fn a_reservation_must_fit_beside_every_other_at_every_moment() {
    let mut cluster = Fixture::new(2);
    cluster.apply("exam", "");
    cluster.apply("sale", "").reservations.push(booking(3..5, 3.0, 1));

    assert_eq!(refusal(&cluster, booking(1..2, 4.0, 2)), None);
    assert_eq!(refusal(&cluster, booking(6..7, 4.0, 2)), None);
    assert_eq!(refusal(&cluster, booking(1..4, 1.0, 1)), None);
    assert!(refusal(&cluster, booking(1..4, 1.5, 1)).unwrap().contains("room for only"));
    assert!(
        refusal(&cluster, booking(1..2, 4.5, 2)).unwrap().contains("only 4 cores and 2 instances of the 4.5 cores")
    );
}

#[test]
fn a_reservation_needs_nodes_and_memory_for_its_instances() {
    let mut cluster = Fixture::new(2);
    cluster.apply("exam", "memory = '600MiB'");
    assert_eq!(refusal(&cluster, booking(1..2, 0.0, 2)), None);
    assert!(refusal(&cluster, booking(1..2, 0.0, 3)).is_some());
    cluster.apply("wiki", "memory = '500MiB'");
    assert!(refusal(&cluster, booking(1..2, 0.0, 2)).unwrap().ends_with("guaranteed to wiki"));
}

#[test]
fn an_application_that_never_fitted_does_not_block_a_reservation() {
    let mut cluster = Fixture::new(1);
    cluster.apply("exam", "");
    cluster.apply("giant", "memory = '8GiB'");
    assert_eq!(refusal(&cluster, booking(1..2, 1.0, 1)), None);
}

#[test]
fn a_period_in_the_past_or_beyond_the_manifests_caps_is_refused() {
    let mut cluster = Fixture::new(2);
    cluster.apply("exam", "max_instances = 1\nmax_cpu = 0.5");
    assert!(refusal(&cluster, booking(-2..-1, 0.5, 1)).unwrap().contains("in the future"));
    assert!(refusal(&cluster, booking(1..2, 0.5, 2)).unwrap().contains("max_instances"));
    assert!(refusal(&cluster, booking(1..2, 1.0, 1)).unwrap().contains("only 0.5 cores"));
}
