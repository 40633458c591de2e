use std::cmp::Reverse;

use feira_lab::batch::check::{Run, capacity};
use feira_lab::batch::{self, POLICIES};
use feira_lab::policy::{BatchPolicy, Decision, Error, Site, run_replay};
use feira_lab::program::PATIENCE;
use feira_lab::site::Setup;
use feira_lab::source::Sources;
use feira_lab::workload::Workload;
use proptest::prelude::*;

use crate::{seeded, trace};

fn workload(cpus: u32, jobs: &[[i64; 5]]) -> Workload {
    Sources::default()
        .trace(trace(cpus, jobs).path(), &Setup::default())
        .unwrap()
}

fn starts(workload: &Workload, policy: &str, estimate: &str) -> Vec<i64> {
    batch::replay(
        workload,
        batch::policy(policy, PATIENCE).unwrap(),
        estimate.parse().unwrap(),
    )
    .unwrap()
}

#[test]
fn conventions_skip_cut_and_order_jobs() {
    let jobs = [
        [9, 50, 1, 20, 1],
        [5, 30, 2, -1, 1],
        [5, 0, 1, 9, 1],
        [5, 9, -1, 9, 1],
        [5, 9, 5, 9, 1],
        [5, 1, 1, 9, 1],
    ];
    let found = workload(4, &jobs);
    assert_eq!(
        Vec::from_iter(
            found
                .jobs
                .iter()
                .map(|job| (job.id, job.runtime_s, job.limit_s))
        ),
        [(2, 30, 30), (6, 1, 9), (1, 20, 20)]
    );
    assert_eq!(found.skipped, 3);
}

#[test]
fn each_policy_lets_its_own_jobs_past() {
    let jobs = [
        [0, 100, 3, 100, 1],
        [1, 100, 2, 100, 1],
        [2, 90, 4, 90, 1],
        [3, 250, 1, 250, 2],
        [4, 10, 1, 10, 2],
    ];
    let found = workload(4, &jobs);
    assert_eq!(starts(&found, "fcfs", "request"), [0, 100, 200, 290, 290]);
    // The fourth job leaves the second's reservation alone, but delays the third.
    assert_eq!(starts(&found, "easy", "request"), [0, 100, 253, 3, 100]);
    assert_eq!(
        starts(&found, "conservative", "request"),
        [0, 100, 200, 290, 4]
    );
    assert_eq!(starts(&found, "sjf", "request"), [0, 190, 100, 190, 4]);

    let found = workload(
        1,
        &[
            [0, 100, 1, 100, 1],
            [1, 100, 1, 100, 1],
            [2, 100, 1, 100, 2],
        ],
    );
    assert_eq!(starts(&found, "fairshare", "request"), [0, 200, 100]);
}

#[test]
fn usage_halves_in_a_week() {
    let then = |days: i64| {
        let late = days * 86_400;
        let jobs = [
            [0, 300, 1, 300, 1],
            [late, 100, 1, 100, 2],
            [late + 1, 9, 1, 9, 2],
            [late + 2, 9, 1, 9, 1],
        ];
        let found = starts(&workload(1, &jobs), "fairshare", "request");
        found[3] < found[2]
    };
    assert!(!then(11) && then(12));
}

#[test]
fn a_forecast_that_runs_out_is_extended() {
    let jobs = [
        [0, 10, 1, 1000, 1],
        [0, 10, 1, 1000, 1],
        [20, 500, 1, 1000, 1],
        [21, 10, 2, 10, 2],
        [40, 300, 1, 300, 3],
    ];
    assert_eq!(
        starts(&workload(2, &jobs), "easy", "last-two"),
        [0, 0, 20, 520, 40]
    );
}

#[test]
fn job_beyond_the_depth_of_conservative_waits_for_its_reservation() {
    let jobs = [[0, 100, 1, 100, 1], [1, 100, 2, 100, 1], [2, 10, 1, 10, 1]];
    let mut found = workload(2, &jobs);
    assert_eq!(starts(&found, "conservative", "request"), [0, 100, 2]);
    found.site.backfilling.depth = 1;
    assert_eq!(starts(&found, "conservative", "request"), [0, 100, 200]);
}

#[test]
fn most_slowed_job_goes_first_whenever_it_came() {
    let jobs = [
        [0, 100, 1, 100, 1],
        [1, 90, 1, 90, 1],
        [50, 20, 1, 20, 1],
        [95, 10, 1, 10, 1],
    ];
    assert_eq!(
        starts(&workload(1, &jobs), "easy-lxf", "request"),
        [0, 130, 100, 120]
    );
}

