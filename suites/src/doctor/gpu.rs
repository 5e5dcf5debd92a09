//! Examines this host's GPUs for GPUDirect RDMA. A host without a GPU gets no finding.

use std::fs;

use rbench_bench::{
    health::gpu::{GpuPath, lost_gpu, of_gpu},
    verdict::{Check, CheckId, Status},
};
use rbench_transports::{
    MemoryKind,
    gpu::{GpuList, ListedGpu, nearest_gpus},
    host::{Inventory, Port, PortName, Sysfs},
    verbs,
};

/// `is_wanted` says that GPU memory was asked for. Without that, a card that may only drive a screen fails nothing.
pub fn examine_gpus(inventory: &Inventory, is_wanted: bool) -> Vec<Check> {
    examine_listed(inventory, &GpuList::of_this_host(), is_wanted)
}

/// For a check of the whole host, which also fails a lost GPU. To the doctor, one matters only if a run wants it.
pub fn examine_all_gpus(inventory: &Inventory) -> Vec<Check> {
    let list = GpuList::of_this_host();
    [examine_listed(inventory, &list, false), lost_gpus(&list)].concat()
}

fn examine_listed(inventory: &Inventory, list: &GpuList, is_wanted: bool) -> Vec<Check> {
    let sysfs = Sysfs::real();
    if list.gpus.is_empty() {
        return Vec::new();
    }
    let host = GpuHost { sysfs: &sysfs, inventory, list };
    let mut findings = vec![host.visible()];
    for kind in [MemoryKind::Cuda, MemoryKind::Rocm] {
        let gpus: Vec<_> = list.gpus.iter().filter(|gpu| gpu.kind == kind).collect();
        if !gpus.is_empty() {
            findings.extend(host.registration(&Driver::read(kind, &sysfs, &gpus)));
        }
    }
    findings.extend(list.gpus.iter().flat_map(|gpu| host.of_gpu(gpu)).chain(host.paths()));
    if !is_wanted && list.gpus.iter().all(|gpu| gpu.is_display_card(&sysfs)) {
        fail_nothing(findings.iter_mut());
    }
    findings
}

fn lost_gpus(list: &GpuList) -> Vec<Check> {
    let fail = |gpu: &ListedGpu| {
        let detail = "it is on the PCI bus, but its driver does not offer it";
        let hint = "look for Xid errors or the driver's own in `dmesg`, and reset the GPU or reboot";
        let check = match list.problem_of(gpu.kind) {
            Some(error) => Check::fail(
                CheckId::Gpus,
                format!("{detail}: {}", error.message()),
                format!(
                    "{}; if the GPUs wait for MIG instances, set CUDA_VISIBLE_DEVICES to nothing",
                    error.hint().unwrap_or(hint)
                ),
            ),
            None => Check::fail(CheckId::Gpus, detail, hint),
        };
        check.about(format!("GPU {}", gpu.bus_id))
    };
    list.lost(&Sysfs::real()).into_iter().map(fail).collect()
}

/// A failure has a hint, and so becomes a warning.
fn fail_nothing<'a>(findings: impl Iterator<Item = &'a mut Check>) {
    findings.filter(|it| it.has_failed()).for_each(|it| it.status = Status::Pass);
}

/// A run that has registered GPU memory knows better than the files from which these findings guess.
pub(super) fn overrule_by_registration(findings: &mut [Check]) {
    fail_nothing(
        findings.iter_mut().filter(|it| matches!(it.id, CheckId::GpuRegistration | CheckId::GpuModules)),
    );
}

/// What one vendor's kernel driver offers.
struct Driver {
    kind: MemoryKind,
    has_peermem: bool,
    /// Why it cannot export a dma-buf.
    dmabuf_obstacle: Option<&'static str>,
    /// Whether its library was there to be asked.
    is_loaded: bool,
    /// Of NVIDIA's modules, where that can be read.
    is_open: Option<bool>,
}

