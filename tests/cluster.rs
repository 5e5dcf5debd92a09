//! Meshes through the real launchers. Run it under `scripts/lab/cluster 6`.

mod support;

use rustix::process::Signal;
use serde_json::{Value, json};
use support::{RBENCH, assert_contains, conda_environment, each, number, report, run, script, start, until};

/// Long enough to judge a shaped link by.
const MESH: &str = "rbench mesh --transport tcp -s 4K -D 0.3";
/// For tests of launching, where speed is not judged.
const QUICK: &str = "--transport tcp -s 1K -D 0.05 --suspect-bandwidth 0% --suspect-latency 1e9";
const LAUNCHERS: [&str; 3] = ["ssh", "mpi", "slurm"];
const OPEN_MPI_5: &str = "mpi5";

fn suspects(mesh: &Value) -> Vec<String> {
    mesh["suspects"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["kind"], it["hosts"]).replace('"', ""))
        .collect()
}

fn agents(host: &str) -> Vec<String> {
    run(&format!("cluster agents {host}")).expect(0, "").stdout.lines().map(str::to_owned).collect()
}

fn await_no_agent() {
    until("the agents and launchers to end", || (run("pgrep -f '[m]esh-agent'").status == 1).then_some(()));
}

fn mesh_by(launcher: &str) -> String {
    if launcher != OPEN_MPI_5 {
        return format!("rbench mesh --launcher {launcher}");
    }
    let folder = conda_environment("openmpi openmpi=5.0.11");
    format!(
        "PATH={0}/bin:$PATH rbench mesh --launcher mpi --launcher-arg=--prefix --launcher-arg={0}",
        folder.display()
    )
}

/// Returns once a round has been saved.
fn begin(launcher: &str, flags: &str) -> (support::Process, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("mesh.json");
    let mesh =
        start(&format!("{} --hosts n[1-6] {QUICK} {flags} --json -o {}", mesh_by(launcher), saved.display()));
    let read = || serde_json::from_slice::<Value>(&std::fs::read(&saved).ok()?).ok();
    let so_far = mesh.until("a round", || read().filter(|mesh| mesh["pairs"][0].is_object()));
    assert_eq!(so_far["verdict"], "interrupted");
    (mesh, folder)
}

#[test]
#[ignore = "needs the cluster"]
fn a_healthy_allocation_needs_no_flags_and_has_no_suspect() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().display();
    let flags = MESH.trim_start_matches("rbench mesh");
    let submit = format!(
        "cd {path} && RBENCH={RBENCH} sbatch --nodelist n[1-6] {} {flags}",
        script("mesh.sbatch").display()
    );
    run(&submit).expect(0, "Submitted");
    until("the job", || run("squeue -h").stdout.is_empty().then_some(()));
    run(&format!("cat {path}/*.log")).expect(0, "PASS: no suspect");
    let mesh = report(&format!("rbench report {path}/*.json"), 0);
    assert_eq!(mesh["hosts"], json!(["n1", "n2", "n3", "n4", "n5", "n6"]));
    assert_eq!(
        (mesh["pairs"].as_array().unwrap().len(), &mesh["agents"][4]["host"]),
        (15, &Value::from("n5"))
    );
    assert!(number(&mesh["pairs"][0]["gbit_per_second"]) * number(&mesh["pairs"][0]["latency_p50_ns"]) > 0.0);
    assert_eq!(each(&mesh["plan"]["topology"]["leaves"], "name"), ["odd", "even"]);
    assert_eq!(run(&format!("cat {path}/*.bad")).expect(0, "").stdout, "");
}

#[test]
#[ignore = "needs the cluster"]
fn a_throttled_host_and_a_bad_link_are_named_exactly() {
    let list = tempfile::NamedTempFile::new().unwrap();
    run("cluster throttle n3 60mbit && cluster spoil n5 n1 60mbit").expect(0, "");
    let ended =
        run(&format!("{MESH} --hosts n[1-6] --launcher ssh --json --bad-hosts {}", list.path().display()));
    run("cluster throttle n3 100mbit && tc -n n5 filter del dev eth0").expect(0, "");
    let mesh = ended.report(1);
    assert_eq!(suspects(&mesh), ["host [n3]", "link [n5,n1]"], "{:#}", mesh["suspects"]);
    assert_contains(mesh["suspects"][1]["reason"].as_str().unwrap(), "from n5 to n1 only");
    assert_eq!(std::fs::read_to_string(list.path()).unwrap(), "n3\n");
}

