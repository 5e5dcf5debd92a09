//! What was ordered: the ports and GPUs that each host should have, and where one differs.

use std::collections::BTreeMap;

use rbench_bench::verdict::{Check, CheckId};
use rbench_transports::host::{Hardware, Inventory, LinkLayer, Port};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each has one spelling of its values, which `Property::tidy` gives to what users write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Property {
    LinkLayer,
    Rate,
    Mtu,
    Pcie,
    Firmware,
    BoardId,
}
rbench_transports::named_by_serde!(Property);

impl Property {
    pub const ALL: [Self; 6] =
        [Self::LinkLayer, Self::Rate, Self::Mtu, Self::Pcie, Self::Firmware, Self::BoardId];

    fn title(self) -> &'static str {
        ["link layer", "rate", "MTU", "PCIe link", "firmware", "board id"][self as usize]
    }

    /// The error says what is wanted.
    pub fn tidy(self, text: &str) -> Result<String, &'static str> {
        let lower = text.trim().to_lowercase();
        let positive = |text: &str| text.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it > 0.0);
        match self {
            Self::LinkLayer => match lower.as_str() {
                "infiniband" | "ib" => Ok(LinkLayer::Infiniband),
                "roce" | "ethernet" => Ok(LinkLayer::Ethernet),
                "iwarp" => Ok(LinkLayer::Iwarp),
                "libfabric" | "ofi" => Ok(LinkLayer::Ofi),
                _ => Err("InfiniBand, RoCE, iWARP or libfabric"),
            }
            .map(|it| it.to_string()),
            Self::Rate => {
                let units = ["gbit/s", "gb/sec", "gb/s", "gbps", "gbit", "gbe", "g"];
                let number = units.iter().find_map(|unit| lower.strip_suffix(unit)).unwrap_or(&lower);
                positive(number).map(|gbit| format!("{gbit} Gbit/s")).ok_or("a rate in Gbit/s, such as 400")
            }
            Self::Mtu => {
                lower.parse::<u32>().map(|mtu| mtu.to_string()).or(Err("a number of bytes, such as 4096"))
            }
            Self::Pcie => {
                let link =
                    lower.trim_start_matches("pcie").trim_start().trim_start_matches("gen").split_once('x');
                let link = link.and_then(|(generation, lanes)| positive(generation).zip(positive(lanes)));
                link.map(|(generation, lanes)| format!("PCIe {generation:.1} x{lanes}"))
                    .ok_or("a link such as \"5.0 x16\"")
            }
            Self::Firmware | Self::BoardId => {
                let is_plain = |it: &String| !it.is_empty() && !it.contains(['*', '?', '<', '>', '=', ',']);
                Some(text.trim().into())
                    .filter(is_plain)
                    .ok_or("one whole name, or a list such as [\"A\", \"B\"]")
            }
        }
    }
}

/// What a host has.
#[derive(Clone, Debug, Default)]
pub struct Equipment {
    pub ports: Vec<PortEquipment>,
    /// The PCI ids of each.
    pub gpus: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct PortEquipment {
    pub name: String,
    pub is_usable: bool,
    /// In the order of [`Property::ALL`].
    pub values: [Option<String>; 6],
}

impl Equipment {
    pub fn of(inventory: &Inventory) -> Self {
        Self {
            ports: inventory.ports.iter().map(|port| PortEquipment::of(inventory, port)).collect(),
            gpus: inventory.gpus.clone(),
        }
    }
}

impl PortEquipment {
    pub fn of(inventory: &Inventory, port: &Port) -> Self {
        let hardware = inventory.hardware_of(port).cloned().unwrap_or_default();
        let values = [
            Some(port.link_layer.to_string()),
            port.rate_gbit.map(|_| format!("{} Gbit/s", inventory.total_rate_gbit(port))),
            Some(mtu(port, &hardware).to_string()),
            hardware.pcie.first().map(|link| link.current.to_string()),
            Some(port.firmware.clone()).filter(|it| !it.is_empty()),
            hardware.board_id,
        ];
        Self { name: port.name.to_string(), is_usable: port.is_usable(), values }
    }

    fn has(&self, property: Property, any: &[String]) -> bool {
        self.values[property as usize].iter().any(|found| any.iter().any(|it| it.eq_ignore_ascii_case(found)))
    }

    fn rate_gbit(&self) -> f64 {
        let rate = self.values[Property::Rate as usize].as_deref();
        rate.and_then(|rate| rate.split(' ').next()?.parse().ok()).unwrap_or(0.0)
    }
}

/// The interface's on Ethernet, and the port's on InfiniBand.
pub(crate) fn mtu(port: &Port, hardware: &Hardware) -> u32 {
    hardware.interfaces.iter().filter_map(|interface| interface.mtu).min().unwrap_or(port.mtu)
}

/// What is absent here is not checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Expected {
    pub ports: Vec<ExpectedPorts>,
    pub gpu_count: Option<usize>,
    /// Any of these PCI ids, such as `10de:2330`.
    pub gpu_ids: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ExpectedPorts {
    /// Each as `NAME:PORT`.
    pub names: Vec<String>,
    /// In place of names, which differ from host to host on virtual functions: so many ports must fit.
    pub count: Option<usize>,
    /// Any of a property's values fits.
    pub values: BTreeMap<Property, Vec<String>>,
}

/// One way in which a host is not what was ordered.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    pub port: Option<String>,
    /// Tells apart the counts of GPUs and of each kind of port.
    pub counted: String,
    /// The same for each host that misses this expectation, in whatever way.
    pub expected: String,
    pub found: String,
}

impl Difference {
    pub fn describe(&self) -> String {
        format!("{}, and {} is expected", self.found, self.expected)
    }
}