impl Driver {
    fn read(kind: MemoryKind, sysfs: &Sysfs, gpus: &[&ListedGpu]) -> Self {
        let library_refuses = gpus.iter().any(|gpu| gpu.exports_dmabuf == Some(false));
        let is_loaded = gpus.iter().any(|gpu| gpu.exports_dmabuf.is_some());
        if kind == MemoryKind::Rocm {
            let symbols = fs::read_to_string("/proc/kallsyms").ok();
            let lacks = |symbol| symbols.as_ref().is_some_and(|symbols| !symbols.contains(symbol));
            let obstacles = [
                (lacks("pci_p2pdma"), "the kernel lacks CONFIG_PCI_P2PDMA"),
                // Linux 7 has renamed the function.
                (
                    lacks("dma_buf_move_notify") && lacks("dma_buf_invalidate_mappings"),
                    "the kernel lacks CONFIG_DMABUF_MOVE_NOTIFY",
                ),
                (library_refuses, "this ROCm cannot export one"),
            ];
            let has_peermem = sysfs.exists("kernel/mm/memory_peers/amdkfd")
                || symbols.as_ref().is_some_and(|symbols| symbols.contains("ib_register_peer_memory_client"));
            return Self {
                kind,
                has_peermem,
                dmabuf_obstacle: first_obstacle(obstacles),
                is_loaded,
                is_open: None,
            };
        }
        let version = fs::read_to_string("/proc/driver/nvidia/version").ok();
        let is_open = version.map(|version| version.contains("Open Kernel Module"));
        let obstacles = [
            (is_open == Some(false), "the proprietary kernel modules cannot export one"),
            (library_refuses, "the GPU or its driver cannot export one"),
        ];
        let modules = ["module/nvidia_peermem", "module/nv_peer_mem", "kernel/mm/memory_peers/nv_mem"];
        let has_peermem = modules.iter().any(|module| sysfs.exists(module));
        Self { kind, has_peermem, dmabuf_obstacle: first_obstacle(obstacles), is_loaded, is_open }
    }

    fn flavour(&self) -> Option<Check> {
        let name = CheckId::GpuModules;
        let closed = "NVIDIA's proprietary kernel modules are loaded, and they have no dma-buf";
        let hint = "install the open kernel modules, which need a Turing GPU or later";
        (self.kind == MemoryKind::Cuda).then(|| match self.is_open {
            None => Check::skip(name, "/proc/driver/nvidia/version cannot be read"),
            Some(true) => Check::pass(name, "NVIDIA's open kernel modules are loaded"),
            Some(false) if self.has_peermem => Check::warn(name, closed, hint),
            Some(false) => Check::fail(name, closed, hint),
        })
    }
}

