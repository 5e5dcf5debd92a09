//! Picks the ports, addresses and way of connecting between two hosts. The choice is a pure
//! function of what both have, so each side works it out and neither has to trust the other's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Cause, ConnectMode, Error, Fabric, Result,
    host::{Address, Inventory, LinkLayer, Port, PortName, is_link_local, scoped},
};

/// The step of every error here.
pub const STEP: &str = "choose a path";

/// What the user asked for. `None` leaves the choice open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Wishes {
    pub transport: Option<Fabric>,
    /// `NAME` or `NAME:PORT`.
    pub device: Option<String>,
    pub server_device: Option<String>,
    /// In the client's table. The server takes an entry that matches it.
    pub gid_index: Option<u8>,
    pub connect: Option<ConnectMode>,
}

/// What the test itself demands of the way of connecting, with the words for saying so.
#[derive(Clone, Copy, Debug, Default)]
pub enum Demand<'a> {
    #[default]
    Nothing,
    /// The test is about rdma_cm, so it goes direct only where there is none.
    CmWherePresent(&'a str),
    Direct(&'a str),
}

/// A host, and its end of the control channel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub inventory: Inventory,
    pub control: SocketAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub fabric: Fabric,
    pub connect: ConnectMode,
    pub client: End,
    pub server: End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub port: Option<PortName>,
    pub gid_index: Option<u8>,
    /// Unspecified on InfiniBand without IPoIB.
    pub address: IpAddr,
    pub interface: u32,
}

impl End {
    /// An end without an RDMA device.
    pub fn at(address: SocketAddr) -> Self {
        let interface = if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 };
        Self { port: None, gid_index: None, address: address.ip(), interface }
    }

    pub fn socket_address(&self, port: u16) -> SocketAddr {
        scoped(self.address, self.interface, port)
    }

    /// How this end names a port of `peer`.
    pub fn address_of(&self, peer: &Self, port: u16) -> SocketAddr {
        scoped(peer.address, self.interface, port)
    }
}

impl Wishes {
    /// Whether anything was named that rules out falling back to `shm`.
    pub fn names_a_path(&self) -> bool {
        *self != Self::default()
    }
}

pub fn choose(wishes: &Wishes, demand: Demand<'_>, client: &Offer, server: &Offer) -> Result<Route> {
    if let Some(fabric) = wishes.transport.filter(|fabric| !fabric.is_rdma()) {
        return socket_route(fabric, demand, client, server);
    }
    let near = attachments(
        &client.inventory,
        "client",
        wishes.transport,
        wishes.device.as_deref(),
        wishes.gid_index,
    )?;
    let far =
        attachments(&server.inventory, "server", wishes.transport, wishes.server_device.as_deref(), None)?;
    let pairs = near.iter().flat_map(|near| far.iter().map(move |far| Pair { near, far }));
    let best = pairs
        .filter(Pair::is_compatible)
        .min_by_key(|pair| pair.rank(wishes, demand, client, server))
        .ok_or_else(|| nothing_in_common(&near, &far))?;
    let connect = best.connect_mode(wishes.connect, demand)?;
    Ok(Route { fabric: best.near.fabric, connect, client: best.near.end(), server: best.far.end() })
}

fn socket_route(fabric: Fabric, demand: Demand<'_>, client: &Offer, server: &Offer) -> Result<Route> {
    if let Demand::Direct(what) = demand {
        return Err(lacking(format!("{what} needs InfiniBand or RoCE, not {fabric}")));
    }
    if fabric == Fabric::Shm && !client.inventory.is_same_machine(&server.inventory) {
        return Err(no_route(format!(
            "shm works within one machine, and {} is another",
            server.inventory.host
        ))
        .with_hint("use an RDMA transport, or --transport tcp"));
    }
    Ok(Route {
        fabric,
        connect: ConnectMode::Socket,
        client: End::at(client.control),
        server: End::at(server.control),
    })
}

/// One way for a host to be on a fabric: a port, with a GID or an address or both.
struct Attachment<'a> {
    order: usize,
    port: &'a Port,
    fabric: Fabric,
    gid_index: Option<u8>,
    ip: Option<IpAddr>,
    address: Option<&'a Address>,
}

