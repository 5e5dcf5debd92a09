//! The steps that the checks are written in. Each is called by both sides, does that side's part,
//! and has a deadline. A wait also ends as soon as the partner has given the check up.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use rbench_transports::{
    ChainId, Completion, ConnectionId, Error, ErrorKind, EventKind, Incoming, Listener, QpType, Queue,
    QueueSpec, Receive, ReceivesId, Request, Result, Span, Transport,
};
use serde::{Serialize, de::DeserializeOwned};

use super::{Verdict, require};
use crate::{
    control::topics,
    driver::{PrivateData, Worker, WorkerTransport, listen_again},
    measure::{MessageId, Verifier},
};

pub(super) const MAX_RECEIVES: u32 = 8;
pub(super) const MAX_CONNECTIONS: u32 = 32;
pub(super) const BACKLOG: u32 = 64;
const OUT: Span = Span::new(0, 64);
const BACK: Span = Span::new(64, 64);
const SENT: u32 = MAX_RECEIVES;

pub(super) fn spec() -> QueueSpec {
    QueueSpec {
        connections: MAX_CONNECTIONS + 2,
        receive_depth: MAX_RECEIVES + 1,
        ..QueueSpec::small(BACK.end())
    }
}

/// All that has happened to a connection.
#[derive(Default)]
pub(super) struct ConnHistory {
    is_routed: bool,
    pub established: Option<Vec<u8>>,
    pub rejected: Option<Vec<u8>>,
    rejection_event: Option<String>,
    pub failure: Option<Error>,
    /// Of the first completion that failed and was no flush.
    completion_error: Option<Error>,
    pub is_disconnected: bool,
    received: u32,
    sent: u32,
    /// The tags of the work that failed or was flushed.
    pub failed: Vec<u32>,
}

impl ConnHistory {
    pub fn is_refused(&self) -> bool {
        self.rejected.is_some() || self.failure.is_some()
    }

    fn unexpected_error(&self) -> Option<Error> {
        let gone = || Error::new(ErrorKind::Symptom, "check", "the connection went down early");
        let rejection =
            self.rejected.as_deref().map(|data| PrivateData::rejection(data, self.rejection_event.clone()));
        (self.failure.clone().or(rejection).or(self.completion_error.clone()))
            .or((self.is_disconnected || !self.failed.is_empty()).then(gone))
    }
}

/// A listener on the server, and on the client only its port.
pub(super) struct CheckListener<T: Transport> {
    pub bound: Option<T::Listener>,
    pub address: SocketAddr,
}

pub(super) struct CheckContext<'a, 'w, T: Transport> {
    pub worker: &'a mut Worker<'w>,
    pub transport: &'a WorkerTransport<T>,
    pub queue: &'a mut T::Queue,
    /// While this is false, connection events stay unread.
    pub reads_events: bool,
    pub timeout: Duration,
    /// Only then does the result describe its connections.
    pub is_the_runs_port: bool,
    name: &'a str,
    histories: HashMap<ConnectionId, ConnHistory>,
    send: ChainId,
    /// By tag.
    pub receives: Vec<ReceivesId>,
    verifier: Verifier,
    exchanges: u64,
    partners_verdict: Option<Verdict>,
}

impl<'a, 'w, T: Transport> CheckContext<'a, 'w, T> {
    pub fn new(
        name: &'a str,
        worker: &'a mut Worker<'w>,
        transport: &'a WorkerTransport<T>,
        queue: &'a mut T::Queue,
    ) -> Result<Self> {
        Ok(Self {
            send: queue.prepare(&[Request::send(OUT).signalled(SENT)])?,
            receives: (0..MAX_RECEIVES)
                .map(|tag| queue.prepare_receives(&[Receive::new(BACK, tag)]))
                .collect::<Result<_>>()?,
            timeout: worker.stage_timeout(),
            is_the_runs_port: true,
            verifier: worker.verifier(),
            worker,
            transport,
            queue,
            reads_events: true,
            name,
            histories: HashMap::new(),
            exchanges: 0,
            partners_verdict: None,
        })
    }

    pub fn is_client(&self) -> bool {
        self.worker.is_client()
    }

    pub fn history(&mut self, id: ConnectionId) -> &mut ConnHistory {
        self.histories.entry(id).or_default()
    }

    pub fn was_established(&self) -> bool {
        self.histories.values().any(|it| it.established.is_some())
    }

