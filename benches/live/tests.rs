//! The benchmark's arithmetic. A benchmark with its own `main` runs no tests, so they are a target of their own.

#![allow(dead_code)]

mod cost;
mod layout;
mod scenarios;
mod score;
mod stretch;
mod workload;

use std::time::Duration;

use bourse_lab::Outcome;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::layout::layout;
use crate::scenarios::{Scenario, Setting};
use crate::score::Score;
use crate::stretch::{most_moving, movement};
use crate::workload::{App, Request, Server, Workload};

fn replica_counts(layout: &[Vec<usize>], apps: usize) -> Vec<usize> {
    (0..apps).map(|app| layout.iter().filter(|node| node.contains(&app)).count()).collect()
}

#[test]
fn equal_applications_fill_memory_evenly() {
    for nodes in 3..20 {
        let counts = replica_counts(&layout(&vec![1.0; 3 * nodes], nodes, 4), 3 * nodes);
        assert_eq!(counts.iter().sum::<usize>(), 4 * nodes);
        assert!(counts.iter().all(|count| (1..=2).contains(count)), "{counts:?}");
    }
}

#[test]
fn ample_memory_puts_each_application_on_each_node_once() {
    assert_eq!(layout(&[2.0, 1.0], 3, 8), [[0, 1]; 3]);
}

#[test]
fn scarce_memory_goes_to_the_busiest_and_an_idle_application_keeps_a_replica() {
    let layout = layout(&[1.0, 60.0, 0.0, 20.0, 2.0, 3.0], 3, 3);
    assert_eq!(replica_counts(&layout, 6), [1, 3, 1, 2, 1, 1]);
}

#[test]
fn late_refused_and_failed_requests_lose_their_value_unless_they_only_warm_up() {
    let apps = vec![App::new(0, Server::Pool), App { priority: 4, ..App::new(1, Server::Pool) }];
    let mut workload = Workload::new(apps, 1, 1.0..9.0);
    let served = |ms| Outcome::Served(Duration::from_millis(ms));
    let mut outcomes = Vec::new();
    for (due, app, cpu, outcome) in [
        (0.5, 1, 9.0, Outcome::Refused),
        (1.0, 1, 3.0, served(20)),
        (2.0, 1, 1.0, served(1001)),
        (3.0, 0, 2.0, Outcome::Refused),
        (4.0, 0, 2.0, Outcome::Failed("reset".to_owned())),
    ] {
        workload.requests.push(Request { due, app, cpu, wait: 0.0 });
        outcomes.push(outcome);
    }
    let (score, _) = Score::of(&workload, &outcomes, Duration::from_secs(1));
    assert_eq!([score.lost, score.in_time, score.refused, score.failed], [0.4, 0.25, 0.25, 0.25]);
    assert_eq!(score.p99_ms.round(), 1001.0);
}

#[test]
fn each_scenario_asks_for_its_stated_load() {
    let setting = Setting { server: Server::Pool, nodes: 3, whole_cpu: 2.0, cpu: 2.0, scored: 0.0..2000.0 };
    for (scenario, stated) in [
        (Scenario::Uneven, 0.7),
        (Scenario::Pages, 0.5),
        (Scenario::Shifting, 0.55),
        (Scenario::Overload, 1.4),
        (Scenario::Crowded, 0.7),
    ] {
        let workload = scenario.draw(&setting, &mut StdRng::seed_from_u64(1));
        let load = workload.requests.iter().map(|request| request.cpu).sum::<f64>() / 2000.0 / setting.cpu;
        assert!((load / stated - 1.0).abs() < 0.02, "{scenario:?} asks for {load}");
    }
}

#[test]
fn the_stretch_is_where_the_mix_changes_and_not_where_all_rise_or_few_come() {
    let rows = [[0.0, 1.0], [1.0, 0.0], [10.0, 10.0], [80.0, 80.0], [30.0, 10.0], [10.0, 30.0]].map(Vec::from);
    assert_eq!([movement(&rows[2..4]), movement(&rows[4..6])], [0.0, 0.25]);
    assert_eq!(most_moving(&rows, 2), Some(4));
}
