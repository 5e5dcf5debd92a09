//! Questions to the kernel over netlink: about RDMA devices, and about IP routes.

use std::{io, net::Ipv4Addr, time::Duration};

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkBuffer, NlasIterator,
};
use socket2::{Domain, Socket, Type};

const HEADER_BYTES: usize = 16;
/// The `nldev` client, in the upper bits of a message's type.
const NLDEV: u16 = 5 << 10;
const LIST_DEVICES: u16 = 1;
pub const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
/// An IPv6 gateway of an IPv4 route.
const RTA_VIA: u16 = 18;

/// A run of attributes.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The values of all attributes of one kind.
    pub fn all(self, kind: u16) -> impl Iterator<Item = &'a [u8]> {
        let valid = NlasIterator::new(self.0).map_while(Result::ok);
        valid.filter(move |attribute| attribute.kind() == kind).map(|attribute| {
            let length = attribute.length().into();
            &attribute.into_inner()[4..length]
        })
    }

    pub fn bytes(self, kind: u16) -> Option<&'a [u8]> {
        self.all(kind).next()
    }

    /// An integer of any width.
    pub fn number(self, kind: u16) -> Option<u64> {
        let bytes = self.bytes(kind)?;
        (bytes.try_into().map(u64::from_ne_bytes).ok())
            .or(bytes.try_into().map(|word| u32::from_ne_bytes(word).into()).ok())
            .or(bytes.first().map(|byte| (*byte).into()))
    }

    pub fn text(self, kind: u16) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes(kind)?).trim_end_matches('\0').to_owned())
    }
}

pub struct NextHop {
    pub interface: u32,
    pub is_gateway: bool,
}

/// As `ip route get TO from FROM oif INTERFACE`, where interface 0 is any.
pub fn next_hop(from: Ipv4Addr, to: Ipv4Addr, interface: u32) -> Option<NextHop> {
    // A `struct rtmsg`: the family, and the bits of the two addresses.
    let preamble = [libc::AF_INET as u8, 32, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let [from, to] = [from, to].map(|ip| u32::from_ne_bytes(ip.octets()));
    let question = [(libc::RTA_SRC, from), (libc::RTA_DST, to), (libc::RTA_OIF, interface)];
    let mut hop = None;
    let read = |route: Attributes<'_>| {
        let is_gateway = [libc::RTA_GATEWAY, RTA_VIA].iter().any(|kind| route.bytes(*kind).is_some());
        hop =
            route.number(libc::RTA_OIF).map(|interface| NextHop { interface: interface as u32, is_gateway });
    };
    Netlink::of(libc::NETLINK_ROUTE)
        .ok()?
        .ask(libc::RTM_GETROUTE, NLM_F_ACK, &preamble, &question, read)
        .ok()?;
    hop
}

pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Self::of(libc::NETLINK_RDMA)
    }

    fn of(protocol: i32) -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(protocol.into()))?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Self(socket))
    }

    /// The index and name of each device.
    pub fn devices(&self) -> io::Result<Vec<(u32, String)>> {
        let mut devices = Vec::new();
        self.dump(LIST_DEVICES, &[], |device| {
            devices
                .extend(device.number(DEVICE_INDEX).map(|index| index as u32).zip(device.text(DEVICE_NAME)));
        })?;
        Ok(devices)
    }

    /// Asks for a list. Calls `visit` with the attributes of each message of the answer.
    pub fn dump(
        &self,
        command: u16,
        attributes: &[(u16, u32)],
        visit: impl FnMut(Attributes<'_>),
    ) -> io::Result<()> {
        self.ask(NLDEV + command, NLM_F_DUMP, &[], attributes, visit)
    }

    /// Asks about one object.
    pub fn get(
        &self,
        command: u16,
        attributes: &[(u16, u32)],
        visit: impl FnMut(Attributes<'_>),
    ) -> io::Result<()> {
        self.ask(NLDEV + command, NLM_F_ACK, &[], attributes, visit)
    }

    /// The attributes follow `preamble` in the question, and as many bytes in each answer.
    fn ask(
        &self,
        kind: u16,
        flags: u16,
        preamble: &[u8],
        attributes: &[(u16, u32)],
        mut visit: impl FnMut(Attributes<'_>),
    ) -> io::Result<()> {
        let mut request = [&[0; HEADER_BYTES], preamble].concat();
        for (kind, value) in attributes {
            request.extend([8u16, *kind].into_iter().flat_map(u16::to_ne_bytes).chain(value.to_ne_bytes()));
        }
        let length = request.len() as u32;
        let mut header = NetlinkBuffer::new(&mut request);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(NLM_F_REQUEST | flags);
        self.0.send(&request)?;
        let mut datagram = vec![0; 64 << 10];
        loop {
            let received = io::Read::read(&mut &self.0, &mut datagram)?;
            let mut rest = &datagram[..received];
            while !rest.is_empty() {
                let message = NetlinkBuffer::new_checked(rest).map_err(io::Error::other)?;
                if matches!(message.message_type(), NLMSG_DONE | NLMSG_ERROR) {
                    let status =
                        message.payload().first_chunk().map_or(0, |status| i32::from_ne_bytes(*status));
                    return crate::error::check_status(status);
                }
                visit(Attributes(message.payload().get(preamble.len()..).unwrap_or_default()));
                rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}
