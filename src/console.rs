//! Standard output and error, and the signals that ask to stop. Nothing here panics on a closed pipe.

use std::{
    fmt::Display,
    io::{self, Write},
};

use rbench_bench::Interrupt;
use serde::Serialize;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::exit::Problem;

/// Names and messages may come from a peer or a file. They must not be able to steer the terminal,
/// turn the text round, or break an XML file.
pub fn harmless(text: impl Display) -> String {
    let is_unfit = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.to_string().replace(is_unfit, "\u{fffd}")
}

/// JSON has escapes of its own, and must reach its reader unchanged.
pub fn print_json(json: &str) -> Result<(), Problem> {
    ignoring_a_closed_pipe(writeln!(io::stdout().lock(), "{json}"))
}

pub fn write_line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", harmless(text))
}

/// Prints a result. A reader that has gone, as `head` does, is no error.
pub fn print(text: impl Display) -> Result<(), Problem> {
    ignoring_a_closed_pipe(write_line(text))
}

fn ignoring_a_closed_pipe(written: io::Result<()>) -> Result<(), Problem> {
    match written {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Problem::unavailable(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("results hold only what JSON can say")
}

/// Progress, notices and errors.
pub fn note(text: impl Display) {
    // There is nowhere left to complain to.
    let _ = writeln!(io::stderr().lock(), "{}", harmless(text));
}

/// An [`Interrupt`] that SIGINT and SIGTERM raise.
pub fn interrupt_on_signals() -> Result<Interrupt, Problem> {
    let interrupt = Interrupt::new()?;
    let raised = interrupt.clone();
    Signals::new([SIGINT, SIGTERM])
        .and_then(|mut signals| {
            std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| raised.raise()))
        })
        .map_err(|cause| {
            Problem::unavailable(format!(
                "cannot watch for signals: {cause}; check `ulimit -n` and `ulimit -u`"
            ))
        })?;
    Ok(interrupt)
}

/// For a result that may have a million rows.
pub fn compact_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("results hold only what JSON can say")
}
