//! A report in perftest's columns and units.

use std::path::Path;

use rbench_bench::{
    Report,
    plan::{Amount, Test},
    report::{Latency, Point, WarningKind},
};
use rbench_transports::{ConnectMode, Fabric, Op};
use serde_json::{Value, json};

use super::{
    flags::{Flags, OnlyFigure},
    plan::in_perftest_s_words,
};
use crate::{
    console,
    exit::{self, Problem},
    outputs::OutputFile,
    render,
};

const RULE: &str = "---------------------------------------------------------------------------------------";
const JSON_FILE: &str = "perftest_out.json";

struct Column {
    heading: String,
    /// In the JSON file.
    key: &'static str,
    value: f64,
    decimals: usize,
}

impl Column {
    fn text(&self) -> String {
        format!("{:.*}", self.decimals, self.value)
    }
}

pub struct Printer<'a> {
    flags: &'a Flags,
    json_file: Option<OutputFile>,
    has_heading: bool,
}

impl<'a> Printer<'a> {
    pub fn new(flags: &'a Flags) -> Result<Self, Problem> {
        let json_file = flags.out_json.then(|| OutputFile::check(Path::new(JSON_FILE))).transpose()?;
        Ok(Self { flags, json_file, has_heading: false })
    }

    /// Scripts wait for these words.
    pub fn announce_waiting(&self) -> Result<(), Problem> {
        let stars = "*".repeat(36);
        let banner = format!("\n{stars}\n* Waiting for client to connect... *\n{stars}");
        if self.flags.only.is_some() { Ok(()) } else { console::print(banner) }
    }

    /// Returns the exit status.
    pub fn print(&mut self, report: &Report) -> u8 {
        let rows: Vec<_> = report.points.iter().map(|point| self.columns(report, point)).collect();
        // Intervals as short as a peak's are never steady.
        let muted = [
            Some(WarningKind::UnsteadyRate),
            self.flags.ignores_governor.then_some(WarningKind::PowerSaving),
        ];
        let warnings =
            report.warnings.iter().filter(|it| !self.has_heading && !muted.contains(&Some(it.kind)));
        warnings.for_each(|warning| console::note(format!("warning: {}", warning.message)));
        let mut status = report.verdict.exit_status();
        if !rows.is_empty() {
            let printed = match console::write_line(self.text(report, &rows)) {
                // Nobody is reading any more, which must end an endless run.
                Err(cause) if self.flags.run_infinitely || cause.kind() != std::io::ErrorKind::BrokenPipe => {
                    Err(Problem::unavailable(format!("cannot write to standard output: {cause}")))
                }
                _ => Ok(()),
            };
            let saved =
                self.json_file.as_ref().map_or(Ok(()), |file| file.save(document(report, &rows).as_bytes()));
            status = exit::after(status, [printed, saved]);
            self.has_heading = true;
        }
        let failure = report
            .error
            .as_ref()
            .map(render::report::failure)
            .or(report.trouble().map(|it| format!("error: {it}")));
        failure.into_iter().for_each(|failure| console::note(in_perftest_s_words(&failure)));
        status
    }

    fn text(&self, report: &Report, rows: &[Vec<Column>]) -> String {
        if let Some(only) = self.flags.only {
            let key = match only {
                OnlyFigure::Bandwidth => "BW_average",
                OnlyFigure::MessageRate => "MsgRate",
                OnlyFigure::Latency => "t_avg",
            };
            let figures = rows.iter().flatten().filter(|column| column.key == key);
            return figures.map(|column| format!("{:.6}", column.value)).collect::<Vec<_>>().join("\n");
        }
        let line = |row: &[Column], cell: &dyn Fn(&Column) -> String| {
            let cells = row
                .iter()
                .map(|column| format!(" {:<width$}", cell(column), width = column.heading.len().max(7) + 2));
            cells.collect::<String>().trim_end().to_owned()
        };
        let mut lines = Vec::new();
        if !self.has_heading {
            lines.extend([RULE.into(), format!("{:20}{}", "", title(report))]);
            lines.extend(settings(report).into_iter().map(|(name, value)| format!(" {name:<16}: {value}")));
            lines.extend([RULE.into(), line(&rows[0], &|column| column.heading.clone())]);
        }
        lines.extend(rows.iter().map(|row| line(row, &Column::text)));
        lines.extend((!self.flags.run_infinitely).then(|| RULE.into()));
        lines.join("\n")
    }

