//! The laboratory's simulators against plain models and their own checkers.

mod batch;
mod dag;
mod grid;
mod nodes;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn file(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// A trace of jobs as submit time, run time, CPUs, limit and user.
fn trace(cpus: u32, jobs: &[[i64; 5]]) -> tempfile::NamedTempFile {
    let lines = jobs
        .iter()
        .zip(1..)
        .map(|([submit, runtime, cpus, limit, user], id)| {
            format!(
                "{id} {submit} 0 {runtime} {cpus} -1 -1 -1 {limit} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
            )
        });
    file(&format!("; MaxProcs: {cpus}\n{}", String::from_iter(lines)))
}
