//! The hosts that are not what was ordered.

use std::collections::{BTreeMap, BTreeSet};

use super::{describe_ports, suspect};
use crate::{
    expected::{Difference, Expected},
    mesh::{Mesh, Suspect, SuspectKind},
};

/// What every host misses is the fault of the cluster or of the file, and of no host.
pub(super) fn suspects(mesh: &Mesh) -> Vec<Suspect> {
    let Some(expected) = &mesh.plan.expected else { return Vec::new() };
    let present = mesh.agents.iter().enumerate().filter(|(_, agent)| agent.absence.is_none());
    let all = Vec::from_iter(present.map(|(host, agent)| (host, expected.differences(&agent.equipment()))));
    let mut missed_by = BTreeMap::<_, usize>::new();
    for (_, differences) in &all {
        for missed in BTreeSet::from_iter(differences.iter().map(|it| (&it.port, &it.counted, &it.expected)))
        {
            *missed_by.entry(missed).or_default() += 1;
        }
    }
    let is_shared = |it: &&Difference| missed_by[&(&it.port, &it.counted, &it.expected)] == all.len();

    let mut shared = BTreeMap::<String, Vec<&str>>::new();
    for it in all.iter().take(1).flat_map(|it| &it.1).filter(is_shared) {
        shared.entry(it.describe()).or_default().extend(it.port.as_deref());
    }
    let mut suspects = Vec::from_iter(shared.into_iter().map(|(example, ports)| {
        let reason = format!("every host differs; on {}, {example}", mesh.hosts[all[0].0]);
        let device = Some(ports.join(",")).filter(|it| !it.is_empty());
        suspect(mesh, SuspectKind::Cluster, (0..mesh.hosts.len()).collect(), device, reason).advised(
            "check the file of --expect; if it is right, the whole cluster was delivered or set up otherwise",
        )
    }));
    for (host, differences) in &all {
        let mut by_port = BTreeMap::<_, Vec<String>>::new();
        differences
            .iter()
            .filter(|it| !is_shared(it))
            .for_each(|it| by_port.entry(&it.port).or_default().push(it.describe()));
        suspects.extend(by_port.into_iter().map(|(port, reasons)| {
            Suspect {
                ports: port.iter().flat_map(|port| describe_ports(mesh, *host, Some(port))).collect(),
                ..suspect(mesh, SuspectKind::Unexpected, vec![*host], port.clone(), reasons.join("; "))
                    .advised(Expected::REMEDY)
            }
        }));
    }
    suspects
}
