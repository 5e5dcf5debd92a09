//! Whether a port's links run at their best: the wire, a bond's members, and PCIe up to the root port.
//!
//! A link that is below its best does not lower the line rate: that follows from what it should give.

use std::collections::BTreeMap;

use rbench_transports::host::{Hardware, LinkLayer, PcieLink, Port, fit_to_virtual_function};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::verdict::{Check, CheckId, Status};

/// The lowest InfiniBand rate that each ConnectX is sold with, by its PCI ids. Without root, the
/// card itself does not tell what it can do.
const LOWEST_BEST_RATES: [(&str, &str, f64); 5] = [
    ("15b3:1017", "ConnectX-5", 100.0),
    ("15b3:1019", "ConnectX-5 Ex", 100.0),
    ("15b3:101b", "ConnectX-6", 100.0),
    ("15b3:1021", "ConnectX-7", 200.0),
    ("15b3:1023", "ConnectX-8", 400.0),
];

/// A link that runs below its best, and limits the port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct LinkFault {
    /// `link_rate`, `bond`, `pcie`, `stuck_counters` or `pcie_errors`; with GPU memory, also `acs`, `iommu`, `bar1`, `gpu_pcie` or `gpu_missing`.
    pub check: CheckId,
    pub detail: String,
    pub hint: String,
}

impl LinkFault {
    pub fn of(Check { id, status, detail, hint, .. }: Check) -> Option<Self> {
        (status == Status::Fail).then(|| Self { check: id, detail, hint: hint.unwrap_or_default() })
    }

    pub fn about(self, subject: String) -> Check {
        Check::fail(self.check, self.detail, self.hint).about(subject)
    }
}

pub struct Nic<'a> {
    pub port: &'a Port,
    pub hardware: Hardware,
}

