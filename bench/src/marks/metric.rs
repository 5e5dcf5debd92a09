//! The figures that marks and comparisons go by, and where a report has them.

use rbench_transports::host::counters::{self, Trouble};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Plan, Report, Side,
    plan::Test,
    report::{Host, Latency, Point, Stage},
    units,
};

const COUNTER_CLASSES: [(&str, Trouble); 3] =
    [("errors", Trouble::Error), ("retransmits", Trouble::Retransmit), ("congestion", Trouble::Congestion)];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    Bandwidth,
    /// Operations or connections a second.
    Rate,
    Mean,
    P50,
    P90,
    P99,
    #[serde(rename = "p99_9")]
    P99_9,
    #[serde(rename = "p99_99")]
    P99_99,
    /// The slowest sample.
    Slowest,
    Lost,
    /// How far a counter of the port moved, or all of a class: `errors`, `retransmits` or `congestion`.
    Counter(String),
}

/// One value of a metric in one report.
pub(crate) struct Figure<'a> {
    pub subject: String,
    pub point: Option<&'a Point>,
    /// Or why there is none.
    pub value: Result<f64, String>,
}

impl Metric {
    pub fn name(&self) -> &str {
        match self {
            Self::Bandwidth => "bandwidth",
            Self::Rate => "rate",
            Self::Mean => "mean",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P99_9 => "p99_9",
            Self::P99_99 => "p99_99",
            Self::Slowest => "latency",
            Self::Lost => "lost",
            Self::Counter(name) => name,
        }
    }

    /// The name of its check, such as `max_p99`.
    pub fn mark_name(&self) -> String {
        format!("{}_{}", if self.is_better_high() { "min" } else { "max" }, self.name())
    }

    pub fn is_better_high(&self) -> bool {
        matches!(self, Self::Bandwidth | Self::Rate)
    }

    pub fn show(&self, value: f64) -> String {
        match self {
            Self::Bandwidth => format!("{} Gbit/s", units::three_digits(value)),
            Self::Rate => format!("{}/s", units::quantity(value)),
            Self::Lost | Self::Counter(_) => units::count(value as u64),
            _ => units::nanos(value),
        }
    }

    pub(super) fn parse_amount(&self, text: &str) -> Result<f64, String> {
        match self {
            Self::Bandwidth => units::parse_gbit(text),
            Self::Rate => units::parse_quantity(text),
            Self::Lost | Self::Counter(_) => units::parse_count(text).map(|count| count as f64),
            _ => units::parse_nanos(text),
        }
    }

    pub(crate) fn is_measured_by(&self, plan: &Plan) -> bool {
        match (self, &plan.test) {
            (Self::Counter(_), _) => true,
            (_, Test::Lifecycle(_)) => false,
            (Self::Rate, _) => true,
            (Self::Lost, _) => plan.transfer().is_some_and(|transfer| transfer.qp_type.is_lossy()),
            (Self::Bandwidth, test) => matches!(test, Test::Bandwidth(_) | Test::Transaction(_)),
            (_, test) => !matches!(test, Test::Bandwidth(_)),
        }
    }

    pub(crate) fn read<'a>(&self, report: &'a Report) -> Vec<Figure<'a>> {
        if let Self::Counter(name) = self {
            let figure = |(side, host)| Figure {
                subject: format!("the {side}"),
                point: None,
                value: counter(name, side, host),
            };
            return report.hosts().map(figure).collect();
        }
        let points = report.points.iter().map(|point| {
            let value = match self {
                Self::Bandwidth => measured(point.gbit_per_second),
                Self::Lost => measured(point.lost_operations.map(|lost| lost as f64)),
                _ => self.of_operations(point.ops_per_second, point.latency_ns.as_ref()),
            };
            Figure { subject: point.title(), point: Some(point), value }
        });
        let connections = report.connections.iter().map(|it| Figure {
            subject: "connections".into(),
            point: None,
            value: self.of_operations(it.per_second, it.stages_ns.get(&Stage::Total)),
        });
        points.chain(connections).collect()
    }

    fn of_operations(&self, rate: Option<f64>, latency: Option<&Latency>) -> Result<f64, String> {
        let percentile =
            latency.and_then(|it| Some((it.samples, it.percentiles().find(|it| it.0 == self.name())?)));
        match (self, percentile) {
            (Self::Rate, _) => measured(rate),
            (Self::Mean, _) => measured(latency.map(|it| it.mean)),
            (Self::Slowest, _) => measured(latency.map(|it| it.max as f64)),
            (_, Some((samples, (name, _, true)))) => {
                Err(format!("{} samples are too few for a {name}; run it for longer", units::count(samples)))
            }
            (_, found) => measured(found.map(|(_, (_, value, _))| value as f64)),
        }
    }
}

fn measured(value: Option<f64>) -> Result<f64, String> {
    value.ok_or_else(|| "the run gave no such figure".into())
}

fn counter(wanted: &str, side: Side, host: &Host) -> Result<f64, String> {
    let class = COUNTER_CLASSES.iter().find(|class| class.0 == wanted).map(|class| class.1);
    let is_meant = |name: &str| class.map_or(name == wanted, |class| counters::trouble(name) == Some(class));
    let moved = host.counters.iter().flatten().filter(|counter| is_meant(counter.0));
    (moved.map(|counter| *counter.1 as f64).reduce(|all, one| all + one))
        .ok_or_else(|| format!("the {side}'s port has no counter of {wanted}"))
}
