use anyhow::{Result, ensure};
use bourse_protocol::Role;
use comfy_table::Color;

use crate::doctor::{Check, Outcome, cluster, machine};
use crate::host::{Host, home, mesh_address};
use crate::options::Contact;
use crate::output::{cell, print, print_json, table};

/// Check this machine and its way to the cluster, and name the fix for what is wrong
///
/// Run it as the user that runs the daemons. It fails only on a fault; a warning is something that Bourse can do without.
#[derive(clap::Args)]
pub struct Args {
    /// An address that a daemon here is to listen on; may be repeated [default: the daemons' defaults]
    #[arg(long, value_name = "ADDR")]
    listen: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    contact: Contact,
    #[cfg(feature = "vm")]
    #[command(flatten)]
    vm: bourse_node::runtime::vm::Options,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let mut checks = machine::keys(&home()?);
        checks.extend(machine::processes(&home()?)?);
        checks.push(machine::docker().await);
        #[cfg(feature = "vm")]
        checks.push(machine::libvirt(&self.vm).await);
        #[cfg(not(feature = "vm"))]
        checks.push(Check::warning(
            "libvirt",
            "this build has no VMs",
            "install libvirt-dev, and build with --features vm",
        ));
        let (reach, view) = cluster::reach(&self.contact).await;
        let listen = if self.listen.is_empty() { usual_addresses()? } else { self.listen };
        for address in &listen {
            checks.push(cluster::port(address, view.as_ref()).await);
        }
        checks.push(reach);
        checks.extend(view.iter().flat_map(cluster::members));

        if self.json { print_json(&checks) } else { print(&describe(&checks)) }?;
        let faults = checks.iter().filter(|check| check.outcome == Outcome::Fault).count();
        ensure!(faults == 0, "found {}", bourse_control::words::count(faults, "fault"));
        Ok(())
    }
}

fn usual_addresses() -> Result<Vec<String>> {
    let node = mesh_address(Host::load(&home()?)?.as_ref(), Role::Node);
    Ok(vec![node.to_string(), "127.0.0.1:8080".to_owned(), "127.0.0.1:8081".to_owned()])
}

fn describe(checks: &[Check]) -> String {
    let rows = checks.iter().flat_map(|check| {
        let outcome = match check.outcome {
            Outcome::Ok => cell("ok").fg(Color::Green),
            Outcome::Warning => cell("warning").fg(Color::Yellow),
            Outcome::Fault => cell("fault").fg(Color::Red),
        };
        let fix = check.fix.as_ref().map(|fix| [cell(""), cell(""), cell(format!("fix: {fix}"))]);
        std::iter::once([cell(check.check), outcome, cell(&check.finding)]).chain(fix)
    });
    table(&["CHECK", "OUTCOME", "FINDING"], rows)
}
