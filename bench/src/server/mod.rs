//! The side that serves any run that a client asks for.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use rbench_transports::{
    Context, Error, Fabric, GpuOptions, Memory, Result,
    host::{Inventory, resources::port_holder},
    route::Offer,
};
use socket2::{Domain, Socket, Type};

use crate::{
    Bare, Failure, Interrupt, Layer, Plan, Report, Side, Token,
    audit::ProcessUse,
    control::{self, Channel, Choice, Proposal, Welcome},
    driver::{Cores, Quota, Session},
    lock,
    recent_inventory::RecentInventory,
};
pub use crate::{
    driver::Limits,
    workloads::lifecycle::{HOLD_PORT_COMMAND, hold_port},
};

/// With more connections than this, or than there may be clients, still in their handshake, the oldest
/// is dropped. A real client is through in a few round trips, so idle ones cannot crowd it out.
const MAX_HANDSHAKES: u64 = 256;
/// Longer than the pause between two runs of a suite.
const IDLE_TIME: Duration = Duration::from_secs(1);
const CHECK_STEP: &str = "check the plan";
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Without one, the server is open to anyone who can reach it.
    pub token: Option<Token>,
    pub limits: Limits,
    /// Serve one run, and stop.
    pub once: bool,
    /// Serve only runs of this plan's kind, as a server under one of perftest's names does.
    pub only_test: Option<Plan>,
    /// The rbench program, for the check that kills a listening process.
    pub program: Option<PathBuf>,
}

/// What became of one connection.
#[derive(Debug)]
pub enum ClientOutcome {
    Served(Box<Report>),
    Refused(Failure),
}

pub struct Server {
    config: Config,
    interrupt: Interrupt,
    quota: Arc<Quota>,
    cores: Arc<Cores>,
    recent_inventory: RecentInventory,
    /// By order of arrival.
    handshakes: Mutex<BTreeMap<u64, Arc<Channel>>>,
    /// With `once`: a client has begun the one run, and that has ended.
    is_taken: AtomicBool,
    has_served: AtomicBool,
    /// The one device or port that clients are offered, and the one GID.
    only: (Option<String>, Option<u8>),
    own_memory: Option<(Memory, GpuOptions)>,
    on_idle: Option<IdleAction>,
}

type IdleAction = Box<dyn Fn(BorrowedFd<'_>) + Send + Sync>;

/// A bound control port.
pub struct ControlPort(Socket);

impl ControlPort {
    /// Without an address, all of the host's, in both families.
    pub fn bind(address: Option<IpAddr>, port: u16) -> Result<Self> {
        let listen = |ip: IpAddr| {
            let socket =
                Socket::new(Domain::for_address((ip, port).into()), Type::STREAM.nonblocking(), None)?;
            socket.set_reuse_address(true)?;
            if ip.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.bind(&SocketAddr::new(ip, port).into())?;
            socket.listen(4096).map(|()| Self(socket))
        };
        let everywhere =
            || listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()));
        address.map_or_else(everywhere, listen).map_err(|cause: io::Error| {
            let holder = port_holder(Fabric::Tcp, port)
                .map_or(String::new(), |holder| format!("; it is held by {holder}"));
            Error::unavailable(format!("listen on control port {port}"), format!("{cause}{holder}"))
                .with_hint("choose another --control-port, and --bind only an address of this host")
        })
    }

    /// Takes over a socket that is listening already.
    pub fn inherit(socket: OwnedFd) -> io::Result<Self> {
        let socket = Socket::from(socket);
        if socket.is_listener()? { Ok(Self(socket)) } else { Err(io::ErrorKind::InvalidInput.into()) }
    }

    /// Never waits.
    pub fn accept(&self) -> io::Result<Socket> {
        self.0.accept().map(|(socket, _)| socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().ok().and_then(|it| it.as_socket()).unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into())
    }
}

impl Server {
    pub fn new(config: Config, interrupt: Interrupt) -> Self {
        let quota = Quota::new(config.limits.clone());
        Self {
            config,
            interrupt,
            quota,
            cores: Arc::default(),
            recent_inventory: RecentInventory::default(),
            handshakes: Mutex::default(),
            is_taken: false.into(),
            has_served: false.into(),
            only: (None, None),
            own_memory: None,
            on_idle: None,
        }
    }