#[test]
#[ignore = "needs the cluster"]
fn a_killed_agent_is_named_and_the_rest_finish() {
    for launcher in LAUNCHERS.into_iter().chain([OPEN_MPI_5]) {
        let (mesh, _folder) = begin(launcher, "");
        // With it goes Open MPI's daemon on that host, as if the node had died.
        let daemon = "$(pgrep -x 'orted|prted' | grep -Fx \"$(ip netns pids n4)\")";
        run(&format!("kill -KILL {} {daemon}", agents("n4").join(" "))).expect(0, "");
        let mesh = mesh.wait().report(1);
        assert_eq!(suspects(&mesh), ["lost [n4]"], "{launcher}");
        let others = mesh["pairs"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|pair| pair["client"] != 3 && pair["server"] != 3);
        assert_eq!(others.filter(|pair| number(&pair["reverse_gbit_per_second"]) > 0.0).count(), 10);
        await_no_agent();
    }
}

#[test]
#[ignore = "needs the cluster"]
fn a_stalled_agent_is_named_and_ends_when_it_wakes() {
    let (mesh, _folder) = begin("ssh", "--timeout 2");
    let frozen = agents("n2").join(" ");
    run(&format!("kill -STOP {frozen}")).expect(0, "");
    let mesh = mesh.wait().report(1);
    assert_eq!(suspects(&mesh), ["lost [n2]"]);
    assert_contains(mesh["suspects"][0]["reason"].as_str().unwrap(), "stalled");
    run(&format!("kill -CONT {frozen}")).expect(0, "");
    await_no_agent();
}

#[test]
#[ignore = "needs the cluster"]
fn a_name_that_the_launcher_does_not_know_is_no_bad_host_and_one_named_twice_has_two_agents() {
    for launcher in LAUNCHERS.into_iter().chain([OPEN_MPI_5]) {
        let mesh = report(&format!("{} --hosts n2,n9,N1,n2 {QUICK}", mesh_by(launcher)), 1);
        assert_eq!(
            (suspects(&mesh), &mesh["bad_hosts"]),
            (vec!["launcher [n9]".into()], &json!([])),
            "{launcher}"
        );
        let hosts: Vec<_> =
            mesh["agents"].as_array().unwrap().iter().map(|agent| agent["host"].as_str()).collect();
        assert_eq!(
            (hosts, mesh["pairs"].as_array().unwrap().len()),
            (vec![Some("n2"), None, Some("n1"), Some("n2")], 3)
        );
    }
}

#[test]
#[ignore = "needs the cluster"]
fn no_agent_outlives_the_coordinator_and_no_command_line_or_environment_has_the_token() {
    for (launcher, signal) in
        LAUNCHERS.into_iter().flat_map(|launcher| [(launcher, Signal::INT), (launcher, Signal::KILL)])
    {
        let (mesh, _folder) = begin(launcher, "");
        assert_eq!(agents("").len(), 6);
        // The token is 64 hexadecimal digits. Open MPI has a key of its own, which is shorter.
        run("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -aE '[0-9a-f]{64}'").expect(1, "");
        for agent in agents("") {
            run(&format!("grep -aE '=[0-9a-f]{{64}}' /proc/{agent}/environ")).expect(1, "");
        }
        mesh.signal(signal);
        let ended = mesh.wait();
        if signal == Signal::INT {
            assert!(!ended.report(130)["pairs"].as_array().unwrap().is_empty());
            assert_eq!(agents(""), [""; 0], "{launcher}");
        }
        await_no_agent();
    }
}

#[test]
#[ignore = "needs the cluster"]
fn the_other_patterns_a_profile_and_thresholds_run() {
    let mesh = |flags: &str, status| report(&format!("rbench mesh --hosts n[1-4] {flags}"), status);
    let incast = mesh(&format!("{QUICK} --pattern many-to-one --target n3"), 0);
    assert!(
        incast["pairs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pair| &pair["server"])
            .eq([2, 2, 2].map(Value::from).iter())
    );
    let profile = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &profile,
        "[[test]]\nrun = 'bandwidth'\nsize = 64\ncount = 100\nverify = true\nmin_bandwidth = '10Gbit/s'",
    )
    .unwrap();
    let missed = mesh(
        &format!(
            "--transport tcp --pattern random --rounds 1 --seed 5 --profile {}",
            profile.path().display()
        ),
        1,
    );
    assert_eq!(suspects(&missed), ["cluster [n1,n2,n3,n4]"]);
    assert_contains(mesh("", 3)["error"]["message"].as_str().unwrap(), "has no RDMA device");
}

