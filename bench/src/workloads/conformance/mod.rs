//! Named cases for the rules of verbs, each run with either host as the requester.
//!
//! `cases` has the tables. Both hosts run a case's one function, in which each step belongs to a role: see [`Case`].

mod abilities;
mod case;
mod cases;
mod connect;
mod deviations;
mod host;
mod memory;
mod messages;
mod portable;

use std::{sync::Mutex, time::Instant};

use rbench_transports::{QpType, QueueSpec, Quirks, Result, Transport, verbs::raw::RawDevice};

pub(crate) use self::cases::ALL;
use self::{
    abilities::Abilities,
    case::{Case, Role, Step, Stop},
    cases::Definition,
    connect::Device,
    deviations::Deviation,
};
use super::Workload;
use crate::{
    Side,
    driver::{PeerConns, Worker, WorkerResources, WorkerTransport},
    lock,
    measure::Budget,
    plan::{Cases, Effect},
    report::Probe,
    verdict::Status,
};

/// On a healthy fabric, UC and UD may lose a message. So may RC lose the NAK of an error, which is sent only once.
const TRIES_WITHOUT_ACKNOWLEDGEMENTS: usize = 3;
/// What any case but the large ones registers.
const USUAL_BYTES: usize = 2 << 20;

pub(crate) struct ConformanceWorkload {
    selection: Cases,
    /// The worker takes it, so that the device is closed before the audit. Only verbs has one.
    device: Mutex<Option<RawDevice>>,
}

impl ConformanceWorkload {
    pub fn new(selection: &Cases, quirks: &Quirks, device: Option<RawDevice>) -> Result<Self> {
        quirks.require_host_access("conformance")?;
        Ok(Self { selection: selection.clone(), device: Mutex::new(device) })
    }
}

/// Fails the run in the usual way, with the usual hints, if the hosts cannot exchange a message at all.
fn prove_the_path<T: Transport>(worker: &mut Worker<'_>, transport: &WorkerTransport<T>) -> Result<()> {
    transport.with_conns(worker, &QueueSpec::small(PeerConns::RESERVED), (1, QpType::Rc), |_, _, _| Ok(()))
}

impl Workload for ConformanceWorkload {
    fn worker_resources(&self, _: Side) -> Vec<WorkerResources> {
        let optional_bytes = 2 * cases::LARGE_ON_A_NIC as u64;
        vec![WorkerResources {
            optional_bytes,
            ..WorkerResources::new(false, &QueueSpec::small(USUAL_BYTES))
        }]
    }

    fn work<T: Transport>(&self, worker: &mut Worker<'_>, transport: &WorkerTransport<T>) -> Result<()> {
        prove_the_path(worker, transport)?;
        let mut device = lock(&self.device).take().map(|device| Device::new(device, worker)).transpose()?;
        let abilities = Abilities::agree(worker, device.as_ref(), transport.inner.quirks().is_software)?;
        let chosen = Vec::from_iter(ALL.iter().filter(|it| self.selection.selects(&it.name, it.effect)));
        for (number, definition) in chosen.iter().enumerate() {
            worker.progress.begin_stage(definition.name.clone(), number, chosen.len(), Budget::UNLIMITED);
            let began = Instant::now();
            let mut run = |requester: Side, attempt: usize| {
                let role = if worker.side == requester { Role::Requester } else { Role::Responder };
                let seed = worker.seed() ^ (((number * 2 + requester as usize) * 4 + attempt) as u64) << 32;
                worker.progress.step("run a case");
                match &mut device {
                    Some(device) => {
                        let deviations = Deviation::of(&definition.name, requester, &abilities.drivers);
                        Case::new(worker, device, &abilities, definition, &deviations, role, seed).run()
                    }
                    None => portable::run(worker, transport, &abilities, definition, role, seed),
                }
            };
            let (status, detail, timed_out) = self.examine(definition, &abilities, &mut run)?;
            // A path that has died breaks no rule of the case that was running.
            if timed_out {
                prove_the_path(worker, transport)
                    .map_err(|error| error.with_detail(format!("after the case {}", definition.name)))?;
            }
            let is_known_deviation = status == Status::Pass && !detail.is_empty();
            worker.run.side_result().probes.push(Probe {
                name: definition.name.clone(),
                proves: definition.rule.into(),
                status,
                detail,
                duration_ns: Some(began.elapsed().as_nanos() as u64),
                is_known_deviation,
            });
            if status == Status::Fail
                && self.selection.fail_fast
                && !worker.plan().expects_failure_of(&definition.name)
            {
                break;
            }
        }
        Ok(())
    }
}

impl ConformanceWorkload {
    /// Returns the status and its detail, which both hosts have alike, and whether a wait ran out.
    fn examine(
        &self,
        definition: &Definition,
        abilities: &Abilities,
        run: &mut dyn FnMut(Side, usize) -> Result<Step>,
    ) -> Result<(Status, String, bool)> {
        if definition.effect == Effect::Disruptive && !self.selection.disruptive && !abilities.is_all_software
        {
            return Ok((
                Status::Skip,
                "it can disturb other users of a NIC, so it needs --disruptive".into(),
                false,
            ));
        }
        if let Err(Stop::Skip(reason)) = abilities.allow(definition.qp_type, definition.opcode) {
            return Ok((Status::Skip, reason, false));
        }
        let prevented = Deviation::that_prevents(&definition.name, &abilities.drivers);
        if let Some(reason) = prevented.filter(|_| abilities.quirks.fabric.is_verbs()) {
            return Ok((Status::Skip, reason, false));
        }
        let mut known = String::new();
        let may_lose = definition.qp_type.is_lossy() || definition.effect != Effect::Harmless;
        // Within one port, the other direction is the same transfer again.
        let directions = if definition.is_large() && abilities.is_loopback { 1 } else { 2 };
        for requester in [Side::Client, Side::Server].into_iter().take(directions) {
            let mut outcome = run(requester, 0)?;
            for attempt in 1..TRIES_WITHOUT_ACKNOWLEDGEMENTS {
                if may_lose && matches!(&outcome, Err(Stop::Fail(it)) if it.may_be_loss) {
                    outcome = run(requester, attempt)?;
                }
            }
            match outcome {
                Ok(()) => {}
                Err(Stop::Skip(reason)) => return Ok((Status::Skip, reason, false)),
                Err(Stop::Fail(finding)) => {
                    let words = format!("{}, but {}", finding.expected, finding.happened);
                    let deviations = Deviation::of(&definition.name, requester, &abilities.drivers);
                    match deviations.iter().find(|it| it.explains(&words)) {
                        Some(deviation) => known = deviation.describe(),
                        None => return Ok((Status::Fail, finding.describe(requester), finding.may_be_loss)),
                    }
                }
            }
        }
        Ok((Status::Pass, known, false))
    }
}
