//! The files of hosts, topologies and expectations are read or refused within a cap on time and memory.

use crate::support::*;

/// Each command reads `f`, and is then refused for its baseline, so that nothing starts.
const HOSTS: &str = "mesh --hosts ./f --baseline absent";
const TOPOLOGY: &str = "mesh --hosts n[1-9] --topology f --baseline absent";
const EXPECTATIONS: &str = "mesh --hosts n[1-9] --expect f --baseline absent";

/// The caps are on the processor's time, which a busy machine does not stretch. A quadratic reader needs minutes.
#[track_caller]
fn assert_is_refused(scratch: &Scratch, command: &str, file: &str, words: &str) {
    scratch.write("f", file);
    let ended = scratch.run(&format!("ulimit -t 20 -v 800000; rbench {command}"));
    let is_short = ended.stderr.len() < 1000;
    assert!(
        ended.status == 2 && is_short && ended.stderr.contains(words),
        "{file:.300}\ngave {}: {:.999}",
        ended.status,
        ended.stderr
    );
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn files_that_are_small_and_mean_much_are_refused_at_once() {
    let scratch = Scratch::new();
    let letters = "a".repeat(60_000);
    let chain = numbered(1000, |at| format!("[g{at}:children]\ng{}\n", at + 1));
    for (command, file, words) in [
        (HOSTS, numbered(300_000, |at| format!("n{at} ")), "more than 16384 hosts"),
        (HOSTS, numbered(16_000, |at| format!("n{at}.example.com ")), "no threshold"),
        (HOSTS, "node[1:16000]\n".repeat(200_000), "more than 16384 hosts"),
        (HOSTS, format!("[all]\n{}", "node[1:16000]\n".repeat(200_000)), "hosts in all"),
        (HOSTS, format!("n[1-16000]{letters}"), "longer than 255 bytes"),
        (HOSTS, format!("n[{}1-16000]", "0".repeat(60_000)), "not a rising range"),
        (HOSTS, format!("n[1-16000]{}", "[1]".repeat(200)), "more than 8 ranges"),
        (HOSTS, format!("n[1:16000] ansible_host={letters}"), "longer than 255 bytes"),
        (HOSTS, format!("[{}]\nn[1:16000]", letters.repeat(16)), "longer than 255 bytes"),
        (HOSTS, format!("[all:children]\n{letters}"), "longer than 255 bytes"),
        (HOSTS, format!("{chain}[g1000]\nn[1:16000]"), "no threshold"),
        (
            HOSTS,
            numbered(500_000, |at| format!("[{}:children]\n{}\n", at / 700, at % 700))[..4_000_000].into(),
            "children in all",
        ),
        (TOPOLOGY, format!("SwitchName=s Nodes=n[1-16000]{letters}"), "longer than 255 bytes"),
        (
            TOPOLOGY,
            numbered(9000, |at| format!("SwitchName=s{at} Nodes=n[1-16000]{}\n", &letters[..240])),
            "16 MiB",
        ),
        (TOPOLOGY, numbered(90_000, |at| format!("SwitchName=s{at} Nodes=n[1-16000]\n")), "a million names"),
        (EXPECTATIONS, format!("[[ports]]\nnames = '{}'", "m[1-16000] ".repeat(5000)), "over 1024"),
    ] {
        assert_is_refused(&scratch, command, &file, words);
    }
}

/// Joins the parts of the formats at random, and repeats some of them many times.
#[test]
fn no_mixture_of_their_parts_crashes_or_stalls_a_reader() {
    let hosts = "n|node[1-16000]|[1:99]|[|]|,| |\n|\r|:|@|^|=|'|.|é|[all]\n|[a:children]\n|[a:vars]\n| ansible_host=| slots=|99999999999999999999";
    let topology = "SwitchName=s|BlockName=| Nodes=| Switches=|n[1-16000]|[|]|,|\n|\\\n|\"|é|\nSwitch 9 \"S-1\" # \"a\"\n|[1] \"H-2\"[1](2) # \"n1 d\"|(|)";
    let expectations = "[[ports]]\n|[gpus]\n|names = |count = |rate = |mtu = |pci_id = |'m[1-16000]'|'m[1-9]:1'|[|]|{|a=|,|\n|'|é|99999999999999999999|1";
    let scratch = Scratch::new();
    let mut state = 27u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % limit
    };
    for (command, parts, bytes) in
        [(HOSTS, hosts, 1 << 18), (TOPOLOGY, topology, 1 << 18), (EXPECTATIONS, expectations, 1 << 13)]
    {
        let parts = Vec::from_iter(parts.split('|'));
        for _ in 0..150 {
            let runs = (0..1 + below(6)).map(|_| {
                let run: String = (0..1 + below(4)).map(|_| parts[below(parts.len())]).collect();
                run.repeat(if below(4) == 0 { bytes / run.len() } else { 1 })
            });
            assert_is_refused(&scratch, command, &runs.collect::<String>(), "");
        }
    }
}
