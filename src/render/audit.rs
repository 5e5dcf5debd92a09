//! `rbench audit`.

use std::collections::BTreeMap;

use rbench_bench::audit::Survey;
use rbench_transports::host::resources::Kind;

use super::{cell, join, report::status, row, table};

const KINDS: [Kind; 6] = [Kind::CmId, Kind::Endpoint, Kind::Qp, Kind::Cq, Kind::Mr, Kind::Pd];
/// Listeners are always shown. `--json` has every connection.
const MOST_CONNECTIONS: usize = 40;

pub fn text(survey: &Survey) -> String {
    let mut parts = Vec::new();
    if !survey.resources.is_empty() {
        parts.extend([owners(survey), addresses(survey)]);
    }
    if survey.checks.is_empty() {
        let is_bare = survey.resources.is_empty() && survey.gaps.is_empty();
        parts.extend(is_bare.then(|| "nobody holds an RDMA port or object".into()));
        parts.push(join(survey.gaps.iter().map(|gap| format!("skip  {gap}")), "\n"));
    } else {
        parts.push(table(
            survey
                .checks
                .iter()
                .map(|check| row([&status(check.status), &check.name, &check.detail]))
                .collect(),
            3,
        ));
        parts.push(survey.verdict.name().to_uppercase());
    }
    join(parts.iter().filter(|part| !part.is_empty()), "\n\n")
}

fn owners(survey: &Survey) -> String {
    let mut counts: BTreeMap<(&str, String), BTreeMap<Kind, u64>> = BTreeMap::new();
    for it in &survey.resources {
        *counts.entry((&it.device, it.owner.to_string())).or_default().entry(it.kind).or_default() += 1;
    }
    let mut rows = vec![[row(["device", "owner"]), row(KINDS.map(Kind::name))].concat()];
    for ((device, owner), counts) in &counts {
        rows.push(
            [row([device, owner]), KINDS.map(|kind| cell(counts.get(&kind), u64::to_string)).to_vec()]
                .concat(),
        );
    }
    table(rows, 2)
}

fn addresses(survey: &Survey) -> String {
    let (holders, others): (Vec<_>, Vec<_>) =
        survey.resources.iter().filter(|it| it.address.is_some()).partition(|it| it.holds_a_port());
    let mut rows = vec![row(["device", "kind", "state", "address", "peer", "owner"])];
    for it in holders.iter().chain(others.iter().take(MOST_CONNECTIONS)) {
        let [address, peer] =
            [it.address, it.peer].map(|address| cell(address, |address| address.to_string()));
        rows.push(row([
            &it.device,
            it.kind.name(),
            it.state.as_deref().unwrap_or_default(),
            &address,
            &peer,
            &it.owner.to_string(),
        ]));
    }
    let more = cell(others.len().checked_sub(MOST_CONNECTIONS).filter(|more| *more > 0), |more| {
        format!("\nand {more} more; see --json")
    });
    if rows.len() > 1 { table(rows, 6) + &more } else { String::new() }
}
