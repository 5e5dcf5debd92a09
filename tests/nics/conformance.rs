//! `conformance` on the models of NICs, and the flags that a driver's CI needs.

use serde_json::{Value, json};

use crate::{Hosts, support::*};

/// It breaks the cases of one operation, and few others.
const BAD_SWAP: &str = "MODEL=mlx5-roce 2:CORRUPT_EVERY=1 2:WHEN=op=compare-swap";
const SWAPS: &str = "conformance node1 --only 'data.rc.*.values,completion.rc.*.fields'";
const BROKEN: [&str; 2] = ["data.rc.compare-swap.values", "completion.rc.compare-swap.fields"];

fn with_status(report: &Value, status: &str) -> Vec<String> {
    let cases = report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == status);
    cases.map(|it| it["name"].as_str().unwrap().to_owned()).filter(|name| name.contains('.')).collect()
}

#[test]
#[ignore = "needs namespaces"]
fn every_model_keeps_the_rules_and_what_it_lacks_is_skipped_with_the_reason() {
    for (model, lacking, reason) in [
        ("mlx5-ib", "event.cq-overrun", "--disruptive"),
        ("mlx5-roce", "completion.rc.notify", "no completion channels"),
        ("bnxt_re", "data.uc.send.lengths", "no UC QPs"),
        ("irdma", "data.rc.fetch-add.values", "atomics"),
        ("hns", "event.established", "only mlx5"),
        ("ionic", "data.rc.send.srq", "no SRQs"),
        ("mana", "data.rc.send.inline", "nothing is sent inline"),
    ] {
        let report = Hosts::pair(&format!("MODEL={model}")).report("conformance node1", 0);
        assert_contains(check(&report, lacking, "skip"), reason);
        assert!(
            with_status(&report, "pass").len() > 100 && !has_warning(&report, "known_deviation"),
            "{model}"
        );
    }
    let report = Hosts::pair("MODEL=mlx5-ib").report("conformance node1 --only disruptive --disruptive", 0);
    assert_eq!(with_status(&report, "pass"), ["event.cq-overrun"]);
}

#[test]
#[ignore = "needs namespaces"]
fn a_failure_gives_its_rule_its_host_and_a_command_that_repeats_it_alone() {
    for (host, requester) in [(1, "server"), (2, "client")] {
        let hosts =
            Hosts::pair(&format!("MODEL=mlx5-roce {host}:DROP_EVERY=1 {host}:WHEN='op=read,length>4096'"));
        let ended = hosts.run("conformance node1 --only data.rc.read --fail-fast -o r.xml -o r.csv");
        ended.expect(1, "FAIL  data.rc.read.lengths\n").expect(1, "the rule: a message of any length");
        ended.expect(
            1,
            &format!(
                "the {requester}, as requester, expected the data of the READ of 4097 bytes, but byte 0"
            ),
        );
        ended.expect(1, "FAIL: data arrived wrong; 0 cases passed, 1 failed");
        let command = ended.stdout.split("to repeat it: rbench ").nth(1).unwrap().lines().next().unwrap();
        assert_contains(&hosts.scratch.read("r.xml"), command);
        assert_contains(&hosts.scratch.read("r.csv"), "\"data.rc.read.lengths\"");
        assert_eq!(with_status(&hosts.report(command, 1), "fail"), ["data.rc.read.lengths"]);
    }
}

#[test]
#[ignore = "needs namespaces"]
fn a_nic_that_stops_ends_the_run_and_is_not_waited_for_in_every_case() {
    for fault in ["MUTE_AFTER=200", "DIE_AFTER=200"] {
        let report =
            Hosts::pair(&format!("MODEL=mlx5-roce 2:{fault}")).report("conformance node1 --timeout 1", 1);
        assert_eq!(with_status(&report, "fail"), [""; 0], "{fault}");
        check(&report, "completed", "fail");
    }
}

#[test]
#[ignore = "needs namespaces"]
fn provoked_errors_fail_no_other_check_but_a_bad_cable_still_does() {
    let profile = "[[marks]]\nmax_counter = { errors = 0 }\n[[test]]\nrun = 'conformance'\nonly = 'protection.rc.write'\n[[test]]\nrun = 'ping'\n";
    for (counter, status) in [("req_cqe_error+5@3", 0), ("rx_crc_errors_phy+100000@3", 1)] {
        let hosts = Hosts::pair(&format!("MODEL=mlx5-roce 2:COUNTER={counter} 2:WHEN=length=200"));
        hosts.scratch.write("p.toml", profile);
        let suite = hosts.report("qualify node1 --profile p.toml", status);
        assert!(suite["runs"][0]["client"]["counters"].to_string().contains(":5") || status == 1);
        check(&suite["runs"][0], "hardware_errors", ["pass", "fail"][status as usize]);
        check(&suite["runs"][1], "max_errors", "pass");
        assert!(!has_warning(&suite, "error_counters"));
    }
}