    fn columns(&self, report: &Report, point: &Point) -> Vec<Column> {
        let column =
            |heading: &str, key, value, decimals| Column { heading: heading.into(), key, value, decimals };
        let micros =
            |heading: &str, key, nanos: f64| column(&format!("{heading}[usec]"), key, nanos / 1e3, 2);
        let iterations = (point.operations / point.directions.len().max(1) as u64) as f64;
        let mut columns = vec![
            column("#bytes", "MsgSize", point.size as f64, 0),
            column("#iterations", "n_iterations", iterations, 0),
        ];
        let rate = point.ops_per_second.unwrap_or(0.0);
        let is_timed = report.plan.transfer().is_some_and(|it| matches!(it.amount, Amount::Seconds(_)));
        match point.latency_ns {
            Some(Latency { mean, .. }) if is_timed => columns
                .extend([micros("t_avg", "t_avg", mean), column("tps average", "tps_average", rate, 2)]),
            Some(Latency { min, max, p50, mean, stddev, p99, p99_9, .. }) => columns.extend([
                micros("t_min", "t_min", min as f64),
                micros("t_max", "t_max", max as f64),
                micros("t_typical", "t_typical", p50 as f64),
                micros("t_avg", "t_avg", mean),
                micros("t_stdev", "t_stdev", stddev),
                micros("99% percentile", "percentile_99", p99 as f64),
                micros("99.9% percentile", "percentile_99.9", p99_9 as f64),
            ]),
            None => {
                // perftest's MB is 2^20 bytes.
                let (unit, per_byte) =
                    if self.flags.in_gbits { ("Gb/sec", 8e-9) } else { ("MB/sec", 1.0 / f64::from(1 << 20)) };
                let peak = point.intervals.iter().map(|it| it.ops_per_second).fold(rate, f64::max);
                let bandwidth = |heading, key, rate: f64| {
                    column(&format!("BW {heading}[{unit}]"), key, rate * point.size as f64 * per_byte, 2)
                };
                columns.extend([
                    bandwidth("peak", "BW_peak", peak),
                    bandwidth("average", "BW_average", rate),
                    column("MsgRate[Mpps]", "MsgRate", rate / 1e6, 6),
                ]);
            }
        }
        columns
    }
}

fn title(report: &Report) -> String {
    let transfer = report.plan.transfer();
    let op = match transfer.and_then(|it| it.ops.first()) {
        Some(Op::Write | Op::WriteImm) => "RDMA_Write",
        Some(Op::Read) => "RDMA_Read",
        Some(Op::FetchAdd | Op::CompareSwap) => "Atomic FETCH_AND_ADD",
        _ => "Send",
    };
    let both = if transfer.is_some_and(|it| it.bidirectional) { " Bidirectional" } else { "" };
    format!(
        "{op}{both} {} Test",
        if matches!(report.plan.test, Test::Bandwidth(_)) { "BW" } else { "Latency" }
    )
}

/// As read back from the client's connection.
fn settings(report: &Report) -> Vec<(&'static str, String)> {
    let (link, transfer) =
        (report.client.as_ref().and_then(|host| host.link.as_ref()), report.plan.transfer());
    let (shape, switch) = (report.points.first().and_then(|point| point.shape), |is_on| {
        if is_on { "ON" } else { "OFF" }.to_owned()
    });
    let settings = [
        ("Engine", Some(format!("rbench {}", report.rbench))),
        ("Device", link.and_then(|link| link.device.clone())),
        ("Number of qps", transfer.map(|it| it.qps.to_string())),
        ("Transport type", link.map(|link| if link.transport == Fabric::Iwarp { "IW" } else { "IB" }.into())),
        ("Connection type", transfer.map(|it| it.qp_type.name().to_uppercase())),
        ("Using SRQ", transfer.map(|it| switch(it.srq))),
        ("PCIe relax order", link.and_then(|link| link.relaxed_ordering).map(switch)),
        ("ibv_wr* API", link.map(|link| switch(link.fast_paths.iter().any(|path| path == "ibv_wr")))),
        ("TOS", report.plan.tuning.traffic_class.map(|class| class.to_string())),
        ("SL", report.plan.tuning.service_level.map(|level| level.to_string())),
        ("PKey index", report.plan.tuning.pkey_index.map(|index| index.to_string())),
        ("TX depth", shape.map(|shape| shape.depth.to_string())),
        ("CQ Moderation", shape.map(|shape| shape.batch.to_string())),
        ("Mtu", link.and_then(|link| link.mtu).map(|mtu| format!("{mtu}[B]"))),
        ("Link type", link.map(|link| if link.transport == Fabric::Ib { "IB" } else { "Ethernet" }.into())),
        ("GID index", link.and_then(|link| link.gid_index).map(|index| index.to_string())),
        ("Max inline data", shape.map(|shape| format!("{}[B]", shape.inline))),
        ("rdma_cm QPs", link.map(|link| switch(link.connect == ConnectMode::Cm))),
    ];
    settings.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// `results` is the last row, and `all_results` has each size of a sweep.
fn document(report: &Report, rows: &[Vec<Column>]) -> String {
    let typed =
        |text: String| serde_json::from_str(text.trim_end_matches("[B]")).unwrap_or(Value::String(text));
    let object = |row: &Vec<Column>| Value::from_iter(row.iter().map(|it| (it.key, typed(it.text()))));
    let settings = settings(report).into_iter().map(|(name, value)| (name.replace(' ', "_"), typed(value)));
    let test_info =
        Value::from_iter(settings.chain([("test".into(), title(report).replace(' ', "_").into())]));
    let rows: Vec<_> = rows.iter().map(object).collect();
    console::json(&json!({ "test_info": test_info, "results": rows.last(), "all_results": rows })) + "\n"
}
