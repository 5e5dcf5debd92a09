//! Runs one test, and shows and saves its report.

use rbench_bench::{Update, client::Client, report::WarningKind, units};

use super::histogram_log::HistogramLog;
use crate::{
    args::Order,
    console,
    exit::{Outcome, Problem},
    outputs::Results,
    progress::Progress,
    render,
};

pub fn run(order: Order) -> Outcome {
    let Order { plan, path, output, histogram_log } = order;
    let results = Results::new(output.json, &output.outputs)?;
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
    let status = results.deliver(&report, report.verdict, || render::report::text(&report, output.verbose));
    let notices =
        report.warnings.iter().filter(|warning| output.json && warning.kind == WarningKind::NoRdmaDevice);
    notices.for_each(|notice| console::note(format!("note: {}", notice.message)));
    report.error.iter().for_each(|error| console::note(render::report::failure(error)));
    let log_status = log.map_or(Ok(()), HistogramLog::finish).map_or_else(Problem::report, |()| 0);
    Ok(if status == 0 { log_status } else { status })
}
