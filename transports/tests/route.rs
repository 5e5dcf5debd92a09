//! The choice of a route, on made-up hosts.

use std::net::IpAddr;

use rbench_transports::{
    ConnectMode::{Cm, Direct},
    Fabric::{self, *},
    Result,
    host::*,
    route::*,
};

fn port(device: &str, link_layer: LinkLayer, ips: &[&str], cm_fabric: Option<Fabric>) -> Port {
    let address = |ip: &&str| {
        let ip: IpAddr = ip.parse().unwrap();
        Address {
            ip,
            prefix: if ip.is_ipv4() { 24 } else { 64 },
            interface: 2,
            interface_name: "net".into(),
            has_cm: cm_fabric.is_some(),
            is_down: false,
            has_arp_flux: false,
            drops_arp: false,
            has_gateway: false,
            pkey: None,
        }
    };
    let addresses: Vec<_> = ips.iter().map(address).collect();
    let mapped = |it: &Address| {
        if let IpAddr::V4(ip) = it.ip { ip.to_ipv6_mapped() } else { it.ip.to_string().parse().unwrap() }
    };
    let entries: Vec<_> = match link_layer {
        LinkLayer::Ethernet => {
            addresses.iter().flat_map(|it| [(mapped(it), RoceV1), (mapped(it), RoceV2)]).collect()
        }
        LinkLayer::Infiniband => vec![("fe80::7".parse().unwrap(), Ib)],
        LinkLayer::Iwarp | LinkLayer::Ofi => Vec::new(),
    };
    Port {
        name: PortName { device: device.into(), number: 1 },
        link_layer,
        state: "active".into(),
        rate_gbit: None,
        mtu: 1024,
        lid: None,
        has_subnet_manager: None,
        gids: entries
            .into_iter()
            .zip(0..)
            .map(|((value, fabric), index)| Gid { index, value, fabric, interface: 2 })
            .collect(),
        addresses,
        cm_fabric,
        has_cm_by_gid: false,
        pkeys: Vec::new(),
        numa_node: None,
        driver: None,
        firmware: String::new(),
        vendor_id: 1,
        part_id: 1,
        provider: None,
        is_software: false,
    }
}

fn host(name: &str, control: &str, ports: Vec<Port>) -> Offer {
    let inventory = Inventory { host: name.into(), boot_id: name.into(), ports, ..Inventory::default() };
    Offer { inventory, control: (control.parse::<IpAddr>().unwrap(), 1).into() }
}

/// Each has RoCE on two subnets; the server lists them, and its addresses, in the other order.
fn roce_hosts(control: [&str; 2]) -> [Offer; 2] {
    let roce = |device, ips| port(device, LinkLayer::Ethernet, ips, Some(RoceV2));
    [
        host(
            "a",
            control[0],
            vec![roce("a0", &["fe80::1", "192.0.2.1"]), roce("a1", &["198.51.100.1", "2001:db8::1"])],
        ),
        host(
            "b",
            control[1],
            vec![roce("b0", &["2001:db8::2", "198.51.100.2"]), roce("b1", &["192.0.2.2", "fe80::2"])],
        ),
    ]
}

const MANAGEMENT: [&str; 2] = ["203.0.113.1", "203.0.113.2"];

fn choice(
    [client, server]: &[Offer; 2],
    path_request: PathRequest,
    requirement: ConnectRequirement<'_>,
) -> Result<String> {
    let route = choose(&path_request, requirement, client, server)?;
    let end = |end: &End| format!("{} {:?} {}", end.port.as_ref().unwrap(), end.gid_index, end.address);
    Ok(format!("{} {:?}: {} to {}", route.fabric, route.connect, end(&route.client), end(&route.server)))
}

fn wanted(transport: Fabric) -> PathRequest {
    PathRequest { transport: Some(transport), ..PathRequest::default() }
}

#[test]
fn data_takes_the_device_on_the_route_to_the_host() {
    let by =
        |control| choice(&roce_hosts(control), PathRequest::default(), ConnectRequirement::Nothing).unwrap();
    assert_eq!(
        by(["198.51.100.1", "198.51.100.2"]),
        "roce-v2 Cm: a1:1 Some(1) 198.51.100.1 to b0:1 Some(3) 198.51.100.2"
    );
    assert_eq!(
        by(["2001:db8::1", "2001:db8::2"]),
        "roce-v2 Cm: a1:1 Some(3) 2001:db8::1 to b0:1 Some(1) 2001:db8::2"
    );
    assert_eq!(by(MANAGEMENT), "roce-v2 Cm: a0:1 Some(3) 192.0.2.1 to b1:1 Some(1) 192.0.2.2");
}

#[test]
fn a_named_device_finds_its_own_subnet_whatever_the_control_channel_uses() {
    let path_request = PathRequest { device: Some("a0".into()), ..PathRequest::default() };
    let chosen =
        choice(&roce_hosts(["198.51.100.1", "198.51.100.2"]), path_request, ConnectRequirement::Nothing)
            .unwrap();
    assert_eq!(chosen, "roce-v2 Cm: a0:1 Some(3) 192.0.2.1 to b1:1 Some(1) 192.0.2.2");
}

