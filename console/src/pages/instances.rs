//! A table of instances, on an application's page or a node's.

use bourse_control::InstanceStatus;
use bourse_control::words::{self, percent};
use maud::{Markup, html};

use super::layout::Choices;
use super::listing::paged;
use super::parts::{instance_state, meter};

/// Each row starts with a link, under `heading`.
pub fn table(choices: &Choices, heading: &str, rows: &[(Markup, &InstanceStatus)]) -> Markup {
    let (shown, pager) = paged(choices, rows);
    html! {
        div.scroll {
            table {
                thead { tr {
                    th { (heading) } th.wide { "Instance" } th { "State" } th { "Share" }
                    th.number.wide { "Cores used" } th.number.wide { "Memory used" } th.wide { "Here because" }
                } }
                tbody { @for (link, instance) in shown {
                    tr {
                        td { (link) }
                        td.wide { code title=[instance.address] { (words::instance(instance.id)) } }
                        td { (instance_state(instance.state)) }
                        td { (meter(instance.share, percent(instance.share))) }
                        td.number.wide { (format!("{:.2} of {:.2}", instance.cpu_used.0, instance.cpu.0)) }
                        td.number.wide { (instance.memory_used_mib) " of " (instance.memory_mib) }
                        td.wide.quiet { (instance.reason) }
                    }
                } }
            }
        }
        (pager)
    }
}