impl ExpectedPorts {
    /// Each as what was expected, and what was found.
    fn misses(&self, port: &PortEquipment) -> Vec<(String, String)> {
        let miss = |(property, wanted): (&Property, &Vec<String>)| {
            let found = port.values[*property as usize].as_deref();
            (!port.has(*property, wanted)).then(|| {
                (wanted.join(" or "), format!("its {} is {}", property.title(), found.unwrap_or("unknown")))
            })
        };
        self.values.iter().filter_map(miss).collect()
    }

    fn differences(&self, host: &Equipment) -> Vec<Difference> {
        let of_port = |name: &String| {
            let misses = match host.ports.iter().find(|port| port.name == *name) {
                Some(port) if port.is_usable => self.misses(port),
                Some(_) => vec![("an active port".into(), "it is down or has no address".into())],
                None => vec![("an active port".into(), "it is absent".into())],
            };
            let port = Some(name.clone());
            misses.into_iter().map(move |(expected, found)| Difference {
                port: port.clone(),
                counted: String::new(),
                expected,
                found,
            })
        };
        let of_count = self.count.into_iter().flat_map(|count| self.shortfall(host, count));
        self.names.iter().flat_map(of_port).chain(of_count).collect()
    }

    /// Without a rate, only the fastest ports count, or storage ports would make up for bad rails. The ports' names
    /// may differ from host to host, so they are no part of what is expected.
    fn shortfall(&self, host: &Equipment, count: usize) -> Vec<Difference> {
        let kind = Vec::from_iter(self.values.range(..=Property::Rate));
        let is_of_the_kind = |port: &&PortEquipment| {
            port.is_usable && kind.iter().all(|(property, wanted)| port.has(**property, wanted))
        };
        let mut ports = Vec::from_iter(host.ports.iter().filter(is_of_the_kind));
        let fastest = ports.iter().map(|port| port.rate_gbit()).fold(0.0, f64::max);
        ports.retain(|port| self.values.contains_key(&Property::Rate) || port.rate_gbit() == fastest);
        let fitting = ports.iter().filter(|port| self.misses(port).is_empty()).count();
        if fitting >= count {
            return Vec::new();
        }
        let counted = Vec::from_iter(kind.iter().map(|(_, any)| any.join(" or "))).join(", ");
        let differ = |expected, found| Difference { port: None, counted: counted.clone(), expected, found };
        let which = if self.values.contains_key(&Property::Rate) { "active" } else { "of the fastest" };
        let found = if ports.len() < count {
            format!("{} {which} ports fit [{counted}]", ports.len()).replace(" []", "")
        } else {
            format!("only {fitting} {which} ports fit in every respect")
        };
        // With more ports than the count, the odd ones may be for storage, and a rail may be absent.
        let too_few = (ports.len() != count).then(|| differ(format!("a count of {count}"), found));
        let mut odd = BTreeMap::<_, Vec<&str>>::new();
        ports.iter().for_each(|port| {
            self.misses(port).into_iter().for_each(|miss| odd.entry(miss).or_default().push(&port.name));
        });
        let odd = odd.into_iter();
        let odd = odd
            .map(|((expected, found), names)| differ(expected, format!("on {}, {found}", names.join(", "))));
        too_few.into_iter().chain(odd).collect()
    }
}

impl Expected {
    pub const REMEDY: &str =
        "make it what was ordered; if it is meant to differ, change the file of --expect";

    /// The rails and GPUs of a good host.
    pub fn like(inventory: &Inventory) -> Self {
        let mut ports: Vec<ExpectedPorts> = Vec::new();
        let rails = inventory.rails();
        for port in inventory.usable_ports().into_iter().filter(|port| rails.contains(port)) {
            let PortEquipment { name, values, .. } = PortEquipment::of(inventory, port);
            let values = Property::ALL
                .into_iter()
                .zip(values)
                .filter_map(|(property, it)| Some((property, vec![it?])))
                .collect();
            match ports.iter_mut().find(|group| group.values == values) {
                Some(group) => group.names.push(name),
                None => ports.push(ExpectedPorts { names: vec![name], count: None, values }),
            }
        }
        Self {
            ports,
            gpu_count: Some(inventory.gpus.len()),
            gpu_ids: rbench_bench::distinct(inventory.gpus.clone()),
        }
    }

    pub fn differences(&self, host: &Equipment) -> Vec<Difference> {
        let of_gpus = |expected, found| Difference { port: None, counted: "GPUs".into(), expected, found };
        let count = self.gpu_count.filter(|count| *count != host.gpus.len());
        let count = count
            .map(|count| of_gpus(format!("a count of {count}"), format!("it has {} GPUs", host.gpus.len())));
        let odd = host.gpus.iter().find(|id| !self.gpu_ids.is_empty() && !self.gpu_ids.contains(id));
        let odd = odd.map(|id| of_gpus(self.gpu_ids.join(" or "), format!("a GPU has the PCI id {id}")));
        self.ports.iter().flat_map(|group| group.differences(host)).chain(count).chain(odd).collect()
    }

    /// One for each difference, or else one that passes.
    pub fn checks(&self, inventory: &Inventory) -> Vec<Check> {
        let host = &inventory.host;
        let fail = |it: &Difference| {
            let subject = it.port.iter().fold(host.clone(), |host, port| format!("{host} {port}"));
            Check::fail(CheckId::AsExpected, it.describe(), Self::REMEDY).about(subject)
        };
        match &self.differences(&Equipment::of(inventory))[..] {
            [] => vec![Check::pass(CheckId::AsExpected, "it has what --expect lists").about(host)],
            differences => differences.iter().map(fail).collect(),
        }
    }
}
