//! Times replays against `mawk` and against each other, and scores the policies. It needs `mawk`.
//!
//!     cargo bench -p feira-lab --bench replay -- /path/to/*.swf.gz

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use feira_lab::batch::{self, Figures, POLICIES, usual_policy};
use feira_lab::program::PATIENCE;
use feira_lab::site::{Model, Setup};
use feira_lab::source::Sources;
use feira_lab::workload::Workload;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const SCORED: [(&str, &str); 10] = [
    ("fcfs", "request"),
    ("sjf", "request"),
    ("easy", "request"),
    ("easy", "exact"),
    ("conservative", "request"),
    ("fairshare", "request"),
    ("easy-sjbf", "last-two"),
    ("easy-sjbf", "learned"),
    ("easy-lxf", "last-two"),
    ("easy-lxf", "learned"),
];

fn replay(trace: &Path, policy: &str, estimate: &str) -> Result<Figures> {
    replay_on(Model::Cpus, trace, policy, estimate)
}

fn replay_on(model: Model, trace: &Path, policy: &str, estimate: &str) -> Result<Figures> {
    let workload = Sources::default().trace(
        trace,
        &Setup {
            model,
            ..Setup::default()
        },
    )?;
    Ok(Figures::of(
        &workload,
        &batch::replay(
            &workload,
            batch::policy(policy, PATIENCE)?,
            estimate.parse()?,
        )?,
    ))
}

/// The least of five times, in seconds.
fn timed<T>(work: impl Fn() -> Result<T>) -> Result<f64> {
    (0..5).try_fold(f64::MAX, |least, _| {
        let began = Instant::now();
        work().map(|_| least.min(began.elapsed().as_secs_f64()))
    })
}

/// Its jobs ten times over, each round after the last has drained.
fn tenfold(workload: &Workload, round_s: i64) -> Result<String> {
    let mut text = format!("; MaxProcs: {}\n", workload.site.cpus);
    for (round, job) in (0..10).flat_map(|round| workload.jobs.iter().map(move |job| (round, job)))
    {
        let (submit, cpus) = (job.submit_s + round * round_s, job.cpus);
        writeln!(
            text,
            "{} {submit} 0 {} {cpus} -1 -1 {cpus} {} -1 1 {} -1 -1 -1 -1 -1 -1",
            job.id, job.runtime_s, job.limit_s, job.user
        )?;
    }
    Ok(text)
}

/// What ten times the waiting jobs cost. All of them arrive within seconds.
fn deep_queues(file: &Path) -> Result<()> {
    println!("\n| 15,000 waiting jobs over 1,500 | On CPUs | On nodes |\n| --- | --- | --- |");
    for (policy, _) in POLICIES {
        let cost = |jobs: u32, model| {
            let lines = (0..jobs).map(|job| {
                let (submit, runtime, cpus, user) = (job / 1000, 300 + job * 7919 % 600, 1 + job % 3, job % 5);
                format!("{job} {submit} -1 {runtime} {cpus} -1 -1 -1 3600 -1 1 {user} -1 -1 -1 -1 -1 -1\n")
            });
            std::fs::write(
                file,
                format!("; MaxProcs: 128\n{}", String::from_iter(lines)),
            )?;
            timed(|| replay_on(model, file, policy, "request"))
        };
        let ratio = |model| Result::Ok(cost(15_000, model)? / cost(1_500, model)?);
        println!(
            "| `{policy}` | {:.1} | {:.1} |",
            ratio(Model::Cpus)?,
            ratio(Model::Nodes)?
        );
    }
    Ok(())
}

/// The mean wait of each model's usual policy, and the real one.
fn against_the_record(traces: &[String]) -> Result<()> {
    println!(
        "\n| Mean wait | Recorded | CPUs, `easy` | Nodes, `conservative` |\n| --- | --- | --- | --- |"
    );
    for trace in traces {
        let workload = Sources::default().trace(trace.as_ref(), &Setup::default())?;
        let recorded = Figures::recorded(&workload).map_or(f64::NAN, |real| real.mean_wait_s);
        let wait = |model| {
            Result::Ok(
                replay_on(model, trace.as_ref(), usual_policy(model), "request")?.mean_wait_s,
            )
        };
        println!(
            "| {} | {recorded:.0} s | {:.0} s | {:.0} s |",
            workload.name,
            wait(Model::Cpus)?,
            wait(Model::Nodes)?
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let traces = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with("--")),
    );
    let dir = tempfile::tempdir()?;
    let [plain, tenth, whole] = ["plain", "tenth", "whole"].map(|name| dir.path().join(name));
    println!(
        "| Trace | Jobs | EASY, jobs/s | EASY / mawk | Conservative / EASY | Tenfold: time | EASY / mawk |\n|{}",
        " --- |".repeat(7)
    );
    for trace in &traces {
        std::fs::write(
            &plain,
            Command::new("gzip").args(["-dcf", trace]).output()?.stdout,
        )?;
        let workload = Sources::default().trace(trace.as_ref(), &Setup::default())?;
        let text = tenfold(&workload, replay(&plain, "easy", "request")?.makespan_s)?;
        std::fs::write(
            &tenth,
            String::from_iter(text.split_inclusive('\n').take(workload.jobs.len() + 1)),
        )?;
        std::fs::write(&whole, text)?;
        let easy = |path| timed(|| replay(path, "easy", "request"));
        let mawk = |path| timed(|| Ok(Command::new("mawk").arg("{s+=$4}").arg(path).status()?));
        let (once, ten_times, jobs) = (easy(&plain)?, easy(&whole)?, workload.jobs.len());
        let conservative = timed(|| replay(&plain, "conservative", "request"))?;
        let ratios = [
            once / mawk(&plain)?,
            conservative / once,
            ten_times / easy(&tenth)?,
            ten_times / mawk(&whole)?,
        ];
        println!(
            "| {} | {jobs} | {:.0} | {} |",
            workload.name,
            jobs as f64 / once,
            ratios.map(|ratio| format!("{ratio:.1}")).join(" | ")
        );
    }
    deep_queues(&plain)?;
    if std::env::args().any(|word| word == "--speed-only") {
        return Ok(());
    }
    against_the_record(&traces)?;
    println!("\nMean bounded slowdown, and the longest wait");
    for (policy, estimate) in SCORED {
        print!("| `{policy}`, {estimate} |");
        for trace in &traces {
            let found = replay(trace.as_ref(), policy, estimate)?;
            print!(
                " {:.2} ({:.1} d) |",
                found.mean_bounded_slowdown,
                found.max_wait_s / 86_400.0
            );
        }
        println!();
    }
    Ok(())
}
