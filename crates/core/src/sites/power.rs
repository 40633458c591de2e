//! How much a machine can do for one kind of application.

use crate::model::monitor::Hardware;
use crate::model::weights::Weights;

/// The power of each machine: the weighted sum of its components, each divided by the fleet's mean
/// of it.
///
/// A component that no machine is known to have is left out. A machine for which one is unknown
/// counts as average.
pub fn of_fleet(fleet: &[Hardware], weights: Weights) -> Vec<f64> {
    let column = |size: fn(&Hardware) -> Option<f64>| -> Vec<Option<f64>> {
        fleet.iter().map(size).collect()
    };
    let clocks =
        over_mean(&column(|machine| machine.ghz)).unwrap_or_else(|| vec![1.0; fleet.len()]);
    let cpus = fleet
        .iter()
        .zip(clocks)
        .map(|(machine, clock)| Some(machine.cores? * clock));
    let components = [
        cpus.collect(),
        column(|machine| machine.memory_gb),
        column(|machine| machine.disk_gb),
        column(|machine| machine.network_gbps),
        column(|machine| machine.gpus),
    ];
    let mut powers = vec![0.0; fleet.len()];
    for (sizes, weight) in components.iter().zip(weights.values()) {
        for (power, share) in powers.iter_mut().zip(over_mean(sizes).unwrap_or_default()) {
            *power += weight * share;
        }
    }
    powers
}

/// Each size over the mean of those that are known, if that is above zero.
fn over_mean(sizes: &[Option<f64>]) -> Option<Vec<f64>> {
    // Agents report these, and one absurd figure must not spoil every machine's power.
    let sound = |size: &Option<f64>| size.filter(|size| (0.0..1e100).contains(size));
    let known = sizes.iter().filter_map(sound);
    let mean = known.clone().sum::<f64>() / known.count() as f64;
    (mean > 0.0).then(|| {
        sizes
            .iter()
            .map(|size| sound(size).map_or(1.0, |size| size / mean))
            .collect()
    })
}
