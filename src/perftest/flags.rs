//! perftest's flags and defaults, and the plan that they come to.

use clap::{Args, ValueEnum};
use rbench_bench::{
    Plan,
    plan::{Amount, Latency, Test, Transfer},
    units,
};
use rbench_transports::{
    Backing, ConnectMode, Op, Service, Tuning,
    host::{Inventory, LinkLayer, Port},
    route::Wishes,
};

use super::Tool;
use crate::{args::values, console, exit::Problem};

const TX_DEPTH: u32 = 128;
/// The seconds between two rows of `--run_infinitely`.
const PERIOD: f64 = 5.0;
/// The peak is the best of these, or of wider ones in a long run.
const PEAK_SECONDS: f64 = 0.001;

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
    /// This host's device [default: the one on the route]
    #[arg(short = 'd', long = "ib-dev", value_name = "DEVICE")]
    device: Option<String>,
    /// The device's port [default: 1]
    #[arg(short = 'i', long = "ib-port", value_name = "N")]
    device_port: Option<u8>,
    /// This host's GID
    #[arg(short = 'x', long = "gid-index", value_name = "N")]
    gid_index: Option<u8>,
    /// The server's TCP port
    #[arg(short = 'p', long, default_value_t = 18515)]
    pub port: u16,
    /// Bytes in a message [default: 65536; 2 for latency; 8 for atomics]
    #[arg(short = 's', long, value_parser = units::parse_bytes)]
    size: Option<u64>,
    /// Every size from 2 to 2^23, in place of -s
    #[arg(short = 'a', long)]
    all: bool,
    /// Operations on each QP [default: 1000; 5000 for ib_write_bw]
    #[arg(short = 'n', long, value_parser = units::parse_count, value_name = "N")]
    iters: Option<u64>,
    /// Run for this many seconds, in place of -n
    #[arg(short = 'D', long, value_parser = values::seconds, value_name = "SECONDS")]
    duration: Option<f64>,
    /// QPs
    #[arg(short = 'q', long = "qp", default_value_t = 1, value_name = "N")]
    qps: u32,
    /// Both ways at once; the bandwidth is their sum
    #[arg(short = 'b', long)]
    bidirectional: bool,
    /// Connect through rdma_cm, as iWARP always does
    #[arg(short = 'R', long = "rdma_cm")]
    rdma_cm: bool,
    /// Do not warn of a power-saving governor
    #[arg(short = 'F', long = "CPU-freq")]
    pub ignores_governor: bool,
    /// Requests in flight on each QP [default: 128]
    #[arg(short = 't', long = "tx-depth", value_name = "N")]
    tx_depth: Option<u32>,
    /// Keep at least this many receives posted
    #[arg(short = 'r', long = "rx-depth", value_name = "N")]
    rx_depth: Option<u32>,
    /// Requests for each doorbell, and for each completion
    #[arg(short = 'l', long = "post_list", value_name = "N")]
    post_list: Option<u32>,
    /// At most this many requests for each completion
    #[arg(short = 'Q', long = "cq-mod", value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    cq_mod: Option<u32>,
    /// Send messages of up to this size inline [default: 0 for bandwidth; what the device allows for latency]
    #[arg(short = 'I', long = "inline_size", value_name = "BYTES")]
    inline: Option<u32>,
    /// The path MTU
    #[arg(short = 'm', long, value_name = "BYTES")]
    mtu: Option<u32>,
    /// The type of QP
    #[arg(short = 'c', long = "connection", default_value = "RC", ignore_case = true, value_name = "TYPE",
          value_parser = values::one_of([("RC", Service::Rc), ("UC", Service::Uc), ("UD", Service::Ud)]))]
    qp_type: Service,
    /// The type of service, which is the traffic class
    #[arg(short = 'T', long = "tos", value_name = "N")]
    traffic_class: Option<u8>,
    /// The service level
    #[arg(short = 'S', long = "sl", default_value_t = 0, value_name = "N")]
    service_level: u8,
    /// Wait 4 us times two to this power for an acknowledgement
    #[arg(short = 'u', long = "qp-timeout", value_name = "N")]
    qp_timeout: Option<u8>,
    /// Sleep on completion events
    #[arg(short = 'e', long)]
    events: bool,
    /// Give bandwidth in Gbit/s, not in MiB/s
    #[arg(long = "report_gbits")]
    pub in_gbits: bool,
    /// Warm up before measuring
    #[arg(long = "perform_warm_up")]
    warms_up: bool,
    /// Use a shared receive queue
    #[arg(long = "use_srq", alias = "use-srq")]
    srq: bool,
    /// Use 2 MiB pages
    #[arg(long = "use_hugepages")]
    huge_pages: bool,
    /// Print a row every -D seconds, or every 5, until stopped; give it on both hosts
    #[arg(long = "run_infinitely")]
    pub run_infinitely: bool,
    /// Print only this figure
    #[arg(long = "output", value_name = "FIGURE")]
    pub only: Option<OnlyFigure>,
    /// Also save the result in perftest_out.json
    #[arg(long = "out_json")]
    pub out_json: bool,
}

