#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| rbench_bench::fuzzing::text(text));
