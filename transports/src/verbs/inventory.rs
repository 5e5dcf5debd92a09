//! Lists this host's RDMA ports.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    cm::{self, Channel, CmAddress, CmId},
    device::{Device, each_device},
    ffi, mlx5,
    probe::Probe,
};
use crate::{
    Fabric, QpType,
    host::{
        Address, Gid, Hardware, Inventory, LinkLayer, Netdevs, Port, PortName, Sysfs, Unusable, WhyUnusable,
        is_link_local, is_nvswitch_bridge,
    },
};

/// For all ports together. A working port answers within milliseconds.
const ROCE_MODE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn add_ports(inventory: &mut Inventory, sysfs: &Sysfs) {
    let mut listed = Vec::new();
    let mut link_speeds = HashMap::new();
    let mut data_direct = BTreeMap::new();
    each_device(|name, open| {
        listed.push(name.to_owned());
        let mut number = 0;
        let mut count = 1;
        let mut lacks_rc = None;
        while number < count {
            number += 1;
            let device = match open(number) {
                Ok(device) => device,
                Err(error) => {
                    inventory.problems.push(error.to_string());
                    continue;
                }
            };
            count = device.limits.phys_port_cnt;
            let why = if !device.is_iwarp && device.is_ethernet() && device.port.gid_tbl_len == 0 {
                WhyUnusable::NoGidTable
            } else if !device.is_ethernet() && is_nvswitch_bridge(sysfs, name) {
                WhyUnusable::Internal
            } else if *lacks_rc
                .get_or_insert_with(|| Probe::new(&device).is_ok_and(|it| it.lacks(QpType::Rc)))
            {
                WhyUnusable::NoRcQps
            } else {
                let port = describe(&device, sysfs);
                link_speeds.insert(port.name.to_string(), link_speed(&device));
                data_direct.extend(mlx5::data_direct_function(&device).map(|it| (port.name.clone(), it)));
                inventory.ports.push(port);
                continue;
            };
            inventory.unusable.push(Unusable { device: name.into(), port: Some(number), why });
        }
    });
    let unlisted = sysfs.list("class/infiniband").into_iter().filter(|device| !listed.contains(device));
    inventory.unusable.extend(unlisted.filter_map(|device| explain_absence(device, sysfs)));
    for device in sysfs.list("class/infiniband") {
        if inventory.ports.iter().all(|port| port.name.device != device) {
            inventory.hardware.insert(device.clone(), Hardware::of_device(sysfs, &device));
        }
    }
    inventory.ports.sort_by(|a, b| a.name.cmp(&b.name));
    if inventory.ports.is_empty() {
        return;
    }
    let netdevs = Netdevs::read(sysfs);
    let channel = Channel::new(&super::handle::DestroyFailures::default()).map(Arc::new);
    inventory.has_ibacm = Path::new("/run/ibacm.sock").exists();
    inventory.cm_problem = channel.as_ref().err().map(|error| error.message().into());
    add_addresses(&mut inventory.ports, channel.ok(), sysfs, &netdevs);
    for port in &mut inventory.ports {
        let mut hardware = Hardware::read_with(sysfs, &netdevs, port, data_direct.remove(&port.name));
        port.rate_gbit = hardware.ethernet_rate_gbit(&netdevs).or(port.rate_gbit);
        if port.link_layer == LinkLayer::Infiniband && hardware.link_speed.is_none() {
            let speed = link_speeds.remove(&port.name.to_string()).flatten();
            hardware.link_speed = speed.map(|(name, _)| name);
        }
        inventory.hardware.insert(port.name.to_string(), hardware);
    }
}

/// Why libibverbs does not list a device of the kernel's. `None` if ib_uverbs is not loaded, which the doctor names.
fn explain_absence(device: String, sysfs: &Sysfs) -> Option<Unusable> {
    let nodes = sysfs.list("class/infiniband_verbs");
    let owners: Vec<_> = nodes
        .iter()
        .filter_map(|node| Some((sysfs.text(&format!("class/infiniband_verbs/{node}/ibdev"))?, node)))
        .collect();
    let why = match owners.iter().find(|(owner, _)| *owner == device) {
        None if !owners.is_empty() => WhyUnusable::NoUverbs,
        Some((_, node)) if !Path::new("/dev/infiniband").join(node).exists() => WhyUnusable::NoDeviceNode,
        Some(_) if has_loaded_the_provider_of(&device, sysfs) => WhyUnusable::ProviderMismatch,
        Some(_) => WhyUnusable::NoVerbsProvider,
        None => return None,
    };
    Some(Unusable { device, port: None, why })
}

