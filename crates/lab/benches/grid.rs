//! Scores the strategies on a grid of some traces, and the broker where sites are unfair, fail and
//! report late.
//!
//!     cargo bench -p feira-lab --bench grid -- A.swf B.swf C.swf

use std::time::Instant;

use feira_core::Span;
use feira_formats::settings::Length;
use feira_lab::grid::{self, Figures, Outage, Scenario, SiteSettings};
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
    let fair = Scenario {
        site_policy: Some("fairshare".into()),
        ..plain.clone()
    };
    let mut faulty = Scenario {
        poll: Length(Span::MINUTE),
        ..plain.clone()
    };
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
        "| Sites | Strategy | In time | Mean wait | Promised | Kept | Moved | Own jobs' wait | Run | Stated: kept |\n|{}",
        " --- |".repeat(10)
    );
    for (sites, scenario, strategy) in [
        ("EASY", &plain, "home"),
        ("EASY", &plain, "random"),
        ("EASY", &plain, "least-loaded"),
        ("EASY", &plain, "feira"),
        ("fair share", &fair, "home"),
        ("fair share", &fair, "feira"),
        ("outages, 60 s polls", &faulty, "home"),
        ("outages, 60 s polls", &faulty, "feira"),
    ] {
        let began = Instant::now();
        let stage = scenario.stage(&mut Sources::default(), 0)?;
        let found = Figures::of(
            &stage,
            &grid::run(&stage, &mut *grid::strategy(strategy, &stage)?)?,
        );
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
            "| {sites} | `{strategy}` | {} | {:.0} s | {promised} | {kept} | {} | {:.0} s | {:.1} s | {} |",
            percent(found.in_time),
            found.mean_wait_s,
            found.moved,
            found.own_mean_wait_s,
            began.elapsed().as_secs_f64(),
            Vec::from_iter(classes).join("; ")
        );
    }
    Ok(())
}
