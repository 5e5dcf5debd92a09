//! Takes one side of a run through its phases: open, check, listen, work, audit.

use std::sync::{Arc, mpsc};

use rbench_transports::{
    Clock, ConnectMode, Error, Fabric, Quirks, Result, Transport,
    host::{Sysfs, counters},
    sockets::{Shm, Tcp},
    verbs::Verbs,
};

use super::{
    Dock, Layer, Needs, Worker, cores,
    crew::Crew,
    gate::{Errand, Gate},
    gauge::Gauge,
    run::Run,
    supervisor::{guard, spawn},
};
use crate::{
    Side,
    audit::Baseline,
    lock,
    plan::Test,
    report::ClockFacts,
    workloads::{
        Workload, churn::Churning, lifecycle::Checkup, ping::Pinging, transaction::Transacting,
        transfer::Transfers,
    },
};

pub(super) fn conduct(run: &Arc<Run>, layer: &impl Layer) -> Result<()> {
    let gauge = run.new_gauge();
    gauge.step("open the device");
    let (plan, fabric, end) = (&run.session.plan, run.route.fabric, run.end(run.side()));
    let lacking = if fabric.is_rdma() {
        plan.tuning.needs_ib_transport().filter(|_| fabric == Fabric::Iwarp)
    } else {
        plan.tuning.needs_rdma()
    };
    if let Some(flag) = lacking {
        return Err(Error::unsupported(format!("{fabric} has no setting for {flag}"))
            .with_hint(format!("leave out {flag}, or use InfiniBand or RoCE")));
    }
    let clock = ClockFacts::of(Clock::get());
    run.findings().host.clock = Some(clock);
    run.findings().host.note_versions(&Sysfs::real());
    let device = end.port.as_ref().map(|port| port.device.as_str());
    let baseline = plan.test.audits_leaks().then(|| Baseline::take(device));
    let counters_before = &read_counters(run);
    let conductor = Conductor { run, gauge: &gauge, baseline, counters_before };
    guard(run, || match (fabric, run.route.connect) {
        (Fabric::Shm, _) => conductor.choose_workload(layer.wrap(Shm::new(plan.tuning.backing))),
        (Fabric::Tcp, _) => conductor.choose_workload(layer.wrap(Tcp::new(plan.tuning.backing))),
        (_, ConnectMode::Direct) => conductor.choose_workload(layer.wrap(Verbs::direct(
            fabric,
            end,
            &plan.tuning,
            Arc::clone(&run.post_office),
        )?)),
        _ => conductor.choose_workload(layer.wrap(Verbs::with_cm(fabric, end, &plan.tuning)?)),
    });
    // A run that failed before its workers started has not got as far as this.
    if run.findings().host.counters.is_none() {
        note_counters(run, counters_before);
    }
    gauge.set_waiting(true);
    Ok(())
}

fn read_counters(run: &Run) -> counters::Counters {
    let of_port = run
        .end(run.side())
        .port
        .as_ref()
        .map(|port| counters::read(&Sysfs::real(), port))
        .unwrap_or_default();
    let rides_on_tcp = matches!(run.route.fabric, Fabric::Tcp | Fabric::Iwarp);
    if of_port.is_empty() && rides_on_tcp { counters::read_host_tcp() } else { of_port }
}

fn note_counters(run: &Run, before: &counters::Counters) {
    let after = read_counters(run);
    let moved = counters::change(before, &after);
    run.findings().host.saturated_counters = counters::saturated(&after);
    run.findings().host.counters = (!moved.is_empty()).then_some(moved);
}

struct Conductor<'a> {
    run: &'a Arc<Run>,
    gauge: &'a Gauge,
    baseline: Option<Baseline>,
    counters_before: &'a counters::Counters,
}

