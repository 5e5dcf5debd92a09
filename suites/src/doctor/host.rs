//! Examines this host. Every finding is a pure function of a [`Machine`], which tests make up.

use std::{collections::BTreeSet, thread, time::Duration};

use rbench_bench::{
    health::{errors, link::Nic},
    units::rough_bytes,
    verdict::{Check, CheckId},
};
use rbench_transports::{
    Fabric,
    host::{
        Address, Cpu, DeadRails, Hardware, Inventory, Limit, LinkLayer, Port, PortName, SetupProblem, Sysfs,
        WhyUnusable, limits, nic_that_has_rdma, parse_cpu_list, resources,
    },
    route::{PathRequest, wrong_roce_mode},
    verbs,
};

/// Enough for the default sweeps. Real applications want no limit at all.
const ENOUGH_LOCKED_BYTES: u64 = 256 << 20;

/// The kernel asks ten times within it.
const ADMINISTRATOR_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Machine {
    pub sysfs: Sysfs,
    pub inventory: Inventory,
    /// `None` if there is no limit.
    pub locked_bytes: Option<u64>,
    pub runs_iwpmd: bool,
    /// The ports whose subnet administrator does not answer.
    pub without_administrator: Vec<PortName>,
    /// An interface to suggest for a soft device.
    pub interface: Option<String>,
}

impl Machine {
    pub fn this() -> Self {
        Self::with(Inventory::of_this_host())
    }

    /// With the ports that a run on `path` can use.
    pub fn for_path(path: &PathRequest) -> Self {
        let is_verbs = path.transport.is_some_and(Fabric::is_verbs);
        let mut inventory = if is_verbs { Inventory::of_verbs() } else { Inventory::of_this_host() };
        if path.transport == Some(Fabric::Ofi) {
            let domains = Inventory::of_provider(path.provider.as_deref()).ports;
            for port in &mut inventory.ports {
                port.provider =
                    domains.iter().find(|it| it.name == port.name).and_then(|it| it.provider.clone());
            }
        }
        Self::with(inventory)
    }

    fn with(inventory: Inventory) -> Self {
        Self {
            sysfs: Sysfs::real(),
            without_administrator: without_administrator(&inventory),
            inventory,
            locked_bytes: limits::locked_bytes(),
            runs_iwpmd: resources::is_running("iwpmd"),
            interface: Address::of_this_host()
                .into_iter()
                .find(|it| !it.ip.is_loopback())
                .map(|it| it.interface_name),
        }
    }

    pub fn examine(&self) -> Vec<Check> {
        self.examine_accepting(None)
    }

    /// A link of `accepted_gbit` or more is not held to what its card could do.
    pub fn examine_accepting(&self, accepted_gbit: Option<f64>) -> Vec<Check> {
        let in_kernel = self.sysfs.list("class/infiniband");
        let mut findings = vec![self.devices(&in_kernel)];
        if !in_kernel.is_empty() {
            findings.extend([self.modules(), self.providers(&in_kernel)]);
        }
        findings.extend(self.unusable_ports().chain(self.libfabric()));
        let hardware = |port| {
            self.inventory.hardware_of(port).cloned().unwrap_or_else(|| Hardware::read(&self.sysfs, port))
        };
        let read = |port| Nic { port, hardware: hardware(port) };
        let nics: Vec<_> = self.inventory.ports.iter().map(read).collect();
        for nic in &nics {
            let port = nic.port;
            let at_rest =
                errors::at_rest(&self.sysfs, port, &nic.hardware).into_iter().filter(|_| port.is_active());
            let links = nic.examine(&nics, None, accepted_gbit).into_iter().chain(at_rest);
            let others = [
                nic.hardware
                    .pcie
                    .is_empty()
                    .then(|| Check::skip(CheckId::Pcie, "the device shows no PCIe link")),
                port.provider
                    .as_ref()
                    .map(|it| Check::pass(CheckId::Libfabric, format!("{it}, domain {}", it.domain))),
                subnet_manager(port, self.without_administrator.contains(&port.name)),
                self.addresses(port),
                arp(port),
                roce_mode(port),
                self.numa(port),
                self.iwpmd(port),
            ];
            let of_port = [self.state(nic)].into_iter().chain(links).chain(others.into_iter().flatten());
            findings.extend(of_port.map(|finding| nic.fit(finding).about(&port.name)));
        }
        findings.extend([self.memlock(), self.governor()]);
        findings
    }

