//! A port's counters, and which of them mean trouble.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{PortName, Sysfs};

/// Values by name. Names vary with the driver and its version, so whatever exists is read.
pub type Counters = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    /// Something failed or arrived damaged.
    Error,
    /// Packets were lost, reordered or sent again.
    Retransmit,
    /// The fabric or the receiver held the sender back.
    Congestion,
}

impl Trouble {
    pub const ALL: [Self; 3] = [Self::Error, Self::Retransmit, Self::Congestion];

    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "errors",
            Self::Retransmit => "retransmits",
            Self::Congestion => "congestion",
        }
    }
}

const ERRORS: &str = "symbol_error link_downed link_error_recovery port_rcv_errors \
    local_link_integrity_errors excessive_buffer_overrun_errors port_rcv_remote_physical_errors \
    req_transport_retries_exceeded req_rnr_retries_exceeded rx_icrc_encapsulated req_remote_access_errors \
    req_remote_invalid_request resp_remote_access_errors resp_local_length_error sq_num_tree sq_num_rree \
    sq_num_rae rq_num_rae rq_num_lle max_retry_exceeded unrecoverable_err rx_roce_errors InProtoErrors \
    InOptErrors retry_exceeded_err retry_rnr_exceeded_err send_err";
const RETRANSMITS: &str = "port_xmit_discards out_of_sequence packet_seq_err local_ack_timeout_err \
    duplicate_request roce_adp_retrans implied_nak_seq_err rq_num_oos sq_num_oos sq_num_to rq_num_dup \
    to_retransmits seq_err_naks_rcvd dup_req oos_drop_count rx_roce_discards RetransSegs InDiscards OutRsts \
    completer_retry_err out_of_seq_request rcvd_seq_err";
const CONGESTION: &str = "port_xmit_wait out_of_buffer rnr_nak_retry_err np_cnp_sent rp_cnp_handled \
    np_ecn_marked_roce_packets rq_num_rnr sq_num_rnr rnr_naks_rcvd cnpSent cnpHandled RxECNMrkd rcvd_rnr_err \
    send_rnr_err";

/// Names match by their ends, because iWARP drivers put `ip4`, `ip6` or `tcp` in front. Counters
/// that a normal flush moves, such as mlx5's `resp_cqe_error`, are left out on purpose.
pub fn trouble(name: &str) -> Option<Trouble> {
    [(ERRORS, Trouble::Error), (RETRANSMITS, Trouble::Retransmit), (CONGESTION, Trouble::Congestion)]
        .into_iter()
        .find_map(|(names, kind)| names.split(' ').any(|known| name.ends_with(known)).then_some(kind))
}

pub fn read(sysfs: &Sysfs, port: &PortName) -> Counters {
    let (device, port) = (format!("class/infiniband/{}", port.device), port.sysfs_folder());
    // cxgb4 keeps its counters under the device, and not under the port.
    let folders =
        [format!("{device}/hw_counters"), format!("{port}/counters"), format!("{port}/hw_counters")];
    let mut counters = Counters::new();
    for folder in folders {
        // `lifespan` is a setting, and bnxt_re's `active_*` are gauges.
        let names =
            sysfs.list(&folder).into_iter().filter(|name| name != "lifespan" && !name.starts_with("active_"));
        counters.extend(
            names.filter_map(|name| Some((name.clone(), sysfs.leading_number(&format!("{folder}/{name}"))?))),
        );
    }
    counters
}

/// The counters that rbench knows of, and all that this host has.
pub fn names(sysfs: &Sysfs) -> Vec<String> {
    let ports = sysfs.list("class/infiniband").into_iter().flat_map(|device| {
        let numbers = sysfs.list(&format!("class/infiniband/{device}/ports"));
        numbers
            .into_iter()
            .filter_map(move |number| Some(PortName { device: device.clone(), number: number.parse().ok()? }))
    });
    let own = ports.map(|port| read(sysfs, &port)).chain([read_host_tcp()]).flat_map(Counters::into_keys);
    [ERRORS, RETRANSMITS, CONGESTION]
        .into_iter()
        .flat_map(str::split_whitespace)
        .map(str::to_owned)
        .chain(own)
        .collect()
}

/// siw and `tcp` have no counters of their own, but the host's TCP counts their retransmissions.
pub fn read_host_tcp() -> Counters {
    let table = std::fs::read_to_string("/proc/net/snmp").unwrap_or_default();
    let mut rows = table.lines().filter_map(|line| line.strip_prefix("Tcp:")).map(str::split_whitespace);
    let columns = rows.next().into_iter().flatten().zip(rows.next().into_iter().flatten());
    columns
        .filter(|(name, _)| ["RetransSegs", "OutSegs", "InSegs"].contains(name))
        .filter_map(|(name, value)| Some((format!("tcp{name}"), value.parse().ok()?)))
        .collect()
}

/// How far each counter has moved. One that was reset meanwhile counts from zero.
pub fn change(before: &Counters, after: &Counters) -> Counters {
    let moved = |(name, now): (&String, &u64)| {
        Some((name.clone(), now.checked_sub(*before.get(name)?).unwrap_or(*now)))
    };
    after.iter().filter_map(moved).collect()
}

/// Those that can move no more: InfiniBand's own are a few bits wide, and stop at their highest value.
pub fn saturated(counters: &Counters) -> Vec<String> {
    let widths = [
        ("symbol_error", 16),
        ("port_rcv_errors", 16),
        ("port_rcv_remote_physical_errors", 16),
        ("port_xmit_discards", 16),
        ("link_downed", 8),
        ("link_error_recovery", 8),
        ("local_link_integrity_errors", 4),
        ("excessive_buffer_overrun_errors", 4),
    ];
    widths
        .into_iter()
        .filter(|(name, bits)| counters.get(*name) == Some(&((1 << bits) - 1)))
        .map(|it| it.0.into())
        .collect()
}