    /// Offers clients only this `NAME[:PORT]`, and on it only this GID.
    #[must_use]
    pub fn confined_to(self, device: Option<String>, gid_index: Option<u8>) -> Self {
        Self { only: (device, gid_index), ..self }
    }

    /// Uses this memory in every run, whatever the client asks for.
    #[must_use]
    pub fn with_memory(self, memory: Memory, options: GpuOptions) -> Self {
        Self { own_memory: Some((memory, options)), ..self }
    }

    /// Calls `action` with the control port each time that the last client has been gone for a second.
    #[must_use]
    pub fn when_idle(self, action: impl Fn(BorrowedFd<'_>) + Send + Sync + 'static) -> Self {
        Self { on_idle: Some(Box::new(action)), ..self }
    }

    pub fn cores(&self) -> Arc<Cores> {
        Arc::clone(&self.cores)
    }

    fn inventory(&self, plan: &Plan, follows_closely: bool) -> Inventory {
        let mut inventory = if follows_closely {
            self.recent_inventory.get(plan).0
        } else {
            self.recent_inventory.forget();
            plan.inventory()
        };
        inventory.max_threads = Some(self.config.limits.threads);
        let (device, gid_index) = &self.only;
        inventory.ports.retain(|port| device.as_ref().is_none_or(|wanted| port.name.is_meant_by(wanted)));
        for port in &mut inventory.ports {
            port.gids.retain(|gid| gid_index.is_none_or(|index| gid.index == index));
        }
        inventory
    }

    /// Serves until interrupted. `log` is called for every connection, on that connection's thread, except of
    /// those with which a client only finds out which ports to use.
    pub fn serve(&self, port: ControlPort, log: &(dyn Fn(SocketAddr, ClientOutcome) + Sync)) {
        self.serve_through(&Bare, port, log);
    }

    pub fn serve_through(
        &self,
        layer: &impl Layer,
        port: ControlPort,
        log: &(dyn Fn(SocketAddr, ClientOutcome) + Sync),
    ) {
        // Each client's thread has a clone. The time is when one last ended.
        let last_client = Arc::new(Mutex::new(None::<Instant>));
        thread::scope(|scope| {
            for number in 0.. {
                if self.interrupt.is_raised() || (self.config.once && self.has_served.load(SeqCst)) {
                    break;
                }
                let is_alone = Arc::strong_count(&last_client) == 1;
                if lock(&last_client).take_if(|at| is_alone && at.elapsed() >= IDLE_TIME).is_some() {
                    self.on_idle.iter().for_each(|action| action(port.0.as_fd()));
                }
                let timeout =
                    if lock(&last_client).is_some() { IDLE_TIME } else { Duration::from_secs(3600) };
                let Some((process_use, channel)) = self.next_connection(&port, number, timeout) else {
                    continue;
                };
                let last_client = Arc::clone(&last_client);
                let serve_client = move || {
                    let peer = channel.peer_address();
                    let outcome = self.serve_client(layer, channel, number, self.config.token.is_some());
                    drop(process_use);
                    outcome.into_iter().for_each(|outcome| log(peer, outcome));
                    *lock(&last_client) = Some(Instant::now());
                    self.interrupt.wake();
                };
                if thread::Builder::new().name("client".into()).spawn_scoped(scope, serve_client).is_err() {
                    lock(&self.handshakes).remove(&number);
                }
            }
            drop(port);
            lock(&self.handshakes).values().for_each(|channel| channel.close());
        });
    }

    /// Serves the one client at the other end of a connected socket.
    pub fn serve_socket(&self, socket: OwnedFd) -> Result<ClientOutcome> {
        let _process_use = ProcessUse::begin();
        let channel = Channel::new(socket.into()).or_unavailable("set up the control channel")?;
        let outcome = self.serve_client(&Bare, Arc::new(channel), 0, true);
        outcome.ok_or_else(|| Error::unavailable("serve the client", "it only looked for a pair of ports"))
    }

    fn next_connection(
        &self,
        port: &ControlPort,
        number: u64,
        timeout: Duration,
    ) -> Option<(ProcessUse, Arc<Channel>)> {
        let process_use = self.interrupt.sleep_on(port.0.as_fd(), timeout).then(ProcessUse::begin)?;
        let accepted = port.accept();
        let is_short_of_descriptors =
            accepted.as_ref().is_err_and(|cause| cause.kind() != io::ErrorKind::WouldBlock);
        let mut handshakes = lock(&self.handshakes);
        if is_short_of_descriptors
            || handshakes.len() as u64 >= MAX_HANDSHAKES.max(self.config.limits.clients)
        {
            handshakes.pop_first().into_iter().for_each(|(_, oldest)| oldest.close());
        }
        if is_short_of_descriptors {
            drop(handshakes);
            // The port stays readable, so without a pause this would spin.
            thread::sleep(Duration::from_millis(1));
            return None;
        }
        let channel = Arc::new(Channel::new(accepted.ok()?).ok()?);
        handshakes.insert(number, Arc::clone(&channel));
        Some((process_use, channel))
    }

    fn serve_client(
        &self,
        layer: &impl Layer,
        channel: Arc<Channel>,
        number: u64,
        trusts_peer: bool,
    ) -> Option<ClientOutcome> {
        let limits = &self.config.limits;
        let proposal = control::admit(
            &channel,
            self.config.token.as_ref(),
            limits.frame_bytes,
            Instant::now() + limits.handshake,
        );
        lock(&self.handshakes).remove(&number);
        let served = proposal.and_then(|Proposal { mut plan, mut offer, is_probe, follows_closely }| {
            // No client can keep a real test out of the log by calling it a probe.
            let is_probe = is_probe && plan == plan.probe();
            let memory = self.own_memory.clone().filter(|_| !is_probe);
            if let Some((memory, options)) = memory.clone() {
                plan.memory.server = Some(memory);
                plan.memory.server_options = options;
            }
            let place = self.check(&plan, is_probe).and_then(|()| self.quota.admit_client());
            let mut welcome = channel.answer(place.as_ref().map_err(Error::clone).and_then(|_| {
                let offer = Offer {
                    inventory: self.inventory(&plan, follows_closely),
                    control: channel.local_address(),
                };
                Ok(Welcome { offer, key: control::unguessable()?, memory })
            }))?;
            Inventory::agree_on_provider(&mut offer.inventory, &mut welcome.offer.inventory);
            let choice =
                control::receive_choice(&channel, limits.frame_bytes, Instant::now() + limits.handshake)?;
            let Choice::Run(pairing) = choice else { return Ok(None) };
            // Two clients may both have been welcomed.
            if self.config.once && !is_probe && self.is_taken.swap(true, SeqCst) {
                return Err(taken());
            }
            let session = Session {
                side: Side::Server,
                plan,
                key: welcome.key,
                client: offer,
                server: welcome.offer,
                pairing,
                channel,
                frame_bytes: limits.frame_bytes,
                cores: Arc::clone(&self.cores),
                start_gate: None,
                quota: Some(Arc::clone(&self.quota)),
                program: self.config.program.clone(),
                trusts_peer,
                is_server_unverified: false,
            };
            let report = session.run(layer, &self.interrupt, &mut |_| {});
            self.has_served.fetch_or(!is_probe, SeqCst);
            Ok((!is_probe).then(|| ClientOutcome::Served(Box::new(report))))
        });
        served.unwrap_or_else(|error| Some(ClientOutcome::Refused(Failure::new(Side::Server, &error))))
    }

    fn check(&self, plan: &Plan, is_probe: bool) -> Result<()> {
        let refuse =
            |message: String, hint: String| Err(Error::unavailable(CHECK_STEP, message).with_hint(hint));
        if let Err(message) = plan.validate() {
            refuse(message, "use the same release on both hosts".into())
        } else if let Some(port) = plan.port.filter(|port| *port < FIRST_UNPRIVILEGED_PORT) {
            refuse(
                format!("port {port} is privileged, and no client may make the server bind it"),
                format!("choose a --port from {FIRST_UNPRIVILEGED_PORT} up"),
            )
        } else if self.config.only_test.as_ref().is_some_and(|own| !is_probe && !plan.is_a_run_of(own)) {
            refuse(
                "it was started under one of perftest's names, and serves only that test".into(),
                "run the same command on both hosts, or start `rbench server`".into(),
            )
        } else if self.is_taken.load(SeqCst) {
            Err(taken())
        } else {
            Ok(())
        }
    }
}

fn taken() -> Error {
    Error::unavailable(control::AGREE_STEP, "it serves one run, and another client has begun that")
        .with_hint("start another server")
}
