use feira_core::predict::forecast::backtest::{replay, score};
use feira_core::predict::forecast::{Life, Prospect, Punctuality, Sketch};
use feira_core::predict::history::Fate;
use feira_core::{Instant, Span};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Jobs that take their turn at one machine. Each user has two programs, told apart by their
/// limits.
fn history(count: usize) -> Vec<Life> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut submit, mut free) = (Instant::default(), Instant::default());
    let life = |_| {
        let (user, program) = (random.random_range(1..6), random.random_range(1..3));
        submit = submit + Span::from_secs(random.random_range(0..3) * 600);
        let runtime = Span::from_secs(user * program * program * random.random_range(50..60));
        let start = submit.max(free);
        free = start + runtime;
        let sketch = Sketch {
            limit: Some(Span::HOUR * program as u32),
            ..Sketch::new(&user.to_string(), "", "")
        };
        let (start, end, runtime) = (Some(start), Some(free), Some(runtime));
        Life {
            sketch,
            submit,
            start,
            end,
            runtime,
            fate: Some(Fate::Completed),
        }
    };
    (0..count).map(life).collect()
}

#[test]
fn nothing_from_a_jobs_submit_time_on_informs_its_forecast() {
    let lives = history(1500);
    let expected = replay(&lives);
    for last in [3, 400, 900, 1300] {
        // The same past, and another future: no later job, and all that was still to happen goes
        // otherwise.
        let now = lives[last].submit;
        let mut other = lives[..=last].to_vec();
        for life in other.iter_mut().filter(|life| life.end >= Some(now)) {
            life.start = life.start.map(|start| {
                if start >= now {
                    start + Span::DAY
                } else {
                    start
                }
            });
            life.runtime = Some(Span::DAY * 2);
            life.end = life.start.map(|start| start + Span::DAY * 2);
            life.fate = Some(Fate::Failed);
        }
        assert_eq!(replay(&other), expected[..=last]);
    }
    let mut other_past = lives.clone();
    other_past[..900]
        .iter_mut()
        .for_each(|life| life.runtime = Some(Span::MINUTE));
    assert_ne!(replay(&other_past)[900], expected[900]);
}

#[test]
fn forecasts_learn_from_a_cold_start_and_the_bound_holds() {
    let lives = history(6000);
    let expected = replay(&lives);
    assert!(
        expected
            .iter()
            .zip(&lives)
            .all(|(expected, life)| Some(expected.runtime) <= life.sketch.limit)
    );
    let scores = score(&lives, &expected);
    assert!(
        scores.forecast.unwrap().accuracy > scores.last_two.unwrap().accuracy + 0.2,
        "{scores:?}"
    );
    let (bound, rival) = (scores.bound.unwrap(), scores.recent_percentile.unwrap());
    assert!(
        bound.coverage > 0.94 && bound.pinball_loss_s < rival.pinball_loss_s,
        "{scores:?}"
    );
}

#[test]
fn bound_does_about_as_well_as_the_plain_one_where_nothing_can_be_learned() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut lives = history(8000);
    for life in &mut lives {
        // Waits are spread evenly up to a sharp edge, which the model's smooth tails fit badly.
        let start = life.submit + Span::from_secs(random.random_range(0..7200));
        (life.start, life.end) = (Some(start), life.runtime.map(|runtime| start + runtime));
    }
    let scores = score(&lives, &replay(&lives));
    let ratio =
        scores.bound.unwrap().pinball_loss_s / scores.recent_percentile.unwrap().pinball_loss_s;
    assert!(ratio < 1.1, "{ratio}");
}

#[test]
fn confidence_falls_where_plans_do_not_hold() {
    let prospect = Prospect {
        planned_wait: Span::HOUR,
        gap_wait: Span::HOUR,
        forecast: None,
    };
    let mut punctuality = Punctuality::default();
    assert!(punctuality.chance(&prospect, Span::HOUR * 2) > 0.95);
    assert_eq!(punctuality.slack_for(&prospect, 0.95), Some(Span::HOUR));
    for round in 0..2000 {
        let waited = if round % 4 == 0 {
            Span::HOUR * 5
        } else {
            Span::HOUR
        };
        punctuality.learn(&prospect, waited, true, [Span::HOUR * 2].into_iter());
    }
    assert!((punctuality.chance(&prospect, Span::HOUR * 2) - 0.75).abs() < 0.03);
}