impl Nic<'_> {
    /// `all` are the ports of its host, and `partner` is the other host's. For `accepted_gbit`, see [`Self::better_rate`].
    pub fn examine(&self, all: &[Self], partner: Option<&Self>, accepted_gbit: Option<f64>) -> Vec<Check> {
        [self.link_rate(all, partner, accepted_gbit), self.bond(), self.pcie(all)]
            .into_iter()
            .flatten()
            .map(|check| self.fit(check))
            .collect()
    }

    /// Adds to a check's remedy who can apply it, if the port is a virtual function.
    pub fn fit(&self, mut check: Check) -> Check {
        if self.hardware.is_virtual_function() {
            check.hint = check.hint.as_deref().map(fit_to_virtual_function);
        }
        check
    }

    /// The other active physical ports of its host. Virtual functions of one port count once.
    fn neighbours<'n>(&self, all: &'n [Self]) -> impl Iterator<Item = &'n Self> {
        let is_other = |other: &&Self| {
            other.port.is_active()
                && !self.hardware.is_same_physical_port(self.port, (&other.hardware, other.port))
        };
        let key =
            |other: &'n Self| ((other.hardware.physical_function.as_ref(), other.port.name.number), other);
        all.iter().filter(is_other).map(key).collect::<BTreeMap<_, _>>().into_values()
    }

    /// What it can put on its wires; 0 while it is down.
    fn data_rate_gbit(&self) -> f64 {
        let members = self.hardware.bond.as_ref().map_or(1, |bond| bond.usable_members());
        let rate = self.hardware.data_rate_gbit(self.port).filter(|_| self.port.is_active());
        rate.unwrap_or(0.0) * members as f64
    }

    fn link_rate(&self, all: &[Self], partner: Option<&Self>, accepted_gbit: Option<f64>) -> Option<Check> {
        let rate = self.port.rate_gbit.filter(|_| self.port.is_active() && !self.port.is_software)?;
        let speed = self.hardware.link_speed.as_ref().map_or(String::new(), |speed| format!(" ({speed})"));
        let runs_at = format!("the link runs at {rate} Gbit/s{speed}");
        let if_intended = match self.better_rate(all, partner, Some(rate)) {
            None => format!("if this rate is intended, give --accept-rate {rate}"),
            Some(_) => "no --accept-rate excuses a rail that is slower than its like; if it is no rail, leave it out, as in --device ^mlx5_3".into(),
        };
        let hint = format!("check the cable, the optics and the switch port; {if_intended}");
        Some(match self.better_rate(all, partner, accepted_gbit) {
            Some((_, evidence)) => Check::fail(CheckId::LinkRate, format!("{runs_at}, but {evidence}"), hint),
            None => Check::pass(CheckId::LinkRate, runs_at),
        })
    }

    /// The data rate that its wire should have, if that is more than it has, and the evidence.
    ///
    /// From `accepted_gbit` on, it is not held to what its card can do. It is still held to its like, unless it runs at
    /// exactly that rate and is not the one slow port among faster ones.
    pub fn better_rate(
        &self,
        all: &[Self],
        partner: Option<&Self>,
        accepted_gbit: Option<f64>,
    ) -> Option<(f64, String)> {
        let rate = self.port.rate_gbit?;
        let is_meant = accepted_gbit == Some(rate);
        let card = self.hardware.card.as_deref();
        // The two ports of a card often serve different networks, so only the same one of each card counts.
        let function =
            |nic: &Self| nic.hardware.physical_function.as_ref().and_then(|address| address.chars().last());
        let is_alike = |other: &&Self| {
            card.is_some()
                && other.hardware.card.as_deref() == card
                && other.port.link_layer == self.port.link_layer
        };
        let is_faster = |other: &&Self| is_alike(other) && other.port.rate_gbit > Some(rate);
        let is_same_port = |other: &&Self| {
            (function(other), other.port.name.number) == (function(self), self.port.name.number)
        };
        let rates = |other: &Self| other.hardware.data_rate_gbit(other.port).zip(other.port.rate_gbit);
        let faster: Vec<_> =
            self.neighbours(all).filter(is_faster).filter(is_same_port).filter_map(rates).collect();
        let least = faster.iter().copied().min_by(|a, b| a.1.total_cmp(&b.1));
        let sold_with =
            LOWEST_BEST_RATES.into_iter().find(|(ids, ..)| card.is_some_and(|it| it.starts_with(ids)));
        let is_infiniband = self.port.link_layer == LinkLayer::Infiniband;
        // A few cards of the rails' model may serve a slower network, but not below any rate that they are sold with.
        let is_of_a_group = self.neighbours(all).filter(is_alike).any(|it| it.port.rate_gbit == Some(rate))
            && !(is_infiniband && sold_with.is_some_and(|(.., best)| rate < best));
        if let Some((data_rate, least)) = least.filter(|_| faster.len() >= 2 && !(is_meant && is_of_a_group))
        {
            return Some((
                data_rate,
                format!("{} ports of the same model of card run at {least} or more", faster.len()),
            ));
        } else if let Some((data_rate, theirs)) =
            partner.filter(is_faster).and_then(rates).filter(|_| !is_meant)
        {
            return Some((data_rate, format!("the same model of card runs at {theirs} on the other host")));
        }
        // An Ethernet port is often set to a lower speed on purpose.
        if !is_infiniband || accepted_gbit.is_some_and(|accepted| rate >= accepted) {
            return None;
        }
        if self.hardware.link_speed.as_ref().is_some_and(|speed| speed.starts_with("1X")) {
            return Some((
                4.0 * self.hardware.data_rate_gbit(self.port)?,
                "it uses only one of its lanes".into(),
            ));
        }
        let (_, name, best) = sold_with?;
        (rate < best).then(|| (best, format!("a {name} can do {best} or more")))
    }

    fn bond(&self) -> Option<Check> {
        let bond = self.hardware.bond.as_ref()?;
        let title = format!("{} ({})", bond.name, bond.mode);
        let is_uneven = bond.members.windows(2).any(|pair| pair[0].rate_gbit != pair[1].rate_gbit);
        let hint = "check that member's cable and switch port";
        Some(match &bond.down_members()[..] {
            [] if is_uneven => {
                Check::fail(CheckId::Bond, format!("the members of {title} run at different speeds"), hint)
            }
            [] => Check::pass(CheckId::Bond, format!("all {} members of {title} are up", bond.members.len())),
            down => Check::fail(CheckId::Bond, format!("{} of {title} is down", down.join(", ")), hint),
        })
    }

    /// The worst finding among the links up to the root port, and of equal ones the slowest link's.
    fn pcie(&self, all: &[Self]) -> Option<Check> {
        let mut links: Vec<_> = self.hardware.pcie.iter().collect();
        links.sort_by(|a, b| a.payload_gbit().total_cmp(&b.payload_gbit()));
        links
            .into_iter()
            .map(|link| self.judge_pcie(link, all))
            .min_by_key(|it| (!it.has_failed(), !it.is_warning()))
    }

    fn judge_pcie(&self, link: &PcieLink, all: &[Self]) -> Check {
        let shares_it =
            |other: &&Self| other.hardware.pcie.iter().any(|theirs| theirs.address == link.address);
        let others: Vec<_> = self.neighbours(all).filter(shares_it).map(Self::data_rate_gbit).collect();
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
        let is_like_and_faster =
            |it: &PcieLink| it.is_uplink && it.max == link.max && it.payload_gbit() > carried;
        let is_the_best = !self.neighbours(all).flat_map(|it| &it.hardware.pcie).any(is_like_and_faster);
        match reseat {
            _ if link.is_for_host_memory && is_the_best => Check::pass(
                CheckId::Pcie,
                format!("{detail}, which is the CPU's best and limits only host memory"),
            ),
            Some(hint) if needed > carried => Check::fail(CheckId::Pcie, too_little, hint),
            Some(hint) => Check::warn(CheckId::Pcie, format!("{detail}, enough for the link"), hint),
            None if own > carried && is_card_faster => Check::fail(
                CheckId::Pcie,
                too_little,
                "the card's own link is faster: move it to a slot with a faster uplink",
            ),
            None if needed > carried => Check::warn(
                CheckId::Pcie,
                too_little,
                format!("the {device} can do no better: expect PCIe's rate"),
            ),
            None => Check::pass(CheckId::Pcie, detail),
        }
    }
}
