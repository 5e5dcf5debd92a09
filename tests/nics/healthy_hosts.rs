//! Good hardware that is easy to blame: today's GPU hosts, bonds, busy ports and old processors.

use serde_json::json;

use crate::{Hosts, pairs, support::*};

const SHORT: &str = "bandwidth node1 -s 256K -n 40 --warmup 0";

#[test]
#[ignore = "needs namespaces"]
fn the_ports_that_manage_nvswitches_are_left_out_and_no_accepted_rate_hides_a_slow_rail() {
    let unknown_board = "on 2 sh -c 'echo X | tee /sys/class/infiniband/mlx5_[0-3]/board_id' >/dev/null;";
    for (settings, before) in [("NOT_ROOT=1", ""), ("", unknown_board)] {
        let hosts = Hosts::pair(&format!("HOST=hgx-b200 {settings}"));
        let doctor = hosts.shell(&format!("{before} on 2 rbench doctor")).expect(0, "").stdout.clone();
        assert_contains(&doctor, "manages the host's own NVSwitches");
    }
    let hosts = Hosts::pair("HOST=hgx-b200");
    hosts.report("check", 0);
    assert_eq!(hosts.mesh("--all-ports", 0)["standards"].as_array().unwrap().len(), 8);
    for rate in ["HDR", "HDR-2X"] {
        let slow = Hosts::pair(&format!("HOST=hgx-b200 RATE=rail2:{rate}"));
        assert_contains(
            check(&slow.report("doctor --accept-rate 100", 1), "link_rate", "fail"),
            "7 ports of the same model",
        );
    }
    let two = |rate| Hosts::pair(&format!("HOST=hgx-b200 RATE=rail1:{rate},rail2:{rate}"));
    check(&two("EDR").report("doctor --accept-rate 100", 1), "link_rate", "fail");
    two("HDR").report("doctor --accept-rate 200", 0);
}

