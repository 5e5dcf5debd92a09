//! Starts agents through srun, mpirun or ssh. Host names go in files or as arguments of their own,
//! and the token goes down their standard input.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rbench_bench::Token;
use rbench_transports::{Error, Result};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use super::{
    AGENT_COMMAND,
    agent::AgentId,
    copy_agent::{self, AgentCopy},
    slurm::Nodes,
};
use crate::mesh::setup::hosts::{self, Login};

const MAX_OUTPUT_LEN: usize = 300;
const MAX_READ_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    /// Open MPI's `mpirun`.
    Mpi,
    Ssh,
}

impl Launcher {
    pub fn program(self) -> &'static str {
        match self {
            Self::Slurm => "srun",
            Self::Mpi => "mpirun",
            Self::Ssh => "ssh",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub launcher: Launcher,
    /// More for the launcher's own command line.
    pub arguments: Vec<OsString>,
    /// For each host of a host file, in the order of the hosts. Slurm needs only the names.
    pub logins: Vec<Login>,
    /// rbench, on the hosts. With `copies_agent`, on this host.
    pub agent_path: PathBuf,
    /// Not with [`Launcher::Mpi`].
    pub copies_agent: bool,
    /// Where the agents reach this host. Without it, they try each of its addresses.
    pub bind: Option<IpAddr>,
    pub start_timeout: Duration,
    /// An agent that is silent for this long has stalled.
    pub silence: Duration,
}

/// What every agent is told.
pub(super) struct LaunchContext<'a> {
    pub launch: &'a Launch,
    pub hosts: &'a [String],
    pub coordinator: Vec<SocketAddr>,
    pub token: &'a Token,
    pub copy: Option<AgentCopy>,
    /// If it is the launcher.
    pub slurm: Option<Nodes>,
}

/// One running launcher.
pub(super) struct Process {
    /// The indices of the hosts whose agents it starts.
    pub hosts: Vec<usize>,
    pub deadline: Instant,
    child: Child,
    /// Holds its output, and any list of nodes.
    folder: TempDir,
}

