//! The GPUs of this host, as the vendors' libraries and sysfs show them.

use std::{env, fs};

use rustix::fs::{Access, access};
use schemars::JsonSchema;
use serde::Serialize;

use super::{VENDORS, cuda, load, within_start_timeout};
use crate::{
    BusId, Error, GpuId, MemoryKind,
    host::{PciDevice, PciDistance, Sysfs},
};

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const DISPLAY_CLASS: u32 = 0x03;
const ACCELERATOR_CLASS: u32 = 0x12;
const VGA_CLASS: u32 = 0x0300;
const HIDING_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

/// What only the vendor's library knows is absent for a GPU that it does not show.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct ListedGpu {
    pub kind: MemoryKind,
    #[schemars(with = "String")]
    pub bus_id: BusId,
    /// What `--memory cuda:N` takes.
    pub index: Option<u32>,
    pub name: Option<String>,
    pub exports_dmabuf: Option<bool>,
}

impl ListedGpu {
    pub fn in_sysfs(sysfs: &Sysfs) -> Vec<Self> {
        let read = |address: String| {
            let device = PciDevice::at(sysfs, &address)?;
            let kind = match (device.id("vendor")?, device.id("class")? >> 16) {
                (NVIDIA, DISPLAY_CLASS | ACCELERATOR_CLASS) => MemoryKind::Cuda,
                (AMD, DISPLAY_CLASS | ACCELERATOR_CLASS) => MemoryKind::Rocm,
                _ => return None,
            };
            Some(Self { kind, bus_id: address.parse().ok()?, index: None, name: None, exports_dmabuf: None })
        };
        sysfs.list("bus/pci/devices").into_iter().filter_map(read).collect()
    }

    /// Such as `cuda:3`, or the bus id of a GPU that has no index.
    pub fn label(&self) -> String {
        self.index.map_or(self.bus_id.to_string(), |index| format!("{}:{index}", self.kind))
    }

    pub(super) fn is_meant_by(&self, id: GpuId) -> bool {
        id == GpuId::BusId(self.bus_id) || self.index.map(GpuId::Index) == Some(id)
    }

    pub fn device<'a>(&self, sysfs: &'a Sysfs) -> Option<PciDevice<'a>> {
        PciDevice::at(sysfs, &self.bus_id.to_string())
    }

    /// Such as `10de:2330`.
    pub fn pci_id(&self, sysfs: &Sysfs) -> Option<String> {
        let device = self.device(sysfs)?;
        Some(format!("{:04x}:{:04x}", device.id("vendor")?, device.id("device")?))
    }

    /// `nic` is a PCI address.
    pub fn distance_from(&self, sysfs: &Sysfs, nic: Option<&str>) -> PciDistance {
        let devices = nic.and_then(|nic| PciDevice::at(sysfs, nic)).zip(self.device(sysfs));
        devices.map_or(PciDistance::Unknown, |(nic, gpu)| nic.distance_to(&gpu))
    }

    /// The window through which a NIC reaches its memory. On AMD it is the first BAR. NVIDIA's BAR1 is
    /// the second, which from Hopper on is region 2, because the first has 64 bits.
    pub fn bar1_bytes(&self, sysfs: &Sysfs) -> Option<u64> {
        let device = self.device(sysfs)?;
        if self.kind == MemoryKind::Rocm {
            device.bar_bytes(0)
        } else {
            device.bar_bytes(1).or_else(|| device.bar_bytes(2))
        }
    }

    /// On NVIDIA's Grace, a GPU's data goes over NVLink-C2C, so what holds for PCIe does not apply.
    pub fn is_on_grace(&self, sysfs: &Sysfs) -> bool {
        self.kind == MemoryKind::Cuda
            && sysfs.text("devices/soc0/soc_id").is_some_and(|id| id == "jep106:036b:0241")
    }

    /// Whether it has a driver, and this process may not open its node: a container or a cgroup hides a GPU so, and
    /// vfio-pci gives it none.
    fn is_withheld(&self, sysfs: &Sysfs) -> bool {
        let node = if self.kind == MemoryKind::Rocm {
            let nodes = sysfs.list(&format!("bus/pci/devices/{}/drm", self.bus_id));
            nodes.into_iter().find(|name| name.starts_with("render")).map(|name| format!("/dev/dri/{name}"))
        } else {
            let text = fs::read_to_string(format!("/proc/driver/nvidia/gpus/{}/information", self.bus_id));
            let text = text.unwrap_or_default();
            let minor = text.lines().find_map(|line| line.strip_prefix("Device Minor:"));
            minor.map(|minor| format!("/dev/nvidia{}", minor.trim()))
        };
        self.device(sysfs).and_then(|device| device.driver()).is_some()
            && node.is_none_or(|node| access(node, Access::READ_OK | Access::WRITE_OK).is_err())
    }

    /// Whether it may be there only to drive a screen.
    pub fn is_display_card(&self, sysfs: &Sysfs) -> bool {
        self.device(sysfs).and_then(|device| device.id("class")).is_some_and(|class| class >> 8 == VGA_CLASS)
    }
}

