//! Results in format 1 must open, whole, in every later version. The files in `saved` never change.

use rbench_bench::Report;
use serde_json::Value;

#[track_caller]
fn assert_kept(old: &Value, new: &Value, path: &str) {
    match old {
        Value::Object(keys) => {
            keys.iter().for_each(|(key, old)| assert_kept(old, &new[key], &format!("{path}.{key}")))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, old)| assert_kept(old, &new[at], &format!("{path}[{at}]"))),
        Value::Number(number) => assert_eq!(number.as_f64(), new.as_f64(), "{path}"),
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn saved_results_open_whole() {
    for name in ["ping", "latency", "bandwidth", "churn", "transaction", "lifecycle"] {
        let text =
            std::fs::read_to_string(format!("{}/tests/suite/saved/{name}.json", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let report: Report = serde_json::from_str(&text).unwrap();
        assert_kept(&serde_json::from_str(&text).unwrap(), &serde_json::to_value(report).unwrap(), name);
    }
}