struct Starts(usize);

impl BatchPolicy for Starts {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        (0..site.waiting.len().min(self.0)).for_each(|place| decision.start(place));
        Ok(())
    }
}

#[test]
fn a_policy_in_rust_runs_and_is_held_to_the_rules() {
    let file = trace(2, &[[0, 10, 2, 10, 1], [0, 10, 2, 10, 1]]);
    let run = |count| run_replay(file.path(), None, "request", Starts(count));
    assert_eq!(run(1).unwrap()["mean_wait_s"], 5.0);
    assert!(
        run(2)
            .unwrap_err()
            .to_string()
            .contains("overbooked the site")
    );
    assert!(run(0).unwrap_err().to_string().contains("stalled"));
}

#[test]
fn the_checker_finds_an_overlap_and_an_early_start() {
    let run = |submit_s, start_s| Run {
        submit_s,
        start_s,
        end_s: start_s + 10,
        cpus: 2,
    };
    assert!(capacity(3, [run(0, 10), run(0, 0)].into_iter()).is_ok());
    assert!(capacity(3, [run(0, 9), run(0, 0)].into_iter()).is_err());
    assert!(capacity(3, [run(1, 0)].into_iter()).is_err());
}

/// EASY as its definition goes, second by second. With `shortest_first`, the jobs behind the first
/// that must wait are tried by their limits.
fn plain_easy(workload: &Workload, shortest_first: bool) -> Vec<i64> {
    let (jobs, mut starts) = (&workload.jobs, vec![None::<i64>; workload.jobs.len()]);
    for now in 0..2000 {
        let mut reserved: Option<(usize, i64)> = None;
        let mut queue = Vec::from_iter(
            (0..jobs.len())
                .rev()
                .filter(|&place| jobs[place].submit_s <= now),
        );
        while let Some(place) = queue.pop() {
            let free_at = |starts: &[Option<i64>], time: i64| {
                let holds = |start: i64, other: usize| {
                    start + i64::from(jobs[other].runtime_s) > now
                        && start + i64::from(jobs[other].limit_s) > time
                };
                let used = (0..jobs.len())
                    .filter(|&other| starts[other].is_some_and(|start| holds(start, other)));
                i64::from(workload.site.cpus)
                    - used.map(|other| i64::from(jobs[other].cpus)).sum::<i64>()
            };
            if starts[place].is_none() {
                starts[place] = Some(now);
                if free_at(&starts, now) < 0
                    || reserved.is_some_and(|(first, time)| {
                        free_at(&starts, time) < jobs[first].cpus.into()
                    })
                {
                    starts[place] = None;
                    if shortest_first {
                        queue.sort_by_key(|&place| Reverse((jobs[place].limit_s, place)));
                    }
                    reserved = reserved.or_else(|| {
                        Some((
                            place,
                            (now..)
                                .find(|&time| free_at(&starts, time) >= jobs[place].cpus.into())?,
                        ))
                    });
                }
            }
        }
        if starts.iter().all(Option::is_some) {
            break;
        }
    }
    starts.into_iter().flatten().collect()
}

fn jobs() -> impl Strategy<Value = Vec<[i64; 5]>> {
    prop::collection::vec([0..60i64, 1..20i64, 1..9i64, 1..25i64, 0..3i64], 1..30)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn easy_is_as_it_is_defined(jobs in jobs()) {
        let found = workload(8, &jobs);
        prop_assert_eq!(starts(&found, "easy", "request"), plain_easy(&found, false));
        prop_assert_eq!(starts(&found, "easy-sjbf", "request"), plain_easy(&found, true));
    }

    #[test]
    fn every_policy_passes_the_checker_with_every_estimate(jobs in jobs()) {
        let found = workload(8, &jobs);
        for ((policy, _), estimate) in POLICIES.iter().flat_map(|policy| ["request", "exact", "last-two", "learned"].map(|kind| (policy, kind))) {
            prop_assert!(capacity(8, batch::runs(&found, &starts(&found, policy, estimate))).is_ok());
        }
    }

    #[test]
    fn with_exact_times_no_later_job_delays_one_under_conservative(mut jobs in jobs()) {
        jobs.sort_by_key(|job| job[0]);
        let all = starts(&workload(8, &jobs), "conservative", "exact");
        let half = jobs.len().div_ceil(2);
        prop_assert_eq!(&starts(&workload(8, &jobs[..half]), "conservative", "exact")[..], &all[..half]);
    }
}
