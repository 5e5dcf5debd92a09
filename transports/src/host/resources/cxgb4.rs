//! cxgb4's own table of endpoints, in debugfs. A listener that the driver has stranded shows only
//! here, as rdma_cm has forgotten it.

use std::net::{IpAddr, SocketAddr};

use super::{Kind, Owner, Resource};
use crate::host::Sysfs;

/// Empty for other drivers, and without root or debugfs.
pub(super) fn endpoints(sysfs: &Sysfs, devices: &[String]) -> Vec<Resource> {
    let of_device = |device: &String| {
        let pci_address = sysfs.link_name(&format!("class/infiniband/{device}/device"))?;
        Some(parse_endpoints(device, &sysfs.text(&format!("kernel/debug/iw_cxgb4/{pci_address}/eps"))?))
    };
    devices.iter().filter_map(of_device).flatten().collect()
}

/// A line is pairs of a name and a value, and then one or two `ip:port/mapped_port`.
pub fn parse_endpoints(device: &str, table: &str) -> Vec<Resource> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let value = |name| words.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
        let id = u64::from_str_radix(value("ep")?.trim_start_matches("0x"), 16).ok()?;
        let state = match value("state")? {
            "1" => "listen",
            "7" => "established",
            "8" | "9" | "10" => "closing",
            "11" => "dead",
            _ => "connecting",
        };
        let mut addresses = words.iter().filter_map(|word| {
            let (ip, port) = word.split('/').next()?.rsplit_once(':')?;
            Some(SocketAddr::new(ip.parse::<IpAddr>().ok()?, port.parse().ok()?))
        });
        Some(Resource {
            address: addresses.next(),
            peer: addresses.next(),
            state: Some(state.to_owned()),
            ..Resource::new(Kind::Endpoint, device.to_owned(), id, Owner::kernel("iw_cxgb4"))
        })
    };
    table.lines().filter_map(parse).collect()
}
