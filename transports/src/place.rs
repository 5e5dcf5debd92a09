//! Where this process runs, which decides how a remedy can be applied.

use std::{env, fs::File};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    #[default]
    Shell,
    /// Of systemd.
    Service,
    /// Of Slurm.
    Job,
    Container,
    Pod,
}

#[derive(Clone, Copy, Debug)]
pub enum Limit {
    LockedMemory,
    OpenFiles,
}

/// A remedy that names one of these needs the host's kernel, or its tools for hardware.
const OF_THE_HOST: [&str; 12] = [
    "dmesg",
    "modprobe",
    "load its driver",
    "lspci",
    "setpci",
    "cpupower",
    "systemctl",
    "journalctl",
    "devlink",
    "perfquery",
    "/sys/kernel/",
    "boot with",
];
/// Only the owner of the physical function can see or change these.
const OF_THE_CARD: [&str; 6] = ["cable", "reseat", "slot", "firmware", "perfquery", "devlink"];

impl Place {
    pub fn of_this_process() -> Self {
        let has = |name| env::var_os(name).is_some();
        match () {
            () if has("KUBERNETES_SERVICE_HOST") => Self::Pod,
            () if ["container", "APPTAINER_CONTAINER", "ENROOT_PID"].into_iter().any(has) => Self::Container,
            () if has("SLURM_JOB_ID") => Self::Job,
            // A desktop's terminals are services too.
            () if has("INVOCATION_ID") && File::open("/dev/tty").is_err() => Self::Service,
            () => Self::Shell,
        }
    }

    /// rbench has raised its soft limits already, so only the hard one is left.
    pub fn how_to_raise(self, limit: Limit) -> &'static str {
        use Limit::{LockedMemory, OpenFiles};
        match (limit, self) {
            (LockedMemory, Self::Shell) => {
                "set memlock to unlimited in /etc/security/limits.conf, and log in again; `ulimit -l` shows it; Docker needs `--ulimit memlock=-1`"
            }
            (LockedMemory, Self::Service) => {
                "set LimitMEMLOCK=infinity for this service, with `systemctl edit`"
            }
            (LockedMemory, Self::Job) => {
                "set LimitMEMLOCK=infinity for slurmd, and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
            }
            (LockedMemory, Self::Container) => "start the container with `--ulimit memlock=-1`",
            (LockedMemory, Self::Pod) => {
                "run the pod as root with the capability IPC_LOCK, or set LimitMEMLOCK=infinity for the node's container runtime"
            }
            (OpenFiles, Self::Shell) => {
                "raise nofile in /etc/security/limits.conf, and log in again; `ulimit -n` shows it"
            }
            (OpenFiles, Self::Service) => "raise LimitNOFILE for this service, with `systemctl edit`",
            (OpenFiles, Self::Job) => "raise LimitNOFILE for slurmd",
            (OpenFiles, Self::Container) => "start the container with a higher `--ulimit nofile`",
            (OpenFiles, Self::Pod) => "raise LimitNOFILE for the node's container runtime",
        }
    }

    /// For a node of /dev/infiniband that is absent, or may not be opened.
    pub fn how_to_get_a_device(self) -> &'static str {
        match self {
            Self::Shell | Self::Job => {
                "check that the nodes in /dev/infiniband exist, and that you may write to them; a container needs `--device /dev/infiniband`"
            }
            Self::Service => {
                "give this service DeviceAllow= for the nodes in /dev/infiniband, and no PrivateDevices="
            }
            Self::Container => "start the container with `--device /dev/infiniband`",
            Self::Pod => "request the resource of the node's RDMA device plugin in the pod's limits",
        }
    }

    /// For a network interface that is down, or has no address. `command` is what a shell would run.
    pub fn how_to_set_up_an_interface(self, command: &str) -> String {
        match self {
            Self::Pod => "attach the pod to that network, as with Multus, or give it hostNetwork".into(),
            Self::Container => "start the container with `--network host`".into(),
            Self::Shell | Self::Service | Self::Job => command.into(),
        }
    }

    /// Where a library is to be installed, after the words that name it.
    pub fn where_to_install(self) -> &'static str {
        if matches!(self, Self::Container | Self::Pod) { " in the image" } else { "" }
    }

    /// Adds to a remedy where it can be applied, if not here.
    pub fn fit(self, remedy: &str) -> String {
        let note = match self {
            Self::Container => "; do that on the host, outside the container",
            Self::Pod => "; do that on the node, outside the pod",
            Self::Shell | Self::Service | Self::Job => "",
        };
        add_note(remedy, &OF_THE_HOST, note)
    }
}

/// Adds to a remedy for a virtual function where it can be applied.
pub fn fit_to_virtual_function(remedy: &str) -> String {
    add_note(remedy, &OF_THE_CARD, "; this is a virtual function, so ask whoever runs its physical host")
}

fn add_note(remedy: &str, words: &[&str], note: &str) -> String {
    let needs_it = words.iter().any(|word| remedy.contains(word)) && !remedy.contains(note);
    format!("{remedy}{}", if needs_it { note } else { "" })
}
