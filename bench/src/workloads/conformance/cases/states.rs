//! A QP makes the transitions that it should, and no others.

use std::slice;

use rbench_transports::{
    QpType,
    verbs::raw::{
        QpState::{self, Err as Failed, Init, Reset, Rtr, Rts},
        WcStatus,
    },
};

use super::{
    super::{
        case::{Case, Step, optional, require},
        connect::Shape,
        host::{Host, upper},
    },
    EVERY_TYPE, RC, SEND, SHORT, Table,
};

const LEGAL: &str = "a QP goes from RESET through INIT and RTR to RTS, and from each of those to ERR and RESET (ibv_modify_qp(3); qp_state_table of the kernel's verbs.c)";
const ILLEGAL: &str = "a transition that is not allowed, or lacks a required attribute, is refused and changes nothing (ibv_modify_qp(3))";
const QUERY: &str = "a query gives the attributes that were set (ibv_query_qp(3))";
const REUSED: &str =
    "a QP that is reset has no requests, receives or PSNs left, and works again (ibv_modify_qp(3))";
const EARLY: &str = "a QP sends nothing before it is in RTS (ibv_modify_qp(3))";
const ISOLATED: &str = "the failure of a QP leaves the other users of its CQs and its protection domain alone (ibv_create_qp(3))";

pub(super) fn add(table: &mut Table) {
    table.row("state.{type}.legal", EVERY_TYPE, SEND, LEGAL).steps(legal);
    table.row("state.rc.connected", RC, SEND, QUERY).steps(|case| {
        case.open(Shape::default())?;
        case.both(|host| host.expect_state(Rts, "of a connected QP"))
    });
    table.row("state.{type}.attributes", EVERY_TYPE, SEND, QUERY).steps(attributes);
    for (from, targets) in [
        (Reset, &[Rtr, Rts][..]),
        (Init, &[Rts]),
        (Rtr, &[Init]),
        (Rts, &[Init, Rtr]),
        (Failed, &[Init, Rtr, Rts]),
    ] {
        table
            .row(format!("state.{{type}}.illegal.from-{from}"), EVERY_TYPE, SEND, ILLEGAL)
            .provoking()
            .steps(move |case| illegal(case, from, targets));
    }
    table
        .row("state.{type}.missing-attribute", EVERY_TYPE, SEND, ILLEGAL)
        .provoking()
        .steps(missing_attribute);
    table.row("state.{type}.reused", EVERY_TYPE, SEND, REUSED).steps(|case| reused(case, false));
    table
        .row("state.{type}.after-an-error.reused", EVERY_TYPE, SEND, REUSED)
        .provoking()
        .steps(|case| reused(case, true));
    table.row("state.{type}.early-request", EVERY_TYPE, SEND, EARLY).provoking().steps(early_request);
    table.row("state.rc.failure-is-isolated", RC, SEND, ISOLATED).provoking().steps(isolated);
}

fn open_in(case: &mut Case<'_>, requester_state: QpState) -> Step {
    case.abilities.require_infiniband()?;
    case.open(Shape { requester_state, ..Shape::default() })
}

fn step_to(host: &mut Host<'_>, state: QpState) -> Step {
    host.move_to(state)?;
    host.expect_state(state, "after the move to it")
}

fn legal(case: &mut Case<'_>) -> Step {
    open_in(case, Reset)?;
    case.requester(|host| {
        host.expect_state(Reset, "of a new QP")?;
        [Init, Reset, Init, Init, Rtr, Reset, Init, Failed, Reset, Init, Rtr, Rts, Failed, Failed, Reset]
            .into_iter()
            .try_for_each(|it| step_to(host, it))
    })
}

fn attributes(case: &mut Case<'_>) -> Step {
    case.abilities.require_infiniband()?;
    case.open(Shape { retries: 5, rnr_retries: 3, ..Shape::default() })?;
    case.requester(|host| {
        let (set, qp_type) = (host.settings, host.shape.qp_type);
        let (_, found) = optional(host.verbs.query(host.qp, &set), "a QP cannot be queried here")?;
        let (is_connected, is_reliable) = (qp_type != QpType::Ud, qp_type == QpType::Rc);
        let fields = [
            ("qkey", !is_connected, set.qkey, found.qkey),
            ("dest_qp_num", is_connected, set.peer_qp, found.peer_qp),
            ("retry_cnt", is_reliable, set.retries.into(), found.retries.into()),
            ("rnr_retry", is_reliable, set.rnr_retries.into(), found.rnr_retries.into()),
            // Last, so that a known deviation in it hides no other.
            ("the path MTU", is_connected, set.mtu, found.mtu),
        ];
        let mut fields = fields.into_iter().filter(|it| it.1);
        fields.try_for_each(|(name, _, set, found)| {
            require(set == found, format!("{name} to be {set}"), format!("it is {found}"))
        })
    })
}

