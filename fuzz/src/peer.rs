#![no_main]

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |bytes: &[u8]| rbench_bench::fuzzing::peer(bytes));

/// libFuzzer reads its corpus after this has run.
fn plant_seeds() {
    for (number, seed) in rbench_bench::fuzzing::seeds().iter().enumerate() {
        let path = format!("{}/corpus/peer/seed-{number}", env!("CARGO_MANIFEST_DIR"));
        std::fs::write(path, seed).expect("cargo-fuzz makes the corpus folder");
    }
}
