//! Finds out, by measuring again, which of a rail's shortfalls are real and where they come from.
//!
//! 1. A host that fell short with most of its partners is tried against good ones.
//! 2. Each pair that no bad host explains is measured again.
//! 3. The ends of a pair that stays bad are tried against good partners. If both do well, it is the link.
//!
//! Only fresh measurements decide. Among a million first ones, some are bad by chance.

use std::collections::HashSet;

use super::{
    Fault, Pair, Standard,
    blame::{Charge, Finding},
    survey::Field,
};
use crate::report::{Warning, WarningKind};

/// Two of these must agree.
const TRIES: usize = 3;
/// No host has more of its pairs measured again, which bounds the rounds on a very noisy fabric.
const RETESTS_PER_HOST: usize = 8;

#[derive(Clone, Copy, Default)]
struct Record {
    tested: usize,
    bad: usize,
    is_tried: bool,
    is_guilty: bool,
}

impl Record {
    fn bad_share(self) -> f64 {
        self.bad as f64 / self.tested.max(1) as f64
    }
}

pub(super) struct Inquiry {
    rail: usize,
    standard: Standard,
    /// By host.
    records: Vec<Record>,
    shortfalls: Vec<Pair>,
    /// Their ends, both ways round.
    bad_pairs: HashSet<(usize, usize)>,
}