/// libibverbs loads all providers that are installed before it gives a device up.
fn has_loaded_the_provider_of(device: &str, sysfs: &Sysfs) -> bool {
    // A software device has no driver, and is named for its provider.
    let driver = sysfs
        .driver(device)
        .unwrap_or_else(|| device.chars().take_while(char::is_ascii_alphabetic).collect());
    let provider = match driver.as_str() {
        "bnxt_en" => "bnxt_re",
        "ice" | "i40e" | "idpf" => "irdma",
        "hns3" => "hns",
        "qede" => "qedr",
        other => other.split('_').next().unwrap_or(other),
    };
    std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains(&format!("/lib{provider}")))
}

fn describe(device: &Device, sysfs: &Sysfs) -> Port {
    let name = PortName { device: device.name.clone(), number: device.port_number };
    let port = &device.port;
    let folder = name.sysfs_folder();
    // Old kernels leave InfiniBand's link layer unspecified.
    let link_layer = match (device.is_iwarp, device.is_ethernet()) {
        (true, _) => LinkLayer::Iwarp,
        (false, true) => LinkLayer::Ethernet,
        (false, false) => LinkLayer::Infiniband,
    };
    // iWARP has a table too, but it means nothing.
    let indices = if device.is_iwarp { 0 } else { port.gid_tbl_len.min(256) };
    let gids: Vec<Gid> = (0..indices).filter_map(|index| device.gid(index as u8)).collect();
    Port {
        link_layer,
        state: state_name(port.state),
        // sysfs knows speeds that are newer than this library.
        rate_gbit: sysfs
            .leading_number(&format!("{folder}/rate"))
            .or(link_speed(device).map(|(_, rate)| rate)),
        mtu: device.mtu(),
        lid: (link_layer == LinkLayer::Infiniband).then_some(port.lid),
        has_subnet_manager: (link_layer == LinkLayer::Infiniband).then_some(port.sm_lid != 0),
        gids: gids.into_iter().filter(|gid| gid.value.to_bits() as u64 != 0).collect(),
        addresses: Vec::new(),
        cm_fabric: None,
        has_cm_by_gid: false,
        pkeys: if link_layer == LinkLayer::Infiniband { device.pkeys() } else { Vec::new() },
        numa_node: sysfs.numa_node(&name.device),
        driver: sysfs.driver(&name.device),
        firmware: ffi::text(&device.limits.fw_ver),
        vendor_id: device.limits.vendor_id,
        part_id: device.limits.vendor_part_id,
        is_software: device.driver.is_software,
        provider: None,
        name,
    }
}

fn state_name(state: u32) -> String {
    let names = ["nop", "down", "init", "armed", "active", "active-defer"];
    names.get(state as usize).map_or_else(|| format!("state {state}"), |name| (*name).to_owned())
}

/// Such as `4X EDR` and 100.
fn link_speed(device: &Device) -> Option<(String, f64)> {
    let widths = [(1, 1u8), (2, 4), (4, 8), (8, 12), (16, 2)];
    let speeds = [
        (1, "SDR", 2.5),
        (2, "DDR", 5.0),
        (4, "QDR", 10.0),
        (8, "FDR10", 10.0),
        (16, "FDR", 14.0),
        (32, "EDR", 25.0),
        (64, "HDR", 50.0),
        (128, "NDR", 100.0),
    ];
    let (_, lanes) = widths.into_iter().find(|(code, _)| *code == device.port.active_width)?;
    let (_, name, gbit_per_lane) = speeds.into_iter().find(|(code, ..)| *code == device.port.active_speed)?;
    Some((format!("{lanes}X {name}"), f64::from(lanes) * gbit_per_lane))
}

