//! What this machine has: its ports, processors, limits and kernel objects.

pub mod counters;
mod cpus;
pub mod limits;
mod netlink;
mod port;
pub mod resources;
mod sysfs;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

pub(crate) use self::port::{is_link_local, scoped};
pub use self::{
    cpus::{Cpu, parse_cpu_list},
    port::{Address, Gid, LinkLayer, Port, PortName},
    sysfs::Sysfs,
};

/// What one host tells another about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub host: String,
    pub kernel: String,
    /// The same for all processes under one running kernel, whatever their host names.
    pub boot_id: String,
    pub ports: Vec<Port>,
    /// Why a device that exists is not among `ports`.
    pub problems: Vec<String>,
}

impl Inventory {
    pub fn of_this_host() -> Self {
        let (ports, problems) = crate::verbs::ports(&Sysfs::real());
        Self { ports, problems: problems.iter().map(ToString::to_string).collect(), ..Self::without_ports() }
    }

    /// Opens no device.
    pub fn without_ports() -> Self {
        let system = rustix::system::uname();
        Self {
            host: system.nodename().to_string_lossy().into_owned(),
            kernel: system.release().to_string_lossy().into_owned(),
            boot_id: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .unwrap_or_default()
                .trim()
                .into(),
            ..Self::default()
        }
    }

    pub fn port(&self, name: &PortName) -> Option<&Port> {
        self.ports.iter().find(|port| port.name == *name)
    }

    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.boot_id == other.boot_id
    }
}

/// Reads the kernel's `sockaddr_in` or `sockaddr_in6`.
pub(crate) fn parse_socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}
