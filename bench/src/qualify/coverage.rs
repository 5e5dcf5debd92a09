//! Whether a suite on all ports has really covered them, on both hosts.

use std::collections::{BTreeMap, BTreeSet};

use rbench_transports::{host::Port, route::Pairing};

use crate::{
    doctor::{Diagnosis, Finding},
    ports::PortSelection,
};

/// `ports` are this host's usable ones with their rates, and `pairings` has an entry for each that
/// is tested. `None` where nothing was expected and nothing is wrong.
pub(super) fn examine(
    selection: &PortSelection,
    ports: &[(Port, f64)],
    pairings: &[&Pairing],
) -> Option<Diagnosis> {
    let rates: Vec<_> = ports.iter().map(|(port, rate)| (port.name.to_string(), *rate)).collect();
    let hint = "see `rbench devices` and `rbench doctor` there";
    let mut findings = Vec::new();
    match (selection.shortfall(&rates), selection.expected) {
        (Some(shortfall), _) => {
            let has_slower = rates.iter().any(|(_, rate)| *rate != rates[0].1);
            let hint = if selection.list.is_some() || !has_slower {
                hint.into()
            } else {
                format!("{hint}; name slower ports with --device to count them")
            };
            findings.push(Finding::fail("expected_ports", format!("on the client, {shortfall}"), hint));
        }
        (None, Some(expected)) => findings.push(Finding::pass(
            "expected_ports",
            format!("{expected} are expected; tested: {}", groups(selection, ports)),
        )),
        (None, None) => {}
    }
    let unmatched = selection.unmatched(rates.iter().map(|(name, _)| name.as_str()));
    if !unmatched.is_empty() {
        let detail =
            format!("--device names {}, but the client has no such active port", unmatched.join(", "));
        findings.push(Finding::fail("named_ports", detail, hint));
    }
    findings.extend(partners(selection, pairings));
    (!findings.is_empty()).then(|| Diagnosis { name: Some("all ports".into()), ..Diagnosis::new(findings) })
}

/// Such as `8 InfiniBand at 400 Gbit/s, 1 RoCE at 100 Gbit/s`.
fn groups(selection: &PortSelection, ports: &[(Port, f64)]) -> String {
    let mut sizes: BTreeMap<String, usize> = BTreeMap::new();
    for (port, rate) in ports.iter().filter(|(port, _)| selection.includes(&port.name.to_string())) {
        *sizes.entry(format!("{} at {rate} Gbit/s", port.link_layer)).or_default() += 1;
    }
    sizes.into_iter().map(|(group, size)| format!("{size} {group}")).collect::<Vec<_>>().join(", ")
}

/// Two ports with the same partner leave one of the server's ports untested.
fn partners(selection: &PortSelection, pairings: &[&Pairing]) -> Option<Finding> {
    let used: BTreeSet<_> = pairings.iter().map(|pairing| &pairing.server).collect();
    if used.len() == pairings.len() {
        return None;
    }
    let shared =
        format!("{} ports of the client have only {} partners on the server", pairings.len(), used.len());
    let is_unused = |port: &str| used.iter().all(|used| !port.ends_with(&format!(" {used}")));
    let missed = pairings.iter().flat_map(|pairing| &pairing.passed_over).filter(|it| is_unused(&it.port));
    let missed: Vec<_> = missed.map(|it| format!("{} ({})", it.port, it.cause)).collect();
    let hint = "run `rbench doctor` on the server, and check the cables";
    Some(match selection.expected {
        _ if !missed.is_empty() => {
            Finding::fail("partner", format!("{shared}, and none reached {}", missed.join(", ")), hint)
        }
        Some(expected) => {
            Finding::fail("partner", format!("{shared}, where each of {expected} should have its own"), hint)
        }
        None => Finding::warn(
            "partner",
            shared,
            "if the server should have as many, --expect-ports makes this a failure",
        ),
    })
}
