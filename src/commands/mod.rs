//! What each command does.

mod audit;
mod doctor;
mod histogram_log;
mod rping;
mod server;
mod test;

use rbench_transports::host::Inventory;

use crate::{args::Command, console, exit::Outcome, render};

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Server(args) => server::serve(&args),
        Command::Ping(args) => test::run(args.order()?),
        Command::Latency(args) => test::run(args.order()?),
        Command::Bandwidth(args) => test::run(args.order()?),
        Command::Churn(args) => test::run(args.order()?),
        Command::Lifecycle(args) => test::run(args.order()?),
        Command::Transaction(args) => test::run(args.order()?),
        Command::Rping(args) => rping::run(args),
        Command::Audit { json, command } => audit::run(json, &command),
        Command::Doctor { path, output } => doctor::run(&path, &output),
        Command::Devices { json } => {
            let inventory = Inventory::of_this_host();
            console::print(if json {
                console::json(&render::devices::document(&inventory))
            } else {
                render::devices::text(&inventory)
            })?;
            Ok(0)
        }
        Command::ServeStdin => server::serve_stdin(),
        Command::HoldPort => server::hold_port(),
    }
}
