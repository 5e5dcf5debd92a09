//! All that one side has found out. It is filled in as the run goes, so a late failure loses nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Failure,
    measure::{Label, Tally},
    report::{Host, PortReuse, Probe},
    workloads::churn::ChurnTally,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub host: Host,
    /// By the number of the point.
    pub points: BTreeMap<usize, PointFindings>,
    pub churn: Option<ChurnTally>,
    pub port: Option<PortReuse>,
    pub probes: Vec<Probe>,
    pub failure: Option<Failure>,
    pub was_interrupted: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PointFindings {
    pub measured: Option<(Label, Tally)>,
    pub load: Option<(Label, Tally)>,
}

/// What a worker's figures count as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Measured,
    /// Traffic beside the measurement.
    Load,
}

impl Findings {
    pub fn add(&mut self, point: usize, role: Role, label: Label, tally: Tally) {
        let point = self.points.entry(point).or_default();
        let slot = if role == Role::Measured { &mut point.measured } else { &mut point.load };
        let earlier = slot.take().map(|(_, earlier)| earlier).unwrap_or_default();
        *slot = Some((label, earlier.merged(tally)));
    }
}
