//! The real [`Fleet`]: an agent on each host, started once by the cluster's own launcher. Agents connect to
//! the coordinator, so it needs neither their addresses nor their ports.

pub mod agent;
mod agent_server;
mod copy_agent;
mod jobs;
pub mod kubernetes;
mod launcher;
pub(super) mod measurement;
mod port_watch;
mod slurm;
mod wire;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rbench_bench::{Interrupt, Token, control::Channel};
use rbench_transports::{Error, Result};
use rustix::process::Signal;

use self::{
    agent::AgentId,
    agent_server::{AgentEvent, AgentServer, Answer, ConnId},
    copy_agent::AgentCopy,
    launcher::{LaunchContext, Process, is_host_unreachable},
    slurm::Nodes,
    wire::{Hello, ToAgent},
};
pub use self::{
    launcher::{Launch, Launcher},
    slurm::slurm_topology,
};
use super::{Agent, MeshRunner, setup::hosts::without_user};
use crate::runs::Step;

/// The hidden command that makes the program an agent.
pub const AGENT_COMMAND: &str = "mesh-agent";
/// More would swamp a jump host, or the scheduler.
const LAUNCHES_AT_ONCE: usize = 64;
/// Once an sshd has turned one away. The stock `MaxStartups` does so from ten on.
const LAUNCHES_AT_ONCE_IF_REFUSED: usize = 8;
const RETRIES: u8 = 5;
/// Names that are not resolved by then are not needed.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// How long launchers get to end by themselves, and then after each signal.
const LAUNCHER_EXIT_TIMEOUT: Duration = Duration::from_secs(3);

/// The connection to a running agent.
struct AgentConn {
    channel: Arc<Channel>,
    /// Where the other agents reach its server.
    server: SocketAddr,
    /// All that its host has.
    addresses: Vec<IpAddr>,
}

/// Dropping it ends every agent and launcher.
pub struct Agents {
    hosts: Vec<String>,
    agents: Vec<Agent>,
    /// By host.
    conns: Vec<Option<AgentConn>>,
    host_of_conn: HashMap<ConnId, usize>,
    agent_server: AgentServer,
    launchers: Vec<Process>,
    steps: Vec<Step>,
    silence: Duration,
    interrupt: Interrupt,
    /// For how long this process was stopped, if that has cost it its agents.
    stopped_for: Option<Duration>,
}

impl Agents {
    /// A host whose agent does not start is no error: its [`Agent`] says why.
    pub fn launch(launch: &Launch, hosts: &[String], steps: &[Step], interrupt: Interrupt) -> Result<Self> {
        let token = Token::random()?;
        let copy = launch.copies_agent.then(|| AgentCopy::read(&launch.agent_path)).transpose()?;
        let agent_server = AgentServer::open(launch.bind, 0, token.clone(), launch.silence)?;
        let slurm = (launch.launcher == Launcher::Slurm).then(Nodes::ask);
        let context = LaunchContext {
            launch,
            hosts,
            coordinator: agent_server.addresses(),
            token: &token,
            copy,
            slurm,
        };
        let mut fleet = Self::new(hosts, steps, agent_server, launch.silence, interrupt);
        fleet.gather(&context, context.together())?;
        // srun starts nobody if one node is missing. Each node then gets an srun of its own.
        let has_started_nobody = |it: &Process| it.hosts.iter().all(|host| fleet.conns[*host].is_none());
        if fleet.launchers.iter().any(|it| it.hosts.len() > 1 && has_started_nobody(it)) && fleet.goes_on() {
            fleet.stop_agents();
            fleet.agents.fill(Agent::default());
            fleet.gather(&context, context.apart())?;
        }
        fleet.note_failed_launches(launch);
        fleet.finish_gathering();
        Ok(fleet)
    }

    /// The server of the one agent, for a client in this process.
    pub fn only_server(&self) -> Result<(SocketAddr, Token)> {
        let conn = self.conns.iter().flatten().next().ok_or_else(|| {
            let why = self.agents.iter().find_map(|agent| agent.absence.as_deref()).unwrap_or_default();
            let host = self.hosts.first().map_or("the host", String::as_str);
            let usual = format!("make `ssh {host} true` work without a prompt");
            let remedy = copy_agent::remedy(why).unwrap_or(&usual);
            Error::unavailable(
                format!("start a server on {host}"),
                why.trim_end_matches(remedy).trim_end_matches("; "),
            )
            .with_hint(format!("{remedy}; or run `rbench server` there"))
        })?;
        Ok((conn.server, self.agent_server.token.clone()))
    }

