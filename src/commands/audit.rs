//! `rbench audit`.

use std::{ffi::OsString, process::Command};

use rbench_bench::audit::Survey;

use crate::{
    console,
    exit::{self, Outcome},
    render,
};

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
    let printed = console::print(if as_json { console::json(&survey) } else { render::audit::text(&survey) });
    Ok(exit::after(survey.verdict.exit_status(), [printed]))
}
