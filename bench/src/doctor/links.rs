//! Whether a port's links run at their best: the wire, a bond's members, and PCIe up to the root port.

use rbench_transports::host::{Hardware, LinkLayer, PcieLink, Port};

use super::Finding;
use crate::report::Status;

/// The lowest InfiniBand rate that each ConnectX is sold with, by its PCI ids. Without root, the
/// card itself does not tell what it can do.
const LOWEST_BEST_RATES: [(&str, &str, f64); 5] = [
    ("15b3:1017", "ConnectX-5", 100.0),
    ("15b3:1019", "ConnectX-5 Ex", 100.0),
    ("15b3:101b", "ConnectX-6", 100.0),
    ("15b3:1021", "ConnectX-7", 200.0),
    ("15b3:1023", "ConnectX-8", 400.0),
];

pub(super) struct Nic<'a> {
    pub port: &'a Port,
    pub hardware: Hardware,
}

impl Nic<'_> {
    /// What it can put on its wires; 0 while it is down.
    fn data_rate_gbit(&self) -> f64 {
        let members = self.hardware.bond.as_ref().map_or(1, |bond| bond.usable_members());
        let rate = self.hardware.data_rate_gbit(self.port).filter(|_| self.port.is_active());
        rate.unwrap_or(0.0) * members as f64
    }

    /// The ceiling follows the rate that a link has trained to, so only this check notices a slow one.
    pub fn link_rate(&self, all: &[Self]) -> Option<Finding> {
        let rate = self.port.rate_gbit.filter(|_| self.port.is_active() && !self.port.is_software)?;
        let speed = self.hardware.link_speed.as_ref().map_or(String::new(), |speed| format!(" ({speed})"));
        let runs_at = format!("the link runs at {rate} Gbit/s{speed}");
        let hint = "check the cable, the optics and the speed of the switch port";
        Some(match self.evidence_of_a_better_rate(rate, all) {
            Some(evidence) => Finding::fail("link_rate", format!("{runs_at}, but {evidence}"), hint),
            None => Finding::pass("link_rate", runs_at),
        })
    }

    fn evidence_of_a_better_rate(&self, rate: f64, all: &[Self]) -> Option<String> {
        let card = self.hardware.card.as_deref();
        let is_alike = |other: &&Self| {
            card.is_some()
                && other.hardware.card.as_deref() == card
                && other.port.link_layer == self.port.link_layer
                && other.port.is_active()
                && other.port.name != self.port.name
        };
        let others: Vec<_> = all.iter().filter(is_alike).filter_map(|other| other.port.rate_gbit).collect();
        let faster: Vec<_> = others.iter().copied().filter(|other| *other > rate).collect();
        // The two ports of one card often serve different networks, so a single faster one proves nothing.
        if faster.len() >= 2 {
            let least = faster.iter().copied().fold(f64::MAX, f64::min);
            return Some(format!("{} ports of the same model of card run at {least} or more", faster.len()));
        }
        // An Ethernet port is often set to a lower speed on purpose.
        if self.port.link_layer != LinkLayer::Infiniband {
            return None;
        }
        if self.hardware.link_speed.as_ref().is_some_and(|speed| speed.starts_with("1X")) {
            return Some("it uses only one of its lanes".into());
        }
        let (_, name, best) =
            LOWEST_BEST_RATES.into_iter().find(|(ids, ..)| card.is_some_and(|it| it.starts_with(ids)))?;
        (rate < best).then(|| format!("a {name} can do {best} or more"))
    }

    pub fn bond(&self) -> Option<Finding> {
        let bond = self.hardware.bond.as_ref()?;
        let title = format!("{} ({})", bond.name, bond.mode);
        let is_uneven = bond.members.windows(2).any(|pair| pair[0].rate_gbit != pair[1].rate_gbit);
        let hint = "check that member's cable and switch port";
        Some(match &bond.down_members()[..] {
            [] if is_uneven => {
                Finding::fail("bond", format!("the members of {title} run at different speeds"), hint)
            }
            [] => Finding::pass("bond", format!("all {} members of {title} are up", bond.members.len())),
            down => Finding::fail("bond", format!("{} of {title} is down", down.join(", ")), hint),
        })
    }

    /// The worst finding among the links up to the root port, and of equal ones the slowest link's.
    pub fn pcie(&self, all: &[Self]) -> Finding {
        let mut links: Vec<_> = self.hardware.pcie.iter().collect();
        links.sort_by(|a, b| a.payload_gbit().total_cmp(&b.payload_gbit()));
        let findings = links.into_iter().map(|link| self.judge_pcie(link, all));
        let worst = findings.min_by_key(|it| (it.status != Status::Fail, !it.is_warning()));
        worst.unwrap_or_else(|| Finding::skip("pcie", "the device shows no PCIe link"))
    }

    fn judge_pcie(&self, link: &PcieLink, all: &[Self]) -> Finding {
        // The virtual functions of one port all state its whole rate, and cannot be told apart.
        let shares_it = |other: &&Self| {
            other.port.name != self.port.name
                && !(other.hardware.is_virtual_function || self.hardware.is_virtual_function)
                && other.data_rate_gbit() > 0.0
                && other.hardware.pcie.iter().any(|theirs| theirs.address == link.address)
        };
        let others: Vec<_> = all.iter().filter(shares_it).map(Self::data_rate_gbit).collect();
        let own = self.data_rate_gbit();
        let needed = if own > 0.0 { own + others.iter().sum::<f64>() } else { 0.0 };
        let carried = link.payload_gbit();
        let place =
            if link.is_uplink { format!(" above the switch at {}", link.address) } else { String::new() };
        let detail = format!("{}{place} carries about {carried:.0} Gbit/s", link.current);
        let too_little = match others.len() {
            0 => format!("{detail}, less than the link's {needed:.0}"),
            more => format!("{detail}, less than the {needed:.0} of the {} ports that share it", more + 1),
        };
        let device = if link.is_uplink { "switch" } else { "card" };
        let reseat = link
            .unreached_speed()
            .map(|best| format!("the {device} can do {best}: reseat it, or move it to a slot that can"));
        let is_card_faster =
            self.hardware.pcie.first().is_some_and(|card| !card.is_uplink && card.payload_gbit() > carried);
        match reseat {
            Some(hint) if needed > carried => Finding::fail("pcie", too_little, hint),
            Some(hint) => Finding::warn("pcie", format!("{detail}, enough for the link"), hint),
            None if own > carried && is_card_faster => Finding::fail(
                "pcie",
                too_little,
                "the card's own link is faster: move it to a slot with a faster uplink",
            ),
            None if needed > carried => Finding::warn(
                "pcie",
                too_little,
                format!("the {device} can do no better: expect PCIe's rate"),
            ),
            None => Finding::pass("pcie", detail),
        }
    }
}