    /// Returns whether there was a completion or an event.
    fn poll_once(&mut self) -> Result<bool> {
        let mut completion = [Completion::default()];
        if self.queue.poll(&mut completion)? == 1 {
            let history = self.history(completion[0].connection);
            let Completion { tag, fault, .. } = completion[0];
            match (fault, tag) {
                (Some(fault), _) => {
                    history.failed.push(tag);
                    if !fault.is_flush() {
                        history.completion_error.get_or_insert(fault.into_error("check"));
                    }
                }
                (None, SENT) => history.sent += 1,
                (None, _) => history.received += 1,
            }
            return Ok(true);
        }
        let Some(event) = self.reads_events.then(|| self.queue.next_event()).transpose()?.flatten() else {
            return Ok(false);
        };
        let identity = self.queue.identify(event.connection);
        let history = self.history(event.connection);
        match event.kind {
            EventKind::AddressResolved => {}
            EventKind::RouteResolved => history.is_routed = true,
            EventKind::Established(data) => history.established = Some(data),
            EventKind::Rejected(data) => {
                history.rejected = Some(data);
                history.rejection_event = identity.rejection;
            }
            EventKind::Failed(error) => history.failure = Some(error),
            EventKind::Disconnected => history.is_disconnected = true,
        }
        Ok(true)
    }

    /// Waits for at most `timeout` until `ready` has something.
    pub fn wait_at_most<R>(
        &mut self,
        timeout: Duration,
        mut ready: impl FnMut(&mut Self) -> Result<Option<R>>,
    ) -> Result<Option<R>> {
        let began = Instant::now();
        loop {
            while self.poll_once()? {}
            self.worker.progress.touch();
            if let Some(found) = ready(self)? {
                return Ok(Some(found));
            }
            if self.partners_verdict.is_none() {
                self.partners_verdict = self.worker.try_recv(&topics::check_verdict(self.name))?;
            }
            if matches!(self.partners_verdict, Some(Err(_))) {
                return Err(Error::new(ErrorKind::Symptom, "check", "the partner gave up"));
            }
            if began.elapsed() > timeout {
                return Ok(None);
            }
            // Briefly, as neither a listener nor a completion need wake the queue.
            self.worker.run.check().and_then(|()| self.queue.wait(Duration::from_millis(1)))?;
        }
    }

    /// `what` completes "no ... came".
    pub fn wait<R>(&mut self, what: &str, ready: impl FnMut(&mut Self) -> Result<Option<R>>) -> Result<R> {
        let timeout = self.timeout;
        self.wait_at_most(timeout, ready)?
            .ok_or_else(|| Error::fault("check", format!("no {what} came within {timeout:?}")))
    }

    /// Waits for something in the history of a connection that must not fail until then.
    pub fn expect(
        &mut self,
        id: ConnectionId,
        what: &str,
        has_come: impl Fn(&ConnHistory) -> bool,
    ) -> Result<()> {
        self.wait(what, |context| {
            if has_come(context.history(id)) {
                Ok(Some(()))
            } else {
                context.history(id).unexpected_error().map_or(Ok(None), Err)
            }
        })
    }

    pub fn send(&self, value: &impl Serialize) -> Result<()> {
        self.worker.send(&topics::check_step(self.name), value)
    }

    pub fn try_recv<R: DeserializeOwned>(&self) -> Result<Option<R>> {
        self.worker.try_recv(&topics::check_step(self.name))
    }

    /// Waits for the partner to get as far, and returns its value. The partner's own deadline is
    /// shorter, so that it is the one to say what it was waiting for.
    pub fn sync_with_peer<R: Serialize + DeserializeOwned>(&mut self, value: &R) -> Result<R> {
        self.send(value)?;
        let try_recv = self.wait_at_most(4 * self.timeout, |context| context.try_recv())?;
        try_recv.ok_or_else(|| Error::new(ErrorKind::Symptom, "check", "the partner did not get this far"))
    }

    pub fn exchange_verdicts(&mut self, ours: &Verdict) -> Result<Verdict> {
        let topic = topics::check_verdict(self.name);
        match self.partners_verdict.take() {
            Some(theirs) => self.worker.send(&topic, ours).map(|()| theirs),
            None => self.worker.exchange(&topic, ours),
        }
    }

    pub fn server_address(&self, port: u16) -> SocketAddr {
        let route = &self.worker.run.route;
        self.worker.run.end(self.worker.side).address_of(&route.server, port)
    }

    /// The server calls `listen`, and the client learns the port.
    pub fn listener<U: Transport>(
        &mut self,
        mut address: SocketAddr,
        listen: impl FnOnce(&Self) -> Result<U::Listener>,
    ) -> Result<CheckListener<U>> {
        let bound = (!self.is_client()).then(|| listen(self)).transpose()?;
        let own_port = bound.as_ref().map(|bound| bound.address().port());
        address.set_port(self.sync_with_peer(&own_port)?.or(own_port).unwrap_or(0));
        Ok(CheckListener { bound, address })
    }

    pub fn listen(&mut self, address: SocketAddr, backlog: u32) -> Result<CheckListener<T>> {
        self.listener(address, |context| {
            context.transport.inner.listen(address, backlog, context.transport.waker.clone())
        })
    }

    /// Listens on the port of the plan, or on any.
    pub fn open_listener(&mut self) -> Result<CheckListener<T>> {
        let address = self.server_address(self.worker.plan().port.unwrap_or(0));
        // The check before this one has only just let go of it.
        if address.port() == 0 { self.listen(address, BACKLOG) } else { self.listen_again(address) }
    }

