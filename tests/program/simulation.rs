//! The real scheduling and judging of a mesh, over a made-up fabric.

use std::collections::BTreeSet;

use rbench_bench::verdict::{Check, CheckId, Status, Verdict};
use rbench_suites::mesh::{
    Agent, Job, Measurement, Mesh, PairFailure, PairFailureKind, Pattern, hosts, schedule,
};

use crate::fabric::model::Fabric;

fn slow(measurement: &mut Measurement, share: f64) {
    measurement.gbit_per_second = measurement.gbit_per_second.map(|gbit| gbit * share);
}

fn failed(kind: PairFailureKind) -> Measurement {
    Measurement { failure: Some(PairFailure::new(kind, "planted")), ..Measurement::default() }
}

fn touches(job: &Job, host: usize) -> bool {
    job.client == host || job.server == host
}

pub fn named(mesh: &Mesh) -> Vec<String> {
    mesh.suspects.iter().map(|it| format!("{} {}", it.kind.name(), it.title())).collect()
}

pub fn thousand_hosts() -> Mesh {
    let faults = |job: &Job, number: usize, it: &mut Measurement, agents: &mut [Agent]| {
        match (job.client, job.server) {
            (17, _) | (_, 17) => slow(it, 0.5),
            (300, _) | (_, 300) => slow(it, 0.88),
            (555, _) => slow(it, 0.8),
            (_, 800) => slow(it, 0.8),
            (901, _) | (_, 901) => it.latency_p50_ns = Some(4000),
            (40, 700) | (700, 40) => slow(it, 0.85),
            (1000, 200) => slow(it, 0.85),
            (410, 411) | (411, 410) => *it = failed(PairFailureKind::Failed),
            _ => {}
        }
        if number == 500_000 {
            agents[640].absence = Some("its agent died in mid-run".into());
        }
    };
    Fabric::flat(1024, faults).run_pattern(Pattern::AllPairs)
}

#[test]
fn a_thousand_hosts_show_every_planted_fault_and_no_other() {
    let mesh = thousand_hosts();
    let planted = "lost n640, host n17, host n300, host n901, direction n555, direction n800, \
        link n40 - n700, link n410 - n411, link n1000 - n200";
    assert_eq!(named(&mesh).join(", "), planted);
    assert_eq!(mesh.bad_hosts, ["n17", "n300", "n555", "n640", "n800", "n901"]);
    assert!(
        mesh.suspects[4].reason.contains("sends badly") && mesh.suspects[5].reason.contains("receives badly")
    );
    assert!(mesh.cleared > 50, "noise alone puts some dozens of pairs under the limit: {}", mesh.cleared);
    assert_eq!(mesh.verdict(), Verdict::Fail);
}

#[test]
fn only_a_first_measurement_may_stop_early() {
    // A pair that is cut short looks slow here, so the retests must take their whole time to clear it.
    let hasty = |job: &Job, _: usize, it: &mut Measurement, _: &mut [Agent]| {
        slow(it, if job.stops_early && touches(job, 2) { 0.5 } else { 1.0 })
    };
    for stops_early in [true, false] {
        let mesh = Fabric::flat(6, hasty).with(|it| it.plan.stops_early = stops_early).mesh();
        assert_eq!((named(&mesh), !mesh.retests.is_empty()), (vec![], stops_early));
    }
}

#[test]
fn a_port_that_is_slow_only_over_a_whole_run_is_found_though_pairs_stop_early() {
    for (hosts, bad) in [(2, 1), (6, 2)].into_iter().chain((0..5).map(|bad| (5, bad))) {
        let pausing = move |job: &Job, _: usize, it: &mut Measurement, _: &mut [Agent]| {
            slow(it, if !job.stops_early && job.client == bad { 0.5 } else { 1.0 })
        };
        let mesh = Fabric::flat(hosts, pausing).with(|it| it.plan.stops_early = true).mesh();
        let is_named = |it: &rbench_suites::mesh::Suspect| {
            it.agents.contains(&bad) && (hosts == 2 || it.agents.len() == 1)
        };
        assert!(!mesh.suspects.is_empty() && mesh.suspects.iter().all(is_named), "{:?}", named(&mesh));
    }
}

#[test]
fn every_pair_meets_once_in_rounds_of_disjoint_pairs() {
    for count in 2..40 {
        let hosts = schedule::shuffled(&Vec::from_iter(0..count), 7);
        let rounds: Vec<_> = schedule::all_pairs(&hosts).collect();
        assert_eq!(rounds.len(), count - 1 + count % 2);
        for round in &rounds {
            assert_eq!(
                BTreeSet::from_iter(round.iter().flat_map(|pair| [pair.0, pair.1])).len(),
                count / 2 * 2
            );
        }
        assert_eq!(BTreeSet::from_iter(rounds.concat()).len(), count * (count - 1) / 2);
    }
    assert_eq!(
        schedule::shuffled(&[0, 1, 2, 3, 4, 5], 1),
        [4, 3, 0, 1, 5, 2],
        "a seed means the same in every release"
    );
}

