//! `--copy-agent`: the program follows the token on the launcher's standard input, and a shell on each host runs it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process,
    sync::Arc,
};

use rbench_transports::{Error, Result};

const MAX_PROGRAM_BYTES: u64 = 1 << 30;
/// Set for an agent that was sent.
const IS_SENT: &str = "RBENCH_AGENT_IS_SENT";
/// How the name of its folder starts.
const FOLDER: &str = "rbench-agent.";

/// The program that is sent to the hosts.
pub(super) struct AgentCopy {
    pub bytes: Arc<[u8]>,
    /// As `uname -m` prints it.
    machine: &'static str,
}

impl AgentCopy {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |cause: &dyn std::fmt::Display| {
            Error::unavailable(format!("read {} to copy it", path.display()), cause)
                .with_hint("with --copy-agent, --agent-path names an rbench program on this host")
        };
        let file = fs::metadata(path).map_err(|cause| refuse(&cause))?;
        if !file.is_file() || file.len() > MAX_PROGRAM_BYTES {
            return Err(refuse(&"it is not a file of up to 1 GiB"));
        }
        let bytes = fs::read(path).map_err(|cause| refuse(&cause))?;
        // The machine's number in the ELF header.
        let machine = match bytes.get(18..20).filter(|_| bytes.starts_with(b"\x7fELF")) {
            Some([62, 0]) => "x86_64",
            Some([183, 0]) => "aarch64",
            Some([21, 0]) => "ppc64le",
            Some([243, 0]) => "riscv64",
            _ => return Err(refuse(&"it is not a program for a known architecture")),
        };
        Ok(Self { bytes: bytes.into(), machine })
    }

    /// A command that takes the agent's arguments. It is one line, because the login shell may be csh.
    ///
    /// It reads all of its input before it can fail: srun sends the same input to every task. It takes the
    /// first folder whose file system allows programs. The shell removes the folder if the agent does not.
    pub fn command(&self) -> [String; 4] {
        let machine = self.machine;
        let length = self.bytes.len();
        let steps = [
            "unset t; read -r t",
            r#"d=; remove() { [ -z "$d" ] || rm -rf "$d"; d=; }; trap remove EXIT; trap "exit 1" HUP INT TERM PIPE"#,
            r#"fail() { cat >/dev/null; echo "$1" >&2; exit 1; }"#,
            &format!(
                r#"[ "$(uname -m)" = {machine} ] || fail "the host is $(uname -m), and this rbench is for {machine}; {OTHER_MACHINE_REMEDY}""#
            ),
            &format!(
                r#"for parent in "${{TMPDIR:-/tmp}}" /var/tmp /dev/shm "$HOME"; do d=$(mktemp -d "$parent/{FOLDER}XXXXXXXX" 2>/dev/null) && touch "$d/rbench" && chmod 700 "$d/rbench" && [ -x "$d/rbench" ] && break; remove; done"#
            ),
            r#"[ -n "$d" ] || fail "no temporary folder allows programs; set TMPDIR there, or install rbench""#,
            &format!(
                r#"cat >"$d/rbench" && [ "$(wc -c <"$d/rbench")" -eq {length} ] || fail "the copy in $d is incomplete; free some space there""#
            ),
            &format!(r#"echo "$t" | {IS_SENT}=1 "$d/rbench" "$@""#),
        ];
        ["sh".into(), "-c".into(), steps.join("; "), "sh".into()]
    }
}

/// An agent that was sent removes its file at once, as it may be stopped or killed together with its shell.
/// Returns a path under which the program can still be run.
pub(super) fn remove_if_sent(program: PathBuf) -> PathBuf {
    let folder = program.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    if env::var_os(IS_SENT).is_none() || !folder.starts_with(FOLDER) || fs::remove_file(&program).is_err() {
        return program;
    }
    let _ = program.parent().map(fs::remove_dir);
    format!("/proc/{}/exe", process::id()).into()
}

const OTHER_MACHINE_REMEDY: &str = "test such hosts in a mesh of their own, with their build as --agent-path, or install rbench on all hosts";

/// What to do about a host on which the loader or the shell has printed `output`.
pub(super) fn remedy(output: &str) -> Option<&'static str> {
    let lacks = |library: &str| output.contains(&format!("loading shared libraries: {library}"));
    if lacks("libibverbs") || lacks("librdmacm") {
        Some(
            "install rdma-core there: libibverbs and librdmacm with dnf, or ibverbs-providers and librdmacm1 with apt",
        )
    } else if output.contains("version `GLIBC_") {
        Some("use the rbench of a release package, which needs only glibc 2.28")
    } else if output.contains("version `IBVERBS_") || output.contains("version `RDMACM_") {
        Some("install rdma-core 32 or later there")
    } else if output.to_lowercase().contains("exec format error") {
        Some("that host has another architecture, so install its own build of rbench there")
    } else if output.contains("Permission denied (") {
        Some("give that host your key, with `ssh-copy-id`")
    } else if output.contains("Host key verification failed") {
        Some("check and accept that host's key, by running ssh to it once")
    } else if output.contains("rbench") && (output.contains("No such file") || output.contains("not found")) {
        Some("install rbench there at --agent-path, or give --copy-agent")
    } else {
        None
    }
}
