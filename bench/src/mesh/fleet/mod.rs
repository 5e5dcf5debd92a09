//! The real [`Fleet`]: an agent on each host, started once by the cluster's own launcher. Agents
//! call the coordinator, so it needs neither their addresses nor their ports.

pub mod agent;
mod launcher;
mod switchboard;
mod wire;

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rbench_transports::{Error, Result};
use rustix::process::Signal;

pub use self::launcher::{Launch, Launcher};
use self::{
    agent::Place,
    launcher::{Errand, Summons},
    switchboard::{Call, News, Switchboard},
    wire::{Hello, ToAgent},
};
use super::{Agent, Fleet, Job, Measurement, hosts::without_user};
use crate::{
    Interrupt, Token,
    control::{Channel, unguessable},
    qualify::Step,
};

/// The hidden command that makes the program an agent.
pub const AGENT_COMMAND: &str = "mesh-agent";
/// How long launchers get to end by themselves, and then after each signal.
const DISMISSAL: Duration = Duration::from_secs(3);

/// The way to an agent that is alive.
struct Line {
    channel: Arc<Channel>,
    /// Where the other agents reach its server.
    server: SocketAddr,
}

/// Dropping it ends every agent and launcher.
pub struct Agents {
    hosts: Vec<String>,
    agents: Vec<Agent>,
    /// By host.
    lines: Vec<Option<Line>>,
    callers: HashMap<Call, usize>,
    switchboard: Switchboard,
    errands: Vec<Errand>,
    steps: Vec<Step>,
    silence: Duration,
    interrupt: Interrupt,
}

impl Agents {
    /// A host whose agent does not start is no error: its [`Agent`] says why.
    pub fn launch(launch: &Launch, hosts: &[String], steps: Vec<Step>, interrupt: Interrupt) -> Result<Self> {
        let secret: String = unguessable::<32>()?.iter().map(|byte| format!("{byte:02x}")).collect();
        let token = Token::new(&secret).ok_or_else(|| Error::unavailable("make a token", "it is empty"))?;
        let switchboard = Switchboard::open(launch.bind, token, launch.silence)?;
        let summons = Summons { launch, hosts, coordinator: switchboard.addresses(), secret: &secret };
        let mut fleet = Self {
            hosts: hosts.to_vec(),
            agents: vec![Agent::default(); hosts.len()],
            lines: hosts.iter().map(|_| None).collect(),
            callers: HashMap::new(),
            switchboard,
            errands: Vec::new(),
            steps,
            silence: launch.silence,
            interrupt,
        };
        // srun and mpirun start nobody if one host is missing. Each host then gets a launcher of its own.
        let is_collective = launch.launcher != Launcher::Ssh;
        if is_collective {
            fleet.gather(&summons, vec![(0..hosts.len()).collect()])?;
        }
        let has_failed =
            fleet.errands.iter_mut().all(Errand::has_ended) || fleet.lines.iter().all(Option::is_none);
        if has_failed && !fleet.interrupt.is_raised() {
            fleet.dismiss();
            fleet.agents.fill(Agent::default());
            fleet.gather(&summons, summons.apart())?;
        }
        fleet.switchboard.close();
        fleet.note_the_missing(launch);
        fleet.readdress_neighbours();
        Ok(fleet)
    }

    /// Waits until each host has called, or its launcher has ended, or the time is up.
    fn gather(&mut self, summons: &Summons<'_>, groups: Vec<Vec<usize>>) -> Result<()> {
        for hosts in groups {
            let program = summons.launch.launcher.program();
            self.errands.push(summons.send(hosts).map_err(|cause| {
                Error::unavailable(format!("run {program}"), cause)
                    .with_hint(format!("install {program}, or choose another --launcher"))
            })?);
            self.switchboard.pick_up();
        }
        let deadline = Instant::now() + summons.launch.start_timeout;
        while !self.interrupt.is_raised() && Instant::now() < deadline {
            self.switchboard.pick_up();
            self.switchboard.news().into_iter().for_each(|(call, news)| drop(self.hear(call, news)));
            let has_called = |host: &usize| self.agents[*host].host.is_some();
            let is_awaited =
                |errand: &mut Errand| !errand.hosts.iter().all(has_called) && !errand.has_ended();
            if !self.errands.iter_mut().any(is_awaited) {
                break;
            }
        }
        Ok(())
    }

    /// Returns a measurement that has come in, with its host.
    fn hear(&mut self, call: Call, news: News) -> Option<(usize, Measurement)> {
        match news {
            News::Joined(channel, hello) => self.admit(call, channel, hello),
            News::Done(measurement) => return Some((*self.callers.get(&call)?, measurement)),
            News::Lost(reason) => {
                let host = self.callers.remove(&call)?;
                (self.lines[host], self.agents[host].absence) = (None, Some(reason));
            }
        }
        None
    }