impl LaunchContext<'_> {
    /// The hosts in the groups that one launcher can start. A job step gives each of its nodes the same. The death of
    /// one node ends all of an mpirun of Open MPI 5, whatever its options.
    pub fn together(&self) -> Vec<Vec<usize>> {
        self.groups(|host| self.slurm.as_ref().map(|slurm| slurm.share_of(host)))
    }

    /// The smallest groups. Slurm would make a node's second job wait for its first.
    pub fn apart(&self) -> Vec<Vec<usize>> {
        self.groups(hosts::key)
    }

    fn groups<K: Ord>(&self, key: impl Fn(&str) -> K) -> Vec<Vec<usize>> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, host) in self.hosts.iter().enumerate() {
            groups.entry((self.slurm.is_none().then_some(index), key(host))).or_default().push(index);
        }
        groups.into_values().collect()
    }

    /// Starts the agents of one group.
    pub fn start(&self, hosts: Vec<usize>) -> Result<Process> {
        let no_folder = |cause| {
            Error::unavailable("create a temporary folder", cause)
                .with_hint("set TMPDIR to a folder that you can write to")
        };
        let folder = tempfile::Builder::new().prefix("rbench-").tempdir().map_err(no_folder)?;
        let output = File::create(folder.path().join("output")).map_err(no_folder)?;
        let program = self.launch.launcher.program();
        self.spawn(hosts, folder, output).map_err(|cause| {
            let hint = match cause.kind() {
                io::ErrorKind::NotFound => format!("install {program}, or choose another --launcher"),
                _ => format!("check that you can run {program}, and the limits in `ulimit -a`"),
            };
            Error::unavailable(format!("run {program}"), cause).with_hint(hint)
        })
    }

    fn spawn(&self, hosts: Vec<usize>, folder: TempDir, output: File) -> io::Result<Process> {
        let mut command = match (&self.slurm, self.launch.launcher) {
            (Some(slurm), _) => self.srun(slurm, &hosts, folder.path())?,
            (None, Launcher::Mpi) => self.mpirun(hosts[0], folder.path()),
            (None, _) => self.ssh(hosts[0])?,
        };
        // srun would hand the whole environment to every node.
        command.env_remove(Token::VARIABLE);
        // In a group of its own, so that Ctrl-C reaches only the coordinator, which then ends the run in order.
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(output.try_clone()?)
            .stderr(output)
            .process_group(0)
            .spawn()?;
        if let Some(mut pipe) = child.stdin.take() {
            let secret = self.token.secret().to_owned();
            let program = self.copy.as_ref().map(|copy| Arc::clone(&copy.bytes)).unwrap_or_default();
            // The write ends with the launcher, which will say itself what went wrong.
            thread::Builder::new()
                .spawn(move || writeln!(pipe, "{secret}").and_then(|()| pipe.write_all(&program)))?;
        }
        Ok(Process { hosts, deadline: Instant::now() + self.launch.start_timeout, child, folder })
    }

    fn login(&self, host: usize) -> Login {
        self.launch.logins.get(host).cloned().unwrap_or_default()
    }

    fn destination(&self, host: usize) -> String {
        self.login(host).destination(&self.hosts[host])
    }

    fn agent(&self, agent_id: impl ToString) -> Vec<String> {
        let addresses: Vec<_> = self.coordinator.iter().map(ToString::to_string).collect();
        let program = match &self.copy {
            Some(copy) => copy.command().to_vec(),
            None => vec![self.launch.agent_path.to_string_lossy().into()],
        };
        [program, vec![AGENT_COMMAND.into(), agent_id.to_string(), addresses.join(",")]].concat()
    }

    fn srun(&self, slurm: &Nodes, hosts: &[usize], folder: &Path) -> io::Result<Command> {
        let mut agents: BTreeMap<&str, usize> = BTreeMap::new();
        hosts.iter().for_each(|host| *agents.entry(slurm.name_of(&self.hosts[*host])).or_default() += 1);
        // Every node gets as many tasks as the one that is named most. Those left over end at once.
        let nodes = agents.len();
        let each = agents.values().copied().max().unwrap_or(1);
        let node_file = folder.join("nodes");
        fs::write(&node_file, agents.into_keys().flat_map(|node| [node, "\n"]).collect::<String>())?;
        let mut command = Command::new(Launcher::Slurm.program());
        slurm.ask_for_whole_nodes(&mut command, &self.hosts[hosts[0]], (nodes, each), &self.launch.arguments);
        command
            .arg("--nodelist")
            .arg(node_file)
            .args([
                format!("--nodes={nodes}"),
                format!("--ntasks={}", nodes * each),
                format!("--ntasks-per-node={each}"),
            ])
            .arg(format!("--immediate={}", self.launch.start_timeout.as_secs().max(1)))
            // One task's or node's death must not end the others.
            .args(["--kill-on-bad-exit=0", "--no-kill", "--wait=0"])
            .args(["--job-name=rbench", "--cpu-bind=none", "--mpi=none"])
            // Each line of output then starts with the number of its task, so that it can be put down to its host.
            .args(["--export=ALL", "--label", "--input=all"])
            .args(&self.launch.arguments)
            .args(self.agent(AgentId::FROM_SLURM));
        Ok(command)
    }

    fn mpirun(&self, host: usize, folder: &Path) -> Command {
        let mut command = Command::new(Launcher::Mpi.program());
        command
            .args(["--oversubscribe", "--bind-to", "none"])
            .args(geteuid().is_root().then_some("--allow-run-as-root"))
            .args(&self.launch.arguments)
            .args(["-np", "1", "--host", &self.destination(host)])
            .args(self.agent(host))
            // Several at once would race to make the same session folder.
            .env("TMPDIR", folder);
        command
    }

    fn ssh(&self, host: usize) -> io::Result<Command> {
        // The far end gives this to a shell.
        let line = shlex::try_join(self.agent(host).iter().map(String::as_str)).map_err(io::Error::other)?;
        // ssh must give up first, as only it can tell that the host does not answer.
        let timeout = format!("ConnectTimeout={}", (self.launch.start_timeout.as_secs() * 2 / 3).max(1));
        let mut command = Command::new(Launcher::Ssh.program());
        command
            // ssh takes the first value of an option, so the user's come first.
            .args(&self.launch.arguments)
            .args(["-T", "-o", "BatchMode=yes", "-o", &timeout, "-o", "ServerAliveInterval=15"])
            .args(self.login(host).ssh_port.map(|port| format!("-p{port}")))
            .args(["--", &self.destination(host), &format!("exec {line}")]);
        Ok(command)
    }
}

