//! Scores the task-graph algorithms against `reference.csv` and `stg/optimal.csv` in a directory,
//! and times them.
//!
//!     cargo bench -p feira-lab --bench graphs -- /path/to/workflows

use std::path::{Path, PathBuf};
use std::time::Instant;

use feira_lab::dag::{self, ALGORITHMS, Figures, Platform, Tuning};
use feira_lab::source::Sources;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// With the seconds that reading and planning took.
fn plan(graph: &Path, platform: &Platform, algorithm: &str) -> Result<(Figures, f64)> {
    let began = Instant::now();
    let problem = platform.problem(&Sources::default().graph(graph, 0)?, None)?;
    let figures = Figures::of(
        &problem,
        &dag::plan(&problem, algorithm, &Tuning::default())?,
    );
    Ok((figures, began.elapsed().as_secs_f64()))
}

fn rows(path: PathBuf) -> Result<Vec<Vec<String>>> {
    Ok(std::fs::read_to_string(path)?
        .lines()
        .skip(1)
        .map(|line| line.split(',').map(str::to_owned).collect())
        .collect())
}

fn main() -> Result<()> {
    let dir = PathBuf::from(
        std::env::args()
            .skip(1)
            .find(|word| !word.starts_with("--"))
            .ok_or("name the directory")?,
    );
    let platform = Platform {
        speeds: vec![1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0],
        bandwidth: Some(1e8),
        ..Platform::default()
    };
    let (reference, optima) = (
        rows(dir.join("reference.csv"))?,
        rows(dir.join("stg/optimal.csv"))?,
    );
    let optima = Vec::from_iter(optima.iter().filter(|row| !row[2].is_empty()));
    let mean = |ratios: &[f64]| {
        (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp()
    };
    println!(
        "| Algorithm | Against the reference: mean | worst | Optima of {} | Longest run |\n|{}",
        optima.len(),
        " --- |".repeat(5)
    );
    let mut bounds = Vec::new();
    for (algorithm, _) in ALGORITHMS {
        let (mut ratios, mut found, mut longest) = (Vec::new(), 0, 0.0f64);
        bounds.clear();
        for row in &reference {
            let ((figures, time), heft) = (
                plan(&dir.join(&row[0]), &platform, algorithm)?,
                row[3].parse::<f64>()?,
            );
            ratios.push(figures.makespan_s / heft);
            bounds.push(figures.tight_bound_s / heft);
            longest = longest.max(time);
        }
        for row in &optima {
            let equal = Platform {
                speeds: vec![1.0; row[1].parse()?],
                ..Platform::default()
            };
            let (figures, time) = plan(&dir.join("stg").join(&row[0]), &equal, algorithm)?;
            found += usize::from(figures.makespan_s == row[2].parse::<f64>()?);
            longest = longest.max(time);
        }
        let worst = ratios.iter().copied().fold(0.0, f64::max);
        println!(
            "| `{algorithm}` | {:.4} | {worst:.4} | {found} | {longest:.2} s |",
            mean(&ratios)
        );
    }
    println!("\nNo plans can have a mean below {:.4}.\n", mean(&bounds));
    for shape in ["random", "fork-join", "tree", "diamond", "gauss"] {
        let time = |size| {
            plan(format!("{shape}:{size}").as_ref(), &platform, "heft").map(|(_, time)| time)
        };
        println!(
            "HEFT on {shape}: {:.2} s for 100,000 tasks, {:.2} s for 1,000,000",
            time(100_000)?,
            time(1_000_000)?
        );
    }
    Ok(())
}
