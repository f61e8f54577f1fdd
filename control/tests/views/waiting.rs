use bourse_control::*;
use bourse_protocol::InstanceState::{Ready, Starting};
use bourse_protocol::{Backlog, Cause, Replies, Rps, Shortage, Waiting};

use crate::fixture::*;

/// One instance of `shop`, whose clients give up on `abandoned` of 100 requests a second.
fn shop(settings: &str, abandoned: f64, waiting: Waiting) -> Fixture {
    let mut cluster = Fixture::new(2);
    cluster.apply("shop", settings);
    let instance = cluster.run("shop", 1, Ready, 1.0);
    cluster.route("shop", 100.0, abandoned, &[instance]);
    let report = &mut cluster.dispatcher.apps[0];
    report.abandoned = Rps(abandoned);
    report.waiting = Some(Waiting { gave_up: abandoned as u64 * 10, ..waiting });
    report.replies = Some(Replies { count: 1000 - abandoned as u64 * 10, ..Replies::default() });
    cluster
}

fn queue(p50_ms: f64, p99_ms: f64, cause: Shortage) -> Waiting {
    Waiting { queued: 7, p50_ms, p99_ms, cause: Some(cause), gave_up: 0 }
}

fn state(cluster: &Fixture) -> AppState {
    cluster.view().status.apps[0].state
}

#[test]
fn clients_that_give_up_are_unserved_and_the_problem_says_what_they_waited_for() {
    let view = shop("max_instances = 1", 100.0, queue(2000.0, 3000.0, Shortage::Workers)).view();
    assert_eq!((view.status.summary.served_fraction(), view.status.summary.abandoned_rps), (0.0, Rps(100.0)));
    let expected = "shop has 100% of its requests unserved: 100% of its clients give up; \
        its requests queue for a free worker (median 2 s, p99 3 s); it has reached `max_instances`";
    assert_eq!(view.status.problems[0].text, expected);
    let advice = explain(&view, "shop").unwrap().advice;
    assert_eq!(advice, ["Raise its `max_instances`", "Give each instance more workers or threads"]);
}

#[test]
fn a_few_clients_may_leave_but_hardly_any_may_be_refused() {
    let states = [4.0, 5.0].map(|abandoned| state(&shop("", abandoned, Waiting::default())));
    assert_eq!(states, [AppState::Serving, AppState::Short]);
    let mut cluster = shop("", 4.0, Waiting::default());
    cluster.dispatcher.apps[0].unserved = Rps(4.6);
    assert_eq!(state(&cluster), AppState::Short);
}

#[test]
fn one_client_that_leaves_a_quiet_application_counts_only_if_nobody_is_answered() {
    let mut cluster = shop("", 0.2, Waiting::default());
    cluster.dispatcher.apps[0].demand = Rps(1.0);
    cluster.dispatcher.apps[0].waiting = Some(Waiting { gave_up: 1, ..Waiting::default() });
    assert_eq!(state(&cluster), AppState::Serving);
    cluster.dispatcher.apps[0].replies = None;
    assert_eq!(state(&cluster), AppState::Short);
}

#[test]
fn a_long_queue_is_a_problem_even_if_every_request_is_served() {
    let state_at = |(p50, p99)| state(&shop("", 0.0, queue(p50, p99, Shortage::Cpu)));
    let states = [(250.0, 1000.0), (251.0, 400.0), (0.0, 1001.0)].map(state_at);
    assert_eq!(states, [AppState::Serving, AppState::Degraded, AppState::Degraded]);

    let mut cluster = shop("", 0.0, queue(400.0, 2500.0, Shortage::Cpu));
    cluster.hinder("shop", 1, Cause::NoCpu);
    let explanation = explain(&cluster.view(), "shop").unwrap();
    let verdict = "shop is degraded: its requests queue for CPU (median 400 ms, p99 2.5 s); no more CPU on n1";
    assert_eq!(explanation.verdict, verdict);
    assert_eq!(explanation.advice, ["Add CPU to the cluster, or raise its priority"]);
}

#[test]
fn a_long_queue_is_not_hidden_by_an_update() {
    let mut cluster = shop("", 0.0, queue(400.0, 2500.0, Shortage::Cpu));
    cluster.apply("shop", "health = '/new'");
    assert_eq!(state(&cluster), AppState::Degraded);
}

#[test]
fn a_short_wait_or_one_for_a_first_instance_is_told_without_an_alarm() {
    for (waiting, told) in [
        (queue(0.0, 30.0, Shortage::Workers), "for a free worker (median 0 ms, p99 30 ms)"),
        (queue(2000.0, 2000.0, Shortage::Start), "for an instance to start (median 2 s, p99 2 s)"),
    ] {
        let view = shop("", 1.0, waiting).view();
        assert_eq!(view.status.headline(), "All is well");
        let expected = format!("Its requests queue {told}; 7 queued now; 10 clients gave up lately");
        assert_eq!(explain(&view, "shop").unwrap().waiting, Some(expected));
    }
}

#[test]
fn counts_add_up_over_dispatchers_and_times_are_the_slowests() {
    let mut cluster = shop("", 1.0, queue(20.0, 50.0, Shortage::Workers));
    cluster.other_dispatchers.push(shop("", 2.0, queue(10.0, 900.0, Shortage::Cpu)).dispatcher);
    let status = cluster.view().status;
    let expected = Waiting { queued: 14, p50_ms: 20.0, p99_ms: 900.0, cause: Some(Shortage::Cpu), gave_up: 30 };
    assert_eq!((status.apps[0].waiting, status.apps[0].abandoned_rps), (Some(expected), Rps(3.0)));
    assert_eq!(status.summary.queued, 14);
}

#[test]
fn a_queue_that_more_instances_did_not_shorten_points_elsewhere() {
    let mut cluster = shop("", 0.0, queue(400.0, 900.0, Shortage::Workers));
    cluster.dispatcher.apps[0].backlog = Backlog::Stubborn;
    let explanation = explain(&cluster.view(), "shop").unwrap();
    assert!(explanation.verdict.ends_with("; more instances have not served more requests"));
    assert_eq!(explanation.advice, ["Look at what all its instances wait for, such as a database"]);
}

#[test]
fn an_application_whose_clients_give_up_while_it_starts_is_down() {
    let mut cluster = shop("", 100.0, queue(5000.0, 5000.0, Shortage::Start));
    cluster.nodes[0].instances[0].state = Starting;
    assert_eq!(state(&cluster), AppState::Down);
    cluster.nodes[0].instances.clear();
    assert_eq!(state(&cluster), AppState::Down);
}