    pub fn listen_again(&mut self, address: SocketAddr) -> Result<CheckListener<T>> {
        self.listener(address, |context| {
            listen_again(
                context.worker.run,
                &*context.transport.inner,
                address,
                BACKLOG,
                &context.transport.waker,
            )
        })
    }

    /// The run's private data, padded with a pattern to `length`.
    pub fn private_data(&self, number: u64, length: usize) -> Vec<u8> {
        let mut data =
            PrivateData { worker: 0, number, ring: Default::default() }.write(&self.worker.run.session.key);
        data.extend((data.len()..length).map(|at| (at as u8).wrapping_mul(37) | 1));
        data
    }

    /// On the client: goes as far as sending the request.
    pub fn send_request(&mut self, address: SocketAddr, data: &[u8]) -> Result<ConnectionId> {
        let id = self.queue.dial(address)?;
        self.expect(id, "route", |history| history.is_routed)?;
        self.queue.create_qp(id, QpType::Rc)?;
        self.queue.post_receives(id, self.receives[0])?;
        self.queue.connect(id, data).map(|()| id)
    }

    /// On the server: a request of this run, if there is one, with its number.
    pub fn poll_listener(&self, listener: &mut CheckListener<T>) -> Result<Option<(u64, T::Incoming)>> {
        let Some(incoming) = listener.bound.as_mut().map(|it| it.next(Duration::ZERO)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        match self.worker.read_private_data(incoming.data()) {
            Some(private_data) => Ok(Some((private_data.number, incoming))),
            None => Ok(incoming.reject(PrivateData::REFUSAL).ok().and(None)),
        }
    }

    /// On the server. Requests of other numbers are left over from earlier, and are dropped.
    pub fn await_request(&mut self, listener: &mut CheckListener<T>, number: u64) -> Result<T::Incoming> {
        self.wait("connection request", |context| {
            Ok(context
                .poll_listener(listener)?
                .filter(|request| request.0 == number)
                .map(|request| request.1))
        })
    }

    pub fn accept(&mut self, incoming: T::Incoming, data: &[u8]) -> Result<ConnectionId> {
        let id = self.queue.adopt(incoming)?;
        self.queue.post_receives(id, self.receives[0])?;
        self.queue.accept(id, data).map(|()| id)
    }

    /// Makes a connection through `listener`, and exchanges a message on it.
    pub fn connect(&mut self, listener: &mut CheckListener<T>) -> Result<ConnectionId> {
        // Unlike any number of a burst.
        let number = u64::MAX - self.exchanges;
        let id = if self.is_client() {
            let id = self.send_request(listener.address, &self.private_data(number, 0))?;
            self.expect(id, "ESTABLISHED", |history| history.established.is_some()).map(|()| id)?
        } else {
            let incoming = self.await_request(listener, number)?;
            self.accept(incoming, &[])?
        };
        self.exchange(id)?;
        if self.is_the_runs_port {
            self.worker.note_connection(self.queue.describe(id)?)?;
        }
        Ok(id)
    }

    /// A verified message each way, the client's first. One receive is posted before and after.
    pub fn exchange(&mut self, id: ConnectionId) -> Result<()> {
        self.exchanges += 1;
        let side = self.worker.side;
        let sequence = self.exchanges;
        let done = self.history(id).sent + 1;
        let message_id = |author| MessageId { author, stream: 0, epoch: 0, sequence };
        self.verifier.fill(OUT, message_id(side), self.queue)?;
        if self.is_client() {
            self.queue.post(id, self.send)?;
        }
        self.expect(id, "message", |history| history.received >= done)?;
        require(
            self.verifier.check(BACK, message_id(side.other()), ("send", sequence), self.queue)?,
            "a message arrived corrupt",
        )?;
        self.queue.post_receives(id, self.receives[0])?;
        if !self.is_client() {
            self.queue.post(id, self.send)?;
        }
        self.expect(id, "completion of a send", |history| history.sent >= done)?;
        self.sync_with_peer(&())
    }

    /// The client disconnects and the server follows; both get DISCONNECTED.
    pub fn disconnect(&mut self, id: ConnectionId) -> Result<()> {
        if self.is_client() {
            self.queue.disconnect(id)?;
        }
        self.await_disconnected(id)?;
        if self.is_client() { Ok(()) } else { self.queue.disconnect(id) }
    }

    pub fn await_disconnected(&mut self, id: ConnectionId) -> Result<()> {
        self.wait("DISCONNECTED", |context| Ok(context.history(id).is_disconnected.then_some(())))
    }

    pub fn close(&mut self, id: ConnectionId) -> Result<()> {
        self.disconnect(id).map(|()| self.queue.destroy(id))
    }

    /// Shows that a listener works.
    pub fn try_listener(&mut self, listener: &mut CheckListener<T>) -> Result<()> {
        let id = self.connect(listener)?;
        self.close(id)
    }
}
