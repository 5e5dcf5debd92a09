//! The result of a mesh.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Failure,
    qualify::Profile,
    report::{Check, Verdict, Warning},
    units::{nanos, three_digits},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mesh {
    pub schema: u32,
    pub test: String,
    pub verdict: Verdict,
    pub rbench: String,
    pub started: String,
    pub seconds: f64,
    pub profile: Option<Profile>,
    pub pattern: Pattern,
    /// The names as given. Rows refer to them by index.
    pub hosts: Vec<String>,
    /// One for each of `hosts`.
    pub agents: Vec<Agent>,
    /// One for each rail, or just one.
    pub standards: Vec<Standard>,
    pub suspects: Vec<Suspect>,
    /// The hosts to keep jobs off. A bad link condemns neither of its ends.
    pub bad_hosts: Vec<String>,
    /// How many pairs fell short once, and passed when tested again.
    pub cleared: u64,
    pub checks: Vec<Check>,
    /// The first of each kind.
    pub warnings: Vec<Warning>,
    pub error: Option<Failure>,
    /// What the pattern measured.
    pub pairs: Vec<Pair>,
    /// What was measured afterwards, to tell faults from noise.
    pub retests: Vec<Pair>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "name", rename_all = "kebab-case")]
pub enum Pattern {
    AllPairs,
    Random {
        rounds: usize,
        seed: u64,
    },
    ManyToOne {
        target: usize,
    },
    /// On each rail in turn, all pairs or so many random rounds.
    Rails {
        rounds: Option<usize>,
        seed: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Agent {
    /// What the host calls itself.
    pub host: Option<String>,
    pub kernel: Option<String>,
    pub rbench: Option<String>,
    /// The active ones.
    pub ports: Vec<AgentPort>,
    /// Why it never started or did not finish.
    pub absence: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentPort {
    pub name: String,
    pub rate_gbit: Option<f64>,
    pub driver: Option<String>,
    pub firmware: String,
}

/// Two hosts, measured one way and then the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub client: usize,
    pub server: usize,
    /// An index into `standards`.
    #[serde(default, skip_serializing_if = "is_first")]
    pub rail: usize,
    /// From the client to the server.
    pub gbit_per_second: Option<f64>,
    pub reverse_gbit_per_second: Option<f64>,
    /// The lower of the two ways' medians.
    pub latency_p50_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Box<Trouble>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverse_trouble: Option<Box<Trouble>>,
}

fn is_first(rail: &usize) -> bool {
    *rail == 0
}

impl Pair {
    /// Each way's sender, receiver, bandwidth and trouble.
    pub fn ways(&self) -> [(usize, usize, Option<f64>, Option<&Trouble>); 2] {
        [
            (self.client, self.server, self.gbit_per_second, self.trouble.as_deref()),
            (self.server, self.client, self.reverse_gbit_per_second, self.reverse_trouble.as_deref()),
        ]
    }

    pub(super) fn ends(&self) -> [usize; 2] {
        [self.client, self.server]
    }

    pub(super) fn troubles(&self) -> impl Iterator<Item = &Trouble> {
        self.trouble.iter().chain(&self.reverse_trouble).map(|trouble| &**trouble)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub detail: String,
}

/// In rising order of gravity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    MissedMark,
    Unstarted,
    /// Such as corruption or a stall. It is never noise, so no later test clears it.
    Failed,
}

/// What the pairs of one rail are held to, by their peers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Standard {
    /// The usual name of the rail's port.
    pub rail: Option<String>,
    pub median_gbit: Option<f64>,
    pub median_latency_ns: Option<f64>,
    pub least_gbit: Option<f64>,
    pub most_latency_ns: Option<f64>,
}

/// The ways in which a pair can fall short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Forward,
    Reverse,
    Latency,
}

impl Fault {
    pub(super) const ALL: [Self; 3] = [Self::Forward, Self::Reverse, Self::Latency];
}

impl Standard {
    pub fn finds(&self, fault: Fault, pair: &Pair) -> bool {
        if fault == Fault::Latency {
            return pair
                .latency_p50_ns
                .zip(self.most_latency_ns)
                .is_some_and(|(latency, most)| latency as f64 > most);
        }
        let (_, _, gbit, trouble) = pair.ways()[fault as usize];
        trouble.is_some() || gbit.zip(self.least_gbit).is_some_and(|(gbit, least)| gbit < least)
    }

    pub fn rejects(&self, pair: &Pair) -> bool {
        Fault::ALL.into_iter().any(|fault| self.finds(fault, pair))
    }

    /// The evidence of a fault that `finds` has found.
    pub(super) fn describe(&self, fault: Fault, pair: &Pair) -> String {
        let share = |value: f64, median: Option<f64>| value / median.unwrap_or(value);
        if fault == Fault::Latency {
            let latency = pair.latency_p50_ns.unwrap_or(0) as f64;
            return format!(
                "a latency of {}, {:.1} times the median",
                nanos(latency),
                share(latency, self.median_latency_ns)
            );
        }
        match pair.ways()[fault as usize] {
            (.., Some(trouble)) => trouble.detail.clone(),
            (_, _, gbit, None) => {
                let gbit = gbit.unwrap_or(0.0);
                format!(
                    "{} Gbit/s, {:.0}% of the median",
                    three_digits(gbit),
                    100.0 * share(gbit, self.median_gbit)
                )
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Suspect {
    pub kind: SuspectKind,
    /// Of a link that is bad one way, the sender is first.
    pub hosts: Vec<String>,
    /// The same, as indices: a name may be there twice.
    pub agents: Vec<usize>,
    /// On rails, the port that is at fault.
    pub device: Option<String>,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SuspectKind {
    /// No pair is good, so there is no good partner to test against.
    Cluster,
    /// Its agent never started.
    Missing,
    /// Its agent died or stalled.
    Lost,
    Host,
    Nic,
    /// A host or a NIC that is bad only at sending, or only at receiving.
    Direction,
    Link,
}

impl SuspectKind {
    pub fn name(self) -> &'static str {
        ["cluster", "missing", "lost", "host", "nic", "direction", "link"][self as usize]
    }
}

impl Suspect {
    /// Such as `n3 mlx5_1:1`, or `n1 - n4`.
    pub fn title(&self) -> String {
        let hosts =
            if self.kind == SuspectKind::Cluster { "all hosts".into() } else { self.hosts.join(" - ") };
        self.device.iter().fold(hosts, |hosts, device| format!("{hosts} {device}"))
    }
}

impl Mesh {
    /// Whether every index is in range, which a file does not promise.
    pub(crate) fn is_consistent(&self) -> bool {
        let is_host = |index: &usize| *index < self.hosts.len();
        self.agents.len() == self.hosts.len()
            && self.suspects.iter().flat_map(|suspect| &suspect.agents).all(is_host)
            && (self.pairs.iter().chain(&self.retests))
                .all(|pair| pair.ends().iter().all(is_host) && pair.rail < self.standards.len())
    }
}
