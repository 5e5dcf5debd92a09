//! The GIDs and addresses that two ports can talk with, and the way of connecting.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{
    ConnectRequirement, End, Offer, PathRequest, Route, lacking, no_route, partition, wrong_roce_mode,
};
use crate::{
    ConnectMode, Error, Fabric, Result,
    host::{Address, Inventory, LinkLayer, PKey, Port, SetupProblem, WhyUnusable, is_link_local},
};

/// What fits the request, on the client and on the server.
pub(super) struct Attachments<'a> {
    pub near: Vec<Attachment<'a>>,
    pub far: Vec<Attachment<'a>>,
}

impl<'a> Attachments<'a> {
    /// It has at least one compatible pair.
    pub fn of(path_request: &PathRequest, client: &'a Offer, server: &'a Offer) -> Result<Self> {
        let PathRequest { transport, device, server_device, gid_index, .. } = path_request;
        let both = Self {
            near: attachments(&client.inventory, "client", *transport, device.as_deref(), *gid_index)?,
            far: attachments(&server.inventory, "server", *transport, server_device.as_deref(), None)?,
        };
        if both.pairs().next().is_none() {
            return Err(both.nothing_in_common());
        }
        Ok(both)
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let all = self.near.iter().flat_map(|near| self.far.iter().map(move |far| Pair { near, far }));
        all.filter(Pair::is_compatible)
    }

    /// The best of the pairs. Both hosts work it out, and come to the same one.
    pub fn route(
        &self,
        path_request: &PathRequest,
        requirement: ConnectRequirement<'_>,
        client: &Offer,
        server: &Offer,
    ) -> Result<Route> {
        let best = self.pairs().min_by_key(|pair| pair.rank(path_request, requirement, client, server));
        let best = best.ok_or_else(|| self.nothing_in_common())?;
        let [near_key, far_key] = best.pkeys()?;
        let problem = best.problem(path_request, client, server);
        let connect = best.connect_mode(path_request.connect, requirement, problem.as_ref())?;
        Ok(Route {
            fabric: best.near.fabric,
            connect,
            client: best.near.end(best.far, connect, near_key),
            server: best.far.end(best.near, connect, far_key),
            problem: problem.map(|it| it.1),
        })
    }

    fn nothing_in_common(&self) -> Error {
        let list = |attachments: &[Attachment<'_>]| {
            // A whole table would hide the point, but a few GIDs show what does not match.
            let has_few = attachments.len() <= 4;
            let describe =
                |it: &Attachment<'_>| match it.port.gids.iter().find(|gid| Some(gid.index) == it.gid_index) {
                    Some(gid) if has_few => {
                        format!("{} GID {} {} ({})", it.port.name, gid.index, gid.value, gid.fabric)
                    }
                    _ => summary(it.port),
                };
            let mut ports: Vec<_> = attachments.iter().map(describe).collect();
            ports.dedup();
            ports.join(", ")
        };
        let [ours, theirs] = [&self.near, &self.far].map(|all| {
            BTreeSet::from_iter(all.iter().flat_map(|it| it.port.fabrics()).filter(|it| it.is_roce()))
        });
        let differ_in_roce_version = !ours.is_empty() && !theirs.is_empty() && ours.is_disjoint(&theirs);
        no_route(format!(
            "no fabric and address family in common: the client has {}, the server {}",
            list(&self.near),
            list(&self.far)
        ))
        .with_hint(if differ_in_roce_version {
            "RoCE v1 and v2 cannot talk to each other: turn the missing version on in that NIC's driver, as with `roce_mode` of mlx4_core"
        } else {
            "compare `rbench devices` on the two hosts"
        })
    }
}

/// One way for a host to be on a fabric: a port, with a GID or an address or both.
pub(super) struct Attachment<'a> {
    order: usize,
    pub port: &'a Port,
    fabric: Fabric,
    gid_index: Option<u8>,
    ip: Option<IpAddr>,
    address: Option<&'a Address>,
}

