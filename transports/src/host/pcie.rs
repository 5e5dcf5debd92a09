//! A NIC's PCI function, and the PCIe links between it and the root port.

use std::{fmt, io::Read};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Port, Sysfs};

/// Only root can read the real one.
const USUAL_MAX_PAYLOAD: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieSpeed {
    pub gigatransfers: f64,
    pub lanes: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PcieLink {
    /// Of the card or switch at its lower end, without a function: the ports of a card share a link.
    pub address: String,
    /// Whether it is above a switch, and not the NIC's own.
    pub is_uplink: bool,
    pub current: PcieSpeed,
    /// The best that the card or switch can do.
    pub max: Option<PcieSpeed>,
    /// Absent where it cannot be read; 256 is then assumed.
    pub max_payload_bytes: Option<u32>,
    /// It is as fast as the CPU allows, and a GPU's data does not cross it. So it may be slower than the port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_host_memory: bool,
}

impl PcieLink {
    /// What the link carries in each direction.
    pub fn payload_gbit(&self) -> f64 {
        self.payload_gbit_at(self.current)
    }

    pub fn payload_gbit_at(&self, PcieSpeed { gigatransfers, lanes }: PcieSpeed) -> f64 {
        // The line code, or from PCIe 6.0 on the flit, and the bytes that a packet's header costs.
        let (encoding, header) = match gigatransfers {
            ..8.0 => (0.8, 24.0),
            ..64.0 => (128.0 / 130.0, 24.0),
            _ => (236.0 / 256.0, 16.0),
        };
        let payload = f64::from(self.max_payload_bytes.unwrap_or(USUAL_MAX_PAYLOAD));
        gigatransfers * f64::from(lanes) * encoding * payload / (payload + header)
    }

    /// Its best speed, if it has trained to a lower one.
    pub fn unreached_speed(&self) -> Option<PcieSpeed> {
        self.max
            .filter(|max| max.gigatransfers > self.current.gigatransfers || max.lanes > self.current.lanes)
    }
}

impl fmt::Display for PcieSpeed {
    /// Such as `PCIe 4.0 x16`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let generation =
            [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].iter().position(|it| *it == self.gigatransfers);
        match generation {
            Some(index) => write!(f, "PCIe {}.0 x{}", index + 1, self.lanes),
            None => write!(f, "PCIe x{} at {} GT/s", self.lanes, self.gigatransfers),
        }
    }
}

/// A folder of sysfs, with its links resolved.
pub(super) struct PciFunction<'a> {
    sysfs: &'a Sysfs,
    folder: String,
}

impl<'a> PciFunction<'a> {
    /// `owner` is the folder of an RDMA device or a network interface. Its parent may be a
    /// subfunction, which lies below the PCI function.
    pub fn of(sysfs: &'a Sysfs, owner: &str) -> Option<Self> {
        let parent = sysfs.resolve(&format!("{owner}/device"))?;
        let is_function = |folder: &&str| {
            ["vendor", "current_link_speed"].iter().any(|file| sysfs.exists(&format!("{folder}/{file}")))
        };
        ancestors(&parent).find(is_function).map(|folder| Self { sysfs, folder: folder.into() })
    }

    /// The physical function of a NIC's port.
    pub fn of_port(sysfs: &'a Sysfs, port: &Port) -> Option<Self> {
        Self::of(sysfs, &sysfs.device_folder(&port.name.device))
            .filter(|_| !port.is_software)
            .map(|it| it.physical())
    }