    /// For a host that is examined without a path. With one, the other host is evidence too.
    pub fn dead_rails(&self) -> Vec<Check> {
        self.fail_rails(&self.inventory.dead_rails(None))
    }

    /// Also those that may be uncabled by design.
    pub fn idle_rails(&self) -> Vec<Check> {
        self.fail_rails(&self.inventory.idle_rails())
    }

    fn fail_rails(&self, dead: &DeadRails) -> Vec<Check> {
        let rails = self.inventory.rails();
        // Other counts are built on purpose, as four rails and a storage port are.
        let lacks_one = dead.is_empty() && [7, 15].contains(&rails.len()) && !rails[0].is_software;
        let missing = lacks_one.then(|| {
            let hint = "look for the card in `lspci`, and for its driver's errors in `dmesg`; --expect names the port";
            Check::fail(CheckId::Rails, format!("it has {} rails, so one is missing", rails.len()), hint)
        });
        dead.iter().map(|(port, why)| super::dead_rail(why).about(port)).chain(missing).collect()
    }

    fn devices(&self, in_kernel: &[String]) -> Check {
        let names: BTreeSet<_> = in_kernel
            .iter()
            .chain(self.inventory.ports.iter().map(|port| &port.name.device))
            .chain(self.inventory.unusable.iter().map(|it| &it.device))
            .cloned()
            .collect();
        if !names.is_empty() {
            return Check::pass(CheckId::Devices, Vec::from_iter(names).join(", "));
        }
        match nic_that_has_rdma(&self.sysfs) {
            Some((address, module)) => Check::fail(
                CheckId::Devices,
                format!("no RDMA device, though the NIC at {address} has RDMA"),
                format!("load its driver, {module}, and see `dmesg`"),
            ),
            None => {
                let interface = self.interface.as_deref().unwrap_or("eth0");
                let hint = format!(
                    "create a software device, as root: `modprobe rdma_rxe && rdma link add rxe0 type rxe netdev {interface}` for RoCE v2, \
                     or `modprobe siw && rdma link add siw0 type siw netdev {interface}` for iWARP"
                );
                Check::fail(CheckId::Devices, "no RDMA device", hint)
            }
        }
    }

    fn modules(&self) -> Check {
        if !self.sysfs.list("class/infiniband_verbs").iter().any(|name| name.starts_with("uverbs")) {
            Check::fail(
                CheckId::Modules,
                "ib_uverbs is not loaded, so no program can use the devices",
                "run `modprobe ib_uverbs`",
            )
        } else if !self.inventory.ports.is_empty()
            && self.inventory.ports.iter().all(|port| port.link_layer == LinkLayer::Ofi)
        {
            Check::pass(CheckId::Modules, "ib_uverbs is there")
        } else if self.sysfs.list("class/misc/rdma_cm").is_empty() {
            Check::warn(
                CheckId::Modules,
                "rdma_ucm is not loaded, so there is no rdma_cm, and no iWARP",
                "run `modprobe rdma_ucm`",
            )
        } else if let Some(cause) = &self.inventory.cm_problem {
            Check::warn(
                CheckId::Modules,
                format!(
                    "rdma_ucm is loaded, but rdma_cm cannot be opened, so iWARP and the tests of rdma_cm ports cannot run: {cause}"
                ),
                format!("it needs /dev/infiniband/rdma_cm: {}", self.inventory.place.how_to_get_a_device()),
            )
        } else {
            Check::pass(CheckId::Modules, "ib_uverbs and rdma_ucm are there")
        }
    }

    /// A fault of one port or device fails the host only if no other can be used: many cards have
    /// only one port cabled, and a container sees devices that are not its own.
    fn judge_unless(is_another_usable: bool, name: CheckId, detail: String, hint: &str) -> Check {
        if is_another_usable { Check::warn(name, detail, hint) } else { Check::fail(name, detail, hint) }
    }

