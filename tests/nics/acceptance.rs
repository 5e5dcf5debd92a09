//! From a mesh with faults, through their repair and a retest, to the report that is signed.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Hosts, check, support::*};

/// Runs `line` on new hosts, in the folder of `earlier`.
fn later(earlier: Hosts, settings: &str) -> Hosts {
    Hosts { scratch: earlier.scratch, ..Hosts::new(earlier.count, settings) }
}

/// The state of each suspect's host.
fn states(mesh: &Value) -> BTreeMap<String, String> {
    let all = ["fixed", "suspects"].into_iter().flat_map(|key| mesh[key].as_array().into_iter().flatten());
    all.map(|it| (it["hosts"][0].as_str().unwrap().into(), it["state"].as_str().unwrap().into())).collect()
}

fn advice<'a>(text: &'a str, title: &str) -> &'a str {
    let (_, entry) = text.split_once(title).unwrap_or_else(|| panic!("no {title} in {text}"));
    entry.lines().find_map(|line| line.trim().strip_prefix("next step: ")).unwrap()
}

#[test]
#[ignore = "needs namespaces"]
fn sixteen_hosts_with_six_faults_are_accepted_but_for_the_two_that_stay() {
    let staying = "HOST=dgx-ib 5:TRAINED=rail1:3x8 13:MTU=rail6:2048";
    let hosts = Hosts::new(
        16,
        &format!("{staying} 2:DOWN=rail3 7:CORRUPT_EVERY=1 7:WHEN=op=read 9:MISSING=rail0 11:RATE=rail4:HDR"),
    );
    hosts.scratch.write("site.toml", check::site("HOST=dgx-ib"));
    let first = hosts.mesh("--all-ports --pattern random --rounds 2 --expect site.toml -o first.json", 1);
    assert_eq!(first["bad_hosts"], json!(["node2", "node5", "node7", "node9", "node11", "node13"]));
    let text = hosts.scratch.run("rbench report first.json -v").stdout;
    assert_contains(advice(&text, "nic  node2 mlx5_5:1"), "cable");
    assert_contains(advice(&text, "nic  node5 mlx5_3:1"), "reseat it, or move it to a slot");
    assert_contains(advice(&text, "corruption  node7"), "a cable cannot cause this");
    assert_contains(advice(&text, "nic  node9 mlx5_0:1"), "lspci");
    assert!(!text.contains("sends badly"));

    let hosts = later(hosts, staying);
    let second = hosts.shell("on 1 rbench mesh --retest first.json -o second.json --json").report(1);
    assert_eq!(second["hosts"].as_array().unwrap().len(), 13);
    let now =
        hosts.scratch.report("rbench report second.json first.json --title '<Order> 4711' -o r.html", 1);
    assert_eq!(now["bad_hosts"], json!(["node5", "node13"]));
    let wanted =
        [(2, "fixed"), (7, "fixed"), (9, "fixed"), (11, "fixed"), (5, "still_bad"), (13, "still_bad")];
    assert_eq!(states(&now), wanted.map(|(host, state)| (format!("node{host}"), state.to_owned())).into());
    let page = hosts.scratch.read("r.html");
    let decided = |word: &str| page.matches(&format!(">{word}</td>")).count();
    assert_eq!([decided("rejected"), decided("accepted, retested"), decided("accepted")], [2, 4, 10]);
    assert!(page.contains("&lt;Order&gt; 4711") && page.find("Signature") < page.find("id=\"suspects\""));
}

#[test]
#[ignore = "needs namespaces"]
fn one_suspect_is_retested_by_its_own_command_and_only_a_retest_closes_damage() {
    let faulty = "MODEL=mlx5-roce 3:CORRUPT_EVERY=1";
    let hosts = Hosts::new(6, faulty);
    hosts.mesh("-o first.json", 1);
    let text = hosts.scratch.run("rbench report first.json").stdout;
    let command = text.split("to repeat it: ").nth(1).unwrap().lines().next().unwrap();
    let again = hosts.shell(&format!("on 1 {command} --json")).report(1);
    assert_eq!(
        (&again["hosts"], &again["bad_hosts"]),
        (&json!(["node3", "node4", "node5", "node6"]), &json!(["node3"]))
    );
    hosts.mesh("-o same.json", 1);
    hosts
        .scratch
        .run("rbench compare first.json same.json")
        .expect(1, "these suspects remain: corruption node3");
    hosts.scratch.run("rbench report first.json first.json").expect(1, "1 still bad");

    let hosts = later(hosts, "MODEL=mlx5-roce");
    hosts.mesh("-o unrelated.json", 0);
    hosts.scratch.run("rbench report first.json unrelated.json").expect(1, "1 not retested");
    hosts.shell("on 1 rbench mesh --retest first.json -o second.json").expect(0, "4 hosts");
    hosts
        .scratch
        .run("rbench report first.json second.json")
        .expect(0, "1 fixed")
        .expect(0, "it may come back");
    hosts.shell("on 1 rbench mesh --retest second.json").expect(2, "it has no suspect");
    hosts.shell("on 1 rbench mesh --retest first.json -D 1").expect(2, "cannot be used with");
    hosts.shell("on 1 rbench mesh --hosts node[1-3] -D 1ms -o other.json");
    hosts.scratch.run("rbench report first.json other.json").expect(2, "other tests or limits");

    let hosts = later(hosts, "MODEL=mlx5-roce 5:TRAINED=3x8");
    hosts
        .shell("on 1 rbench mesh --retest first.json -o third.json")
        .expect(1, "node5")
        .expect(1, "rbench mesh --retest first.json\n");
    let now = hosts.scratch.report("rbench report first.json third.json", 1);
    assert_eq!(states(&now), [("node3".into(), "fixed".into()), ("node5".into(), "new".into())].into());
}

