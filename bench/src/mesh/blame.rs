//! Turns what the inquiries found into suspects, checks and the verdict.

use std::collections::{BTreeMap, BTreeSet};

use super::{Mesh, Suspect, SuspectKind, TroubleKind, hosts, rails::Rail};
use crate::{
    report::{Check, Status, Verdict},
    units::count,
};

/// This many bad links at one host are the host's doing.
const LINKS_OF_A_BAD_HOST: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Charge {
    /// Of a link: from its first host to its second.
    Sending,
    Receiving,
    BothWays,
    /// No pair of the rail is good.
    Everything,
}

/// Of one host on one rail, or of the link between two.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub rail: usize,
    pub hosts: Vec<usize>,
    pub charge: Charge,
    pub evidence: String,
}

impl Finding {
    fn is_link(&self) -> bool {
        self.hosts.len() == 2 && self.charge != Charge::Everything
    }
}

pub(super) fn conclude(mesh: &mut Mesh, rails: &[Rail], mut findings: Vec<Finding>, is_complete: bool) {
    let is_present = |host: &usize| mesh.agents[*host].absence.is_none();
    findings.retain(|finding| {
        mesh.error.is_none() && (finding.charge == Charge::Everything || finding.hosts.iter().all(is_present))
    });
    findings.extend(unexplained_failures(mesh, &findings));
    gather_links(&mut findings);
    let mut suspects = [absent(mesh, rails), accuse(mesh, rails, &findings)].concat();
    suspects.sort_by(|a, b| (a.kind, &a.agents).cmp(&(b.kind, &b.agents)));
    let condemned =
        suspects.iter().filter(|it| ![SuspectKind::Link, SuspectKind::Cluster].contains(&it.kind));
    let condemned: BTreeSet<_> =
        condemned.flat_map(|it| &it.hosts).map(|host| hosts::without_user(host)).collect();
    mesh.bad_hosts = condemned.into_iter().map(str::to_owned).collect();
    mesh.suspects = suspects;
    mesh.checks = checks(mesh, is_complete);
    mesh.verdict = match mesh.suspects.len() {
        _ if !is_complete => Verdict::Interrupted,
        _ if mesh.error.is_some() => Verdict::Error,
        0 => Verdict::Pass,
        _ => Verdict::Fail,
    };
}

/// Corruption or a stall that did not come again has still happened.
fn unexplained_failures(mesh: &Mesh, findings: &[Finding]) -> Vec<Finding> {
    let key = |rail: usize, hosts: &[usize]| (rail, hosts.iter().copied().collect::<BTreeSet<_>>());
    let mut known: BTreeSet<_> = findings.iter().map(|finding| key(finding.rail, &finding.hosts)).collect();
    let hopeless: Vec<_> =
        findings.iter().filter(|it| it.charge == Charge::Everything).map(|it| it.rail).collect();
    let mut failures = Vec::new();
    for pair in mesh.pairs.iter().chain(&mesh.retests).filter(|pair| !hopeless.contains(&pair.rail)) {
        let Some(trouble) = pair.troubles().find(|trouble| trouble.kind == TroubleKind::Failed) else {
            continue;
        };
        let explains =
            |host: &usize| mesh.agents[*host].absence.is_some() || known.contains(&key(pair.rail, &[*host]));
        if !pair.ends().iter().any(explains) && known.insert(key(pair.rail, &pair.ends())) {
            let evidence = format!("it failed at least once: {}", trouble.detail);
            failures.push(Finding {
                rail: pair.rail,
                hosts: pair.ends().to_vec(),
                charge: Charge::BothWays,
                evidence,
            });
        }
    }
    failures
}

/// A host that is bad only now and then, or only just, shows as many bad links.
fn gather_links(findings: &mut Vec<Finding>) {
    loop {
        let mut counts: BTreeMap<(usize, usize), (usize, &Finding)> = BTreeMap::new();
        for link in findings.iter().filter(|finding| finding.is_link()) {
            link.hosts.iter().for_each(|host| counts.entry((link.rail, *host)).or_insert((0, link)).0 += 1);
        }
        let busiest = counts.into_iter().max_by_key(|(_, (links, _))| *links);
        let Some(((rail, host), (links, example))) = busiest.filter(|it| it.1.0 >= LINKS_OF_A_BAD_HOST)
        else {
            return;
        };
        let evidence = format!("on {links} of its links, such as: {}", example.evidence);
        findings.retain(|it| !(it.is_link() && it.rail == rail && it.hosts.contains(&host)));
        findings.push(Finding { rail, hosts: vec![host], charge: Charge::BothWays, evidence });
    }
}

