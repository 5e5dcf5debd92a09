//! The process on each host of a mesh: a server, and a client that the coordinator directs.
//! It lives only as long as its connection to the coordinator.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
    str::FromStr,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rbench_bench::{
    Credentials, Interrupt, StartGate, Token,
    client::{Client, Target},
    control::{Channel, Role},
    plan::seconds,
    server::{Config, ControlPort, Limits, Server},
};
use rbench_transports::{
    Context, Error, Result,
    host::{Address, Inventory, Port},
};
use serde::{Deserialize, Serialize};

use super::{
    copy_agent,
    measurement::{Task, failed, measure},
    port_watch,
    wire::{self, FRAME_BYTES, FromAgent, Hello, ToAgent},
};
use crate::mesh::{Agent, Measurement, PairFailureKind, load::Window};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const BRIEF_TIMEOUT: Duration = Duration::from_secs(60);
/// mpirun follows its SIGTERM with SIGKILL within a second.
const SIGNAL_POLL: Duration = Duration::from_millis(50);
/// For runs to tear down, once the coordinator has gone.
const LAST_GRACE: Duration = Duration::from_secs(2);

/// Which of the hosts an agent is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AgentId {
    Index(usize),
    /// Slurm orders the tasks as it likes, but knows each node's name.
    Node(String),
}

impl AgentId {
    /// On an agent's command line, in place of an index.
    pub(super) const FROM_SLURM: &str = "slurm";
}

impl FromStr for AgentId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            Self::FROM_SLURM => std::env::var("SLURMD_NODENAME")
                .map(Self::Node)
                .map_err(|_| "srun has not set SLURMD_NODENAME"),
            index => index.parse().map(Self::Index).map_err(|_| "it is not a number"),
        }
    }
}

