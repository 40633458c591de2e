//! Scores the strategies on a grid of some traces: on sites as hard as real ones, and on plain
//! ones.
//!
//!     cargo bench -p feira-lab --bench grid -- A.swf B.swf C.swf

use std::time::Instant;

use feira_core::Span;
use feira_formats::settings::Length;
use feira_lab::grid::{self, Figures, Outage, Scenario, SiteSettings};
use feira_lab::site::Model;
use feira_lab::source::Sources;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let traces = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"));
    let sites = traces.map(|trace| SiteSettings {
        trace: Some(trace.into()),
        ..SiteSettings::default()
    });
    let plain = Scenario {
        sites: sites.collect(),
        ..Scenario::default()
    };
    let hard = Scenario {
        site_model: Model::Nodes,
        site_policy: Some("fairshare".into()),
        poll: Length(Span::MINUTE),
        ..plain.clone()
    };
    let with_accounts = Scenario {
        own_accounts: true,
        ..hard.clone()
    };
    let mut faulty = hard.clone();
    let outage = Outage {
        at: None,
        every: Some(Length(Span::DAY * 14)),
        length: Length(Span::HOUR * 4),
    };
    faulty
        .sites
        .iter_mut()
        .for_each(|site| site.outages.push(outage));

    println!(
        "| Sites | Strategy | In time | Began in time | Mean wait | Promised | Kept | Moved | Own jobs' wait | Run | Stated: kept |\n|{}",
        " --- |".repeat(11)
    );
    for (sites, scenario, strategy) in [
        ("hard", &hard, "home"),
        ("hard", &hard, "least-loaded"),
        ("hard", &hard, "feira"),
        ("hard", &hard, "everywhere"),
        ("hard, own accounts", &with_accounts, "least-loaded"),
        ("hard, own accounts", &with_accounts, "feira"),
        ("hard, outages", &faulty, "least-loaded"),
        ("hard, outages", &faulty, "feira"),
        ("plain", &plain, "home"),
        ("plain", &plain, "least-loaded"),
        ("plain", &plain, "feira"),
    ] {
        let began = Instant::now();
        let stage = scenario.stage(&mut Sources::default(), 0)?;
        let outcomes = grid::run(&stage, &mut *grid::strategy(strategy, &stage)?)?;
        let found = Figures::of(&stage, &outcomes);

        // Only a job whose whole limit fits before its deadline can rightly be promised.
        let began_in_time = stage.jobs.iter().zip(&outcomes).filter(|(job, outcome)| {
            outcome
                .start_s
                .map(|start_s| start_s + i64::from(job.work.limit_s))
                <= job.deadline_s
        });
        let began_in_time = began_in_time.count() as f64 / found.grid_jobs as f64;
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        let [promised, kept] = found
            .kept
            .map(|kept| [found.promised, kept].map(percent))
            .unwrap_or_default();
        let classes = found.calibration.iter().map(|class| {
            format!(
                "{}: {} of {}",
                percent(class.stated),
                percent(class.kept),
                class.promises
            )
        });
        println!(
            "| {sites} | `{strategy}` | {} | {} | {:.0} s | {promised} | {kept} | {} | {:.0} s | {:.1} s | {} |",
            percent(found.in_time),
            percent(began_in_time),
            found.mean_wait_s,
            found.moved,
            found.own_mean_wait_s,
            began.elapsed().as_secs_f64(),
            Vec::from_iter(classes).join("; ")
        );
    }
    Ok(())
}
