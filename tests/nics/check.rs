//! `check` on a link and on one host, and the file of what was ordered.

use serde_json::{Value, json};

use crate::{Hosts, support::*};

const LINK: &str = "MODEL=mlx5-roce RATE=10 PACE=1";
const DGX: &str = "HOST=dgx-ib GPUS=cuda";
const NO_AGENT_IS_LEFT: &str = "status=\\$?; pgrep -f 'mesh-agen[t] ' && exit 99; exit \\$status";

/// The file that a good host writes.
pub fn site(settings: &str) -> String {
    Hosts::new(1, settings).shell("on 1 rbench check --print-expect").expect(0, "format = 1").stdout.clone()
}

#[test]
#[ignore = "needs namespaces"]
fn one_terminal_checks_a_link_in_twenty_lines_and_leaves_nothing() {
    let good = Hosts::pair(LINK).shell(&format!("on 2 rbench check node1; {NO_AGENT_IS_LEFT}"));
    good.expect(0, "write from the server")
        .expect(0, "% of line rate")
        .expect(0, "next: `rbench qualify node1 --launcher ssh`");
    let bad = Hosts::pair(&format!("{LINK} 1:TRAINED=1x4 2:CORRUPT_EVERY=3")).run("check node1 -o r.json");
    bad.expect(1, "hint: the card can do PCIe 5.0 x16").expect(1, "FAIL: data arrived corrupt");
    assert!([good, bad].iter().all(|it| it.stdout.lines().count() <= 20));
}

#[test]
#[ignore = "needs namespaces"]
fn a_link_that_is_slow_one_way_fails_that_way() {
    let slow =
        Hosts::pair(&format!("{LINK} 1:STALL_EVERY=1 1:STALL_NS=3000000 1:WHEN='op=write,length=1048576'"));
    let suite = slow.report("check node1", 1);
    assert!(suite["runs"][0]["target"]["is_launched"].is_null(), "it has not used the server that answers");
    check(&suite, "write to the server", "pass");
    check(&suite, "write from the server", "fail");
    slow.scratch.write("r.json", suite);
    slow.scratch.run("rbench report r.json").expect(1, "next: look for other traffic");
}

#[test]
#[ignore = "needs namespaces"]
fn any_test_starts_its_server_and_says_why_it_could_not() {
    let hosts = Hosts::pair("MODEL=mlx5-roce 2:CORRUPT_EVERY=1 2:WHEN=op=fetch-add");
    for command in
        ["ping node1 --launcher ssh", "doctor root@node1 --launcher ssh", "bandwidth node1 -n 9 --copy-agent"]
    {
        hosts.shell(&format!("on 2 rbench {command}; {NO_AGENT_IS_LEFT}")).expect(0, "PASS");
    }
    hosts
        .shell("on 2 rbench conformance node1 --launcher ssh --only '*.fetch-add.values'")
        .expect(1, "conformance node1 '--launcher=ssh'");
    hosts
        .shell("on 2 rbench check node9")
        .expect(3, "Could not resolve")
        .expect(3, "make `ssh node9 true` work");
    hosts.scratch.write("r.prom", "rbench_last_run_passed 1");
    hosts
        .shell("on 2 rbench check node1 --agent-path /none/rbench -o r.prom")
        .expect(3, "hint: install rbench there at --agent-path, or give --copy-agent");
    assert!(
        hosts
            .scratch
            .read("r.prom")
            .lines()
            .any(|line| line.starts_with("rbench_last_run_passed") && line.ends_with(" 0"))
    );
}

