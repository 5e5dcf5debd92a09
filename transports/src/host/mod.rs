//! What this machine has: its ports, processors, limits and kernel objects.

mod address;
pub mod cabling;
pub mod counters;
mod cpus;
mod hardware;
mod identity;
pub mod kmsg;
pub mod limits;
mod netdev;
mod netlink;
mod pci_path;
mod pcie;
mod port;
mod rails;
pub mod resources;
mod sensors;
mod sysfs;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    address::Address,
    cpus::{Cpu, parse_cpu_list},
    hardware::Hardware,
    identity::Identity,
    netdev::{Bond, BondMember, Interface},
    pci_path::{PciDevice, PciDistance},
    pcie::{PcieLink, PcieSpeed},
    port::{Gid, LinkLayer, PKey, Port, PortName, Provider, Unusable, WhyUnusable},
    rails::DeadRails,
    sensors::Sensor,
    sysfs::Sysfs,
};
pub(crate) use self::{
    address::{is_link_local, scoped, vanished},
    identity::is_nvswitch_bridge,
    netdev::Netdevs,
};

use crate::Error;
pub use crate::place::{Limit, Place, fit_to_virtual_function};

/// What one host tells another about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub host: String,
    pub kernel: String,
    /// The same for all processes under one running kernel, whatever their host names.
    pub boot_id: String,
    #[serde(default)]
    pub place: Place,
    /// How many this process may use for a run.
    #[serde(default)]
    pub cores: usize,
    /// How much it may lock, if that is limited.
    #[serde(default)]
    pub locked_bytes: Option<u64>,
    /// The most workers that a server gives one run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_threads: Option<u64>,
    pub ports: Vec<Port>,
    /// Why a device that exists could not be opened.
    pub problems: Vec<String>,
    /// What exists, and is not among `ports` because no test can run on it.
    pub unusable: Vec<Unusable>,
    /// By `NAME:PORT`, and by `NAME` for a device that has none of `ports`.
    pub hardware: BTreeMap<String, Hardware>,
    /// The PCI ids of each GPU, such as `10de:2330`.
    #[serde(default)]
    pub gpus: Vec<String>,
    /// Why rdma_cm could not be opened, on a host that has ports.
    pub cm_problem: Option<String>,
    /// Whether librdmacm asks the ibacm daemon for each route on InfiniBand.
    #[serde(default)]
    pub has_ibacm: bool,
    /// Why libfabric gave no ports, where they were looked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ofi_problem: Option<SetupProblem>,
}

/// Something that is wrong with the way that a host is set up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SetupProblem {
    pub cause: String,
    pub remedy: String,
}

impl From<&Error> for SetupProblem {
    fn from(error: &Error) -> Self {
        Self { cause: error.to_string(), remedy: error.hint().unwrap_or_default().into() }
    }
}

