//! One path that a suite runs over.

use rbench_transports::{
    Error, Fabric,
    host::{Port, PortName},
    route::Wishes,
};

use super::{Coverage, Step};
use crate::{
    Failure, Plan, Report, Side,
    client::{Client, Target, inventory_for},
    doctor::{self, Diagnosis, Finding, Machine},
    plan::{Amount, Ping, Test},
};

/// How long the server's port of the same name gets to show that it is the partner.
const NAMESAKE_SECONDS: f64 = 2.0;

pub(super) struct Lane {
    path: Wishes,
    /// Where there may be several lanes.
    port: Option<PortName>,
}

impl Lane {
    pub fn as_planned(plan: &Plan) -> Self {
        Self { path: plan.path.clone(), port: None }
    }

    pub fn all(
        client: &Client,
        plan: &Plan,
        coverage: Coverage,
        may_use_shm: bool,
    ) -> Result<Vec<Self>, Failure> {
        let path = &plan.path;
        let is_wanted = |port: &Port| {
            port.is_active()
                && path.transport.is_none_or(|fabric| port.fabrics().contains(&fabric))
                && path.device.as_ref().is_none_or(|wish| port.name.is_meant_by(wish))
        };
        let ports: Vec<_> =
            inventory_for(plan).ports.into_iter().filter(is_wanted).map(|port| port.name).collect();
        let would_use_shm =
            ports.is_empty() && !path.names_a_path() && matches!(client.target, Target::Embedded(_));
        if would_use_shm && !may_use_shm {
            let error = Error::unavailable(
                "choose a path",
                "this host has no active RDMA port, and this profile is for one",
            )
            .with_hint(
                "run `rbench doctor`; without RDMA, use --profile smoke, or name --transport shm or tcp",
            );
            return Err(Failure::new(Side::Client, &error));
        }
        // Without a port, the doctor says what is lacking.
        if coverage == Coverage::OnePort || ports.is_empty() {
            return Ok(vec![Self::as_planned(plan)]);
        }
        let lane = |port: PortName| Self {
            path: Wishes { device: Some(port.to_string()), ..path.clone() },
            port: Some(port),
        };
        Ok(ports.into_iter().map(lane).collect())
    }

    /// Lanes that run at once may share a server's address, so each takes the next `--port`.
    pub fn place(&self, step: &Step, number: usize) -> Step {
        let name = self.port.as_ref().map(|port| format!("{} on {port}", step.title())).or(step.name.clone());
        let path = Wishes { connect: step.plan.path.connect, ..self.path.clone() };
        Step {
            name,
            plan: Plan {
                path,
                port: step.plan.port.map(|port| port.saturating_add(number as u16)),
                ..step.plan.clone()
            },
            ..step.clone()
        }
    }

    /// Examines this host and the path. The connection tests that follow see to `plan`'s port.
    pub fn examine(&mut self, client: &Client, plan: &Plan) -> Diagnosis {
        let ping = Test::Ping(Ping { amount: Amount::Count(1), ..Ping::default() });
        let plan = Plan { path: self.path.clone(), timeout_seconds: plan.timeout_seconds, ..Plan::new(ping) };
        let is_unpaired = self.port.is_some() && self.path.server_device.is_none();
        let doubt = if is_unpaired { self.prefer_the_namesake(client, &plan) } else { None };
        let own = |ping: &Report| findings_for(ping).into_iter().chain(doubt).collect();
        let diagnosis = doctor::examine(client, &Plan { path: self.path.clone(), ..plan }, own);
        Diagnosis { name: self.port.as_ref().map(PortName::to_string), ..diagnosis }
    }

    /// Where addresses do not tell which ports are cabled together, as on InfiniBand, every port
    /// would otherwise take the server's first, and its others would go untested. Returns a warning
    /// if that cannot be had.
    fn prefer_the_namesake(&mut self, client: &Client, ping: &Plan) -> Option<Finding> {
        let path = Wishes { server_device: self.path.device.clone(), ..self.path.clone() };
        let plan = Plan { path, timeout_seconds: ping.timeout_seconds.min(NAMESAKE_SECONDS), ..ping.clone() };
        let Some(trouble) = client.run(&plan, &mut |_| {}).trouble() else {
            self.path = plan.path;
            return None;
        };
        let detail = format!(
            "the server's port of this name did not answer, so another stands in and it goes untested: {trouble}"
        );
        Some(Finding::warn(
            "partner",
            detail,
            "if the two should reach each other, qualify them with --device and --server-device",
        ))
    }
}

/// What the doctor finds on this host, leaving out the ports that `ping` did not use.
fn findings_for(ping: &Report) -> Vec<Finding> {
    if !ping.transport().is_none_or(Fabric::is_rdma) {
        return Vec::new();
    }
    let port = ping.client.as_ref().and_then(|host| host.nic.as_ref()).map(|nic| nic.name.to_string());
    let mut findings = Machine::this().examine();
    findings.retain(|finding| port.is_none() || finding.subject.is_none() || finding.subject == port);
    findings
}