fn suspect(
    mesh: &Mesh,
    kind: SuspectKind,
    agents: Vec<usize>,
    device: Option<String>,
    reason: String,
) -> Suspect {
    Suspect {
        kind,
        hosts: agents.iter().map(|host| mesh.hosts[*host].clone()).collect(),
        agents,
        device,
        reason,
    }
}

/// Hosts without an agent, and ports that a host lacks.
fn absent(mesh: &Mesh, rails: &[Rail]) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for (host, agent) in mesh.agents.iter().enumerate() {
        if let Some(absence) = &agent.absence {
            let kind = if agent.host.is_some() { SuspectKind::Lost } else { SuspectKind::Missing };
            suspects.push(suspect(mesh, kind, vec![host], None, absence.clone()));
            continue;
        }
        suspects.extend(rails.iter().filter(|rail| !rail.reaches(host)).map(|rail| {
            let reason = "the port is down or absent, though its peers have it".into();
            suspect(mesh, SuspectKind::Nic, vec![host], rail.name.clone(), reason)
        }));
    }
    suspects
}

fn accuse(mesh: &Mesh, rails: &[Rail], findings: &[Finding]) -> Vec<Suspect> {
    let accuse_one = |Finding { rail, hosts, charge, evidence }: &Finding| {
        let (rail_name, name) = (rails[*rail].name.clone(), |host: usize| &mesh.hosts[host]);
        let (kind, agents, device, what) = match (&hosts[..], charge) {
            (_, Charge::Everything) => {
                (SuspectKind::Cluster, hosts.clone(), rail_name, "every pair falls short, such as".into())
            }
            (&[a, b], Charge::Sending) | (&[b, a], Charge::Receiving) => (
                SuspectKind::Link,
                vec![a, b],
                rail_name,
                format!("the link is bad from {} to {} only", name(a), name(b)),
            ),
            (&[host], _) => {
                let alike: Vec<_> =
                    findings.iter().filter(|it| it.hosts == *hosts && it.charge == *charge).collect();
                // What every rail shows is no one port's fault, and is said once.
                let is_whole_host = alike.len() == rails.len();
                if is_whole_host && alike[0].rail != *rail {
                    return None;
                }
                let (kind, what) = match charge {
                    Charge::Sending => {
                        (SuspectKind::Direction, "it sends badly to good partners, and receives well")
                    }
                    Charge::Receiving => (SuspectKind::Direction, "it receives badly, and sends well"),
                    _ if is_whole_host => (SuspectKind::Host, "the host is bad with good partners"),
                    _ => (SuspectKind::Nic, "this port is bad with good partners"),
                };
                (kind, vec![host], rails[*rail].port(host).filter(|_| !is_whole_host), what.to_owned())
            }
            _ => (SuspectKind::Link, hosts.clone(), rail_name, "the link is bad".into()),
        };
        Some(suspect(mesh, kind, agents, device, format!("{what}: {evidence}")))
    };
    findings.iter().filter_map(accuse_one).collect()
}

fn checks(mesh: &Mesh, is_complete: bool) -> Vec<Check> {
    let (hosts, absent) =
        (mesh.hosts.len(), mesh.agents.iter().filter(|agent| agent.absence.is_some()).count());
    let status = |holds| if holds { Status::Pass } else { Status::Fail };
    let present = Check::new(
        "hosts_present",
        status(absent == 0),
        format!("{} of {hosts} stayed to the end", hosts - absent),
    );
    let others = mesh.suspects.len() - absent;
    let mut detail = format!(
        "{} pairs measured; {others} suspect; {} fell short once and passed when tested again",
        count(mesh.pairs.len() as u64),
        count(mesh.cleared)
    );
    if hosts - absent < 4 {
        detail += "; with under four hosts the median says little, so give pass marks too";
    }
    let healthy = match others {
        0 if !is_complete => {
            Check::new("pairs_healthy", Status::Skip, "interrupted before every pair was judged")
        }
        0 if mesh.error.is_some() => Check::new("pairs_healthy", Status::Skip, "no pair was measured"),
        _ => Check::new("pairs_healthy", status(others == 0), detail),
    };
    vec![present, healthy]
}
