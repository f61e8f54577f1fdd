//! The checks of `bourse doctor`. Each tries what a daemon would, with the daemon's own code.

pub mod cluster;
pub mod machine;

use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub check: &'static str,
    pub outcome: Outcome,
    pub finding: String,
    pub fix: Option<String>,
}

#[derive(PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Warning,
    Fault,
}

impl Check {
    pub fn ok(check: &'static str, finding: impl ToString) -> Self {
        Self { check, outcome: Outcome::Ok, finding: finding.to_string(), fix: None }
    }

    pub fn warning(check: &'static str, finding: impl ToString, fix: impl ToString) -> Self {
        Self { outcome: Outcome::Warning, fix: Some(fix.to_string()), ..Self::ok(check, finding) }
    }

    pub fn fault(check: &'static str, finding: impl ToString, fix: impl ToString) -> Self {
        Self { outcome: Outcome::Fault, ..Self::warning(check, finding, fix) }
    }
}
