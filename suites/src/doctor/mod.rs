//! What is wrong with this host, or with the path to another, and what to do about it.

mod gpu;
mod host;
mod path;

use std::time::SystemTime;

use rbench_bench::{
    client::Client,
    verdict::{Check, CheckId, Facts, Outcome, Status},
};
use rbench_transports::host::{Inventory, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::path::examine;
pub use self::{
    gpu::{examine_all_gpus, examine_gpus},
    host::Machine,
    path::examine_path,
};
use crate::expected::Expected;

/// Its `warnings` are the checks that passed with a remedy.
pub type Diagnosis = Outcome<DoctorFacts, Check>;

/// All that the doctor finds is in its checks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DoctorFacts {}

impl Facts for DoctorFacts {
    /// A path that cannot even be tried is an error, whatever else was found.
    fn has_started(&self, checks: &[Check]) -> bool {
        checks.iter().all(|it| it.id != CheckId::SmallMessage || it.status == Status::Pass)
    }
}

/// A test's hint, less its advice to run the doctor. That stays if `finding` is about the other host.
fn without_itself(hint: &str, finding: &str) -> String {
    let is_new = |advice: &&str| {
        !advice.contains("`rbench doctor")
            || (advice.contains(" there") && !finding.starts_with("the client,"))
    };
    let kept = Vec::from_iter(hint.split("; ").filter(is_new));
    if kept.is_empty() { "see the findings above".into() } else { kept.join("; ") }
}

pub fn diagnose(test: &str, mut checks: Vec<Check>) -> Diagnosis {
    let place = Place::of_this_process();
    for check in &mut checks {
        check.hint = check.hint.as_ref().map(|hint| place.fit(&without_itself(hint, &check.detail)));
    }
    let mut diagnosis = Diagnosis::new(test, SystemTime::now(), DoctorFacts {});
    diagnosis.warnings = checks.iter().filter(|it| it.is_warning()).cloned().collect();
    diagnosis.checks = checks;
    diagnosis.conclude(false);
    diagnosis
}

/// Where this host, and any server that `client` has reached, differ from what was ordered.
pub fn examine_equipment(expected: &Expected, client: Option<&Client>) -> Vec<Check> {
    let hosts = [Inventory::of_this_host()].into_iter().chain(client.and_then(Client::server_inventory));
    hosts.flat_map(|host| expected.checks(&host)).collect()
}

/// Such as `doctor on mlx5_0:1`.
pub fn title(diagnosis: &Diagnosis) -> String {
    diagnosis.name.iter().fold(diagnosis.test.clone(), |test, port| format!("{test} on {port}"))
}

fn dead_rail(why: &str) -> Check {
    let hint = "check its cable and its switch port; if it is unused on purpose, name other ports with --device, or in the file of --expect";
    Check::fail(CheckId::Rails, format!("this rail cannot be used: {why}"), hint)
}
