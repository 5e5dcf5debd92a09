//! The flags that a driver's CI needs of `conformance`, `lifecycle` and `qualify`.

use std::path::PathBuf;

use clap::Args;
use rbench_bench::{
    cases::{self, ListedCase},
    plan::{Cases, Test, matches},
    verdict::CheckId,
};
use rbench_suites::runs::{Skipped, Step};

use crate::{console, exit::Problem, inputs, page::some_of, spelling::nearest};

const MAX_LIST_BYTES: u64 = 48 << 10;
const HEADING: &str = "Choosing";

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = HEADING)]
pub struct CaseFlags {
    /// Run only what matches: a name, its start up to a dot, or a pattern with * and ?
    #[arg(long, value_delimiter = ',', value_name = "PATTERN,...")]
    only: Vec<String>,
    /// Leave out what matches; `provoking` matches every case that causes errors
    #[arg(long, value_delimiter = ',', value_name = "PATTERN,...")]
    skip: Vec<String>,
    /// Stop at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// List what would run; nothing runs
    #[arg(long, conflicts_with_all = ["json", "outputs"])]
    pub list: bool,
    /// A file with a pattern on each line; those failures pass, and one that is gone is reported
    #[arg(long, value_name = "FILE")]
    expected_failures: Option<PathBuf>,
    /// End with 125 in place of 3, so that `git bisect run` skips a commit on which nothing could start
    #[arg(long)]
    bisect: bool,
}

fn cleaned(patterns: &[String]) -> Vec<String> {
    patterns.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()).collect()
}

fn names_a_run(pattern: &str, step: &Step) -> bool {
    matches(pattern, step.title()) || matches(pattern, step.plan.test.name())
}

fn names_a_case(pattern: &str, listed: &[ListedCase]) -> bool {
    listed.iter().any(|case| case.effect.is_named_by(pattern, case.name))
}

impl CaseFlags {
    /// A pattern that matches nothing is a mistake, which would otherwise pass with less tested than was meant.
    fn check_patterns(&self, steps: &[Step], tests: &[&Test]) -> Result<(), Problem> {
        let listed = Vec::from_iter(tests.iter().flat_map(|test| cases::all(test)));
        let is_known =
            |it: &&String| steps.iter().any(|step| names_a_run(it, step)) || names_a_case(it, &listed);
        let patterns = cleaned(&[&self.only[..], &self.skip].concat());
        let Some(unknown) = patterns.iter().find(|it| !is_known(it)) else { return Ok(()) };
        let names = Vec::from_iter(steps.iter().map(Step::title).chain(listed.iter().map(|it| it.name)));
        Err(Problem::usage(format!(
            "no check is called `{unknown}`, as --list shows; {}",
            nearest(unknown, &names)
        )))
    }

    /// For a single test.
    pub fn selection(&self) -> Cases {
        Cases {
            only: cleaned(&self.only),
            skip: cleaned(&self.skip),
            fail_fast: self.fail_fast,
            disruptive: false,
        }
    }

    pub fn check(&self, test: &Test) -> Result<(), Problem> {
        self.check_patterns(&[], &[test])?;
        if test.cases().is_some() && cases::selected(test).is_empty() {
            Err(nothing_is_left())
        } else {
            Ok(())
        }
    }

    /// For a suite. A pattern names runs, or cases within them. Also returns the runs that are left out.
    pub fn choose(&self, steps: Vec<Step>) -> Result<(Vec<Step>, Vec<Skipped>), Problem> {
        self.check_patterns(&steps, &Vec::from_iter(steps.iter().map(|step| &step.plan.test)))?;
        let (only, skip) = (cleaned(&self.only), cleaned(&self.skip));
        let (mut chosen, mut left_out) = (Vec::new(), Vec::new());
        for mut step in steps {
            let is_whole = only.is_empty() || only.iter().any(|it| names_a_run(it, &step));
            let is_skipped = skip.iter().any(|it| names_a_run(it, &step));
            let before = cases::selected(&step.plan.test);
            if let Some(cases) = step.plan.test.cases_mut() {
                let own = |patterns: &[String]| {
                    Vec::from_iter(patterns.iter().filter(|it| names_a_case(it, &before)).cloned())
                };
                let is_unwanted =
                    |case: &&ListedCase| !is_whole && !only.iter().any(|it| names_a_case(it, &[**case]));
                if cases.only.is_empty() && !is_whole && !own(&only).is_empty() {
                    cases.only = own(&only);
                } else {
                    cases.skip.extend(before.iter().filter(is_unwanted).map(|it| it.name.into()));
                }
                cases.skip.extend(own(&skip));
                cases.fail_fast |= self.fail_fast;
            }
            if !is_skipped
                && if before.is_empty() { is_whole } else { !cases::selected(&step.plan.test).is_empty() }
            {
                chosen.push(step);
            } else {
                left_out.push(Skipped {
                    name: step.title().into(),
                    reason: "left out by --only or --skip".into(),
                });
            }
        }
        if chosen.is_empty() { Err(nothing_is_left()) } else { Ok((chosen, left_out)) }
    }

    /// A line of the file names checks, or a whole run of a suite.
    pub fn expect_failures(&self, steps: &mut [Step]) -> Result<(), Problem> {
        let Some(path) = &self.expected_failures else { return Ok(()) };
        let text = inputs::read_text("the expected failures", path, MAX_LIST_BYTES)?;
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        let patterns =
            cleaned(&Vec::from_iter(lines.map(|line| line.split('#').next().unwrap_or_default().into())));
        let listed = Vec::from_iter(steps.iter().flat_map(|step| cases::all(&step.plan.test)));
        let is_known = |it: &&String| {
            steps.iter().any(|step| names_a_run(it, step))
                || listed.iter().any(|case| matches(it, case.name))
                || !matches!(it.to_lowercase().replace('-', "_").into(), CheckId::Part(_) | CheckId::Case(_))
        };
        // One file may serve several commands, so this is no error.
        let unknown = Vec::from_iter(patterns.iter().filter(|it| !is_known(it)).cloned());
        if !unknown.is_empty() {
            let (path, unknown) = (path.display(), some_of(&unknown, 8));
            console::note(format!("warning: these lines of {path} name no run or check: {unknown}"));
        }
        for step in steps {
            let is_named = patterns.iter().any(|it| names_a_run(it, step));
            step.plan.expected_failures = if is_named { vec!["*".into()] } else { patterns.clone() };
        }
        Ok(())
    }
}

fn nothing_is_left() -> Problem {
    Problem::usage("--only and --skip leave nothing to run")
}
