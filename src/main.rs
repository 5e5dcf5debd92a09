//! The command line of rbench: arguments become a plan, and a report becomes text.

mod args;
mod commands;
mod console;
mod exit;
mod inputs;
mod outputs;
mod perftest;
mod profile;
mod progress;
mod render;
mod spelling;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    rbench_transports::host::limits::raise();
    let arguments: Vec<_> = std::env::args_os().collect();
    let outcome = match perftest::Tool::called_in(&arguments) {
        Some((tool, arguments)) => perftest::run(tool, arguments),
        None => commands::run(args::Cli::parse_from(arguments).command),
    };
    outcome.unwrap_or_else(exit::Problem::report).into()
}