    fn providers(&self, in_kernel: &[String]) -> Check {
        let Inventory { ports, unusable, problems, .. } = &self.inventory;
        let because = |name: &str| unusable.iter().find(|it| it.device == name).map(|it| it.why);
        let is_opened = |name: &&String| {
            because(name) == Some(WhyUnusable::NoProvider)
                || ports.iter().any(|port| port.name.device == **name)
                || unusable.iter().any(|it| it.device == **name && it.port.is_some())
        };
        let (opened, others): (Vec<_>, Vec<_>) = in_kernel.iter().partition(is_opened);
        let named =
            |why| Vec::from_iter(others.iter().filter(|name| because(name) == why).map(|name| name.as_str()));
        let place = self.inventory.place;
        let remedy = |why: WhyUnusable| why.remedy(place).unwrap_or_default();
        let unprovided = [WhyUnusable::NoVerbsProvider, WhyUnusable::ProviderMismatch].into_iter();
        let mut unprovided = unprovided.map(|why| (why, named(Some(why)))).filter(|it| !it.1.is_empty());
        let broken = named(None);
        let withheld = named(Some(WhyUnusable::NoDeviceNode));
        let not_given = format!("/dev/infiniband has no node for {}", withheld.join(", "));
        if let Some((why, names)) = unprovided.next() {
            let detail = format!("libibverbs cannot use {}: {why}", names.join(", "));
            Self::judge_unless(!opened.is_empty(), CheckId::Providers, detail, &remedy(why))
        } else if !broken.is_empty() {
            let causes: String = problems.iter().map(|problem| format!("; {problem}")).collect();
            let hint = place.how_to_get_a_device();
            Self::judge_unless(
                !opened.is_empty(),
                CheckId::Providers,
                format!("libibverbs cannot use {}{causes}", broken.join(", ")),
                hint,
            )
        } else if withheld.is_empty() {
            Check::pass(CheckId::Providers, "libibverbs opens every device")
        } else if opened.is_empty() {
            Check::fail(CheckId::Providers, not_given, place.how_to_get_a_device())
        } else {
            Check::pass(
                CheckId::Providers,
                format!("libibverbs opens every device that it was given; {not_given}"),
            )
        }
    }

    fn unusable_ports(&self) -> impl Iterator<Item = Check> {
        let has_other = !self.inventory.ports.is_empty();
        self.inventory.unusable.iter().filter_map(move |it| {
            let finding = match it.why {
                WhyUnusable::NoRcQps => {
                    let hint = "tests through verbs need an RC QP; try --transport ofi";
                    Self::judge_unless(has_other, CheckId::QpTypes, it.why.to_string(), hint)
                }
                WhyUnusable::Internal => Check::pass(CheckId::PortState, format!("left out, as {}", it.why)),
                WhyUnusable::NoGidTable if has_other => Check::skip(CheckId::Gids, it.why.to_string()),
                WhyUnusable::NoGidTable => Check::fail(
                    CheckId::Gids,
                    it.why.to_string(),
                    "turn RoCE on, as with `devlink dev param set ... name enable_roce`",
                ),
                _ => return None,
            };
            Some(finding.about(it.name()))
        })
    }

    /// A NIC that needs libfabric is the host's fast one, so another port is no excuse.
    fn libfabric(&self) -> Option<Check> {
        let falls_back = |it: &SetupProblem| {
            Check::warn(CheckId::Libfabric, format!("cannot {}, so tests use verbs", it.cause), &it.remedy)
        };
        let lacking =
            self.inventory.lacking_provider().map(|it| Check::fail(CheckId::Libfabric, it.cause, it.remedy));
        lacking.or_else(|| self.inventory.ofi_problem.as_ref().map(falls_back))
    }

    fn state(&self, Nic { port, hardware }: &Nic<'_>) -> Check {
        if port.is_active() {
            let rate = port.rate_gbit.map_or(String::new(), |rate| format!(" at {rate} Gbit/s"));
            return Check::pass(CheckId::PortState, format!("active{rate}, MTU {}", port.mtu));
        }
        let interface = |command| self.inventory.place.how_to_set_up_an_interface(command);
        let hint = match (port.state.as_str(), port.link_layer) {
            (_, LinkLayer::Infiniband) if hardware.is_virtual_function() => {
                "on its physical host, check the cable, and give this function GUIDs and the state `auto` with `ip link set`; \
                 the subnet manager needs virtualization turned on".into()
            }
            ("init" | "armed", LinkLayer::Infiniband) => {
                "the link is up, but no subnet manager has set it up".into()
            }
            ("init", LinkLayer::Iwarp) => interface("give its interface an IPv4 address"),
            _ => format!("check the cable and the switch port, and {}", interface("bring the interface up with `ip link set ... up`")),
        };
        let is_another_up = self.inventory.ports.iter().any(Port::is_active);
        Self::judge_unless(is_another_up, CheckId::PortState, format!("the port is {}", port.state), &hint)
    }