#[derive(Clone, Debug, Default)]
pub struct GpuList {
    /// In PCI order.
    pub gpus: Vec<ListedGpu>,
    /// Why a vendor's library shows none of the cards that sysfs has.
    pub problems: Vec<(MemoryKind, Error)>,
}

impl GpuList {
    pub fn of_this_host() -> Self {
        let cards = ListedGpu::in_sysfs(&Sysfs::real());
        let mut list = Self::default();
        for kind in VENDORS {
            match within_start_timeout(&|| Ok(()), move || load(kind)?.gpus()).and_then(|gpus| gpus) {
                Ok(gpus) => list.gpus.extend(gpus),
                Err(error) if cards.iter().any(|card| card.kind == kind) => list.problems.push((kind, error)),
                Err(_) => {}
            }
        }
        let shown: Vec<_> = list.gpus.iter().map(|gpu| gpu.bus_id).collect();
        list.gpus.extend(cards.into_iter().filter(|card| !shown.contains(&card.bus_id)));
        list.gpus.sort_by_key(|gpu| gpu.bus_id);
        list
    }

    pub fn problem_of(&self, kind: MemoryKind) -> Option<&Error> {
        self.problems.iter().find(|it| it.0 == kind).map(|it| &it.1)
    }

    /// Those that their library does not show, though nothing hides them from this process.
    pub fn lost(&self, sysfs: &Sysfs) -> Vec<&ListedGpu> {
        let is_narrowed = HIDING_VARIABLES.iter().any(|name| env::var_os(name).is_some());
        // With MIG, CUDA shows a process one instance of one GPU.
        if is_narrowed || self.gpus.iter().flat_map(|gpu| &gpu.name).any(|name| name.contains("MIG")) {
            return Vec::new();
        }
        let is_of_a_shown_model = |gpu: &ListedGpu| {
            self.gpus.iter().any(|other| other.index.is_some() && other.pci_id(sysfs) == gpu.pci_id(sysfs))
        };
        let is_lost = |gpu: &&ListedGpu| {
            gpu.index.is_none()
                && load(gpu.kind).is_ok()
                && !self.problem_of(gpu.kind).is_some_and(cuda::is_of_this_process)
                && (!gpu.is_display_card(sysfs) || is_of_a_shown_model(gpu))
                && !gpu.is_withheld(sysfs)
        };
        self.gpus.iter().filter(is_lost).collect()
    }

    /// Those that a run can choose from. Where no library shows any, all of them.
    pub fn usable(&self) -> Vec<ListedGpu> {
        let is_any_shown = self.gpus.iter().any(|gpu| gpu.index.is_some());
        self.gpus.iter().filter(|gpu| gpu.index.is_some() || !is_any_shown).cloned().collect()
    }
}
