//! Which port of each host is on which rail.

use std::collections::BTreeMap;

use super::{Agent, Mesh};
use crate::{
    report::{Warning, WarningKind},
    units::three_digits,
};

const MOST_NAMED: usize = 8;

pub(super) struct Rail {
    /// What most hosts call its port. `None` where each pair chooses its own path.
    pub name: Option<String>,
    /// By host.
    ports: Vec<Option<String>>,
}

impl Rail {
    pub fn any() -> Self {
        Self { name: None, ports: Vec::new() }
    }

    /// The commonest set of ports gives the rails. A host is matched by name, so that one dead port
    /// does not shift the rest; or in order if all its names differ, as they follow PCI slots.
    pub fn all(agents: &[Agent]) -> Vec<Self> {
        let usual = usual_ports(agents);
        let rail = |(place, name): (usize, &String)| {
            let port = |agent: &Agent| {
                let own = names(agent);
                let in_order = own
                    .get(place)
                    .filter(|_| own.len() == usual.len() && own.iter().all(|it| !usual.contains(it)));
                in_order.or(own.iter().find(|own| *own == name)).cloned()
            };
            Self { name: Some(name.clone()), ports: agents.iter().map(port).collect() }
        };
        usual.iter().enumerate().map(rail).collect()
    }

    pub fn port(&self, host: usize) -> Option<String> {
        self.ports.get(host).cloned().flatten()
    }

    pub fn reaches(&self, host: usize) -> bool {
        self.name.is_none() || self.ports[host].is_some()
    }
}

fn names(agent: &Agent) -> Vec<String> {
    agent.ports.iter().map(|port| port.name.clone()).collect()
}

fn usual_ports(agents: &[Agent]) -> Vec<String> {
    let mut counts: BTreeMap<Vec<String>, usize> = BTreeMap::new();
    for agent in agents.iter().filter(|agent| !agent.ports.is_empty()) {
        *counts.entry(names(agent)).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(ports, count)| (*count, ports.len())).unwrap_or_default().0
}

/// What pairs cannot show, since each is held only against the others on its own rail.
pub(super) fn unevenness(mesh: &Mesh) -> Vec<Warning> {
    let warn = |message, hint: &str| Warning { kind: WarningKind::UnevenPorts, message, hint: hint.into() };
    let (usual, mut warnings) = (usual_ports(&mesh.agents), Vec::new());
    let odd = mesh
        .hosts
        .iter()
        .zip(&mesh.agents)
        .filter(|(_, agent)| agent.has_called() && agent.ports.len() != usual.len());
    let odd: Vec<_> = odd.map(|(host, agent)| format!("{host} has {}", agent.ports.len())).collect();
    if !odd.is_empty() {
        let (named, more) = (
            odd[..odd.len().min(MOST_NAMED)].join(", "),
            if odd.len() > MOST_NAMED { ", and more" } else { "" },
        );
        let message = format!("most hosts have {} active RDMA ports, but {named}{more}", usual.len());
        warnings.push(warn(message, "run `rbench doctor` there; a pair takes whichever port works, unless --pattern rails or --device names one"));
    }
    let medians = || mesh.standards.iter().filter_map(|it| it.rail.as_ref().zip(it.median_gbit));
    let best = medians().map(|(_, gbit)| gbit).fold(0.0, f64::max);
    for (rail, gbit) in medians().filter(|(_, gbit)| *gbit < mesh.plan.suspect_bandwidth * best) {
        let message = format!(
            "the median of rail {rail} is {} Gbit/s, and the best rail's {}",
            three_digits(gbit),
            three_digits(best)
        );
        warnings.push(warn(
            message,
            "if the rails should be alike, suspect that one's switches; --min-bandwidth makes this a failure",
        ));
    }
    warnings
}
