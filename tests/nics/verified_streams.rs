//! Streams with `--verify`, whose source is written once.

use crate::{Hosts, support::*};

/// The periods are those of the buffers, and of the patterns, at which old data could pass for new.
#[test]
#[ignore = "needs namespaces"]
fn every_message_that_is_dropped_leaves_stale_data_that_shows() {
    for (op, period) in
        ["write", "write-imm", "send", "read"].into_iter().flat_map(|op| [(op, 32), (op, 96), (op, 101)])
    {
        let hosts = Hosts::pair(&format!("2:DROP_EVERY={period} 2:WHEN=length=4097"));
        let run = hosts
            .report(&format!("bandwidth node1 --op {op} -s 4097 --depth 32 -n 960 --warmup 0 --verify"), 1);
        assert_eq!(run["points"][0]["corrupt_operations"], 960 / period, "{op}, every {period}");
        if period > 32 {
            assert_contains(check(&run, "data_intact", "fail"), "stale, from an earlier message");
        }
    }
}

#[test]
#[ignore = "needs namespaces"]
fn the_threads_are_enough_for_the_link_unless_they_are_given() {
    let threads = |settings: &str, flags: &str| {
        let run = Hosts::pair(settings).report(&format!("bandwidth node1 -n 1000 {flags}"), 0);
        run["plan"]["threads"].as_u64().unwrap() as usize
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(threads("ALL_CORES=1", "--verify"), cores.min(5));
    assert_eq!(threads("ALL_CORES=1", "--verify --threads 1"), 1);
    assert_eq!(threads("ALL_CORES=1", ""), 1);
    assert_eq!(threads("ALL_CORES=1 MODEL=mlx5-roce RATE=25", "--verify"), 1);
    for server in [
        "rbench server --max-threads 1",
        "prlimit --memlock=3300000 setpriv --bounding-set -ipc_lock rbench server",
    ] {
        let line = format!("on 1 {server} 2>log & on 2 rbench bandwidth node1 -n 1000 --verify --json");
        assert_eq!(Hosts::pair("ALL_CORES=1").shell(&line).report(0)["plan"]["threads"], 1);
    }
}
