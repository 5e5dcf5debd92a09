//! `--verify`: fills what goes out and checks what comes in, for every operation.

use rbench_transports::{Op, Ring, Span};

use super::geometry::Geometry;
use crate::{
    Side,
    driver::Worker,
    measure::{Stamp, Verification, Verifier},
};

pub(super) struct Inspector<'a> {
    geometry: &'a Geometry,
    verifier: Verifier,
    side: Side,
    first_stream: u32,
    epoch: u32,
    /// For each link, what the target of its atomics must hold.
    words: Vec<u64>,
    /// For each link, the turn with which the pass begins. Messages are numbered from there.
    pub first_turns: Vec<u64>,
}

impl<'a> Inspector<'a> {
    pub fn new(worker: &Worker<'_>, geometry: &'a Geometry) -> Self {
        let (verifier, side, first_stream) =
            (worker.verifier(), worker.side, (worker.index * geometry.links) as u32);
        Self {
            geometry,
            verifier,
            side,
            first_stream,
            epoch: 0,
            words: vec![0; geometry.links],
            first_turns: vec![0; geometry.links],
        }
    }

    fn stamp(&self, author: Side, link: usize, turn: u64) -> Stamp {
        let sequence = turn.wrapping_sub(self.first_turns[link]);
        Stamp { author, stream: self.first_stream + link as u32, epoch: self.epoch, sequence }
    }

    /// What a READ fetches never changes, so it belongs to no pass.
    fn source_stamp(&self, author: Side, link: usize, turn: u64) -> Stamp {
        Stamp { epoch: 0, sequence: turn % self.geometry.slots as u64, ..self.stamp(author, link, turn) }
    }

    /// On the target of READs, before they start.
    pub fn fill_sources(&mut self, ring: &Ring) {
        for (link, turn) in (0..self.geometry.links)
            .flat_map(|link| (0..self.geometry.slots as u64).map(move |turn| (link, turn)))
        {
            self.verifier.fill(
                ring,
                self.geometry.incoming(link, turn),
                self.source_stamp(self.side, link, turn),
            );
        }
    }

    /// Sequences start again, with patterns that differ from the last pass's.
    pub fn restart(&mut self) {
        self.epoch += 1;
    }

    /// The warm-up's bytes are not reported as covered, but what was wrong with them is.
    pub fn begin_measuring(&mut self) {
        self.verifier.found.bytes = 0;
    }

    /// Before a request is posted. A fetch's buffer is filled too, so that old data cannot pass for new.
    pub fn fill(&mut self, ring: &Ring, link: usize, turn: u64) {
        self.verifier.fill(ring, self.geometry.outgoing(link, turn), self.stamp(self.side, link, turn));
    }

    /// After a READ or an atomic has completed.
    pub fn check_fetched(&mut self, ring: &Ring, link: usize, turn: u64) {
        let (geometry, op) = (self.geometry, self.geometry.op);
        let buffer = geometry.outgoing(link, turn);
        if op == Op::Read {
            self.verifier.check(
                ring,
                buffer,
                self.source_stamp(self.side.other(), link, turn),
                (op.name(), turn - self.first_turns[link]),
            );
            return;
        }
        let (before, (operand, swap)) = (self.words[link], geometry.operands(turn));
        self.verifier.check_word(ring, buffer.offset, before, self.stamp(self.side, link, turn), op.name());
        self.words[link] = match op {
            Op::FetchAdd => before.wrapping_add(operand),
            _ if before == operand => swap,
            _ => before,
        };
    }

    /// After the peer's request number `turn` has landed: a SEND in the buffer at `received`.
    pub fn check_landed(&mut self, ring: &Ring, link: usize, turn: u64, received: usize) {
        let (geometry, op) = (self.geometry, self.geometry.op);
        let buffer =
            if op == Op::Send { Span::new(received, geometry.size) } else { geometry.incoming(link, turn) };
        let mut stamp = self.stamp(self.side.other(), link, turn);
        if geometry.service.is_lossy() {
            // Any message of this link may be next, so it must say itself which it is.
            let claimed = self.verifier.identify(ring, buffer.offset);
            stamp = if (claimed.author, claimed.stream) == (stamp.author, stamp.stream) {
                claimed
            } else {
                stamp
            };
        }
        self.verifier.check(ring, buffer, stamp, (op.name(), stamp.sequence));
        if geometry.service.is_lossy() {
            ring.write(buffer.offset, &[0; 8]);
        }
    }

    pub fn into_verification(self) -> Option<Verification> {
        self.geometry.verify.then_some(self.verifier.found)
    }
}