    /// Waits on `port` for agents that something else starts, except for those that it is known to have left out.
    pub(super) fn await_on(
        port: u16,
        token: Token,
        (runner, left_out): (&MeshRunner, &BTreeMap<usize, String>),
        (start_timeout, silence): (Duration, Duration),
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mut fleet = Self::new(
            &runner.hosts,
            &runner.plan.steps,
            AgentServer::open(None, port, token, silence)?,
            silence,
            interrupt,
        );
        let deadline = Instant::now() + start_timeout;
        for (host, agent) in fleet.agents.iter_mut().enumerate() {
            left_out.get(&host).into_iter().for_each(|why| agent.note_launcher_failure(why));
        }
        while fleet.goes_on() && Instant::now() < deadline && fleet.agents.iter().any(is_awaited) {
            fleet.admit_waiting();
        }
        for agent in fleet.agents.iter_mut().filter(|agent| is_awaited(agent)) {
            agent.note_launcher_failure(format!(
                "its agent did not connect within {} s",
                start_timeout.as_secs_f64()
            ));
        }
        fleet.finish_gathering();
        Ok(fleet)
    }

    fn new(
        hosts: &[String],
        steps: &[Step],
        agent_server: AgentServer,
        silence: Duration,
        interrupt: Interrupt,
    ) -> Self {
        Self {
            hosts: hosts.to_vec(),
            agents: vec![Agent::default(); hosts.len()],
            conns: hosts.iter().map(|_| None).collect(),
            host_of_conn: HashMap::new(),
            agent_server,
            launchers: Vec::new(),
            steps: steps.to_vec(),
            silence,
            interrupt,
            stopped_for: None,
        }
    }

    fn admit_waiting(&mut self) {
        self.agent_server.accept_all();
        self.agent_server
            .events()
            .into_iter()
            .for_each(|(conn_id, event)| drop(self.on_event(conn_id, event)));
    }

    fn finish_gathering(&mut self) {
        self.agent_server.close();
        for agent in self.agents.iter_mut().filter(|agent| !agent.has_called() && self.interrupt.is_raised())
        {
            agent.note_launcher_failure("its agent had not connected when the run was interrupted");
        }
        self.readdress_neighbours();
        self.prefer_named_addresses();
    }

    /// Starts a launcher for each group, and waits until its hosts have connected, or it has ended, or its
    /// time is up.
    fn gather(&mut self, context: &LaunchContext<'_>, groups: Vec<Vec<usize>>) -> Result<()> {
        let mut groups = VecDeque::from(groups);
        let mut retries = vec![0; self.hosts.len()];
        let mut at_once = LAUNCHES_AT_ONCE;
        let mut last_look = Instant::now();
        while self.goes_on() {
            // While this process was stopped, no agent could reach it.
            let pause = std::mem::replace(&mut last_look, Instant::now()).elapsed();
            if pause > Duration::from_secs(1) {
                self.launchers.iter_mut().for_each(|process| process.deadline += pause);
            }
            let has_called = |host: &usize| self.agents[*host].has_called();
            let is_starting = |it: &mut Process| {
                !it.hosts.iter().all(has_called) && Instant::now() < it.deadline && !it.has_ended()
            };
            let awaited = self.launchers.iter_mut().map(is_starting).filter(|it| *it).count();
            self.launchers.retain_mut(|it| {
                let host = it.hosts[0];
                if has_called(&host) || retries[host] == RETRIES || !it.has_ended() {
                    return true;
                }
                let was_turned_away = it.was_turned_away();
                retries[host] = if was_turned_away { retries[host] + 1 } else { RETRIES };
                if was_turned_away {
                    at_once = LAUNCHES_AT_ONCE_IF_REFUSED;
                    groups.push_back(it.hosts.clone());
                }
                !was_turned_away
            });
            if awaited + groups.len() == 0 {
                break;
            }
            for hosts in groups.drain(..at_once.saturating_sub(awaited).min(groups.len())) {
                self.launchers.push(context.start(hosts)?);
            }
            self.admit_waiting();
        }
        Ok(())
    }

    fn goes_on(&self) -> bool {
        !self.interrupt.is_raised() && self.stopped_for.is_none()
    }

    /// Returns an answer that has come in, with its host.
    fn on_event(&mut self, conn_id: ConnId, event: AgentEvent) -> Option<(usize, Answer)> {
        match event {
            AgentEvent::Joined(channel, hello) => self.admit(conn_id, channel, *hello),
            AgentEvent::Answered(answer) => return Some((*self.host_of_conn.get(&conn_id)?, answer)),
            AgentEvent::CoordinatorStopped(time) => self.stopped_for = self.stopped_for.max(Some(time)),
            AgentEvent::Lost(_) | AgentEvent::Signalled if self.stopped_for.is_some() => {}
            AgentEvent::Signalled => {
                let host = self.host_of_conn.remove(&conn_id)?;
                self.conns[host] = None;
                self.agents[host]
                    .note_launcher_failure("a signal stopped its agent, as at a time limit or an eviction");
            }
            AgentEvent::Lost(reason) => {
                let host = self.host_of_conn.remove(&conn_id)?;
                self.conns[host] = None;
                self.agents[host].absence = Some(reason);
            }
        }
        None
    }

