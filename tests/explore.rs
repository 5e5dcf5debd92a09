//! `explore`, on a mock NIC with planted faults. It takes minutes, so it is a part of its own.

mod support;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::*;

/// Returns the result once it has a shrunk finding.
fn first_finding(fault: &str, seed: u64) -> Value {
    let scratch = Scratch::new();
    let search = scratch.start(&format!(
        "mock MOCKNIC_MODEL=mlx5-roce {fault} rbench explore -D 5m --seed {seed} -o so-far.json"
    ));
    let saved = || serde_json::from_slice::<Value>(&std::fs::read(scratch.path("so-far.json")).ok()?).ok();
    let result = search.until("a finding", || saved().filter(|it| it["findings"][0]["is_shrunk"] == true));
    search.signal(Signal::INT);
    search.wait().expect(1, "to repeat it: rbench bandwidth");
    result
}

#[test]
#[ignore = "slow"]
fn faults_of_three_conditions_are_found_shrunk_and_repeated() {
    for (fault, kind, conditions) in [
        (
            "'MOCKNIC_WHEN=op=send,srq=1,sges>2' MOCKNIC_CORRUPT_EVERY=3",
            "corruption",
            json!({"op": "send", "srq": "yes", "sges": "4"}),
        ),
        (
            "'MOCKNIC_WHEN=op=write,qps>20,mtu=256' MOCKNIC_DIE_AFTER=5",
            "error_completion",
            json!({"op": "write", "qps": "32", "mtu": "256"}),
        ),
        (
            "'MOCKNIC_WHEN=op=read,mrs>10,sges>1' MOCKNIC_STALL_EVERY=1 MOCKNIC_STALL_NS=100000",
            "low_rate",
            json!({"op": "read", "mrs": "16", "sges": "2"}),
        ),
    ] {
        let finding = &first_finding(fault, 1)["findings"][0];
        assert_eq!((&finding["kind"], &finding["conditions"]), (&json!(kind), &conditions), "{finding:#}");
        let command = finding["command"].as_str().unwrap();
        run(&format!("mock MOCKNIC_MODEL=mlx5-roce {fault} {command}")).expect(1, "FAIL");
        run(&format!("mock MOCKNIC_MODEL=mlx5-roce {command}")).expect(0, "PASS");
    }
}

#[test]
#[ignore = "slow"]
fn the_search_goes_on_after_a_stall_and_every_format_has_the_finding() {
    let scratch = Scratch::new();
    let fault = "MOCKNIC_WHEN=op=write-imm MOCKNIC_MUTE_AFTER=1";
    let flags = "-D 35 --workload-duration 10ms --seed 1 -o e.json";
    let ended = scratch.run(&format!("mock MOCKNIC_MODEL=mlx5-roce {fault} rbench explore {flags}"));
    assert_contains(&ended.expect(1, "stall with op=write-imm\n").stderr, "pause storms");
    assert!(number(&scratch.json("e.json")["workloads"]) > 40.0);
    scratch.run("rbench report e.json -o e.html -o e.csv -o e.xml -o e.prom").expect(1, "1 finding");
    ["e.html", "e.csv", "e.xml"]
        .into_iter()
        .for_each(|file| assert_contains(&scratch.read(file), "op=write-imm"));
    scratch
        .run(&format!("/usr/bin/python3 -m jsonschema -i e.json {}", repository("docs/result.schema.json")))
        .expect(0, "");
}

#[test]
#[ignore = "slow"]
fn a_fault_that_shows_only_once_in_a_preparing_run_is_a_finding() {
    // The first run posts WRITEs, and the first READs are those that find the best message rate.
    for op in ["write", "read"] {
        let fault = format!("MOCKNIC_WHEN=op={op} MOCKNIC_EVENT_AFTER=500 MOCKNIC_EVENT=10");
        let findings = &report(&format!("mock {fault} rbench explore -D 3 --seed 1"), 1)["findings"];
        assert_contains(findings[0]["detail"].as_str().unwrap(), "IBV_EVENT_PORT_ERR");
        assert_contains(findings[0]["command"].as_str().unwrap(), &format!("--op {op}"));
        assert!(findings[0]["is_repeatable"] == false && findings[1].is_null(), "{findings:#}");
    }
}

#[test]
#[ignore = "slow"]
fn a_healthy_nic_has_no_finding_and_a_seed_draws_the_same() {
    let [first, second] = [(); 2].map(|()| {
        report("mock MOCKNIC_MODEL=mlx5-roce rbench explore -D 15 --workload-duration 20ms --seed 3", 0)
    });
    assert_eq!(first["drawn"].as_array().unwrap()[..10], second["drawn"].as_array().unwrap()[..10]);
}

#[test]
#[ignore = "slow"]
fn workloads_that_cannot_start_cover_no_pair_of_values() {
    let result = report("mock MOCKNIC_QP_LIMIT=20 rbench explore -D 25 --workload-duration 5ms --seed 1", 0);
    assert!(result["drawn"].as_array().unwrap().len() > 100 && result["refused"] != json!({}), "{result:#}");
    assert_contains(check(&result, "pairs_covered", "skip"), "pairs of values have run");
}

#[test]
#[ignore = "slow"]
fn a_server_that_dies_is_a_finding() {
    let server = serve("mock rbench server");
    let scratch = Scratch::new();
    let search =
        scratch.start(&format!("mock rbench explore {} --timeout 1 --json -o so-far.json", server.at));
    search.until("a workload", || scratch.path("so-far.json").exists().then_some(()));
    drop(server);
    assert!(each(&search.wait().report(1)["findings"], "kind").contains(&"breakdown".to_owned()));
}

#[test]
#[ignore = "slow"]
fn a_slow_allocation_is_no_stall() {
    let ended =
        run("mock MOCKNIC_MODEL=mlx5-roce MOCKNIC_SLOW_REGISTRATION=60 rbench explore -D 15 --seed 1 --json");
    // So slow a search may end before it has covered anything.
    let search = ended.report(if ended.status == 0 { 0 } else { 3 });
    assert_eq!(search["findings"], json!([]));
    check(&search, "no_findings", "pass");
}
