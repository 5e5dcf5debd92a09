//! Which port of each host is on which rail.

use std::collections::BTreeMap;

use super::Agent;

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

    /// The commonest set of ports gives the rails. A host with as many is matched in order, since
    /// names follow PCI slots; any other by name, so that one dead port does not shift the rest.
    pub fn all(agents: &[Agent]) -> Vec<Self> {
        let names = |agent: &Agent| agent.ports.iter().map(|port| port.name.clone()).collect::<Vec<_>>();
        let mut counts: BTreeMap<Vec<String>, usize> = BTreeMap::new();
        for agent in agents.iter().filter(|agent| !agent.ports.is_empty()) {
            *counts.entry(names(agent)).or_default() += 1;
        }
        let usual =
            counts.into_iter().max_by_key(|(ports, count)| (*count, ports.len())).unwrap_or_default().0;
        let rail = |(place, name): (usize, &String)| {
            let port = |agent: &Agent| {
                let own = names(agent);
                let in_order = own.get(place).filter(|_| own.len() == usual.len());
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
