//! `rbench audit`.

use std::{ffi::OsString, process::Command};

use rbench_bench::audit::Survey;

use crate::{console, exit::Outcome, outputs::Results, render};

pub fn run(as_json: bool, command_line: &[OsString]) -> Outcome {
    let survey = match command_line.split_first() {
        None => Survey::of_this_host(),
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            if as_json {
                command.stdout(std::io::stderr());
            }
            Survey::around(command.args(arguments), &console::interrupt_on_signals()?)?
        }
    };
    Ok(Results::new(as_json, &[])?.deliver(&survey, survey.verdict, || render::audit::text(&survey)))
}
