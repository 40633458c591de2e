//! A small neural network with one hidden layer, trained one sample at a time.

use rand::{Rng, RngExt};

use super::state::{FEATURES, Features};

const HIDDEN: usize = 32;
/// How much faster the hidden layer learns, whose gradients are small while the outputs' weights
/// are.
const HIDDEN_GAIN: f32 = 16.0;
pub const OUTPUTS: usize = 12;

pub type Outputs = [f32; OUTPUTS];

#[derive(Clone, Debug)]
pub struct Network {
    into_hidden: [[f32; HIDDEN]; FEATURES],
    hidden_bias: [f32; HIDDEN],
    into_outputs: [Outputs; HIDDEN],
    /// Straight from the features, so that it carries a trend on past what it has seen.
    direct: [Outputs; FEATURES],
    bias: Outputs,
}

/// One pass through the network.
pub struct Pass {
    hidden: [f32; HIDDEN],
    pub outputs: Outputs,
}

impl Network {
    /// A network that gives `bias` for any features.
    pub fn new(bias: Outputs, random: &mut impl Rng) -> Self {
        Self {
            into_hidden: std::array::from_fn(|_| {
                std::array::from_fn(|_| random.random_range(-0.25..0.25))
            }),
            hidden_bias: [0.0; HIDDEN],
            into_outputs: [[0.0; OUTPUTS]; HIDDEN],
            direct: [[0.0; OUTPUTS]; FEATURES],
            bias,
        }
    }

    pub fn pass(&self, features: &Features) -> Pass {
        let hidden = combine(self.hidden_bias, &self.into_hidden, features).map(|sum| sum.max(0.0));
        Pass {
            outputs: combine(
                combine(self.bias, &self.direct, features),
                &self.into_outputs,
                &hidden,
            ),
            hidden,
        }
    }

    /// Moves the weights so that a pass's outputs change in the direction of `step`.
    pub fn learn(&mut self, features: &Features, pass: &Pass, step: &Outputs) {
        let back: [f32; HIDDEN] = std::array::from_fn(|unit| match pass.hidden[unit] > 0.0 {
            true => {
                self.into_outputs[unit]
                    .iter()
                    .zip(step)
                    .map(|(weight, step)| weight * step)
                    .sum::<f32>()
                    * HIDDEN_GAIN
            }
            false => 0.0,
        });
        self.into_outputs
            .iter_mut()
            .zip(pass.hidden)
            .for_each(|(weights, value)| add(weights, step, value));
        self.direct
            .iter_mut()
            .zip(features)
            .for_each(|(weights, value)| add(weights, step, *value));
        self.into_hidden
            .iter_mut()
            .zip(features)
            .for_each(|(weights, value)| add(weights, &back, *value));
        add(&mut self.bias, step, 1.0);
        add(&mut self.hidden_bias, &back, 1.0);
    }

    /// Moves each weight a share of the way to the other's.
    pub fn approach(&mut self, other: &Self, share: f32) {
        let towards = |own: &mut [f32], other: &[f32]| {
            own.iter_mut()
                .zip(other)
                .for_each(|(own, other)| *own += (other - *own) * share)
        };
        towards(
            self.into_hidden.as_flattened_mut(),
            other.into_hidden.as_flattened(),
        );
        towards(
            self.into_outputs.as_flattened_mut(),
            other.into_outputs.as_flattened(),
        );
        towards(self.direct.as_flattened_mut(), other.direct.as_flattened());
        towards(&mut self.hidden_bias, &other.hidden_bias);
        towards(&mut self.bias, &other.bias);
    }
}

fn combine<const IN: usize, const OUT: usize>(
    mut sums: [f32; OUT],
    weights: &[[f32; OUT]; IN],
    values: &[f32; IN],
) -> [f32; OUT] {
    weights
        .iter()
        .zip(values)
        .for_each(|(weights, value)| add(&mut sums, weights, *value));
    sums
}

#[inline(always)]
fn add<const N: usize>(sums: &mut [f32; N], terms: &[f32; N], times: f32) {
    sums.iter_mut()
        .zip(terms)
        .for_each(|(sum, term)| *sum += term * times);
}