impl Conductor<'_> {
    fn swap<T: serde::de::DeserializeOwned>(&self, topic: &str, value: &impl serde::Serialize) -> Result<T> {
        self.gauge.set_waiting(true);
        self.run.swap(topic, value)
    }

    fn choose_workload<T: Transport>(self, transport: T) -> Result<()> {
        let quirks = transport.quirks().meet(&self.swap::<Quirks>("quirks", transport.quirks())?);
        let plan = &self.run.session.plan;
        let threads = plan.threads as usize;
        match &plan.test {
            Test::Ping(ping) => self.perform(Pinging::new(ping, threads, &quirks)?, transport, quirks),
            Test::Latency(latency) => {
                self.perform(Transfers::latency(latency, threads, &quirks)?, transport, quirks)
            }
            Test::Bandwidth(it) => {
                self.perform(Transfers::bandwidth(it, threads, &quirks)?, transport, quirks)
            }
            Test::Churn(churn) => self.perform(Churning::new(churn, threads, &quirks)?, transport, quirks),
            Test::Transaction(it) => self.perform(Transacting::new(it, threads, &quirks)?, transport, quirks),
            Test::Lifecycle(lifecycle) => self.perform(Checkup::new(lifecycle), transport, quirks),
        }
    }

    fn perform<T: Transport, W: Workload>(self, workload: W, transport: T, quirks: Quirks) -> Result<()> {
        let (run, side) = (self.run, self.run.side());
        let stations = workload.stations(side);
        let needs = Needs::of(&stations, run);
        let _reservation = run.session.quota.as_ref().map(|quota| quota.reserve(needs)).transpose()?;
        needs.check_this_host(run, transport.quirks())?;
        let seating = cores::seat(run, &stations)?;

        self.gauge.step("listen");
        let transport = Arc::new(transport);
        let mut gate = Gate::open(run, Arc::clone(&transport), self.gauge)?;
        if !workload.uses_the_listener() {
            gate.close();
        }
        let peer_port: u16 = self.swap("port", &gate.port())?;
        let port = if side == Side::Server { gate.port() } else { peer_port };

        let (errands, requests) = mpsc::channel();
        let crew = Arc::new(Crew::new(stations.len(), quirks, port, errands, gate.bell()));
        let workload = Arc::new(workload);
        let mut threads = Vec::new();
        for (index, seat) in seating.seats.iter().cloned().enumerate() {
            let (gauge, bell) = (run.new_gauge(), run.new_bell()?);
            gauge.step("start a worker");
            let dock = Dock::new(
                Arc::clone(&transport),
                gate.add_worker(bell.clone(), stations[index].connections),
                bell,
            );
            let (workload, crew) = (Arc::clone(&workload), Arc::clone(&crew));
            threads.push(spawn(run, format!("worker-{index}"), move |run| {
                work(&*workload, Worker::new(index, run, &crew, &gauge, seat, dock.sleeps_soundly()), dock);
            })?);
        }
        drop(transport);
        guard(run, || gate.serve(&requests, threads.len()));
        run.findings().host.shared_cores = seating.shared_cores();
        drop(seating);
        // Before any teardown is waited for: after a failure, that may outlast the report.
        self.gauge.step("read the counters");
        note_counters(run, self.counters_before);
        self.gauge.step("close the device");
        drop(gate);
        guard(run, || run.check().and_then(|()| self.audit(&crew)));
        crew.dismiss(run);
        self.gauge.set_waiting(true);
        threads.into_iter().for_each(|thread| drop(thread.join()));
        Ok(())
    }

    /// The workers are still alive here: the kernel names an object's owner only while it lives.
    fn audit(&self, crew: &Crew) -> Result<()> {
        let Some(baseline) = &self.baseline else { return Ok(()) };
        lock(&self.run.bells).clear();
        // On one machine, what the peer has yet to destroy would look like a leak at our port.
        self.swap::<()>("closed", &())?;
        self.gauge.step("count what is left");
        let audit = baseline.audit(&crew.retire(), crew.port, || self.gauge.pulse());
        self.run.findings().host.audit = Some(audit);
        Ok(())
    }
}

/// The life of a worker's thread.
fn work<T: Transport>(workload: &impl Workload, mut worker: Worker<'_>, dock: Dock<T>) {
    let run = worker.run;
    guard(run, || {
        worker.pin()?;
        workload.work(&mut worker, &dock)?;
        dock.prove_port_reusable(&mut worker)
    });
    drop(dock);
    worker.crew.send(Errand::Finished);
    worker.gauge.set_waiting(true);
    guard(run, || worker.crew.await_dismissal(run));
}
