//! From perftest's flags and defaults to a plan.

use rbench_bench::{
    Plan,
    plan::{Amount, Latency, Test, Transfer},
};
use rbench_transports::{
    Backing, ConnectMode, Op, Service, Tuning,
    host::{Inventory, LinkLayer, Port},
    route::Wishes,
};

use super::{
    Tool,
    flags::{Flags, OnlyFigure},
};
use crate::{console, exit::Problem};

const TX_DEPTH: u32 = 128;
/// The seconds between two rows of `--run_infinitely`.
const PERIOD: f64 = 5.0;
/// The peak is the best of these, or of wider ones in a long run.
const PEAK_SECONDS: f64 = 0.001;

impl Flags {
    pub fn plan(&self, tool: Tool, inventory: &Inventory) -> Result<Plan, Problem> {
        self.refuse_what_does_not_apply(tool)?;
        self.note_what_has_no_effect(tool);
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
                pkey_index: Some(self.pkey_index).filter(|index| *index > 0),
                no_relaxed_ordering: self.no_relaxed_ordering,
                no_fast_paths: self.no_fast_paths,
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
        misfits.into_iter().find(|misfit| misfit.0).map_or(Ok(()), |misfit| Err(Problem::usage(misfit.1)))
    }

    fn note_what_has_no_effect(&self, tool: Tool) {
        if tool.is_latency && self.tx_depth.or(self.cq_mod).is_some() {
            console::note("note: a latency test has one request in flight, so -t and -Q change nothing");
        } else if self.post_list.zip(self.cq_mod).is_some_and(|(list, every)| list != every) {
            console::note("note: rbench asks for one completion for each list, so -l overrides -Q");
        }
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
        if let Some(it) = inventory
            .unusable
            .iter()
            .find(|it| device.as_ref().map_or(inventory.ports.is_empty(), |wish| it.is_meant_by(wish)))
        {
            return Err(Problem::unavailable(format!("this host cannot use {}: {}", it.name(), it.why)));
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
        ("--pkey-index", "--pkey_index"),
        ("--no-fast-paths", "--use_old_post_send"),
        ("--qp-type", "-c"),
        ("--srq", "--use_srq"),
        ("--connect cm", "-R"),
        ("--control-port", "-p"),
        ("`rbench server`", "the same tool without a host"),
    ];
    flags.into_iter().fold(message.to_owned(), |message, (ours, theirs)| message.replace(ours, theirs))
}
