//! The one frame that each side sends to open a connection.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{BorrowedFd, OwnedFd},
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use socket2::Socket;

/// Its kind, the length of its private data, and that data, padded.
const FRAME_BYTES: usize = 256;
const FILE_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Request = 0xC1,
    Accept = 0xC2,
    Reject = 0xC3,
}

/// The frame is far smaller than the buffer of a new socket, so it goes out whole or not at all.
pub(super) fn send(socket: &Socket, kind: Kind, data: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut frame = [0; FRAME_BYTES];
    frame[..2].copy_from_slice(&[kind as u8, data.len() as u8]);
    frame[2..2 + data.len()].copy_from_slice(data);
    let mut space = [MaybeUninit::uninit(); FILE_SPACE];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        ancillary.push(SendAncillaryMessage::ScmRights(files));
    }
    sendmsg(socket, &[IoSlice::new(&frame)], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// The peer's frame, as far as it has arrived.
pub(super) struct Arrival {
    frame: [u8; FRAME_BYTES],
    filled: usize,
    pub files: Vec<OwnedFd>,
}

impl Arrival {
    pub fn new() -> Self {
        Self { frame: [0; FRAME_BYTES], filled: 0, files: Vec::new() }
    }

    /// Reads what is there, and says whether the frame is complete.
    pub fn read(&mut self, socket: &Socket) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); FILE_SPACE];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let rest = IoSliceMut::new(&mut self.frame[self.filled..]);
        match recvmsg(socket, &mut [rest], &mut ancillary, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) if received.bytes == 0 => return Err(io::ErrorKind::ConnectionReset.into()),
            Ok(received) => self.filled += received.bytes,
            Err(rustix::io::Errno::AGAIN) => {}
            Err(errno) => return Err(errno.into()),
        }
        for message in ancillary.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                self.files = files.collect();
            }
        }
        Ok(self.filled == FRAME_BYTES)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.frame[0] == kind as u8
    }

    pub fn data(&self) -> &[u8] {
        let room = &self.frame[2..];
        &room[..room.len().min(self.frame[1].into())]
    }
}
