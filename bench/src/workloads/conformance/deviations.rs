//! Where a driver is known to differ from the rules. Each entry says how that is known.

use wildmatch::WildMatch;

use super::case::Role::{self, Requester, Responder};
use crate::{Side, plan::matches};

pub struct Deviation {
    /// With commas between them. The empty name is any driver whose source was not read.
    drivers: &'static str,
    /// Patterns of cases, with spaces between them.
    cases: &'static str,
    effect: Consequence,
    evidence: &'static str,
}

enum Consequence {
    /// The case is skipped: it would be unsafe, or nothing says what the device does.
    NotRun,
    /// With the driver in this role, a finding that matches this pattern is shown, and is no failure.
    Known(Role, &'static str),
}

use Consequence::*;

macro_rules! deviations {
    ($($drivers:literal $cases:literal $effect:expr, $evidence:literal;)*) => {
        &[$(Deviation { drivers: $drivers, cases: $cases, effect: $effect, evidence: $evidence }),*]
    };
}

const ALL: &[Deviation] = deviations! {
    "rxe" "protection.*.local.*" Known(Requester, "*got IBV_WC_WR_FLUSH_ERR"),
        "rxe_requester fails the QP first, and flush_send_queue then replaces the request's own status";
    "rxe" "protection.bind.*" Known(Responder, "*got IBV_WC_WR_FLUSH_ERR"),
        "rxe_requester fails the QP first, and flush_send_queue then replaces the request's own status";
    "rxe" "protection.window.*.before-start protection.window.*.past-end" Known(Responder, "*got IBV_WC_SUCCESS*"),
        "check_rkey checks the bounds of a window's region, and not those of the window";
    "rxe" "protection.?c.receive-too-short*" Known(Responder, "*got IBV_WC_LOC_QP_OP_ERR"),
        "send_data_in takes only ENOSPC for a length error, and copy_data returns EINVAL";
    "rxe" "completion.*.flush.after-error" Known(Responder, "a completion of the receive*none came*"),
        "the provider's rxe_post_recv does not tell the kernel of a receive";
    "rxe" "completion.rc.solicited-by-an-error" Known(Responder, "an event on the channel*none came*"),
        "flush_recv_wqe posts its completion as not solicited";
    "rxe" "event.access-error event.invalid-request" Known(Responder, "the event*none came*"),
        "it raises no event when a QP fails";
    "rxe" "protection.window.*.invalidated-by-peer" Known(Responder, "the completion to have IBV_WC_WITH_INV*"),
        "do_complete gives a program the kernel's number for that flag, which is another";
    "siw" "data.rc.*.iova" Known(Responder, "*"), "siw_reg_user_mr does not use the iova";
    "siw" "completion.*solicited*" Known(Responder, "an event on the channel*none came*"),
        "siw_rqe_complete does not pass the solicited flag to siw_cq_notify_now";
    "siw" "completion.rc.flush.after-error" Known(Requester, "a completion of*none came*"),
        "siw_post_send flushes only what the kernel's own users post to a failed QP";
    "siw" "completion.rc.flush.after-error" Known(Responder, "a completion of the receive*none came*"),
        "the provider's siw_post_recv does not tell the kernel of a receive";
    "siw" "order.stream.mixed" Known(Requester, "the wr_id * of the READ*"),
        "siw_qp_sq_process completes a SEND or a WRITE without waiting for an earlier READ";
    "siw,cxgb4" "event.srq.last-wqe" Known(Responder, "the event*none came*"),
        "the driver never raises IBV_EVENT_QP_LAST_WQE_REACHED for a program's QP";
    "siw" "resource.too-many-segments" Known(Requester, "*all were accepted"),
        "the provider's siw_post_send replaces the error with the result of its doorbell";
    "bnxt_re" "resource.in-use.cq resource.in-use.channel" NotRun,
        "bnxt_re_destroy_cq unmaps a page of the CQ before the kernel can refuse";
    "bnxt_re" "completion.rc.resize" NotRun, "bnxt_re_resize_cq frees the ring that is in use if the kernel refuses";
    "bnxt_re" "state.rc.attributes" Known(Requester, "the path MTU to be*it is 256"),
        "__to_ib_mtu masks a value that was already shifted, so a query always gives 256";
    "bnxt_re" "event.srq.limit" Known(Responder, "the event*none came*"),
        "in older kernels, bnxt_qplib_create_srq enables events only for an SRQ that is created with a limit";
    "bnxt_re,cxgb4,irdma,mana,rxe,siw," "event.established" NotRun,
        "of the drivers that were read, only mlx5 raises IBV_EVENT_COMM_EST";
    "bnxt_re,cxgb4,irdma,mana," "event.send-queue-drained" NotRun,
        "of the drivers that were read, only rxe and siw raise IBV_EVENT_SQ_DRAINED";
    "mlx5,bnxt_re,cxgb4,irdma,mana," "order.no-read-depth" NotRun, "a NIC may grant a greater READ depth than it is asked for";
    "cxgb4" "order.fence.*-then-write" NotRun, "c4iw_post_send takes IBV_SEND_FENCE only on a SEND";
    "cxgb4" "completion.rc.send.solicited" NotRun, "the provider's c4iw_poll_cq_one fails on a receive of FW_RI_SEND_WITH_SE";
    "bnxt_re" "event.access-error event.invalid-request" Known(Responder, "the event*none came*"),
        "in older kernels, bnxt_re_handle_qp_async_event raises only IBV_EVENT_QP_LAST_WQE_REACHED";
    "bnxt_re,irdma" "protection.rc.*.qp-has-no-access" Known(Responder, "*got IBV_WC_SUCCESS*"),
        "the kernel's driver allows remote WRITE and READ on every QP, whatever qp_access_flags says";
    "irdma" "state.*.legal" NotRun, "irdma_modify_qp_roce takes RESET as ERR, from which a QP cannot move on";
    "irdma" "order.rnr.* order.first-try-lost.*" NotRun,
        "the E810 takes no RNR timer or ACK timeout, and rdma-unit-test expects IBV_WC_RETRY_EXC_ERR of it for RNR";
    "irdma" "protection.*.read.* protection.*.fetch-add.* protection.*.compare-swap.* completion.rc.unsignalled-failure completion.rc.flush.behind-a-failure"
        Known(Responder, "*got IBV_WC_RETRY_EXC_ERR"), "rdma-unit-test expects that status of irdma for a refused READ or atomic";
    "irdma" "state.*.reused order.duplicate.* state.*.early-request resource.full.send-queue protection.ud.receive-too-short" NotRun,
        "rdma-unit-test lists ReuseQp, PostSendRtr, OverflowSendWr and SendWithTooSmallRecv as deviations of irdma";
    "mlx5" "completion.*.flush.after-error" Known(Requester, "a completion of the SEND*none came*"),
        "rdma-unit-test lists ReqestOnFailedQp as a deviation of mlx5";
    "mlx5" "protection.bind.*" Known(Responder, "*got IBV_WC_SUCCESS"),
        "the provider checks a bind against its region only if it was built with MW_DEBUG";
    "mana," "state.*.attributes" NotRun, "which attributes a query reports differs, and this driver's was not read";
    "mana" "state.*.illegal.* state.*.missing-attribute" NotRun, "mana_ib_modify_qp leaves a transition to the firmware";
};

impl Deviation {
    fn concerns(&self, case: &str, driver: &str) -> bool {
        self.drivers.split(',').any(|it| it == driver)
            && self.cases.split(' ').any(|pattern| matches(pattern, case))
    }

