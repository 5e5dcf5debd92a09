//! perftest's front: its names, flags and columns, translated into plans and back from reports.

mod flags;
mod output;
mod plan;

use std::{ffi::OsString, path::Path, sync::Mutex};

use clap::{Args, FromArgMatches};
use rbench_bench::{
    Interrupt, Plan, Report,
    client::{Client, Target},
    report::Verdict,
    server::{Config, ControlPort, Server, Visit},
};
use rbench_transports::{Cause, Op, host::Inventory};

use self::{flags::Flags, output::Printer};
use crate::{
    args::Secret,
    console,
    exit::{Outcome, Problem},
};

#[derive(Clone, Copy, Debug)]
pub struct Tool {
    name: &'static str,
    op: Op,
    is_latency: bool,
}

impl Tool {
    pub const ALL: [Self; 8] = [
        Self { name: "ib_send_bw", op: Op::Send, is_latency: false },
        Self { name: "ib_send_lat", op: Op::Send, is_latency: true },
        Self { name: "ib_write_bw", op: Op::Write, is_latency: false },
        Self { name: "ib_write_lat", op: Op::Write, is_latency: true },
        Self { name: "ib_read_bw", op: Op::Read, is_latency: false },
        Self { name: "ib_read_lat", op: Op::Read, is_latency: true },
        Self { name: "ib_atomic_bw", op: Op::FetchAdd, is_latency: false },
        Self { name: "ib_atomic_lat", op: Op::FetchAdd, is_latency: true },
    ];

    /// By a link of its name, or as rbench's first argument. The arguments start with that name.
    pub fn called_in(arguments: &[OsString]) -> Option<(Self, &[OsString])> {
        (0..2).find_map(|at| {
            let name = Path::new(arguments.get(at)?).file_name()?;
            Some((Self::ALL.into_iter().find(|tool| name == tool.name)?, &arguments[at..]))
        })
    }

    pub fn command(self) -> clap::Command {
        let (name, what) = (self.name, if self.is_latency { "latency" } else { "bandwidth" });
        Flags::augment_args(clap::Command::new(name))
            .about(format!("The {what} of {}, with perftest's flags and columns", self.op))
            .version(rbench_bench::VERSION)
            // As getopt does, take a prefix of a long flag, and the last of a repeated one.
            .infer_long_args(true)
            .args_override_self(true)
            .after_help(format!(
                "Both hosts must run rbench: it does not speak perftest's wire protocol. Flags that are not listed here are refused.\n\n\
                 Example:\n  rbench {name} -d mlx5_0          on one host, and then on the other:\n  rbench {name} -d mlx5_0 HOST"
            ))
    }
}

pub fn run(tool: Tool, arguments: &[OsString]) -> Outcome {
    // So that -V prints what scripts look for.
    let command = tool.command().display_name("Version:");
    let flags = Flags::from_arg_matches(&command.get_matches_from(arguments)).map_err(Problem::usage)?;
    let inventory = Inventory::of_this_host();
    let plan = flags.plan(tool, &inventory)?;
    let (token, interrupt) = (Secret::default().token()?, console::interrupt_on_signals()?);
    let mut printer = Printer::new(&flags)?;
    let Some(name) = flags.host.clone() else {
        flags.check_device(&inventory)?;
        let config = Config { token, once: !flags.run_infinitely, ..Config::default() };
        return serve(&flags, &plan, config, interrupt, printer);
    };
    let client = Client::new(Target::Host { name, port: flags.port }, token, interrupt);
    loop {
        let status = printer.print(&client.run(&plan, &mut |_| {}));
        if status != 0 || !flags.run_infinitely {
            return Ok(status);
        }
    }
}

fn serve(flags: &Flags, plan: &Plan, config: Config, interrupt: Interrupt, printer: Printer<'_>) -> Outcome {
    let port = ControlPort::bind(None, flags.port)?;
    printer.announce_waiting()?;
    let server =
        Server::new(config, interrupt.clone()).confined_to(plan.path.device.clone(), plan.path.gid_index);
    let state = Mutex::new((printer, Verdict::Interrupted.exit_status()));
    server.serve(port, &|peer, visit| {
        let Ok(mut state) = state.lock() else { return };
        let (printer, status) = &mut *state;
        match visit {
            Visit::Served(report) => {
                note_differences(plan, &report);
                *status = printer.print(&report);
                if *status != 0 {
                    interrupt.raise();
                }
            }
            // A script that started real perftest on the other host would otherwise wait here for ever.
            Visit::Refused(failure) if failure.cause == Some(Cause::Perftest) => {
                console::note(crate::render::report::failure(&failure));
                *status = Verdict::Error.exit_status();
                interrupt.raise();
            }
            Visit::Refused(failure) => console::note(format!("{peer}: refused: {}", failure.message)),
        }
    });
    Ok(state.into_inner().map_or(1, |(_, status)| status))
}

/// The client sends the whole plan, so this end's flags may not be what ran.
fn note_differences(own: &Plan, report: &Report) {
    // Each end names its own port, and the way of connecting follows from both.
    let is_own = |key: &str| ["device", "gid_index", "connect"].contains(&key);
    let ran = report.plan.settings();
    let differing =
        own.settings().into_iter().filter(|(key, value)| !is_own(key) && ran.get(key) != Some(value));
    let differing: Vec<_> = differing.map(|(key, value)| format!("{key} {value}")).collect();
    if !differing.is_empty() {
        console::note(format!(
            "note: the client's flags decide, so this end's were not used: {}",
            differing.join(", ")
        ));
    }
}
