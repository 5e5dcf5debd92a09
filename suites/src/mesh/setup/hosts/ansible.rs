//! Ansible's inventories in INI form. A host may be in many groups, and is still one host.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use super::{
    Entry, MAX_HOSTS, MAX_NAME_LEN, Numbered, at_line, expand,
    line::{Line, Settings, refuse_a_second_word, shortened, split_number},
    too_many,
};

/// Each setting that says how to reach a host, under its name and its older one.
const ADDRESS: [&str; 2] = ["ansible_host", "ansible_ssh_host"];
const USER: [&str; 2] = ["ansible_user", "ansible_ssh_user"];
const PORT: [&str; 2] = ["ansible_port", "ansible_ssh_port"];
const MAX_GROUPS: usize = 1024;
/// Of all lines under `:children`.
const MAX_CHILDREN: usize = 4 * MAX_GROUPS;
/// Of the hosts on all lines, with their repeats.
const MAX_MENTIONS: usize = 16 * MAX_HOSTS;

pub(super) fn is_inventory(lines: &[Numbered<'_>]) -> bool {
    lines.iter().any(|(_, line)| heading(line).is_some() || line.contains("ansible_"))
}

/// `[gpu:vars]` is the group `gpu` and the section `vars`.
fn heading(line: &str) -> Option<(&str, &str)> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?.trim();
    let is_name = !inside.contains('[') && inside.parse::<IpAddr>().is_err();
    is_name.then(|| inside.split_once(':').unwrap_or((inside, "")))
}

#[derive(Default)]
struct Group<'a> {
    parents: BTreeSet<&'a str>,
    settings: Settings,
}

struct Member<'a> {
    name: String,
    line: usize,
    groups: BTreeSet<&'a str>,
    settings: Settings,
}

#[derive(Default)]
struct Inventory<'a> {
    groups: BTreeMap<&'a str, Group<'a>>,
    members: Vec<Member<'a>>,
    /// By name, in lower case.
    places: HashMap<String, usize>,
    children: usize,
    mentions: usize,
}