impl<'a> Attachment<'a> {
    fn all_of(order: usize, port: &'a Port) -> Vec<Self> {
        let attach = |fabric, gid_index, ip, address| Self { order, port, fabric, gid_index, ip, address };
        let by_address = |fabric, gid_index| {
            port.addresses
                .iter()
                .map(move |address| attach(fabric, gid_index, Some(address.ip), Some(address)))
        };
        match port.link_layer {
            LinkLayer::Iwarp => by_address(Fabric::Iwarp, None).collect(),
            LinkLayer::Infiniband => by_address(Fabric::Ib, Some(0))
                .chain(port.gids.iter().map(|gid| attach(Fabric::Ib, Some(gid.index), None, None)))
                .collect(),
            LinkLayer::Ethernet => (port.gids.iter())
                .map(|gid| {
                    let address = port.addresses.iter().find(|address| address.is_in(gid));
                    attach(gid.fabric, Some(gid.index), Some(gid.value.to_canonical()), address)
                })
                .collect(),
        }
    }

    fn has_cm(&self) -> bool {
        self.address.is_some_and(|address| address.has_cm)
    }

    fn end(&self) -> End {
        End {
            port: Some(self.port.name.clone()),
            gid_index: self.gid_index,
            address: self.ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            interface: self.address.map_or(0, |address| address.interface),
        }
    }
}

/// The attachments of one host that fit the wishes, or the first wish that none fits.
fn attachments<'a>(
    inventory: &'a Inventory,
    side: &str,
    fabric: Option<Fabric>,
    device: Option<&str>,
    gid_index: Option<u8>,
) -> Result<Vec<Attachment<'a>>> {
    let host = format!("the {side}, {},", inventory.host);
    let lacks = |what: String| {
        let has: Vec<_> =
            inventory.ports.iter().map(summary).chain(inventory.problems.iter().cloned()).collect();
        if has.is_empty() {
            return no_route(format!("{host} has no RDMA device"))
                .with_hint("run `rbench doctor` there; without RDMA, name --transport tcp or shm");
        }
        no_route(format!("{host} has no {what}; it has {}", has.join(", ")))
            .with_hint("run `rbench devices` and `rbench doctor` there")
    };
    let named = |port: &Port| device.is_none_or(|wish| port.name.is_meant_by(wish));
    if let Some(device) = device.filter(|_| !inventory.ports.iter().any(named)) {
        return Err(lacks(format!("device {device}")));
    }
    let ports = inventory.ports.iter().enumerate().filter(|(_, port)| port.is_active() && named(port));
    let mut found: Vec<_> = ports.flat_map(|(order, port)| Attachment::all_of(order, port)).collect();
    found.retain(|it| fabric.is_none_or(|fabric| it.fabric == fabric));
    let wanted = format!(
        "{}{}",
        fabric.map_or("RDMA", Fabric::name),
        device.map_or(String::new(), |name| format!(" on {name}"))
    );
    if found.is_empty() {
        return Err(lacks(format!("active, addressed port for {wanted}")));
    }
    found.retain(|it| gid_index.is_none() || it.gid_index == gid_index);
    match gid_index {
        Some(index) if found.is_empty() => Err(lacks(format!("GID at index {index} for {wanted}"))),
        _ => Ok(found),
    }
}

fn summary(port: &Port) -> String {
    let fabrics: Vec<_> = port.fabrics().into_iter().map(Fabric::name).collect();
    format!("{} ({}; {})", port.name, fabrics.join(", "), port.state)
}

struct Pair<'a> {
    near: &'a Attachment<'a>,
    far: &'a Attachment<'a>,
}