#[test]
#[ignore = "needs namespaces"]
fn a_connectx_8_on_grace_is_healthy_and_reaches_its_gpu_by_data_direct() {
    let hosts = Hosts::pair("HOST=grace GPUS=cuda PACE=1");
    hosts.report("doctor node1", 0);
    hosts.report("check", 0);
    let direct = hosts.report(&format!("{SHORT} -d mlx5_1 --memory cuda --verify"), 0);
    let memory = &direct["client"]["memory"];
    assert_eq!((&memory["registration"], &memory["index"]), (&json!("data_direct"), &json!(1)), "{memory:#}");
    assert_contains(direct["client"]["ceiling"]["limited_by"].as_str().unwrap(), "XDR");
    assert_contains(
        hosts.report(SHORT, 0)["client"]["ceiling"]["limited_by"].as_str().unwrap(),
        "PCIe 5.0 x16",
    );
    check(&Hosts::pair("HOST=grace UPLINK=rail0:5x8").report("doctor", 1), "pcie", "fail");
    Hosts::pair("GPUS=cuda UPLINK=4x16").report("doctor", 0);
    for slow in ["HOST=dgx-ib UPLINK=rail2:4x16", "UPLINK=3x16"] {
        check(&Hosts::pair(&format!("GPUS=cuda {slow}")).report("doctor", 1), "pcie", "fail");
    }

    let tool = "rbench ib_write_bw -n 200 --use_cuda=0 --use_cuda_dmabuf --use_data_direct --report-min-bw=50 --report_gbits";
    let line = format!("on 1 {tool} >/dev/null & on 2 {tool} node1");
    let output = hosts.shell(&line).expect(0, "BW min[Gb/sec]").stdout.clone();
    let row = output.lines().find(|line| line.trim_start().starts_with("65536")).unwrap();
    let row = Vec::from_iter(row.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
    assert!(0.0 < row[5] && row[5] <= row[3], "{row:?}");
    Hosts::pair("GPUS=cuda").shell(&line).expect(3, "Data Direct needs a ConnectX-8");
}

#[test]
#[ignore = "needs namespaces"]
fn the_line_rate_of_gpu_memory_leaves_out_the_uplink_that_the_data_does_not_cross() {
    let hosts = Hosts::pair("GPUS=cuda UPLINK=4x16 PACE=1");
    for (memory, limit) in [("host", "PCIe 4.0 x16 above the switch"), ("cuda", "NDR")] {
        let run = hosts.report(&format!("{SHORT} --memory {memory}"), 0);
        assert_contains(run["client"]["ceiling"]["limited_by"].as_str().unwrap(), limit);
    }
}

#[test]
#[ignore = "needs namespaces"]
fn the_flows_of_a_bond_are_spread_on_purpose_and_each_member_is_proven() {
    let stream = "bandwidth node1 -s 64K -n 1600 --warmup 0 --qps 16";
    // Each run has other QP numbers, from which the hash would else follow.
    for settings in ["", "NO_LAG_PORT=1"] {
        let hosts = Hosts::pair(&format!("HOST=bond RATE=5 PACE=1 {settings}"));
        let ended = hosts.run(&format!(
            "{stream} -o 0.json; for run in 1 2 3; do on 2 rbench {stream} -o \\$run.json; done"
        ));
        ended.expect(0, "");
        for run in 0..4 {
            let run = hosts.scratch.json(&format!("{run}.json"));
            let shares = check(&run, "bond", "pass")
                .split(' ')
                .filter_map(|word| word.strip_suffix('%')?.parse::<u8>().ok());
            assert_eq!(shares.filter(|share| (40..=60).contains(share)).count(), 4, "{:#}", run["checks"]);
        }
    }
    let one_way = Hosts::pair("HOST=bond RATE=5 PACE=1 SWITCH_HASHES_ADDRESSES=1");
    let run = one_way.report(&format!("{stream} --min-bandwidth 90%"), 1);
    assert_contains(check(&run, "bond", "skip"), "make the switch hash on the UDP ports");

    let hosts = Hosts::pair("HOST=bond RATE=5 PACE=1");
    hosts.scratch.write("standard.toml", brief_standard().replace("'60% of link'", "'1% of link'"));
    let suite = hosts.report("qualify node1 --profile standard.toml --only bandwidth", 0);
    let is_proven = |run: &&serde_json::Value| each(&run["checks"], "name").contains(&"bond".into());
    assert!(suite["runs"].as_array().unwrap().iter().filter(is_proven).count() >= 2, "{:?}", pairs(&suite));
}

#[test]
#[ignore = "needs namespaces"]
fn waiting_to_send_is_congestion_only_for_a_large_share_of_the_time() {
    let run = |ticks: u64| {
        Hosts::pair(&format!("RATE=SDR 2:COUNTER=port_xmit_wait+{ticks}@5"))
            .report(&format!("{SHORT} --accept-rate 10"), 0)
    };
    assert!(!has_warning(&run(1000), "congestion"));
    assert_contains(warning(&run(4_000_000_000), "congestion"), "% of the time");
}

#[test]
#[ignore = "needs namespaces"]
fn a_service_level_that_mlx5_does_not_read_back_on_roce_is_no_warning() {
    let hosts = Hosts::pair("MODEL=mlx5-roce PACE=1");
    let run = hosts.report(&format!("{SHORT} --service-level 3"), 0);
    assert_eq!(
        (hosts.logged("rts", "sl"), &run["client"]["service_level"]),
        (vec!["3".to_owned()], &json!(3))
    );
    assert!(!run["warnings"].to_string().contains("service level"), "{:#}", run["warnings"]);
}

#[test]
#[ignore = "needs namespaces"]
fn relaxed_ordering_is_off_under_the_root_ports_of_haswell_and_broadwell() {
    let hosts = Hosts::pair("");
    for (id, relaxed) in [("0x352a", "1"), ("0x6f04", "0"), ("0x2f08", "0")] {
        let alter = format!(
            "for host in 1 2; do on \\$host sh -c 'echo {id} >/sys/bus/pci/devices/0000:15:01.0/device'; done"
        );
        hosts.shell(&format!("{alter}; on 1 rbench server 2>/dev/null & on 2 rbench {SHORT}")).expect(0, "");
        assert_eq!(hosts.logged("reg_mr", "relaxed").last().unwrap(), relaxed);
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_remedy_fits_the_place_where_rbench_runs() {
    let hosts = Hosts::pair("");
    for (place, of_memory, of_device) in [
        ("SHELL=sh", "limits.conf", "that you may write to them"),
        ("INVOCATION_ID=1 setsid -w", "LimitMEMLOCK=infinity for this service", "DeviceAllow="),
        ("SLURM_JOB_ID=1", "slurmd", "that you may write to them"),
        ("container=podman", "--ulimit memlock=-1", "start the container with"),
        ("KUBERNETES_SERVICE_HOST=x", "IPC_LOCK", "device plugin"),
    ] {
        let limited = "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock";
        hosts.shell(&format!("on 2 env {place} {limited} rbench bandwidth")).expect(3, of_memory);
        Hosts::pair("NO_NODE=rail0").shell(&format!("on 2 env {place} rbench doctor")).expect(1, of_device);
    }
    let slow = Hosts::pair("HOST=container TRAINED=rail0:3x8");
    slow.shell("on 2 env KUBERNETES_SERVICE_HOST=x rbench doctor")
        .expect(1, "ask whoever runs its physical host");
}

/// The real libibverbs runs here.
#[test]
#[ignore = "needs namespaces"]
fn a_provider_that_does_not_match_its_driver_is_named_as_that() {
    let hosts = Hosts::pair("MODEL=bnxt_re");
    let alter = "on 2 sh -c 'echo 6 >/sys/class/infiniband_verbs/uverbs0/abi_version; \
                 echo pci:v000014E4d00001750sv000014E4sd00000001bc02sc00i00 >/sys/class/infiniband/bnxt_re0/device/modalias'";
    let real = "on 2 env -u LD_PRELOAD rbench";
    hosts
        .shell(&format!("{alter}; {real} doctor"))
        .expect(1, "does not match the ABI")
        .expect(1, "the NIC's maker ships");
    hosts
        .shell(&format!("{alter}; {real} server 2>/dev/null & on 1 rbench ping node2"))
        .expect(3, "cannot use bnxt_re0");
}

#[test]
#[ignore = "needs namespaces"]
fn an_exclusion_that_matches_no_port_is_reported() {
    let hosts = Hosts::pair("HOST=grace");
    assert_contains(
        warning(&hosts.mesh("--all-ports -d ^mlx5_1,mlx5_9", 0), "unmatched_name"),
        "leaves out mlx5_9, but",
    );
    assert!(!has_warning(&hosts.mesh("--all-ports -d ^mlx5_1", 0), "unmatched_name"));
    hosts.run("qualify node1 --profile ping.toml --all-ports -d ^mlx5_9").expect(0, "leaves out mlx5_9, but");
}

#[test]
#[ignore = "needs namespaces"]
fn ibnetdiscover_gives_a_suspect_its_switch_port() {
    let hosts = Hosts::new(3, "HOST=grace 2:DOWN=rail1");
    let cable = |host: u8, rail: u8| {
        format!("[{host}] \"H-1\"[1](200c903000{host}000{rail}) # \"node{host} mlx5_{rail}\" lid 1 4xXDR\n")
    };
    let switch = |rail| {
        format!(
            "Switch 9 \"S-{rail}\" # \"leaf{rail}\"\n{}",
            [1, 2, 3].map(|host| cable(host, rail)).concat()
        )
    };
    hosts.scratch.write("fabric", switch(0) + &switch(1));
    let mesh = hosts.mesh("--all-ports --topology fabric -o mesh.json", 1);
    assert_eq!(
        each(&mesh["suspects"][0]["ports"], "switch_port"),
        ["leaf1 port 2"],
        "{:#}",
        mesh["suspects"]
    );
    hosts.scratch.run("rbench report mesh.json").expect(1, "cabled to leaf1 port 2");
}