/// srun names the tasks that have failed on a host, as in `srun: error: n3: tasks 4-5: Exited with exit code 1`.
fn lines_of_slurm_tasks<'a>(output: &'a str, host: &str) -> Option<Vec<&'a str>> {
    let (_, rest) = output.split_once(&format!("srun: error: {host}: task"))?;
    let task: String = rest.trim_start_matches(['s', ' ']).chars().take_while(char::is_ascii_digit).collect();
    let own: Vec<_> =
        output.lines().filter_map(|line| line.trim_start().strip_prefix(&task)?.strip_prefix(": ")).collect();
    (!own.is_empty()).then_some(own)
}

/// Whether ssh, which mpirun runs too, says that nothing answers at the host's address. An agent that cannot call
/// back, and ssh about a jump host, print the same causes.
pub(super) fn is_host_unreachable(output: &str) -> bool {
    let has_a_jump_host =
        ["UNKNOWN port 65535", "kex_exchange_identification", "ssh_exchange_identification"]
            .iter()
            .any(|words| output.contains(words));
    let about_the_host = if has_a_jump_host { "open failed: connect failed" } else { "ssh: connect to host" };
    let cause = output.split_once(about_the_host).and_then(|(_, rest)| rest.split_once(": "));
    cause.is_some_and(|(_, cause)| {
        ["No route to host", "Host is down", "Connection timed out"]
            .iter()
            .any(|words| cause.starts_with(words))
    })
}

impl Process {
    /// Whether an sshd has hung up at once, as it does beyond `MaxStartups`.
    pub fn was_turned_away(&self) -> bool {
        let output = self.output_about("");
        let words = ["kex_exchange_identification", "Connection closed by", "Connection reset by"];
        words.iter().any(|words| output.starts_with(words)) || output.contains("MaxStartups")
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// What the launcher and the agent of `host` have printed, on one line, and any remedy for it.
    pub fn output_about(&self, host: &str) -> String {
        let mut output = Vec::new();
        // Without it, the host is still reported.
        let _ = File::open(self.folder.path().join("output"))
            .and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut output));
        let output = String::from_utf8_lossy(&output);
        let lines = lines_of_slurm_tasks(&output, host).unwrap_or_else(|| output.lines().collect());
        let is_noise = |line: &&str| {
            line.starts_with("---")
                || line.starts_with("Warning: Permanently added")
                || line.contains("PRTE ERROR")
        };
        let words: Vec<_> =
            lines.into_iter().filter(|line| !is_noise(line)).flat_map(str::split_whitespace).collect();
        let text = words.join(" ");
        let remedy = copy_agent::remedy(&text).map_or(String::new(), |remedy| format!("; {remedy}"));
        text.chars().take(MAX_OUTPUT_LEN).collect::<String>() + &remedy
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ssh_says_of_the_host_itself_makes_it_unreachable() {
        let closed = "Connection closed by UNKNOWN port 65535";
        for (output, is_unreachable) in [
            ("ssh: connect to host n3 port 22: No route to host", true),
            ("ssh: connect to host fd00::3 port 22: Connection timed out", true),
            ("ssh: connect to host n3 port 22: Connection refused", false),
            (&format!("channel 0: open failed: connect failed: No route to host {closed}"), true),
            (&format!("ssh: connect to host jump port 22: No route to host {closed}"), false),
            ("Connection timed out during banner exchange", false),
            ("error: cannot reach the coordinator: 10.0.0.1:4000: No route to host (os error 113)", false),
        ] {
            assert_eq!(is_host_unreachable(output), is_unreachable, "{output}");
        }
    }
}
