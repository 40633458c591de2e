//! Which attempts start in which pilot, and how large a new one is.

use feira_core::model::schedule::{
    Inventory, Machine, Partition, Reservation, Resources, RunningPilot, Schedule,
};
use feira_core::planning::pilots::{Need, Policy, place};
use feira_core::planning::plan::Plan;
use feira_core::{Instant, Span};

use crate::world::{at, minutes};

fn cpus(cpus: u32) -> Resources {
    Resources {
        cpus,
        ..Resources::default()
    }
}

fn need(size: u32, limit: u32, is_promised: bool) -> Need {
    Need {
        partition: String::new(),
        resources: cpus(size),
        limit: minutes(limit),
        is_promised,
    }
}

fn held(size: u32, until: u32) -> RunningPilot {
    RunningPilot {
        partition: String::new(),
        resources: cpus(size),
        until: at(until),
    }
}

#[test]
fn attempt_takes_the_fullest_pilot_that_lasts_and_never_passes_a_promise() {
    let starts = |waiting: &[Need]| place(waiting.iter(), &mut [held(4, 60), held(1, 10)], at(0));
    assert_eq!(
        starts(&[need(1, 30, false), need(8, 1, false), need(1, 5, false)]),
        [(0, 0), (2, 1)]
    );
    assert_eq!(
        starts(&[need(2, 5, true), need(3, 5, true), need(1, 5, false)]),
        [(0, 0)]
    );
}

#[test]
fn new_pilot_is_sized_to_what_waits_and_to_the_open_window() {
    let inventory = Inventory {
        machines: vec![Machine {
            capacity: cpus(8),
            ..Machine::default()
        }],
        partitions: vec![Partition {
            machines: vec![0],
            ..Partition::default()
        }],
        ..Inventory::default()
    };
    let reservations = vec![Reservation {
        machines: vec![0],
        start: at(40),
        end: at(100),
    }];
    let plan = Plan::new(
        &Schedule {
            inventory,
            reservations,
            ..Schedule::default()
        },
        Instant::default(),
    );
    let policy = Policy {
        most: 4,
        time: minutes(240),
        idle: Span::MINUTE,
    };
    let hire = |count, limit, coming: &mut [RunningPilot]| {
        let hire = policy.hire(
            vec![need(1, limit, false); count].iter(),
            coming,
            &plan,
            at(0),
        );
        hire.map(|hire| (hire.resources.cpus, hire.limit))
    };
    assert_eq!(hire(100, 5, &mut []), Some((8, minutes(40))));
    assert_eq!(hire(5, 5, &mut [held(4, 40)]), Some((2, minutes(40))));
    assert_eq!(hire(4, 5, &mut [held(4, 40)]), None);
    assert_eq!(hire(1, 60, &mut [held(4, 40)]), Some((2, minutes(240))));
}
