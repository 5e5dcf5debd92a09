//! Runs a pattern, then has its shortfalls looked into, and ends in a verdict.

use std::time::{Instant, SystemTime};

use rbench_transports::Error;

use super::{
    Fleet, Job, Measurement, Mesh, Pair, Pattern, Standard, TroubleKind,
    blame::{self, Charge, Finding},
    inquiry::Inquiry,
    rails::Rail,
    schedule::{self, Round},
};
use crate::{
    Failure, Side,
    qualify::Profile,
    report::{SCHEMA, Verdict, Warning, timestamp},
    units::three_digits,
};

/// With nothing measured after this many rounds, the rest are not tried.
const FUTILE_ROUNDS: usize = 3;
/// Senders that share one receiver say little about each other, so many-to-one adds these.
const REFERENCE_ROUNDS: usize = 2;
const INCAST_TRIES: usize = 3;

pub struct Survey {
    pub hosts: Vec<String>,
    pub pattern: Pattern,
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

    pub fn run(&self, fleet: &mut impl Fleet, observer: &mut dyn FnMut(Milestone<'_>)) -> Mesh {
        let has_rails = matches!(self.pattern, Pattern::Rails { .. });
        let rails = if has_rails { Rail::all(fleet.agents()) } else { vec![Rail::any()] };
        let mesh = Mesh {
            schema: SCHEMA,
            test: "mesh".into(),
            verdict: Verdict::Interrupted,
            rbench: crate::VERSION.into(),
            started: timestamp(SystemTime::now()),
            seconds: 0.0,
            profile: self.profile.clone(),
            pattern: self.pattern,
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
        };
        let mut field =
            Field { survey: self, fleet, observer, rails, mesh, findings: Vec::new(), began: Instant::now() };
        let is_complete = field.cover().is_some();
        let Field { mut mesh, rails, findings, began, .. } = field;
        mesh.seconds = began.elapsed().as_secs_f64();
        blame::conclude(&mut mesh, &rails, findings, is_complete);
        mesh
    }
}

/// A survey under way. Its methods give `None` once it is interrupted.
pub(super) struct Field<'a> {
    survey: &'a Survey,
    fleet: &'a mut dyn Fleet,
    observer: &'a mut dyn FnMut(Milestone<'_>),
    rails: Vec<Rail>,
    pub mesh: Mesh,
    pub findings: Vec<Finding>,
    began: Instant,
}