impl Inventory {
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
            place: Place::of_this_process(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            locked_bytes: limits::locked_bytes(),
            ..Self::default()
        }
    }

    pub fn port(&self, name: &PortName) -> Option<&Port> {
        self.ports.iter().find(|port| port.name == *name)
    }

    pub fn hardware_of(&self, port: &Port) -> Option<&Hardware> {
        self.hardware.get(&port.name.to_string())
    }

    /// The port's nominal rate, with all of a bond; 0 if it states none.
    pub fn total_rate_gbit(&self, port: &Port) -> f64 {
        self.hardware_of(port)
            .map_or(port.rate_gbit, |hardware| hardware.total_rate_gbit(port))
            .unwrap_or(0.0)
    }

    /// The ports that a test can run on, in PCI order.
    pub fn usable_ports(&self) -> Vec<&Port> {
        let mut ports: Vec<_> = self.ports.iter().filter(|port| port.is_usable()).collect();
        // Names go by length first, so that mlx5_10 comes after mlx5_9.
        ports.sort_by_cached_key(|port| (self.pci_address(port), port.name.device.len(), &port.name));
        ports
    }

    pub fn pci_address(&self, port: &Port) -> Option<&str> {
        self.hardware_of(port)?.pci_address.as_deref()
    }

    pub fn function_for_gpus(&self, port: &Port) -> Option<&str> {
        self.hardware_of(port)?.function_for_gpus()
    }

    /// Whether it has no RDMA device at all, not even one that is down, cannot be opened or lacks its driver.
    /// Call it on the host itself.
    pub fn is_without_rdma(&self, sysfs: &Sysfs) -> bool {
        self.ports.is_empty()
            && self.unusable.is_empty()
            && self.problems.is_empty()
            && sysfs.list("class/infiniband").is_empty()
            && nic_that_has_rdma(sysfs).is_none()
    }

    /// The NICs that need libfabric and cannot be used, if there are any.
    pub fn lacking_provider(&self) -> Option<SetupProblem> {
        let lacking = self.unusable.iter().filter(|it| it.why == WhyUnusable::NoProvider);
        let names =
            Some(Vec::from_iter(lacking.map(Unusable::name)).join(", ")).filter(|names| !names.is_empty())?;
        let (why, remedy) = match &self.ofi_problem {
            Some(it) => (format!("cannot {}", it.cause), it.remedy.clone()),
            None => ("its provider does not list that".into(), "see `fi_info` and `dmesg`".into()),
        };
        Some(SetupProblem { cause: format!("libfabric is needed for {names}; {why}"), remedy })
    }

    /// Gives the ports of both hosts a provider of libfabric that both have. One name can mean several: `tcp` is
    /// `tcp;ofi_rxm` in 1.17. Later releases have that too, and prefer `tcp` alone.
    pub fn agree_on_provider(client: &mut Self, server: &mut Self) {
        let names = |host: &Self| {
            let provider = host.ports.iter().find_map(|port| port.provider.as_ref());
            provider.map_or(Vec::new(), |it| [vec![it.name.clone()], it.alternatives.clone()].concat())
        };
        let theirs = names(server);
        let Some(shared) = names(client).into_iter().find(|name| theirs.contains(name)) else { return };
        for provider in client.ports.iter_mut().chain(&mut server.ports).flat_map(|port| &mut port.provider) {
            if std::mem::take(&mut provider.alternatives).contains(&shared) {
                provider.name.clone_from(&shared);
            }
        }
    }

    pub fn is_same_machine(&self, other: &Self) -> bool {
        self.boot_id == other.boot_id
    }
}

/// The PCI address of a NIC whose maker gives all its network controllers RDMA, and the module that provides it.
pub fn nic_that_has_rdma(sysfs: &Sysfs) -> Option<(String, &'static str)> {
    const VENDORS: [(&str, &str); 2] = [("0x15b3", "mlx5_ib or mlx4_ib"), ("0x1425", "iw_cxgb4")];
    sysfs.list("bus/pci/devices").into_iter().find_map(|address| {
        let read = |file| sysfs.text(&format!("bus/pci/devices/{address}/{file}"));
        let vendor =
            read("vendor").filter(|_| read("class").is_some_and(|class| class.starts_with("0x02")))?;
        VENDORS.iter().find(|known| known.0 == vendor).map(|known| (address.clone(), known.1))
    })
}

/// Reads the kernel's `sockaddr_in`, `sockaddr_in6` or `sockaddr_ib`. The last gives its GID, and the port of its service id.
pub(crate) fn parse_socket_address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => Ipv4Addr::from(*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(4..)?.first_chunk::<16>()?).into(),
        libc::AF_IB => {
            let (gid, service) = rest.get(4..)?.split_first_chunk::<16>()?;
            return Some((*gid, u64::from_be_bytes(*service.first_chunk()?) as u16).into());
        }
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}

/// The release of rdma-core that this process has loaded, such as `44.0`. No call tells it, but the
/// library's file is named for it, as in `libibverbs.so.1.14.44.0`.
pub fn rdma_core_version() -> Option<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
    let (_, versions) = maps.lines().find_map(|line| line.split_once("/libibverbs.so.1."))?;
    let (_abi, release) = versions.split_whitespace().next()?.split_once('.')?;
    Some(release.to_owned())
}

/// The abstract Unix socket that stands for a port of `shm`.
pub(crate) fn shm_socket_name(port: u16) -> String {
    format!("rbench-shm-{port}")
}

/// Only then may the environment be changed.
pub(crate) fn is_only_thread() -> bool {
    std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}
