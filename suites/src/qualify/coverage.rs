//! Whether a suite on all ports has really covered them, on both hosts.

use std::collections::{BTreeMap, BTreeSet};

use rbench_bench::{
    Side,
    verdict::{Check, CheckId, Verdict},
};
use rbench_transports::{
    host::{Inventory, Port},
    route::Pairing,
};

use super::PortPair;
use crate::{
    doctor::{self, Diagnosis},
    lists::ports::{PortFacts, PortSelection},
};

const HINT: &str = "see `rbench devices` and `rbench doctor`; --device says which ports count";

/// `ports` are those of `inventory` that the suite could use, with their rates. `port_pairs` are
/// those that are tested, and `diagnoses` are of all that were tried. `None` where nothing was expected and nothing is wrong.
pub(super) fn examine(
    selection: &PortSelection,
    inventory: &Inventory,
    ports: &[(Port, f64)],
    port_pairs: &[PortPair],
    diagnoses: &[Diagnosis],
) -> Option<Diagnosis> {
    let pairings: Vec<_> = port_pairs.iter().filter_map(|port_pair| port_pair.pairing.as_ref()).collect();
    let idle = inventory.ports.iter().filter(|port| !port.is_usable());
    let facts = |port: &Port| PortFacts {
        name: port.name.to_string(),
        rate_gbit: inventory.total_rate_gbit(port),
        card: inventory.hardware_of(port).and_then(|hardware| hardware.card.clone()),
        is_usable: port.is_usable(),
    };
    let facts: Vec<_> = ports.iter().map(|(port, _)| port).chain(idle).map(facts).collect();
    let names =
        |is_usable| facts.iter().filter(move |it| it.is_usable == is_usable).map(|it| it.name.as_str());
    let mut findings = Vec::new();
    findings.extend(selection.expected.map(|expected| match selection.shortfall(&facts) {
        Some(shortfall) => Check::fail(CheckId::ExpectedPorts, format!("on the client, {shortfall}"), HINT),
        None => Check::pass(
            CheckId::ExpectedPorts,
            format!("{expected} are expected; tested: {}", groups(selection, ports)),
        ),
    }));
    findings.extend(named_ports(selection, names(true), names(true).chain(names(false))));
    findings.extend(dead_rails(selection, inventory, port_pairs, diagnoses));
    let lacking = inventory.lacking_provider().filter(|_| selection.list.is_none());
    findings.extend(lacking.map(|it| Check::fail(CheckId::Libfabric, it.cause, it.remedy)));
    let down: Vec<_> = names(false).filter(|name| selection.includes(name)).collect();
    if !down.is_empty() && !findings.is_empty() {
        findings.push(Check::warn(
            CheckId::IdlePorts,
            format!("down or without an address, and not tested: {}", down.join(", ")),
            HINT,
        ));
    }
    findings.extend(partners(selection, &pairings));
    (!findings.is_empty()).then(|| {
        let mut diagnosis = doctor::diagnose("doctor", findings);
        diagnosis.name = Some("all ports".into());
        diagnosis
    })
}

/// The names in `--device` that match none of `active`, and the exclusions that match none of `all`.
pub(super) fn named_ports<'a>(
    selection: &PortSelection,
    active: impl Iterator<Item = &'a str> + Clone,
    all: impl Iterator<Item = &'a str> + Clone,
) -> Vec<Check> {
    let unmatched = selection.unmatched(active).join(", ");
    let detail = format!("--device names {unmatched}, but the client has no such active port");
    let absent = (!unmatched.is_empty()).then(|| Check::fail(CheckId::NamedPorts, detail, HINT));
    let idle = selection.idle_exclusions(all).map(|detail| Check::warn(CheckId::NamedPorts, detail, HINT));
    absent.into_iter().chain(idle).collect()
}

/// The rails that should have been tested, and could not be. Where none could, the suite has not started.
fn dead_rails(
    selection: &PortSelection,
    inventory: &Inventory,
    port_pairs: &[PortPair],
    diagnoses: &[Diagnosis],
) -> Option<Check> {
    let own = inventory.idle_rails().into_iter().map(|(port, why)| ((Side::Client, port), why));
    let mut dead: BTreeMap<_, _> =
        own.chain(port_pairs.iter().flat_map(|it| it.dead_rails.clone())).collect();
    dead.retain(|(_, port), _| selection.includes(port));
    let is_named = |port: &String| dead.keys().any(|(_, dead)| dead == port);
    let unopened = diagnoses.iter().filter(|it| it.verdict() == Verdict::Error).filter_map(|it| {
        Some(format!(
            "{} of the client: {}",
            it.name.as_ref().filter(|port| !is_named(port))?,
            it.error.as_ref()?
        ))
    });
    let all = Vec::from_iter(
        dead.iter().map(|((side, port), why)| format!("{port} of the {side}: {why}")).chain(unopened),
    );
    (!all.is_empty() && !port_pairs.is_empty()).then(|| {
        let hint = "check their cables and switch ports; leave out those that are unused on purpose, as in --device ^mlx5_3";
        Check::fail(CheckId::Rails, format!("these rails cannot be tested: {}", all.join("; ")), hint)
    })
}

/// Such as `8 InfiniBand at 400 Gbit/s, 1 RoCE at 100 Gbit/s`.
fn groups(selection: &PortSelection, ports: &[(Port, f64)]) -> String {
    let mut sizes: BTreeMap<String, usize> = BTreeMap::new();
    for (port, rate) in ports.iter().filter(|(port, _)| selection.includes(&port.name.to_string())) {
        *sizes.entry(format!("{} at {rate} Gbit/s", port.link_layer)).or_default() += 1;
    }
    sizes.into_iter().map(|(group, size)| format!("{size} {group}")).collect::<Vec<_>>().join(", ")
}

/// Each port should reach the server's port of the same name, if there is one, and no two the same port.
fn partners(selection: &PortSelection, pairings: &[&Pairing]) -> Option<Check> {
    let used: BTreeSet<_> = pairings.iter().map(|pairing| &pairing.server).collect();
    let mut missed = Vec::new();
    for pairing in pairings {
        // A guess by PCI order may simply be wrong, if another port then reaches that one.
        let faults =
            pairing.passed_over.iter().filter(|it| it.port == pairing.client || !used.contains(&it.port));
        missed.extend(faults.map(|it| format!("{} did not reach {it}", pairing.client)));
    }
    let shared =
        format!("{} ports of the client have only {} partners on the server", pairings.len(), used.len());
    let hint = "run `rbench doctor` on the server, and look for dead or swapped cables";
    match selection.expected {
        _ if !missed.is_empty() => Some(Check::fail(CheckId::Partner, missed.join("; "), hint)),
        _ if used.len() == pairings.len() => None,
        Some(_) => {
            Some(Check::fail(CheckId::Partner, format!("{shared}, where each should have its own"), hint))
        }
        None => Some(Check::warn(
            CheckId::Partner,
            shared,
            "if the server should have as many, --expect-ports makes this a failure",
        )),
    }
}
