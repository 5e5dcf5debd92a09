//! The suite of `check`, in at most twenty lines.

use rbench_bench::{
    Report, distinct,
    verdict::{Check, CheckId, Verdict, WarningKind},
};
use rbench_suites::qualify::Qualification;

use super::{run_tables, suite};
use crate::page::{Block, Page, cell, filled, some_of};

/// Of results, faults and their hints together.
const MAX_ROWS: usize = 11;
const MAX_WARNINGS: usize = 2;

fn is_alone(suite: &Qualification) -> bool {
    suite.profile.iter().all(|profile| profile.name != suite.test)
}

/// Each failed check, about its port where the run had one of several.
fn faults(suite: &Qualification) -> Vec<Check> {
    let of_run = |run: &Report| {
        let port = run.title().rsplit_once(" on ").map(|it| it.1.to_owned());
        let error = run.error.iter().map(|it| Check::fail(CheckId::Completed, it.to_string(), &it.hint));
        let failed = run.failed_checks().filter(|it| it.id != CheckId::Completed).cloned();
        let named = |it: Check| match &port {
            Some(port) => it.about(port),
            None => Check { id: CheckId::Part(run.title().into()), ..it },
        };
        Vec::from_iter(failed.chain(error).map(named))
    };
    let examined = suite.diagnoses.iter().flat_map(|it| &it.checks).filter(|it| it.has_failed()).cloned();
    examined.chain(suite.runs.iter().flat_map(of_run)).collect()
}

/// Such as `mlx5_4: link down`, which fits a scheduler's reason for a drained node.
fn reason(fault: &Check) -> String {
    let what = match fault.id {
        CheckId::Rails if fault.detail.ends_with("it is down") => "link down",
        CheckId::Rails | CheckId::AsExpected => fault.detail.trim_start_matches("this rail cannot be used: "),
        _ => fault.id.cause(),
    };
    filled([cell(fault.subject.as_ref(), |it| it.trim_end_matches(":1").into()), what.into()], ": ")
}

/// For each format.
pub(super) fn set_causes(suite: &Qualification, page: &mut Page<'_>) {
    if suite.verdict() == Verdict::Fail && is_alone(suite) {
        page.causes = distinct(faults(suite).iter().map(reason));
    }
}

/// The runs of all rails stand as one line.
fn results(suite: &Qualification) -> Vec<Check> {
    let has_faults = suite.diagnoses.iter().any(|it| it.verdict() != Verdict::Pass);
    let healthy = if is_alone(suite) {
        "no port, link or GPU has a fault"
    } else {
        "neither port nor the path has a fault"
    };
    let health = (!has_faults).then(|| Check::pass(CheckId::Part("health".into()), healthy));
    let ran = suite.runs.iter().filter(|run| run.verdict() == Verdict::Pass).map(|run| {
        match run.title().rsplit_once(" on ") {
            Some((name, port)) => {
                Check::pass(CheckId::Part(name.into()), "it arrived intact, in loopback").about(port)
            }
            None => suite::summary(run),
        }
    });
    Block::merged(health.into_iter().chain(ran).chain(suite::skipped(suite)).collect())
}

fn next_step(suite: &Qualification) -> String {
    let target = suite.runs.iter().find_map(|run| run.target.as_ref());
    let has_more_ports = suite.warnings.iter().any(|it| it.kind == WarningKind::UntestedPorts);
    match target {
        _ if suite.verdict() == Verdict::Fail && faults(suite).iter().any(|it| it.hint.is_some()) => {
            "next: follow the first hint, and check again; -v shows everything".into()
        }
        _ if suite.verdict() == Verdict::Fail => {
            "next: look for other traffic, pause frames, ACS or a busy PCIe switch; `rbench mesh` with a third host tells which end is slow".into()
        }
        _ if suite.verdict() != Verdict::Pass => String::new(),
        None => "next: `rbench check HOST` tests the cable and the switch".into(),
        Some(target) => format!(
            "next: `rbench qualify {}{}{}` tests in depth, and `rbench mesh` tests a cluster",
            target.host,
            if target.is_launched { " --launcher ssh" } else { "" },
            if has_more_ports { " --all-ports" } else { "" },
        ),
    }
}

pub(super) fn fill(suite: &Qualification, page: &mut Page<'_>) {
    let first = suite.runs.first();
    let ports = distinct(
        suite.runs.iter().filter_map(|run| Some(run.client.as_ref()?.nic.as_ref()?.name.to_string())),
    );
    page.title = filled(
        [suite.test.clone(), cell(first.and_then(|run| run.transport()), |it| it.to_string())],
        " over ",
    );
    page.facts = vec![match is_alone(suite) {
        true => some_of(&ports, 8),
        false => filled(
            [
                suite::ends(&suite.environment).replacen(", ", "", 1),
                suite.runs.iter().find_map(run_tables::ceiling).unwrap_or_default(),
            ],
            "; ",
        ),
    }];
    let has_started = suite.verdict() != Verdict::Error;
    let (results, mut faults) = (results(suite), Block::merged(faults(suite)));
    let mut rows = results.len();
    faults.retain(|fault| {
        rows += 1 + usize::from(fault.hint.is_some());
        has_started && rows <= MAX_ROWS
    });
    let is_notable =
        |kind| kind != WarningKind::UntestedPorts && !(is_alone(suite) && kind == WarningKind::Loopback);
    let advice =
        suite.diagnoses.iter().flat_map(|it| &it.warnings).filter(|it| it.id != CheckId::UntestedPorts);
    let mut advice = Vec::from_iter(advice);
    advice.sort_by_key(|it| it.id != CheckId::NamedPorts);
    let warnings = suite.warnings.iter().filter(|it| is_notable(it.kind)).map(|it| it.message.clone());
    let warnings = distinct(warnings.chain(advice.iter().map(|it| it.detail.clone())));
    let warnings = warnings
        .iter()
        .take(if faults.is_empty() && has_started { MAX_WARNINGS } else { 0 })
        .map(|it| format!("warning: {it}"));
    let remarks = Block::Lines(warnings.chain([next_step(suite)]).collect());
    page.add("Results", [Block::Checks([results, faults].concat()), remarks]);
}
