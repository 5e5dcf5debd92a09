//! Runs a pattern, has its shortfalls looked into, and ends in a verdict.

use std::time::SystemTime;

use rbench_transports::Error;

use super::{
    Fleet, Interrupted, Mesh, MeshPlan, Pair, Pattern, Standard, TroubleKind,
    blame::{self, Finding},
    fieldwork::Fieldwork,
    incast, inquiry,
    rails::{self, Rail},
    schedule,
};
use crate::{
    Failure, Side,
    qualify::{Profile, Step},
    report::{SCHEMA, Verdict, timestamp},
};

/// With no run started after this many rounds, the rest are not tried.
const FUTILE_ROUNDS: usize = 3;
/// A host whose runs have failed with this many partners in a row sits the other rounds out: on a
/// dead path, each would wait for its timeouts.
const FAILURES_IN_A_ROW: usize = 3;

pub struct Survey {
    pub hosts: Vec<String>,
    pub pattern: Pattern,
    /// What each pair runs, each way.
    pub steps: Vec<Step>,
    pub profile: Option<Profile>,
    /// A pair is suspect below this share of the median bandwidth,
    pub least_bandwidth: f64,
    /// or above this many times the median latency.
    pub most_latency: f64,
}

pub enum Milestone<'a> {
    Progress {
        label: &'a str,
        fraction: f64,
    },
    /// A round is over. The verdict stays `interrupted` until the end.
    Result(&'a Mesh),
}

impl Survey {
    pub const LEAST_BANDWIDTH: f64 = 0.93;
    pub const MOST_LATENCY: f64 = 2.1;
    /// All pairs of 2,048 hosts.
    const MOST_PAIRS: usize = 1 << 21;

    /// Refuses a pattern that gives too many rows to keep.
    pub fn check_size(&self, rails: usize) -> Result<(), String> {
        let partners = self
            .pattern
            .random_rounds()
            .map_or(usize::MAX, |(rounds, _)| rounds)
            .min(self.hosts.len().saturating_sub(1));
        match rails * self.hosts.len() * partners / 2 {
            pairs if pairs > Self::MOST_PAIRS && !matches!(self.pattern, Pattern::ManyToOne { .. }) => {
                Err(format!(
                    "{pairs} pairs are over the limit of {}: measure a few random --rounds instead",
                    Self::MOST_PAIRS
                ))
            }
            _ => Ok(()),
        }
    }

