//! What differs between two results, apart from their figures.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Report, qualify::Equipment};

/// What the connection got, which no plan says.
const LINK_FACTS: [&str; 5] = ["gid_index", "read_depth", "service_level", "traffic_class", "fast_paths"];
const ABSENT: &str = "none";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub what: String,
    pub old: String,
    pub new: String,
    /// A setting of the test, which makes the comparison unfair; else a fact of the equipment.
    pub is_setting: bool,
}

type Facts = BTreeMap<String, String>;

pub(super) fn all(old: &[Report], new: &[Report], matched: &[(&Report, &Report)]) -> Vec<Difference> {
    let mut all = between(&equipment(old), &equipment(new), false);
    for difference in matched.iter().flat_map(|(old, new)| between(&settings(old), &settings(new), true)) {
        if !all.contains(&difference) {
            all.push(difference);
        }
    }
    all
}

fn between(old: &Facts, new: &Facts, is_setting: bool) -> Vec<Difference> {
    let differing: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).collect();
    let value = |facts: &Facts, key: &str| facts.get(key).cloned().unwrap_or(ABSENT.into());
    let describe = |what: &String| Difference {
        what: what.clone(),
        old: value(old, what),
        new: value(new, what),
        is_setting,
    };
    differing.into_iter().map(describe).collect()
}

fn equipment(runs: &[Report]) -> Facts {
    let mut facts: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for equipment in Equipment::of(runs) {
        for (name, value) in equipment.facts() {
            facts.entry(format!("{} {name}", equipment.side)).or_default().insert(value);
        }
    }
    facts.into_iter().map(|(name, values)| (name, Vec::from_iter(values).join(", "))).collect()
}

fn settings(run: &Report) -> Facts {
    let entries = |value: serde_json::Result<Value>| match value {
        Ok(Value::Object(entries)) => entries,
        _ => Default::default(),
    };
    let link = entries(serde_json::to_value(run.client.as_ref().and_then(|host| host.link.as_ref())));
    let link = link.into_iter().filter(|(key, _)| LINK_FACTS.contains(&key.as_str()));
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    (entries(serde_json::to_value(&run.plan)).into_iter().chain(link))
        .filter(|(key, value)| {
            !value.is_null() && !["transport", "device", "server_device"].contains(&key.as_str())
        })
        .map(|(key, value)| (key, text(value)))
        .collect()
}