#[test]
#[ignore = "needs the cluster"]
fn ssh_starts_the_server_of_a_pair_and_leaves_none() {
    for flags in ["--launcher ssh", "--copy-agent"] {
        let suite =
            report(&format!("rbench qualify n1 {flags} --profile smoke --only ping --transport tcp"), 0);
        assert_eq!(suite["environment"][1]["host"], "n1");
        await_no_agent();
    }
    run("rbench ping stranger@n1 --launcher ssh --transport tcp").expect(3, "ssh-copy-id");
    run("rbench ping n1 --launcher-arg=-p1 --transport tcp")
        .expect(3, "Connection refused")
        .expect(3, "`ssh n1 true`");
}

#[test]
#[ignore = "needs the cluster"]
fn the_prolog_drains_a_node_with_the_reason_and_lets_a_good_one_run() {
    let prolog = std::env::var("SLURM_CONF").unwrap().replace("slurm.conf", "prolog");
    let environment =
        ["HOME", "PATH"].map(|name| format!("{name}='{}'", std::env::var(name).unwrap())).join(" ");
    for (node, fault) in [("n5", ""), ("n6", "MOCKNIC_DOWN=rail2")] {
        let on_the_mock = format!(
            "#!/bin/sh\nexec {} MOCKNIC_HOST=dgx-ib {fault} {RBENCH} \"$@\"",
            script("mocknic/mocknic").display()
        );
        std::fs::write(format!("{prolog}.{node}.rbench"), on_the_mock).unwrap();
        let line = format!(
            "chmod +x $0.{node}.rbench; {environment} RBENCH=$0.{node}.rbench {}",
            script("slurm-prolog").display()
        );
        std::fs::write(format!("{prolog}.{node}"), line).unwrap();
    }
    let (good, bad) = (run("srun -w n5 hostname"), run("timeout 20 srun -w n6 hostname"));
    let drained = run("sinfo -hR -o '%N %E'");
    run(&format!("rm {prolog}.n*; scontrol update NodeName=n6 State=RESUME"));
    until("the node", || (run("sinfo -h -n n6 -o %T").stdout == "idle\n").then_some(()));
    good.expect(0, "n5");
    assert!(!bad.stdout.contains("n6"), "{bad:?}");
    assert_eq!(drained.stdout, "n6 rbench: mlx5_4: link down\n");
}

#[test]
#[ignore = "needs the cluster"]
fn a_coordinator_that_was_stopped_blames_no_agent() {
    let list = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(list.path(), "earlier").unwrap();
    let (mesh, _folder) = begin("ssh", &format!("--timeout 2 --bad-hosts {}", list.path().display()));
    mesh.signal(Signal::STOP);
    until("the agents to give up", || {
        (1..=6).all(|host| agents(&format!("n{host}")).is_empty()).then_some(())
    });
    mesh.signal(Signal::CONT);
    let mesh = mesh.wait().report(1);
    assert_contains(mesh["error"]["message"].as_str().unwrap(), "the coordinator was stopped for");
    assert_eq!((suspects(&mesh), std::fs::read_to_string(list.path()).unwrap()), (vec![], "earlier".into()));
    await_no_agent();
}

/// The hosts share this machine's files, so the program that is sent cannot be run where it is.
#[test]
#[ignore = "needs the cluster"]
fn a_copied_agent_needs_nothing_installed_and_leaves_nothing() {
    let scratch = support::Scratch::new();
    scratch.run(&format!("strip -o sent {RBENCH} && chmod -x sent")).expect(0, "");
    let folders = || run("ls -d /tmp/rbench-agent.*").stdout;
    for launcher in ["ssh", "slurm"] {
        let flags = format!("--timeout 3 --copy-agent --agent-path {}", scratch.path("sent").display());
        let (mesh, _folder) = begin(launcher, &flags);
        let stopped = agents("n4").join(" ");
        run(&format!("kill -STOP {stopped}")).expect(0, "");
        assert_eq!(suspects(&mesh.wait().report(1)), ["lost [n4]"], "{launcher}");
        assert_eq!(folders(), "");
        run(&format!("kill -KILL {stopped}"));
        await_no_agent();
    }
}

