//! What only an attempt can tell: rdma_cm's RoCE version, and whether the subnet administrator answers.
//! Neither needs a peer, or makes a QP.

use std::{
    net::{Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use rdma_sys::rdma_cm_event_type::*;

use super::{
    CmAddress,
    id::{Channel, CmEvent, CmId, ConnParams},
};
use crate::{Waker, verbs::handle::DestroyFailures};

/// Resolves the address, and then starts on the route.
fn ask_for_route(id: &CmId, [source, peer]: [&CmAddress; 2], deadline: Instant) -> Option<()> {
    id.resolve_address(source, peer).ok()?;
    await_event(id.channel(), deadline).filter(|event| event.kind == RDMA_CM_EVENT_ADDR_RESOLVED)?;
    id.resolve_route(deadline.saturating_duration_since(Instant::now())).ok()
}

fn await_event(channel: &Arc<Channel>, deadline: Instant) -> Option<CmEvent> {
    let waker = Waker::new().ok()?;
    loop {
        if let Some(event) = channel.next_event().ok()? {
            return Some(event);
        }
        waker.sleep_with([Some(channel.descriptor())], deadline.checked_duration_since(Instant::now())?);
    }
}

fn new_channel() -> Option<Arc<Channel>> {
    Channel::new(&DestroyFailures::default()).ok().map(Arc::new)
}

/// The index of the GID at which a request from `own` to itself arrives. The kernel shows the RoCE mode
/// nowhere else, unless root keeps a folder in configfs.
pub(in crate::verbs) fn gid_of_a_request(own: SocketAddr, deadline: Instant) -> Option<u8> {
    loop {
        let channel = new_channel()?;
        let (listener, id) = (CmId::new(&channel, 0).ok()?, CmId::new(&channel, 0).ok()?);
        listener.bind(&own.into()).and_then(|()| listener.listen(1)).ok()?;
        let mut peer = own;
        peer.set_port(listener.local_address().port());
        ask_for_route(&id, [&own.into(), &peer.into()], deadline)?;
        await_event(&channel, deadline)?;
        // It names QP 0, which no connection has. The same request of another process can get it rejected as stale.
        id.connect(&ConnParams { data: &[], read_depth: 0, retries: 0 }).ok()?;
        match await_event(&channel, deadline)? {
            CmEvent { child: Some(child), .. } => return Some(child.qp_attributes()?.ah_attr.grh.sgid_index),
            event if event.kind == RDMA_CM_EVENT_REJECTED && Instant::now() < deadline => {}
            _ => return None,
        }
    }
}

/// Whether a query for a path gets any answer within `timeout`. `None` if none could be sent.
pub fn subnet_administrator_answers(gid: Ipv6Addr, pkey: u16, timeout: Duration) -> Option<bool> {
    // ibacm answers from its cache for a day, so the path leads to a GUID that no port has.
    let nobody = Ipv6Addr::from_bits(gid.to_bits() >> 64 << 64 | 0x02ff_ffff_ffff_fffe);
    let [own, nobody] = [gid, nobody].map(|gid| CmAddress::gid(gid, pkey, 0));
    let deadline = Instant::now() + timeout;
    let id = CmId::new(&new_channel()?, 0).ok()?;
    ask_for_route(&id, [&own, &nobody], deadline)?;
    Some(await_event(id.channel(), deadline).is_some_and(|event| event.status != -libc::ETIMEDOUT))
}
