//! After a repair: a smaller mesh of the suspects and good partners, and the state that it leaves the first mesh in.

use std::collections::{BTreeSet, HashMap};

use rbench_bench::verdict::{Check, CheckClass, Warning, WarningKind};

use super::{
    Leaf, Mesh, MeshFacts, MeshPlan, MeshRunner, Pair, Pattern, Suspect, SuspectKind, SuspectState, Topology,
    result::checks,
    setup::hosts::{key, without_user},
};

/// A host is tried against so many good ones before it is a suspect.
const MIN_PARTNERS: usize = 3;

impl MeshFacts {
    /// Those that no suspect names, from the first after `host` on.
    pub fn good_hosts(&self, host: usize) -> impl Iterator<Item = usize> {
        let named =
            self.suspects.iter().filter(|it| it.kind != SuspectKind::Cluster).flat_map(|it| &it.agents);
        let named = BTreeSet::from_iter(named.copied());
        (host + 1..self.hosts.len()).chain(0..host).filter(move |other| !named.contains(other))
    }

    /// How many more good hosts a later mesh of `hosts` needs. Suspects must not set the standard for each other, so
    /// the good ones are in the majority, or are all there.
    fn lacking_good_hosts(&self, hosts: &BTreeSet<usize>) -> usize {
        let all = Vec::from_iter(self.good_hosts(self.hosts.len()));
        let good = all.iter().filter(|host| hosts.contains(host)).count();
        (hosts.len() - good + 1).min(all.len()).saturating_sub(good)
    }
}

/// The mesh that measures the suspects of `first` again.
pub fn plan(first: &Mesh, is_available: impl Fn(&str) -> bool) -> Result<MeshRunner, String> {
    if first.error.is_some() || first.is_interrupted {
        return Err("it did not finish, so run the whole mesh again".into());
    } else if first.suspects.is_empty() {
        return Err("it has no suspect".into());
    }
    let is_there = |host: &usize| is_available(without_user(&first.hosts[*host]));
    let mut chosen =
        BTreeSet::from_iter(first.suspects.iter().flat_map(|it| it.agents.clone()).filter(is_there));
    let Some(&start) = chosen.first() else { return Err("none of its suspects is among these hosts".into()) };
    chosen.extend(first.good_hosts(start).filter(is_there).take((chosen.len() + 1).max(MIN_PARTNERS)));
    if let lacking @ 1.. = first.lacking_good_hosts(&chosen) {
        return Err(format!(
            "its good hosts must outnumber its suspects, so add {lacking} of them to these hosts"
        ));
    }
    let target = first
        .plan
        .patterns()
        .find_map(|it| if let Pattern::ManyToOne { target } = it { Some(target) } else { None });
    chosen.extend(target.filter(|target| *target < first.hosts.len()));
    if chosen.len() < 2 {
        return Err("its suspect has no partner among these hosts".into());
    }
    let chosen = Vec::from_iter(chosen);
    let place = |host: &usize| chosen.binary_search(host).ok();
    // A bad link needs its own pair, which random rounds may not have.
    let has_links = first.suspects.iter().any(Suspect::is_between_two);
    let again = |pattern| match pattern {
        Pattern::Random { .. } if has_links => Pattern::AllPairs,
        Pattern::Rails { seed, .. } if has_links => Pattern::Rails { rounds: None, seed },
        Pattern::ManyToOne { target } => Pattern::ManyToOne { target: place(&target).unwrap_or(0) },
        other => other,
    };
    let leaves = first
        .plan
        .leaves()
        .iter()
        .map(|leaf| Leaf { name: leaf.name.clone(), hosts: leaf.hosts.iter().filter_map(place).collect() });
    let leaves = Vec::from_iter(leaves.filter(|leaf| !leaf.hosts.is_empty()));
    let plan = MeshPlan {
        pattern: again(first.plan.pattern),
        more_patterns: first.plan.more_patterns.iter().copied().map(again).collect(),
        topology: first
            .plan
            .topology
            .clone()
            .map(|it| Topology { leaves, ..it })
            .filter(|it| it.leaves.len() > 1 || !it.cables.is_empty()),
        // What took hours to show is not gone after a minute.
        for_seconds: first.plan.for_seconds,
        retest_of: first.plan.retest_of.clone().or(first.invocation.started.clone()),
        ..first.plan.clone()
    };
    let hosts = chosen.iter().map(|host| first.hosts[*host].clone()).collect();
    Ok(MeshRunner { hosts, plan, profile: first.profile.clone() })
}

/// A later mesh, in the terms of the first.
struct Later<'a> {
    mesh: &'a Mesh,
    /// The first's index of each host and of each rail.
    hosts: Vec<usize>,
    rails: Vec<Option<usize>>,
}

