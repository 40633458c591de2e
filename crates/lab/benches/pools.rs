//! Scores the placements among idle workstations on an inventory and some load traces, as means
//! over five seeds.
//!
//!     cargo bench -p feira-lab --bench pools -- INVENTORY.csv DEMAND LOAD.csv…

use std::path::Path;

use feira_lab::pools::{self, Design, Figures, STRATEGIES, Stage};
use feira_lab::source::Sources;

const SEEDS: u32 = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with("--")),
    );
    let [hosts, demand, loads @ ..] = &words[..] else {
        println!("name an inventory, the share of its CPUs that jobs need, and load traces");
        return Ok(());
    };
    let inventory = Sources::default().inventory(Path::new(hosts))?;
    let design = Design {
        demand: demand.parse()?,
        ..Design::default()
    };
    println!(
        "| Load | Strategy | Evictions | Turnaround: mean | 95% | Unfinished | Weakest quarter: work | Earnings | Gini | Seeds with fewest evictions |\n|{}",
        " --- |".repeat(10)
    );
    for load in loads.iter().map(Path::new) {
        let traces = Sources::default().loads(load)?;
        let studies = (0..SEEDS)
            .map(|seed| pools::study(&Stage::new(&inventory, &traces, design, seed.into())?));
        let studies = studies.collect::<Result<Vec<_>, _>>()?;
        for (index, (strategy, _)) in STRATEGIES.iter().enumerate() {
            let mean = |of: fn(&Figures) -> f64| {
                studies.iter().map(|rows| of(&rows[index])).sum::<f64>() / f64::from(SEEDS)
            };
            let wins = |rows: &&Vec<Figures>| {
                rows.iter()
                    .filter(|row| row.evictions <= rows[index].evictions)
                    .count()
                    == 1
            };
            println!(
                "| {} | `{strategy}` | {:.0} | {:.2} h | {:.1} h | {:.0} | {:.1}% | {:.1}% | {:.2} | {} |",
                load.file_prefix().unwrap_or_default().display(),
                mean(|row| row.evictions as f64),
                mean(|row| row.mean_turnaround_s / 3600.0),
                mean(|row| row.p95_turnaround_s / 3600.0),
                mean(|row| row.unfinished as f64),
                mean(|row| row.weakest_quarter_work * 100.0),
                mean(|row| row.weakest_quarter_earnings * 100.0),
                mean(|row| row.gini),
                studies.iter().filter(wins).count()
            );
        }
    }
    Ok(())
}