    fn admit(&mut self, call: Call, channel: Arc<Channel>, Hello { place, port, agent }: Hello) {
        let is_meant = |host: &usize| match &place {
            Place::Index(index) => index == host,
            Place::Node(name) => name == without_user(&self.hosts[*host]),
        };
        let is_vacant =
            |host: &usize| self.agents[*host].host.is_none() && self.agents[*host].absence.is_none();
        let Some(host) = (0..self.hosts.len()).filter(is_meant).find(is_vacant) else {
            return channel.close();
        };
        // A line that has broken is reported by the switchboard.
        let _ = channel.send(&ToAgent::Brief { steps: self.steps.clone(), silence: self.silence });
        let server = SocketAddr::new(channel.peer_address().ip(), port);
        (self.agents[host], self.lines[host]) = (agent, Some(Line { channel, server }));
        self.callers.insert(call, host);
    }

    fn note_the_missing(&mut self, launch: &Launch) {
        for errand in &mut self.errands {
            let what = match errand.has_ended() {
                true => format!("{} did not start its agent", launch.launcher.program()),
                false if self.interrupt.is_raised() => {
                    "its agent had not called when the run was interrupted".into()
                }
                false => format!("its agent did not call within {} s", launch.start_timeout.as_secs_f64()),
            };
            let absence = format!("{what}: {}", errand.complaint()).trim_end_matches(": ").to_owned();
            for host in &errand.hosts {
                let agent = &mut self.agents[*host];
                agent.absence =
                    if agent.host.is_none() { Some(absence.clone()) } else { agent.absence.take() };
            }
        }
    }

    /// An agent on this very host may have called from an address that no other host can reach.
    /// They can reach the one at which they called the coordinator.
    fn readdress_neighbours(&mut self) {
        let is_here = |line: &Line| {
            line.server.ip().is_loopback() || line.server.ip() == line.channel.local_address().ip()
        };
        let mut called: BTreeMap<IpAddr, usize> = BTreeMap::new();
        for line in self.lines.iter().flatten().filter(|line| !is_here(line)) {
            *called.entry(line.channel.local_address().ip()).or_default() += 1;
        }
        if let Some((address, _)) = called.into_iter().max_by_key(|(_, calls)| *calls) {
            self.lines
                .iter_mut()
                .flatten()
                .filter(|line| is_here(line))
                .for_each(|line| line.server.set_ip(address));
        }
    }

    /// An agent ends when its line does, and its launcher with it. Signals are for those that do not.
    fn dismiss(&mut self) {
        self.lines.iter_mut().filter_map(Option::take).for_each(|line| line.channel.close());
        let has_callers = !std::mem::take(&mut self.callers).is_empty();
        for signal in
            [None, Some(Signal::TERM), Some(Signal::KILL)].into_iter().skip(usize::from(!has_callers))
        {
            signal
                .into_iter()
                .for_each(|signal| self.errands.iter_mut().for_each(|errand| errand.signal(signal)));
            let began = Instant::now();
            while !self.errands.iter_mut().all(Errand::has_ended) && began.elapsed() < DISMISSAL {
                thread::sleep(Duration::from_millis(10));
            }
        }
        self.errands.clear();
    }
}

impl Fleet for Agents {
    fn agents(&self) -> &[Agent] {
        &self.agents
    }

    fn steps(&self) -> usize {
        self.steps.len()
    }

    /// Every run ends by its own deadlines, and an agent that falls silent is given up.
    fn run(&mut self, jobs: &[Job]) -> Option<Vec<Measurement>> {
        let (mut measurements, mut busy) = (vec![Measurement::default(); jobs.len()], HashMap::new());
        for (number, job) in jobs.iter().enumerate() {
            if let (Some(client), Some(server)) = (&self.lines[job.client], &self.lines[job.server]) {
                if client
                    .channel
                    .send(&ToAgent::Run { server: server.server, ports: job.ports.clone(), step: job.step })
                    .is_err()
                {
                    client.channel.close();
                }
                busy.insert(job.client, number);
            }
        }
        while !busy.is_empty() && !self.interrupt.is_raised() {
            for (call, news) in self.switchboard.news() {
                let Some((host, measurement)) = self.hear(call, news) else { continue };
                if let Some(number) = busy.remove(&host) {
                    measurements[number] = measurement;
                }
            }
            busy.retain(|host, _| self.lines[*host].is_some());
        }
        (!self.interrupt.is_raised()).then_some(measurements)
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        self.switchboard.close();
        self.dismiss();
    }
}
