use std::time::Duration;

use bourse_protocol::{InstanceId, Mib, Moment, Rps};
use bourse_sim::{Agenda, Leg, Notice, Policy, Scenario, Simulation, Violation, World};

use crate::{assert_near, play, scenario};

type Act = Box<dyn FnOnce(&mut World) -> Result<(), Violation>>;

/// A policy that does given things at given seconds.
#[derive(Default)]
struct Script {
    acts: Agenda<Act>,
    retries: bool,
}

impl Script {
    fn at(mut self, seconds: f64, act: impl FnOnce(&mut World) -> Result<(), Violation> + 'static) -> Self {
        self.acts.push(Moment(Duration::from_secs_f64(seconds)), Box::new(act));
        self
    }

    /// Starts an instance for each `(node, app, CPU weight, share, rate)`, numbered in order, and routes to them.
    fn running(instances: &'static [(usize, usize, u32, f64, Option<f64>)]) -> Self {
        Self::default().at(0.0, move |world| {
            let mut legs = vec![Vec::new(); world.apps().len()];
            for (&(node, app, weight, share, rate), id) in instances.iter().zip(0..) {
                world.start(InstanceId(id), node, app, weight)?;
                legs[app].push(Leg { instance: InstanceId(id), share, rate: rate.map(Rps) });
            }
            legs.into_iter().enumerate().for_each(|(app, legs)| world.route(app, legs));
            Ok(())
        })
    }

    fn retrying(self) -> Self {
        Self { retries: true, ..self }
    }

    /// The cores that each instance uses at the end, in order of node.
    fn cores(self, scenario: &Scenario) -> Vec<f64> {
        let mut simulation = Simulation::new(scenario, Box::new(self), 1);
        while simulation.step(|_| ()).unwrap().is_some() {}
        assert_eq!(simulation.world().now().0, scenario.duration());
        simulation.plan().instances.iter().map(|(_, _, cpu)| (cpu.0 * 1e6).round() / 1e6).collect()
    }
}

impl Policy for Script {
    fn retries(&self) -> bool {
        self.retries
    }

    fn poll_timeout(&self) -> Option<Moment> {
        self.acts.next_due()
    }

    fn handle_timeout(&mut self, world: &mut World) -> Result<(), Violation> {
        self.acts.pop_due(world.now()).unwrap()(world)
    }

    fn handle_notice(&mut self, _: &mut World, _: Notice) -> Result<(), Violation> {
        Ok(())
    }
}

#[test]
fn contended_cpu_goes_by_weight_and_none_is_left_idle() {
    let script = Script::running(&[(0, 0, 3, 1.0, None), (0, 1, 1, 1.0, None), (0, 2, 100, 1.0, None)]);
    assert_eq!(script.cores(&scenario(&[5.0], &[[9.0, 9.0, 1.0]])), [3.0, 1.0, 1.0]);
}

#[test]
fn what_exceeds_a_rate_goes_to_a_spare_and_the_rest_is_shed() {
    let script = Script::running(&[(0, 0, 1, 1.0, Some(100.0)), (1, 0, 1, 0.0, Some(150.0))]);
    assert_eq!(script.cores(&scenario(&[4.0, 4.0], &[[3.0]])), [1.0, 1.5]);
}

#[test]
fn overflow_goes_to_holders_by_share_before_any_spare() {
    let script = Script::running(&[
        (0, 0, 1, 0.6, Some(200.0)),
        (0, 0, 1, 0.3, None),
        (0, 0, 1, 0.1, None),
        (0, 0, 1, 0.0, None),
    ]);
    assert_eq!(script.cores(&scenario(&[16.0], &[[10.0]])), [2.0, 6.0, 2.0, 0.0]);
}

#[test]
fn a_refused_request_is_tried_elsewhere_only_if_the_policy_retries() {
    let script = || Script::running(&[(0, 0, 1, 0.5, None), (1, 0, 1, 0.5, None)]);
    let scenario = scenario(&[1.0, 8.0], &[[4.0]]);
    assert_eq!(script().cores(&scenario), [1.0, 2.0]);
    assert_eq!(script().retrying().cores(&scenario), [1.0, 3.0]);
}

#[test]
fn a_spare_takes_what_the_holders_have_no_cpu_for() {
    let script = Script::running(&[(0, 0, 1, 0.75, None), (1, 0, 1, 0.25, None), (2, 0, 1, 0.0, None)]);
    assert_eq!(script.retrying().cores(&scenario(&[1.0, 1.5, 8.0], &[[4.0]])), [1.0, 1.5, 1.5]);
}

