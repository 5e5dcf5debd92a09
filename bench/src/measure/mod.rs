//! Keeping count while measuring. Everything that a loop calls here is allocated beforehand.

mod distribution;
mod meter;
mod pacer;
mod pattern;
mod tally;
mod timeline;

pub(crate) use self::{
    distribution::{Distribution, Recorder},
    meter::{Budget, LogReader, Meter},
    pacer::{Closed, Open, Pace},
    pattern::{Stamp, Verification, Verifier},
    tally::{Label, Tally, ThreadTally},
    timeline::{Bin, Timeline},
};
