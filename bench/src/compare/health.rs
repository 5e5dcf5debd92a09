//! Regressions that no figure shows: what fails, is skipped or was never run in the new result.

use std::collections::BTreeSet;

use crate::{
    Report,
    doctor::Diagnosis,
    report::{Check, Status, Verdict},
    saved::Saved,
};

const NAME: &str = "still_passes";

pub(super) fn still_passes(old: &Saved, new: &Saved) -> Check {
    let compared: Vec<_> = (new.runs().iter().map(|run| (run, run.counterparts(old.runs()))))
        .filter(|(_, before)| !before.is_empty())
        .collect();
    let mut broken: Vec<_> = compared.iter().flat_map(|(run, before)| newly_failed(run, before)).collect();
    if let (Saved::Qualification(old), Saved::Qualification(new)) = (old, new) {
        let lost =
            new.skipped.iter().filter(|skipped| old.runs.iter().any(|run| run.title() == skipped.name));
        broken.extend(lost.map(|it| format!("{} is now skipped: {}", it.name, it.reason)));
        // As when a port has gone down under --all-ports.
        let is_there = |run: &&Report| {
            !run.counterparts(&new.runs).is_empty() || new.skipped.iter().any(|it| it.name == run.title())
        };
        let gone = old
            .runs
            .iter()
            .filter(|run| old.profile.is_some() && old.profile == new.profile && !is_there(run));
        broken.extend(gone.map(|run| format!("{} did not run", run.title())));
        let known = faults(&old.diagnoses);
        broken.extend(
            faults(&new.diagnoses).difference(&known).map(|fault| format!("the doctor now fails {fault}")),
        );
    }
    if new.verdict() == Verdict::Interrupted {
        broken.push("the new result was interrupted, so it may hide anything".into());
    }
    broken.sort();
    broken.dedup();
    let failing = compared.iter().filter(|(run, _)| run.verdict.status() == Status::Fail).count();
    match broken.len() {
        0 if compared.is_empty() => Check::new(NAME, Status::Skip, "no run is in both results"),
        0 if failing > 0 => {
            Check::new(NAME, Status::Pass, format!("{failing} of the runs fail, but only as they did before"))
        }
        0 => Check::new(NAME, Status::Pass, "no run fails that passed before"),
        _ => Check::new(NAME, Status::Fail, broken.join(". ")),
    }
}

/// The checks that fail now, and did not in any of the old repeats.
fn newly_failed(run: &Report, before: &[&Report]) -> Vec<String> {
    if run.verdict == Verdict::Error {
        let is_new = before.iter().all(|old| old.verdict != Verdict::Error);
        return run
            .trouble()
            .filter(|_| is_new)
            .map(|trouble| format!("{}: {trouble}", run.title()))
            .into_iter()
            .collect();
    }
    let is_new =
        |check: &&Check| before.iter().flat_map(|old| old.failed_checks()).all(|old| old.name != check.name);
    run.failed_checks()
        .filter(is_new)
        .map(|check| format!("{}: {}: {}", run.title(), check.name, check.detail))
        .collect()
}

fn faults(diagnoses: &[Diagnosis]) -> BTreeSet<String> {
    let failed = diagnoses.iter().flat_map(|it| &it.checks).filter(|it| it.status == Status::Fail);
    failed
        .map(|it| it.subject.iter().fold(it.name.clone(), |name, port| format!("{name} on {port}")))
        .collect()
}
