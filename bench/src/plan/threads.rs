//! Chooses the threads of a verified stream, whose receiver reads every byte.

use rbench_transports::host::{Inventory, PortName};

use super::{Amount, Plan, Test};

/// One core reads a little more than this from memory that a NIC has just written.
const GBIT_FOR_EACH_THREAD: f64 = 80.0;
const MOST_THREADS: f64 = 16.0;
/// More than a thread's rings take, unless its messages are very large.
const LOCKED_FOR_EACH_THREAD: u64 = 256 << 20;

impl Plan {
    /// `ends` are the client's port and the server's, each with its host. Both sides come to the same number.
    pub(crate) fn choose_threads(&mut self, ends: Option<[(&Inventory, &PortName); 2]>) {
        let Test::Bandwidth(transfer) = &mut self.test else { return };
        let is_open = std::mem::take(&mut transfer.stream.chooses_threads);
        let Some(ends) = ends.filter(|_| is_open) else { return };
        let [(client, _), (server, _)] = ends;
        // Workers that share a core would only slow each other, and all ports may be tested at once.
        let workers =
            (1 + usize::from(transfer.bidirectional)) * (1 + usize::from(client.is_same_machine(server)));
        let of_host = |(host, name): (&Inventory, &PortName)| {
            let port = host.port(name).filter(|port| !port.is_software);
            let needed = port.map_or(0.0, |port| host.total_rate_gbit(port) / GBIT_FOR_EACH_THREAD).ceil();
            let can_lock = host.locked_bytes.map_or(u64::MAX, |bytes| bytes / LOCKED_FOR_EACH_THREAD);
            (needed.min(MOST_THREADS) as usize)
                .min(can_lock as usize)
                .min(host.max_threads.map_or(usize::MAX, |most| most as usize / workers))
                .min(host.cores / workers / host.usable_ports().len().max(1))
        };
        let for_the_count = match transfer.amount {
            Amount::Count(count) => (count / (workers as u64 * u64::from(transfer.qps))) as usize,
            Amount::Seconds(_) => usize::MAX,
        };
        self.threads = ends.map(of_host).into_iter().fold(for_the_count, usize::min).max(1) as u32;
    }
}