impl Pair<'_> {
    fn is_compatible(&self) -> bool {
        let family = |it: &Attachment<'_>| it.ip.map(|ip| (ip.is_ipv4(), is_link_local(ip)));
        self.near.fabric == self.far.fabric && family(self.near) == family(self.far)
    }

    /// The client's default RoCE mode decides; the server answers in kind.
    fn suits_cm(&self) -> bool {
        self.has_cm() && self.near.port.cm_fabric == Some(self.near.fabric)
    }

    fn has_cm(&self) -> bool {
        self.near.has_cm() && self.far.has_cm()
    }

    /// Whether the ends are known to share a link. Any two link-local addresses look as if they did.
    fn is_adjacent(&self, same_machine: bool) -> bool {
        let (near, far) = (self.near, self.far);
        match (near.address, far.ip) {
            _ if same_machine && near.port.name == far.port.name && near.ip == far.ip => true,
            (_, None) => true,
            (Some(address), Some(ip)) => !is_link_local(ip) && address.is_in_subnet(ip),
            (None, Some(_)) => false,
        }
    }

    /// Lowest is best.
    fn rank(&self, wishes: &Wishes, demand: Demand<'_>, client: &Offer, server: &Offer) -> impl Ord + use<> {
        let (near, far) = (self.near, self.far);
        let same_machine = client.inventory.is_same_machine(&server.inventory);
        let is_control = |it: &Attachment<'_>, offer: &Offer| it.ip == Some(offer.control.ip());
        // Within one machine, a port reaches itself for certain, whatever the control channel uses.
        let is_loop = same_machine && near.port.name == far.port.name;
        let off_route = (!is_control(far, server), !is_control(near, client));
        let reachable = (!self.is_adjacent(same_machine), same_machine && !is_loop);
        let address_quality = (near.ip.is_some_and(is_link_local), near.ip.is_some_and(|ip| ip.is_ipv6()));
        let wants_cm = wishes.connect != Some(ConnectMode::Direct);
        let needs_cm = wishes.connect == Some(ConnectMode::Cm) || matches!(demand, Demand::CmWherePresent(_));
        let cm_first = (wants_cm && !self.suits_cm(), wants_cm && !self.has_cm());
        let leaves_named_device =
            wishes.device.is_some() && same_machine && !is_loop && wishes.server_device.is_none();
        (
            leaves_named_device,
            needs_cm && !self.has_cm(),
            off_route.0 || off_route.1,
            reachable,
            off_route,
            (near.order, far.order),
            cm_first,
            address_quality,
            near.fabric,
            near.gid_index != far.gid_index,
        )
    }

    fn connect_mode(&self, wish: Option<ConnectMode>, demand: Demand<'_>) -> Result<ConnectMode> {
        let (fabric, port) = (self.near.fabric, &self.near.port.name);
        let wants_direct = match (wish, demand) {
            (Some(ConnectMode::Cm), Demand::Direct(what)) => {
                return Err(
                    no_route(format!("rdma_cm cannot give {what}")).with_hint("leave out --connect cm")
                );
            }
            (Some(ConnectMode::Direct), Demand::CmWherePresent(test))
                if self.has_cm() || self.near.port.cm_fabric.is_some() =>
            {
                return Err(no_route(format!(
                    "{test} tests rdma_cm, so it does not go direct where that exists"
                ))
                .with_hint("leave out --connect direct"));
            }
            (_, Demand::Direct(what)) => Some(what),
            (Some(ConnectMode::Direct), _) => Some("--connect direct"),
            _ => None,
        };
        let needs_cm =
            wish == Some(ConnectMode::Cm) || matches!(demand, Demand::CmWherePresent(_) if self.has_cm());
        match wants_direct {
            Some(what) if fabric == Fabric::Iwarp => {
                Err(lacking(format!("{what} needs InfiniBand or RoCE: iWARP connects only through rdma_cm")))
            }
            Some(_) => Ok(ConnectMode::Direct),
            None if self.suits_cm() => Ok(ConnectMode::Cm),
            None if !needs_cm && fabric != Fabric::Iwarp => Ok(ConnectMode::Direct),
            None if self.has_cm() => Err(wrong_roce_mode(port, fabric)),
            None => Err(no_route(format!("rdma_cm cannot use {port} and {}", self.far.port.name)).with_hint(
                "load the rdma_ucm module, and give both ports an IP address (IPoIB on InfiniBand)",
            )),
        }
    }
}

/// rdma_cm has one RoCE version for each port, and it is not `wanted`.
pub fn wrong_roce_mode(port: &PortName, wanted: Fabric) -> Error {
    let mode = if wanted == Fabric::RoceV1 { "IB/RoCE v1" } else { "RoCE v2" };
    let folder = format!("/sys/kernel/config/rdma_cm/{}", port.device);
    lacking(format!("rdma_cm's default RoCE mode on {port} is not {wanted}")).with_hint(format!(
        "as root, for every program on the client: mkdir -p {folder} && echo '{mode}' > \
         {folder}/ports/{}/default_roce_mode; tests of the data path can use --connect direct instead",
        port.number
    ))
}

fn nothing_in_common(near: &[Attachment<'_>], far: &[Attachment<'_>]) -> Error {
    let list = |attachments: &[Attachment<'_>]| {
        let mut ports: Vec<_> = attachments.iter().map(|it| summary(it.port)).collect();
        ports.dedup();
        ports.join(", ")
    };
    no_route(format!(
        "no fabric and address family in common: the client has {}, the server {}",
        list(near),
        list(far)
    ))
    .with_hint("compare `rbench devices` on the two hosts")
}

fn no_route(message: String) -> Error {
    Error::unavailable(STEP, message).because(Cause::NoRoute)
}

/// There is a path, but not for this test.
fn lacking(message: String) -> Error {
    no_route(message).because(Cause::Unsupported)
}
