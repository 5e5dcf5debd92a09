//! Runs one test, and shows and saves its report.

use std::path::Path;

use rbench_bench::{Report, Update, client::Client, report::WarningKind, units};

use super::histogram_log::HistogramLog;
use crate::{
    args::Order,
    console,
    exit::{Outcome, Problem},
    outputs::OutputFile,
    progress::Progress,
    render,
};

pub fn run(order: Order) -> Outcome {
    let Order { plan, path, output, histogram_log } = order;
    let files: Vec<_> = output.outputs.iter().map(|path| result_file(path)).collect::<Result<_, _>>()?;
    let mut log = histogram_log.as_deref().map(HistogramLog::create).transpose()?;
    let client = Client::new(path.target()?, path.secret.token()?, console::interrupt_on_signals()?);
    let (mut progress, shows_rounds) =
        (Progress::new(), matches!(&plan.test, rbench_bench::plan::Test::Ping(ping) if ping.verbose));
    let report = client.run(&plan, &mut |update| match update {
        Update::Progress { .. } if shows_rounds => {}
        Update::Progress { label, fraction } => progress.show(label, fraction),
        Update::Interval { tag, start, end, histogram } => {
            log.iter_mut().for_each(|log| log.add(&tag, start, end, &histogram))
        }
        Update::Ping { round, bytes, nanos, is_intact } => {
            let state = if is_intact { "verified" } else { "CORRUPT" };
            let line = format!("round {round}: {bytes} bytes {state}, {}", units::nanos(nanos as f64));
            if output.json {
                console::note(line);
            } else if console::write_line(line).is_err() {
                // Nobody is reading any more.
                client.interrupt.raise();
            }
        }
    });
    drop(progress);
    // Everything is tried, so that one full disk does not lose the result everywhere.
    let document = console::json(&report) + "\n";
    let mut outcomes: Vec<_> = files.iter().map(|file| file.save(document.as_bytes())).collect();
    outcomes.extend(log.map(HistogramLog::finish));
    outcomes.push(show(&report, output.json, output.verbose));
    let troubles: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(Problem::report).collect();
    Ok([report.verdict.exit_status()].into_iter().chain(troubles).find(|status| *status != 0).unwrap_or(0))
}

fn result_file(path: &Path) -> Result<OutputFile, Problem> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Err(Problem::usage(format!(
            "cannot tell the format of {}: its name must end in .json",
            path.display()
        )));
    }
    OutputFile::check(path)
}

fn show(report: &Report, as_json: bool, is_verbose: bool) -> Result<(), Problem> {
    let printed = console::print(if as_json {
        console::json(report)
    } else {
        render::report::text(report, is_verbose)
    });
    if as_json {
        let notices = report.warnings.iter().filter(|warning| warning.kind == WarningKind::NoRdmaDevice);
        notices.for_each(|notice| console::note(format!("note: {}", notice.message)));
    }
    report.error.iter().for_each(|error| console::note(render::report::failure(error)));
    printed
}
