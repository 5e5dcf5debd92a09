//! Results as JUnit XML: a suite for each run, and a case for each check.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use rbench_bench::{
    Failure, Report,
    compare::{Comparison, Outcome},
    doctor::{Diagnosis, Finding},
    mesh::Mesh,
    qualify::{Equipment, Qualification},
    report::{Check, Status, Verdict},
};

use crate::console::harmless;

fn write(name: &str, suites: impl IntoIterator<Item = TestSuite>) -> String {
    let mut all = quick_junit::Report::new(harmless(format!("rbench {name}")));
    all.add_test_suites(suites).to_string().expect("written to memory")
}

fn case(suite: &str, check: &Check, kind: NonSuccessKind) -> TestCase {
    let mut status = match check.status {
        Status::Pass => TestCaseStatus::success(),
        Status::Fail => TestCaseStatus::non_success(kind),
        Status::Skip => TestCaseStatus::skipped(),
    };
    status.set_message(harmless(&check.detail));
    let mut case = TestCase::new(harmless(&check.name), status);
    case.set_classname(harmless(format!("rbench.{suite}"))).set_system_out(harmless(&check.detail));
    case
}

/// What did not start or finish has an error of its own, or it would look like a pass.
fn suite(name: &str, checks: &[Check], verdict: Verdict, error: Option<&Failure>) -> TestSuite {
    let unfinished = match verdict {
        Verdict::Interrupted => Some(Check::new("finished", Status::Fail, "it was interrupted")),
        Verdict::Error => {
            error.map(|error| Check::new("started", Status::Fail, format!("{error}; {}", error.hint)))
        }
        _ => None,
    };
    let mut suite = TestSuite::new(harmless(name));
    suite.add_test_cases(checks.iter().map(|check| case(name, check, NonSuccessKind::Failure)));
    suite.add_test_cases(unfinished.map(|check| case(name, &check, NonSuccessKind::Error)));
    suite
}

fn of_run(run: &Report, name: &str) -> TestSuite {
    let mut suite = suite(name, &run.checks, run.verdict, run.error.as_ref());
    let seconds =
        run.points.iter().map(|point| point.seconds).chain(run.connections.iter().map(|it| it.seconds)).sum();
    suite
        .set_time(Duration::try_from_secs_f64(seconds).unwrap_or_default().min(Duration::from_secs(1 << 32)));
    for equipment in Equipment::of(std::slice::from_ref(run)) {
        for (fact, value) in equipment.facts() {
            suite.add_property((format!("{}.{fact}", equipment.side), harmless(&value)));
        }
    }
    suite
}

fn of_diagnosis(diagnosis: &Diagnosis) -> TestSuite {
    let check = |it: &Finding| Check {
        name: it.subject.iter().fold(it.name.clone(), |name, on| format!("{name} {on}")),
        ..it.to_check()
    };
    let checks: Vec<_> = diagnosis.checks.iter().map(check).collect();
    suite(&diagnosis.title(), &checks, diagnosis.verdict, diagnosis.error.as_ref())
}

pub fn report(run: &Report) -> String {
    write(&run.test, [of_run(run, run.title())])
}

pub fn doctor(diagnosis: &Diagnosis) -> String {
    write(&diagnosis.test, [of_diagnosis(diagnosis)])
}

pub fn qualification(all: &Qualification) -> String {
    let runs = all.runs.iter().enumerate().map(|(at, run)| {
        match all.runs[..at].iter().filter(|it| it.title() == run.title()).count() {
            0 => of_run(run, run.title()),
            earlier => of_run(run, &format!("{}, repeat {}", run.title(), earlier + 1)),
        }
    });
    let skipped: Vec<_> = all.skipped.iter().map(|it| it.to_check()).collect();
    let own = Some(suite(&all.test, &skipped, all.verdict, all.error.as_ref()))
        .filter(|it| !it.test_cases.is_empty());
    write(&all.test, all.diagnoses.iter().map(of_diagnosis).chain(runs).chain(own))
}

pub fn comparison(comparison: &Comparison) -> String {
    let status = |outcome| if outcome == Outcome::Worse { Status::Fail } else { Status::Pass };
    let changes =
        comparison.changes.iter().map(|it| Check::new(it.title(), status(it.outcome), it.describe()));
    let checks: Vec<_> = comparison.checks.iter().cloned().chain(changes).collect();
    write(&comparison.test, [suite(&comparison.test, &checks, comparison.verdict, None)])
}

pub fn mesh(mesh: &Mesh) -> String {
    let suspects = mesh
        .suspects
        .iter()
        .map(|it| Check::new(format!("{} {}", it.kind.name(), it.title()), Status::Fail, &it.reason));
    let checks: Vec<_> = mesh.checks.iter().cloned().chain(suspects).collect();
    write(&mesh.test, [suite(&mesh.test, &checks, mesh.verdict, mesh.error.as_ref())])
}