impl<'a> Attachment<'a> {
    fn all_of(order: usize, port: &'a Port, wanted: Option<Fabric>) -> Vec<Self> {
        let attach = |fabric, gid_index, ip, address| Self { order, port, fabric, gid_index, ip, address };
        let by_address = |fabric, gid_index| {
            port.addresses
                .iter()
                .map(move |address| attach(fabric, gid_index, Some(address.ip), Some(address)))
        };
        match port.link_layer {
            _ if wanted == Some(Fabric::Ofi) => {
                let unaddressed = port.addresses.is_empty().then(|| attach(Fabric::Ofi, None, None, None));
                by_address(Fabric::Ofi, None).chain(unaddressed).filter(|_| port.provider.is_some()).collect()
            }
            LinkLayer::Ofi => Vec::new(),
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

    fn is_only_a_gid(&self) -> bool {
        self.fabric == Fabric::Ib && self.ip.is_none()
    }

    fn has_cm(&self) -> bool {
        self.address.is_some_and(|address| address.has_cm)
            || (self.is_only_a_gid() && self.port.has_cm_by_gid)
    }

    fn infiniband_gid(&self) -> Option<Ipv6Addr> {
        let gid = self.port.gids.iter().find(|gid| Some(gid.index) == self.gid_index);
        gid.filter(|_| self.fabric == Fabric::Ib).map(|gid| gid.value)
    }

    fn end(&self, peer: &Self, connect: ConnectMode, pkey: Option<PKey>) -> End {
        let is_by_gid = self.is_only_a_gid() && connect == ConnectMode::Cm;
        let gid = self.infiniband_gid().filter(|_| is_by_gid).map(IpAddr::from);
        End {
            port: Some(self.port.name.clone()),
            gid_index: self.gid_index,
            address: self.ip.or(gid).unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            is_by_gid,
            interface: self.address.map_or(0, |address| address.interface),
            pkey,
            peer_gid: peer.infiniband_gid(),
        }
    }
}

/// The attachments of one host that fit the request, or the first part of it that none fits.
fn attachments<'a>(
    inventory: &'a Inventory,
    side: &str,
    fabric: Option<Fabric>,
    device: Option<&str>,
    gid_index: Option<u8>,
) -> Result<Vec<Attachment<'a>>> {
    let host = format!("the {side}, {},", inventory.host);
    if let Some(problem) = inventory.ofi_problem.as_ref().filter(|_| fabric == Some(Fabric::Ofi)) {
        return Err(no_route(format!("{host} cannot {}", problem.cause)).with_hint(&problem.remedy));
    }
    let lacks = |what: String| {
        let unusable = inventory.unusable.iter().map(|it| format!("{} ({})", it.name(), it.why));
        let has: Vec<_> = inventory
            .ports
            .iter()
            .map(summary)
            .chain(inventory.problems.iter().cloned())
            .chain(unusable)
            .collect();
        if has.is_empty() {
            return no_route(format!("{host} has no RDMA device"))
                .with_hint("run `rbench doctor` there; without RDMA, name --transport tcp or shm");
        }
        no_route(format!("{host} has no {what}; it has {}", has.join(", ")))
            .with_hint("run `rbench devices` and `rbench doctor` there")
    };
    let named = |port: &Port| device.is_none_or(|wanted| port.name.is_meant_by(wanted));
    let unusable = inventory.unusable.iter().find(|it| match device {
        Some(wanted) => it.is_meant_by(wanted) && !inventory.ports.iter().any(named),
        None => {
            use WhyUnusable::{NoRcQps, NoVerbsProvider, ProviderMismatch};
            matches!(it.why, NoRcQps | NoVerbsProvider | ProviderMismatch)
                && !inventory.ports.iter().any(Port::is_active)
        }
    });
    if let Some(it) = unusable {
        let message = format!("{host} cannot use {}: {}", it.name(), it.why);
        return Err(match it.why {
            WhyUnusable::NoRcQps => lacking(message)
                .with_hint("tests through verbs need an RC QP: use another device, or --transport ofi"),
            why => no_route(message).with_hint(
                why.remedy(inventory.place)
                    .unwrap_or("`rbench devices` there lists the ports that can be used".into()),
            ),
        });
    }
    if let Some(device) = device.filter(|_| !inventory.ports.iter().any(named)) {
        return Err(lacks(format!("device {device}")));
    }
    let ports = inventory.ports.iter().enumerate().filter(|(_, port)| port.is_active() && named(port));
    let mut found: Vec<_> = ports.flat_map(|(order, port)| Attachment::all_of(order, port, fabric)).collect();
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
    let provider = port.provider.as_ref().map(|it| it.name.as_str());
    let fabrics: Vec<_> =
        port.fabrics().into_iter().map(|it| -> &str { it.name() }).chain(provider).collect();
    format!("{} ({}; {})", port.name, fabrics.join(", "), port.state)
}

