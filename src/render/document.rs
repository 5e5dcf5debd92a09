//! Every kind of result, in every format.

use rbench_bench::{
    Report, compare::Comparison, doctor::Diagnosis, mesh::Mesh, qualify::Qualification, report::Verdict,
    saved::Saved,
};

use super::{comparison, csv, doctor, html, junit, mesh, qualification, report};
use crate::console;

pub trait Document {
    fn verdict(&self) -> Verdict;
    fn text(&self, is_verbose: bool) -> String;
    fn json(&self) -> String;
    fn csv(&self) -> String;
    fn junit(&self) -> String;
    fn html(&self) -> String;
}

pub fn document(saved: &Saved) -> &dyn Document {
    match saved {
        Saved::Run(it) => &**it,
        Saved::Qualification(it) => &**it,
        Saved::Diagnosis(it) => &**it,
        Saved::Comparison(it) => &**it,
        Saved::Mesh(it) => &**it,
    }
}

/// Each format's module has a function called `$kind` for the type.
macro_rules! document {
    ($result:ty, $kind:ident, $json:path) => {
        impl Document for $result {
            fn verdict(&self) -> Verdict {
                self.verdict
            }

            fn text(&self, is_verbose: bool) -> String {
                $kind::text(self, is_verbose)
            }

            fn json(&self) -> String {
                $json(self)
            }

            fn csv(&self) -> String {
                csv::$kind(self)
            }

            fn junit(&self) -> String {
                junit::$kind(self)
            }

            fn html(&self) -> String {
                html::$kind(self)
            }
        }
    };
}

document!(Report, report, console::json);
document!(Qualification, qualification, console::json);
document!(Diagnosis, doctor, console::json);
document!(Comparison, comparison, console::json);
document!(Mesh, mesh, console::compact_json);