/// A port's addresses are those that rdma_cm binds to it, and those in its GID table.
fn add_addresses(ports: &mut [Port], channel: Option<Arc<Channel>>, sysfs: &Sysfs, netdevs: &Netdevs<'_>) {
    let addresses = Address::of_this_host();
    let owners = channel.as_ref().map(|channel| cm_owners(channel, &addresses)).unwrap_or_default();
    // A request by GID finds only listeners in the first network namespace, which alone has this folder.
    let by_gid = channel.filter(|_| Path::new("/proc/sys/net/rdma_ucm").exists());
    let deadline = Instant::now() + ROCE_MODE_TIMEOUT;
    // A device that containers share has the GIDs of them all. A link-local one needs no address,
    // as the kernel makes it even where IPv6 is off.
    let is_own = |gid: &Gid| match gid.value.to_canonical() {
        _ if !gid.fabric.is_roce() => true,
        ip if is_link_local(ip) => gid.interface == 0 || !netdevs.lacks(gid.interface),
        ip => addresses.iter().any(|address| address.ip == ip),
    };
    for port in &mut *ports {
        port.gids.retain(is_own);
        for address in &addresses {
            let has_cm = owners.get(&address.socket_address(0)) == Some(&port.name);
            if has_cm || port.gids.iter().any(|gid| address.is_in(gid)) {
                let pkey = partition_of(address, sysfs);
                port.addresses.push(Address { has_cm, pkey, ..address.clone() });
            }
        }
        let own_gid = port
            .gids
            .first()
            .zip(port.pkeys.first())
            .map(|(gid, pkey)| CmAddress::gid(gid.value, pkey.value, 0));
        let owner = by_gid.as_ref().zip(own_gid).and_then(|(channel, gid)| cm_owner(channel, &gid));
        port.has_cm_by_gid = owner.as_ref() == Some(&port.name);
        if port.has_cm_by_gid || port.addresses.iter().any(|address| address.has_cm) {
            port.cm_fabric = cm_fabric(port, sysfs, deadline);
        }
    }
    let all = Vec::from_iter(ports.iter().flat_map(|port| &port.addresses).map(|it| it.ip));
    ports.iter_mut().flat_map(|port| &mut port.addresses).for_each(|it| it.learn_routes(&all));
}

/// From IPoIB's broadcast address, as rdma_cm takes it. A bond has that too, though it has no `pkey` file.
fn partition_of(address: &Address, sysfs: &Sysfs) -> Option<u16> {
    let broadcast = sysfs.text(&format!("class/net/{}/broadcast", address.device_name()))?;
    u16::from_str_radix(&String::from_iter(broadcast.split(':').skip(8).take(2)), 16).ok()
}

/// Asks rdma_cm itself, which is right for IPoIB, bonds and VLANs alike.
fn cm_owner(channel: &Arc<Channel>, address: &CmAddress) -> Option<PortName> {
    let id = CmId::new(channel, 0).ok()?;
    id.bind(address).ok()?;
    id.port_name()
}

fn cm_owners(channel: &Arc<Channel>, addresses: &[Address]) -> HashMap<SocketAddr, PortName> {
    // rdma_cm gives a loopback address to any device at all.
    let routable = addresses.iter().filter(|it| !it.ip.is_loopback()).map(|it| it.socket_address(0));
    routable.filter_map(|address| Some((address, cm_owner(channel, &address.into())?))).collect()
}

/// If a port with both versions of RoCE cannot be asked, this assumes the kernel's default, and the
/// connection tells the truth later.
fn cm_fabric(port: &Port, sysfs: &Sysfs, deadline: Instant) -> Option<Fabric> {
    let PortName { device, number } = &port.name;
    let configured = || {
        let mode = sysfs.text(&format!("kernel/config/rdma_cm/{device}/ports/{number}/default_roce_mode"))?;
        Some(if mode.contains("v2") { Fabric::RoceV2 } else { Fabric::RoceV1 })
    };
    let tried = || {
        let own = port.addresses.iter().filter(|it| it.has_cm && port.is_active()).min_by_key(|it| it.ip)?;
        let index = cm::gid_of_a_request(own.socket_address(0), deadline)?;
        port.gids.iter().find(|gid| gid.index == index).map(|gid| gid.fabric)
    };
    let fabrics = port.fabrics();
    (fabrics.len() > 1).then(|| configured().or_else(tried)).flatten().or(fabrics.into_iter().min())
}
