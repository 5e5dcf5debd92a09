//! What a key, a bound or a flag forbids gets its status, and changes no memory.

use std::slice;

use rbench_transports::{
    QpType, Span,
    verbs::raw::{Binding, Id, Opcode, QpState, Rights, WcStatus, WindowKind, WorkRequest},
};

use super::{
    super::{
        case::{Case, Role, Step, Stop, optional, require, skip_unless},
        connect::Shape,
        host::Host,
        memory::Content,
        messages::{Message, PAGE},
    },
    ATOMICS, CONNECTED, EVERY_TYPE, RC, SEND, SHORT, Table, WRITE,
    windows::{bind, local_request},
};

/// How far a region reaches beyond the bytes that a case aims at.
const MARGIN: usize = 256;
/// A NIC finds a bad buffer at different stages, and each has its status.
pub(super) const LOCAL_ERRORS: &[WcStatus] =
    &[WcStatus::LOCAL_PROTECTION, WcStatus::LOCAL_LENGTH, WcStatus::LOCAL_ACCESS, WcStatus::LOCAL_OPERATION];
const RESPONDER_ERRORS: &[WcStatus] =
    &[WcStatus::REMOTE_INVALID, WcStatus::REMOTE_OPERATION, WcStatus::REMOTE_ACCESS];

const KEY: &str = "only the key of a live region or window in the QP's protection domain gives access (ibv_reg_mr(3), ibv_alloc_pd(3); RFC 5041, section 7.1)";
const BOUNDS: &str =
    "a key gives access to no byte outside its region or window (ibv_reg_mr(3); RFC 5041, section 7.1)";
const FLAGS: &str = "a region, a window and a QP allow only what their access flags name (ibv_reg_mr(3), ibv_bind_mw(3), ibv_modify_qp(3))";
const ALIGNED: &str = "the target of an atomic is aligned to 8 bytes (IBA's fault class C, in rxe_resp.c)";
const FITS: &str = "a message that is longer than its receive fails, and writes nothing beyond it (IBA's fault classes C and E, in rxe_resp.c; RFC 5041, section 7.1)";
const DATAGRAM: &str =
    "no packet is sent for a datagram that is longer than the MTU (IBA C10-93.1.1, in rxe_req.c)";
const QKEY: &str = "a UD QP takes only datagrams with its Q_Key (ibv_modify_qp(3))";
const REGISTER: &str = "remote write and atomic access need local write access (ibv_reg_mr(3))";

/// Whose key is at fault.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Remote,
    Window(WindowKind),
    Local,
    Receive,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Violation {
    /// The key differs in these bits.
    WrongKey(u32),
    StaleKey,
    ForeignKey,
    NoAccess,
    QpHasNoAccess,
    BeforeStart,
    PastEnd,
    /// The region ends with a page.
    PastLastPage,
    /// By the last of several packets.
    PastEndOfLong,
    /// The address is this far off.
    FarAway(u64),
    /// The address and the length add up to more than 64 bits.
    WrapsAround,
    Rebound,
    InvalidatedByPeer,
    RegionGone,
}
use Violation::*;

