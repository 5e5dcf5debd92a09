//! Which two ports a single test takes.

use crate::{Hosts, support::*};

const DGXS: [&str; 4] = ["HOST=dgx-ib", "HOST=dgx-subnets", "HOST=dgx-flat", "HOST=dgx-routed"];

fn reason(report: &serde_json::Value) -> &str {
    report["pairing"]["reason"].as_str().unwrap()
}

/// With a spine, any rail would answer.
#[test]
#[ignore = "needs namespaces"]
fn a_named_rail_gets_the_same_rail_however_the_host_is_addressed() {
    for host in DGXS {
        let hosts = Hosts::pair(&format!("{host} SPINE=1"));
        for flag in ["-d", "--server-device"] {
            let ping = hosts.report(&format!("ping node1 {flag} mlx5_9"), 0);
            assert_eq!(devices(&ping), ["mlx5_9", "mlx5_9"], "{host}");
            assert_contains(
                reason(&ping),
                if host == "HOST=dgx-subnets" { "in its subnet" } else { "same name; a ping got through" },
            );
            assert!(!has_warning(&ping, "untested_ports") && !has_warning(&ping, "other_partner"));
        }
    }
}

#[test]
#[ignore = "needs namespaces"]
fn with_nothing_named_a_rail_is_tested_and_the_other_ports_are_named() {
    for host in DGXS {
        let hosts = Hosts::pair(host);
        for test in ["ping", "churn --conns 2"] {
            let run = hosts.report(&format!("{test} node1"), 0);
            assert_eq!(devices(&run), ["mlx5_0", "mlx5_0"], "{host}");
            assert_contains(warning(&run, "untested_ports"), "mlx5_10:1, mlx5_11:1 at 400 Gbit/s");
        }
    }
    Hosts::pair("HOST=dgx-ib")
        .run("ping node1")
        .expect(0, "from mlx5_0:1 to mlx5_0:1: the client's mlx5_0:1 has the fastest rate");
    assert!(!has_warning(&Hosts::pair("MODEL=mlx5-ib").report("ping node1", 0), "untested_ports"));
}

#[test]
#[ignore = "needs namespaces"]
fn a_typed_address_chooses_its_port_and_a_slow_one_is_warned_of() {
    let hosts = Hosts::pair("HOST=dgx-flat SPINE=1");
    let management = hosts.report("ping 172.16.0.1", 0);
    assert_eq!(devices(&management), ["mlx5_2", "mlx5_2"]);
    assert_contains(warning(&management, "untested_ports"), "at 400 Gbit/s (faster than the tested port)");
    assert_eq!(devices(&hosts.report("ping 10.0.3.1", 0)), ["mlx5_5", "mlx5_5"]);
    assert_eq!(devices(&hosts.report("ping 10.0.3.1 -d mlx5_9", 0)), ["mlx5_9", "mlx5_9"]);
}

#[test]
#[ignore = "needs namespaces"]
fn a_plain_mesh_tests_a_rail_and_names_the_others() {
    let mesh = Hosts::new(3, "HOST=dgx-routed").mesh("", 0);
    assert_eq!(each(&mesh["agents"], "paths"), ["[roce-v2 on mlx5_0:1]"; 3]);
    assert_contains(warning(&mesh, "untested_ports"), "mlx5_3:1");
}

#[test]
#[ignore = "needs namespaces"]
fn containers_pair_in_pci_order_and_use_their_own_gids() {
    let hosts = Hosts::pair("HOST=container SPINE=1");
    for (own, partner, gid) in
        [("mlx5_23", "mlx5_10", "::ffff:10.0.2.0"), ("mlx5_21", "mlx5_12", "::ffff:10.1.2.0")]
    {
        let ping = hosts.report(&format!("ping node1 -d {own}"), 0);
        assert_eq!((devices(&ping), &ping["client"]["gid"]), ([own, partner], &gid.into()));
    }
    hosts.run("ping node1 -d mlx5_23 --gid-index 3").expect(3, "no GID at index 3");
}

#[test]
#[ignore = "needs namespaces"]
fn a_guess_that_does_not_answer_gives_way_and_is_reported() {
    let hosts = Hosts::pair("HOST=dgx-ib 1:SWAP=mlx5_0,mlx5_3");
    let ping = hosts.report("ping node1 -d mlx5_3", 0);
    assert_eq!(devices(&ping), ["mlx5_3", "mlx5_0"]);
    assert_contains(warning(&ping, "other_partner"), "did not test the server's mlx5_3:1 (a ping failed");
    hosts.report("ping node1 -d mlx5_3 --server-device mlx5_3", 1);
}

/// The test itself does no READ, and verifies nothing.
#[test]
#[ignore = "needs namespaces"]
fn a_fault_that_only_the_ping_of_a_guess_has_seen_fails_the_run() {
    let hosts = Hosts::pair("HOST=dgx-ib WHEN=op=read CORRUPT_EVERY=1");
    let run = hosts.report("latency node1 -n 100 -d mlx5_3 -o run.json", 1);
    assert_contains(check(&run, "pairing_ping", "fail"), "from mlx5_3:1 to mlx5_3:1, data_intact: ");
    hosts.scratch.run("rbench report run.json --max-p50 1s").expect(1, "pairing_ping");
    hosts.report("latency node1 -n 100 -d mlx5_3 --server-device mlx5_3", 0);
}

#[test]
#[ignore = "needs namespaces"]
fn a_rail_that_is_down_on_the_server_is_named() {
    let joined = Hosts::pair("HOST=dgx-flat SPINE=1 1:DOWN=mlx5_3");
    joined.run("ping node1 -d mlx5_3").expect(3, "the server's mlx5_3:1 (it is down)");
    joined.report("ping node1 -d mlx5_3 --server-device mlx5_4", 0);
    Hosts::pair("HOST=dgx-ib SPINE=1 2:MISSING=mlx5_3")
        .run("ping node1 --server-device mlx5_3")
        .expect(3, "the client's mlx5_3:1 (it is absent)");
    let unnamed = Hosts::pair("HOST=dgx-ib 1:DOWN=mlx5_0").report("ping node1", 0);
    assert_eq!(devices(&unnamed), ["mlx5_3", "mlx5_3"]);
    assert_contains(warning(&unnamed, "degraded_link"), "on the server, rail mlx5_0:1 cannot be used");
}

#[test]
#[ignore = "needs namespaces"]
fn proving_a_guess_does_not_use_up_a_server_that_serves_once() {
    let hosts = Hosts::pair("HOST=dgx-ib");
    let line = "on 1 rbench server --once --max-clients 1 2>server.log & on 2 rbench latency node1 -n 10 -d mlx5_4 && wait";
    hosts.shell(line).expect(0, "a ping got through");
    let log = hosts.scratch.read("server.log");
    assert!(
        log.contains("latency over ib: PASS") && !log.contains("ping") && !log.contains("refused"),
        "{log}"
    );
}

#[test]
#[ignore = "needs namespaces"]
fn two_routed_rails_of_one_host_talk_through_the_gateway() {
    Hosts::new(1, "HOST=dgx-routed SPINE=1")
        .shell("on 1 rbench ping -d mlx5_0 --server-device mlx5_3 --timeout 2")
        .expect(0, "::ffff:10.0.1.0");
}
