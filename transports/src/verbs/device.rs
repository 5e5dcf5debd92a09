//! An open device port, and what it can do.

use std::{net::SocketAddr, path::PathBuf, ptr, sync::Arc};

use rdma_sys::*;

use super::{
    cm::{Channel, CmId},
    ffi::{self, Handle, Zeroed, errno_returned},
    qp::Qp,
};
use crate::{Context, Error, Fabric, Quirks, Result, Tuning, host::Gid};

const CHELSIO: u32 = 0x1425;
const RXE: u32 = 0xff_ffff;
const SIW: u32 = 0x62_6d74;

pub(super) struct Device {
    context: *mut ibv_context,
    pub name: String,
    pub is_iwarp: bool,
    pub limits: ibv_device_attr,
    pub port_number: u8,
    pub port: ibv_port_attr,
    /// Where sysfs showed it when it was opened.
    sysfs_path: Option<PathBuf>,
    _owner: Owner,
}

enum Owner {
    Opened {
        _context: Handle<ibv_context>,
    },
    /// librdmacm owns the context, and QPs on its ids must come from it. This bound id names it.
    Cm {
        _anchor: CmId,
    },
}

// SAFETY: a context is thread-safe, and `_owner` keeps it open.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// Calls `visit` with the name of each device and a way to open it.
pub(super) fn each_device(mut visit: impl FnMut(&str, &dyn Fn(u8) -> Result<Device>)) {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, and is freed only after its last use. Without RDMA
    // support in the kernel it is null.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return;
        }
        for &device in std::slice::from_raw_parts(list, count as usize) {
            let name = ffi::text(&(*device).name);
            visit(&name, &|port| {
                let context = Handle::new(ibv_open_device(device), ibv_close_device)
                    .or_unavailable(&format!("open {name}"))?;
                Device::query(context.raw(), port, Owner::Opened { _context: context })
            });
        }
        ibv_free_device_list(list);
    }
}

impl Device {
    pub fn by_name(wanted: &str, port: u8) -> Result<Self> {
        let mut found = None;
        each_device(|name, open| {
            if name == wanted {
                found = Some(open(port));
            }
        });
        found.unwrap_or_else(|| Err(Error::unavailable(format!("open {wanted}"), "the device has gone")))
    }

    /// The port that rdma_cm uses for a local address.
    pub fn at_address(address: SocketAddr) -> Result<Self> {
        let step = format!("find the RDMA device of {}", address.ip());
        let anchor = CmId::new(&Arc::new(Channel::new()?), 0)?;
        anchor.bind(address).or_unavailable(&step)?;
        let (context, port) =
            anchor.device().ok_or_else(|| Error::unavailable(step, "the address has none"))?;
        Self::query(context, port, Owner::Cm { _anchor: anchor })
    }

    fn query(context: *mut ibv_context, port_number: u8, owner: Owner) -> Result<Self> {
        let (mut limits, mut port) = (ibv_device_attr::zeroed(), ibv_port_attr::zeroed());
        // SAFETY: `owner` keeps the context open, and both structures are large enough.
        let device = unsafe {
            errno_returned(ibv_query_device(context, &mut limits)).or_unavailable("query the device")?;
            errno_returned(ibv_query_port(context, port_number, (&raw mut port).cast()))
                .or_unavailable("query the port")?;
            &*(*context).device
        };
        let is_iwarp = device.transport_type == ibv_transport_type::IBV_TRANSPORT_IWARP;
        let sysfs_path = Some(PathBuf::from(ffi::text(&device.dev_path))).filter(|path| path.exists());
        Ok(Self {
            context,
            name: ffi::text(&device.name),
            is_iwarp,
            limits,
            port_number,
            port,
            sysfs_path,
            _owner: owner,
        })
    }

    pub fn context(&self) -> *mut ibv_context {
        self.context
    }

    /// A driver that cannot take a device from its users, such as rxe or siw, sends no event. It
    /// goes on working, and keeps whoever removes it waiting until they let go.
    pub fn is_being_removed(&self) -> bool {
        self.sysfs_path.as_ref().is_some_and(|path| !path.exists())
    }

    pub fn is_ethernet(&self) -> bool {
        self.port.link_layer == ffi::LINK_LAYER_ETHERNET
    }

    /// Hardware has a vendor. Older rxe has none, and nor has the mock NIC.
    pub fn is_software(&self) -> bool {
        matches!(self.limits.vendor_id, 0 | RXE | SIW)
    }

    /// Older kernels give rxe no vendor.
    fn is_rxe(&self) -> bool {
        self.limits.vendor_id == RXE || (self.is_software() && self.name.starts_with("rxe"))
    }

    /// rxe's `ibv_end_poll` steps past the end of the queue after an `ibv_next_poll` that found
    /// nothing (rdma-core pull request 1512). It gains nothing from an extended CQ anyway.
    pub fn has_sound_extended_cq(&self) -> bool {
        !self.is_rxe()
    }

    /// rxe's `ibv_wr_set_sge_list` takes every entry to be as long as the first: with rdma-core 44,
    /// 4096 bytes in three entries arrive as 4095.
    pub fn has_sound_extended_lists(&self) -> bool {
        !self.is_rxe()
    }

    pub fn mtu(&self) -> u32 {
        ffi::mtu_bytes(self.port.active_mtu).unwrap_or(256)
    }