    fn addresses(&self, port: &Port) -> Option<Check> {
        let is_routable =
            |it: &&Address| !matches!(it.ip, std::net::IpAddr::V6(ip) if ip.is_unicast_link_local());
        let listed: Vec<_> = port.addresses.iter().filter(is_routable).map(|it| it.ip.to_string()).collect();
        let all = Vec::from_iter(port.addresses.iter().map(|it| it.ip.to_string())).join(", ");
        let hint = &self
            .inventory
            .place
            .how_to_set_up_an_interface("give its interface an IP address with `ip address add`");
        (port.is_active() && port.link_layer != LinkLayer::Ofi).then(|| match port.link_layer {
            LinkLayer::Ethernet if port.gids.is_empty() => {
                let has_other = self.inventory.ports.iter().any(Port::is_usable);
                Self::judge_unless(
                    has_other,
                    CheckId::Gids,
                    "the GID table has no entry of this host's own".into(),
                    hint,
                )
            }
            LinkLayer::Ethernet if listed.is_empty() => {
                Check::warn(CheckId::Gids, "there are only link-local GIDs", hint)
            }
            LinkLayer::Ethernet => {
                Check::pass(CheckId::Gids, format!("{} GIDs, for {}", port.gids.len(), listed.join(", ")))
            }
            LinkLayer::Iwarp if self.inventory.cm_problem.is_some() => Check::fail(
                CheckId::Addresses,
                "iWARP needs rdma_cm, which cannot be opened",
                "run `modprobe rdma_ucm`, and check that you may write to /dev/infiniband/rdma_cm",
            ),
            LinkLayer::Iwarp if port.addresses.is_empty() => {
                Check::fail(CheckId::Addresses, "rdma_cm has no address here, and iWARP needs one", hint)
            }
            LinkLayer::Infiniband => match port.addresses.iter().find_map(Address::down_problem) {
                Some(problem) => Check::warn(CheckId::Addresses, problem.cause, problem.remedy),
                None if port.cm_fabric.is_none() => Check::warn(
                    CheckId::Addresses,
                    "rdma_cm cannot use this port, so it is not tested",
                    format!("load rdma_ucm; in a network namespace, also load ib_ipoib and {hint}"),
                ),
                None if port.addresses.is_empty() => {
                    Check::pass(CheckId::Addresses, "no IPoIB, so rdma_cm goes by the GID")
                }
                None => Check::pass(CheckId::Addresses, all),
            },
            _ => Check::pass(CheckId::Addresses, all),
        })
    }

    fn numa(&self, port: &Port) -> Option<Check> {
        let nodes = self
            .sysfs
            .text("devices/system/node/online")
            .and_then(|list| parse_cpu_list(&list).ok())
            .map_or(1, |nodes| nodes.len());
        Some(match port.numa_node {
            _ if nodes == 1 => Check::pass(CheckId::Numa, "the host has one node"),
            Some(node) => {
                let cores =
                    self.sysfs.text(&format!("devices/system/node/node{node}/cpulist")).unwrap_or_default();
                Check::pass(CheckId::Numa, format!("on node {node}, with cores {cores}"))
            }
            None if port.is_software => Check::skip(CheckId::Numa, "a software device is on no node"),
            None => Check::warn(
                CheckId::Numa,
                format!("the firmware does not say which of {nodes} nodes it is on"),
                "try --cores of each node, and update the firmware",
            ),
        })
    }

    fn iwpmd(&self, port: &Port) -> Option<Check> {
        (port.link_layer == LinkLayer::Iwarp && !port.is_software).then(|| match self.runs_iwpmd {
            true => Check::pass(CheckId::Iwpmd, "the port mapper is running"),
            false => Check::warn(
                CheckId::Iwpmd,
                "no port mapper is running, so rdma_cm ports can clash with the host's TCP ports",
                "run `systemctl start iwpmd`",
            ),
        })
    }

