//! Keeps a worker's receives posted.

use rbench_transports::{Completion, Queue, Receive, ReceivesId, Result};

use super::geometry::{Geometry, Part};
use crate::driver::Links;

pub(super) struct Inbox {
    /// By tag: the chain, and the offset of its first buffer.
    chains: Vec<(ReceivesId, usize)>,
    per_chain: u32,
    /// By the connection's index: how many have completed since a chain was last posted.
    used: Vec<u32>,
}

impl Inbox {
    pub fn open(queue: &mut impl Queue, geometry: &Geometry, part: Part, links: &Links) -> Result<Self> {
        let (posted, per_chain) = geometry.receives(part);
        let mut inbox = Self {
            chains: Vec::new(),
            per_chain: per_chain as u32,
            used: vec![0; links.each_connection().count()],
        };
        let takes_data = geometry.receives_data(part);
        let signals = inbox.prepare(queue, (0..per_chain).map(|_| Receive::new(Links::DUMP, 0)))?;
        let distinct = geometry.incoming_slots().min(posted).div_ceil(per_chain);
        let mut own = signals..signals + 1;
        for (number, link) in links.all.iter().enumerate() {
            if takes_data && (number == 0 || !geometry.links_share_slots()) {
                own = inbox.chains.len()..inbox.chains.len() + distinct;
                for first in (0..distinct).map(|chain| (chain * per_chain) as u64) {
                    let receive = |turn| Receive {
                        local: geometry.receive_buffer(number, turn),
                        segments: geometry.receive_segments,
                        tag: 0,
                    };
                    inbox.prepare(queue, (first..first + per_chain as u64).map(receive))?;
                }
            }
            for tag in own.clone().cycle().take(posted / per_chain) {
                queue.post_receives(link.data, inbox.chains[tag].0)?;
                if link.signals != link.data {
                    queue.post_receives(link.signals, inbox.chains[signals].0)?;
                }
            }
        }
        Ok(inbox)
    }

    /// Returns the new chain's tag.
    fn prepare(&mut self, queue: &mut impl Queue, receives: impl Iterator<Item = Receive>) -> Result<usize> {
        let tag = self.chains.len();
        let receives: Vec<_> = receives.map(|receive| Receive { tag: tag as u32, ..receive }).collect();
        self.chains.push((queue.prepare_receives(&receives)?, receives[0].local.offset));
        Ok(tag)
    }

    /// Where the message of a receive lies. It is exact for checked data, whose chains have one buffer.
    #[inline]
    pub fn offset(&self, completion: &Completion) -> usize {
        self.chains[completion.tag as usize].1
    }

    /// Call it for every good receive, once its buffer may be used again.
    #[inline]
    pub fn consume(&mut self, queue: &mut impl Queue, completion: &Completion) -> Result<()> {
        let used = &mut self.used[completion.connection.index()];
        *used += 1;
        if *used < self.per_chain {
            return Ok(());
        }
        *used = 0;
        queue.post_receives(completion.connection, self.chains[completion.tag as usize].0)
    }
}