#[test]
#[ignore = "needs the cluster"]
fn a_host_that_cannot_run_the_copied_agent_is_named_with_the_remedy() {
    let scratch = support::Scratch::new();
    let sent = |change: &str| {
        scratch.run(&format!("strip -o sent {RBENCH} && {change}")).expect(0, "");
        scratch.path("sent").display().to_string()
    };
    for (change, words) in [
        (
            r"printf '\267' | dd of=sent bs=1 seek=18 conv=notrunc",
            "the host is x86_64, and this rbench is for aarch64",
        ),
        ("sed -i s/libibverbs.so.1/libibverbs.so.X/ sent", "libibverbs.so.X: cannot open"),
    ] {
        for launcher in ["ssh", "slurm"] {
            let flags = format!("--copy-agent --agent-path {}", sent(change));
            let mesh =
                report(&format!("rbench mesh --hosts n[1-2] --launcher {launcher} {QUICK} {flags}"), 3);
            let reason = mesh["suspects"][1]["reason"].as_str().unwrap();
            assert_eq!(reason.matches(words).count(), 1, "{launcher}: {reason}");
            assert!(reason.contains("install r"), "{reason}");
            assert_eq!(run("ls -d /tmp/rbench-agent.*").stdout, "");
        }
    }
}

const LOADS: &str =
    "--hosts n[1-6] --launcher ssh --pattern ring,all-to-all,bisection,many-to-one --suspect-latency 1e9";

#[test]
#[ignore = "needs the cluster"]
fn every_load_fills_healthy_links_and_passes() {
    let mesh = report(&format!("rbench mesh --transport tcp -s 4K -D 0.6 {LOADS} --oversubscription 1:1"), 0);
    let loads = mesh["loads"].as_array().unwrap();
    assert_eq!(Vec::from_iter(loads.iter().map(|it| it["flows"].as_array().unwrap().len())), [6, 30, 6, 5]);
    // Flows that ran one after another would add up to more than the shaped links carry.
    for (load, links) in loads.iter().zip([6.0, 6.0, 6.0, 1.0]) {
        assert!((0.07..0.115).contains(&(number(&load["total_gbit"]) / links)), "{load:#}");
        assert!(number(&load["loaded_latency"]["p50_ns"]) > number(&load["idle_latency"]["p50_ns"]));
    }
}

#[test]
#[ignore = "needs the cluster"]
fn every_load_shows_a_throttled_link_and_names_only_its_host() {
    run("cluster throttle n3 40mbit").expect(0, "");
    let ended = run(&format!("rbench mesh --transport tcp -s 4K -D 0.6 {LOADS} --target n3 --json"));
    run("cluster throttle n3 100mbit").expect(0, "");
    let mesh = ended.report(1);
    assert_eq!(suspects(&mesh), ["host [n3]"], "{:#}", mesh["suspects"]);
    for load in mesh["loads"].as_array().unwrap() {
        assert!((0.025..0.047).contains(&number(&load["hosts"][2]["received_gbit"])), "{load:#}");
    }
    assert!(number(&mesh["loads"][0]["all_reduce_bus_gbyte_per_second"]) < 0.047 / 8.0);
}

#[test]
#[ignore = "needs the cluster"]
fn a_repeated_mesh_outlasts_a_host_and_a_killed_coordinator_leaves_its_rounds() {
    let (mesh, folder) = begin("ssh", "--pattern random,ring --rounds 2 --for 1h");
    let saved = || -> Value {
        serde_json::from_slice(&std::fs::read(folder.path().join("mesh.json")).unwrap()).unwrap()
    };
    let passes = || saved()["history"]["passes"].as_u64().unwrap();
    run(&format!("kill -KILL {}", agents("n4").join(" "))).expect(0, "");
    let before = passes();
    mesh.until("two more passes", || (passes() >= before + 2).then_some(()));
    mesh.signal(Signal::KILL);
    mesh.wait();
    await_no_agent();
    let mesh = saved();
    assert_eq!(
        (suspects(&mesh), each(&mesh["history"]["events"], "subject")),
        (vec!["lost [n4]".into()], vec!["n4".into()])
    );
    assert_eq!(mesh["loads"][0]["flows"].as_array().unwrap().len(), 5);
}

