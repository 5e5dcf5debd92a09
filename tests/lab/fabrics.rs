//! rdma_cm on InfiniBand and RoCE v1, and paths that a setting breaks. These run on the second guest of a pair,
//! and set the first up over ssh.

use serde_json::Value;

use crate::{require_lab, shell, support::*};

const SERVER: &str = "198.18.0.1";
const ARP_REMEDY: &str = "net.ipv4.conf.all.arp_ignore=1";
const ONE_SUBNET: &str = "fabric ib && ip address flush dev ib1 && ip address add 198.18.2.1$N/24 dev ib1";
const DEFAULT_ARP: &str = "sysctl -q net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.all.arp_announce=0";

/// `line` with what it needs on host `number`, which it has as `$N`.
fn prepared(number: u8, line: &str) -> String {
    let keep = |name| format!("{name}={}", std::env::var(name).unwrap());
    let paths =
        [script("lab"), RBENCH.strip_suffix("rbench").unwrap().into()].map(|it| it.display().to_string());
    format!(
        "export N={number} {} {} PATH={}:$PATH; cd {}; ulimit -l unlimited; {line}",
        keep("LAB_CACHE"),
        keep("XDG_CONFIG_HOME"),
        paths.join(":"),
        repository("")
    )
}

#[track_caller]
fn on_server(line: &str) {
    shell(&format!("ssh -q {SERVER} bash <<'END'\n{}\nEND", prepared(1, line)));
}

/// Sets both hosts up, and starts a new server. A server keeps its devices from being made anew.
#[track_caller]
fn set_up_each(server: &str, client: &str) {
    require_lab();
    let stop = "if [ -e /run/pid ]; then kill $(cat /run/pid); tail -s 0.1 --pid $(cat /run/pid) -f /dev/null; rm /run/pid; fi";
    let ours = start(&prepared(2, client));
    on_server(&format!("{stop}; {server} || exit; rbench server &>/dev/null </dev/null & echo $! >/run/pid"));
    ours.wait().expect(0, "");
}

#[track_caller]
fn set_up(both: &str) {
    set_up_each(both, both);
}

/// Both ports of the server answer ARP, and either can be first. This makes it the wrong one.
#[track_caller]
fn set_up_arp_flux(more: &str) {
    set_up(&format!("{ONE_SUBNET} && {DEFAULT_ARP} && {more}"));
    shell(&format!(
        "ip neigh replace 198.18.2.11 dev ib1 lladdr $(ssh -q {SERVER} cat /sys/class/net/ib0/address)"
    ));
}

#[track_caller]
fn against_server(command: &str, status: i32) -> Value {
    report(&format!("rbench {command} {SERVER}"), status)
}

#[track_caller]
fn assert_error(report: &Value, cause: &str, remedy: &str) {
    let error = &report["error"];
    assert_contains(&format!("{} {}", error["message"], error["hint"]), cause);
    assert_contains(error["hint"].as_str().unwrap(), remedy);
}