#[test]
fn a_healthy_cluster_has_no_suspect_in_any_pattern() {
    let patterns = [
        Pattern::AllPairs,
        Pattern::Random { rounds: 1, seed: 1 },
        Pattern::ManyToOne { target: 1 },
        Pattern::Rails { rounds: None, seed: 0 },
    ];
    for (pattern, hosts) in
        patterns.into_iter().flat_map(|pattern| [2, 3, 7, 200].map(|hosts| (pattern, hosts)))
    {
        let mesh = Fabric::flat(hosts, |_, _, _, _| {}).run_pattern(pattern);
        assert_eq!((mesh.verdict(), named(&mesh)), (Verdict::Pass, vec![]), "{pattern:?} of {hosts}");
    }
}

#[test]
fn one_bad_host_is_named_in_any_pattern_and_in_small_clusters() {
    let patterns = [
        Pattern::AllPairs,
        Pattern::Random { rounds: 1, seed: 1 },
        Pattern::Random { rounds: 4, seed: 2 },
        Pattern::ManyToOne { target: 1 },
    ];
    for (pattern, hosts) in
        patterns.into_iter().flat_map(|pattern| [4, 5, 6, 101].map(|hosts| (pattern, hosts)))
    {
        for bad in 0..4 {
            let mesh =
                Fabric::flat(hosts, move |job, _, it, _| slow(it, if touches(job, bad) { 0.6 } else { 1.0 }))
                    .run_pattern(pattern);
            assert_eq!(named(&mesh), [format!("host n{bad}")], "{pattern:?} of {hosts}");
        }
    }
}

#[test]
fn bad_hosts_that_are_in_most_pairs_do_not_set_the_baseline() {
    for (hosts, bad) in [(3, 1), (6, 2), (16, 6)] {
        let mesh = Fabric::flat(hosts, move |job, _, it, _| {
            slow(it, if job.client.min(job.server) < bad { 0.5 } else { 1.0 })
        })
        .run_pattern(Pattern::AllPairs);
        assert_eq!(named(&mesh), (0..bad).map(|host| format!("host n{host}")).collect::<Vec<_>>());
    }
}

#[test]
fn a_dead_rack_holds_up_few_rounds_and_costs_the_others_no_pair() {
    for kind in [PairFailureKind::Failed, PairFailureKind::Unstarted] {
        let mesh = Fabric::flat(40, move |job, _, it, _| {
            if job.client.min(job.server) < 8 {
                *it = failed(kind)
            }
        })
        .run_pattern(Pattern::AllPairs);
        assert_eq!(named(&mesh), (0..8).map(|host| format!("host n{host}")).collect::<Vec<_>>());
        let healthy = mesh.pairs.iter().filter(|pair| pair.client >= 8).count();
        assert!(
            healthy == 32 * 31 / 2 && mesh.pairs.len() - healthy < 100,
            "{healthy} of {}",
            mesh.pairs.len()
        );
    }
}

#[test]
fn a_host_that_was_down_for_a_while_does_not_pass() {
    let outage = |job: &Job, number, it: &mut Measurement, _: &mut [Agent]| {
        if touches(job, 2) && number <= 30 {
            *it = failed(PairFailureKind::Unstarted)
        }
    };
    assert_eq!(named(&Fabric::flat(10, outage).run_pattern(Pattern::AllPairs)), ["host n2"]);
}

#[test]
fn a_bad_uplink_or_the_coordinator_s_own_link_condemns_no_host() {
    let mesh =
        Fabric::flat(16, |job, _, it, _| slow(it, if job.client / 8 == job.server / 8 { 1.0 } else { 0.5 }))
            .run_pattern(Pattern::AllPairs);
    assert_eq!((mesh.verdict(), mesh.suspects.len(), mesh.bad_hosts.len()), (Verdict::Fail, 64, 0));
    let lose_the_others = |_: &Job, _, _: &mut Measurement, agents: &mut [Agent]| {
        agents[1..].iter_mut().for_each(|it| it.absence = Some("stalled".into()))
    };
    let mesh = Fabric::flat(6, lose_the_others).run_pattern(Pattern::AllPairs);
    assert_eq!((mesh.verdict(), mesh.suspects.len(), mesh.bad_hosts.len()), (Verdict::Fail, 5, 0));
}