    /// The reason to skip `case`.
    pub fn that_prevents(case: &str, drivers: &[String; 2]) -> Option<String> {
        let applies = |it: &&Self| {
            matches!(it.effect, NotRun) && drivers.iter().any(|driver| it.concerns(case, driver))
        };
        ALL.iter().find(applies).map(|it| it.evidence.into())
    }

    /// Those that `case` may show in this direction. `drivers` are the client's and the server's.
    pub fn of(case: &str, requester: Side, drivers: &[String; 2]) -> Vec<&'static Self> {
        let driver =
            |role| &drivers[if role == Role::Requester { requester } else { requester.other() } as usize];
        ALL.iter()
            .filter(|it| matches!(it.effect, Known(role, _) if it.concerns(case, driver(role))))
            .collect()
    }

    /// `finding` is what was expected, and then after ", but " what happened.
    pub fn explains(&self, finding: &str) -> bool {
        let without_code = finding.rsplit_once(", with vendor code").filter(|(_, rest)| !rest.contains(','));
        let finding = without_code.map_or(finding, |it| it.0);
        matches!(self.effect, Known(_, pattern) if WildMatch::new(pattern).matches(finding))
    }

    pub fn describe(&self) -> String {
        format!("a known deviation of {}: {}", self.drivers, self.evidence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_names_a_case() {
        for pattern in ALL.iter().flat_map(|it| it.cases.split(' ')) {
            assert!(super::super::ALL.iter().any(|case| matches(pattern, &case.name)), "{pattern}");
        }
    }

    #[test]
    fn a_known_status_excuses_no_changed_memory_and_no_other_driver() {
        let is_known = |responder: &str, happened: &str| {
            let drivers = ["mlx5".into(), responder.into()];
            let all = Deviation::of("protection.rc.read.remote.wrong-key", Side::Client, &drivers);
            all.iter().any(|it| it.explains(&format!("IBV_WC_REM_ACCESS_ERR for the READ, but {happened}")))
        };
        let status = "got IBV_WC_RETRY_EXC_ERR, with vendor code 0x81";
        assert!(is_known("irdma", status) && !is_known("mlx5", status));
        assert!(!is_known("irdma", &format!("{status}, and the requester's memory has changed")));
    }
}