#[test]
#[ignore = "needs namespaces"]
fn listed_failures_pass_and_one_that_is_fixed_is_reported() {
    let (broken, healthy) = (Hosts::pair(BAD_SWAP), Hosts::pair("MODEL=mlx5-roce"));
    let expecting = |hosts: &Hosts, command: &str, list: &str, status| {
        hosts.scratch.write("expected", list);
        hosts.report(&format!("{command} --expected-failures expected"), status)
    };
    let old = broken.report(SWAPS, 1);
    assert_eq!(with_status(&old, "fail"), BROKEN);
    let some = expecting(&broken, &format!("{SWAPS} --fail-fast"), BROKEN[0], 1);
    assert_eq!(with_status(&some, "fail"), BROKEN[1..]);
    let as_saved_on_windows =
        format!("\u{feff}{}\r\n\r\n# known\r\n  *.COMPARE_SWAP.fields  # too\r\n", BROKEN[0]);
    let all = expecting(&broken, SWAPS, &as_saved_on_windows, 0);
    assert_contains(check(&all, BROKEN[1], "pass"), "an expected failure: ");
    assert!(has_warning(&all, "expected_failure") && !has_warning(&all, "fixed"));
    assert_contains(warning(&expecting(&healthy, SWAPS, BROKEN[0], 0), "fixed"), BROKEN[0]);
    expecting(&broken, SWAPS, "conformance", 0);
    broken.scratch.write("expected", "data.rc.renamed\nno_leaks\n*.compare-swap.*");
    let renamed = broken.run(&format!("{SWAPS} --expected-failures expected"));
    assert_eq!(
        renamed.expect(0, "").stderr.trim(),
        "warning: these lines of expected name no run or check: data.rc.renamed"
    );

    let suite = "qualify node1 --profile smoke --only 'ping,*.compare-swap.*'";
    expecting(&broken, suite, "ping", 1);
    expecting(&broken, suite, "*.compare-swap.*", 0);
    let whole_run = expecting(&broken, suite, "conformance\nping\n", 0);
    assert_contains(warning(&whole_run, "fixed"), ": ping");
    let stopped = expecting(
        &Hosts::pair("MODEL=mlx5-roce 2:DIE_AFTER=1 2:WHEN=op=fetch-add"),
        "qualify node1 --profile smoke --only '*fetch-add'",
        "verified fetch-add\n*.fetch-add.*",
        0,
    );
    assert!(has_warning(&stopped, "expected_failure"));

    let scratch = Scratch::new();
    scratch.write("old.json", old);
    scratch.write("new.json", healthy.report(SWAPS, 0));
    let fixed = &scratch.report("rbench compare old.json new.json", 0)["fixed"];
    assert_eq!(*fixed, json!(BROKEN.map(|name| format!("conformance: {name}"))));
    scratch.run("rbench compare new.json old.json").expect(1, BROKEN[0]);
}

#[test]
#[ignore = "needs namespaces"]
fn a_suite_stops_at_its_first_failure_on_request() {
    let suite = Hosts::pair("MODEL=mlx5-roce 2:CORRUPT_EVERY=1 2:WHEN=op=fetch-add")
        .report("qualify node1 --profile smoke --fail-fast", 1);
    assert_eq!(each(&suite["runs"], "name").last().unwrap(), "verified fetch-add");
    assert_contains(check(&suite, "conformance", "skip"), "--fail-fast");
}

#[test]
#[ignore = "needs namespaces"]
fn bisect_skips_only_what_could_not_start() {
    for command in [
        "conformance node1 --only '*.values'",
        "lifecycle node1 --only private_data_intact",
        "qualify node1 --profile smoke --only ping",
    ] {
        for (settings, status) in [("", 0), ("2:DOWN=rail0", 125)] {
            Hosts::pair(&format!("MODEL=mlx5-roce {settings}"))
                .run(&format!("{command} --bisect"))
                .expect(status, "");
        }
    }
    Hosts::pair(BAD_SWAP).run(&format!("{SWAPS} --bisect")).expect(1, "");
}
