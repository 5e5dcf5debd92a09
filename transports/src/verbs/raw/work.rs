//! Posts work requests, and takes their completions and completion events.

use std::{io, os::fd::BorrowedFd, ptr};

use rdma_sys::{ibv_send_flags as Flags, ibv_wc_flags as WcFlags, ibv_wr_opcode::*, *};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{
    Binding, Id, Opcode, RawVerbs, Segment, WcStatus, WorkCompletion, WorkRequest,
    objects::{Object, object},
};
use crate::verbs::ffi::{Zeroed, errno_returned, errno_set};

/// In the order of [`Opcode`].
const OPCODES: [ibv_wr_opcode::Type; 10] = [
    IBV_WR_SEND,
    IBV_WR_SEND_WITH_IMM,
    IBV_WR_RDMA_WRITE,
    IBV_WR_RDMA_WRITE_WITH_IMM,
    IBV_WR_RDMA_READ,
    IBV_WR_ATOMIC_FETCH_AND_ADD,
    IBV_WR_ATOMIC_CMP_AND_SWP,
    IBV_WR_SEND_WITH_INV,
    IBV_WR_LOCAL_INV,
    IBV_WR_BIND_MW,
];

impl RawVerbs {
    /// A provider may copy from and to these with the processor, so they lie in the buffer whatever their keys are.
    /// A blank entry follows them, because irdma reads the first even of an empty list.
    fn entries(&self, segments: &[Segment]) -> io::Result<Vec<ibv_sge>> {
        let entry = |it: &Segment| {
            Ok(ibv_sge { addr: self.pointer(it.span)? as u64, length: it.span.len as u32, lkey: it.key })
        };
        segments.iter().map(entry).chain([Ok(ibv_sge { addr: 0, length: 0, lkey: 0 })]).collect()
    }

    fn bind_info(&self, binding: &Binding) -> io::Result<ibv_mw_bind_info> {
        Ok(ibv_mw_bind_info {
            mr: object!(self, Region, binding.region)?.raw(),
            addr: self.pointer(binding.span)? as u64,
            length: binding.span.len as u64,
            mw_access_flags: binding.rights.0,
        })
    }

    fn to_c(&self, request: &WorkRequest, entries: &mut [ibv_sge]) -> io::Result<ibv_send_wr> {
        let flags = [
            (!request.is_unsignalled, Flags::IBV_SEND_SIGNALED),
            (request.is_inline, Flags::IBV_SEND_INLINE),
            (request.is_fenced, Flags::IBV_SEND_FENCE),
            (request.is_solicited, Flags::IBV_SEND_SOLICITED),
        ];
        let mut wr = ibv_send_wr {
            wr_id: request.id,
            sg_list: entries.as_mut_ptr(),
            num_sge: request.segments.len() as i32,
            opcode: OPCODES[request.opcode as usize],
            send_flags: flags.iter().filter(|it| it.0).fold(0, |all, it| all | it.1.0),
            ..Zeroed::zeroed()
        };
        let (remote_addr, rkey) = (request.remote_address, request.remote_key);
        let (compare_add, swap) = request.operands;
        wr.imm_data_invalidated_rkey_union.imm_data = match request.opcode {
            Opcode::SendImm | Opcode::WriteImm => request.immediate.to_be(),
            Opcode::SendInvalidate | Opcode::LocalInvalidate => rkey,
            _ => 0,
        };
        match request.destination {
            Some((ah, remote_qpn)) => {
                wr.wr.ud = ud_t { ah: object!(self, Ah, ah)?.raw(), remote_qpn, remote_qkey: rkey }
            }
            None if request.opcode.op().is_atomic() => {
                wr.wr.atomic = atomic_t { remote_addr, compare_add, swap, rkey }
            }
            None => wr.wr.rdma = rdma_t { remote_addr, rkey },
        }
        if request.opcode == Opcode::Bind {
            let binding = request.binding.as_ref().ok_or(io::Error::other("a bind needs its window"))?;
            let mw = object!(self, Window, binding.window)?.raw();
            wr.bind_mw_tso_union.bind_mw = bind_mw_t { mw, rkey, bind_info: self.bind_info(binding)? };
        }
        Ok(wr)
    }

