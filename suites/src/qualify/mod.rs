//! A suite of runs with thresholds, on one port or on all, and one verdict over them.

mod coverage;
mod gpudirect;
mod port_pair;
mod result;
mod sweeps;

use std::{thread, time::SystemTime};

use rbench_bench::{
    Failure, Plan, Report, Side, Update,
    client::Client,
    plan::MemoryPlan,
    report::set_ceilings,
    verdict::{Invocation, Verdict},
};
use rbench_transports::{
    Error, ErrorKind, Tuning,
    host::{Inventory, Port},
};

use self::port_pair::PortPair;
pub use self::{
    result::{Profile, Qualification, SuiteFacts, join, summarise},
    sweeps::{Knee, Sweep},
};
use crate::{
    doctor::{self, Diagnosis, Machine},
    expected::Expected,
    lists::ports::PortSelection,
    runs::{Runs, Skipped, Step},
};

/// Which of this host's ports a suite runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    /// The one that a single test would take.
    #[default]
    OnePort,
    EachPort,
    /// Every step on all ports at the same time.
    AllPortsAtOnce,
}

/// What is examined before the runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Doctor {
    #[default]
    Nothing,
    /// Once, and without a ping.
    ThisHost,
    /// For each port, this host and the way to the server.
    EachPath,
}

/// The name of the suite that has a short report.
pub const CHECK: &str = "check";

#[derive(Default)]
pub struct Suite<'a> {
    /// The command. Without it and a profile, the suite is one test, repeated.
    pub test: Option<&'static str>,
    pub profile: Option<Profile>,
    pub doctor: Doctor,
    pub expected: Option<Expected>,
    /// Their plans all ask for the same transport and devices.
    pub steps: Vec<Step>,
    pub coverage: Coverage,
    /// The whole suite is repeated, so that a slow drift shows as noise and not as a change.
    pub repeats: u32,
    pub baseline: &'a [Report],
    /// The runs of the profile that the user has not chosen.
    pub left_out: Vec<Skipped>,
    /// Whether the first failure ends it.
    pub fails_fast: bool,
}

