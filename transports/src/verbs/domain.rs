//! A worker's protection domain, and its registered ring.

use std::io;

use rdma_sys::*;

use super::{
    Site,
    ffi::{Handle, Zeroed, extended_verb},
};
use crate::{Access, Context, QueueSpec, Remote, Result, Ring, Span};

/// Fields drop in this order: the registration goes before its memory and its domain.
pub(super) struct Domain {
    _registration: Handle<ibv_mr>,
    unlocked: Option<ThreadDomain>,
    pd: Handle<ibv_pd>,
    pub ring: Ring,
    pub local_key: u32,
    pub remote: Remote,
}

/// A parent domain that tells the provider that one thread uses its QPs, so it need not lock them.
struct ThreadDomain {
    parent: Handle<ibv_pd>,
    _domain: Handle<ibv_td>,
}

pub(super) fn access_flags(access: Access) -> u32 {
    let flag = |wanted: bool, flag: ibv_access_flags| if wanted { flag.0 } else { 0 };
    flag(true, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE)
        | flag(access.write, ibv_access_flags::IBV_ACCESS_REMOTE_WRITE)
        | flag(access.read, ibv_access_flags::IBV_ACCESS_REMOTE_READ)
        | flag(access.atomic, ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC)
}

impl Domain {
    pub fn new(site: &Site, spec: &QueueSpec) -> Result<Self> {
        let context = site.device.context();
        let ring = Ring::private(spec.ring_bytes, site.tuning.backing)?;
        let start = ring.pointer(Span::new(0, ring.bytes()));
        let flags = access_flags(spec.access);
        // SAFETY: the context is open; each handle owns its new object; and the ring outlives its
        // registration, in `Self` and on the early returns alike.
        unsafe {
            let pd = Handle::new(ibv_alloc_pd(context), ibv_dealloc_pd).or_unavailable("allocate a PD")?;
            let region = if site.relaxes_ordering() {
                // The flag is optional: a driver that lacks it registers the ring all the same.
                let flags = flags | ibv_access_flags::IBV_ACCESS_RELAXED_ORDERING.0;
                ibv_reg_mr_iova2(pd.raw(), start.cast(), ring.bytes(), start as u64, flags)
            } else {
                ibv_reg_mr(pd.raw(), start.cast(), ring.bytes(), flags as i32)
            };
            let registration = Handle::new(region, ibv_dereg_mr)
                .or_unavailable(&format!("register a ring of {} KiB", ring.bytes() >> 10))?;
            let (local_key, remote) = ((*region).lkey, Remote { address: start as u64, key: (*region).rkey });
            let unlocked =
                site.fast_paths().thread_domain.then(|| ThreadDomain::new(context, &pd)?.ok()).flatten();
            Ok(Self { _registration: registration, unlocked, pd, ring, local_key, remote })
        }
    }

    pub fn pd(&self) -> *mut ibv_pd {
        self.pd.raw()
    }

    /// The domain to create QPs in.
    pub fn pd_for_qps(&self) -> *mut ibv_pd {
        self.unlocked.as_ref().map_or(self.pd(), |unlocked| unlocked.parent.raw())
    }

    pub fn has_thread_domain(&self) -> bool {
        self.unlocked.is_some()
    }
}

impl ThreadDomain {
    /// `None` where the provider has no thread domains.
    ///
    /// # Safety
    /// `context` is open, and `pd` outlives the result.
    unsafe fn new(context: *mut ibv_context, pd: &Handle<ibv_pd>) -> Option<io::Result<Self>> {
        // SAFETY: promised by the caller; each handle owns its new object.
        unsafe {
            let allocate = extended_verb!(context, alloc_td)?;
            let release = extended_verb!(context, dealloc_td)?;
            let allocate_parent = extended_verb!(context, alloc_parent_domain)?;
            let domain = Handle::new(allocate(context, &mut ibv_td_init_attr { comp_mask: 0 }), release);
            Some(domain.and_then(|domain| {
                let mut shape =
                    ibv_parent_domain_init_attr { pd: pd.raw(), td: domain.raw(), ..Zeroed::zeroed() };
                Ok(Self {
                    parent: Handle::new(allocate_parent(context, &mut shape), ibv_dealloc_pd)?,
                    _domain: domain,
                })
            }))
        }
    }
}
