//! Slurm's `topology.conf`, and the output of `scontrol show topology`.

use std::collections::{BTreeMap, HashMap};

use super::Switches;
use crate::mesh::hosts::parse_list;

/// Of the names of nodes and switches in the whole file, where a short one counts as 16 bytes.
const MAX_NAME_BYTES: usize = 16 << 20;
/// The rest of a line says nothing about where hosts are.
const IGNORED_KEYS: [&str; 6] =
    ["linkspeed", "level", "blocksizes", "blocksize", "blockindex", "aggregatedblock"];

struct Switch {
    line: usize,
    name: String,
    nodes: Vec<String>,
    children: Vec<String>,
}

pub(super) fn leaves(text: &str) -> Result<Switches, String> {
    let switches = read_switches(text)?;
    let leaves = in_tree_order(&switches)?.into_iter().filter(|it| it.children.is_empty());
    Ok(leaves.map(|it| (it.name.clone(), it.nodes.clone())).collect())
}

fn read_switches(text: &str) -> Result<Vec<Switch>, String> {
    let mut lines =
        (1..).zip(text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or("").trim()));
    let mut switches = Vec::new();
    let mut name_bytes = 0;
    while let Some((number, first)) = lines.next() {
        let mut line = first.to_owned();
        while line.ends_with('\\') {
            line.pop();
            line += " ";
            line += lines.next().map_or("", |(_, next)| next);
        }
        let switch = read_line(number, &line).map_err(|why| format!("line {number}: {why}"))?;
        let names = switch.iter().flat_map(|it| it.nodes.iter().chain(&it.children));
        name_bytes += names.map(|name| name.len().max(16)).sum::<usize>();
        if name_bytes > MAX_NAME_BYTES {
            return Err(format!(
                "line {number}: its ranges give more than a million names, or 16 MiB of them"
            ));
        }
        switches.extend(switch);
    }
    Ok(switches)
}

/// Slurm allows spaces around `=`, and a list may go on after its comma. But a value may also be empty.
fn settings(line: &str) -> Vec<String> {
    let mut words = line.split_whitespace().peekable();
    let mut all: Vec<String> = Vec::new();
    while let Some(word) = words.next() {
        let is_a_key = word.contains('=') || words.peek().is_some_and(|next| next.starts_with('='));
        match all.last_mut() {
            Some(last) if word.starts_with(['=', ',']) || (last.ends_with(['=', ',']) && !is_a_key) => {
                *last += word
            }
            _ => all.push(word.into()),
        }
    }
    all
}

fn read_line(number: usize, line: &str) -> Result<Option<Switch>, String> {
    let shown = |text: &str| text.chars().take(40).collect::<String>();
    let words = settings(line);
    let mut values = BTreeMap::new();
    let mut is_about_blocks = false;
    for word in &words {
        let (key, value) = word.split_once('=').ok_or_else(|| match word.to_lowercase().as_str() {
            "include" => "rbench does not follow Include: give the output of `scontrol show topology`".into(),
            "---" | "-" => "this looks like YAML: give the output of `scontrol show topology`".into(),
            _ => format!("`{}` is not KEY=VALUE, as in SwitchName=s0 Nodes=node[01-16], and this is not the output of ibnetdiscover", shown(word)),
        })?;
        let known = match key.to_lowercase().as_str() {
            "switchname" | "blockname" => "SwitchName",
            "nodes" => "Nodes",
            "switches" => "Switches",
            other if IGNORED_KEYS.contains(&other) => {
                is_about_blocks |= other.contains("block");
                continue;
            }
            _ => return Err(format!("`{}` is not SwitchName, BlockName, Nodes or Switches", shown(key))),
        };
        if values.insert(known, value.trim_matches('"')).is_some() {
            return Err(format!("{known} is there twice"));
        }
    }
    let list = |key| {
        values.get(key).filter(|list| **list != "(null)").map_or(Ok(Vec::new()), |list| parse_list(list))
    };
    match values.get("SwitchName").filter(|name| !name.is_empty()) {
        None if words.is_empty() || is_about_blocks => Ok(None),
        None => Err("it has no SwitchName or BlockName".into()),
        Some(name) if name.len() > 255 => Err(format!("the name `{}` is longer than 255 bytes", shown(name))),
        Some(name) => {
            let children = list("Switches")?;
            // `scontrol` lists all nodes again for each spine.
            let nodes = if children.is_empty() { list("Nodes")? } else { Vec::new() };
            Ok(Some(Switch { line: number, name: (*name).into(), nodes, children }))
        }
    }
}

/// Depth first, from each switch that has none above it.
fn in_tree_order(switches: &[Switch]) -> Result<Vec<&Switch>, String> {
    let mut by_name = HashMap::new();
    for (index, Switch { line, name, .. }) in switches.iter().enumerate() {
        if let Some(earlier) = by_name.insert(name, index) {
            return Err(format!("line {line}: {name} is already on line {}", switches[earlier].line));
        }
    }
    let mut is_top = vec![true; switches.len()];
    for Switch { line, children, .. } in switches {
        for child in children {
            is_top[*by_name
                .get(child)
                .ok_or_else(|| format!("line {line}: no line has SwitchName={child}"))?] = false;
        }
    }
    let mut open: Vec<_> = (0..switches.len()).rev().filter(|index| is_top[*index]).collect();
    let mut is_seen = vec![false; switches.len()];
    let mut ordered = Vec::new();
    while let Some(index) = open.pop() {
        if !std::mem::replace(&mut is_seen[index], true) {
            ordered.push(&switches[index]);
            open.extend(switches[index].children.iter().rev().map(|child| by_name[child]));
        }
    }
    match switches.iter().zip(is_seen).find(|(switch, is_seen)| !is_seen && !switch.children.is_empty()) {
        Some((Switch { line, name, .. }, _)) => {
            Err(format!("line {line}: the switches above {name} form a loop"))
        }
        None => Ok(ordered),
    }
}