    pub fn run(&self, fleet: &mut dyn Fleet, observer: &mut dyn FnMut(Milestone<'_>)) -> Mesh {
        let has_rails = matches!(self.pattern, Pattern::Rails { .. });
        let rails = if has_rails { Rail::all(fleet.agents()) } else { vec![Rail::any()] };
        let mesh = self.blank(fleet, &rails);
        let (mut work, mut findings) = (Fieldwork::new(self, fleet, observer, &rails, mesh), Vec::new());
        let is_complete = self.cover(&mut work, &mut findings).is_ok();
        let mut mesh = work.into_mesh();
        mesh.warnings.extend(rails::unevenness(&mesh));
        blame::conclude(&mut mesh, &rails, findings, is_complete);
        mesh
    }

    fn blank(&self, fleet: &dyn Fleet, rails: &[Rail]) -> Mesh {
        Mesh {
            schema: SCHEMA,
            test: "mesh".into(),
            verdict: Verdict::Interrupted,
            rbench: crate::VERSION.into(),
            started: timestamp(SystemTime::now()),
            seconds: 0.0,
            profile: self.profile.clone(),
            plan: MeshPlan {
                pattern: self.pattern,
                suspect_bandwidth: self.least_bandwidth,
                suspect_latency: self.most_latency,
                steps: self.steps.clone(),
            },
            hosts: self.hosts.clone(),
            agents: fleet.agents().to_vec(),
            standards: rails
                .iter()
                .map(|rail| Standard { rail: rail.name.clone(), ..Standard::default() })
                .collect(),
            suspects: Vec::new(),
            bad_hosts: Vec::new(),
            cleared: 0,
            checks: Vec::new(),
            warnings: Vec::new(),
            error: None,
            pairs: Vec::new(),
            retests: Vec::new(),
        }
    }

    fn cover(&self, work: &mut Fieldwork<'_>, findings: &mut Vec<Finding>) -> Result<(), Interrupted> {
        work.check_interrupt()?;
        if let Some(obstacle) = self.obstacle(work) {
            work.mesh.error = Some(Failure::new(Side::Client, &obstacle));
            return Ok(());
        }
        match self.pattern {
            Pattern::ManyToOne { target } => incast::cover(work, target, findings)?,
            _ => (0..work.rails.len()).try_for_each(|rail| self.cover_rail(work, rail, findings))?,
        }
        work.mesh.error = why_nothing_came_of_it(&work.mesh).map(|error| Failure::new(Side::Client, &error));
        Ok(())
    }

    fn obstacle(&self, work: &Fieldwork<'_>) -> Option<Error> {
        let present = (0..self.hosts.len()).filter(|host| work.is_present(*host)).count();
        if present < 2 {
            let hint = "try the launcher by hand; rbench must be at --agent-path on every host, and reach this one over TCP";
            return Some(
                Error::unavailable(
                    "start the agents",
                    format!("{present} of {} are running", self.hosts.len()),
                )
                .with_hint(hint),
            );
        } else if work.rails.is_empty() {
            return Some(
                Error::unavailable("find the rails", "no host has an active RDMA port")
                    .with_hint("run `rbench doctor` on the hosts"),
            );
        }
        let too_many = self.check_size(work.rails.len()).err()?;
        Some(Error::unavailable("plan the rounds", too_many).with_hint("each rail has its own pairs"))
    }

    fn cover_rail(
        &self,
        work: &mut Fieldwork<'_>,
        rail: usize,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Interrupted> {
        let (members, random) = (work.members(rail), self.pattern.random_rounds());
        let members = random.map_or(members.clone(), |(_, seed)| schedule::shuffled(&members, seed));
        let rounds = schedule::all_pairs(&members).take(random.map_or(usize::MAX, |(rounds, _)| rounds));
        let (first, count, mut failures) = (work.mesh.pairs.len(), rounds.len(), vec![0; self.hosts.len()]);
        let on = work.rails[rail].name.as_ref().map_or(String::new(), |name| format!(" on {name}"));
        for (number, mut round) in rounds.enumerate() {
            let fraction = (rail as f64 + number as f64 / count as f64) / work.rails.len() as f64;
            work.show(&format!("round {} of {count}{on}", number + 1), fraction);
            round.retain(|&(a, b)| failures[a].max(failures[b]) < FAILURES_IN_A_ROW);
            for pair in work.measure(rail, &round)?.into_iter().flatten() {
                let has_failed = pair.has(TroubleKind::Failed);
                pair.ends()
                    .into_iter()
                    .for_each(|host| failures[host] = if has_failed { failures[host] + 1 } else { 0 });
                work.mesh.pairs.push(pair);
            }
            work.publish();
            if number + 1 == FUTILE_ROUNDS && work.mesh.pairs[first..].iter().all(never_started) {
                break;
            }
        }
        let inquiry = inquiry::Inquiry::open(work, rail, &work.mesh.pairs[first..]);
        inquiry.pursue(work, findings)
    }
}

fn never_started(pair: &Pair) -> bool {
    pair.has(TroubleKind::Unstarted)
        && pair.ways().iter().all(|way| way.gbit_per_second.is_none())
        && pair.latency_p50_ns.is_none()
}

/// What holds for all hosts alike is no host's fault.
fn why_nothing_came_of_it(mesh: &Mesh) -> Option<Error> {
    if mesh.agents.iter().all(|agent| agent.absence.is_some()) {
        let hint = "suspect the launcher, its time limit, or this host's network";
        return Some(Error::fault("hear from the agents", "all of them were lost").with_hint(hint));
    }
    let rows = || mesh.pairs.iter().chain(&mesh.retests);
    let trouble = rows().flat_map(Pair::troubles).next().filter(|_| rows().all(never_started))?;
    Some(
        Error::unavailable("measure a pair", &trouble.detail)
            .with_hint("no pair could start; run `rbench doctor` on the hosts, or name --transport tcp"),
    )
}
