//! Runs that take minutes under emulation. `scripts/test long` runs them.

use crate::{fabrics, support::*};

#[test]
#[ignore = "needs the lab, and ten minutes"]
fn ten_thousand_connections_pass_twice_against_one_server() {
    let server = serve("rbench server");
    for (transport, ..) in fabrics().into_iter().flat_map(|fabric| [fabric; 2]) {
        let report = report(
            &format!("rbench churn {} --transport {transport} --conns 10000 --port 9991", server.at),
            0,
        );
        println!(
            "{transport}: {:.0}/s; {}",
            number(&report["connections"]["per_second"]),
            check(&report, "port_reusable", "pass")
        );
        check(&report, "no_leaks", "pass");
    }
}

#[test]
#[ignore = "needs the lab, and some minutes"]
fn five_thousand_held_connections_take_under_64_kib_each() {
    for (transport, ..) in fabrics() {
        let ended = run(&format!(
            "/usr/bin/time -f %M rbench churn --transport {transport} --conns 5000 --hold --parallel 16 --json"
        ));
        assert_eq!(ended.report(0)["connections"]["most_open"], 5000);
        let kib_each = ended.stderr.trim().parse::<f64>().unwrap() / 5000.0;
        println!("{transport}: {kib_each:.1} KiB for each, the whole process included");
        assert!(kib_each < 64.0);
    }
}

/// siw talks to itself here, so the threshold on the link's rate must fail, and nothing else.
#[test]
#[ignore = "needs the lab"]
fn each_iwarp_model_gets_the_right_verdict_from_standard() {
    let scratch = Scratch::new();
    let changes = [
        ("duration", "'5ms'"),
        ("conns", "3"),
        ("count", "2"),
        ("size", "61"),
        ("qps", "2"),
        ("rebind_every", "2"),
    ];
    // No run this short has a 99th percentile.
    scratch.write("standard.toml", shortened_standard(&changes).replace("max_p99", "max_mean"));
    crate::nics::for_each_iwarp_model(&scratch, |report, _| {
        let standard = report("qualify --profile standard.toml", 1);
        assert_contains(check(&standard, "line rate", "fail"), "looped back");
        assert_eq!(each(&standard["checks"], "status")[1], "pass", "{:#}", standard["checks"]);
    });
}