impl Inquiry {
    pub fn new<'a>(
        rail: usize,
        standard: Standard,
        hosts: usize,
        pairs: impl Iterator<Item = &'a Pair>,
    ) -> Self {
        let (mut records, mut shortfalls) = (vec![Record::default(); hosts], Vec::new());
        for pair in pairs {
            let is_bad = standard.rejects(pair);
            for host in pair.ends() {
                records[host].tested += 1;
                records[host].bad += usize::from(is_bad);
            }
            shortfalls.extend(is_bad.then(|| pair.clone()));
        }
        let bad_pairs = shortfalls.iter().flat_map(Pair::ways).map(|way| (way.0, way.1)).collect();
        Self { rail, standard, records, shortfalls, bad_pairs }
    }

    pub fn pursue(mut self, field: &mut Field<'_>) -> Option<()> {
        let members = field.members(self.rail);
        if self.shortfalls.len() > 1 && self.records.iter().all(|record| record.bad == record.tested) {
            let evidence = self.evidence(&self.shortfalls[..1]).1;
            field.findings.push(Finding {
                rail: self.rail,
                hosts: members,
                charge: Charge::Everything,
                evidence,
            });
            return Some(());
        }
        // A host that has met nobody, having sat out or lost its partners, is tried too.
        let is_doubtful =
            |host: &usize| self.records[*host].tested == 0 || self.records[*host].bad_share() > 0.5;
        self.try_hosts(field, members.into_iter().filter(is_doubtful).collect())?;
        let links = self.retest_pairs(field)?;
        self.try_hosts(field, links.iter().flat_map(|link| link.hosts.clone()).collect())?;
        field.findings.extend(
            links.into_iter().filter(|link| link.hosts.iter().all(|host| !self.records[*host].is_guilty)),
        );
        Some(())
    }

    /// Hosts that have done well with somebody, and if there are enough, with most.
    fn good_partners(&self, field: &Field<'_>) -> Vec<usize> {
        let mut good = field.members(self.rail);
        good.retain(|host| {
            self.records[*host].bad < self.records[*host].tested && !self.records[*host].is_guilty
        });
        let best: Vec<_> =
            good.iter().copied().filter(|host| self.records[*host].bad_share() <= 0.5).collect();
        if best.len() >= 2 { best } else { good }
    }

    fn try_hosts(&mut self, field: &mut Field<'_>, mut hosts: Vec<usize>) -> Option<()> {
        hosts.retain(|host| !std::mem::replace(&mut self.records[*host].is_tried, true));
        let good = self.good_partners(field);
        let mut trials = Vec::new();
        for (number, host) in hosts.into_iter().enumerate() {
            // Each starts further on, so that the trials can share rounds.
            let others = || {
                good.iter().cycle().skip(number * TRIES).take(good.len()).copied().filter(|it| *it != host)
            };
            // A pair that was bad may be a bad link, which says nothing about the host.
            let untainted: Vec<_> =
                others().filter(|it| !self.bad_pairs.contains(&(host, *it))).take(TRIES).collect();
            let partners = if untainted.is_empty() { others().take(TRIES).collect() } else { untainted };
            trials.extend(partners.into_iter().cycle().take(TRIES).map(|partner| (host, partner)));
        }
        for (trial, results) in trials.chunks(TRIES).zip(field.retest(self.rail, &trials)?.chunks(TRIES)) {
            let results: Vec<_> = results.iter().flatten().cloned().collect();
            if self.is_mostly_bad(&results) {
                let (host, (charge, evidence)) = (trial[0].0, self.evidence(&results));
                self.records[host].is_guilty = true;
                field.findings.push(Finding { rail: self.rail, hosts: vec![host], charge, evidence });
            }
        }
        Some(())
    }

    /// Returns the pairs that stay bad.
    fn retest_pairs(&mut self, field: &mut Field<'_>) -> Option<Vec<Finding>> {
        let mut open = std::mem::take(&mut self.shortfalls);
        open.retain(|pair| {
            pair.ends().iter().all(|host| !self.records[*host].is_guilty && field.is_present(*host))
        });
        open.sort_by(|a, b| self.merit(a).total_cmp(&self.merit(b)));
        let mut spent = vec![0; self.records.len()];
        let (chosen, left): (Vec<_>, Vec<_>) = open.into_iter().partition(|pair| {
            let has_room = pair.ends().iter().all(|host| spent[*host] < RETESTS_PER_HOST);
            pair.ends().into_iter().for_each(|host| spent[host] += usize::from(has_room));
            has_room
        });
        let mut results: Vec<Vec<Pair>> = vec![Vec::new(); chosen.len()];
        for _ in 0..TRIES {
            let is_settled = |so_far: &[Pair]| matches!(so_far, [a, b] if self.standard.rejects(a) == self.standard.rejects(b));
            let due: Vec<_> = (0..chosen.len()).filter(|at| !is_settled(&results[*at])).collect();
            let ends: Vec<_> = due.iter().map(|at| (chosen[*at].client, chosen[*at].server)).collect();
            due.into_iter()
                .zip(field.retest(self.rail, &ends)?)
                .for_each(|(at, pair)| results[at].extend(pair));
        }
        results.retain(|tries| !tries.is_empty());
        let (confirmed, cleared): (Vec<_>, Vec<_>) =
            results.into_iter().partition(|tries| self.is_mostly_bad(tries));
        field.mesh.cleared += cleared.len() as u64;
        // A missed pass mark stands until it is cleared. Being slower than the peers once does not.
        let (standing, unsure): (Vec<_>, Vec<_>) =
            left.into_iter().partition(|pair| pair.troubles().next().is_some());
        if !unsure.is_empty() {
            field.mesh.warnings.push(Warning {
                kind: WarningKind::UnsteadyRate,
                message: format!(
                    "{} more pairs fell short of their peers, too many to test again; the worst were",
                    unsure.len()
                ),
                hint: "the figures scatter widely: measure for longer with --duration, on idle hosts".into(),
            });
        }
        let link = |tries: Vec<Pair>| {
            let (charge, evidence) = self.evidence(&tries);
            Finding { rail: self.rail, hosts: tries[0].ends().to_vec(), charge, evidence }
        };
        Some(confirmed.into_iter().chain(standing.into_iter().map(|pair| vec![pair])).map(link).collect())
    }

    /// Lowest for the pair that is furthest from the standard.
    fn merit(&self, pair: &Pair) -> f64 {
        let bandwidth =
            pair.ways().map(|way| way.2.zip(self.standard.least_gbit).map(|(gbit, least)| gbit / least));
        let latency = self
            .standard
            .most_latency_ns
            .zip(pair.latency_p50_ns)
            .map(|(most, latency)| most / latency as f64);
        let troubled = pair.troubles().next().map(|_| 0.0);
        bandwidth.into_iter().chain([latency, troubled]).flatten().fold(1.0, f64::min)
    }

    fn is_mostly_bad(&self, tries: &[Pair]) -> bool {
        2 * tries.iter().filter(|pair| self.standard.rejects(pair)).count() > tries.len()
    }

    /// What most of the tries show about their client, with an example.
    fn evidence(&self, tries: &[Pair]) -> (Charge, String) {
        let showing = |fault: Fault| tries.iter().filter(move |pair| self.standard.finds(fault, pair));
        let faults: Vec<_> =
            Fault::ALL.into_iter().filter(|fault| 2 * showing(*fault).count() > tries.len()).collect();
        let charge = match faults[..] {
            [Fault::Forward] => Charge::Sending,
            [Fault::Reverse] => Charge::Receiving,
            _ => Charge::BothWays,
        };
        let shown = if faults.is_empty() { Fault::ALL.to_vec() } else { faults };
        let examples = shown
            .into_iter()
            .filter_map(|fault| Some((fault, self.standard.describe(fault, showing(fault).next()?))));
        let mut examples: Vec<_> = examples.collect();
        examples.dedup_by(|later, first| later.0 == Fault::Reverse && first.0 == Fault::Forward);
        (charge, examples.into_iter().map(|example| example.1).collect::<Vec<_>>().join("; "))
    }
}
