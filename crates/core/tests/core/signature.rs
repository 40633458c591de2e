//! What a signature learns of an office's workstation, and what it makes of bad hours.

use feira_core::predict::signature::{ComingWeek, Sighting, Signature, WEEK};
use feira_core::{Instant, Span};
use proptest::prelude::*;

/// Hours after a Monday's midnight in UTC.
fn at(hours: u32) -> Instant {
    Instant::from_secs(1_799_020_800) + Span::HOUR * hours
}

fn is_at_work(local_hour: u32) -> bool {
    local_hour % 168 < 120 && (9..17).contains(&(local_hour % 24))
}

/// Teaches these hours of UTC, of an office whose clock is `ahead` by so many.
fn work(signature: &mut Signature, hours: std::ops::Range<u32>, ahead: u32) {
    for hour in hours {
        let is_busy = is_at_work(hour + ahead);
        let load = if is_busy { 0.6 } else { 0.02 } + f64::from(hour * hour % 11) / 500.0;
        signature.observe(at(hour), ahead as i32 * 3600, load, !is_busy);
    }
}

fn office(hours: u32, ahead: u32) -> Signature {
    let mut signature = Signature::default();
    work(&mut signature, 0..hours, ahead);
    signature
}

fn assert_office_hours(week: &[Option<f64>]) {
    for (hour, load) in (0..).zip(week) {
        let usual = if is_at_work(hour) { 0.6 } else { 0.02 };
        assert!(
            (load.unwrap() - usual).abs() < 0.05,
            "hour {hour}: {load:?}"
        );
    }
}

#[test]
fn office_hours_are_forecast_from_any_day_of_the_week() {
    (0..7).for_each(|day| assert_office_hours(&office(3 * 168 + day * 24 + 12, 2).week()));
}

#[test]
fn habits_keep_their_clock_hour_when_the_clocks_change() {
    for ahead in [0, 2] {
        let mut signature = office(600, 1);
        work(&mut signature, 600..610, ahead);
        assert_office_hours(&signature.week());
        assert_eq!(signature.slot_at(at(672 + 9 - ahead)), 9);
    }
}

#[test]
fn new_level_is_expected_to_last_about_as_long_as_it_has() {
    let forecast = |busy_hours: u32, ahead: u32| {
        let mut signature = Signature::default();
        for hour in 0..672 {
            let level = if hour < 672 - busy_hours { 0.1 } else { 0.8 };
            signature.observe(
                at(hour),
                0,
                level + f64::from(hour * hour % 11) / 500.0,
                false,
            );
        }
        signature.week()[signature.slot_at(at(672 + ahead))].unwrap()
    };
    assert!(forecast(30, 0) > 0.75 && forecast(30, 167) < 0.15 && forecast(30, 72) < 0.15);
    assert!(forecast(120, 0) > 0.75 && forecast(120, 12) > 0.75 && forecast(120, 167) < 0.15);
    assert!(forecast(336, 167) > 0.75);
}

#[test]
fn owner_who_has_stayed_away_for_days_is_less_expected_tomorrow() {
    let through_the_morning = |days_away: u32| {
        let mut signature = office(672, 0);
        let now = 672 + 24 * days_away;
        (672..now).for_each(|hour| signature.observe(at(hour), 0, 0.02, true));
        signature.idle_chance(at(now), Span::HOUR * 12, at(now), true)
    };
    let chances = [0, 1, 4].map(through_the_morning);
    assert!(
        chances.is_sorted() && chances[0] < 0.1 && chances[2] > 0.3,
        "{chances:?}"
    );
}

#[test]
fn nights_and_weekends_are_safe_and_mornings_are_not() {
    let signature = office(672, 0);
    let chance = |start: u32, hours| {
        signature.idle_chance(at(672 + start), Span::HOUR * hours, at(672), true)
    };
    assert!(chance(0, 8) > 0.95 && chance(20, 10) > 0.85 && chance(5 * 24 + 6, 10) > 0.8);
    assert!(chance(6, 6) < 0.1 && chance(12, 1) < 0.1);
    assert!(signature.idle_chance(at(672), Span::MINUTE, at(672), false) < 0.01);
}

