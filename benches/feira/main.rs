//! Benchmarks of the real program. Name some, or run all:
//!
//!     cargo build --release --examples && cargo bench --bench feira -- [NAME…]

mod crowd;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/grid.rs"]
mod grid;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/http.rs"]
mod http;
mod idle_agent;
mod key_search;
mod pages;
mod pilots;
mod process;

const BENCHMARKS: &[(&str, fn())] = &[
    ("idle-agent", idle_agent::measure),
    ("key-search", key_search::measure),
    ("pages", pages::measure),
    ("pilots", pilots::measure),
];

fn main() {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with("--")));
    for (name, measure) in
        BENCHMARKS.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
    {
        println!("\n## {name}\n");
        measure();
    }
}
