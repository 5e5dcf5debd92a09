//! Lists this host's RDMA ports.

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use super::{
    cm::{Channel, CmId},
    device::{Device, each_device},
    ffi,
};
use crate::{
    Error, Fabric,
    host::{Address, Gid, LinkLayer, Port, PortName, Sysfs},
};

/// The ports, and the reasons why others could not be read.
pub(crate) fn ports(sysfs: &Sysfs) -> (Vec<Port>, Vec<Error>) {
    let (mut ports, mut problems) = (Vec::new(), Vec::new());
    each_device(|_, open| {
        let (mut number, mut count) = (0, 1);
        while number < count {
            number += 1;
            match open(number) {
                Ok(device) => {
                    count = device.limits.phys_port_cnt;
                    ports.push(describe(&device, sysfs));
                }
                Err(error) => problems.push(error),
            }
        }
    });
    ports.sort_by(|a, b| a.name.cmp(&b.name));
    if !ports.is_empty() {
        add_addresses(&mut ports, sysfs);
    }
    (ports, problems)
}

fn describe(device: &Device, sysfs: &Sysfs) -> Port {
    let name = PortName { device: device.name.clone(), number: device.port_number };
    let (port, folder) = (&device.port, name.sysfs_folder());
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
            .or(rate(port.active_width, port.active_speed)),
        mtu: device.mtu(),
        lid: (link_layer == LinkLayer::Infiniband).then_some(port.lid),
        has_subnet_manager: (link_layer == LinkLayer::Infiniband).then_some(port.sm_lid != 0),
        gids: gids.into_iter().filter(|gid| gid.value.to_bits() as u64 != 0).collect(),
        addresses: Vec::new(),
        cm_fabric: None,
        numa_node: sysfs.numa_node(&name.device),
        driver: sysfs.driver(&name.device),
        firmware: ffi::text(&device.limits.fw_ver),
        vendor_id: device.limits.vendor_id,
        part_id: device.limits.vendor_part_id,
        is_software: device.is_software(),
        name,
    }
}

fn state_name(state: u32) -> String {
    let names = ["nop", "down", "init", "armed", "active", "active-defer"];
    names.get(state as usize).map_or_else(|| format!("state {state}"), |name| (*name).to_owned())
}

fn rate(width: u8, speed: u8) -> Option<f64> {
    let lanes = [(1, 1.0), (2, 4.0), (4, 8.0), (8, 12.0), (16, 2.0)];
    let gbit_per_lane =
        [(1, 2.5), (2, 5.0), (4, 10.0), (8, 10.0), (16, 14.0), (32, 25.0), (64, 50.0), (128, 100.0)];
    let look_up = |table: &[(u8, f64)], code| table.iter().find(|entry| entry.0 == code).map(|entry| entry.1);
    Some(look_up(&lanes, width)? * look_up(&gbit_per_lane, speed)?)
}

/// A port's addresses are those that rdma_cm binds to it, and those in its GID table.
fn add_addresses(ports: &mut [Port], sysfs: &Sysfs) {
    let addresses = Address::of_this_host();
    let owners = cm_owners(&addresses);
    for port in ports {
        for address in &addresses {
            let has_cm = owners.get(&address.socket_address(0)) == Some(&port.name);
            if has_cm || port.gids.iter().any(|gid| address.is_in(gid)) {
                port.addresses.push(Address { has_cm, ..address.clone() });
            }
        }
        if port.addresses.iter().any(|address| address.has_cm) {
            port.cm_fabric = cm_fabric(port, sysfs);
        }
    }
}

/// Asks rdma_cm itself, which is right for IPoIB, bonds and VLANs alike.
fn cm_owners(addresses: &[Address]) -> HashMap<SocketAddr, PortName> {
    let Ok(channel) = Channel::new().map(Arc::new) else { return HashMap::new() };
    let owner = |address: SocketAddr| {
        let id = CmId::new(&channel, 0).ok()?;
        id.bind(address).ok()?;
        Some((address, id.port_name()?))
    };
    // rdma_cm gives a loopback address to any device at all.
    let routable = addresses.iter().filter(|address| !address.ip.is_loopback());
    routable.filter_map(|address| owner(address.socket_address(0))).collect()
}

/// The RoCE mode shows in configfs only while someone keeps its folder there. Otherwise this
/// assumes the kernel's default, and the connection tells the truth later.
fn cm_fabric(port: &Port, sysfs: &Sysfs) -> Option<Fabric> {
    let PortName { device, number } = &port.name;
    match sysfs.text(&format!("kernel/config/rdma_cm/{device}/ports/{number}/default_roce_mode")) {
        Some(mode) if port.link_layer == LinkLayer::Ethernet => {
            Some(if mode.contains("v2") { Fabric::RoceV2 } else { Fabric::RoceV1 })
        }
        _ => port.fabrics().into_iter().min(),
    }
}
