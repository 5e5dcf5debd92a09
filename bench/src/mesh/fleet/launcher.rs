//! Starts agents through srun, mpirun or ssh. Host names go in files or as arguments of their own,
//! and the token goes in the environment or down a pipe.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    net::{IpAddr, SocketAddr},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;

use super::{
    AGENT_COMMAND,
    agent::{Place, TOKEN_VARIABLE},
};
use crate::mesh::hosts::without_user;

const LONGEST_COMPLAINT: usize = 300;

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
    /// rbench, on the hosts.
    pub agent_path: PathBuf,
    /// Where the agents reach this host. Without it, they try each of its addresses.
    pub bind: Option<IpAddr>,
    pub start_timeout: Duration,
    /// An agent that is silent for this long has stalled.
    pub silence: Duration,
}

/// What every agent is told.
pub(super) struct Invocation<'a> {
    pub launch: &'a Launch,
    pub hosts: &'a [String],
    pub coordinator: Vec<SocketAddr>,
    pub secret: &'a str,
}

/// One running launcher.
pub(super) struct Process {
    /// The indices of the hosts whose agents it starts.
    pub hosts: Vec<usize>,
    pub deadline: Instant,
    child: Child,
    /// Holds its host file and its output.
    folder: TempDir,
}

impl Invocation<'_> {
    /// The hosts in the smallest groups that can each have a launcher of their own. Slurm would
    /// make a node's second job wait for its first.
    pub fn apart(&self) -> Vec<Vec<usize>> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, host) in self.hosts.iter().enumerate() {
            let own = (self.launch.launcher != Launcher::Slurm).then_some(index);
            groups.entry((own, without_user(host))).or_default().push(index);
        }
        groups.into_values().collect()
    }

    /// Starts the agents of all hosts, or of one group of `apart`.
    pub fn start(&self, indices: Vec<usize>) -> io::Result<Process> {
        let (launch, folder) = (self.launch, tempfile::Builder::new().prefix("rbench-").tempdir()?);
        let hosts = &indices.iter().map(|index| self.hosts[*index].clone()).collect::<Vec<_>>();
        let mut command = match launch.launcher {
            Launcher::Slurm => self.srun(hosts, &folder)?,
            Launcher::Mpi => mpirun(hosts, &folder)?,
            Launcher::Ssh => self.ssh(),
        };
        let place = match (launch.launcher, &indices[..]) {
            (Launcher::Slurm, _) => Place::FROM_SLURM.into(),
            (_, [only]) => only.to_string(),
            _ => Place::FROM_MPI.into(),
        };
        let addresses: Vec<_> = self.coordinator.iter().map(ToString::to_string).collect();
        let agent = [&launch.agent_path.to_string_lossy(), AGENT_COMMAND, &place, &addresses.join(",")];
        if launch.launcher == Launcher::Ssh {
            // The far end gives this to a shell.
            let line = shlex::try_join(agent).map_err(io::Error::other)?;
            command.args(["--", &hosts[0], &format!("exec {line}")]).stdin(Stdio::piped());
        } else {
            command.args(&launch.arguments).args(agent).env(TOKEN_VARIABLE, self.secret).stdin(Stdio::null());
        }
        let output = File::create(folder.path().join("output"))?;
        // In a group of its own, so that Ctrl-C reaches only the coordinator, which then ends the run in order.
        let mut child = command.stdout(output.try_clone()?).stderr(output).process_group(0).spawn()?;
        if let Some(mut pipe) = child.stdin.take() {
            // A launcher that has ended already will say why itself.
            let _ = writeln!(pipe, "{}", self.secret);
        }
        Ok(Process { hosts: indices, deadline: Instant::now() + launch.start_timeout, child, folder })
    }

    fn srun(&self, hosts: &[String], folder: &TempDir) -> io::Result<Command> {
        let mut agents: BTreeMap<&str, usize> = BTreeMap::new();
        hosts.iter().for_each(|host| *agents.entry(without_user(host)).or_default() += 1);
        // Every node gets as many tasks as the one that is named most. Those left over end at once.
        let (nodes, each) = (agents.len(), agents.values().copied().max().unwrap_or(1));
        let mut command = Command::new(Launcher::Slurm.program());
        command
            .arg(flag("--nodelist=", host_file(folder, agents.into_keys())?))
            .args([
                format!("--nodes={nodes}"),
                format!("--ntasks={}", nodes * each),
                format!("--ntasks-per-node={each}"),
            ])
            .arg(format!("--immediate={}", self.launch.start_timeout.as_secs().max(1)))
            // One task's or node's death must not end the others.
            .args(["--kill-on-bad-exit=0", "--no-kill", "--wait=0"])
            .args([
                "--job-name=rbench",
                "--overcommit",
                "--overlap",
                "--cpu-bind=none",
                "--mpi=none",
                "--export=ALL",
                "--input=none",
            ]);
        Ok(command)
    }

    /// ssh takes the first value of an option, so the user's come first.
    fn ssh(&self) -> Command {
        let mut command = Command::new(Launcher::Ssh.program());
        let patience = format!("ConnectTimeout={}", self.launch.start_timeout.as_secs().max(1));
        command.args(&self.launch.arguments).args([
            "-T",
            "-o",
            "BatchMode=yes",
            "-o",
            &patience,
            "-o",
            "ServerAliveInterval=15",
        ]);
        command
    }
}

fn mpirun(hosts: &[String], folder: &TempDir) -> io::Result<Command> {
    let mut command = Command::new(Launcher::Mpi.program());
    command
        .args(["-np", &hosts.len().to_string(), "--hostfile"])
        .arg(host_file(folder, hosts.iter().map(String::as_str))?)
        // Rank N goes to line N, and one rank's death must not end the others.
        .args([
            "--map-by",
            "seq",
            "--enable-recovery",
            "--oversubscribe",
            "--bind-to",
            "none",
            "-x",
            TOKEN_VARIABLE,
        ])
        .args(geteuid().is_root().then_some("--allow-run-as-root"))
        // By default daemons start and relay for each other, so a dead node would take others with it.
        .envs([("OMPI_MCA_routed", "direct"), ("OMPI_MCA_plm_rsh_no_tree_spawn", "1")])
        // Several at once would race to make the same session folder.
        .env("TMPDIR", folder.path());
    Ok(command)
}

fn host_file<'a>(folder: &TempDir, hosts: impl Iterator<Item = &'a str>) -> io::Result<PathBuf> {
    let path = folder.path().join("hosts");
    fs::write(&path, hosts.flat_map(|host| [host, "\n"]).collect::<String>()).map(|()| path)
}

fn flag(name: &str, path: PathBuf) -> OsString {
    let mut flag = OsString::from(name);
    flag.push(path);
    flag
}

impl Process {
    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// The start of what the launcher and its agents have printed, on one line.
    pub fn complaint(&self) -> String {
        let mut output = Vec::new();
        // Without it, the host is still reported.
        let _ = File::open(self.folder.path().join("output"))
            .and_then(|file| file.take(8192).read_to_end(&mut output));
        let output = String::from_utf8_lossy(&output);
        let words = output
            .lines()
            .filter(|line| !line.starts_with("---") && !line.starts_with("Warning: Permanently added"));
        words
            .flat_map(str::split_whitespace)
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(LONGEST_COMPLAINT)
            .collect()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), signal);
        }
    }
}
