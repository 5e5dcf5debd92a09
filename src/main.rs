//! The command line of rbench: arguments become a plan, and a report becomes text.

mod args;
mod commands;
mod console;
mod exit;
mod outputs;
mod progress;
mod render;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let command = args::Cli::parse().command;
    rbench_transports::host::limits::raise();
    commands::run(command).unwrap_or_else(exit::Problem::report).into()
}
