//! The command that shows one suspect of a mesh again.

use rbench_suites::mesh::{Mesh, Pattern, Suspect, SuspectKind};

use crate::page::join;

const PARTNERS: usize = 3;
/// A repeat must not replace the mesh's own files.
const OUTPUTS: [&str; 4] = ["-o", "--output", "--bad-hosts", "--title"];

/// Leaves out each of `flags` with its value, in any of the forms `-o X`, `-oX` and `--output=X`.
fn without(words: Vec<String>, flags: &[&str]) -> Vec<String> {
    let mut is_a_value = false;
    let is_kept = |word: &String| {
        let has_its_value = |flag: &&str| {
            word.strip_prefix(flag).is_some_and(|rest| flag.len() == 2 || rest.starts_with('='))
        };
        !std::mem::replace(&mut is_a_value, flags.contains(&word.as_str()))
            && !is_a_value
            && !flags.iter().any(has_its_value)
    };
    words.into_iter().filter(is_kept).collect()
}

/// The mesh's own command, narrowed to the suspect and good partners where pairs alone can show the fault.
pub(super) fn command(mesh: &Mesh, suspect: &Suspect) -> Option<String> {
    let given = shlex::split(mesh.invocation.command_line.as_ref()?)?;
    let mut words = without(given.into_iter().skip_while(|word| word != "mesh").collect(), &OUTPUTS);
    words.first()?;
    words.retain(|word| word != "--json");
    // A retest chooses its own hosts, by the first mesh's suspects.
    if mesh.plan.retest_of.is_none()
        && suspect.switch.is_none()
        && suspect.kind != SuspectKind::Cluster
        && !mesh.plan.patterns().any(Pattern::is_load)
    {
        let hosts =
            suspect.agents.iter().copied().chain(mesh.good_hosts(*suspect.agents.first()?).take(PARTNERS));
        let hosts = Vec::from_iter(hosts.map(|host| &mesh.hosts[host]));
        if hosts.len() > 1 {
            words = without(words, &["--hosts"]);
            words.extend(["--hosts".into(), join(hosts, ",")]);
        }
        let is_a_rail = |port: &&&str| mesh.baselines.iter().any(|it| it.rail.as_deref() == Some(port));
        let needs_all_rails = mesh.plan.cross_rail || mesh.plan.at_once;
        if let Some(port) = suspect.port_names().first().filter(is_a_rail).filter(|_| !needs_all_rails) {
            words = without(words, &["-d", "--device", "--expect-ports"]);
            words.extend(["-d".into(), (*port).into()]);
        }
    }
    shlex::try_join(["rbench"].into_iter().chain(words.iter().map(String::as_str))).ok()
}