impl Flags {
    pub fn plan(&self, tool: Tool, inventory: &Inventory) -> Result<Plan, Problem> {
        self.refuse_what_does_not_apply(tool)?;
        let device = self.device(inventory);
        let ports = || {
            inventory
                .ports
                .iter()
                .filter(|port| device.as_ref().is_none_or(|wish| port.name.is_meant_by(wish)))
        };
        let packet =
            self.mtu.or(ports().filter(|port| port.is_active()).map(|port| port.mtu).min()).unwrap_or(1024);
        let transfer = self.transfer(tool, packet.into());
        let test = if tool.is_latency {
            Test::Latency(Latency { transfer, ..Latency::default() })
        } else {
            Test::Bandwidth(transfer)
        };
        let may_be_iwarp = ports().any(|port| port.link_layer == LinkLayer::Iwarp);
        let connect =
            if self.rdma_cm { Some(ConnectMode::Cm) } else { (!may_be_iwarp).then_some(ConnectMode::Direct) };
        let plan = Plan {
            path: Wishes { device, gid_index: self.gid_index, connect, ..Wishes::default() },
            tuning: Tuning {
                backing: if self.huge_pages { Backing::HugePages } else { Backing::Pages },
                mtu: self.mtu,
                service_level: Some(self.service_level).filter(|level| *level > 0),
                traffic_class: self.traffic_class,
                qp_timeout: self.qp_timeout,
                ..Tuning::default()
            },
            interval_seconds: PEAK_SECONDS,
            ..Plan::new(test)
        };
        plan.validate().map(|()| plan).map_err(|message| Problem::usage(in_perftest_s_words(&message)))
    }

    fn refuse_what_does_not_apply(&self, tool: Tool) -> Result<(), Problem> {
        let is_latency = tool.is_latency;
        let misfits = [
            (is_latency && self.bidirectional, "-b is for bandwidth tests"),
            (is_latency && self.qps != 1, "-q is for bandwidth tests"),
            (is_latency && self.post_list.is_some_and(|list| list != 1), "-l is for bandwidth tests"),
            (tool.op.fetches() && self.inline.is_some_and(|bytes| bytes > 0), "-I is for SEND and WRITE"),
            (
                tool.op.is_atomic() && (self.all || self.size.is_some_and(|size| size != 8)),
                "an atomic has 8 bytes: leave out -s and -a",
            ),
            (self.run_infinitely && self.all, "--run_infinitely is for one size: leave out -a"),
            (
                self.only.is_some_and(|only| (only == OnlyFigure::Latency) != is_latency),
                "--output names a figure that this test does not measure",
            ),
        ];
        if is_latency && self.tx_depth.or(self.cq_mod).is_some() {
            console::note("note: a latency test has one request in flight, so -t and -Q change nothing");
        }
        if self.post_list.zip(self.cq_mod).is_some_and(|(list, every)| list != every) && !is_latency {
            console::note("note: rbench asks for one completion for each list, so -l overrides -Q");
        }
        misfits.into_iter().find(|misfit| misfit.0).map_or(Ok(()), |misfit| Err(Problem::usage(misfit.1)))
    }

