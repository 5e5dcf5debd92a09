//! The handshakes of direct connections, as letters that someone else carries between the hosts.

use std::{
    collections::HashMap,
    net::Ipv6Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
};

use serde::{Deserialize, Serialize};

use crate::{Bell, Service};

/// The mailbox of the listener. Queues get the numbers above it.
pub(super) const LISTENER: u32 = 0;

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
    open: HashMap<u32, (mpsc::Sender<Letter>, Bell)>,
    last_number: u32,
}

impl PostOffice {
    /// `carrier` gets each outgoing letter to the peer's [`deliver`](Self::deliver), in order.
    pub fn new(carrier: impl Fn(Letter) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { carrier: Box::new(carrier), boxes: Mutex::default() })
    }

    pub fn deliver(&self, letter: Letter) {
        let mailbox = self.boxes().open.get(&letter.to.mailbox).cloned();
        match mailbox {
            Some((slot, bell)) => {
                // A mailbox that has just closed needs no more letters.
                let _ = slot.send(letter);
                bell.ring();
            }
            None if matches!(letter.body, Body::Request(..)) => {
                self.send(letter.to, letter.from, Body::Reject(Vec::new()));
            }
            None => {}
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
    pub letters: mpsc::Receiver<Letter>,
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
        let (slot, letters) = mpsc::channel();
        boxes.open.insert(number, (slot, bell));
        Self { number, office: Arc::clone(office), letters }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.office.boxes().open.remove(&self.number);
    }
}