#[test]
fn new_machine_is_trusted_with_a_minute_but_not_with_a_day() {
    let chance = |span| Signature::default().idle_chance(at(9), span, at(9), true);
    assert!(chance(Span::MINUTE) > 0.97 && chance(Span::HOUR * 8) < 0.6);
    assert_eq!(Signature::default().week(), [None; WEEK]);
}

#[test]
fn gaps_are_not_idle() {
    let mut signature = Signature::default();
    (0..672)
        .filter(|hour| is_at_work(*hour))
        .for_each(|hour| signature.observe(at(hour), 0, 0.6, false));
    assert!(signature.week().iter().all(|load| *load == Some(0.6)));
    assert!(signature.idle_chance(at(672), Span::HOUR * 8, at(672), true) < 0.6);
}

#[test]
fn bad_hours_leave_no_trace() {
    let mut signature = office(400, 0);
    for (hour, load) in [
        (at(399), 1.0),
        (at(3), 1.0),
        (Instant::NEVER, 1.0),
        (at(90_000), 1.0),
        (at(400), f64::NAN),
    ] {
        signature.observe(hour, 3600, load, false);
    }
    work(&mut signature, 400..500, 0);
    assert_eq!(signature, office(500, 0));
}

#[test]
fn machine_that_was_off_for_months_is_learned_anew() {
    let mut signature = office(400, 0);
    (9000..9002).for_each(|hour| signature.observe(at(hour), 0, 0.3, false));
    assert_eq!(signature.week(), [Some(0.3); WEEK]);
}

#[test]
fn stored_signature_is_small_and_comes_back_the_same() {
    let signature = office(5000, 1);
    let json = serde_json::to_string(&signature).unwrap();
    assert!(json.len() < 6500, "{}", json.len());
    assert_eq!(serde_json::from_str::<Signature>(&json).unwrap(), signature);
}

#[test]
fn coming_week_shows_the_chances_that_placement_uses() {
    let (signature, span) = (office(672, 3), Span::HOUR * 4);
    let seen = Sighting {
        at: at(680),
        was_idle: false,
    };
    let week = ComingWeek::of(&signature, seen, span, at(681) + Span::MINUTE);
    for start in (682..776).map(at) {
        let shown = week.idle_chance[signature.slot_at(start)].unwrap();
        assert!(
            (shown - signature.idle_chance(start, span, seen.at, false)).abs() < 0.01,
            "{start:?}"
        );
    }
}

#[test]
fn pool_weighs_its_machines_by_power_on_one_clock() {
    let seen = Sighting {
        at: at(672),
        was_idle: true,
    };
    let [here, east, new] = [office(672, 0), office(672, 8), Signature::default()]
        .map(|it| ComingWeek::of(&it, seen, Span::HOUR, at(672)));
    let pool =
        ComingWeek::pooled(&[(2.0, &here), (1.0, &here), (1.0, &east), (9.0, &new)]).unwrap();
    let share_at_work = |hour: usize| ((pool.load[hour].unwrap() - 0.03) / 0.58 * 4.0).round();
    assert_eq!(
        (pool.utc_offset_s, [3, 12, 20].map(share_at_work)),
        (0, [1.0, 3.0, 0.0])
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(6), ..ProptestConfig::with_cases(40) })]

    #[test]
    fn answers_are_shares_whatever_is_observed(
        hours in prop::collection::vec((0..4_u32, -100_000..100_000, prop::num::f64::ANY, any::<bool>()), 0..400),
        [start, now, span] in any::<[i64; 3]>(),
    ) {
        let (mut signature, mut hour) = (Signature::default(), 0);
        for (step, offset, load, was_idle) in hours {
            hour += step;
            signature.observe(at(hour), offset, load, was_idle);
        }
        let chance = |span| signature.idle_chance(Instant::from_millis(start), span, Instant::from_millis(now), true);
        let chances = [Span::from_millis(span), Span::DAY, Span::HOUR].map(chance);
        prop_assert!(chances[1] <= chances[2]);
        prop_assert!(signature.week().into_iter().flatten().chain(chances).all(|share| (0.0..=1.0).contains(&share)));
    }
}
