//! Jobs: a trace of them, and an endless supply beside applications.

use bourse_protocol::Amounts;
use bourse_sim::{Batch, JobTrace, Scheduler};

use crate::{play, scenario};

const HEADER: &str = "arrival_s,duration_s,cpu,memory_mib\n";

#[test]
fn a_job_waits_behind_a_long_one_under_round_robin_and_not_in_the_market() {
    let trace = JobTrace::parse(&format!("{HEADER}0,1000,4,100\n0,10,4,100\n20,10,4,100\n0,1,5,100")).unwrap();
    let batch = Batch::new(&trace, (2, Amounts { cpu: 4.0, memory: 1000.0, ..Amounts::default() }), &[], 1);
    let [in_turn, market] = [Scheduler::RoundRobin, Scheduler::Market].map(|scheduler| batch.play(scheduler));
    assert_eq!((in_turn.longest_wait_s, market.longest_wait_s), (980.0, 0.0));
    assert_eq!((market.jobs, market.refused), (3, 1));
}

#[test]
fn a_bad_trace_is_refused_with_its_cause() {
    let refusal = |rows| JobTrace::parse(&format!("{HEADER}{rows}")).unwrap_err().to_string();
    assert!(refusal("0,1,1,1\n0,-1,1,1").contains("job 2"));
    assert!(refusal("0,1,x,1").contains("line: 2"));
    assert!(refusal("").contains("from 1 to"));
}

#[test]
fn jobs_take_what_is_idle_and_give_it_back_to_a_surge() {
    let scenario = scenario(&[4.0; 3], &[[1.0, 1.0], [1.0, 1.0], [3.0, 3.0]]);
    let mut simulation = "market:jobs=true".parse::<bourse_sim::PolicyChoice>().unwrap().simulation(&scenario, 1);
    simulation.step(|_| ()).unwrap();
    let jobs = (0..3).flat_map(|node| simulation.world().jobs_on(node));
    assert!(jobs.map(|(.., cores)| cores.0).sum::<f64>() > 8.0);
    assert!(simulation.finish().unwrap().lost_value < play("market", &scenario).lost_value + 0.001);
}
