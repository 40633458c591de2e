//! How even and how quick the ways of making pools are, on inventories and on made-up fleets.
//!
//!     cargo bench -p feira-formats --bench pools -- INVENTORY.csv…

use std::fs::File;
use std::time::Instant;

use feira_core::model::weights::Weights;
use feira_core::sites::pools::{self, Method};
use feira_core::sites::power;
use feira_formats::inventory;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!(
        "| Fleet | Pools | Largest first | `hierarchical` | `balanced` | Its time | Moved by a leave, a join |\n|{}",
        " --- |".repeat(7)
    );
    for path in std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
    {
        let powers = power::of_fleet(
            &inventory::read(File::open(&path)?)?.fleet,
            Weights::default(),
        );
        for count in [4, 8, 16] {
            row(path.rsplit('/').next().unwrap_or_default(), &powers, count)?;
        }
    }
    // Steps of the golden ratio fill the interval evenly, and the powers then span a factor of 150.
    let powers = Vec::from_iter(
        (0..100_000).map(|index| (5.0 * (f64::from(index) * 0.618_033_988_75).fract()).exp()),
    );
    for count in [16, 316, 10_000] {
        row("100,000 made up", &powers, count)?;
    }
    Ok(())
}

fn row(fleet: &str, powers: &[f64], count: usize) -> Result<(), pools::BadCount> {
    let began = Instant::now();
    let balanced = pools::divide(powers, count, Method::Balanced)?;
    let took = began.elapsed().as_millis();
    let rivals = [
        pools::largest_first(powers, count),
        pools::divide(powers, count, Method::Hierarchical)?,
    ];
    let [greedy, hierarchical, even] = [&rivals[0], &rivals[1], &balanced].map(|homes| {
        format!(
            "{:.5}%",
            100.0 * pools::spread(&pools::totals(powers, homes))
        )
    });

    // Some machines in turn leave, and come back as new.
    let tried = (0..powers.len()).step_by(powers.len().div_ceil(1_000_000 / powers.len()));
    let mut moves = [0; 2];
    for machine in tried.clone() {
        let (mut fleet, mut before) = (
            powers.to_vec(),
            Vec::from_iter(balanced.iter().copied().map(Some)),
        );
        fleet.remove(machine);
        before.remove(machine);
        for moves in &mut moves {
            let after = pools::regroup(&fleet, &before, count);
            *moves += before
                .iter()
                .zip(&after)
                .filter(|(was, is)| was.is_some_and(|was| was != **is))
                .count();
            before = after.into_iter().map(Some).chain([None]).collect();
            fleet.push(powers[machine]);
        }
    }
    let [leave, join] = moves.map(|moves| moves as f64 / tried.len() as f64);
    println!(
        "| {fleet} | {count} | {greedy} | {hierarchical} | {even} | {took} ms | {leave:.1}, {join:.1} |"
    );
    Ok(())
}
