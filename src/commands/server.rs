//! The standing server, and the hidden commands that rbench starts itself with.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::{AtomicU8, Ordering},
};

use rbench_bench::server::{Config, ControlPort, Limits, Server, Visit};

use crate::{
    args::{ServerArgs, this_program},
    console,
    exit::{Outcome, Problem},
    render,
};

pub fn serve(args: &ServerArgs) -> Outcome {
    let config = Config {
        token: args.secret.token()?,
        limits: args.limits(),
        once: args.once,
        program: this_program().ok(),
    };
    let (interrupt, port) =
        (console::interrupt_on_signals()?, ControlPort::bind(args.bind, args.control_port)?);
    console::note(format!("rbench {} is listening on {}", rbench_bench::VERSION, port.address()));
    console::note(match config.token {
        Some(_) => "only clients that hold the token get in",
        None => "there is no token, so it is open to anyone who can reach it; see --token-file",
    });
    let status =
        AtomicU8::new(if args.once { rbench_bench::report::Verdict::Interrupted.exit_status() } else { 0 });
    Server::new(config, interrupt).serve(port, &|peer, visit| match visit {
        Visit::Served(report) => {
            console::note(format!("{peer}: {}", render::report::line(&report)));
            if args.once {
                status.store(report.verdict.exit_status(), Ordering::Relaxed);
            }
        }
        Visit::Refused(failure) => console::note(format!("{peer}: refused: {}", failure.message)),
    });
    Ok(status.into_inner())
}

fn parent() -> Result<OwnedFd, Problem> {
    io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map_err(|cause| Problem::unavailable(format!("cannot use standard input: {cause}")))
}

/// It prints nothing: its client reports for both.
pub fn serve_stdin() -> Outcome {
    let config =
        Config { program: this_program().ok(), limits: Limits::of_the_host_only(), ..Config::default() };
    Server::new(config, console::interrupt_on_signals()?).serve_socket(parent()?)?;
    Ok(0)
}

pub fn hold_port() -> Outcome {
    rbench_bench::server::hold_port(parent()?)?;
    Ok(0)
}