pub(super) fn add(table: &mut Table) {
    use Opcode::*;
    let of_any_key = [
        ("wrong-key", WrongKey(1), KEY),
        ("stale-key", StaleKey, KEY),
        ("no-access", NoAccess, FLAGS),
        ("before-start", BeforeStart, BOUNDS),
        ("past-end", PastEnd, BOUNDS),
    ];
    let of_regions = [("unknown-key", WrongKey(0x55_0000), KEY), ("foreign-key", ForeignKey, KEY)];
    let of_peers = [
        ("qp-has-no-access", QpHasNoAccess, FLAGS),
        ("past-last-page", PastLastPage, BOUNDS),
        ("high-address", FarAway(1 << 32), BOUNDS),
        ("address-wraps", WrapsAround, BOUNDS),
    ];
    let mut add =
        |prefix: &str, types, opcodes: &[Opcode], place, violations: &[(&str, Violation, &'static str)]| {
            for &(name, violation, rule) in violations {
                // Local read access cannot be taken away.
                let can_violate =
                    |it: &Opcode| (place, violation) != (Place::Local, NoAccess) || it.op().fetches();
                let opcodes = Vec::from_iter(opcodes.iter().copied().filter(can_violate));
                let row = table.row(format!("protection.{prefix}.{name}"), types, &opcodes, rule);
                row.provoking().steps(move |case| violate(case, place, violation));
            }
        };
    let (remote, local) =
        ([&of_any_key[..], &of_regions, &of_peers].concat(), [&of_any_key[..], &of_regions].concat());
    add("{type}.{op}.remote", RC, &[Write, Read, FetchAdd], Place::Remote, &remote);
    add("{type}.{op}.remote", RC, &[WriteImm, CompareSwap], Place::Remote, &of_any_key);
    add("{type}.{op}.remote", &[QpType::Uc], WRITE, Place::Remote, &local);
    add(
        "{type}.{op}.remote",
        RC,
        &[Write, Read],
        Place::Remote,
        &[("past-end-of-long", PastEndOfLong, BOUNDS)],
    );
    add("{type}.{op}.local", RC, &[Send, Write, Read], Place::Local, &local);
    add("{type}.{op}.local", RC, &[FetchAdd], Place::Local, &of_any_key[..3]);
    add("{type}.{op}.local", &[QpType::Ud], SEND, Place::Local, &of_any_key);
    add("{type}.receive", &[QpType::Rc, QpType::Ud], SEND, Place::Receive, &local);
    for kind in [WindowKind::Type1, WindowKind::Type2] {
        let (prefix, place) = (format!("window.{kind}.{{op}}"), Place::Window(kind));
        add(&prefix, RC, &[Write, Read], place, &of_any_key);
        add(&prefix, RC, WRITE, place, &[("rebound", Rebound, KEY), ("region-gone", RegionGone, KEY)]);
    }
    add(
        "window.type2.{op}",
        RC,
        WRITE,
        Place::Window(WindowKind::Type2),
        &[("invalidated-by-peer", InvalidatedByPeer, KEY)],
    );

    table
        .row("protection.rc.{op}.misaligned", RC, ATOMICS, ALIGNED)
        .provoking()
        .steps(|case| misaligned(case).map(drop));
    table
        .row("protection.{type}.receive-too-short", EVERY_TYPE, SEND, FITS)
        .provoking()
        .steps(|case| too_long(case, 0));
    table
        .row("protection.{type}.receive-too-short-for-long", CONNECTED, SEND, FITS)
        .provoking()
        .steps(|case| too_long(case, 2));
    table
        .row("protection.ud.longer-than-mtu", &[QpType::Ud], SEND, DATAGRAM)
        .provoking()
        .steps(longer_than_mtu);
    table.row("protection.ud.wrong-qkey", &[QpType::Ud], SEND, QKEY).provoking().steps(wrong_qkey);
    table
        .row("protection.register.without-local-write", RC, SEND, REGISTER)
        .provoking()
        .steps(bad_registration);
}

/// Registers or binds `span`, and returns that object, its key, and the region under a window.
fn grant(host: &mut Host<'_>, place: Place, pd: Id, span: Span, rights: Rights) -> Step<(Id, u32, Id)> {
    let Place::Window(kind) = place else {
        let region = host.verbs.new_region(pd, span, rights, 0)?;
        let (local, remote) = host.verbs.keys(region)?;
        return Ok((region, if place == Place::Remote { remote } else { local }, region));
    };
    let wider = Span::new(span.offset - MARGIN, span.len + 2 * MARGIN);
    let region = host.verbs.new_region(pd, wider, Rights::LOCAL_WRITE | Rights::BIND, 0)?;
    let window = optional(host.verbs.new_window(pd, kind), "there are no memory windows here")?;
    let key =
        bind(host, kind, Binding { window, region, span, rights: rights.without(Rights::LOCAL_WRITE) }, &[])?;
    Ok((window, key, region))
}

/// The key first serves a legal access where it can, so that it is known to work, and is in the NIC's caches.
pub(super) fn violate(case: &mut Case<'_>, place: Place, violation: Violation) -> Step {
    let (opcode, header) = (case.opcode, case.buffers.header());
    if let Place::Window(kind) = place {
        skip_unless(case.abilities.has_windows(kind), "there are no memory windows here")?;
    }
    if violation == QpHasNoAccess {
        case.abilities.require_infiniband()?;
    }
    let owner = if place == Place::Local { Role::Requester } else { Role::Responder };
    let len = if violation == PastEndOfLong { 2 * case.abilities.mtu + 8 } else { SHORT };
    let [mut legal, mut illegal] = [SHORT, len].map(|len| case.buffers.message(len));
    let len = illegal.len() + if owner == Role::Responder { header } else { 0 };
    let page_offset = if violation == PastLastPage { PAGE - len / 16 * 8 - 3 * MARGIN } else { 520 };
    let room = case.buffers.take(owner, len + 6 * MARGIN, Some(page_offset));
    let aim = Span::new(room.offset + 3 * MARGIN, len);
    let (start, end) = match violation {
        BeforeStart => (aim.offset + 1, aim.end() + MARGIN),
        PastEnd | PastEndOfLong => (aim.offset - MARGIN, aim.end() - 1),
        PastLastPage => (aim.offset - MARGIN, (aim.end() - 1) / PAGE * PAGE),
        _ => (aim.offset - MARGIN, aim.end() + MARGIN),
    };
    let legal_at = if violation == BeforeStart { aim.end() + 8 } else { aim.offset - MARGIN };
    for (message, offset) in [(&mut legal, legal_at), (&mut illegal, aim.offset)] {
        let spans = if owner == Role::Requester { &mut message.local } else { &mut message.remote };
        spans[0].offset = offset;
    }
    let denied = if violation == QpHasNoAccess { opcode.needs() } else { Rights::NONE };
    let is_exposed = matches!(place, Place::Local | Place::Receive);
    case.open(Shape { is_exposed, denied, ..Shape::default() })?;

    let has_atomics = case.abilities.allow(QpType::Rc, Opcode::FetchAdd).is_ok();
    let span = Span::new(start, end - start);
    let (object, key, region) = case.on(owner, |host| {
        let atomic = if has_atomics { Rights::REMOTE_ATOMIC } else { Rights::NONE };
        let (all, needed) = match place {
            Place::Local | Place::Receive => (host.read_sink, Rights::LOCAL_WRITE | host.read_sink),
            Place::Window(_) => (Rights::REMOTE_WRITE | Rights::REMOTE_READ, opcode.needs()),
            Place::Remote => (Rights::REMOTE_WRITE | Rights::REMOTE_READ | atomic, opcode.needs()),
        };
        let rights =
            (all | Rights::LOCAL_WRITE).without(if violation == NoAccess { needed } else { Rights::NONE });
        let pd = if violation == ForeignKey { host.verbs.new_pd()? } else { host.shape.pd };
        grant(host, place, pd, span, rights)
    })?;
    let set_key = |message: &mut Message, key| match place {
        Place::Local => message.local_key = Some(key),
        Place::Receive => message.receive_key = Some(key),
        _ => message.remote_key = Some(key),
    };
    set_key(&mut legal, key);
    if !matches!(violation, ForeignKey | NoAccess | QpHasNoAccess) {
        case.transfer_one(&legal)?;
    }

    let (mut key, mut named) = (key, None);
    match violation {
        // Where keys are counted up, the next one may be that of the whole buffer.
        WrongKey(bits) => {
            key = case.on(owner, |host| {
                Ok(if host.local_keys.contains(&(key ^ bits)) { key ^ (bits << 2) } else { key ^ bits })
            })?
        }
        StaleKey => case.on(owner, |host| Ok(host.verbs.destroy(object)?))?,
        // A driver may refuse, or else must end the window's access.
        RegionGone if case.on(owner, |host| Ok(host.verbs.destroy(region).is_err()))? => return Ok(()),
        Rebound => case.on(owner, |host| {
            let Place::Window(kind) = place else { return Ok(()) };
            if kind == WindowKind::Type2 {
                let request = WorkRequest {
                    opcode: Opcode::LocalInvalidate,
                    remote_key: key,
                    ..WorkRequest::default()
                };
                let message = local_request(host, request)?;
                host.expect_status(host.shape.send_cq, &message, &[])?;
            }
            bind(host, kind, Binding { window: object, region, span, rights: opcode.needs() }, &[]).map(drop)
        })?,
        InvalidatedByPeer => {
            let mut message = Message { remote_key: Some(key), ..case.buffers.marker() };
            message.request.opcode = Opcode::SendInvalidate;
            case.responder(|host| host.post_receive(&message))?;
            case.requester(|host| {
                host.post(slice::from_ref(&message)).and_then(|()| host.complete(slice::from_ref(&message)))
            })?;
            named =
                Some(case.responder(|host| {
                    Ok(host.completion(host.shape.receive_cq, &message, &[])?.invalidated)
                })?);
        }
        FarAway(distance) => illegal.request.remote_address = distance,
        WrapsAround => {
            let address = case.responder(|host| Ok(host.verbs.address() + aim.offset as u64))?;
            illegal.request.remote_address = (u64::MAX - 7).wrapping_sub(address);
        }
        _ => {}
    }
    set_key(&mut illegal, key);

    // A NIC may check a long message packet by packet, and its own buffers only as it fills them.
    let is_gradual = violation == PastEndOfLong || (is_exposed && matches!(violation, BeforeStart | PastEnd));
    case.host.iter_mut().for_each(|host| match host.role {
        role if role == owner && is_gradual => host.expected.change(
            Span::new(start.max(aim.offset), end.min(aim.end()) - start.max(aim.offset)),
            Content::Anything,
            "the region",
        ),
        Role::Requester if violation == PastEndOfLong => {
            host.expected.change(illegal.local[0], Content::Anything, "the READ")
        }
        _ => {}
    });
    match place {
        Place::Local => expect_local_refusal(case, &illegal),
        Place::Receive => expect_failed_receive(case, &illegal, LOCAL_ERRORS),
        _ if violation == QpHasNoAccess => {
            expect_refusal(case, &illegal, &[WcStatus::REMOTE_ACCESS, WcStatus::REMOTE_INVALID])
        }
        // rdma-unit-test has seen IBV_WC_REM_OP_ERR for a window whose region is gone.
        _ if violation == RegionGone => expect_refusal(case, &illegal, RESPONDER_ERRORS),
        _ => expect_refusal(case, &illegal, &[WcStatus::REMOTE_ACCESS]),
    }?;
    let expected = "the completion to have IBV_WC_WITH_INV and the invalidated key";
    require(named.is_none_or(|it| it == Some(key)), expected, "it has not")
        .map_err(|it| it.seen_by(Role::Responder))
}

/// A failure that also changed memory is reported as that change, which is the graver part.
fn and_memory_is_unchanged(case: &mut Case<'_>, outcome: Step) -> Step {
    let memory = case.both(Host::verify_memory);
    match (outcome, memory) {
        (Err(Stop::Fail(mut status)), Err(Stop::Fail(memory))) => {
            status.happened += &format!(", and the {}'s memory has changed", memory.role);
            Err(Stop::Fail(status))
        }
        (outcome, memory) => outcome.and(memory),
    }
}

fn expect_no_delivery(host: &mut Host<'_>, message: &Message) -> Step {
    let found = host.soon(|host| Ok(host.verbs.poll(host.shape.receive_cq)?))?;
    require(
        found.is_none_or(|it| it.status != WcStatus::SUCCESS),
        format!("{message} not to be delivered"),
        "its receive succeeded",
    )
}

/// The responder refuses `message`. UC tells the requester nothing.
fn expect_refusal(case: &mut Case<'_>, message: &Message, statuses: &[WcStatus]) -> Step {
    let (is_iwarp, is_reliable) = (case.abilities.is_iwarp, case.qp_type == QpType::Rc);
    case.responder(|host| host.prepare(slice::from_ref(message)))?;
    let mut outcome = case.requester(|host| {
        host.post(slice::from_ref(message))?;
        match (is_iwarp, is_reliable) {
            (true, _) => host.expect_the_end(message),
            (_, false) => host.expect_status(host.shape.send_cq, message, &[]),
            _ => host
                .expect_status(host.shape.send_cq, message, statuses)
                .and_then(|()| host.expect_state(QpState::Err, "after an error")),
        }
    });
    if message.takes_a_receive() || !is_reliable {
        outcome = outcome.and_then(|()| case.responder(|host| expect_no_delivery(host, message)));
    }
    and_memory_is_unchanged(case, outcome)
}

fn expect_local_refusal(case: &mut Case<'_>, message: &Message) -> Step {
    let is_iwarp = case.abilities.is_iwarp;
    case.responder(|host| {
        host.prepare(slice::from_ref(message))?;
        if message.request.opcode.op().is_atomic() {
            // The key of its result may be checked only when that comes back.
            host.expected.change(message.remote[0], Content::Anything, "the atomic");
        }
        Ok(())
    })?;
    let outcome = case.requester(|host| match host.post(slice::from_ref(message)) {
        Err(_) => Ok(()),
        Ok(()) if is_iwarp => host.expect_status(
            host.shape.send_cq,
            message,
            &[LOCAL_ERRORS, RESPONDER_ERRORS, &[WcStatus::FLUSHED]].concat(),
        ),
        Ok(()) => host.expect_status(host.shape.send_cq, message, LOCAL_ERRORS),
    });
    let outcome = outcome.and_then(|()| {
        if message.takes_a_receive() {
            case.responder(|host| expect_no_delivery(host, message))
        } else {
            Ok(())
        }
    });
    and_memory_is_unchanged(case, outcome)
}

/// UC and UD may also drop the message, and keep the receive.
fn expect_failed_receive(case: &mut Case<'_>, message: &Message, statuses: &[WcStatus]) -> Step {
    let (is_iwarp, is_reliable) = (case.abilities.is_iwarp, case.qp_type == QpType::Rc);
    if case.responder(|host| Ok(host.try_post_receive(message).is_err()))? {
        return Ok(());
    }
    let outcome = case.requester(|host| {
        host.post(slice::from_ref(message))?;
        let statuses = if is_reliable { RESPONDER_ERRORS } else { &[] };
        if is_iwarp { Ok(()) } else { host.expect_status(host.shape.send_cq, message, statuses) }
    });
    let outcome = outcome.and_then(|()| {
        case.responder(|host| match (is_iwarp, is_reliable) {
            (true, _) => host.expect_the_end(message),
            (_, true) => host.expect_status(host.shape.receive_cq, message, statuses),
            _ => match host.soon(|host| Ok(host.verbs.poll(host.shape.receive_cq)?))?.map(|it| it.status) {
                Some(status) => require(
                    statuses.contains(&status),
                    format!("{} or no completion for the receive of {message}", statuses[0]),
                    format!("got {status}"),
                ),
                None => host.expect_state(QpState::Rts, "after a message was dropped"),
            },
        })
    });
    and_memory_is_unchanged(case, outcome)
}

/// Returns whether the request got as far as the responder. rxe's provider refuses it at once.
pub(super) fn misaligned(case: &mut Case<'_>) -> Step<bool> {
    let mut message = case.buffers.message(8);
    message.request.remote_address = 4;
    case.open(Shape::default())?;
    let statuses = [WcStatus::REMOTE_INVALID, WcStatus::REMOTE_ACCESS];
    let is_posted = case.requester(|host| Ok(host.post(slice::from_ref(&message)).is_ok()))?;
    let outcome = case.requester(|host| {
        if is_posted { host.expect_status(host.shape.send_cq, &message, &statuses) } else { Ok(()) }
    });
    and_memory_is_unchanged(case, outcome).map(|()| is_posted)
}

/// By one byte, after so many full packets.
fn too_long(case: &mut Case<'_>, packets: usize) -> Step {
    let mut message = case.buffers.message(packets * case.abilities.mtu + SHORT);
    message.remote[0].len -= 1;
    case.open(Shape::default())?;
    case.host
        .iter_mut()
        .filter(|host| !host.is_requester())
        .for_each(|host| host.expected.change(message.remote[0], Content::Anything, "the receive"));
    expect_failed_receive(case, &message, &[WcStatus::LOCAL_LENGTH])
}

/// The rule forbids an error at the sender, but NICs give one. So any status will do.
fn longer_than_mtu(case: &mut Case<'_>) -> Step {
    let message = case.buffers.message(4097);
    case.open(Shape::default())?;
    case.responder(|host| host.post_receive(&message))?;
    case.requester(|host| match host.post(slice::from_ref(&message)) {
        Ok(()) => {
            host.expect_status(host.shape.send_cq, &message, &[LOCAL_ERRORS, &[WcStatus::SUCCESS]].concat())
        }
        Err(_) => Ok(()),
    })?;
    let outcome = case.responder(|host| expect_no_delivery(host, &message));
    and_memory_is_unchanged(case, outcome)
}

/// The one receive must be left for the datagram with the right key. The top bit has another meaning, and stays clear.
fn wrong_qkey(case: &mut Case<'_>) -> Step {
    let (mut wrong, right) = (case.buffers.messages(4, SHORT), case.buffers.message(SHORT));
    case.open(Shape::default())?;
    case.responder(|host| host.post_receive(&right))?;
    case.requester(|host| {
        wrong
            .iter_mut()
            .zip([0, 9, 18, 30])
            .for_each(|(it, bit)| it.remote_key = Some(host.settings.qkey ^ (1 << bit)));
        host.post(&wrong)?;
        host.complete(&wrong)
    })?;
    case.responder(|host| host.stays_empty(host.shape.receive_cq, "for a datagram with another Q_Key"))?;
    case.requester(|host| host.post(slice::from_ref(&right)))?;
    case.finish(slice::from_ref(&right))
}

fn bad_registration(case: &mut Case<'_>) -> Step {
    case.open(Shape::default())?;
    case.requester(|host| {
        [Rights::REMOTE_WRITE, Rights::REMOTE_ATOMIC].into_iter().try_for_each(|rights| {
            let outcome = host.verbs.new_region(host.shape.pd, Span::new(0, PAGE), rights, 0);
            require(outcome.is_err(), "the registration to be refused", "it succeeded")
        })
    })
}