/// Serves until the coordinator, which is at one of `addresses`, disconnects or stops answering.
pub fn serve(
    addresses: &[SocketAddr],
    agent_id: AgentId,
    token: Token,
    program: PathBuf,
    interrupt: Interrupt,
) -> Result<()> {
    let program = copy_agent::remove_if_sent(program);
    let port = ControlPort::bind(None, 0)?;
    let channel = Arc::new(connect(addresses, &token)?);
    let inventory = Inventory::of_this_host();
    let agent = describe_host(&inventory);
    let watched = inventory
        .usable_ports()
        .into_iter()
        .map(|port| (port.clone(), inventory.hardware_of(port).cloned().unwrap_or_default()))
        .collect();
    let hello = Hello {
        agent_id,
        port: port.address().port(),
        addresses: Address::of_this_host().into_iter().map(|it| it.ip).collect(),
        agent,
    };
    channel.send(&FromAgent::Hello(hello)).or_unavailable("greet the coordinator")?;
    let Ok(ToAgent::Brief { steps, silence }) =
        channel.receive(FRAME_BYTES, Some(Instant::now() + BRIEF_TIMEOUT))
    else {
        // This host has its agents already.
        return Ok(());
    };
    let config = Config {
        token: Some(token.clone()),
        limits: Limits::of_the_host_only(),
        program: Some(program),
        ..Config::default()
    };
    let server = Server::new(config, interrupt.clone());
    let steps = Arc::new(steps);
    let cores = server.cores();
    let recent_inventory = Arc::default();
    let mut threads = vec![spawn(move || server.serve(port, &|_, _| {}))?];
    let beating = Arc::clone(&channel);
    let stop = interrupt.clone();
    spawn(move || {
        while !stop.is_raised() && beating.send(&FromAgent::Heartbeat).is_ok() {
            let next = Instant::now() + (silence / 10).min(Duration::from_secs(1));
            while Instant::now() < next && !stop.is_raised() {
                thread::sleep(SIGNAL_POLL);
            }
        }
        let _ = beating.send(&FromAgent::Signalled);
        beating.close();
    })?;
    let (counter_requests, requests) = mpsc::channel();
    let answering = Arc::clone(&channel);
    spawn(move || {
        port_watch::watch(watched, &requests, |ports| drop(answering.send(&FromAgent::Counters(ports))))
    })?;
    let mut start_gates: Vec<Arc<StartGate>> = Vec::new();
    // The coordinator is given longer than it gives: a host that it loses must not look like its death.
    while let Ok(order) = channel.receive(FRAME_BYTES, Some(Instant::now() + 3 * silence)) {
        match order {
            ToAgent::Run { server, is_address_typed, ports, step, role, stops_early, number } => {
                let target = Target::Host { name: server.ip().to_string(), port: server.port() };
                let client = Client::new(target, Credentials::Given(token.clone()), interrupt.clone())
                    .with_address_looked_up(!is_address_typed)
                    .with_cores(Arc::clone(&cores))
                    .with_inventory(Arc::clone(&recent_inventory));
                let delay = step
                    .and_then(|step| steps.get(step))
                    .zip(role)
                    .map_or(0.0, |(step, role)| Window::of(step).delay_seconds(role));
                let start_gate = number.map(|number| {
                    let channel = Arc::clone(&channel);
                    Arc::new(StartGate::new(seconds(delay), move || {
                        drop(channel.send(&FromAgent::Ready(number)))
                    }))
                });
                start_gates.extend(start_gate.clone());
                let task = Task { step, role, stops_early, ports, start_gate };
                let (answering, steps) = (Arc::clone(&channel), Arc::clone(&steps));
                threads.retain(|thread| !thread.is_finished());
                let run = move || {
                    // The coordinator waits for an answer for as long as the heartbeats go on.
                    let measurement = catch_unwind(AssertUnwindSafe(|| measure(&client, &steps, &task)))
                        .unwrap_or_else(|_| {
                            failed(PairFailureKind::Failed, "rbench has a bug: its agent panicked")
                        });
                    // Runs that this agent's own end cut short say nothing about the path.
                    if !client.interrupt.is_raised() {
                        answer(&answering, number, measurement);
                    }
                };
                match spawn(run) {
                    Ok(thread) => threads.push(thread),
                    Err(error) => {
                        answer(&channel, number, failed(PairFailureKind::Unstarted, &error.to_string()))
                    }
                }
            }
            ToAgent::Start => start_gates.drain(..).for_each(|gate| gate.open()),
            ToAgent::ReadCounters { is_exact } => drop(counter_requests.send(is_exact)),
            ToAgent::Brief { .. } | ToAgent::Heartbeat => {}
        }
    }
    // First, so that the heartbeat's thread cannot report this as a signal.
    channel.close();
    interrupt.raise();
    let began = Instant::now();
    while threads.iter().any(|thread| !thread.is_finished()) && began.elapsed() < LAST_GRACE {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// A broken connection ends the agent's own loop.
fn answer(channel: &Channel, number: Option<usize>, measurement: Measurement) {
    let _ = channel.send(&match number {
        Some(number) => FromAgent::Finished(number, measurement),
        None => FromAgent::Done(measurement),
    });
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<thread::JoinHandle<()>> {
    thread::Builder::new().spawn(body).or_unavailable("start a thread")
}

/// Tries first the addresses that are on one of this host's own networks.
fn connect(addresses: &[SocketAddr], token: &Token) -> Result<Channel> {
    let own = Address::of_this_host();
    let mut addresses = addresses.to_vec();
    addresses.sort_by_key(|it| (it.ip().is_loopback(), !own.iter().any(|own| own.is_in_subnet(it.ip()))));
    let mut causes = Vec::new();
    for address in addresses {
        let attempt = || -> io::Result<Channel> {
            let channel = Channel::new(TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?.into())?;
            wire::authenticate(&channel, token, Role::Agent).map(|()| channel)
        };
        match attempt() {
            Ok(channel) => return Ok(channel),
            Err(cause) => causes.push(format!("{address}: {cause}")),
        }
    }
    Err(Error::unavailable("reach the coordinator", causes.join("; "))
        .with_hint("give `rbench mesh` a --bind address that the hosts can reach"))
}

fn describe_host(inventory: &Inventory) -> Agent {
    // A module or a switch may take seconds to answer, so all ports ask at once.
    let describe = |ports: Vec<&Port>| {
        thread::scope(|scope| {
            let start = |port| {
                (
                    port,
                    thread::Builder::new().spawn_scoped(scope, move || port_watch::describe(inventory, port)),
                )
            };
            let all = Vec::from_iter(ports.into_iter().map(start)).into_iter();
            all.map(|(port, thread)| {
                thread
                    .ok()
                    .and_then(|it| it.join().ok())
                    .unwrap_or_else(|| port_watch::describe(inventory, port))
            })
            .collect()
        })
    };
    Agent {
        ports: describe(inventory.usable_ports()),
        idle_ports: describe(inventory.ports.iter().filter(|port| !port.is_usable()).collect()),
        gpus: inventory.gpus.clone(),
        idle_rails: inventory.idle_rails(),
        lacking_provider: inventory.lacking_provider().map(|it| format!("{}; {}", it.cause, it.remedy)),
        host: Some(inventory.host.clone()),
        kernel: Some(inventory.kernel.clone()),
        rdma_core: rbench_transports::host::rdma_core_version(),
        rbench: Some(rbench_bench::VERSION.into()),
        ..Agent::default()
    }
}
