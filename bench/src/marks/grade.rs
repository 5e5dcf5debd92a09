//! One mark held against one report.

use std::collections::BTreeSet;

use rbench_transports::Fabric;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Figure, Limit, Mark, Metric};
use crate::{
    Report,
    measure::median,
    report::{Check, Status},
};

/// A check's detail names at most this many misses.
const NAMED: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Grade {
    #[serde(flatten)]
    pub mark: Mark,
    /// The run's transport, where the mark is only for others.
    pub not_for: Option<Fabric>,
    pub readings: Vec<Reading>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    /// A point, a side, or `connections`.
    pub subject: String,
    pub measured: Option<f64>,
    /// What the mark comes to here.
    pub limit: Option<f64>,
    /// Why either is missing.
    pub gap: Option<String>,
}

impl Grade {
    pub(crate) fn new(mark: &Mark, report: &Report, baseline: &[Report]) -> Self {
        let transports = &mark.scope.transports;
        let not_for = report.transport().filter(|it| !transports.is_empty() && !transports.contains(it));
        let is_covered = |figure: &Figure<'_>| {
            not_for.is_none() && mark.scope.covers(figure.point.map(|point| (point.op.as_str(), point.size)))
        };
        let read = |figure: Figure<'_>| {
            let limit = limit(mark, &figure, report, baseline);
            let gap = figure.value.clone().and(limit.clone()).err();
            Reading { subject: figure.subject, measured: figure.value.ok(), limit: limit.ok(), gap }
        };
        let readings = mark.metric.read(report).into_iter().filter(is_covered).map(read).collect();
        Self { mark: mark.clone(), not_for, readings }
    }

    /// How far a reading is on the good side of its limit, as a share of that.
    fn margin(&self, reading: &Reading) -> f64 {
        let Some((measured, limit)) = reading.measured.zip(reading.limit) else { return f64::NEG_INFINITY };
        let above = (measured - limit) / limit.max(1e-9);
        if self.mark.metric.is_better_high() { above } else { -above }
    }

    pub fn is_met_by(&self, reading: &Reading) -> bool {
        self.margin(reading) >= 0.0
    }

    /// What could not be measured has not passed.
    pub(crate) fn check(&self, is_interrupted: bool) -> Check {
        let (name, demand) = (self.mark.metric.mark_name(), self.mark.demand());
        let mut readings: Vec<_> = self.readings.iter().collect();
        readings.sort_by(|a, b| self.margin(a).total_cmp(&self.margin(b)));
        let misses: Vec<_> =
            readings.iter().filter(|it| !self.is_met_by(it)).map(|it| self.describe(it)).collect();
        let (status, finding) = match (self.not_for, readings.first()) {
            (Some(transport), _) => (Status::Skip, format!("not a mark for {transport}")),
            _ if is_interrupted => (Status::Skip, "interrupted".into()),
            (_, None) => (Status::Fail, "not measured, as the run gave no such figure".into()),
            (_, Some(only)) if misses.is_empty() && readings.len() == 1 => {
                (Status::Pass, self.describe(only))
            }
            (_, Some(closest)) if misses.is_empty() => {
                (Status::Pass, format!("the closest of {}, {}", readings.len(), self.describe(closest)))
            }
            _ if misses.len() > NAMED => {
                (Status::Fail, format!("{}; and {} more", misses[..NAMED].join("; "), misses.len() - NAMED))
            }
            _ => (Status::Fail, misses.join("; ")),
        };
        Check::new(name, status, format!("wanted {demand}: {finding}"))
    }

    fn describe(&self, Reading { subject, measured, limit, gap }: &Reading) -> String {
        let show = |value: &f64| self.mark.metric.show(*value);
        match (measured, limit, self.mark.limit) {
            (Some(measured), Some(_), Limit::Absolute(_)) => format!("{subject} had {}", show(measured)),
            (Some(measured), Some(limit), _) => {
                format!("{subject} had {} against {}", show(measured), show(limit))
            }
            _ => format!("{subject} was not measured, as {}", gap.as_deref().unwrap_or("it has no figure")),
        }
    }
}

fn limit(mark: &Mark, figure: &Figure<'_>, report: &Report, baseline: &[Report]) -> Result<f64, String> {
    let transport = report.transport().map_or("this path", Fabric::name);
    match mark.limit {
        Limit::Absolute(limit) => Ok(limit),
        Limit::LinkShare(share) => {
            let rate = report.link_rate_gbit().ok_or_else(|| format!("{transport} states no link rate"))?;
            Ok(share * rate * figure.point.map_or(1, |point| point.directions.len().max(1)) as f64)
        }
        Limit::BaselineShare(share) => {
            let mut found = counterparts(baseline, report, &mark.metric, &figure.subject);
            found.retain(|(run, _)| run.transport() == report.transport());
            let values = found.into_iter().map(|(_, value)| value);
            median(values)
                .map(|value| share * value)
                .ok_or_else(|| format!("the baseline has no such run over {transport}"))
        }
    }
}

/// The same figure in other runs, one value for each repeat. They are the runs of the same title
/// or, where one of the two is a test run by itself, the only ones of that test to have the figure.
pub(crate) fn counterparts<'a>(
    others: &'a [Report],
    run: &Report,
    metric: &Metric,
    subject: &str,
) -> Vec<(&'a Report, f64)> {
    let is_namesake = |other: &Report| other.title() == run.title();
    let has_namesake = others.iter().any(is_namesake);
    let is_candidate = |other: &&Report| {
        let is_like =
            if has_namesake { is_namesake(other) } else { other.name.is_none() || run.name.is_none() };
        is_like && other.test == run.test && other.error.is_none()
    };
    let value = |other: &'a Report| {
        Some((other, metric.read(other).into_iter().find(|figure| figure.subject == subject)?.value.ok()?))
    };
    let found: Vec<_> = others.iter().filter(is_candidate).filter_map(value).collect();
    let titles: BTreeSet<_> = found.iter().map(|(other, _)| other.title()).collect();
    if titles.len() == 1 { found } else { Vec::new() }
}