#[test]
fn one_sender_s_dead_link_is_not_blamed_on_the_target() {
    let fabric = Fabric::flat(9, |job, _, it, _| {
        if touches(job, 3) && touches(job, 5) {
            *it = failed(PairFailureKind::Unstarted)
        }
    });
    assert_eq!(named(&fabric.run_pattern(Pattern::ManyToOne { target: 3 })), ["link n3 - n5"]);
}

#[test]
fn a_launcher_that_is_not_there_still_gives_a_result() {
    let mesh =
        crate::support::report("PATH=/nowhere rbench mesh --hosts a,b --launcher ssh --bind 127.0.0.1", 3);
    assert_eq!(mesh["error"]["step"], "run ssh");
}

#[test]
fn rails_tell_a_nic_from_its_host() {
    let mut fabric = Fabric::flat(8, |job, _, it, _| {
        let is_second = job.ports.as_ref().unwrap().0.starts_with("nic1");
        slow(it, if touches(job, 2) || (touches(job, 5) && is_second) { 0.5 } else { 1.0 });
    });
    fabric.agents[7].ports.remove(0);
    let mesh = fabric.run_pattern(Pattern::Rails { rounds: None, seed: 0 });
    assert_eq!(named(&mesh), ["host n2", "nic n5 nic1:1", "nic n7 nic0:1"]);
    assert_eq!(mesh.pairs.len(), 21 + 28);
    assert!(mesh.warnings[0].message.contains("n7 has 1"));
}

#[test]
fn a_slow_moment_is_cleared_but_a_failure_never_is() {
    let once = |fault: fn(&mut Measurement)| {
        Fabric::flat(6, move |_, number, it, _| {
            if number == 1 {
                fault(it)
            }
        })
        .run_pattern(Pattern::AllPairs)
    };
    let mesh = once(|it| slow(it, 0.1));
    assert_eq!((mesh.verdict(), mesh.cleared), (Verdict::Pass, 1));
    assert_eq!(named(&once(|it| *it = failed(PairFailureKind::Failed))), ["link n0 - n5"]);
}

#[test]
fn a_target_that_collapses_under_many_senders_is_named() {
    let refusing = Fabric::flat(9, |job, _, it, _| {
        if job.step.is_some() {
            *it = failed(PairFailureKind::Unstarted)
        }
    });
    assert_eq!(named(&refusing.run_pattern(Pattern::ManyToOne { target: 3 })), ["direction n3"]);
    let mesh = Fabric::flat(9, |job, _, it, _| slow(it, if job.step.is_some() { 0.5 } else { 1.0 }))
        .run_pattern(Pattern::ManyToOne { target: 3 });
    assert_eq!((named(&mesh), mesh.pairs.len()), (vec!["direction n3".to_owned()], 8));
}

#[test]
fn a_fault_of_every_pair_names_no_host() {
    let all = |kind| Fabric::flat(20, move |_, _, it, _| *it = failed(kind)).run_pattern(Pattern::AllPairs);
    let missed = all(PairFailureKind::MissedThreshold);
    let unstarted = all(PairFailureKind::Unstarted);
    assert_eq!(
        (missed.verdict(), named(&missed), missed.facts.bad_hosts),
        (Verdict::Fail, vec!["cluster all hosts".to_owned()], vec![])
    );
    assert_eq!(
        (unstarted.verdict(), unstarted.suspects.clone(), unstarted.pairs.len()),
        (Verdict::Error, vec![], 30)
    );
}

#[test]
fn an_interrupted_mesh_keeps_its_rounds() {
    let mesh =
        Fabric::flat(6, |_, _, _, _| {}).with(|it| it.interrupted_after = 13).run_pattern(Pattern::AllPairs);
    assert_eq!((mesh.verdict(), mesh.pairs.len()), (Verdict::Interrupted, 6));
}

#[test]
fn hosts_are_read_as_people_write_them() {
    assert_eq!(
        hosts::parse_list("r[1-2]n[09-10, 3], a a,[::1]").unwrap().join(" "),
        "r1n09 r1n10 r1n3 r2n09 r2n10 r2n3 a a ::1"
    );
    let file = "\u{feff}# rack 1\r\n[compute]\r\nn[1-2] slots=8\r\n\r\n  root@n3:4 # spare\r\n\"n4\",n5;\r\n10.0.0.7";
    let names: Vec<_> = hosts::read_file(file, &mut drop).unwrap().into_iter().map(|it| it.name).collect();
    assert_eq!(names.join(" "), "n1 n2 root@n3 n4 n5 10.0.0.7");
    for bad in [
        "-oProxyCommand=x",
        "$(id)",
        "a`b`",
        "n[1-",
        "n[3-1]",
        "n[1-99999999999]",
        "n[1-200][1-200]",
        "a:22",
        "-l@a",
        "../a",
    ] {
        assert!(hosts::parse_list(bad).is_err(), "{bad}");
    }
    assert!(hosts::read_file("a\n10.0.0.1 b", &mut drop).unwrap_err().starts_with("line 2"));
}

