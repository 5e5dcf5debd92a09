//! The commands and their flags.

mod common;
mod plans;
mod rping;
mod values;

use std::{ffi::OsString, net::IpAddr};

use clap::{Args, Parser, Subcommand};
use rbench_bench::{
    client::{CONTROL_PORT, Target},
    server::{HOLD_PORT_COMMAND, Limits},
    units,
};

use self::{
    common::Secret,
    plans::{ChurnFlags, LatencyFlags, LifecycleArgs, PingFlags, TestArgs, TransactionFlags, TransferFlags},
};
pub use self::{
    common::{Output, Path, this_program},
    plans::Order,
    rping::RpingArgs,
};

/// RDMA benchmark and hardware qualification: InfiniBand, RoCE and iWARP
#[derive(Parser, Debug)]
#[command(
    name = "rbench",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  rbench latency                      on this machine, over its first RDMA port or else shm
  rbench server                       on one host, and then on the other:
  rbench bandwidth HOST -s 2..8M
  rbench churn HOST --conns 10000

Exit status: 0 pass, 1 the system under test failed, 2 bad arguments, 3 could not start, 130 interrupted"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Serve any test, to several clients at once, until stopped
    #[command(
        after_help = "Examples:\n  rbench server\n  rbench server --bind 192.0.2.7 --token-file /etc/rbench/token"
    )]
    Server(ServerArgs),
    /// Verified round trips: the server READs the client's buffer and WRITEs it back
    #[command(
        after_help = "It makes 10 rounds unless told otherwise.\n\nExamples:\n  rbench ping HOST -v\n  rbench ping HOST -s 1M -n 100 --port 9991"
    )]
    Ping(TestArgs<PingFlags>),
    /// The latency distribution, with every sample in it
    #[command(after_help = "\
Each point runs for a second unless told otherwise. As in perftest, latency is half the round trip
for SEND and WRITE, and the whole of it for READ and atomics.

Examples:
  rbench latency HOST --op send,write,read
  rbench latency HOST -s 2..64K -n 100000 --json
  rbench latency HOST --op read --rate 10k,100k,1M --arrivals poisson
  rbench latency HOST --load write:1M")]
    Latency(TestArgs<LatencyFlags>),
    /// Throughput and message rate
    #[command(after_help = "\
Each point runs for a second unless told otherwise, and its clock stops once the peer has the data.

Examples:
  rbench bandwidth HOST -s 2..8M
  rbench bandwidth HOST --op read --threads 4 --qps 8 -D 30
  rbench bandwidth HOST --bidirectional --verify")]
    Bandwidth(TestArgs<TransferFlags>),
    /// Connect, exchange, disconnect; proves that the port and all resources come back
    #[command(after_help = "\
Examples:
  rbench churn HOST --conns 10000 --port 9991
  rbench churn HOST --conns 5000 --hold --parallel 64
  rbench churn HOST -D 8h --rebind-every 1000 --close abrupt")]
    Churn(TestArgs<ChurnFlags>),
    /// Named checks for known connection-manager failures
    #[command(
        after_help = "Examples:\n  rbench lifecycle HOST\n  rbench lifecycle HOST --only rebind_after_kill --port 9991"
    )]
    Lifecycle(LifecycleArgs),
    /// Mixed operations in dapltest's grammar, over threads and endpoints
    #[command(after_help = "\
SR is a SEND, RR a READ and RW a WRITE, posted by the side that is named. A segment is 4096 bytes
unless given. The list needs an SR from each side.

Example:
  rbench transaction HOST --threads 16 --qps 8 --verify --ops 'server SR 8192 4 client SR 8192 4'")]
    Transaction(TestArgs<TransactionFlags>),
    /// Stock rping's flags and wire protocol, for a far end that has only rping or krping
    #[command(after_help = "\
Examples:
  rbench rping -s -a 192.0.2.1 -v
  rbench rping -c -a 192.0.2.1 -C 10 -v
  rbench rping client,count=10,addr=192.0.2.1,port=9991,verbose")]
    Rping(RpingArgs),
    /// Who holds RDMA ports and objects; what a command left behind
    #[command(after_help = "\
With a command, the status is 1 if the command failed or if any RDMA object, of any process or of
the kernel, is there afterwards that was not there before.

Examples:
  rbench audit
  rbench audit -- dapltest -T T -s HOST -t 16 -w 8")]
    Audit {
        /// Print one JSON document; the command's output then goes to standard error
        #[arg(long)]
        json: bool,
        /// The command to run, after `--`
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// What is wrong with this host, or with the path to HOST, and the remedy
    #[command(after_help = "Examples:\n  rbench doctor\n  rbench doctor HOST --transport roce-v2", mut_arg("host", |host| host.help("Also examine the path to this host, which runs `rbench server`")))]
    Doctor {
        #[command(flatten)]
        path: Path,
        #[command(flatten)]
        output: Output,
    },
    /// This host's RDMA ports, with their GIDs, addresses and transports
    #[command(after_help = "Examples:\n  rbench devices\n  rbench devices --json")]
    Devices {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    #[command(name = Target::EMBEDDED_COMMAND, hide = true)]
    ServeStdin,
    #[command(name = HOLD_PORT_COMMAND, hide = true)]
    HoldPort,
}

#[derive(Args, Debug)]
pub struct ServerArgs {
    /// The address of the control channel [default: all of this host's]
    #[arg(long, value_name = "ADDR")]
    pub bind: Option<IpAddr>,
    /// The TCP port of the control channel; 0 takes a free one
    #[arg(long, default_value_t = CONTROL_PORT, value_name = "PORT")]
    pub control_port: u16,
    /// Stop after one run, with that run's exit status
    #[arg(long)]
    pub once: bool,
    #[command(flatten)]
    pub secret: Secret,
    /// Clients at once
    #[arg(long, default_value_t = Limits::default().clients, value_name = "N", help_heading = "Limits")]
    max_clients: u64,
    /// Memory of all runs together [default: half of this host's]
    #[arg(long, value_parser = units::parse_bytes, value_name = "BYTES", help_heading = "Limits")]
    max_memory: Option<u64>,
    /// Workers of all runs together
    #[arg(long, default_value_t = Limits::default().threads, value_name = "N", help_heading = "Limits")]
    max_threads: u64,
    /// Data connections of all runs together
    #[arg(long, default_value_t = Limits::default().connections, value_name = "N", help_heading = "Limits")]
    max_connections: u64,
    /// One message of the control channel [default: 32M]
    #[arg(long, value_parser = values::small_size, value_name = "BYTES", help_heading = "Limits")]
    max_frame: Option<u32>,
    /// From a client's connecting to an agreed plan [default: 5s]
    #[arg(long, value_parser = values::handshake_time, value_name = "TIME", help_heading = "Limits")]
    handshake_timeout: Option<std::time::Duration>,
}

impl ServerArgs {
    pub fn limits(&self) -> Limits {
        let defaults = Limits::default();
        Limits {
            clients: self.max_clients,
            memory_bytes: self.max_memory.unwrap_or(defaults.memory_bytes),
            threads: self.max_threads,
            connections: self.max_connections,
            frame_bytes: self.max_frame.unwrap_or(defaults.frame_bytes),
            handshake: self.handshake_timeout.unwrap_or(defaults.handshake),
        }
    }
}