#[test]
fn the_market_adds_instances_to_an_application_with_a_ceiling() {
    let mut scenario = scenario(&[8.0], &[[2.5]; 2]);
    scenario.apps[0].max_rps_per_instance = Some(Rps(100.0));
    assert_near(play("market", &scenario).lost_value, 0.0);
}

#[test]
fn a_change_reaches_neighbours_of_neighbours() {
    let script = Script::running(&[(0, 0, 1, 1.0, None), (0, 1, 1, 1.0, None), (1, 1, 1, 0.0, None)]);
    let script = script.retrying().at(30.0, |world| {
        world.reweigh(InstanceId(0), 3);
        Ok(())
    });
    assert_eq!(script.cores(&scenario(&[2.0, 2.0], &[[2.0, 2.0]])), [1.5, 0.5, 1.5]);
}

#[test]
fn speed_and_ceiling_bound_what_an_instance_serves() {
    let mut scenario = scenario(&[4.0], &[[3.0, 3.0]]);
    scenario.nodes[0].speed = 2.0;
    scenario.apps[1].max_rps_per_instance = Some(Rps(100.0));
    assert_eq!(Script::running(&[(0, 0, 1, 1.0, None), (0, 1, 1, 1.0, None)]).cores(&scenario), [1.5, 0.5]);
}

#[test]
fn demand_is_lost_until_an_instance_is_ready_and_weighed_by_priority() {
    let mut scenario = scenario(&[4.0], &[[1.0, 1.0]; 2]);
    scenario.apps[1].priority = 3.0;
    scenario.apps[1].start_s = 90.0;
    let script = Script::running(&[(0, 0, 1, 1.0, None), (0, 1, 1, 1.0, None)]);
    let outcome = Simulation::new(&scenario, Box::new(script), 1).finish().unwrap();
    assert_near(outcome.lost_value, 0.75 * 0.5);
    assert_near(outcome.apps[1].unserved, 0.5);
    assert_eq!((outcome.apps[0].unserved, outcome.starts, outcome.stops), (0.0, 2, 0));
}

#[test]
fn memory_is_held_until_an_instance_has_ended() {
    let mut scenario = scenario(&[4.0], &[[1.0]]);
    scenario.apps[0].memory_mib = Mib(3000);
    let replace_at = |seconds| {
        let script = Script::running(&[(0, 0, 1, 1.0, None)]).at(10.0, |world| {
            world.stop(InstanceId(0));
            Ok(())
        });
        Simulation::new(&scenario, Box::new(script.at(seconds, |world| world.start(InstanceId(1), 0, 0, 1))), 1)
            .finish()
    };
    assert!(matches!(replace_at(10.01), Err(Violation::Overfilled { .. })));
    assert!(replace_at(11.0).is_ok());
}

#[test]
fn a_dispatcher_and_a_runtime_count_what_happened() {
    let script = Script::running(&[(0, 0, 1, 1.0, None)]).at(10.0, |world| {
        world.take_traffic();
        Ok(())
    });
    let script = script.at(12.0, |world| {
        let traffic = &world.take_traffic()[0];
        assert_near(traffic.arrived, 600.0);
        assert_near(traffic.refused, 200.0);
        assert_near(traffic.instances[0].completed, 400.0);
        // The refused requests delay no others.
        assert_near(traffic.instances[0].latency.as_secs_f64(), 400.0 * 0.01);
        assert_near(world.usages(0).next().unwrap().1.cpu_time.as_secs_f64(), 19.9);
        Ok(())
    });
    assert_eq!(script.cores(&scenario(&[2.0], &[[3.0]])), [2.0]);
}

#[test]
fn every_message_is_counted_and_some_are_lost() {
    let mut scenario = scenario(&[1.0], &[[0.0]]);
    scenario.network.loss = 0.25;
    let script = Script::default().at(1.0, |world| {
        let arrivals: Vec<_> = (0..6000).filter_map(|_| world.transmit()).collect();
        assert!((4300..4700).contains(&arrivals.len()) && arrivals.iter().all(|&arrival| arrival > world.now()));
        Ok(())
    });
    assert_eq!(Simulation::new(&scenario, Box::new(script), 1).finish().unwrap().messages_per_node_per_s, 100.0);
}