pub(super) struct Pair<'a> {
    pub near: &'a Attachment<'a>,
    pub far: &'a Attachment<'a>,
}

/// Whether a [`SetupProblem`] stops rdma_cm for certain.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Certainty {
    Certain,
    Possible,
}

impl Pair<'_> {
    /// An IPoIB address brings its partition with it. Only InfiniBand has keys.
    fn pkeys(&self) -> Result<[Option<PKey>; 2]> {
        let (near, far) = (self.near.port, self.far.port);
        if self.near.fabric != Fabric::Ib || near.pkeys.is_empty() || far.pkeys.is_empty() {
            return Ok([None; 2]);
        }
        let of_addresses = [self.near, self.far].map(|it| it.address.and_then(|address| address.pkey));
        let fits = |key: &PKey| of_addresses.iter().flatten().all(|value| key.is_in_partition(*value));
        let shared =
            partition::shared(near, far, fits).ok_or_else(|| partition::none_shared(near, far, ""))?;
        Ok(shared.map(Some))
    }

    /// Linux drops an ARP request that comes from one of its own addresses, and IPoIB does not route to one.
    fn is_between_own_addresses(&self, client: &Offer, server: &Offer) -> bool {
        let is_the_clients =
            |ip| client.inventory.ports.iter().flat_map(|it| &it.addresses).any(|it| it.ip == ip);
        let uses_arp =
            |ip: IpAddr| self.near.fabric == Fabric::Ib || (self.near.fabric.is_roce() && ip.is_ipv4());
        self.near.port.name != self.far.port.name
            && client.inventory.is_same_machine(&server.inventory)
            && self.far.ip.is_some_and(|ip| uses_arp(ip) && is_the_clients(ip))
    }

    fn problem(
        &self,
        path_request: &PathRequest,
        client: &Offer,
        server: &Offer,
    ) -> Option<(Certainty, SetupProblem)> {
        let (near, far) = (self.near, self.far);
        let on_either = |find: fn(&Address) -> Option<SetupProblem>| {
            [("server", far), ("client", near)].into_iter().find_map(|(side, it)| {
                let problem = find(it.address?)?;
                Some(SetupProblem { cause: format!("on the {side}, {}", problem.cause), ..problem })
            })
        };
        let is_named = path_request.transport.is_some() || path_request.gid_index.is_some();
        let by_cm =
            near.port.cm_fabric.filter(|it| self.has_cm() && !far.port.fabrics().contains(it) && !is_named);
        let other_version = by_cm.map(|fabric| SetupProblem {
            cause: format!(
                "the client's rdma_cm uses {fabric}, and the server's {} has only {}",
                far.port.name, far.fabric
            ),
            remedy: wrong_roce_mode(&near.port.name, far.fabric).hint().unwrap_or_default().into(),
        });
        let is_loop = client.inventory.is_same_machine(&server.inventory) && near.port.name == far.port.name;
        let to_itself = self.is_between_own_addresses(client, server).then(|| SetupProblem {
            cause: "both addresses are of one host, and Linux ignores ARP requests from its own addresses"
                .into(),
            remedy: "as root, run `sysctl net.ipv4.conf.all.accept_local=1 net.ipv4.conf.all.arp_ignore=1 \
                net.ipv4.conf.all.rp_filter=2`"
                .into(),
        });
        let lone_ibacm =
            near.fabric == Fabric::Ib && client.inventory.has_ibacm && !server.inventory.has_ibacm;
        let lone_ibacm = (lone_ibacm && self.has_cm()).then(|| SetupProblem {
            cause:
                "only the client runs ibacm, which waits for seconds on each route for the server's to answer"
                    .into(),
            remedy: "start ibacm on the server too, or on the client run `systemctl stop ibacm.socket ibacm`"
                .into(),
        });
        let down = on_either(Address::down_problem).filter(|_| near.fabric == Fabric::Ib);
        let flux = on_either(Address::arp_problem).filter(|_| !is_loop && near.fabric != Fabric::Ofi);
        (down.or(other_version).map(|it| (Certainty::Certain, it)))
            .or(to_itself.or(flux).or(lone_ibacm).map(|it| (Certainty::Possible, it)))
    }

    fn is_compatible(&self) -> bool {
        let family = |it: &Attachment<'_>| it.ip.map(|ip| (ip.is_ipv4(), is_link_local(ip)));
        let provider = |it: &Attachment<'_>| it.port.provider.as_ref().map(|it| it.name.clone());
        (self.near.fabric != Fabric::Ofi || provider(self.near) == provider(self.far))
            && self.near.fabric == self.far.fabric
            && family(self.near) == family(self.far)
    }

    /// The client's default RoCE mode decides; the server answers in kind.
    fn suits_cm(&self) -> bool {
        self.has_cm() && self.near.port.cm_fabric == Some(self.near.fabric)
    }

    pub fn has_cm(&self) -> bool {
        self.near.has_cm() && self.far.has_cm()
    }

    /// Any two link-local addresses look as if they did, so those do not count.
    pub fn shares_a_subnet(&self) -> bool {
        self.near
            .address
            .zip(self.far.ip)
            .is_some_and(|(near, ip)| !is_link_local(ip) && near.is_in_subnet(ip))
    }

    /// Whether the ends are known to share a link.
    fn is_adjacent(&self, same_machine: bool) -> bool {
        let near = self.near;
        let far = self.far;
        let is_itself = same_machine && near.port.name == far.port.name && near.ip == far.ip;
        is_itself || far.ip.is_none() || self.shares_a_subnet()
    }

    /// Lowest is best.
    fn rank(
        &self,
        path_request: &PathRequest,
        requirement: ConnectRequirement<'_>,
        client: &Offer,
        server: &Offer,
    ) -> impl Ord + use<> {
        let near = self.near;
        let far = self.far;
        let same_machine = client.inventory.is_same_machine(&server.inventory);
        let is_control = |it: &Attachment<'_>, offer: &Offer| it.ip == Some(offer.control.ip());
        // Within one machine, a port reaches itself for certain, whatever the control channel uses.
        let is_loop = same_machine && near.port.name == far.port.name;
        let off_route = (!is_control(far, server), !is_control(near, client));
        let reachable = (!self.is_adjacent(same_machine), same_machine && !is_loop);
        let address_quality = (near.ip.is_some_and(is_link_local), near.ip.is_some_and(|ip| ip.is_ipv6()));
        let wants_cm = path_request.connect != Some(ConnectMode::Direct);
        let needs_cm = path_request.connect == Some(ConnectMode::Cm)
            || matches!(requirement, ConnectRequirement::CmWherePresent(_));
        let cm_first = (wants_cm && !self.suits_cm(), wants_cm && !self.has_cm());
        let leaves_named_device =
            path_request.device.is_some() && same_machine && !is_loop && path_request.server_device.is_none();
        // Between routed links, the gateway answers ARP, and a link-local address would not get through.
        // A /30 or /31 has room only for the port and its gateway.
        let has_gateway =
            near.address.is_some_and(|it| it.has_gateway || (it.ip.is_ipv4() && it.prefix >= 30));
        let is_routed = near.fabric.is_roce() && !self.shares_a_subnet() && has_gateway;
        (
            leaves_named_device,
            self.pkeys().is_err(),
            needs_cm && !self.has_cm(),
            self.is_between_own_addresses(client, server) && !is_routed,
            off_route.0 || off_route.1,
            reachable,
            off_route,
            (near.order, far.order),
            (cm_first, near.is_only_a_gid()),
            address_quality,
            near.fabric,
            near.gid_index != far.gid_index,
        )
    }

    fn connect_mode(
        &self,
        wanted: Option<ConnectMode>,
        requirement: ConnectRequirement<'_>,
        problem: Option<&(Certainty, SetupProblem)>,
    ) -> Result<ConnectMode> {
        let fabric = self.near.fabric;
        let port = &self.near.port.name;
        if fabric == Fabric::Ofi {
            return match (wanted, requirement) {
                (Some(ConnectMode::Cm), _) => Err(lacking("ofi does not connect through rdma_cm".into())
                    .with_hint("leave out --connect cm")),
                (_, ConnectRequirement::Direct(what)) => {
                    Err(lacking(format!("{what} needs InfiniBand or RoCE, not {fabric}")))
                }
                _ => Ok(ConnectMode::Direct),
            };
        }
        let wants_direct = match (wanted, requirement) {
            (Some(ConnectMode::Cm), ConnectRequirement::Direct(what)) => {
                return Err(
                    no_route(format!("rdma_cm cannot give {what}")).with_hint("leave out --connect cm")
                );
            }
            (Some(ConnectMode::Direct), ConnectRequirement::CmWherePresent(test))
                if self.near.port.addresses.iter().any(|address| address.has_cm) =>
            {
                return Err(no_route(format!(
                    "{test} tests rdma_cm, so it must use rdma_cm on hosts that have it"
                ))
                .with_hint("leave out --connect direct"));
            }
            (_, ConnectRequirement::Direct(what)) => Some(what),
            (Some(ConnectMode::Direct), _) => Some("--connect direct"),
            _ => None,
        };
        let needs_cm = wanted == Some(ConnectMode::Cm)
            || matches!(requirement, ConnectRequirement::CmWherePresent(_) if self.has_cm());
        if let Some((Certainty::Certain, it)) = problem.filter(|_| needs_cm && wants_direct.is_none()) {
            return Err(no_route(it.cause.clone()).with_hint(&it.remedy));
        }
        match wants_direct {
            Some(what) if fabric == Fabric::Iwarp => {
                Err(lacking(format!("{what} needs InfiniBand or RoCE: iWARP connects only through rdma_cm")))
            }
            Some(_) => Ok(ConnectMode::Direct),
            // The LIDs are known, so these need neither ARP nor the subnet administrator.
            None if fabric == Fabric::Ib && !needs_cm && (self.near.is_only_a_gid() || problem.is_some()) => {
                Ok(ConnectMode::Direct)
            }
            None if self.suits_cm() => Ok(ConnectMode::Cm),
            None if !needs_cm && fabric != Fabric::Iwarp => Ok(ConnectMode::Direct),
            None if self.has_cm() => Err(wrong_roce_mode(port, fabric)),
            None => Err(no_route(format!("rdma_cm cannot use {port} and {}", self.far.port.name)).with_hint(
                "load the rdma_ucm module; on Ethernet, and in a network namespace, both ports also need an IP address",
            )),
        }
    }
}