#[test]
fn another_roce_version_goes_direct_except_for_churn() {
    let hosts = roce_hosts(MANAGEMENT);
    let v1 = "roce-v1 Direct: a0:1 Some(2) 192.0.2.1 to b1:1 Some(0) 192.0.2.2";
    assert_eq!(choice(&hosts, wanted(RoceV1), ConnectRequirement::Nothing).unwrap(), v1);
    assert_eq!(
        choice(
            &hosts,
            PathRequest { gid_index: Some(2), device: Some("a0:1".into()), ..PathRequest::default() },
            ConnectRequirement::Nothing
        )
        .unwrap(),
        v1
    );
    let refusal = choice(&hosts, wanted(RoceV1), ConnectRequirement::CmWherePresent("churn")).unwrap_err();
    assert!(
        refusal
            .hint()
            .unwrap()
            .contains("echo 'IB/RoCE v1' > /sys/kernel/config/rdma_cm/a0/ports/1/default_roce_mode")
    );
    assert!(
        choice(
            &hosts,
            PathRequest { connect: Some(Direct), ..PathRequest::default() },
            ConnectRequirement::CmWherePresent("churn")
        )
        .is_err()
    );
    assert!(
        choice(&hosts, PathRequest { connect: Some(Cm), ..wanted(RoceV1) }, ConnectRequirement::Nothing)
            .is_err()
    );
}

#[test]
fn infiniband_goes_direct_only_without_ipoib() {
    let ib = |name, ips: &[&str]| {
        host(
            name,
            "203.0.113.1",
            vec![port("ib0", LinkLayer::Infiniband, ips, (!ips.is_empty()).then_some(Ib))],
        )
    };
    let requirement = ConnectRequirement::CmWherePresent("churn");
    assert!(
        choice(&[ib("a", &[]), ib("b", &[])], PathRequest::default(), requirement)
            .unwrap()
            .starts_with("ib Direct")
    );
    assert!(
        choice(&[ib("a", &["192.0.2.1"]), ib("b", &["192.0.2.2"])], PathRequest::default(), requirement)
            .unwrap()
            .starts_with("ib Cm")
    );
    assert!(
        choice(&[ib("a", &["192.0.2.1"]), ib("b", &[])], PathRequest::default(), requirement)
            .unwrap()
            .starts_with("ib Direct")
    );
}

#[test]
fn what_is_not_there_is_refused_with_what_is() {
    let iwarp = host("c", "192.0.2.3", vec![port("cxgb4_0", LinkLayer::Iwarp, &["192.0.2.3"], Some(Iwarp))]);
    let [roce, _] = roce_hosts(MANAGEMENT);
    let message = |hosts: [&Offer; 2], path_request| {
        choice(&hosts.map(Clone::clone), path_request, ConnectRequirement::Nothing)
            .unwrap_err()
            .message()
            .to_owned()
    };
    assert!(
        message([&roce, &iwarp], PathRequest::default()).contains("no fabric and address family in common")
    );
    assert!(
        message([&roce, &iwarp], wanted(RoceV2))
            .contains("the server, c, has no active, addressed port for roce-v2; it has cxgb4_0:1 (iwarp")
    );
    assert!(
        message([&iwarp, &iwarp], PathRequest { connect: Some(Direct), ..PathRequest::default() })
            .contains("only through rdma_cm")
    );
    assert!(
        message([&roce, &roce], PathRequest { gid_index: Some(9), ..PathRequest::default() })
            .contains("GID at index 9")
    );
    assert!(message([&roce, &iwarp], wanted(Shm)).contains("within one machine"));
}

#[test]
fn churn_prefers_the_port_that_has_rdma_cm() {
    let ports = |ip| {
        vec![
            port("ib0", LinkLayer::Infiniband, &[], None),
            port("ib1", LinkLayer::Infiniband, &[ip], Some(Ib)),
        ]
    };
    let hosts = [host("a", MANAGEMENT[0], ports("192.0.2.1")), host("b", MANAGEMENT[1], ports("192.0.2.2"))];
    assert!(
        choice(&hosts, PathRequest::default(), ConnectRequirement::CmWherePresent("churn"))
            .unwrap()
            .starts_with("ib Cm: ib1:1")
    );
    assert!(
        choice(&hosts, PathRequest::default(), ConnectRequirement::Nothing)
            .unwrap()
            .starts_with("ib Direct: ib0:1")
    );
}

#[test]
fn a_rail_that_is_down_is_idle_and_an_unused_virtual_function_is_not() {
    let mut inventory = Inventory::default();
    for (device, address, physical, state) in [
        ("rail0", "0000:18:00.0", "0000:18:00.0", "active"),
        ("spare", "0000:18:00.2", "0000:18:00.0", "down"),
        ("rail1", "0000:40:00.0", "0000:40:00.0", "down"),
        ("second", "0000:40:00.1", "0000:40:00.1", "down"),
    ] {
        let hardware = Hardware {
            card: Some("15b3:1021".into()),
            pci_address: Some(address.into()),
            physical_function: Some(physical.into()),
            ..Hardware::default()
        };
        inventory.hardware.insert(format!("{device}:1"), hardware);
        inventory.ports.push(Port { state: state.into(), ..port(device, LinkLayer::Infiniband, &[], None) });
    }
    assert_eq!(Vec::from_iter(inventory.idle_rails().into_keys()), ["rail1:1"]);
}
