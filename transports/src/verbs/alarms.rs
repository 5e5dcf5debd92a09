//! A device's asynchronous events. librdmacm shares one context among all runs of a process, so
//! whoever reads an event hands it to each run that it concerns.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    mem::{MaybeUninit, take},
    os::fd::BorrowedFd,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use rdma_sys::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{device::Device, ffi};
use crate::{Alarm, Error};

/// More than this many unread alarms say nothing new.
const MOST_PENDING: usize = 16;

static SUBSCRIBERS: Mutex<BTreeMap<usize, Subscriber>> = Mutex::new(BTreeMap::new());

struct Subscriber {
    context: usize,
    port: u8,
    pending: Vec<Alarm>,
}

/// Must be dropped before its device.
pub(super) struct Subscription {
    number: usize,
    context: usize,
}

enum Subject {
    Device,
    Port(i32),
    /// A QP, CQ or SRQ with this subscription's marker.
    Object(usize),
}

impl Subscription {
    pub fn new(device: &Device) -> Self {
        static LAST_NUMBER: AtomicUsize = AtomicUsize::new(0);
        let (number, context) = (LAST_NUMBER.fetch_add(1, Ordering::Relaxed) + 1, device.context() as usize);
        let subscription = Self { number, context };
        // What happened before this run is not its news.
        let subscriber = Subscriber { context, port: device.port_number, pending: Vec::new() };
        subscription.distribute().insert(number, subscriber);
        subscription
    }

    /// The user pointer to give each QP, CQ and SRQ, so that its events find their way here.
    pub fn marker(&self) -> *mut c_void {
        self.number as _
    }

    pub fn collect(&self) -> Vec<Alarm> {
        self.distribute()
            .get_mut(&self.number)
            .map(|subscriber| take(&mut subscriber.pending))
            .unwrap_or_default()
    }

    fn distribute(&self) -> MutexGuard<'static, BTreeMap<usize, Subscriber>> {
        let mut subscribers = SUBSCRIBERS.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the device outlives the subscription, and the lock makes this the only reader.
        while let Some(event) = unsafe { next_event(self.context as _) } {
            let Some((subject, alarm)) = event else { continue };
            for (number, subscriber) in subscribers.iter_mut() {
                let is_concerned = match subject {
                    Subject::Device => true,
                    Subject::Port(port) => port == i32::from(subscriber.port),
                    Subject::Object(marker) => marker == *number,
                };
                let has_room = alarm.is_fatal || subscriber.pending.len() < MOST_PENDING;
                if is_concerned && subscriber.context == self.context && has_room {
                    subscriber.pending.push(alarm.clone());
                }
            }
        }
        subscribers
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        SUBSCRIBERS.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.number);
    }
}

/// `None` when no event waits, and `Some(None)` for one that is of no interest.
///
/// # Safety
/// `context` is open, and no other thread reads its events.
unsafe fn next_event(context: *mut ibv_context) -> Option<Option<(Subject, Alarm)>> {
    let mut event = MaybeUninit::<ibv_async_event>::uninit();
    // SAFETY: promised by the caller. The type says which member of the element is set, and the
    // object that it points to cannot be destroyed before the acknowledgement.
    unsafe {
        let mut watched =
            [PollFd::from_borrowed_fd(BorrowedFd::borrow_raw((*context).async_fd), PollFlags::IN)];
        if poll(&mut watched, Some(&Timespec::default())) != Ok(1)
            || ibv_get_async_event(context, event.as_mut_ptr()) != 0
        {
            return None;
        }
        let element = &raw const (*event.as_ptr()).element;
        let qp = || Subject::Object((*(*element).qp).qp_context as usize);
        let port = || Subject::Port((*element).port_num);
        const DRIVER: &str = "suspect the driver or firmware; see `dmesg`";
        let meaning = match ffi::async_event_type(&event) {
            0 => Some((
                Subject::Object((*(*element).cq).cq_context as usize),
                true,
                "a completion queue was overrun",
                DRIVER,
            )),
            1 => Some((qp(), false, "a QP failed", DRIVER)),
            2 => Some((
                qp(),
                false,
                "a QP got an invalid request",
                "compare the MTU and read depth of the two ends",
            )),
            3 => Some((qp(), false, "a QP got a request that it must deny", DRIVER)),
            8 => Some((Subject::Device, true, "the device failed or was removed", DRIVER)),
            10 => {
                Some((port(), true, "the port went down", "check the cable, the switch port and `ip link`"))
            }
            11 => Some((port(), false, "the port's LID changed", "the subnet manager has been at work")),
            14 => Some((
                Subject::Object((*(*element).srq).srq_context as usize),
                true,
                "a shared receive queue failed",
                DRIVER,
            )),
            18 => Some((port(), false, "the port's GID table changed", "an address was added or removed")),
            _ => None,
        };
        ibv_ack_async_event(event.as_mut_ptr());
        Some(meaning.map(|(subject, is_fatal, message, hint)| {
            (subject, Alarm { error: Error::fault("watch the device", message).with_hint(hint), is_fatal })
        }))
    }
}
