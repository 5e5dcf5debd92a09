//! Small SENDs that steer a transfer. A signal is told by its length alone, so it survives both a
//! buffer that many receives share and a NIC that flips bits.

use rbench_transports::{ChainId, ConnectionId, Error, Queue, Request, Result, Span};

use crate::driver::Links;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    /// What was posted before this has landed. Its echo gives the room back.
    Mark,
    /// Counting starts again: for the warm-up, or after a loss.
    Restart,
    /// Counting starts again, for the measured pass.
    Measure,
    Finish,
    /// What this answers was corrupt.
    Damaged,
}

const ALL: [Signal; 5] = [Signal::Mark, Signal::Restart, Signal::Measure, Signal::Finish, Signal::Damaged];

impl Signal {
    /// The tag of a signal's own completion. Tags of receives stay below [`Self::FIRST_REQUEST_TAG`].
    pub const SENT: u32 = Self::FIRST_REQUEST_TAG;
    pub const FIRST_REQUEST_TAG: u32 = 1 << 31;
    /// A receive of this length holds any signal.
    pub const LONGEST: usize = 2 * ALL.len();

    /// Lengths start at one byte, unless that would meet the length of the data.
    pub fn length(self, data_bytes: usize) -> usize {
        1 + self as usize + if data_bytes <= ALL.len() { ALL.len() } else { 0 }
    }

    pub fn request(self, data_bytes: usize) -> Request {
        Request::send(Span::new(Links::BLANK, self.length(data_bytes)))
    }
}

pub(super) struct Signals {
    data_bytes: usize,
    chains: Vec<ChainId>,
}

impl Signals {
    pub fn prepare(queue: &mut impl Queue, data_bytes: usize) -> Result<Self> {
        let chains =
            ALL.iter().map(|signal| queue.prepare(&[signal.request(data_bytes).signalled(Signal::SENT)]));
        Ok(Self { data_bytes, chains: chains.collect::<Result<_>>()? })
    }

    #[inline]
    pub fn post(&self, queue: &mut impl Queue, connection: ConnectionId, signal: Signal) -> Result<()> {
        queue.post(connection, self.chains[signal as usize])
    }

    /// For a message that is not data.
    pub fn read(&self, bytes: u32) -> Result<Signal> {
        ALL.into_iter().find(|signal| signal.length(self.data_bytes) == bytes as usize).ok_or_else(|| {
            Error::fault(
                "receive",
                format!("a message of {bytes} bytes arrived, where {} were sent", self.data_bytes),
            )
            .with_hint(
                "the NIC cut the message short or misreports its length; suspect its driver or firmware",
            )
        })
    }
}

/// The echoes that one link owes. The peer's next signal may arrive before the last echo's own
/// completion does, so their slots in the send queue are counted.
#[derive(Clone, Copy)]
pub(super) struct Echoes {
    owed: u32,
    in_flight: u32,
    signal: Signal,
}

impl Echoes {
    pub const NONE: Self = Self { owed: 0, in_flight: 0, signal: Signal::Mark };
    pub const MOST_IN_FLIGHT: u32 = 4;

    /// Only marks are ever owed several at a time: the peer waits for the echo of any other signal.
    pub fn owe(&mut self, signal: Signal) {
        (self.signal, self.owed) = (signal, self.owed + 1);
    }

    pub fn completed(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub fn pay(&mut self, queue: &mut impl Queue, signals: &Signals, connection: ConnectionId) -> Result<()> {
        while self.owed > 0 && self.in_flight < Self::MOST_IN_FLIGHT {
            signals.post(queue, connection, self.signal)?;
            (self.owed, self.in_flight) = (self.owed - 1, self.in_flight + 1);
        }
        Ok(())
    }

    pub fn is_settled(&self) -> bool {
        self.owed == 0 && self.in_flight == 0
    }
}
