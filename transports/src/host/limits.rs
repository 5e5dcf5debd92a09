//! What this process may use.

use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, capabilities},
};

/// Raises the limits on descriptors and locked memory as far as is allowed without privilege.
pub fn raise() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        // If this fails, the lower limit is reported when a test needs more.
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// How many bytes may be registered; `None` if there is no limit.
pub fn locked_bytes() -> Option<u64> {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt)
}

pub fn descriptors() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

/// A line of `/proc/meminfo`, such as `MemAvailable`, in bytes.
pub fn memory(name: &str) -> Option<u64> {
    let table = std::fs::read_to_string("/proc/meminfo").ok()?;
    let value = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
