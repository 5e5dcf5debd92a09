//! The handshakes of direct connections, as letters that someone else carries between the hosts.

use std::{
    collections::{HashMap, VecDeque},
    net::Ipv6Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use serde::{Deserialize, Serialize};

use crate::{Bell, Service};

/// The mailbox of the listener. Queues get the numbers above it.
pub(super) const LISTENER: u32 = 0;
/// Bounds on what a peer can make this host keep. A worker has at most this many connections to hear of.
const MOST_UNREAD: usize = 1 << 17;
const LONGEST_DATA: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    pub(super) from: Party,
    pub(super) to: Party,
    pub(super) body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Party {
    pub mailbox: u32,
    pub connection: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Body {
    Request(QpAddress, Vec<u8>),
    Accept(QpAddress, Vec<u8>),
    Reject(Vec<u8>),
    Disconnect,
}

/// All that a peer needs in order to reach a QP.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct QpAddress {
    pub service: Service,
    pub number: u32,
    pub first_sequence: u32,
    pub lid: u16,
    pub gid: Ipv6Addr,
    pub mtu: u32,
    pub read_depth: u8,
}

/// One host's end of the exchange of [`Letter`]s with one peer.
pub struct PostOffice {
    carrier: Box<dyn Fn(Letter) + Send + Sync>,
    boxes: Mutex<Boxes>,
}

#[derive(Default)]
struct Boxes {
    open: HashMap<u32, (VecDeque<Letter>, Bell)>,
    last_number: u32,
}

impl PostOffice {
    /// `carrier` gets each outgoing letter to the peer's [`deliver`](Self::deliver), in order.
    pub fn new(carrier: impl Fn(Letter) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { carrier: Box::new(carrier), boxes: Mutex::default() })
    }

    pub fn deliver(&self, letter: Letter) {
        let mut boxes = self.boxes();
        match (boxes.open.get_mut(&letter.to.mailbox), &letter.body) {
            (_, Body::Request(_, data) | Body::Accept(_, data) | Body::Reject(data))
                if data.len() > LONGEST_DATA => {}
            (Some((letters, bell)), _) if letters.len() < MOST_UNREAD => {
                letters.push_back(letter);
                bell.ring();
            }
            (_, Body::Request(..)) => {
                drop(boxes);
                self.send(letter.to, letter.from, Body::Reject(Vec::new()));
            }
            _ => {}
        }
    }

    pub(super) fn send(&self, from: Party, to: Party, body: Body) {
        (self.carrier)(Letter { from, to, body });
    }

    fn boxes(&self) -> MutexGuard<'_, Boxes> {
        self.boxes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Mailbox {
    pub number: u32,
    pub office: Arc<PostOffice>,
}

impl Mailbox {
    pub fn for_queue(office: &Arc<PostOffice>, bell: Bell) -> Self {
        let mut boxes = office.boxes();
        boxes.last_number += 1;
        let number = boxes.last_number;
        Self::open(office, number, &mut boxes, bell)
    }

    /// `None` while there is another listener.
    pub fn for_listener(office: &Arc<PostOffice>, bell: Bell) -> Option<Self> {
        let mut boxes = office.boxes();
        (!boxes.open.contains_key(&LISTENER)).then(|| Self::open(office, LISTENER, &mut boxes, bell))
    }

    fn open(office: &Arc<PostOffice>, number: u32, boxes: &mut Boxes, bell: Bell) -> Self {
        boxes.open.insert(number, (VecDeque::new(), bell));
        Self { number, office: Arc::clone(office) }
    }

    pub fn take(&self) -> Option<Letter> {
        self.office.boxes().open.get_mut(&self.number)?.0.pop_front()
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.office.boxes().open.remove(&self.number);
    }
}