impl<'a> Later<'a> {
    fn new(first: &Mesh, mesh: &'a Mesh) -> Result<Self, String> {
        fn criteria(plan: &MeshPlan) -> impl PartialEq {
            let limits = (plan.suspect_bandwidth, plan.suspect_latency, plan.floor, plan.oversubscription);
            let loads = Vec::from_iter(plan.patterns().filter(|it| it.is_load()).map(Pattern::name));
            (
                &plan.steps,
                limits,
                loads,
                (plan.has_rails(), plan.at_once, plan.cross_rail),
                &plan.expected,
                (&plan.ports.list, plan.ports.expected),
            )
        }
        if criteria(&first.plan) != criteria(&mesh.plan) {
            return Err(
                "it has other tests or limits than the first; `rbench mesh --retest` keeps them".into()
            );
        }
        let mut free: HashMap<String, Vec<usize>> = HashMap::new();
        first
            .hosts
            .iter()
            .enumerate()
            .rev()
            .for_each(|(at, name)| free.entry(key(name)).or_default().push(at));
        let place = |name: &String| {
            free.get_mut(&key(name))
                .and_then(Vec::pop)
                .ok_or_else(|| format!("its host {name} is not in the first"))
        };
        let rails =
            mesh.baselines.iter().map(|own| first.baselines.iter().position(|it| it.rail == own.rail));
        Ok(Self {
            mesh,
            hosts: mesh.hosts.iter().map(place).collect::<Result<_, _>>()?,
            rails: rails.collect(),
        })
    }

    fn pairs(&self, pairs: &[Pair]) -> Vec<Pair> {
        let moved = |pair: &Pair| {
            let server_rail = pair
                .server_rail
                .map_or(Some(None), |rail| Some(Some(self.rails[usize::from(rail)]? as u16)))?;
            let (client, server) = (self.hosts[pair.client], self.hosts[pair.server]);
            Some(Pair { client, server, rail: self.rails[pair.rail]?, server_rail, ..pair.clone() })
        };
        pairs.iter().filter_map(moved).collect()
    }

    /// Whether it has measured all that `suspect` is about, and for as long.
    fn has_tested(&self, suspect: &Suspect, first: &Mesh) -> bool {
        let own = Vec::from_iter(
            suspect.agents.iter().filter_map(|host| self.hosts.iter().position(|it| it == host)),
        );
        let has_used_its_ports = |host: &usize| {
            let used = Vec::from_iter(self.mesh.agents[*host].used_ports().map(|port| port.name.as_str()));
            let is_untestable =
                |port: &&str| first.baselines.iter().all(|it| it.rail.as_deref() != Some(port));
            let ports = if suspect.is_between_two() || self.mesh.plan.has_rails() {
                suspect.port_names()
            } else {
                Vec::new()
            };
            !self.mesh.agents[*host].paths.is_empty()
                && ports.iter().all(|port| used.contains(port) || is_untestable(port))
        };
        let is_its_pair = |pair: &Pair| pair.ends().iter().all(|end| own.contains(end));
        let present = self.hosts.iter().zip(&self.mesh.agents).filter(|(_, agent)| !agent.paths.is_empty());
        self.mesh.error.is_none()
            && first.lacking_good_hosts(&present.map(|(host, _)| *host).collect()) == 0
            && !self.mesh.is_interrupted
            && self.mesh.plan.for_seconds >= first.plan.for_seconds
            && own.len() == suspect.agents.len()
            && own.iter().all(has_used_its_ports)
            && (!suspect.is_between_two()
                || self.mesh.pairs.iter().chain(&self.mesh.retests).any(is_its_pair))
    }
}