    /// Its own, and then those of the bridges above it.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        ancestors(&self.folder)
    }

    pub fn in_folder(sysfs: &'a Sysfs, folder: String) -> Self {
        Self { sysfs, folder }
    }

    /// Such as `0000:18:00.1`.
    pub fn address(&self) -> &str {
        last_part(&self.folder)
    }

    /// The function that owns the link: a virtual function shows none of its own.
    pub fn physical(&self) -> Self {
        let folder =
            self.sysfs.resolve(&format!("{}/physfn", self.folder)).unwrap_or_else(|| self.folder.clone());
        Self { sysfs: self.sysfs, folder }
    }

    pub fn is_on_the_card_of(&self, other: &Self) -> bool {
        without_function(self.address()) == without_function(other.address())
    }

    pub fn has_rdma_device(&self) -> bool {
        !self.sysfs.list(&format!("{}/infiniband", self.folder)).is_empty()
    }

    /// `vendor` or `device`.
    pub fn id(&self, file: &str) -> Option<u32> {
        u32::from_str_radix(self.sysfs.text(&format!("{}/{file}", self.folder))?.strip_prefix("0x")?, 16).ok()
    }

    /// The addresses of its card's physical functions.
    pub fn functions_on_card(&self) -> Vec<String> {
        let bus = format!("{}/..", self.folder);
        let card = without_function(self.address());
        let is_physical = |name: &String| !self.sysfs.exists(&format!("{bus}/{name}/physfn"));
        self.sysfs
            .list(&bus)
            .into_iter()
            .filter(|name| without_function(name) == card)
            .filter(is_physical)
            .collect()
    }

    /// The root ports of Haswell and Broadwell Xeons are very slow with relaxed ordering.
    pub fn is_slow_with_relaxed_ordering(&self) -> bool {
        self.folders().map(|folder| Self::in_folder(self.sysfs, folder.into())).any(|it| {
            it.id("vendor") == Some(0x8086)
                && matches!(it.id("device"), Some(0x2f01..=0x2f0e | 0x6f01..=0x6f0e))
        })
    }

    /// The uplinks that no slot of this host could make faster, and that a GPU's data does not cross: the GPU is below
    /// them too or, with `has_data_direct`, the NIC has another way to it.
    pub fn uplinks_of_host_memory(&self, has_data_direct: bool) -> Vec<&str> {
        let is_at_its_best = |folder: &&str| {
            let number = |file| self.sysfs.leading_number::<f64>(&format!("{folder}/{file}"));
            number("current_link_width") == Some(16.0)
                && number("current_link_speed") == number("../max_link_speed")
                // No such host is built with a CPU that is two generations behind.
                && number("current_link_speed").map(|speed| 2.0 * speed) >= number("max_link_speed")
        };
        let has_a_gpu_below = |folder: &&str| {
            let is_gpu = |it: &Self| matches!(it.id("class").map(|class| class >> 16), Some(0x03 | 0x12));
            let all = self.sysfs.list("bus/pci/devices").into_iter();
            let all = all.filter_map(|address| self.sysfs.resolve(&format!("bus/pci/devices/{address}")));
            all.filter(|it| it.starts_with(folder)).any(|it| is_gpu(&Self::in_folder(self.sysfs, it)))
        };
        let is_limited = |folder: &&str| {
            let speed = |which| self.sysfs.text(&format!("{folder}/{which}_link_speed"));
            speed("current") != speed("max")
        };
        let uplinks = self.folders().step_by(2).skip(1).filter(is_limited).filter(is_at_its_best);
        uplinks
            .filter(|it| has_data_direct || has_a_gpu_below(it))
            .map(|it| without_function(last_part(it)))
            .collect()
    }

    /// From the function up to the root port. Both ends of a link show it, so every second folder is read.
    pub fn links(&self) -> Vec<PcieLink> {
        let link = |(height, folder): (usize, &str)| {
            let speed = |which: &str| {
                Some(PcieSpeed {
                    gigatransfers: self.sysfs.leading_number(&format!("{folder}/{which}_link_speed"))?,
                    lanes: self
                        .sysfs
                        .leading_number(&format!("{folder}/{which}_link_width"))
                        .filter(|lanes| (1..=32).contains(lanes))?,
                })
            };
            Some(PcieLink {
                address: without_function(last_part(folder)).into(),
                is_uplink: height > 0,
                current: speed("current")?,
                max: speed("max"),
                max_payload_bytes: self.max_payload(folder),
                is_for_host_memory: false,
            })
        };
        // A hypervisor's emulated switch claims to be this slow, and limits nothing.
        let is_emulated =
            |link: &PcieLink| link.is_uplink && link.max == Some(PcieSpeed { gigatransfers: 2.5, lanes: 1 });
        ancestors(&self.folder)
            .step_by(2)
            .enumerate()
            .filter_map(link)
            .filter(|link| !is_emulated(link))
            .collect()
    }

    /// From the Device Control register of the PCI Express capability. Without root, the
    /// configuration space ends after 64 bytes, before any capability.
    fn max_payload(&self, folder: &str) -> Option<u32> {
        const FIRST_CAPABILITY: usize = 0x34;
        const EXPRESS: u8 = 0x10;
        let mut config = Vec::new();
        self.sysfs.open(&format!("{folder}/config"))?.take(256).read_to_end(&mut config).ok()?;
        let follow =
            |pointer: usize| config.get(pointer).map(|next| usize::from(next & !3)).filter(|next| *next > 0);
        let capabilities = std::iter::successors(follow(FIRST_CAPABILITY), |at| follow(at + 1));
        let express = capabilities.take(48).find(|at| config.get(*at) == Some(&EXPRESS))?;
        Some(128 << (config.get(express + 8)? >> 5))
    }
}

/// The path itself comes first.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

fn last_part(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn without_function(address: &str) -> &str {
    address.split('.').next().unwrap_or(address)
}
