//! Scores the forecasts on job histories, and times reading and replaying them.
//!
//!     cargo bench -p feira-formats --bench forecasts -- /path/to/*.swf.gz

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use feira_core::predict::forecast::Life;
use feira_core::predict::forecast::backtest::{self, RunTimeScore};
use feira_formats::history::{self, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!(
        "| History | Jobs | Accuracy: request | last two | forecast | Mean error: last two | forecast | Bound covers \
         | Pinball ratio | Read, jobs/s | Replayed, jobs/s |\n|{}",
        " --- |".repeat(11)
    );
    for path in std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
    {
        let mut lives = Vec::new();
        let began = Instant::now();
        history::read(File::open(&path)?, &Options::default(), |record| {
            lives.extend(Life::of(&record));
            Ok(())
        })?;
        let (read, began) = (began.elapsed(), Instant::now());
        let expected = backtest::replay(&lives);
        let [read, replayed] =
            [read, began.elapsed()].map(|time| lives.len() as f64 / time.as_secs_f64());

        let scores = backtest::score(&lives, &expected);
        let unknown = RunTimeScore {
            accuracy: f64::NAN,
            mean_error_s: f64::NAN,
        };
        let [request, last_two, ours] = [scores.request, scores.last_two, scores.forecast]
            .map(|score| score.unwrap_or(unknown));
        let (bound, rival) = scores
            .bound
            .zip(scores.recent_percentile)
            .ok_or("no job started")?;
        println!(
            "| {} | {} | {:.3} | {:.3} | {:.3} | {:.0} s | {:.0} s | {:.1}% | {:.2} | {read:.0} | {replayed:.0} |",
            Path::new(&path).file_prefix().unwrap_or_default().display(),
            scores.jobs,
            request.accuracy,
            last_two.accuracy,
            ours.accuracy,
            last_two.mean_error_s,
            ours.mean_error_s,
            bound.coverage * 100.0,
            bound.pinball_loss_s / rival.pinball_loss_s,
        );
    }
    Ok(())
}
