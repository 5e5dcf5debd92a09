//! The rbench program, on a host without RDMA hardware: over shm and tcp, and on the mock NIC.

mod commands;
mod faults;
mod mock;
mod server;
#[path = "../support/mod.rs"]
mod support;