#[test]
#[ignore = "needs namespaces"]
fn suspects_do_not_vouch_for_each_other_and_a_host_that_was_not_reached_keeps_its_fault() {
    let hosts = Hosts::new(5, "MODEL=mlx5-roce 2:MTU=1500 3:MTU=1500");
    hosts.mesh("-o first.json", 1);
    hosts.shell("on 1 rbench mesh --retest first.json --hosts node[2-4]").expect(2, "add 2 of them");
    hosts.shell("on 1 rbench mesh --hosts node[2-3] --profile ping.toml -o alone.json").expect(0, "");
    let now = hosts.scratch.report("rbench report first.json alone.json", 1);
    assert_eq!(now["bad_hosts"], json!(["node2", "node3"]));

    let hosts = Hosts::new(4, "MODEL=mlx5-roce 3:CORRUPT_EVERY=1");
    hosts.mesh("-o first.json", 1);
    hosts.scratch.write("agent", format!("#!/bin/sh\n[ $(hostname) != node3 ] && exec '{RBENCH}' \"$@\""));
    hosts
        .shell(
            "chmod +x agent; on 1 rbench mesh --retest first.json --agent-path \\$PWD/agent -o second.json",
        )
        .expect(1, "launcher");
    let now = hosts.scratch.report("rbench report first.json second.json", 1);
    assert_eq!(now["bad_hosts"], json!(["node3"]));
    check(&now, "data_intact", "fail");

    let hosts = Hosts::new(2, "HOST=grace");
    hosts.mesh("--all-ports -o all.json", 0);
    hosts.mesh("--all-ports -d mlx5_0 -o one.json", 0);
    hosts.scratch.run("rbench report all.json one.json").expect(2, "other tests or limits");
}

/// The lines are those of ethtool 6 for a QSFP28 module, and of lldpd 1.
#[test]
#[ignore = "needs namespaces"]
fn one_page_has_what_a_vendor_asks_for() {
    let hosts = Hosts::new(4, "MODEL=mlx5-roce 3:CORRUPT_EVERY=1");
    let optics = "\tVendor PN     : MMA1B00\n\tRcvr signal avg optical power(Channel 2)  : 0.0123 mW / -19.10 dBm\n\tModule temperature high alarm : Off";
    hosts.scratch.write("ethtool", format!("#!/bin/sh\necho '{optics}'"));
    hosts.scratch.write(
        "lldpctl",
        "#!/bin/sh\necho \"lldp.$3.chassis.name=leaf3\"; echo \"lldp.$3.port.ifname=swp17\"",
    );
    hosts.scratch.write(
        "card",
        r#"card=$(readlink -f /sys/class/infiniband/mlx5_0/device)
        printf '\x82\x01\x00x\x90\x13\x00PN\x07MCX7553SN\x06MT2301\x78' >$card/vpd
        mkdir -p /sys/bus/pci/slots/4 && basename ${card%.*} >/sys/bus/pci/slots/4/address"#,
    );
    hosts.scratch.write("ping.toml", "[[test]]\nrun = 'ping'\ncount = 1");
    let mesh = "rbench mesh --hosts node[1-4] --profile ping.toml -o mesh.json";
    hosts
        .shell(&format!("chmod +x ethtool lldpctl; export PATH=\\$PWD:\\$PATH; on 3 bash card; on 1 {mesh}"))
        .expect(1, "");
    let page = hosts.scratch.run("rbench report mesh.json --host NODE3 -o rma.html");
    for fact in [
        "MCX7553",
        "MT2301",
        "MT_0000000838",
        "28.39.1002",
        "leaf3 port swp17",
        "-19.10 dBm",
        "this host",
        "good hosts",
        "no error counter moved",
    ] {
        page.expect(1, fact);
        assert_contains(&hosts.scratch.read("rma.html"), fact);
    }
    assert!(
        page.stdout.lines().any(|line| line.split_whitespace().eq(["slot", "4"]))
            && !page.stdout.contains("high alarm")
    );
    hosts
        .scratch
        .run("rbench report mesh.json --host node1")
        .expect(0, "The host could not read: part number");
    hosts.scratch.run("rbench report mesh.json --host node9").expect(2, "it has node1");
}