/// The doctor fails `name` with that cause and remedy, and does not advise itself.
#[track_caller]
fn assert_diagnosis(flags: &str, name: &str, cause: &str, remedy: &str) {
    let ended = run(&format!("rbench doctor {SERVER} {flags} --json"));
    let doctor = ended.report(if name == "fabric" { 3 } else { 1 });
    let failed =
        Vec::from_iter(doctor["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "fail"));
    let words =
        failed.iter().find(|it| it["name"] == name).unwrap_or_else(|| panic!("{failed:#?}")).to_string();
    assert_contains(&words, cause);
    assert_contains(&words, remedy);
    assert!(!format!("{failed:?}").contains("rbench doctor HOST"), "{failed:#?}");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn each_fabric_connects_reuses_its_port_and_leaks_nothing() {
    for (kind, transport, other) in [
        ("ib", "ib", "198.18.3.1 on rxe0:2"),
        ("ib-only", "ib", "fe80::200:0:0:16 on rxe0:2"),
        ("roce-v1", "roce-v1", "198.18.1.1 on siw0:1"),
    ] {
        set_up(&format!("fabric {kind}"));
        let churn = against_server("churn -d rxe0:1 --conns 100 --port 9991", 0);
        assert_eq!([&churn["client"]["transport"], &churn["client"]["connect"]], [transport, "cm"]);
        assert_eq!(churn["client"]["address"].is_null(), kind == "ib-only");
        ["port_reusable", "no_leaks"].iter().for_each(|name| drop(check(&churn, name, "pass").to_owned()));
        let lifecycle = against_server("lifecycle -d rxe0:1 --fail-on-skip", 0);
        let addresses = check(&lifecycle, "one_port_two_addresses", "pass");
        assert!(addresses.contains(other) && !addresses.contains("only listened"), "{addresses}");
        against_server("doctor -d rxe0:1", 0);
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn the_second_port_may_lack_an_address_or_lose_a_request_but_may_not_fail_its_connection() {
    let lifecycle = "lifecycle -d rxe0:1 --only one_port_two_addresses";
    set_up("fabric ib && rdma link delete siw0 && ip address flush dev ib1");
    shell("echo 1 >/sys/module/rdma_rxe/parameters/lost_requests");
    assert_contains(check(&against_server(lifecycle, 0), "one_port_two_addresses", "pass"), "16 on rxe0:2");

    set_up_arp_flux("rdma link delete siw0");
    assert_contains(check(&against_server(lifecycle, 1), "one_port_two_addresses", "fail"), ARP_REMEDY);

    let uncabled = "ip link add net1 link eth1 up type macvlan && ip address add 198.19.$N.1/24 dev net1 && \
        rdma link add rail1 type rxe netdev net1";
    set_up(&format!("fabric roce-v2 && rdma link delete siw0 && {uncabled}"));
    assert_contains(&against_server(lifecycle, 3).to_string(), "only listened at 198.19.1.1");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn without_ipoib_only_the_tests_of_rdma_cm_ask_the_subnet_administrator() {
    set_up("fabric ib-only");
    assert_eq!(against_server("ping -d rxe0", 0)["client"]["connect"], "direct");
    assert_eq!(against_server("ping -d rxe0 --connect cm", 0)["client"]["connect"], "cm");
    assert_eq!(against_server("churn -d rxe0 --conns 2 --connect direct", 0)["client"]["connect"], "direct");
    check(&against_server("doctor -d rxe0", 0), "rdma_cm", "pass");
    // A request by GID would not find a listener there.
    let pod = report("unshare -n rbench churn -d rxe0 --conns 2", 0);
    assert_eq!(pod["client"]["connect"], "direct");

    let holder = start("rbench churn -d rxe0 -D 60 --port 9991");
    until("a listener", || run("rbench audit").stdout.contains("]:9991").then_some(()));
    assert_error(&report("rbench churn -d rxe0 --conns 1 --port 9991", 3), "it is held by", "--port");
    drop(holder);
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn the_planted_faults_of_rdma_cm_are_caught_on_each_fabric() {
    for kind in ["ib", "ib-only", "roce-v1"] {
        let planted = format!(
            "fabric roce-v2 && target/faults/fault port-not-released+one-address-only && fabric {kind}"
        );
        set_up_each(&planted, &format!("fabric {kind}"));
        check(&against_server("churn -d rxe0:1 --conns 5 --port 9991", 1), "port_reusable", "fail");
        let lifecycle = against_server("lifecycle -d rxe0:1 --only one_port_two_addresses", 1);
        assert_contains(check(&lifecycle, "one_port_two_addresses", "fail"), "Address already in use");
    }
    set_up_each("fabric roce-v2 && target/faults/fault none", "true");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn the_port_in_the_report_has_carried_the_data() {
    set_up_arp_flux("true");
    let second = "-d rxe0:2 --server-device rxe0:2";
    let stream = against_server(&format!("bandwidth {second} -s 4K -n 500"), 0);
    assert!(number(&stream["server"]["counters"]["port_rcv_packets"]) >= 500.0);
    assert_contains(warning(&stream, "path_problem"), "this run went without rdma_cm");
    for test in ["churn", "lifecycle"] {
        assert_error(&against_server(&format!("{test} {second}"), 1), "arp_ignore is 0", ARP_REMEDY);
    }
    assert_diagnosis(second, "rdma_cm", "arp_ignore is 0", ARP_REMEDY);

    set_up(ONE_SUBNET);
    let churn = against_server(&format!("churn {second} --conns 20"), 0);
    assert!(
        number(&churn["server"]["counters"]["port_rcv_packets"]) >= 60.0
            && !has_warning(&churn, "path_problem")
    );
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn the_roce_mode_is_learnt_without_configfs() {
    let folder = "/sys/kernel/config/rdma_cm/rxe0";
    for (mode, by_cm, other, others_gid) in
        [("RoCE v2", "roce-v2", "roce-v1", 2), ("IB/RoCE v1", "roce-v1", "roce-v2", 3)]
    {
        set_up(&format!(
            "fabric roce-both && mkdir {folder} && echo {mode} >{folder}/ports/1/default_roce_mode && rmdir {folder}"
        ));
        assert_contains(
            check(&report("rbench doctor", 0), "roce_mode", "pass"),
            by_cm.trim_start_matches("roce-"),
        );
        against_server(&format!("churn --transport {by_cm} --conns 2"), 0);
        assert_error(
            &against_server(&format!("churn --transport {other} --conns 2"), 3),
            other,
            "default_roce_mode",
        );
        let ping = against_server(&format!("ping -d rxe0 --gid-index {others_gid}"), 0);
        assert_eq!([&ping["client"]["transport"], &ping["server"]["transport"]], [other; 2]);
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn a_host_with_only_roce_v1_is_named() {
    set_up_each("fabric roce-v1", "fabric roce-both");
    let cause = "rdma_cm uses roce-v2, and the server's rxe0:1 has only roce-v1";
    assert_diagnosis("-d rxe0", "rdma_cm", cause, "default_roce_mode");
    assert_error(&against_server("churn -d rxe0", 3), cause, "echo 'IB/RoCE v1'");
    assert_contains(warning(&against_server("ping -d rxe0", 0), "path_problem"), cause);
    set_up_each("true", "fabric roce-v2");
    assert_diagnosis("-d rxe0", "fabric", "roce-v1", "RoCE v1 and v2 cannot talk");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn a_partition_is_chosen_by_its_value() {
    for kind in ["ib", "ib-only"] {
        set_up_each(
            &format!("fabric {kind} pkeys=0x7fff,0x0001,0x8042"),
            &format!("fabric {kind} pkeys=0x7fff,0x0042,0x0001"),
        );
        for test in ["ping -d rxe0", "churn -d rxe0 --conns 3 --port 9991"] {
            let run = against_server(test, 0);
            assert_eq!([&run["client"]["pkey_index"], &run["server"]["pkey_index"]], [1, 2], "{kind} {test}");
        }
        against_server("doctor -d rxe0", 0);
    }
    set_up(
        "fabric ib && echo 0x8001 >/sys/class/net/ib0/create_child && ip link set ib0.8001 up && ip address add 198.18.4.$N/24 dev ib0.8001",
    );
    until("the child interface", || (run("rbench ping 198.18.4.1").status == 0).then_some(()));
    for connect in ["cm", "direct"] {
        let ping = report(&format!("rbench ping 198.18.4.1 --connect {connect}"), 0);
        assert_eq!([&ping["client"]["pkey_index"], &ping["server"]["pkey_index"]], [1, 1]);
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn an_interface_that_is_down_is_named() {
    set_up_each("fabric ib && ip link set ib0 down", "fabric ib");
    let (cause, remedy) =
        ("on the server, ib0 has the address 198.18.2.1, but is down", "ip link set ib0 up");
    assert_diagnosis("-d rxe0:1", "rdma_cm", cause, remedy);
    assert_error(&against_server("churn -d rxe0:1", 3), cause, remedy);
    assert_contains(warning(&against_server("ping -d rxe0:1", 0), "path_problem"), cause);
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn a_silent_subnet_administrator_is_named() {
    let (cause, remedy) = ("subnet administrator does not answer", "sminfo");
    for kind in ["ib", "ib-only"] {
        set_up(&format!("fabric {kind} && echo 1 >/sys/module/rdma_rxe/parameters/silent_sa"));
        assert_diagnosis("-d rxe0:1", "subnet_manager", cause, remedy);
        assert_error(&against_server("churn -d rxe0:1", 1), cause, remedy);
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn one_port_reaches_another_of_the_same_host() {
    let rails = "echo roce-v2 >/sys/module/rdma_rxe/parameters/fabric && for n in 1 2; do ip link add net$n link eth1 up type macvlan mode bridge && \
        ip address add 198.19.$n.2/16 dev net$n && rdma link add rail$n type rxe netdev net$n; done";
    set_up_each("true", &format!("fabric ib && {rails}"));
    until("the link-local addresses", || run("ip address show tentative").stdout.is_empty().then_some(()));
    for ports in ["-d rxe0:1 --server-device rxe0:2", "-d rail1 --server-device rail2"] {
        for test in ["ping", "churn --conns 3", "doctor"] {
            report(&format!("rbench {test} {ports}"), 0);
        }
    }
    // Two subnets on one cable, without a gateway.
    shell(
        "for n in 1 2; do ip address delete 198.19.$n.2/16 dev net$n && ip address add 198.19.$n.2/24 dev net$n; done",
    );
    report("rbench ping -d rail1 --server-device rail2", 0);
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn an_address_in_a_vrf_has_not_vanished() {
    let vrf = "ip link add rails up type vrf table 10 && ip link add net1 link eth1 up master rails type macvlan && \
        ip address add 198.19.1.$N/24 dev net1 && rdma link add rail1 type rxe netdev net1";
    set_up(&format!("fabric roce-v1 && {vrf}"));
    let stream = run(&format!("rbench bandwidth {SERVER} -d rail1 --connect direct -s 4K -D 0.5 --json"));
    set_up("ip link delete rails");
    assert_eq!(stream.report(0)["client"]["gid"], "::ffff:198.19.1.2");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn an_address_that_vanishes_ends_the_run_at_once() {
    for (kind, interface, network) in [("ib", "ib0", "198.18.2"), ("roce-v2", "eth0", "198.18.5")] {
        set_up(&format!("fabric {kind} && ip address replace {network}.$N/24 dev {interface}"));
        let churn = start(&format!(
            "rbench churn {SERVER} -d rxe0:1 -D 60 --json {}",
            if kind == "ib" { "" } else { "--gid-index 2" }
        ));
        until("a connection", || {
            run("rdma resource show cm_id").stdout.contains("dst-addr 198").then_some(())
        });
        shell(&format!("ip address delete {network}.2/24 dev {interface}"));
        let churn = churn.wait().report(1);
        assert_error(&churn, &format!("{network}.2 has vanished"), "ip address add");
        assert!(number(&churn["connections"]["failed"]) <= 2.0);
    }
    on_server("ip address delete 198.18.5.1/24 dev eth0");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn one_lost_request_fails_no_connection() {
    set_up("fabric ib-only");
    shell("echo 1 >/sys/module/rdma_rxe/parameters/lost_requests");
    let churn = against_server("churn -d rxe0 --conns 3", 0);
    assert!(number(&churn["seconds"]) > 4.0, "no request was lost");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn suites_cover_both_ports() {
    set_up("fabric ib-only");
    let scratch = Scratch::new();
    scratch.write(
        "p.toml",
        "[[test]]\nrun = 'churn'\nconns = 5\n[[test]]\nrun = 'conformance'\nonly = '*.addresses'",
    );
    let suite = scratch.report(&format!("rbench qualify {SERVER} --profile p.toml --all-ports -d rxe0"), 0);
    let ports = suite["runs"].as_array().unwrap().iter().map(|run| number(&run["server"]["device_port"]));
    assert_eq!(Vec::from_iter(ports), [1.0, 1.0, 2.0, 2.0]);
    let flags =
        "--all-ports -d rxe0 -s 4K -D 0.3 --start-timeout 90 --suspect-bandwidth 0% --suspect-latency 1e9";
    let mesh = report(&format!("rbench mesh --hosts {SERVER},198.18.0.2 --launcher ssh {flags}"), 0);
    assert_eq!(each(&mesh["standards"], "rail"), ["rxe0:1", "rxe0:2"]);
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn ibacm_works_and_is_named_where_only_the_client_has_it() {
    let start_ibacm = "cp -r $LAB_CACHE/fabrics/ibacm/usr / && /usr/sbin/ibacm -D && \
        until [ -S /run/ibacm.sock ]; do sleep 0.1; done";
    let stop_ibacm =
        "pid=$(cat /run/ibacm.pid) && kill $pid && tail -s 0.1 --pid $pid -f /dev/null; rm /run/ibacm.*";
    set_up_each("fabric ib", &format!("fabric ib && {start_ibacm}"));
    let alone = ["churn -d rxe0:1 --timeout 3", "ping -d rxe0:1"]
        .map(|it| run(&format!("rbench {it} {SERVER} --json")));
    on_server(start_ibacm);
    let together = run(&format!("rbench churn {SERVER} -d rxe0:1 --conns 20 --port 9991 --json"));
    let answered = run("rbench doctor -d rxe0:1 --json");
    shell("echo 1 >/sys/module/rdma_rxe/parameters/silent_sa");
    let cached = run("rbench doctor -d rxe0:1 --json");
    set_up(stop_ibacm);
    check(&answered.report(0), "subnet_manager", "pass");
    check(&cached.report(1), "subnet_manager", "fail");
    assert_error(&alone[0].report(1), "only the client runs ibacm", "start ibacm on the server");
    assert_contains(warning(&alone[1].report(0), "path_problem"), "ibacm");
    check(&together.report(0), "no_leaks", "pass");
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn roce_v1_works_on_a_vlan() {
    let vlan = "ip link add eth0.5 link eth0 up type vlan id 5 && ip address add 198.18.6.$N/24 dev eth0.5";
    set_up(&format!("fabric roce-v1 && {vlan}"));
    for test in ["churn --conns 20 --port 9991", "ping --connect direct"] {
        let run = report(&format!("rbench {test} 198.18.6.1"), 0);
        assert_eq!(run["client"]["gid"], "::ffff:198.18.6.2");
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn roce_rails_in_one_subnet_name_the_arp_setting() {
    set_up(&format!("fabric roce-v2 && rails && {DEFAULT_ARP}"));
    let ports = "-d rail2 --server-device rail2 --timeout 5";
    assert_diagnosis(ports, "connect", "arp_ignore is 0", ARP_REMEDY);
    assert_error(&against_server(&format!("bandwidth {ports}"), 1), "arp_ignore is 0", ARP_REMEDY);
    set_up(&format!("sysctl -q {ARP_REMEDY} net.ipv4.conf.all.arp_announce=2 && ip neigh flush all"));
    assert!(!against_server(&format!("doctor {ports}"), 0).to_string().contains("arp_ignore"));

    let by_source = "for n in 1 2 3; do ip route add 198.19.0.0/16 dev net$n table 1$n && \
        ip rule add from 198.19.$n.$N table 1$n; done && ip neigh flush all";
    set_up("sysctl -q net.ipv4.conf.net{1,2,3}.arp_filter=1 && ip neigh flush all");
    assert_error(&against_server(&format!("ping {ports}"), 1), "only one of them answers", "arp_filter off");
    set_up("sysctl -q net.ipv4.conf.net{1,2,3}.{arp_filter=0,rp_filter=1} && ip neigh flush all");
    assert_diagnosis(ports, "connect", "only one of them answers", "rp_filter=2");
    set_up(by_source);
    assert!(!against_server(&format!("doctor {ports}"), 0).to_string().contains("rp_filter"));
    set_up("for n in 1 2 3; do ip rule delete table 1$n; done");
}

#[test]
#[ignore = "needs a pair of lab guests, and takes minutes"]
fn long_ten_thousand_connections_on_port_9991() {
    for kind in ["ib", "ib-only", "roce-v1"] {
        set_up(&format!("fabric {kind}"));
        let churn = against_server("churn -d rxe0:1 --conns 10000 --port 9991", 0);
        assert_eq!([&churn["connections"]["established"], &churn["port"]["rebinds"]], [10_000, 1]);
        println!("{kind}: {} s", churn["seconds"]);
    }
}

#[test]
#[ignore = "needs a pair of lab guests"]
fn one_terminal_checks_the_link() {
    set_up("fabric roce-v2");
    let checked = run(&format!("rbench check {SERVER} --control-port 1"));
    checked.expect(0, "write from the server").expect(0, "--launcher ssh").expect(0, "software device");
    assert!(checked.stdout.lines().count() <= 20);
    on_server("! pgrep -f 'mesh-agen[t]'");
}
