//! The IP addresses of this host, and the settings that decide whether packets for one reach its interface.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6, UdpSocket},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Gid, SetupProblem, netlink::next_hop};
use crate::{Cause, Error};

/// The index of `lo`, by which a route to an address of this host leaves.
const LOOPBACK: u32 = 1;

/// An IP address of this host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
    pub interface: u32,
    pub interface_name: String,
    /// Whether rdma_cm binds it to the port that lists it.
    pub has_cm: bool,
    /// Its interface is down, or has no carrier.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_down: bool,
    /// Another interface in its subnet also answers ARP for it, as Linux has it by default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_arp_flux: bool,
    /// Its interface drops ARP requests, because the route back leaves by another and a filter is strict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drops_arp: bool,
    /// It reaches an address of another RDMA port of this host through a gateway.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_gateway: bool,
    /// The P_Key of its IPoIB interface.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pkey: Option<u16>,
}

impl Address {
    pub const ARP_REMEDY: &str = "as root on both hosts, run \
        `sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 && ip neigh flush all`";

    pub fn of_this_host() -> Vec<Self> {
        let describe = |interface: if_addrs::Interface| Self {
            ip: interface.ip(),
            prefix: match &interface.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            },
            interface: interface.index.unwrap_or(0),
            has_cm: false,
            is_down: !interface.is_oper_up(),
            has_arp_flux: false,
            drops_arp: false,
            has_gateway: false,
            pkey: None,
            interface_name: interface.name,
        };
        let all = Vec::from_iter(if_addrs::get_if_addrs().unwrap_or_default().into_iter().map(describe));
        let with_flux = |it: &Self| Self {
            has_arp_flux: all.iter().any(|other| other.answers_arp_for(it)),
            ..it.clone()
        };
        all.iter().map(with_flux).collect()
    }

    /// Without the label of an alias, as in `eth0:1`.
    pub fn device_name(&self) -> &str {
        self.interface_name.split(':').next().unwrap_or_default()
    }

    /// The kernel takes the greater of the interface's value and that of `all`.
    fn setting(&self, name: &str) -> u8 {
        let read = |scope| {
            fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{scope}/{name}")).ok()?.trim().parse().ok()
        };
        ["all", self.device_name()].into_iter().filter_map(read).max().unwrap_or(0)
    }

    fn answers_arp_for(&self, other: &Self) -> bool {
        self.ip.is_ipv4()
            && !self.is_down
            && self.device_name() != other.device_name()
            && self.is_in_subnet(other.ip)
            && self.setting("arp_ignore") == 0
            && self.setting("arp_filter") == 0
    }

    /// Asks for the routes of an address of an RDMA port. `all` are the addresses of all such ports.
    pub(crate) fn learn_routes(&mut self, all: &[IpAddr]) {
        let IpAddr::V4(own) = self.ip else { return };
        let is_strict = self.setting("rp_filter") == 1 || self.setting("arp_filter") != 0;
        // An address that ends in the bits 01 or 10 is neither the subnet's own nor its broadcast address.
        let nearby = (1..64).map(|bits| Ipv4Addr::from_bits(own.to_bits() ^ bits));
        let neighbour = nearby
            .filter(|it| matches!(it.to_bits() & 3, 1 | 2) && self.is_in_subnet((*it).into()))
            .find(|it| !all.contains(&(*it).into()));
        let way_back = neighbour.filter(|_| is_strict && !self.is_down).and_then(|it| next_hop(own, it, 0));
        self.drops_arp =
            way_back.is_some_and(|hop| hop.interface != self.interface && hop.interface != LOOPBACK);
        self.has_gateway = all.iter().any(|other| match other {
            IpAddr::V4(to) if !self.is_in_subnet(*other) => {
                next_hop(own, *to, self.interface).is_some_and(|hop| hop.is_gateway)
            }
            _ => false,
        });
    }

    /// The words are the same for all ports of a host, so that a report can say them once.
    pub fn arp_problem(&self) -> Option<SetupProblem> {
        if self.drops_arp {
            return Some(SetupProblem {
                cause: "several interfaces share a subnet without routing by source, and rp_filter or arp_filter \
                    is 1, so only one of them answers ARP"
                    .into(),
                remedy: "as root on both hosts, turn any arp_filter off, and run `sysctl net.ipv4.conf.all.rp_filter=2 \
                    net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2 && ip neigh flush all`"
                    .into(),
            });
        }
        self.has_arp_flux.then(|| SetupProblem {
            cause: "several interfaces share a subnet and arp_ignore is 0, so ARP can lead to the wrong port"
                .into(),
            remedy: Self::ARP_REMEDY.into(),
        })
    }

    pub fn down_problem(&self) -> Option<SetupProblem> {
        self.is_down.then(|| SetupProblem {
            cause: format!(
                "{} has the address {}, but is down or has no carrier",
                self.device_name(),
                self.ip
            ),
            remedy: format!(
                "as root there, run `ip link set {} up`, or remove the address",
                self.device_name()
            ),
        })
    }

    pub fn socket_address(&self, port: u16) -> SocketAddr {
        scoped(self.ip, self.interface, port)
    }

    pub fn is_in(&self, gid: &Gid) -> bool {
        gid.fabric.is_roce() && gid.value.to_canonical() == self.ip && gid.interface == self.interface
    }

    pub fn is_in_subnet(&self, other: IpAddr) -> bool {
        let (differing, bits) = match (self.ip, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (u128::from(a.to_bits() ^ b.to_bits()), 32u32),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits(), 128),
            _ => return false,
        };
        differing.checked_shr(bits.saturating_sub(self.prefix.into())).unwrap_or(0) == 0
    }
}

/// The error for an address that this host no longer has.
pub(crate) fn vanished(mut own: SocketAddr) -> Option<Error> {
    own.set_port(0);
    let is_refused = UdpSocket::bind(own).is_err_and(|cause| cause.kind() == io::ErrorKind::AddrNotAvailable);
    // That quick test also refuses an address in a VRF.
    let is_unlisted = || if_addrs::get_if_addrs().is_ok_and(|all| all.iter().all(|it| it.ip() != own.ip()));
    (is_refused && is_unlisted()).then(|| {
        Error::fault("use its address", format!("{} has vanished from this host", own.ip()))
            .because(Cause::PathSetting)
            .with_hint("put it back with `ip address add`, and see in `journalctl` whether DHCP or NetworkManager removed it")
    })
}

pub(crate) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// A link-local address means nothing without its interface.
pub(crate) fn scoped(ip: IpAddr, interface: u32, port: u16) -> SocketAddr {
    match ip {
        IpAddr::V6(v6) if is_link_local(ip) => SocketAddrV6::new(v6, port, 0, interface).into(),
        _ => SocketAddr::new(ip, port),
    }
}
