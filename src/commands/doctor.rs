//! `rbench doctor`.

use rbench_bench::{
    client::Client,
    doctor::{Diagnosis, Machine, examine_path},
    plan::{Ping, Test},
};
use rbench_transports::Fabric;

use crate::{
    args::{Output, Path},
    console,
    exit::{Outcome, Problem},
    outputs::Results,
    render,
};

pub fn run(path: &Path, output: &Output) -> Outcome {
    let (results, plan) =
        (Results::new(output.json, &output.outputs)?, path.plan(Test::Ping(Ping::default()))?);
    plan.validate().map_err(Problem::usage)?;
    // A path over tcp or shm owes nothing to this host's RDMA.
    let own =
        if plan.path.transport.is_none_or(Fabric::is_rdma) { Machine::this().examine() } else { Vec::new() };
    let diagnosis = if path.host.is_some() || plan.path.names_a_path() {
        examine_path(
            &Client::new(path.target()?, path.secret.token()?, console::interrupt_on_signals()?),
            &plan,
            own,
        )
    } else {
        Diagnosis::new(own)
    };
    Ok(results.deliver(&diagnosis, diagnosis.verdict, || render::doctor::text(&diagnosis)))
}
