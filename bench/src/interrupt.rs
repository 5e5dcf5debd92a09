//! Asks runs and servers to stop.

use std::{
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rbench_transports::{Bell, Result};

/// Clones share one state.
#[derive(Clone, Debug)]
pub struct Interrupt {
    is_raised: Arc<AtomicBool>,
    bell: Bell,
}

impl Interrupt {
    pub fn new() -> Result<Self> {
        Ok(Self { is_raised: Arc::default(), bell: Bell::new()? })
    }

    pub fn raise(&self) {
        self.is_raised.store(true, Ordering::Relaxed);
        self.bell.ring();
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::Relaxed)
    }

    /// Wakes the sleeper without raising anything.
    pub(crate) fn nudge(&self) {
        self.bell.ring();
    }

    /// Sleeps until `file` is readable, this is raised or `patience` ends, and says whether it is
    /// readable. Only one thread may sleep here.
    pub(crate) fn sleep_on(&self, file: BorrowedFd<'_>, patience: Duration) -> bool {
        self.bell.sleep_with([Some(file)], patience)[0]
    }
}
