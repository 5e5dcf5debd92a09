//! The doctor, on hosts with faults and on hosts that only look as if they had one.

use crate::{Hosts, support::*};

#[test]
#[ignore = "needs namespaces"]
fn a_link_or_a_slot_below_the_cards_best_fails() {
    for (settings, name, words) in [
        (
            "MODEL=mlx5-ib SLOT=4x16",
            "pcie",
            "PCIe 4.0 x16 carries about 230 Gbit/s, less than the link's 400",
        ),
        ("MODEL=mlx5-ib UPLINK=5x8", "pcie", "PCIe 5.0 x8 above the switch"),
        ("HOST=container TRAINED=5x8", "pcie", "PCIe 5.0 x8 carries"),
        ("HOST=dgx-ib SLOT=mlx5_1:4x16", "pcie", "less than the 300 of the 2 ports that share it"),
        ("MODEL=mlx5-ib RATE=EDR", "link_rate", "a ConnectX-7 can do 200 or more"),
        ("MODEL=mlx5-ib RATE=NDR-1X", "link_rate", "only one of its lanes"),
        ("HOST=dgx-ib RATE=mlx5_4:HDR", "link_rate", "7 ports of the same model of card run at 400"),
        ("HOST=dgx-flat RATE=mlx5_4:100", "link_rate", "7 ports of the same model of card run at 400"),
    ] {
        assert_contains(check(&Hosts::pair(settings).report("doctor", 1), name, "fail"), words);
    }
}

/// Such a link lowers the ceiling, so a threshold on the link's rate would pass.
#[test]
#[ignore = "needs namespaces"]
fn a_degraded_link_fails_a_suite_on_the_server_too_and_a_mesh_on_any_host() {
    for (settings, name) in [
        ("MODEL=mlx5-roce 1:TRAINED=1x2", "pcie"),
        ("MODEL=mlx5-ib 1:RATE=SDR-1X", "link_rate"),
        ("HOST=bond 1:BOND_DOWN=1", "bond"),
    ] {
        let hosts = Hosts::pair(settings);
        let mesh = hosts.mesh("", 1);
        assert_eq!(
            (each(&mesh["suspects"], "kind"), &mesh["bad_hosts"][0]),
            (vec!["nic".into()], &"node1".into())
        );
        let suite = hosts.report("qualify node1 --profile ping.toml", 1);
        check(&suite["diagnoses"][0], name, "fail");
        assert_contains(warning(&suite, "degraded_link"), "on the server");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_rate_that_is_intended_can_be_accepted() {
    let hosts = Hosts::pair("MODEL=mlx5-ib RATE=EDR");
    hosts.mesh("--accept-rate 100", 0);
    hosts.report("qualify node1 --profile ping.toml --accept-rate 100Gbit/s", 0);
    hosts.report("doctor --accept-rate 100", 0);
    hosts.report("doctor --accept-rate 200", 1);
}

#[test]
#[ignore = "needs namespaces"]
fn a_card_at_its_best_only_warns_of_a_slow_pcie_link() {
    let doctor = Hosts::pair("MODEL=mlx5-ib CARD=4x16").report("doctor", 0);
    assert!(each(&doctor["warnings"], "hint").iter().any(|hint| hint.contains("the card can do no better")));
}

#[test]
#[ignore = "needs namespaces"]
fn devices_that_are_not_for_this_user_fail_no_host() {
    let container = Hosts::pair("HOST=container").report("doctor", 0);
    assert_contains(check(&container, "providers", "pass"), "no node for mlx5_0, mlx5_1");
    let hosts = Hosts::pair("MODEL=mlx5-roce SMI=1 REPRESENTOR=1");
    assert_contains(check(&hosts.report("doctor", 0), "gids", "skip"), "representor");
    hosts.run("ping node1 -d mlx5_rep0").expect(3, "cannot use mlx5_rep0:1: it has no GID table");
    hosts.run("devices").expect(0, "smi0  cannot be used: it has no uverbs node");
}

#[test]
#[ignore = "needs namespaces"]
fn a_host_with_no_usable_device_fails() {
    assert_contains(
        check(&Hosts::pair("MODEL=mlx5-ib NO_NODE=rail0").report("doctor", 1), "providers", "fail"),
        "no node for mlx5_0",
    );
    assert_contains(
        check(&Hosts::pair("MODEL=mlx5-roce NO_GIDS=rail0").report("doctor", 1), "gids", "fail"),
        "RoCE is off",
    );
}