    /// `None` for a hole in the table.
    pub fn gid(&self, index: u8) -> Option<Gid> {
        let mut entry = ibv_gid_entry::zeroed();
        // SAFETY: the context is open, the size is that of `entry`, and any bytes make a GID.
        let raw = unsafe {
            let (port, size) = (self.port_number.into(), size_of_val(&entry));
            errno_returned(ffi::_ibv_query_gid_ex(self.context, port, index.into(), &mut entry, 0, size))
                .ok()?;
            entry.gid.raw
        };
        let fabric = match entry.gid_type {
            _ if self.is_iwarp => Fabric::Iwarp,
            IBV_GID_TYPE_ROCE_V2 => Fabric::RoceV2,
            // The kernel gives InfiniBand and RoCE v1 one type.
            _ if self.is_ethernet() => Fabric::RoceV1,
            _ => Fabric::Ib,
        };
        Some(Gid { index, value: raw.into(), fabric, interface: entry.ndev_ifindex })
    }

    pub fn check(&self, tuning: &Tuning) -> Result<()> {
        let refuse = |message, hint| Err(Error::unavailable("open the device", message).with_hint(hint));
        let (name, active) = (&self.name, self.mtu());
        if let Some(mtu) = tuning.mtu.filter(|mtu| *mtu > active) {
            let hint = "lower --mtu; on RoCE, the interface's MTU must be 96 bytes above it";
            return refuse(format!("an MTU of {mtu} is more than the {active} of {name}"), hint);
        }
        if let Some(index) = tuning.pkey_index {
            let mut pkey = 0;
            // SAFETY: the context is open.
            let status = unsafe { ibv_query_pkey(self.context, self.port_number, index.into(), &mut pkey) };
            // The top bit is the membership, and the rest names the partition.
            if status != 0 || u16::from_be(pkey) & 0x7fff == 0 {
                let hint = "see the port's `pkeys` folder under /sys/class/infiniband";
                return refuse(format!("{name} has no P_Key at index {index}"), hint);
            }
        }
        Ok(())
    }

    /// The fabric's quirks, narrowed by the driver's and by what the device reports or grants.
    pub fn quirks(&self, fabric: Fabric, tuning: &Tuning) -> Result<Quirks> {
        let limits = &self.limits;
        let known =
            if self.is_iwarp && limits.vendor_id == CHELSIO { Quirks::cxgb4() } else { Quirks::of(fabric) };
        let count = |value: i32| value.max(1) as u32;
        let has_atomics = limits.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE;
        let read_depth = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom);
        // SAFETY: the context is open, and the handle owns the new channel.
        let channel = unsafe { Handle::new(ibv_create_comp_channel(self.context), ibv_destroy_comp_channel) };
        Ok(known.meet(&Quirks {
            operations: known
                .operations
                .iter()
                .copied()
                .filter(|op| has_atomics || !op.is_atomic())
                .collect(),
            completion_events: channel.is_ok(),
            shared_receives: limits.max_srq > 0,
            is_software: self.is_software(),
            send_segments: count(limits.max_sge),
            receive_segments: count(limits.max_sge),
            read_segments: count(limits.max_sge_rd),
            // librdmacm keeps only the low byte of the limit, so it may be stricter than the device.
            read_depth: Some(read_depth as u8).filter(|depth| *depth > 0).unwrap_or(1),
            inline_bytes: self.probe_inline(known.inline_bytes)?,
            // Some iWARP drivers leave it at zero.
            message_bytes: Some(self.port.max_msg_sz).filter(|bytes| *bytes > 0).unwrap_or(u32::MAX).into(),
            datagram_bytes: tuning.mtu.unwrap_or(self.mtu()),
            queue_depth: count(limits.max_qp_wr - Qp::SPARE_SLOTS as i32),
            completions: count(limits.max_cqe),
            connections: count(limits.max_qp),
            ..known.clone()
        }))
    }

    /// No attribute gives the inline limit, so this searches for the most that a QP is granted.
    fn probe_inline(&self, most: u32) -> Result<u32> {
        // SAFETY: the context is open, and each handle owns its new object; `cq` goes before `pd`.
        let (pd, cq) = unsafe {
            let pd =
                Handle::new(ibv_alloc_pd(self.context), ibv_dealloc_pd).or_unavailable("allocate a PD")?;
            let cq = ibv_create_cq(self.context, 4, ptr::null_mut(), ptr::null_mut(), 0);
            (pd, Handle::new(cq, ibv_destroy_cq).or_unavailable("create a CQ")?)
        };
        let is_granted = |bytes| {
            let cap = ibv_qp_cap {
                max_send_wr: 1,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data: bytes,
            };
            let (send_cq, recv_cq, qp_type) = (cq.raw(), cq.raw(), ibv_qp_type::IBV_QPT_RC);
            let mut shape = ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, ..Zeroed::zeroed() };
            // SAFETY: the PD and CQ outlive the QP, which goes at the end of this closure.
            let qp = unsafe { Handle::new(ibv_create_qp(pd.raw(), &mut shape), ibv_destroy_qp) };
            qp.is_ok() && shape.cap.max_inline_data >= bytes
        };
        // Some drivers log each refusal, so a generous one is spared the search.
        if is_granted(most) {
            return Ok(most);
        }
        let sizes: Vec<u32> = (4..=most).step_by(4).collect();
        Ok(4 * sizes.partition_point(|bytes| is_granted(*bytes)) as u32)
    }
}