/// `first`, as things stand after `later`. The error says why the two do not belong together.
pub fn update(mut first: Mesh, later: &Mesh) -> Result<Mesh, String> {
    let later = Later::new(&first, later)?;
    let origin = first.plan.retest_of.as_ref().or(first.invocation.started.as_ref());
    // Damage may hide from one more run, so only somebody who says that it was repaired can close it.
    let is_a_retest = origin.is_some()
        && later.mesh.plan.retest_of.as_ref() == origin
        && later.mesh.invocation.started > first.invocation.started;
    let has_damage = first.checks.iter().any(|it| it.has_failed() && it.id.class() == CheckClass::Damage);

    let found = later.mesh.suspects.iter().map(|it| {
        let agents = Vec::from_iter(it.agents.iter().map(|host| later.hosts[*host]));
        let it = Suspect { agents, ..it.clone() };
        let is_known = first.suspects.iter().any(|old| old.overlaps(&it));
        Suspect { state: Some(if is_known { SuspectState::StillBad } else { SuspectState::New }), ..it }
    });
    let mut suspects = Vec::from_iter(found);
    let mut fixed = std::mem::take(&mut first.fixed);
    fixed.retain(|old| suspects.iter().all(|it| !it.overlaps(old)));
    let (renewed, mut is_all_tested) = (suspects.len(), true);
    for old in &first.suspects {
        let is_tested = later.has_tested(old, &first) && (is_a_retest || !has_damage);
        // Another fault may only have kept this one from showing.
        let replaces =
            |it: &Suspect| it.overlaps(old) && (is_tested || it.kind == old.kind || old.kind.is_absence());
        let is_replaced = suspects[..renewed].iter().any(replaces);
        is_all_tested &= is_tested || is_replaced;
        match (is_tested, is_replaced) {
            (true, false) => fixed.push(Suspect { state: Some(SuspectState::Fixed), ..old.clone() }),
            (false, _) if !is_replaced || old.kind == SuspectKind::Cluster => {
                suspects.push(Suspect { state: Some(SuspectState::NotRetested), ..old.clone() });
            }
            _ => {}
        }
    }
    suspects.sort_by(|a, b| (a.kind, &a.agents).cmp(&(b.kind, &b.agents)));

    let is_whole = later.mesh.error.is_none() && !later.mesh.is_interrupted && !first.suspects.is_empty();
    update_checks(&mut first, later.mesh, is_all_tested && is_whole, is_a_retest);
    update_pairs(&mut first, &later, &fixed);
    (first.suspects, first.fixed) = (suspects, fixed);
    first.retested.extend(later.mesh.invocation.started.clone());
    later.mesh.warnings.iter().for_each(|warning| warning.clone().add_to(&mut first.warnings));
    let is_complete = !first.is_interrupted;
    checks::decide(&mut first, is_complete);
    Ok(first)
}

/// A failure goes only when every suspect that could explain it has been measured again.
fn update_checks(first: &mut Mesh, later: &Mesh, is_all_tested: bool, is_a_retest: bool) {
    let again = |old: &Check| later.checks.iter().find(|it| it.id == old.id);
    let is_closed = |old: &Check| match (old.id.class(), again(old)) {
        _ if !old.has_failed() || !is_all_tested => false,
        (CheckClass::Damage, new) => is_a_retest && new.is_none_or(|it| !it.is_skipped()),
        (_, new) => new.is_some_and(|it| !it.is_skipped()),
    };
    let (closed, mut kept): (Vec<_>, Vec<_>) =
        std::mem::take(&mut first.checks).into_iter().partition(is_closed);
    for new in &later.checks {
        match kept.iter_mut().find(|old| old.id == new.id) {
            Some(old) if new.has_failed() => *old = new.clone(),
            Some(_) => {}
            None => kept.push(new.clone()),
        }
    }
    first.checks = kept;
    for old in closed.iter().filter(|old| old.id.class() == CheckClass::Damage && again(old).is_none()) {
        let message = format!("{} in the first mesh, and not in the retest: {}", old.id.cause(), old.detail);
        let hint =
            "if nothing was replaced, it may come back; `rbench mesh --for 1h` looks for longer".into();
        first.warnings.push(Warning { kind: WarningKind::Fixed, message, hint });
    }
}

/// What was measured of a host before its repair says nothing now.
fn update_pairs(first: &mut Mesh, later: &Later<'_>, fixed: &[Suspect]) {
    let key = |pair: &Pair| {
        (pair.rail, pair.server_rail, pair.client.min(pair.server), pair.client.max(pair.server))
    };
    let lists =
        [&later.mesh.pairs, &later.mesh.retests, &later.mesh.cross_rail].map(|pairs| later.pairs(pairs));
    let measured = BTreeSet::from_iter(lists.iter().flatten().map(key));
    let repaired =
        BTreeSet::from_iter(fixed.iter().filter(|it| !it.is_between_two()).flat_map(|it| &it.agents));
    let facts = &mut first.facts;
    for (old, new) in [&mut facts.pairs, &mut facts.retests, &mut facts.cross_rail].into_iter().zip(lists) {
        old.retain(|pair| {
            !measured.contains(&key(pair)) && pair.ends().iter().all(|end| !repaired.contains(end))
        });
        old.extend(new);
    }
    for load in &mut facts.loads {
        load.flows.retain(|flow| !repaired.contains(&flow.from) && !repaired.contains(&flow.to));
    }
    for (agent, host) in later.mesh.agents.iter().zip(&later.hosts).filter(|_| later.mesh.error.is_none()) {
        facts.agents[*host] = agent.clone();
    }
    first.differences = super::setup::rails::differences(first);
}
