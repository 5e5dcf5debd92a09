//! Qualifies a cluster: measures pairs of hosts in rounds, and names what is at fault.
//!
//! A [`Survey`] decides what to measure and what it means. It reaches the hosts only through a
//! [`Fleet`], which is [`Agents`] on a real cluster.

mod blame;
mod fieldwork;
mod fleet;
pub mod hosts;
mod incast;
mod inquiry;
mod rails;
mod result;
pub mod schedule;
mod standard;
mod survey;

use serde::{Deserialize, Serialize};

pub use self::{
    fleet::{AGENT_COMMAND, Agents, Launch, Launcher, agent},
    result::{
        Agent, AgentPort, Mesh, MeshPlan, Pair, Pattern, Suspect, SuspectKind, Trouble, TroubleKind, Way,
    },
    standard::Standard,
    survey::{Milestone, Survey},
};
use crate::report::Warning;

/// One direction of a pair: the client runs the steps against the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub client: usize,
    pub server: usize,
    /// On a rail, the client's port and the server's.
    pub ports: Option<(String, String)>,
    /// Only this one of the steps.
    pub step: Option<usize>,
}

/// All that is kept of a job's reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// The highest.
    pub gbit_per_second: Option<f64>,
    /// The lowest.
    pub latency_p50_ns: Option<u64>,
    /// The gravest.
    pub trouble: Option<Trouble>,
    pub warnings: Vec<Warning>,
    /// The transport, and the client's port.
    pub path: Option<String>,
}

impl Measurement {
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        let troubles = [other.trouble, self.trouble].into_iter().flatten();
        Self {
            gbit_per_second: self.gbit_per_second.into_iter().chain(other.gbit_per_second).reduce(f64::max),
            latency_p50_ns: self.latency_p50_ns.into_iter().chain(other.latency_p50_ns).min(),
            path: self.path.or(other.path),
            trouble: troubles.max_by_key(|trouble| trouble.kind),
            warnings: Warning::first_of_each_kind(self.warnings.iter().chain(&other.warnings)),
        }
    }
}

pub trait Fleet {
    /// One for each host, as they now stand.
    fn agents(&self) -> &[Agent];

    /// Runs the jobs at the same time, and gives their measurements in order. No host is the client of two.
    fn run(&mut self, jobs: &[Job]) -> Result<Vec<Measurement>, Interrupted>;
}

#[derive(Clone, Copy, Debug)]
pub struct Interrupted;