fn expect_refusal(host: &mut Host<'_>, from: QpState, to: QpState, left_out: Option<&str>) -> Step {
    let outcome = host.verbs.modify(host.qp, to, &host.settings, &|name| Some(name) != left_out);
    let without = left_out.map_or(String::new(), |name| format!(" without {name}"));
    let what = format!("the move from {} to {}{without}", upper(from), upper(to));
    require(outcome.is_err(), format!("{what} to be refused"), "it succeeded")?;
    host.expect_state(from, format_args!("after {what} was refused"))
}

fn illegal(case: &mut Case<'_>, from: QpState, targets: &[QpState]) -> Step {
    open_in(case, from.min(Rts))?;
    case.requester(|host| {
        if from == Failed {
            host.move_to(Failed)?;
        }
        targets.iter().try_for_each(|to| expect_refusal(host, from, *to, None))
    })
}

fn missing_attribute(case: &mut Case<'_>) -> Step {
    open_in(case, Reset)?;
    case.requester(|host| {
        for (from, to) in [(Reset, Init), (Init, Rtr), (Rtr, Rts)] {
            let names = to.required_attributes(host.shape.qp_type);
            names.into_iter().try_for_each(|name| expect_refusal(host, from, to, Some(name)))?;
            host.move_to(to)?;
        }
        Ok(())
    })
}

/// The receives that were left must be gone, or the next messages would land in them.
fn reused(case: &mut Case<'_>, has_failed: bool) -> Step {
    case.abilities.require_infiniband()?;
    let len = if case.qp_type == QpType::Ud { SHORT } else { case.abilities.mtu + 1 };
    let [before, left, after] = [5, 3, 5].map(|count| case.buffers.messages(count, len));
    case.open_and_transfer(&before)?;
    case.both(|host| {
        if !host.is_requester() {
            host.prepare(&left)?;
        }
        if has_failed {
            host.move_to(Failed)?;
        }
        host.move_to(Reset)?;
        // A driver may flush them, or remove what it has flushed.
        while host
            .soon(|host| {
                Ok(host.verbs.poll(host.shape.receive_cq)?.filter(|it| it.status == WcStatus::FLUSHED))
            })?
            .is_some()
        {}
        (host.settings.send_psn, host.settings.receive_psn) =
            (host.settings.send_psn ^ 0x70_0000, host.settings.receive_psn ^ 0x70_0000);
        host.raise(Reset, Rts)
    })?;
    case.transfer(&after)
}

/// A provider may refuse the request, hold it or drop it.
fn early_request(case: &mut Case<'_>) -> Step {
    let message = case.buffers.message(SHORT);
    open_in(case, Rtr)?;
    case.responder(|host| host.post_receive(&message))?;
    // It may be refused, or be kept.
    case.requester(|host| host.post(slice::from_ref(&message)).or(Ok(())))?;
    case.responder(|host| {
        host.stays_empty(host.shape.receive_cq, "for a request of a QP in RTR")?;
        host.verify_memory()
    })
}

/// A second QP on the same CQs fails and is destroyed, while completions of the first wait there.
fn isolated(case: &mut Case<'_>) -> Step {
    case.abilities.require_infiniband()?;
    let (waiting, after) = (case.buffers.messages(4, 8), case.buffers.messages(4, 8));
    case.open(Shape::default())?;
    case.responder(|host| host.prepare(&waiting))?;
    case.requester(|host| host.post(&waiting))?;
    case.both(|host| {
        let other = host.verbs.new_qp(&mut host.shape.clone())?;
        [Init, Failed, Reset]
            .into_iter()
            .try_for_each(|state| host.verbs.modify(other, state, &host.settings, &|_| true))?;
        host.soon(|_| Ok(None::<()>))?;
        Ok(host.verbs.destroy(other)?)
    })?;
    case.finish(&waiting)?;
    case.transfer(&after)
}