fn first_obstacle<const N: usize>(obstacles: [(bool, &'static str); N]) -> Option<&'static str> {
    obstacles.into_iter().find_map(|(is_there, obstacle)| is_there.then_some(obstacle))
}

struct GpuHost<'a> {
    sysfs: &'a Sysfs,
    inventory: &'a Inventory,
    list: &'a GpuList,
}

impl GpuHost<'_> {
    /// A job on a GPU host often has no GPU, so that fails nothing. A run that needs one says so itself.
    fn visible(&self) -> Check {
        let all = self.list.gpus.len();
        let shown = self.list.gpus.iter().filter(|gpu| gpu.index.is_some()).count();
        let detail = format!("this process can use {shown} of the host's {all} GPUs");
        match self.list.problems.first() {
            Some((_, error)) => Check::warn(
                CheckId::Gpus,
                format!("{detail}: {}", error.message()),
                error.hint().unwrap_or_default(),
            ),
            None if shown < all => Check::warn(
                CheckId::Gpus,
                detail,
                "CUDA_VISIBLE_DEVICES or a scheduler may hide the GPU that is nearest to a NIC; else see `dmesg`",
            ),
            None => Check::pass(CheckId::Gpus, detail),
        }
    }

    fn registration(&self, driver: &Driver) -> Vec<Check> {
        let hint = match driver.kind {
            MemoryKind::Rocm => {
                "use a kernel and a ROCm with dma-buf, or the NIC vendor's own RDMA modules for peermem"
            }
            _ => {
                "run `modprobe nvidia-peermem`, which needs DOCA-OFED; or use the open kernel modules, Linux 5.12 and rdma-core 34"
            }
        };
        let of_port = |port: &PortName| {
            let name = CheckId::GpuRegistration;
            let refusal = "the NIC's driver or this rdma-core does not take one";
            let takes_dmabuf = verbs::takes_dmabuf(port);
            let obstacle = driver.dmabuf_obstacle.or((takes_dmabuf == Some(false)).then_some(refusal));
            let is_known = driver.is_loaded && takes_dmabuf.is_some();
            let finding = match (obstacle, driver.has_peermem) {
                (None, true) if !is_known => Check::pass(name, "by peermem; dma-buf was not checked"),
                (None, false) if !is_known => Check::skip(
                    name,
                    "peermem is not loaded, and without the GPU's library and the NIC, dma-buf cannot be checked",
                ),
                (None, true) => Check::pass(name, "by dma-buf or by peermem"),
                (None, false) => Check::pass(name, "by dma-buf; peermem is not loaded"),
                (Some(obstacle), true) => {
                    Check::pass(name, format!("by peermem; there is no dma-buf, as {obstacle}"))
                }
                (Some(obstacle), false) => Check::fail(
                    name,
                    format!("peermem is not loaded, and there is no dma-buf, as {obstacle}"),
                    hint,
                ),
            };
            finding.about(port)
        };
        let ports = self.inventory.usable_ports().into_iter().filter(|port| !port.is_software);
        let mut findings: Vec<_> = ports.map(|port| of_port(&port.name)).collect();
        // A management NIC need not reach the GPUs.
        if findings.iter().any(|it| it.status == Status::Pass) {
            fail_nothing(findings.iter_mut());
        }
        driver.flavour().into_iter().chain(findings).collect()
    }

    fn of_gpu(&self, gpu: &ListedGpu) -> Vec<Check> {
        let nic_links: Vec<_> = self.inventory.hardware.values().flat_map(|nic| nic.pcie.clone()).collect();
        let health = of_gpu(self.sysfs, gpu, &nic_links);
        health.into_iter().map(|it| it.about(format!("GPU {}", gpu.bus_id))).collect()
    }

    /// From each port to the GPU that a run would take.
    fn paths(&self) -> Vec<Check> {
        let gpus = self.list.usable();
        let chosen = nearest_gpus(self.sysfs, self.inventory, &gpus);
        let rails = self.inventory.rails();
        let mut findings = Vec::new();
        for port in self.inventory.usable_ports().into_iter().filter(|port| !port.is_software) {
            let Some((nic, gpu)) = self.inventory.hardware_of(port).zip(chosen.get(&port.name)) else {
                continue;
            };
            // The other ports serve storage and management, and need no GPU near them.
            if !rails.contains(&port)
                && !gpu.distance_from(self.sysfs, nic.function_for_gpus()).is_under_one_root_port()
            {
                continue;
            }
            let health = GpuPath { sysfs: self.sysfs, nic, gpu }.between();
            findings.extend(health.into_iter().map(|it| it.about(&port.name)));
        }
        // A job may have been given only some GPUs, so this goes by those that the host has.
        let lost = |port: &&Port| {
            Some(lost_gpu(self.sysfs, self.inventory, port, &self.list.gpus)?.about(&port.name))
        };
        let lost = Vec::from_iter(rails.iter().filter_map(lost));
        // More rails without a GPU are the host's design.
        findings.extend(lost.iter().filter(|_| 4 * lost.len() <= rails.len()).cloned());
        findings
    }
}