#[test]
#[ignore = "needs namespaces"]
fn one_host_is_checked_on_every_rail_and_gpu_and_a_fault_is_one_line() {
    let suite = Hosts::new(1, DGX).shell("on 1 rbench check --json").report(0);
    let verified = |run: &&Value| number(&run["points"][0]["verified_bytes"]) > 0.0;
    assert_eq!(suite["runs"].as_array().unwrap().iter().filter(verified).count(), 16);
    for (fault, status, reason) in [
        ("", 0, ""),
        ("DOWN=rail2", 1, "mlx5_4: link down\n"),
        ("MISSING=rail2", 1, "it has 7 rails, so one is missing\n"),
        ("NO_GPU=rail3", 1, "mlx5_5: a rail has lost its GPU\n"),
        ("TRAINED=rail1:3x8", 1, "mlx5_3: the PCIe link is too slow\n"),
        ("CORRUPT_EVERY=1", 1, "mlx5_0: data arrived corrupt, mlx5_3: data arrived corrupt, and 6 more\n"),
        ("DOWN=rail0,rail1,rail2,rail3", 1, "mlx5_0: link down, mlx5_3: link down, and 2 more\n"),
        (
            "DOWN=rail0,rail1,rail2,rail3,rail4,rail5,rail6,rail7",
            1,
            "mlx5_0: link down, mlx5_10: link down, and 6 more\n",
        ),
        // Neither a storage port nor a GPU that a job has filled is a reason to drain.
        ("DOWN=mlx5_1", 0, ""),
        ("MOCKGPU_MEMORY=0", 0, ""),
    ] {
        let ended = Hosts::new(1, &format!("{DGX} {fault}")).shell("on 1 rbench check -q");
        assert_eq!((ended.status, &*ended.stdout, &*ended.stderr), (status, reason, ""), "{fault}");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn what_is_absent_on_purpose_passes_and_a_named_port_that_is_gone_does_not() {
    let half = Hosts::new(1, "HOST=grace DOWN=rail1");
    half.shell("on 1 rbench check --print-expect >site.toml && on 1 rbench check --expect site.toml")
        .expect(0, "mlx5_1:1 is left out, as it is down");
    half.shell("on 1 rbench check -d ^mlx5_1,mlx5_9").expect(0, "leaves out mlx5_9, but");
    Hosts::new(1, "HOST=grace MISSING=rail1")
        .shell("on 1 rbench check -d mlx5_0,mlx5_1")
        .expect(1, "names mlx5_1, but");
    Hosts::new(1, &format!("{DGX} NO_GPU=rail3"))
        .shell("on 1 rbench check --print-expect")
        .expect(3, "good host");

    // The driver has the GPU, and its library shows none.
    let host = Hosts::new(1, "GPUS=cuda MOCKGPU_COUNT=0 MOCKGPU_BUSES=");
    let listed = "gpu=/proc/driver/nvidia/gpus/0000:19:00.0; mkdir -p $gpu dev new; echo 'Device Minor: \t 3' >$gpu/information
        mount --rbind /dev dev; mount -t tmpfs none new; ln -s $PWD/dev/* new; rm -f new/nvidia3; mount --bind new /dev";
    for (then, status, words) in [
        ("touch /dev/nvidia3;", 1, "its driver does not offer it"),
        ("rm /sys/bus/pci/devices/0000:19:00.0/driver;", 1, "its driver does not offer it"),
        ("touch /dev/nvidia3; MOCKGPU_START_ERROR=802", 1, "start nvidia-fabricmanager"),
        ("touch /dev/nvidia3; MOCKGPU_START_ERROR=34", 0, "cannot use 1 of the host's 1"),
        ("touch /dev/nvidia3; CUDA_VISIBLE_DEVICES=", 0, "cannot use 1 of the host's 1"),
        ("", 0, "cannot use 1 of the host's 1"),
    ] {
        host.scratch.write("line", format!("set -e; {listed}; {then} '{RBENCH}' check"));
        host.shell("on 1 unshare -m bash line").expect(status, words);
    }

    // Cards that could drive a screen, of which the library shows all but one.
    let line = "cd /sys/bus/pci/devices; for gpu in $(grep -l 0x0302 */class); do echo 0x030000 >$gpu; done
        rm ${gpu%/*}/driver; MOCKGPU_BUSES=${MOCKGPU_BUSES%,*}";
    let host = Hosts::new(1, DGX);
    host.scratch.write("line", format!("set -e; {line} '{RBENCH}' check"));
    host.shell("on 1 bash line").expect(1, "its driver does not offer it");
}

#[test]
#[ignore = "needs namespaces"]
fn a_count_takes_no_storage_port_for_a_rail_and_keeps_two_faults_apart() {
    let hosts = Hosts::pair(&format!("{DGX} 1:NO_GPU=rail3 2:CARD=rail1:4x16"));
    hosts
        .scratch
        .write("site.toml", "[[ports]]\ncount = 8\nlink_layer = 'IB'\npcie = '5.0 x16'\n[gpus]\ncount = 8");
    hosts
        .shell("on 2 rbench doctor --expect site.toml")
        .expect(1, "on mlx5_3:1, its PCIe link is PCIe 4.0 x16");
    let hosts =
        Hosts { scratch: hosts.scratch, ..Hosts::pair(&format!("{DGX} 1:NO_GPU=rail3 2:DOWN=rail1")) };
    assert_eq!(hosts.mesh("--expect site.toml", 1)["bad_hosts"], json!(["node1", "node2"]));

    // With more ports than the count, the odd ones need not be the cause.
    let host = Hosts::new(1, "HOST=dgx-ib CARD=4x16");
    host.scratch.write("site.toml", "[[ports]]\ncount = 6\npcie = '5.0 x16'");
    host.shell("on 1 rbench doctor --expect site.toml").expect(1, "only 0 of the fastest ports fit");
}

#[test]
#[ignore = "needs namespaces"]
fn each_difference_from_the_order_fails_by_host_and_port() {
    let site = site(DGX);
    let hosts = Hosts::pair(&format!("{DGX} 1:MTU=rail2:2048 2:NO_GPU=rail7"));
    hosts.scratch.write("site.toml", &site);
    for command in ["doctor node1", "qualify node1 --profile smoke --only ping", "check node1"] {
        let ended = hosts.run(&format!("{command} --expect site.toml"));
        ended
            .expect(1, "node1 mlx5_4:1")
            .expect(1, "its MTU is 2048, and 4096 is expected")
            .expect(1, "it has 7 GPUs");
    }
    hosts
        .shell("on 1 rbench check -q --expect site.toml")
        .expect(1, "node1 mlx5_4: its MTU is 2048, and 4096 is expected\n");
    Hosts::new(1, "HOST=dgx-ib DOWN=rail2")
        .shell("on 1 rbench check --print-expect")
        .expect(3, "run this on a good host");

    let mesh = |settings: &str| {
        let hosts = Hosts::new(3, &format!("{DGX} {settings}"));
        hosts.scratch.write("site.toml", &site);
        hosts.mesh("--expect site.toml", i32::from(!settings.is_empty()))
    };
    mesh("");
    let one = mesh("2:CARD=rail1:4x16");
    assert_eq!(
        (each(&one["suspects"], "kind"), &one["bad_hosts"]),
        (vec!["unexpected".into()], &json!(["node2"]))
    );
    let all = mesh("RATE=HDR");
    assert_eq!((each(&all["suspects"], "kind"), &all["bad_hosts"]), (vec!["cluster".into()], &json!([])));
    assert_contains(&all["suspects"][0].to_string(), "its rate is 200 Gbit/s, and 400 Gbit/s is expected");
}

#[test]
#[ignore = "needs namespaces"]
fn a_file_as_people_edit_it_works_or_its_line_is_named() {
    let hosts = Hosts::new(1, DGX);
    let examine = |text: &str| {
        hosts.scratch.write("site.toml", text);
        hosts.shell("on 1 rbench doctor --expect site.toml")
    };
    for text in [
        &*format!("\u{feff}{}", site(DGX).replace('\n', "\r\n")),
        "[ports]\nnames = 'mlx5_[0,3-6], mlx5_9:1'\nrate = 400\nmtu = 4096\npcie = 'Gen5 x16'\nlink-layer = 'IB'",
        "[[ports]]\ncount = '8'\nrate = '400G'\nfirmware = ['28.1', ' 28.39.1002 ']\nboard_id = 'mt_0000000838'",
        "gpus = { count = 8, pci_id = '0x10DE:0x2330' }",
    ] {
        examine(text).expect(0, "as_expected");
    }
    examine("[[ports]]\ncount = 9\nrate = 400")
        .expect(1, "8 active ports fit [400 Gbit/s], and a count of 9 is expected");
    for (text, line, words) in [
        ("[[ports]]\nnames = 'mlx5_0'\nfirmwar = '1'", 3, "firmware"),
        ("[[port]]\nnames = 'mlx5_0'", 1, "ports"),
        ("[[ports]]\nnames = 'mlx5_0'\n\nrate = 'fast'", 4, "a rate in Gbit/s"),
        ("[[ports]]\nnames = 'mlx5_0'\nfirmware = 28.39.1002", 3, "not TOML"),
        ("[[ports]]\nnames = ['mlx5_0',\n'mlx5_0:1']", 3, "named twice"),
        ("\n[[ports]]\nrate = 400", 2, "either `names` or a `count`"),
        ("[[ports]]\nnames = 'mlx5_[1-9999]'", 2, "over 1024"),
        ("[[ports]]\ncount = 1\nmtu = []", 3, "empty"),
        ("[[ports]]\ncount = 1\nfirmware = '28.39.1002, 28.40.1000'", 3, "or a list such as"),
        ("[[ports]]\ncount = 1\nfirmware = '>=28.39'", 3, "one whole name"),
        ("[[ports]]\ncount = 1\nboard_id = 'MT_*'", 3, "one whole name"),
        ("# nothing", 1, "expects nothing"),
    ] {
        examine(text).expect(2, &format!("site.toml, line {line}: ")).expect(2, words);
    }
}