    fn memlock(&self) -> Check {
        match self.locked_bytes {
            None => Check::pass(CheckId::Memlock, "no limit on locked memory"),
            Some(limit) if limit >= ENOUGH_LOCKED_BYTES => {
                Check::pass(CheckId::Memlock, format!("{} may be locked", rough_bytes(limit)))
            }
            Some(limit) => Check::warn(
                CheckId::Memlock,
                format!(
                    "only {} may be locked, which large messages or many threads exceed",
                    rough_bytes(limit)
                ),
                self.inventory.place.how_to_raise(Limit::LockedMemory),
            ),
        }
    }

    fn governor(&self) -> Check {
        let cpus = self
            .sysfs
            .text("devices/system/cpu/online")
            .and_then(|list| parse_cpu_list(&list).ok())
            .unwrap_or_default();
        let governors: BTreeSet<_> =
            cpus.into_iter().filter_map(|cpu| Cpu::governor(&self.sysfs, cpu)).collect();
        match governors.iter().find(|governor| *governor != "performance") {
            Some(governor) => Check::warn(
                CheckId::Governor,
                format!("cores run under {governor}, which adds latency"),
                "run `cpupower frequency-set -g performance`",
            ),
            None if governors.is_empty() => {
                Check::skip(CheckId::Governor, "the kernel does not scale frequencies here")
            }
            None => Check::pass(CheckId::Governor, "performance"),
        }
    }
}

/// A port keeps its LID, and stays active, after the subnet manager has died.
fn without_administrator(inventory: &Inventory) -> Vec<PortName> {
    let ask = |port: &Port| {
        let pkey = port.pkeys.iter().find(|key| key.reaches(**key)).or(port.pkeys.first())?;
        let answers =
            verbs::subnet_administrator_answers(port.gids.first()?.value, pkey.value, ADMINISTRATOR_TIMEOUT)?;
        (!answers).then(|| port.name.clone())
    };
    thread::scope(|scope| {
        let ports =
            inventory.ports.iter().filter(|port| port.is_active() && port.cm_fabric == Some(Fabric::Ib));
        let asking = Vec::from_iter(
            ports.filter_map(|port| thread::Builder::new().spawn_scoped(scope, || ask(port)).ok()),
        );
        asking.into_iter().filter_map(|it| it.join().ok()?).collect()
    })
}

fn arp(port: &Port) -> Option<Check> {
    let problem = port.addresses.iter().find_map(Address::arp_problem)?;
    Some(Check::warn(CheckId::Arp, problem.cause, problem.remedy))
}

fn subnet_manager(port: &Port, is_silent: bool) -> Option<Check> {
    port.has_subnet_manager.map(|has_one| match port.state.as_str() {
        "down" => Check::skip(CheckId::SubnetManager, "the link is down"),
        _ if is_silent => {
            let SetupProblem { cause, remedy } = verbs::silent_subnet_administrator();
            Check::fail(CheckId::SubnetManager, cause, remedy)
        }
        _ if has_one && port.is_active() => Check::pass(
            CheckId::SubnetManager,
            format!("it has given the port LID {}", port.lid.unwrap_or(0)),
        ),
        _ => Check::fail(
            CheckId::SubnetManager,
            "none has set this port up",
            "start `opensm` on one host of the fabric, or enable the switch's",
        ),
    })
}

fn roce_mode(port: &Port) -> Option<Check> {
    (port.link_layer == LinkLayer::Ethernet).then(|| match port.cm_fabric {
        None => Check::skip(CheckId::RoceMode, "rdma_cm cannot use this NIC port"),
        Some(Fabric::RoceV1) if port.fabrics().contains(&Fabric::RoceV2) => {
            let remedy = wrong_roce_mode(&port.name, Fabric::RoceV2);
            Check::warn(
                CheckId::RoceMode,
                "rdma_cm defaults to RoCE v1, which cannot cross a router",
                remedy.hint().unwrap_or_default(),
            )
        }
        Some(fabric) => Check::pass(CheckId::RoceMode, format!("rdma_cm defaults to {fabric}")),
    })
}
