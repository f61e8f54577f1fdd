use std::convert::Infallible;
use std::path::Path;

use bourse_protocol::{AppName, Cores, Manifest, Mib, Resources, Rps};
use bourse_sim::{Measurements, Report, Scenario, ScenarioError, Trace};

use crate::{play, scenario};

fn from_manifest(trace: &str) -> Result<Scenario, ScenarioError> {
    let manifest = r#"
        [app.shop]
        hosts = ["shop.example.org"]
        priority = 10
        memory = "256MiB"
        min_instances = 2
        process = { command = ["true"] }"#;
    let apps = Manifest::parse(manifest, Path::new("/")).unwrap().apps;
    let measurements = |_: &AppName| Measurements { cpu_ms_per_request: 5.0, start_s: 3.0 };
    Scenario::from_manifest(
        &apps,
        measurements,
        &Trace::parse(trace)?,
        Resources { cpu: Cores(4.0), memory: Mib(4096) },
    )
}

#[test]
fn an_application_follows_the_column_of_its_name() {
    let scenario = from_manifest("seconds,wiki,Shop\n0,1,20\n300,2,30\n").unwrap();
    assert_eq!((scenario.step_s, &scenario.demand), (300.0, &vec![vec![Rps(20.0)], vec![Rps(30.0)]]));
    let shop = &scenario.apps[0];
    assert_eq!((shop.priority, shop.memory_mib, shop.min_instances, shop.start_s), (10.0, Mib(256), 2, 3.0));
    assert!(matches!(from_manifest("seconds,wiki\n0,1\n300,2\n"), Err(ScenarioError::NoColumn { .. })));
}

#[test]
fn sizing_finds_the_fewest_servers_or_says_that_none_will_do() {
    let mut scenario = scenario(&[2.0], &[[9.0]; 2]);
    let size = |scenario: &Scenario, tolerated| {
        let sizing = scenario.size(tolerated, |resized| Ok::<_, Infallible>(play("paper", resized))).unwrap();
        sizing.enough.then_some(sizing.scenario.nodes.len())
    };
    assert_eq!(size(&scenario, 0.001), Some(5));
    assert_eq!(size(&scenario, 0.4), Some(3));
    scenario.apps[0].max_instances = Some(2);
    assert_eq!(size(&scenario, 0.001), None);
}

#[test]
fn a_report_has_its_charts_and_keeps_a_title_as_text() {
    let scenario = scenario(&[2.0], &[[4.0]; 700]);
    let (policy, outcome) = (&"static".parse().unwrap(), &play("static", &scenario));
    let page = Report { title: "<script>", scenario: &scenario, policy, seed: 1, outcome, verdict: None }.html();
    assert_eq!(page.matches("<svg").count(), 4);
    assert!(page.contains("50.0%") && page.contains("&lt;script&gt;") && !page.contains("<script"));
    assert!(!page.contains("NaN"));
}
