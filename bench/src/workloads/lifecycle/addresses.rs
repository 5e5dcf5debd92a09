//! One port number on every NIC port of the server at once.

use std::{
    net::SocketAddr,
    sync::{Arc, mpsc},
};

use rbench_transports::{
    Cause, Error, Fabric, Result, Transport, Tuning,
    host::Address,
    route::{self, Route},
    verbs::Verbs,
};

use super::{
    CheckOutcome, Verdict, agree,
    context::{BACKLOG, CheckContext, CheckListener},
};
use crate::{Side, driver::WorkerTransport};

const MAX_OTHER_PORTS: usize = 16;

/// A port of the server that is not the run's.
struct OtherPort {
    transport: WorkerTransport<Verbs>,
    /// As this side names it.
    address: SocketAddr,
    title: String,
    is_by_gid: bool,
    /// A port that gives no connection by itself is taken as not cabled to the client, and only gets a listener.
    is_reached: bool,
}

impl OtherPort {
    fn open<T: Transport>(context: &mut CheckContext<'_, '_, T>, route: &Route) -> Result<Option<Self>> {
        let own = if context.is_client() { &route.client } else { &route.server };
        let opened = Verbs::with_cm(route.fabric, own, &Tuning::default()).ok();
        let is_open_there = context.sync_with_peer(&opened.is_some())?;
        let Some((verbs, name)) = opened.filter(|_| is_open_there).zip(route.server.port.as_ref()) else {
            return Ok(None);
        };
        let waker = context.transport.waker.clone();
        let mut port = Self {
            transport: WorkerTransport::new(Arc::new(verbs), mpsc::channel().1, Arc::default(), waker),
            address: own.address_of(&route.server, 0),
            title: format!("{} on {name}", route.server.address),
            is_by_gid: route.server.is_by_gid,
            is_reached: false,
        };
        let (mut has_connected, mut setting) = (false, None);
        let alone = port.attempt(context, "alone", |context| {
            context.timeout = context.timeout.min(Route::CM_RESEND);
            let mut listener = context.listen(port.address, BACKLOG)?;
            let outcome = context.try_listener(&mut listener);
            has_connected = context.was_established();
            setting = outcome.clone().err().filter(|error| error.cause() == Some(Cause::PathSetting));
            outcome
        })?;
        if let Some(error) = setting {
            let remedy = error.hint().unwrap_or_default();
            return Err(Error::fault("check", format!("for {}, {}; {remedy}", port.title, error.message())));
        }
        port.is_reached = context.sync_with_peer(&has_connected)? || has_connected;
        if let (true, Err((_, cause))) = (port.is_reached, alone) {
            return Err(Error::fault("check", format!("a connection to {} failed: {cause}", port.title)));
        }
        Ok(Some(port))
    }

    fn attempt<T: Transport>(
        &self,
        outer: &mut CheckContext<'_, '_, T>,
        step: &str,
        steps: impl FnOnce(&mut CheckContext<'_, '_, Verbs>) -> Result<()>,
    ) -> Result<Verdict> {
        agree(&format!("{} {step}", self.title), outer.worker, &self.transport, |context| {
            context.is_the_runs_port = false;
            steps(context).and_then(|()| super::passed())
        })
    }

    fn listen<T: Transport>(
        &self,
        port: u16,
        context: &mut CheckContext<'_, '_, T>,
    ) -> Result<CheckListener<Verbs>> {
        let mut address = self.address;
        address.set_port(port);
        context.listener(address, |_| {
            let listener = self.transport.inner.listen(address, BACKLOG, self.transport.waker.clone());
            listener.map_err(|error| error.with_detail(&self.title))
        })
    }
}

/// Another address of the run's own port that the client can reach.
fn second_address<T: Transport>(context: &CheckContext<'_, '_, T>) -> Option<SocketAddr> {
    let run = context.worker.run;
    let first = context.server_address(0).ip();
    let addresses = match &run.route.server.port {
        Some(port) => {
            let addresses = &run.offer(Side::Server).inventory.port(port)?.addresses;
            addresses.iter().filter(|it| it.has_cm).cloned().collect()
        }
        None if run.route.fabric == Fabric::Shm => return None,
        // All of 127.0.0.0/8 is local.
        None if first.is_loopback() && first.is_ipv4() => {
            return Some(([127, 0, 0, 2 + u8::from(first.to_string() == "127.0.0.2")], 0).into());
        }
        None => Address::of_this_host(),
    };
    let is_neighbour = |it: &&Address| it.ip.is_ipv4() && it.ip != first && it.is_in_subnet(first);
    addresses.iter().find(is_neighbour).map(|it| it.socket_address(0))
}

pub(super) fn one_port_two_addresses<T: Transport>(
    context: &mut CheckContext<'_, '_, T>,
) -> Result<CheckOutcome> {
    let run = context.worker.run;
    let own = if context.is_client() { None } else { second_address(context) };
    let second = context.sync_with_peer(&own)?.or(own);
    let mut routes = route::to_each_port(run.offer(Side::Client), run.offer(Side::Server));
    routes.retain(|it| run.route.fabric.is_verbs() && it.server.port != run.route.server.port);
    let mut others = Vec::new();
    for route in routes.iter().take(MAX_OTHER_PORTS) {
        others.extend(OtherPort::open(context, route)?);
    }
    if second.is_none() && others.is_empty() {
        return Ok(CheckOutcome::Skipped(
            "the server has one NIC port, and no second address in its subnet".into(),
        ));
    }

    // The newest listener is asked first, and one by GID also takes the requests by IP of its whole device.
    let goes_first = |it: &OtherPort| it.is_by_gid && !run.route.server.is_by_gid;
    others.sort_by_key(|it| !goes_first(it));
    let (early, late) = others.split_at(others.partition_point(goes_first));
    let mut port = context.worker.plan().port.unwrap_or(0);
    let mut listeners = Vec::new();
    for other in early {
        let listener = other.listen(port, context)?;
        port = listener.address.port();
        listeners.push(listener);
    }
    let mut first = if early.is_empty() {
        context.open_listener()?
    } else {
        context.listen(context.server_address(port), BACKLOG)?
    };
    let port = first.address.port();
    let mut second = second.map(|it| context.listen((it.ip(), port).into(), BACKLOG)).transpose()?;
    for other in late {
        listeners.push(other.listen(port, context)?);
    }
    for (other, listener) in others.iter().zip(&mut listeners).filter(|it| it.0.is_reached) {
        other.attempt(context, "together", |context| context.try_listener(listener))?.map_err(
            |(_, cause)| {
                Error::fault(
                    "check",
                    format!("{} takes a connection only while it listens alone: {cause}", other.title),
                )
            },
        )?;
    }
    second.iter_mut().try_for_each(|listener| context.try_listener(listener))?;
    context.try_listener(&mut first)?;
    // Closing the others must not take the first one's port away.
    let own_port =
        [Some(&first), second.as_ref()].into_iter().flatten().map(|it| it.address.ip().to_string());
    let mut reached = Vec::from_iter(own_port);
    drop((second, listeners));
    context.sync_with_peer(&())?;
    context.try_listener(&mut first)?;

    let titles =
        |is_reached| others.iter().filter(move |it| it.is_reached == is_reached).map(|it| it.title.clone());
    reached.extend(titles(true));
    let unreached: String = titles(false).map(|title| format!("; only listened at {title}")).collect();
    Ok(match reached.len() {
        1 => CheckOutcome::Skipped(format!("the client reaches no second address{unreached}")),
        _ => CheckOutcome::Passed(format!("connected at {}{unreached}", reached.join(", "))),
    })
}
