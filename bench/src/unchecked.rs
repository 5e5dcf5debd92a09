//! What a result did not check, and the failure that `--fail-on-skip` makes of it.

use std::collections::HashSet;

use crate::{
    Plan, Report,
    compare::Comparison,
    doctor::{Diagnosis, Finding},
    marks::{Mark, Metric},
    mesh::Mesh,
    plan::Test,
    qualify::Qualification,
    report::{Check, Status, Verdict},
};

pub(crate) const NOTHING_SKIPPED: &str = "nothing_skipped";
const REMEDY: &str = "make each of these run, or leave out --fail-on-skip";

pub trait Unchecked {
    /// The skipped checks and runs by name, and each kind of speed that has no threshold.
    fn unchecked(&self) -> Vec<String>;

    /// Fails a result that passed with anything unchecked. Judging it again undoes this.
    fn fail_on_skip(&mut self);
}

fn skipped(checks: &[Check]) -> impl Iterator<Item = String> {
    checks.iter().filter(|check| check.status == Status::Skip).map(|check| check.name.clone())
}

/// Of `latency` and `bandwidth`, those that ran and had no pass mark on a figure of speed in any run.
fn without_threshold(runs: &[(&Plan, Vec<&Mark>)]) -> Vec<String> {
    let is_on_speed = |mark: &&Mark| !matches!(mark.metric, Metric::Counter(_) | Metric::Lost);
    let judged: HashSet<_> =
        runs.iter().filter(|(_, marks)| marks.iter().any(is_on_speed)).map(|run| run.0.test.name()).collect();
    let tests = runs
        .iter()
        .map(|run| &run.0.test)
        .filter(|test| matches!(test, Test::Latency(_) | Test::Bandwidth(_)));
    tests
        .filter(|test| !judged.contains(test.name()))
        .map(|test| format!("{} (no threshold)", test.name()))
        .collect()
}

fn of_runs(runs: &[Report]) -> impl Iterator<Item = String> {
    let marked: Vec<_> =
        runs.iter().map(|run| (&run.plan, run.marks.iter().map(|it| &it.mark).collect())).collect();
    runs.iter().flat_map(|run| skipped(&run.checks)).chain(without_threshold(&marked))
}

fn once_each(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

/// Turns a pass into a failure if anything is unchecked, and then gives the reason.
fn refuse(verdict: &mut Verdict, unchecked: &[String]) -> Option<Finding> {
    (*verdict == Verdict::Pass && !unchecked.is_empty()).then(|| {
        *verdict = Verdict::Fail;
        Finding::fail(NOTHING_SKIPPED, format!("not checked: {}", unchecked.join(", ")), REMEDY)
    })
}

impl Unchecked for Report {
    fn unchecked(&self) -> Vec<String> {
        once_each(of_runs(std::slice::from_ref(self)))
    }

    fn fail_on_skip(&mut self) {
        let unchecked = self.unchecked();
        self.checks.extend(refuse(&mut self.verdict, &unchecked).map(|it| it.to_check()));
    }
}

impl Unchecked for Diagnosis {
    fn unchecked(&self) -> Vec<String> {
        once_each(self.checks.iter().filter(|it| it.status == Status::Skip).map(|it| it.name.clone()))
    }

    fn fail_on_skip(&mut self) {
        let unchecked = self.unchecked();
        self.checks.extend(refuse(&mut self.verdict, &unchecked));
    }
}

impl Unchecked for Qualification {
    fn unchecked(&self) -> Vec<String> {
        let runs = self.skipped.iter().map(|it| it.name.clone());
        once_each(self.diagnoses.iter().flat_map(Diagnosis::unchecked).chain(runs).chain(of_runs(&self.runs)))
    }

    /// A suite's own checks only sum up its parts, so the finding becomes a part.
    fn fail_on_skip(&mut self) {
        let unchecked = self.unchecked();
        if let Some(finding) = refuse(&mut self.verdict, &unchecked) {
            self.checks.insert(0, finding.to_check());
            self.diagnoses.push(Diagnosis { test: NOTHING_SKIPPED.into(), ..Diagnosis::new(vec![finding]) });
        }
    }
}

impl Unchecked for Comparison {
    fn unchecked(&self) -> Vec<String> {
        skipped(&self.checks).collect()
    }

    fn fail_on_skip(&mut self) {
        let unchecked = self.unchecked();
        self.checks.extend(refuse(&mut self.verdict, &unchecked).map(|it| it.to_check()));
    }
}

impl Unchecked for Mesh {
    /// Pairs are judged against each other, which does not show that all of them are slow.
    fn unchecked(&self) -> Vec<String> {
        let steps: Vec<_> =
            self.plan.steps.iter().map(|step| (&step.plan, step.marks.iter().collect())).collect();
        once_each(skipped(&self.checks).chain(without_threshold(&steps)))
    }

    fn fail_on_skip(&mut self) {
        let unchecked = self.unchecked();
        self.checks.extend(refuse(&mut self.verdict, &unchecked).map(|it| it.to_check()));
    }
}
