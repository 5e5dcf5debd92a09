//! perftest's flags.

use clap::{Args, ValueEnum};
use rbench_bench::units;
use rbench_transports::Service;

use crate::args::values;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum OnlyFigure {
    Bandwidth,
    MessageRate,
    Latency,
}

#[derive(Args, Debug)]
pub struct Flags {
    /// The server; without one, this is the server, for one run
    #[arg(value_parser = values::host)]
    pub host: Option<String>,
    /// This host's device [default: the fastest, or the one whose address is the server's]
    #[arg(short = 'd', long = "ib-dev", value_name = "DEVICE")]
    pub device: Option<String>,
    /// The device's port [default: 1]
    #[arg(short = 'i', long = "ib-port", value_name = "N")]
    pub device_port: Option<u8>,
    /// This host's GID
    #[arg(short = 'x', long = "gid-index", value_name = "N")]
    pub gid_index: Option<u8>,
    /// The server's TCP port
    #[arg(short = 'p', long, default_value_t = 18515)]
    pub port: u16,
    /// Bytes in a message [default: 65536; 2 for latency; 8 for atomics]
    #[arg(short = 's', long, value_parser = units::parse_bytes)]
    pub size: Option<u64>,
    /// Every size from 2 to 2^23, in place of -s
    #[arg(short = 'a', long)]
    pub all: bool,
    /// Operations on each QP [default: 1000; 5000 for ib_write_bw]
    #[arg(short = 'n', long, value_parser = units::parse_count, value_name = "N")]
    pub iters: Option<u64>,
    /// Run for this many seconds, in place of -n
    #[arg(short = 'D', long, value_parser = values::seconds, value_name = "SECONDS")]
    pub duration: Option<f64>,
    /// QPs
    #[arg(short = 'q', long = "qp", default_value_t = 1, value_name = "N")]
    pub qps: u32,
    /// Both ways at once; the bandwidth is their sum
    #[arg(short = 'b', long)]
    pub bidirectional: bool,
    /// Connect through rdma_cm, as iWARP always does
    #[arg(short = 'R', long = "rdma_cm")]
    pub rdma_cm: bool,
    /// Do not warn of a power-saving governor
    #[arg(short = 'F', long = "CPU-freq")]
    pub ignores_governor: bool,
    /// Requests in flight on each QP [default: 128]
    #[arg(short = 't', long = "tx-depth", value_name = "N")]
    pub tx_depth: Option<u32>,
    /// Keep at least this many receives posted
    #[arg(short = 'r', long = "rx-depth", value_name = "N")]
    pub rx_depth: Option<u32>,
    /// Requests for each doorbell, and for each completion
    #[arg(short = 'l', long = "post_list", value_name = "N")]
    pub post_list: Option<u32>,
    /// At most this many requests for each completion
    #[arg(short = 'Q', long = "cq-mod", value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    pub cq_mod: Option<u32>,
    /// Send messages of up to this size inline [default: 0 for bandwidth; what the device allows for latency]
    #[arg(short = 'I', long = "inline_size", value_name = "BYTES")]
    pub inline: Option<u32>,
    /// The path MTU
    #[arg(short = 'm', long, value_name = "BYTES")]
    pub mtu: Option<u32>,
    /// The type of QP
    #[arg(short = 'c', long = "connection", default_value = "RC", ignore_case = true, value_name = "TYPE",
          value_parser = values::one_of([("RC", Service::Rc), ("UC", Service::Uc), ("UD", Service::Ud)]))]
    pub qp_type: Service,
    /// The type of service, which is the traffic class
    #[arg(short = 'T', long = "tos", visible_alias = "tclass", value_name = "N")]
    pub traffic_class: Option<u8>,
    /// The service level
    #[arg(short = 'S', long = "sl", default_value_t = 0, value_name = "N")]
    pub service_level: u8,
    /// An index into the port's P_Key table
    #[arg(long = "pkey_index", default_value_t = 0, value_name = "N")]
    pub pkey_index: u16,
    /// Register memory without relaxed PCIe ordering
    #[arg(long = "disable_pcie_relaxed")]
    pub no_relaxed_ordering: bool,
    /// Use only the classic verbs, such as ibv_post_send
    #[arg(long = "use_old_post_send")]
    pub no_fast_paths: bool,
    /// Wait 4 us times two to this power for an acknowledgement
    #[arg(short = 'u', long = "qp-timeout", value_name = "N")]
    pub qp_timeout: Option<u8>,
    /// Sleep on completion events
    #[arg(short = 'e', long)]
    pub events: bool,
    /// Give bandwidth in Gbit/s, not in MiB/s
    #[arg(long = "report_gbits")]
    pub in_gbits: bool,
    /// Warm up before measuring
    #[arg(long = "perform_warm_up")]
    pub warms_up: bool,
    /// Use a shared receive queue
    #[arg(long = "use_srq", alias = "use-srq")]
    pub srq: bool,
    /// Use 2 MiB pages
    #[arg(long = "use_hugepages")]
    pub huge_pages: bool,
    /// Print a row every -D seconds, or every 5, until stopped, connecting anew for each; give it on both hosts
    #[arg(long = "run_infinitely")]
    pub run_infinitely: bool,
    /// Print only this figure
    #[arg(long = "output", value_name = "FIGURE")]
    pub only: Option<OnlyFigure>,
    /// Also save the result in perftest_out.json
    #[arg(long = "out_json")]
    pub out_json: bool,
}