    /// As one list. An error comes with the number of requests that were accepted before it.
    pub fn post(&self, qp: Id, requests: &[WorkRequest]) -> Result<(), (usize, io::Error)> {
        let none_posted = |error| (0, error);
        let qp = object!(self, Qp, qp).map_err(none_posted)?;
        if requests.iter().any(|it| it.destination.is_some() != qp.is_datagram()) {
            return Err(none_posted(io::Error::other("datagrams, and only they, need an address handle")));
        }
        let entries: io::Result<Vec<_>> = requests.iter().map(|it| self.entries(&it.segments)).collect();
        let mut entries = entries.map_err(none_posted)?;
        let list: io::Result<Vec<_>> =
            requests.iter().zip(&mut entries).map(|(it, entries)| self.to_c(it, entries)).collect();
        let mut list = list.map_err(none_posted)?;
        let (first, mut bad) = (list.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the links stay within the list, which outlives the call with its entries. So does all that they name.
        let outcome = unsafe {
            (1..list.len()).for_each(|at| (*first.add(at - 1)).next = first.add(at));
            if list.is_empty() { Ok(()) } else { errno_returned!(ibv_post_send(qp.raw(), first, &mut bad)) }
        };
        outcome
            .map_err(|error| ((0..list.len()).find(|at| first.wrapping_add(*at) == bad).unwrap_or(0), error))
    }

    /// Of a window of type 1, whose new key [`Self::keys`] then has.
    pub fn bind(&self, qp: Id, wr_id: u64, binding: &Binding) -> io::Result<()> {
        let ibv_bind_mw = self.operations().bind_mw.ok_or(io::ErrorKind::Unsupported)?;
        let mut bind = ibv_mw_bind {
            wr_id,
            send_flags: Flags::IBV_SEND_SIGNALED.0,
            bind_info: self.bind_info(binding)?,
        };
        let (qp, window) = (object!(self, Qp, qp)?.raw(), object!(self, Window, binding.window)?.raw());
        // SAFETY: the objects are alive.
        unsafe { errno_returned!(ibv_bind_mw(qp, window, &mut bind)) }
    }

    /// `queue` is a QP or an SRQ.
    pub fn post_receive(&self, queue: Id, wr_id: u64, segments: &[Segment]) -> io::Result<()> {
        let mut entries = self.entries(segments)?;
        let (sg_list, num_sge) = (entries.as_mut_ptr(), segments.len() as i32);
        let mut wr = ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list, num_sge };
        // SAFETY: the queue is alive, and the entries outlive the call.
        unsafe {
            match object!(self, Srq, queue) {
                Ok(srq) => errno_returned!(ibv_post_srq_recv(srq.raw(), &mut wr, &mut ptr::null_mut())),
                Err(_) => errno_returned!(ibv_post_recv(
                    object!(self, Qp, queue)?.raw(),
                    &mut wr,
                    &mut ptr::null_mut()
                )),
            }
        }
    }

    pub fn poll(&self, cq: Id) -> io::Result<Option<WorkCompletion>> {
        let mut wc = ibv_wc::zeroed();
        // SAFETY: the CQ is alive, there is room for one entry, and both members of the union are integers.
        let (count, word) = unsafe {
            (
                ibv_poll_cq(object!(self, Cq, cq)?.raw(), 1, &mut wc),
                wc.imm_data_invalidated_rkey_union.imm_data,
            )
        };
        let has = |flag: WcFlags| wc.wc_flags & flag.0 != 0;
        let completion = WorkCompletion {
            id: wc.wr_id,
            status: WcStatus(wc.status),
            vendor_code: wc.vendor_err,
            qp_number: wc.qp_num,
            opcode: wc.opcode,
            bytes: wc.byte_len,
            immediate: has(WcFlags::IBV_WC_WITH_IMM).then_some(u32::from_be(word)),
            invalidated: has(WcFlags::IBV_WC_WITH_INV).then_some(word),
            source_qp: wc.src_qp,
            has_grh: has(WcFlags::IBV_WC_GRH),
        };
        match count {
            ..0 => Err(io::Error::other(format!("ibv_poll_cq returned {count}"))),
            _ => Ok((count > 0).then_some(completion)),
        }
    }

    pub fn arm(&self, cq: Id, is_for_solicited: bool) -> io::Result<()> {
        // SAFETY: the CQ is alive.
        unsafe { errno_returned!(ibv_req_notify_cq(object!(self, Cq, cq)?.raw(), is_for_solicited.into())) }
    }

    /// The CQ of the channel's next event, if one waits. `Some(None)` is an event for none of these CQs.
    pub fn take_notification(&self, channel: Id) -> io::Result<Option<Option<Id>>> {
        let channel = object!(self, Channel, channel)?.raw();
        let (mut cq, mut owner) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive and has no other reader, and its CQ lives until the acknowledgement.
        unsafe {
            let mut watched =
                [PollFd::from_borrowed_fd(BorrowedFd::borrow_raw((*channel).fd), PollFlags::IN)];
            if poll(&mut watched, Some(&Timespec::default())) != Ok(1) {
                return Ok(None);
            }
            errno_set!(ibv_get_cq_event(channel, &mut cq, &mut owner))?;
            ibv_ack_cq_events(cq, 1);
        }
        let is_it = |it: &Option<Object>| it.as_ref().is_some_and(|it| it.address() == cq as usize);
        Ok(Some(
            self.objects.iter().position(is_it).filter(|_| owner == self.events.context_pointer()).map(Id),
        ))
    }
}
