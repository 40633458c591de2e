//! Power, and the ways of dividing machines into pools.

use std::collections::BTreeSet;

use feira_core::model::monitor::Hardware;
use feira_core::model::weights::Weights;
use feira_core::sites::pools::{self, BadCount, Method, divide, regroup};
use feira_core::sites::power;
use proptest::prelude::*;

fn spread(powers: &[f64], homes: &[usize]) -> f64 {
    pools::spread(&pools::totals(powers, homes))
}

fn moved(before: &[Option<usize>], after: &[usize]) -> usize {
    before
        .iter()
        .zip(after)
        .filter(|(was, is)| was.is_some_and(|was| was != **is))
        .count()
}

/// Zeros, ties and giants among them.
fn fleets(most: usize) -> impl Strategy<Value = (Vec<f64>, usize)> {
    let power = prop_oneof![6 => 0.1..10.0, 3 => (0..4).prop_map(f64::from), 1 => 10.0..500.0];
    prop::collection::vec(power, 1..most)
        .prop_flat_map(|powers| (Just(powers.clone()), 1..=powers.len()))
}

#[test]
fn power_is_the_weighted_sum_of_components_over_their_means() {
    let machine = |cores, ghz, memory_gb| Hardware {
        cores,
        ghz,
        memory_gb,
        gpus: Some(0.0),
        ..Hardware::default()
    };
    let fleet = [
        machine(Some(2.0), Some(1.0), Some(30.0)),
        machine(Some(2.0), Some(3.0), Some(10.0)),
    ];
    assert_eq!(power::of_fleet(&fleet, Weights::default()), [2.0, 2.0]);
    assert_eq!(
        power::of_fleet(&fleet, "cpu=2,disk=9".parse().unwrap()),
        [1.0, 3.0]
    );

    // Cores count without a clock, and what is unknown of one machine is average.
    let fleet = [
        machine(Some(1.0), None, None),
        machine(Some(3.0), None, Some(8.0)),
        machine(None, None, Some(f64::NAN)),
    ];
    assert_eq!(power::of_fleet(&fleet, Weights::default()), [1.5, 2.5, 2.0]);
}

#[test]
fn weights_are_read_as_typed_and_as_shown() {
    for text in ["cpu", "memory", "IO", "gpu", " CPU = 0.5, network=2"] {
        let weights: Weights = text.parse().unwrap();
        assert_eq!(weights.to_string().parse(), Ok(weights));
    }
    for (text, words) in [
        ("fast", "no preset"),
        ("ram=1", "no component"),
        ("cpu=1,cpu=2", "two weights"),
        ("cpu=-1", "from 0"),
        ("cpu=nan", "from 0"),
        ("gpu=0", "above 0"),
    ] {
        assert!(
            text.parse::<Weights>()
                .unwrap_err()
                .to_string()
                .contains(words),
            "{text}"
        );
    }
}

#[test]
fn a_count_that_cannot_be_filled_is_refused() {
    assert_eq!(divide(&[1.0], 0, Method::Balanced), Err(BadCount::None));
    assert_eq!(
        divide(&[1.0], 2, Method::Hierarchical),
        Err(BadCount::TooMany {
            pools: 2,
            machines: 1
        })
    );
}

#[test]
fn hierarchical_pairs_the_strong_with_the_weak() {
    let homes = divide(&[1.0, 2.0, 4.0, 7.0, 9.0, 10.0], 3, Method::Hierarchical).unwrap();
    assert_eq!(
        [homes[0], homes[1], homes[2]],
        [homes[5], homes[4], homes[3]]
    );
}

#[test]
fn a_leave_a_join_or_another_pool_moves_few_machines() {
    let powers = Vec::from_iter((0..200).map(|place| f64::from(1 + place * 37 % 23)));
    let homes = Vec::from_iter(
        divide(&powers, 10, Method::Balanced)
            .unwrap()
            .into_iter()
            .map(Some),
    );
    let joined = (
        [&powers[..], &[30.0]].concat(),
        [&homes[..], &[None]].concat(),
    );
    for (powers, before, count, most) in [
        (&powers[..], &homes[..], 10, 0),
        (&powers[4..], &homes[4..], 10, 12),
        (&joined.0[..], &joined.1[..], 10, 10),
        (&powers[..], &homes[..], 11, 25),
        (&powers[..], &homes[..], 9, 40),
    ] {
        let after = regroup(powers, before, count);
        assert!(
            moved(before, &after) <= most,
            "{} moved for {count} pools",
            moved(before, &after)
        );
        assert!(spread(powers, &after) <= 0.02);
    }
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn every_pool_is_filled_and_balanced_is_no_worse_than_largest_first((powers, count) in fleets(24)) {
        let [balanced, hierarchical] = [Method::Balanced, Method::Hierarchical].map(|method| divide(&powers, count, method).unwrap());
        prop_assert!(spread(&powers, &balanced) <= spread(&powers, &pools::largest_first(&powers, count)) + 1e-12);
        for homes in [balanced, hierarchical] {
            prop_assert_eq!(BTreeSet::from_iter(homes), BTreeSet::from_iter(0..count));
        }
    }

    #[test]
    fn balanced_finds_the_best_three_pools_of_a_few_machines(powers in prop::collection::vec(1.0..10.0, 8)) {
        let homes = |code: usize| Vec::from_iter((0..7).map(|place| code / 3usize.pow(place) % 3).chain([2]));
        let best = (0..3usize.pow(7)).map(|code| spread(&powers, &homes(code))).fold(f64::MAX, f64::min);
        prop_assert!(spread(&powers, &divide(&powers, 3, Method::Balanced).unwrap()) <= best + 1e-9);
    }

    #[test]
    fn regrouping_fills_every_pool_and_then_moves_nothing(
        (powers, count) in fleets(60),
        before in prop::collection::vec(prop::option::of(0..8usize), 60),
    ) {
        let after = regroup(&powers, &before[..powers.len()], count);
        prop_assert_eq!(BTreeSet::from_iter(after.clone()), BTreeSet::from_iter(0..count));
        prop_assert_eq!(regroup(&powers, &Vec::from_iter(after.iter().copied().map(Some)), count), after);
    }
}