#[test]
#[ignore = "needs the cluster"]
fn agents_on_the_host_of_mpirun_get_the_token_too() {
    report(&format!("rbench mesh --hosts localhost,localhost --launcher mpi {QUICK} --start-timeout 20"), 0);
}

#[test]
#[ignore = "needs the cluster"]
fn only_a_host_that_does_not_answer_is_bad_and_not_one_with_an_unknown_key_or_a_stopped_agent() {
    let scratch = support::Scratch::new();
    scratch.run("sed 's/^[*]/n1,n2,n5/' /run/cluster/known_hosts >known").expect(0, "");
    let jumps = "Host n4\nProxyJump 198.18.9.97\nHost 198.18.9.98\nProxyJump n1";
    scratch.write("config", format!("UserKnownHostsFile known\nIdentityFile /run/cluster/key\n{jumps}"));
    // n5 answers ssh, and can reach nothing itself.
    let block = "route add unreachable default table 9\nrule add pref 9 not sport 22 iif lo table 9";
    run(&format!("ip -n n5 -batch - <<<'{block}'")).expect(0, "");
    let hosts = "n[1-5],198.18.9.98,198.18.9.99";
    let ended =
        scratch.run(&format!("{} --hosts {hosts} {QUICK} --launcher-arg=-Fconfig --json", mesh_by("ssh")));
    run("ip -n n5 rule delete pref 9").expect(0, "");
    let mesh = ended.report(1);
    let kinds = each(&mesh["suspects"], "kind");
    assert_eq!(kinds, ["launcher", "launcher", "launcher", "missing", "missing"], "{:#}", mesh["suspects"]);
    for (suspect, words) in
        ["accept that host's key", "No route to host", "No route to host"].iter().enumerate()
    {
        assert_contains(mesh["suspects"][suspect]["reason"].as_str().unwrap(), words);
    }
    assert_eq!(mesh["bad_hosts"], json!(["198.18.9.98", "198.18.9.99"]));
    let cut_off = report(&format!("{} --hosts 198.18.9.98,198.18.9.99 {QUICK}", mesh_by("ssh")), 3);
    assert_eq!(cut_off["bad_hosts"], json!([]));

    let (mesh, _folder) = begin("slurm", "");
    run(&format!("kill -TERM {}", agents("n4").join(" "))).expect(0, "");
    let mesh = mesh.wait().report(1);
    assert_eq!((suspects(&mesh), &mesh["bad_hosts"]), (vec!["launcher [n4]".into()], &json!([])));
}

#[test]
#[ignore = "needs the cluster"]
fn all_agents_start_through_a_jump_host_with_the_stock_limit_on_new_connections() {
    let hosts = ["n[2-5]"; 8].join(",");
    let flags = "--launcher-arg=-Jn1 --pattern random --rounds 1 --start-timeout 120 --timeout 30";
    report(&format!("{} --hosts {hosts} {QUICK} {flags}", mesh_by("ssh")), 0);
}

#[test]
#[ignore = "needs the cluster"]
fn an_agent_gets_all_gpus_and_cpus_of_its_node_however_the_job_divides_them() {
    let scratch = support::Scratch::new();
    let note = "echo $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE >>seen";
    scratch.write("agent", format!("#!/bin/sh\n{note}\nexec '{RBENCH}' \"$@\""));
    let mesh =
        format!("rbench mesh --launcher slurm {QUICK} --agent-path {}", scratch.path("agent").display());
    for (job, seen) in [
        ("-N3 --ntasks-per-node=4 --gpus-per-task=1", "4 4\n"),
        ("-N3 --gpus=12 --exclusive", "4 8\n"),
        ("-N3 --gpus=12 --ntasks-per-gpu=1", "4 4\n"),
        ("", "4 8\n"),
    ] {
        let line = match job {
            "" => format!("{mesh} --hosts n[1-3]"),
            job => format!("salloc {job} {mesh}"),
        };
        scratch.run(&format!("chmod +x agent; rm -f seen; {line}")).expect(0, "PASS");
        assert_eq!(scratch.read("seen"), seen.repeat(3), "{job}");
    }
    // Slurm divides these unevenly.
    scratch.run(&format!("rm seen; salloc -N3 --gpus=7 {mesh}")).expect(0, "PASS");
    assert_eq!(scratch.read("seen").lines().map(|line| line[..1].parse::<u8>().unwrap()).sum::<u8>(), 7);
}