/// What a group gives its hosts, with its parents: each value, after the rank of the group that it comes from.
type Inherited<'a> = BTreeMap<&'a str, (usize, &'a str)>;

pub(super) fn read(lines: &[Numbered<'_>]) -> Result<Vec<Entry>, String> {
    let mut inventory = Inventory::default();
    let mut section = ("ungrouped", "");
    for &(number, line) in lines {
        match heading(line) {
            Some((_, kind)) if !["", "vars", "children"].contains(&kind) => {
                return Err(at_line(number)(format!("`{}` is no section of an inventory", shortened(kind))));
            }
            Some(next) => section = next,
            None => inventory.add(section, number, line).map_err(at_line(number))?,
        }
    }
    let inherited = inventory.inherited()?;
    inventory.members.iter().map(|it| it.entry(&inherited).map_err(at_line(it.line))).collect()
}

/// Only those that say how to reach a host, each under its present name.
fn logins(settings: impl IntoIterator<Item = (String, String)>) -> Result<Settings, String> {
    let present = |key: &str| [ADDRESS, USER, PORT].into_iter().find(|names| names.contains(&key));
    let checked = |(key, value): (&str, String)| match value.len() {
        0..=MAX_NAME_LEN => Ok((key.into(), value)),
        _ => Err(format!("the value of {key} is longer than {MAX_NAME_LEN} bytes")),
    };
    settings.into_iter().filter_map(|(key, value)| Some((present(&key)?[0], value))).map(checked).collect()
}

impl<'a> Inventory<'a> {
    fn add(&mut self, (group, kind): (&'a str, &str), number: usize, line: &'a str) -> Result<(), String> {
        if group.len() > MAX_NAME_LEN || (kind == "children" && line.len() > MAX_NAME_LEN) {
            return Err(format!("the name of a group is longer than {MAX_NAME_LEN} bytes"));
        }
        self.groups.entry(group).or_default();
        match kind {
            "vars" => {
                let (key, value) = line.split_once('=').ok_or("a variable needs `=` and a value")?;
                let setting = (key.trim().into(), value.trim().trim_matches(['"', '\'']).into());
                self.groups.entry(group).or_default().settings.extend(logins([setting])?);
            }
            "children" if self.children == MAX_CHILDREN => {
                return Err(format!("the groups have more than {MAX_CHILDREN} children in all"));
            }
            "children" => {
                self.children += usize::from(self.groups.entry(line).or_default().parents.insert(group))
            }
            _ => {
                self.add_hosts(group, number, Line::parse(line)?)?;
                if !line.contains('=') {
                    refuse_a_second_word(line)?;
                }
            }
        }
        if self.groups.len() > MAX_GROUPS {
            Err(format!("there are more than {MAX_GROUPS} groups"))
        } else {
            Ok(())
        }
    }

    fn add_hosts(
        &mut self,
        group: &'a str,
        line: usize,
        Line { hosts, settings }: Line,
    ) -> Result<(), String> {
        let settings = logins(settings)?;
        for word in &hosts {
            let (pattern, port) = split_number(word);
            let mut names = Vec::new();
            expand(pattern, &mut names)?;
            self.mentions += names.len();
            if self.mentions > MAX_MENTIONS {
                return Err(format!("the groups name more than {MAX_MENTIONS} hosts in all"));
            }
            for name in names {
                let place = *self.places.entry(name.to_ascii_lowercase()).or_insert(self.members.len());
                if place == self.members.len() {
                    self.members.push(Member {
                        name,
                        line,
                        groups: BTreeSet::new(),
                        settings: Settings::new(),
                    });
                }
                let member = &mut self.members[place];
                member.groups.insert(group);
                member.settings.extend(port.map(|port| (PORT[0].into(), shortened(port))));
                member.settings.extend(settings.clone());
            }
            if self.members.len() > MAX_HOSTS {
                return Err(too_many());
            }
        }
        Ok(())
    }

    /// Parents come before their children, whose settings win. Among groups of one depth, the last name wins.
    fn order_of_groups(&self) -> Result<Vec<&'a str>, String> {
        let mut order = Vec::new();
        let mut left = BTreeSet::from_iter(self.groups.keys().copied());
        order.extend(left.take("all"));
        while !left.is_empty() {
            let is_ready =
                |name: &&str| self.groups[*name].parents.iter().all(|parent| !left.contains(parent));
            let ready: Vec<_> = left.iter().copied().filter(is_ready).collect();
            if ready.is_empty() {
                return Err("some groups are children of each other: correct the `:children` sections".into());
            }
            left.retain(|name| !ready.contains(name));
            order.extend(ready);
        }
        Ok(order)
    }

    fn inherited(&self) -> Result<HashMap<&str, Inherited<'_>>, String> {
        let mut all: HashMap<&str, Inherited<'_>> = HashMap::new();
        for (rank, name) in self.order_of_groups()?.into_iter().enumerate() {
            let Group { parents, settings } = &self.groups[name];
            let mut values = highest(parents.iter().filter_map(|parent| all.get(parent)));
            values.extend(settings.iter().map(|(key, value)| (key.as_str(), (rank, value.as_str()))));
            all.insert(name, values);
        }
        Ok(all)
    }
}

fn highest<'a, 'b: 'a>(groups: impl Iterator<Item = &'a Inherited<'b>>) -> Inherited<'b> {
    let mut values = Inherited::new();
    for (key, value) in groups.flatten() {
        values.entry(key).and_modify(|known| *known = (*known).max(*value)).or_insert(*value);
    }
    values
}

impl Member<'_> {
    fn entry(&self, inherited: &HashMap<&str, Inherited<'_>>) -> Result<Entry, String> {
        let of_groups = highest(self.groups.iter().chain([&"all"]).filter_map(|group| inherited.get(group)));
        let value = |[key, _]: [&str; 2]| {
            self.settings.get(key).map(String::as_str).or(of_groups.get(key).map(|it| it.1))
        };
        Entry::new(&self.name, value(USER), value(ADDRESS), value(PORT))
    }
}