/// Progress of a suite that has not ended.
pub enum SuiteUpdate<'a> {
    /// `fraction` is of the whole suite.
    Progress { title: &'a str, fraction: f64 },
    /// Something has been added. The verdict stays `interrupted` until the end.
    Result(&'a Qualification),
}

impl Suite<'_> {
    /// A run that fails stops nothing. It gives up only a path that cannot even be tried, and a server that is gone. `selection` narrows a
    /// [`Coverage`] of several ports.
    pub fn run(
        &self,
        selection: &PortSelection,
        client: &Client,
        observer: &mut dyn FnMut(SuiteUpdate<'_>),
    ) -> Qualification {
        let started = SystemTime::now();
        let runs = Runs::new(client, self.baseline);
        let first = self.steps.first().map(|step| &step.plan);
        let test = self.test.or(first.map(|plan| plan.test.name())).unwrap_or_default();
        let mut result = Qualification::new(
            test,
            started,
            SuiteFacts {
                profile: self.profile.clone(),
                skipped: self.left_out.clone(),
                ..SuiteFacts::default()
            },
        );
        let opened =
            first.map_or(Ok(Vec::new()), |plan| self.open_port_pairs(&runs, plan, selection, &mut result));
        result.error = opened.as_ref().err().cloned().or(runs.lost_server());
        let port_pairs = opened.unwrap_or_default();
        summarise(&mut result, true);

        let together = if self.coverage == Coverage::AllPortsAtOnce { port_pairs.len().max(1) } else { 1 };
        let turns: Vec<Vec<Step>> = (port_pairs.chunks(together))
            .flat_map(|port_pairs| {
                self.steps.iter().map(|step| {
                    port_pairs
                        .iter()
                        .enumerate()
                        .map(|(number, port_pair)| port_pair.place(step, number))
                        .collect()
                })
            })
            .collect();
        let total = turns.len() * self.repeats.max(1) as usize;
        for (number, turn) in turns.iter().cycle().take(total).enumerate() {
            observer(SuiteUpdate::Result(&result));
            if client.interrupt.is_raised() {
                return result;
            }
            if self.fails_fast && result.verdict() == Verdict::Fail {
                let skip = |step: &Step| Skipped { name: step.title().into(), reason: "--fail-fast".into() };
                turns.iter().skip(number).flatten().for_each(|step| result.add(Err(skip(step))));
                break;
            }
            let mut show = |fraction| {
                observer(SuiteUpdate::Progress {
                    title: turn[0].title(),
                    fraction: (number as f64 + fraction) / total as f64,
                })
            };
            show(0.0);
            let mut results = run_together(&runs, turn, &mut show);
            self.share_links(turn, &mut results);
            results.into_iter().for_each(|it| result.add(it));
            result.error = runs.lost_server();
            result.invocation = Invocation::since(started);
            summarise(&mut result, true);
            // Going on without a server, or repeating a lone test that cannot start, would only repeat the wait.
            let is_unstarted = self.profile.is_none()
                && result.runs.first().is_some_and(|run| run.verdict() == Verdict::Error);
            if result.error.is_some() || is_unstarted {
                break;
            }
        }
        result.facts.diagnoses.extend(gpudirect::examine(&result.facts.runs));
        summarise(&mut result, false);
        result
    }

    fn open_port_pairs(
        &self,
        runs: &Runs<'_>,
        plan: &Plan,
        selection: &PortSelection,
        result: &mut Qualification,
    ) -> Result<Vec<PortPair>, Failure> {
        if self.doctor == Doctor::Nothing {
            return Ok(vec![PortPair::as_planned(plan)]);
        }
        let inventory =
            if plan.path.transport.is_none() { Inventory::of_this_host() } else { plan.inventory() };
        let mut ports = port_pair::ports_for(&plan.path, &inventory);
        let rails = inventory.rails();
        // --transport may ask for the slower ports of another link layer.
        if selection.rails_only
            && selection.list.is_none()
            && ports.iter().any(|(port, _)| rails.contains(&port))
        {
            ports.retain(|(port, _)| rails.contains(&port));
        }
        if self.doctor == Doctor::ThisHost {
            result.diagnoses.push(self.examine_this_host(plan, selection));
            return if ports.is_empty() { Ok(Vec::new()) } else { PortPair::each(plan, &ports, selection) };
        }
        let mut port_pairs = match self.coverage {
            Coverage::OnePort => vec![PortPair::as_planned(plan)],
            _ => PortPair::each(plan, &ports, selection)?,
        };
        runs.client()
            .check_for_a_device(plan, &inventory)
            .map_err(|error| Failure::new(Side::Client, &error))?;
        let tuning = self.common_tuning();
        // The doctor examines the way to as many GPUs as any step uses.
        let gpus = |memory: &&MemoryPlan| {
            [Side::Client, Side::Server].iter().filter(|it| !memory.of(**it).is_host()).count()
        };
        let memory =
            self.steps.iter().map(|step| &step.plan.memory).max_by_key(gpus).cloned().unwrap_or_default();
        let plan = &Plan { tuning, memory, ..plan.clone() };
        port_pairs.retain_mut(|port_pair| {
            let diagnosis = port_pair.examine(runs, plan);
            let is_open = !diagnosis.is_interrupted
                && diagnosis.error.as_ref().is_none_or(|it| it.kind != ErrorKind::Unavailable);
            result.diagnoses.push(diagnosis);
            is_open
        });
        if self.coverage != Coverage::OnePort {
            let coverage = coverage::examine(selection, &inventory, &ports, &port_pairs, &result.diagnoses);
            result.diagnoses.extend(coverage);
        }
        result.diagnoses.extend(self.expected.iter().map(|expected| {
            let mut diagnosis =
                doctor::diagnose("doctor", doctor::examine_equipment(expected, Some(runs.client())));
            diagnosis.name = Some("the equipment".into());
            diagnosis
        }));
        Ok(port_pairs)
    }

    /// It leaves out the ports that are no rails, or that `selection` does not have.
    fn examine_this_host(&self, plan: &Plan, selection: &PortSelection) -> Diagnosis {
        let machine = Machine::for_path(&plan.path);
        let inventory = &machine.inventory;
        let rails = inventory.rails();
        let is_left_out = |port: &&Port| match &selection.list {
            None => !rails.is_empty() && !rails.contains(port),
            Some(list) => !list.includes(&port.name.to_string()),
        };
        let left_out =
            Vec::from_iter(inventory.ports.iter().filter(is_left_out).map(|port| port.name.to_string()));
        let mut findings = machine.examine_accepting(plan.accepted_rate_gbit);
        findings.extend(doctor::examine_all_gpus(inventory));
        findings.retain(|it| it.subject.iter().all(|port| !left_out.contains(port)));
        // Only the file can say that half of the cards are uncabled by design.
        let lists_ports = self.expected.iter().any(|it| !it.ports.is_empty());
        let mut dead = if lists_ports { machine.dead_rails() } else { machine.idle_rails() };
        dead.retain(|it| it.subject.iter().all(|port| selection.includes(port)));
        findings.splice(0..0, dead);
        let names = Vec::from_iter(inventory.ports.iter().map(|it| (it.name.to_string(), it.is_usable())));
        let active = names.iter().filter(|it| it.1).map(|it| it.0.as_str());
        findings.extend(coverage::named_ports(selection, active, names.iter().map(|it| it.0.as_str())));
        findings.extend(self.expected.iter().flat_map(|expected| expected.checks(inventory)));
        doctor::diagnose("doctor", findings)
    }

    /// The settings that all steps agree on. The doctor examines the path with those.
    fn common_tuning(&self) -> Tuning {
        fn common<T: PartialEq + Default>(steps: &[Step], setting: impl Fn(&Tuning) -> T) -> T {
            let mut all = steps.iter().map(|step| setting(&step.plan.tuning));
            all.next().filter(|first| all.all(|other| other == *first)).unwrap_or_default()
        }
        Tuning {
            mtu: common(&self.steps, |it| it.mtu),
            service_level: common(&self.steps, |it| it.service_level),
            traffic_class: common(&self.steps, |it| it.traffic_class),
            pkey_index: common(&self.steps, |it| it.pkey_index),
            qp_timeout: common(&self.steps, |it| it.qp_timeout),
            retries: common(&self.steps, |it| it.retries),
            no_fast_paths: common(&self.steps, |it| it.no_fast_paths),
            no_relaxed_ordering: common(&self.steps, |it| it.no_relaxed_ordering),
            ..Tuning::default()
        }
    }

    /// Runs at the same time have only their part of a link that they share, and are judged by that.
    fn share_links(&self, steps: &[Step], results: &mut [Result<Report, Skipped>]) {
        let ran = steps.iter().zip(results).filter_map(|(step, it)| Some((step, it.as_mut().ok()?)));
        let (steps, mut reports): (Vec<_>, Vec<_>) = ran.unzip();
        if reports.len() > 1 {
            set_ceilings(&mut reports);
            steps
                .into_iter()
                .zip(reports)
                .for_each(|(step, report)| report.apply(&step.thresholds, self.baseline));
        }
    }
}

fn run_together(runs: &Runs<'_>, steps: &[Step], show: &mut dyn FnMut(f64)) -> Vec<Result<Report, Skipped>> {
    thread::scope(|scope| {
        let spawn = |step| thread::Builder::new().spawn_scoped(scope, move || runs.run(step, &mut |_| {}));
        let others: Vec<_> = steps[1..].iter().map(spawn).collect();
        let first = runs.run(&steps[0], &mut |update| {
            if let Update::Progress { fraction, .. } = update {
                show(fraction);
            }
        });
        let others = others.into_iter().zip(&steps[1..]).map(|(thread, step)| match thread {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(cause) => {
                let failure = Failure::new(Side::Client, &Error::unavailable("start a thread", cause));
                Ok(Report::unstarted(step.plan.clone(), Some(failure)))
            }
        });
        [first].into_iter().chain(others).collect()
    })
}