#[test]
fn a_lone_pair_has_the_usual_limit_between_its_directions() {
    for (share, verdict) in [(0.3, Verdict::Fail), (0.85, Verdict::Fail), (0.99, Verdict::Pass)] {
        let uneven =
            move |job: &Job, _, it: &mut Measurement, _: &mut [Agent]| slow(it, [1.0, share][job.client]);
        assert_eq!(Fabric::flat(2, uneven).run_pattern(Pattern::AllPairs).verdict(), verdict, "{share}");
    }
    assert_eq!(
        Fabric::flat(2, |_, _, it, _| *it = failed(PairFailureKind::Failed))
            .run_pattern(Pattern::AllPairs)
            .verdict(),
        Verdict::Fail
    );
}

#[test]
fn two_of_three_hosts_that_are_slow_in_one_direction_are_named() {
    for (is_sending, words) in [(true, "sends badly"), (false, "receives badly")] {
        let fault = move |job: &Job, _, it: &mut Measurement, _: &mut [Agent]| {
            slow(it, if (if is_sending { job.client } else { job.server }) < 2 { 0.5 } else { 1.0 });
        };
        let mesh = Fabric::flat(3, fault).run_pattern(Pattern::AllPairs);
        assert_eq!(named(&mesh), ["direction n0", "direction n1"]);
        assert!(mesh.suspects.iter().all(|it| it.reason.contains(words)), "{:?}", mesh.suspects);
        // Four of the six cells are slow, and so is their median. The limit comes from the other two.
        let baseline = &mesh.baselines[0];
        let cells = mesh
            .latest_pairs(0)
            .flat_map(|pair| pair.directions())
            .filter_map(|direction| direction.gbit_per_second);
        assert_eq!(baseline.median_gbit, rbench_bench::median(cells));
        assert!(baseline.median_gbit < Some(240.0) && baseline.least_gbit > Some(340.0), "{baseline:?}");
    }
}

#[test]
fn a_check_that_a_pair_skipped_is_not_checked_by_the_mesh() {
    let mut mesh = Fabric::flat(4, |job, _, it, _| {
        it.findings.checks.extend((job.client == 2).then(|| Check::skip(CheckId::KernelLog, "not readable")));
    })
    .run_pattern(Pattern::AllPairs);
    assert_eq!((mesh.verdict(), &*mesh.unchecked()[0]), (Verdict::Pass, "kernel_log"));
    mesh.fail_on_skip();
    assert_eq!(mesh.verdict(), Verdict::Fail);
}

/// A phase may put a failed run down to the fabric's design, and then the check is all that is left of it.
#[test]
fn a_kernel_report_in_one_run_fails_the_mesh_without_a_suspect() {
    let mesh = Fabric::flat(4, |job, _, it, _| {
        let status = if (job.client, job.server) == (2, 1) { Status::Fail } else { Status::Skip };
        it.findings.checks.push(Check::new(CheckId::KernelLog, status, "the detail"));
    })
    .run_pattern(Pattern::AllPairs);
    assert_eq!((mesh.verdict(), mesh.suspects.len()), (Verdict::Fail, 0));
    let details: Vec<_> =
        mesh.checks.iter().filter(|it| it.id == CheckId::KernelLog).map(|it| &it.detail).collect();
    assert_eq!(details, ["first from n2 to n1: the detail"]);
}

#[test]
fn a_second_fault_does_not_put_the_blame_on_healthy_hosts() {
    let faults = |job: &Job, _, it: &mut Measurement, _: &mut [Agent]| match (job.client, job.server) {
        (_, 1) => *it = failed(PairFailureKind::Failed),
        (0, 2) | (2, 0) => it.latency_p50_ns = Some(40_000),
        _ => {}
    };
    assert_eq!(Fabric::flat(3, faults).run_pattern(Pattern::AllPairs).bad_hosts, ["n1"]);
}

#[test]
fn corruption_on_a_round_trip_has_no_direction() {
    let corrupts = |job: &Job, _, it: &mut Measurement, _: &mut [Agent]| {
        if job.server == 1 {
            *it = Measurement { is_round_trip_corrupt: true, ..failed(PairFailureKind::Failed) };
        }
    };
    assert_eq!(named(&Fabric::flat(5, corrupts).run_pattern(Pattern::AllPairs)), ["host n1"]);
}