    fn admit(
        &mut self,
        conn_id: ConnId,
        channel: Arc<Channel>,
        Hello { agent_id, port, addresses, agent }: Hello,
    ) {
        let is_meant = |host: &usize| match &agent_id {
            AgentId::Index(index) => index == host,
            AgentId::Node(name) => name.eq_ignore_ascii_case(without_user(&self.hosts[*host])),
        };
        let is_vacant = |host: &usize| is_awaited(&self.agents[*host]);
        let Some(host) = (0..self.hosts.len()).filter(is_meant).find(is_vacant) else {
            return channel.close();
        };
        // A broken connection is reported by the agent server.
        let _ = channel.send(&ToAgent::Brief { steps: self.steps.clone(), silence: self.silence });
        let server = SocketAddr::new(channel.peer_address().ip(), port);
        self.agents[host] = agent;
        self.conns[host] = Some(AgentConn { channel, server, addresses });
        self.host_of_conn.insert(conn_id, host);
    }

    fn note_failed_launches(&mut self, launch: &Launch) {
        // If no host answers, the cause is more likely here.
        let can_blame_hosts = launch.launcher != Launcher::Slurm && self.agents.iter().any(Agent::has_called);
        for process in &mut self.launchers {
            let what = if process.has_ended() {
                format!("{} did not start its agent", launch.launcher.program())
            } else {
                format!("its agent did not connect within {} s", launch.start_timeout.as_secs_f64())
            };
            for host in process
                .hosts
                .iter()
                .copied()
                .filter(|host| !self.agents[*host].has_called())
                .collect::<Vec<_>>()
            {
                let output = process.output_about(without_user(&self.hosts[host]));
                self.agents[host].has_launcher_failed = !(can_blame_hosts && is_host_unreachable(&output));
                self.agents[host].absence =
                    Some(format!("{what}: {output}").trim_end_matches(": ").to_owned());
            }
        }
    }

    /// A name such as `node1-ib` chooses a network, as HOST does for a single test. But a name may
    /// mean something only to the launcher, so it counts only if the agent has its address.
    fn prefer_named_addresses(&mut self) {
        let present = self.hosts.iter().enumerate().filter(|(host, _)| self.conns[*host].is_some());
        let names: Vec<_> = present.map(|(host, name)| (host, without_user(name).to_owned())).collect();
        let (sender, resolved) = mpsc::channel();
        let deadline = Instant::now() + LOOKUP_TIMEOUT;
        // On a thread of its own, because a lookup can block for ever.
        let _ = thread::Builder::new().spawn(move || {
            names.into_iter().try_for_each(|(host, name)| sender.send((host, (name, 0).to_socket_addrs())))
        });
        while let Ok((host, found)) =
            resolved.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            let Some(conn) = &mut self.conns[host] else { continue };
            let mut found = found.into_iter().flatten().map(|address| address.ip());
            if let Some(ip) = found.find(|ip| !ip.is_loopback() && conn.addresses.contains(ip)) {
                conn.server.set_ip(ip);
            }
        }
    }

    /// An agent on this very host may have connected from an address that no other host can reach. They can
    /// reach the one at which they reached the coordinator.
    fn readdress_neighbours(&mut self) {
        let is_here = |conn: &AgentConn| {
            conn.server.ip().is_loopback() || conn.server.ip() == conn.channel.local_address().ip()
        };
        let mut called: BTreeMap<IpAddr, usize> = BTreeMap::new();
        for conn in self.conns.iter().flatten().filter(|conn| !is_here(conn)) {
            *called.entry(conn.channel.local_address().ip()).or_default() += 1;
        }
        if let Some((address, _)) = called.into_iter().max_by_key(|(_, calls)| *calls) {
            self.conns
                .iter_mut()
                .flatten()
                .filter(|conn| is_here(conn))
                .for_each(|conn| conn.server.set_ip(address));
        }
    }

    /// An agent ends when its connection does, and its launcher with it. Signals are for those that do not.
    fn stop_agents(&mut self) {
        self.conns.iter_mut().filter_map(Option::take).for_each(|conn| conn.channel.close());
        if !std::mem::take(&mut self.host_of_conn).is_empty() {
            self.await_launchers();
        }
        for signal in [Signal::TERM, Signal::KILL] {
            self.launchers.iter_mut().for_each(|process| process.signal(signal));
            self.await_launchers();
        }
        self.launchers.clear();
    }

    fn await_launchers(&mut self) {
        let began = Instant::now();
        while !self.launchers.iter_mut().all(Process::has_ended) && began.elapsed() < LAUNCHER_EXIT_TIMEOUT {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

fn is_awaited(agent: &Agent) -> bool {
    !agent.has_called() && agent.absence.is_none()
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.agent_server.close();
        self.stop_agents();
    }
}
