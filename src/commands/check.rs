//! `rbench check`: a built-in profile, with a short report.

use std::path::Path;

use rbench_bench::report::thresholds::Threshold;
use rbench_suites::{
    doctor::{Machine, examine_gpus},
    expected::Expected,
    lists::ports::PortSelection,
    qualify::{CHECK, Coverage, Doctor, Suite},
    runs::{Skipped, Step},
};
use rbench_transports::{
    gpu::GpuList,
    host::{Inventory, Port},
};

use super::qualify::run_suite;
use crate::{
    args::CheckArgs,
    console,
    exit::{ExitStatus, Problem},
    expect_file,
    outputs::Results,
    profile::Profile,
};

pub fn run(mut args: CheckArgs) -> ExitStatus {
    if args.print_expect {
        return print_expect();
    }
    let is_alone = args.path.host.is_none();
    let profile = Profile::load(Path::new(if is_alone { "check-host" } else { "check" }))?;
    let mut ports = PortSelection::default();
    if is_alone {
        ports = PortSelection { rails_only: true, ..args.path.flags.take_ports(None)? };
    }
    args.path.flags.refuse_a_list()?;
    let mut steps = args.path.reroute_all(&profile.steps)?;
    let mut left_out = Vec::new();
    if is_alone {
        let gpus = GpuList::of_this_host().gpus;
        let hidden = gpus.iter().filter(|gpu| gpu.index.is_none()).count();
        steps.retain(|step| hidden < gpus.len() || !step.plan.memory.uses_a_gpu());
        let reason = format!("this process cannot use {hidden} of the host's {}", gpus.len());
        left_out.extend((hidden > 0).then(|| Skipped { name: "GPUs".into(), reason }));
    }
    // A running job may have a GPU to itself, or all of its memory.
    steps.iter_mut().for_each(|step| step.may_not_start = step.plan.memory.uses_a_gpu());
    if !is_alone && has_only_software(&steps[0]) {
        steps.iter_mut().for_each(|step| step.thresholds.retain(|it| !Threshold::is_on_speed(it)));
    }
    let expected = args.expect.load()?;
    let mut results = Results::new(&args.output)?;
    results.is_quiet = args.quiet;
    args.path.launch_unless_a_server_answers();
    let peer = args.path.client(false)?;
    let suite = Suite {
        test: Some(CHECK),
        profile: Some(profile.source),
        steps,
        doctor: if is_alone { Doctor::ThisHost } else { Doctor::EachPath },
        expected,
        left_out,
        coverage: if is_alone { Coverage::AllPortsAtOnce } else { Coverage::OnePort },
        ..Suite::default()
    };
    Ok(run_suite(&suite, &ports, &peer, &mut results))
}

/// A software device has no line rate, and its speed is that of the CPUs.
fn has_only_software(step: &Step) -> bool {
    let inventory = Inventory::of_this_host();
    let is_meant = |port: &&Port| step.plan.path.device.iter().all(|wanted| port.name.is_meant_by(wanted));
    let ports = Vec::from_iter(inventory.ports.iter().filter(is_meant));
    !ports.is_empty() && ports.iter().all(|port| port.is_software)
}

/// A fault that is written down would be expected of every host.
fn print_expect() -> ExitStatus {
    let machine = Machine::this();
    let faults = [machine.examine(), machine.dead_rails(), examine_gpus(&machine.inventory, false)].concat();
    if let Some(fault) = faults.iter().find(|check| check.has_failed()) {
        return Err(Problem::unavailable(format!("run this on a good host; here, {}", fault.describe())));
    }
    for (port, why) in machine.inventory.idle_rails() {
        console::note(format!("warning: {port} is left out, as {why}"));
    }
    console::print(expect_file::write(&Expected::like(&machine.inventory), &machine.inventory.host))
        .map(|()| 0)
}