impl Field<'_> {
    fn cover(&mut self) -> Option<()> {
        // An interruption may have come while the agents were starting.
        self.fleet.run(&[])?;
        match self.survey.pattern {
            Pattern::AllPairs => self.cover_rail(0, None)?,
            Pattern::Random { rounds, seed } => self.cover_rail(0, Some((rounds, seed)))?,
            Pattern::Rails { rounds, seed } => {
                (0..self.rails.len())
                    .try_for_each(|rail| self.cover_rail(rail, rounds.map(|rounds| (rounds, seed))))?;
            }
            Pattern::ManyToOne { target } => self.cover_incast(target)?,
        }
        if !has_started(&self.mesh.pairs) && !has_started(&self.mesh.retests) {
            self.mesh.error = Some(Failure::new(Side::Client, &self.why_nothing_ran()));
        }
        Some(())
    }

    fn why_nothing_ran(&self) -> Error {
        let present = self.mesh.agents.iter().filter(|agent| agent.absence.is_none()).count();
        let trouble = self.mesh.pairs.iter().chain(&self.mesh.retests).flat_map(Pair::troubles).next();
        match trouble {
            _ if present < 2 => Error::unavailable("start the agents", format!("{present} of {} are running", self.mesh.hosts.len()))
                .with_hint("try the launcher by hand; rbench must be at --agent-path on every host, and reach this one over TCP"),
            Some(trouble) => Error::unavailable("measure a pair", &trouble.detail)
                .with_hint("no pair could start; run `rbench doctor` on the hosts, or name --transport tcp"),
            None => Error::unavailable("find the rails", "no two hosts have an active RDMA port").with_hint("run `rbench doctor` on the hosts"),
        }
    }

    /// Those that are still there, and on the rail.
    pub fn members(&self, rail: usize) -> Vec<usize> {
        (0..self.mesh.hosts.len())
            .filter(|host| self.is_present(*host) && self.rails[rail].reaches(*host))
            .collect()
    }

    pub fn is_present(&self, host: usize) -> bool {
        self.mesh.agents[host].absence.is_none()
    }

    fn cover_rail(&mut self, rail: usize, random: Option<(usize, u64)>) -> Option<()> {
        let members = self.members(rail);
        let members = random.map_or(members.clone(), |(_, seed)| schedule::shuffled(&members, seed));
        let rounds = schedule::all_pairs(&members).take(random.map_or(usize::MAX, |(rounds, _)| rounds));
        let (first, count) = (self.mesh.pairs.len(), rounds.len());
        for (number, round) in rounds.enumerate() {
            let on = self.rails[rail].name.as_ref().map_or(String::new(), |name| format!(" on {name}"));
            let fraction = (rail as f64 + number as f64 / count as f64) / self.rails.len() as f64;
            (self.observer)(Milestone::Progress {
                label: &format!("round {} of {count}{on}", number + 1),
                fraction,
            });
            let pairs = self.measure(rail, &round)?;
            self.mesh.pairs.extend(pairs.into_iter().flatten());
            self.publish();
            if number + 1 == FUTILE_ROUNDS.min(count) && !has_started(&self.mesh.pairs[first..]) {
                break;
            }
        }
        let (standard, inquiry) = self.open_inquiry(rail, &self.mesh.pairs[first..]);
        self.mesh.standards[rail] = standard;
        inquiry.pursue(self)
    }

    fn cover_incast(&mut self, target: usize) -> Option<()> {
        self.mesh.pairs = self.measure_incast(target)?;
        self.publish();
        let members = schedule::shuffled(&self.members(0), 0);
        let rounds: Round = schedule::all_pairs(&members).take(REFERENCE_ROUNDS).flatten().collect();
        let reference: Vec<_> = self.retest(0, &rounds)?.into_iter().flatten().collect();
        let (standard, inquiry) = self.open_inquiry(0, &reference);
        self.mesh.standards[0] = standard.clone();
        inquiry.pursue(self)?;

        // Together, the senders should fill the target's link as one of them does.
        let total = |pairs: &[Pair]| {
            pairs.iter().filter_map(|pair| pair.gbit_per_second).reduce(|all, one| all + one)
        };
        let is_short =
            |pairs: &[Pair]| total(pairs).zip(standard.least_gbit).is_some_and(|(all, least)| all < least);
        let is_charged = self.findings.iter().any(|finding| finding.hosts == [target]);
        for _ in 1..INCAST_TRIES {
            if !is_charged && self.is_present(target) && is_short(&self.mesh.pairs) {
                let again = self.measure_incast(target)?;
                let earlier = std::mem::replace(&mut self.mesh.pairs, again);
                // A failure stands, whatever a later try shows.
                self.mesh.retests.extend(
                    earlier
                        .into_iter()
                        .filter(|pair| pair.troubles().any(|it| it.kind == TroubleKind::Failed)),
                );
            }
        }
        if !is_charged && is_short(&self.mesh.pairs) {
            let [all, one] =
                [total(&self.mesh.pairs), standard.median_gbit].map(|gbit| three_digits(gbit.unwrap_or(0.0)));
            let evidence = format!(
                "{all} Gbit/s in all from {} senders at once, where one pair gets {one}",
                self.mesh.pairs.len()
            );
            self.findings.push(Finding { rail: 0, hosts: vec![target], charge: Charge::Receiving, evidence });
        }
        Some(())
    }

    /// Step by step, so that all senders are at the same one.
    fn measure_incast(&mut self, target: usize) -> Option<Vec<Pair>> {
        let senders = self.members(0).into_iter().filter(|host| *host != target && self.is_present(target));
        let senders: Vec<_> = senders.collect();
        let mut all = vec![Measurement::default(); senders.len()];
        for step in 0..self.fleet.steps() {
            let fraction = step as f64 / self.fleet.steps() as f64;
            (self.observer)(Milestone::Progress { label: "many to one", fraction });
            let job = |client: &usize| Job { client: *client, server: target, ports: None, step: Some(step) };
            let mut measurements = self.run_jobs(&senders.iter().map(job).collect::<Vec<_>>())?;
            // Pass marks are for a pair that has its link to itself.
            measurements
                .iter_mut()
                .for_each(|it| drop(it.trouble.take_if(|trouble| trouble.kind == TroubleKind::MissedMark)));
            all = all.into_iter().zip(measurements).map(|(all, one)| all.merged(one)).collect();
        }
        Some(
            senders
                .into_iter()
                .zip(all)
                .map(|(client, it)| pair(0, (client, target), it, Measurement::default()))
                .collect(),
        )
    }

    fn open_inquiry(&self, rail: usize, pairs: &[Pair]) -> (Standard, Inquiry) {
        let pairs = || pairs.iter().filter(|pair| pair.ends().iter().all(|host| self.is_present(*host)));
        // Of two middle values the better, so that one bad host in four does not set the standard.
        let better_median = |mut values: Vec<f64>, is_high_better: bool| {
            values.sort_unstable_by(f64::total_cmp);
            values.get(values.len().checked_sub(usize::from(!is_high_better))? / 2).copied()
        };
        let median_gbit = better_median(pairs().flat_map(Pair::ways).filter_map(|way| way.2).collect(), true);
        let median_latency_ns =
            better_median(pairs().filter_map(|pair| Some(pair.latency_p50_ns? as f64)).collect(), false);
        let standard = Standard {
            rail: self.rails[rail].name.clone(),
            median_gbit,
            median_latency_ns,
            least_gbit: median_gbit.map(|median| median * self.survey.least_bandwidth),
            most_latency_ns: median_latency_ns.map(|median| median * self.survey.most_latency),
        };
        (standard.clone(), Inquiry::new(rail, standard, self.mesh.hosts.len(), pairs()))
    }

    /// Measures pairs that may share hosts, in few rounds. One that has lost a host gives `None`.
    pub fn retest(&mut self, rail: usize, pairs: &[(usize, usize)]) -> Option<Vec<Option<Pair>>> {
        let (rounds, mut results) = (schedule::pack(pairs, self.mesh.hosts.len()), vec![None; pairs.len()]);
        for (number, indices) in rounds.iter().enumerate() {
            (self.observer)(Milestone::Progress {
                label: "testing suspects again",
                fraction: number as f64 / rounds.len() as f64,
            });
            let round: Round = indices.iter().map(|index| pairs[*index]).collect();
            for (index, pair) in indices.iter().zip(self.measure(rail, &round)?) {
                self.mesh.retests.extend(pair.clone());
                results[*index] = pair;
            }
            self.publish();
        }
        Some(results)
    }

    /// One way and then the other, for disjoint pairs. One that has lost a host gives `None`: its
    /// figures would only accuse the other.
    fn measure(&mut self, rail: usize, round: &Round) -> Option<Vec<Option<Pair>>> {
        let job = |(client, server): (usize, usize)| Job {
            client,
            server,
            ports: self.rails[rail].port(client).zip(self.rails[rail].port(server)),
            step: None,
        };
        let (there, back): (Vec<_>, Vec<_>) = round.iter().map(|&(a, b)| (job((a, b)), job((b, a)))).unzip();
        let (there, back) = (self.run_jobs(&there)?, self.run_jobs(&back)?);
        let row = |(&(a, b), (there, back))| {
            (self.is_present(a) && self.is_present(b)).then(|| pair(rail, (a, b), there, back))
        };
        Some(round.iter().zip(there.into_iter().zip(back)).map(row).collect())
    }

    fn run_jobs(&mut self, jobs: &[Job]) -> Option<Vec<Measurement>> {
        let measurements = self.fleet.run(jobs);
        for (ours, theirs) in self.mesh.agents.iter_mut().zip(self.fleet.agents()) {
            ours.absence.clone_from(&theirs.absence);
        }
        let warnings = measurements.iter().flatten().flat_map(|it| &it.warnings);
        self.mesh.warnings = Warning::first_of_each_kind(self.mesh.warnings.iter().chain(warnings));
        measurements
    }

    fn publish(&mut self) {
        self.mesh.seconds = self.began.elapsed().as_secs_f64();
        (self.observer)(Milestone::Result(&self.mesh));
    }
}

fn has_started(pairs: &[Pair]) -> bool {
    let has_figures = |pair: &Pair| pair.gbit_per_second.is_some() || pair.latency_p50_ns.is_some();
    pairs.iter().any(|pair| {
        has_figures(pair) || pair.troubles().all(|trouble| trouble.kind != TroubleKind::Unstarted)
    })
}

fn pair(rail: usize, (client, server): (usize, usize), there: Measurement, back: Measurement) -> Pair {
    // To a kilobit, which keeps a million rows short.
    let rounded = |gbit: Option<f64>| gbit.map(|gbit| (gbit * 1e6).round() / 1e6);
    Pair {
        client,
        server,
        rail,
        gbit_per_second: rounded(there.gbit_per_second),
        reverse_gbit_per_second: rounded(back.gbit_per_second),
        latency_p50_ns: there.latency_p50_ns.into_iter().chain(back.latency_p50_ns).min(),
        trouble: there.trouble.map(Box::new),
        reverse_trouble: back.trouble.map(Box::new),
    }
}