    fn device(&self, inventory: &Inventory) -> Option<String> {
        let first = || self.device_port.and(inventory.ports.first()).map(|port| port.name.device.clone());
        self.device.clone().or_else(first).map(|name| format!("{name}:{}", self.device_port.unwrap_or(1)))
    }

    /// A server finds out now, as perftest's does, and not when its client comes.
    pub fn check_device(&self, inventory: &Inventory) -> Result<(), Problem> {
        let device = self.device(inventory);
        let is_meant = |port: &Port| {
            port.is_active()
                && device.as_ref().is_none_or(|wish| port.name.is_meant_by(wish))
                && self.gid_index.is_none_or(|index| port.gids.iter().any(|gid| gid.index == index))
        };
        if inventory.ports.iter().any(is_meant) {
            return Ok(());
        }
        let name = device.map_or(String::new(), |name| format!(" {name}"));
        let gid = self.gid_index.map_or(String::new(), |index| format!(" with a GID at index {index}"));
        Err(Problem::unavailable(format!(
            "this host has no active RDMA port{name}{gid}; see `rbench devices` and `rbench doctor`"
        )))
    }

    fn transfer(&self, tool: Tool, packet_bytes: u64) -> Transfer {
        let usual_size = match tool.op {
            Op::FetchAdd => 8,
            _ if tool.is_latency => 2,
            _ => 64 << 10,
        };
        let longest = if self.qp_type == Service::Ud { packet_bytes } else { 1 << 23 };
        let sweep = (1..=longest.max(2).ilog2()).map(|power| 1 << power).collect();
        let iters = self.iters.unwrap_or(if tool.op == Op::Write && !tool.is_latency { 5000 } else { 1000 });
        let count = Amount::Count(iters.saturating_mul(u64::from(self.qps) << u8::from(self.bidirectional)));
        let depth = self.tx_depth.unwrap_or(TX_DEPTH);
        // Two batches must fit the queue, or it would run empty while one completes.
        let batch = self.post_list.or(self.cq_mod.map(|every| 1 << every.min(depth / 2).max(1).ilog2()));
        Transfer {
            ops: vec![tool.op],
            sizes: if self.all { sweep } else { vec![self.size.unwrap_or(longest.min(usual_size))] },
            amount: self.duration.or(self.run_infinitely.then_some(PERIOD)).map_or(count, Amount::Seconds),
            warmup: (!self.warms_up).then_some(Amount::Count(0)),
            qps: self.qps,
            depth: (!tool.is_latency).then_some(depth),
            batch: batch.filter(|_| !tool.is_latency),
            inline: self.inline.or((!tool.is_latency).then_some(0)),
            receives: self.rx_depth,
            qp_type: self.qp_type,
            srq: self.srq,
            events: self.events,
            bidirectional: self.bidirectional,
            ..Transfer::default()
        }
    }
}

/// A plan's complaints name rbench's own flags.
pub fn in_perftest_s_words(message: &str) -> String {
    let flags = [
        ("--count", "-n"),
        ("--qps", "-q"),
        ("--depth", "-t"),
        ("--batch", "-l"),
        ("--receives", "-r"),
        ("--inline", "-I"),
        ("--service-level", "-S"),
        ("--traffic-class", "-T"),
        ("--qp-type", "-c"),
        ("--srq", "--use_srq"),
        ("--connect cm", "-R"),
        ("--control-port", "-p"),
        ("`rbench server`", "the same tool without a host"),
    ];
    flags.into_iter().fold(message.to_owned(), |message, (ours, theirs)| message.replace(ours, theirs))
}
