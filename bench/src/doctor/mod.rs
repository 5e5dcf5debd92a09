//! What is wrong with this host, or with the path to another, and what to do about it.

mod host;
mod path;

use serde::{Deserialize, Serialize};

pub use self::{host::Machine, path::examine_path};
use crate::{
    Failure,
    report::{SCHEMA, Status, Verdict},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    /// The port or device that it is about.
    pub subject: Option<String>,
    pub status: Status,
    pub detail: String,
    /// The remedy. A finding that passes and still has one is a warning.
    pub hint: Option<String>,
}

impl Finding {
    fn new(name: &str, status: Status, detail: impl Into<String>, hint: Option<String>) -> Self {
        Self { name: name.into(), subject: None, status, detail: detail.into(), hint }
    }

    fn pass(name: &str, detail: impl Into<String>) -> Self {
        Self::new(name, Status::Pass, detail, None)
    }

    fn skip(name: &str, reason: impl Into<String>) -> Self {
        Self::new(name, Status::Skip, reason, None)
    }

    fn warn(name: &str, detail: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(name, Status::Pass, detail, Some(hint.into()))
    }

    fn fail(name: &str, detail: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(name, Status::Fail, detail, Some(hint.into()))
    }

    fn about(self, subject: impl ToString) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }

    pub fn is_warning(&self) -> bool {
        self.status == Status::Pass && self.hint.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub schema: u32,
    pub test: String,
    pub verdict: Verdict,
    pub checks: Vec<Finding>,
    /// The checks that passed with a remedy.
    pub warnings: Vec<Finding>,
    /// What stopped the examination of a path.
    pub error: Option<Failure>,
}

impl Diagnosis {
    pub fn new(checks: Vec<Finding>) -> Self {
        let verdict =
            if checks.iter().any(|it| it.status == Status::Fail) { Verdict::Fail } else { Verdict::Pass };
        let warnings = checks.iter().filter(|it| it.is_warning()).cloned().collect();
        Self { schema: SCHEMA, test: "doctor".into(), verdict, checks, warnings, error: None }
    }
}
