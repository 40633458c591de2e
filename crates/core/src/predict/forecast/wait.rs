//! Waits, as a distribution that depends on the state of the queue.
//!
//! A network turns that state into a mixture of logistic distributions over the logarithm of the
//! wait. It learns from a store of recent jobs, in which one that still waits counts as "at least
//! this long", so that a jam is learned while it lasts. The bound's level then follows the bound's
//! own misses. Where the plain percentile of the last waits has lately been the better bound, it
//! goes over to that.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::network::{Network, OUTPUTS, Outputs};
use super::percentile::{LastWaits, pinball_loss};
use super::recent::Recent;
use super::state::{Features, scaled, unscaled};
use crate::{Instant, Span};

const PARTS: usize = OUTPUTS / 3;
/// How many jobs are kept to learn from. One of them is learned from at each submit.
const STORED: usize = 8192;
/// While there are fewer than so many, so many of them are.
const FEW: usize = 2000;
const EARLY_STEPS: usize = 12;
const LEARNING_RATE: f32 = 0.0007;
/// How many starts it must have seen before it is trusted.
const ENOUGH: u64 = 200;
/// The share of bounds that should be missed. A little under 5%, since misses come in runs.
const MISSES: f32 = 0.045;
/// How far one miss moves the log-odds of the bound's level.
const CORRECTION: f32 = 0.01;
/// The bounds, in seconds, at which one class of forecasts ends and the next begins.
const CLASSES: [f32; 4] = [1800.0, 14_400.0, 57_600.0, 172_800.0];
/// How much the two bounds' losses fade with each start.
const LOSS_FADING: f32 = 0.9998;
/// The bound is all the plain one once the model's loss is this share above that one's.
const GIVES_UP_AT: f32 = 1.0 / 3.0;
const MOST_UNJUDGED: usize = 200_000;

/// What is expected of a job's wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// Each part's weight, centre and spread.
    parts: [[f32; 3]; PARTS],
    /// What the model's misses have added to the log-odds that a long wait is exceeded.
    caution: f32,
    /// The plain bound, and the share of the way that the bound goes towards it.
    plain: Span,
    lean: f32,
}

#[derive(Clone, Debug)]
pub struct Waits {
    learner: Box<Network>,
    /// The learner's mean over its last steps, which is what forecasts.
    network: Box<Network>,
    random: Xoshiro256PlusPlus,
    /// The samples, by serial.
    samples: VecDeque<Sample>,
    /// For each user, the time of their last submit and how many have come in that burst.
    bursts: Recent<(Instant, u32), 4096>,
    starts: u64,
    /// The caution for each class of forecasts, since long waits and short ones err differently.
    caution: [f32; CLASSES.len() + 1],
    /// When each bound runs out. Hits are judged only then too, or they would be heard of before
    /// the misses.
    unjudged: BinaryHeap<Reverse<(Instant, u64, usize)>>,
    waiting: BTreeSet<u64>,
    last_waits: LastWaits,
    /// The faded pinball losses of the model's bound and of the plain one, over the samples.
    losses: [f32; 2],
}

#[derive(Clone, Debug)]
struct Sample {
    serial: u64,
    features: Features,
    submit: Instant,
    /// The model's bound, and the plain one.
    bounds: [Span; 2],
    /// When it left the queue, and whether by starting.
    left: Option<(Instant, bool)>,
}

impl Wait {
    pub fn median(&self) -> Span {
        self.quantile(0.5)
    }

    /// Exceeded by one job in twenty.
    pub fn bound(&self) -> Span {
        self.leaned(self.own_bound())
    }

    /// The chance of a start within `span`.
    pub fn chance_within(&self, span: Span) -> f64 {
        let share = self
            .share_below(scaled(span.secs_f64() as f32))
            .clamp(1e-6, 1.0 - 1e-6);
        logistic((share / (1.0 - share)).ln() - self.caution).into()
    }

    fn new(outputs: &Outputs) -> Self {
        let mut parts: [[f32; 3]; PARTS] = std::array::from_fn(|part| {
            let [weight, centre, spread] = [0, 1, 2].map(|index| outputs[part * 3 + index]);
            [
                weight.clamp(-20.0, 20.0).exp(),
                centre * 0.5,
                0.04 + 0.6 * logistic(spread),
            ]
        });
        let sum: f32 = parts.iter().map(|part| part[0]).sum();
        parts.iter_mut().for_each(|part| part[0] /= sum);
        Self {
            parts,
            caution: 0.0,
            plain: Span::ZERO,
            lean: 0.0,
        }
    }

    fn own_bound(&self) -> Span {
        self.quantile(logistic((0.95f32 / 0.05).ln() + self.caution))
    }

    fn leaned(&self, own: Span) -> Span {
        let lean = f64::from(self.lean);
        Span::from_secs((own.secs_f64() * (1.0 - lean) + self.plain.secs_f64() * lean) as i64)
    }

    fn class(&self) -> usize {
        CLASSES.partition_point(|bound| self.share_below(scaled(*bound)) < 0.95)
    }

    fn share_below(&self, value: f32) -> f32 {
        self.parts
            .iter()
            .map(|[weight, centre, spread]| weight * logistic((value - centre) / spread))
            .sum()
    }

    fn quantile(&self, level: f32) -> Span {
        let (mut low, mut high) = (scaled(0.0), scaled(90.0 * 86_400.0));
        for _ in 0..9 {
            let middle = (low + high) / 2.0;
            *if self.share_below(middle) < level {
                &mut low
            } else {
                &mut high
            } = middle;
        }
        Span::from_secs(unscaled(high) as i64)
    }

    /// The gradient of the log-likelihood of a start at `value`, or if not `started` of one after
    /// it.
    fn gradient(&self, value: f32, started: bool) -> Outputs {
        let terms = self.parts.map(|[weight, centre, spread]| {
            let z = ((value - centre) / spread).clamp(-15.0, 15.0);
            let below = logistic(z);
            match started {
                true => [
                    weight * below * (1.0 - below) / spread,
                    (2.0 * below - 1.0) / spread,
                    ((2.0 * below - 1.0) * z - 1.0) / spread,
                ],
                false => [weight * (1.0 - below), below / spread, below * z / spread],
            }
        });
        let total = terms
            .iter()
            .map(|term| term[0])
            .sum::<f32>()
            .max(f32::MIN_POSITIVE);
        std::array::from_fn(|index| {
            let ([weight, _, spread], [likelihood, by_centre, by_spread]) =
                (self.parts[index / 3], terms[index / 3]);
            let (blame, width) = (likelihood / total, (spread - 0.04) / 0.6);
            [
                blame - weight,
                blame * by_centre * 0.5,
                blame * by_spread * 0.6 * width * (1.0 - width),
            ][index % 3]
                .clamp(-3.0, 3.0)
        })
    }
}

impl Default for Waits {
    fn default() -> Self {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        // At first it expects anything from a start at once to a wait of a day.
        let bias =
            std::array::from_fn(|index| [0.0, [-1.8, -0.5, 1.0, 2.2][index / 3], -0.5][index % 3]);
        let network = Box::new(Network::new(bias, &mut random));
        Self {
            learner: network.clone(),
            network,
            random,
            samples: VecDeque::new(),
            bursts: Recent::default(),
            starts: 0,
            caution: Default::default(),
            unjudged: BinaryHeap::new(),
            waiting: BTreeSet::new(),
            last_waits: LastWaits::default(),
            losses: [0.0; 2],
        }
    }
}

impl Waits {
    pub fn is_trained(&self) -> bool {
        self.starts >= ENOUGH
    }

    pub fn forecast(&self, features: &Features) -> Wait {
        self.classed(features).0
    }

    /// Serials must ascend.
    pub fn submit(&mut self, serial: u64, user: u64, features: Features, now: Instant) -> Wait {
        self.judge(now);
        let (last, burst) = self.bursts.touch(user);
        *burst = if now - std::mem::replace(last, now) < Span::MINUTE * 2 {
            burst.saturating_add(1)
        } else {
            1
        };
        // A burst of a thousand jobs is one event, and must not push all others out of the store.
        let is_kept = *burst <= 8 || burst.is_multiple_of(burst.isqrt());
        if is_kept {
            self.train(now);
        }
        let (wait, class) = self.classed(&features);
        let own = wait.own_bound();
        if is_kept {
            if self.samples.len() == STORED {
                self.samples.pop_front();
            }
            self.samples.push_back(Sample {
                serial,
                features,
                submit: now,
                bounds: [own, wait.plain],
                left: None,
            });
        }
        if self.unjudged.len() < MOST_UNJUDGED {
            self.unjudged
                .push(Reverse((now + wait.leaned(own), serial, class)));
            self.waiting.insert(serial);
        }
        wait
    }

    /// Notes that a job has left the queue, after a wait if it has started.
    pub fn leave(&mut self, serial: u64, wait: Option<Span>, now: Instant) {
        self.judge(now);
        self.waiting.remove(&serial);
        if let Some(wait) = wait {
            self.starts += 1;
            self.last_waits.add(wait);
        }
        if let Ok(index) = self
            .samples
            .binary_search_by_key(&serial, |sample| sample.serial)
        {
            let sample = &mut self.samples[index];
            sample.left = Some((now, wait.is_some()));
            if let Some(wait) = wait {
                for (loss, bound) in self.losses.iter_mut().zip(sample.bounds) {
                    *loss = *loss * LOSS_FADING
                        + pinball_loss(bound.secs_f64(), wait.secs_f64()) as f32;
                }
            }
        }
    }

    fn classed(&self, features: &Features) -> (Wait, usize) {
        let wait = Wait::new(&self.network.pass(features).outputs);
        let (class, plain) = (wait.class(), self.last_waits.bound());
        let excess = self.losses[0] / (self.losses[1] + 1.0) - 1.0;
        (
            Wait {
                caution: self.caution[class],
                plain,
                lean: (excess / GIVES_UP_AT).clamp(0.0, 1.0),
                ..wait
            },
            class,
        )
    }

    fn judge(&mut self, now: Instant) {
        while let Some(&Reverse((due, serial, class))) = self.unjudged.peek()
            && due < now
        {
            self.unjudged.pop();
            let missed = f32::from(u8::from(self.waiting.remove(&serial)));
            self.caution[class] =
                (self.caution[class] + CORRECTION * (missed - MISSES)).clamp(-0.5, 2.0);
        }
    }

    fn train(&mut self, now: Instant) {
        let count = self.samples.len();
        for _ in 0..if count < FEW { EARLY_STEPS } else { 1 }.min(count) {
            // The recent ones come up more often.
            let age = (self.random.random::<f32>().powi(2) * count as f32) as usize;
            let sample = &self.samples[count - 1 - age.min(count - 1)];
            let (left, started) = sample.left.unwrap_or((now, false));
            let pass = self.learner.pass(&sample.features);
            let gradient = Wait::new(&pass.outputs)
                .gradient(scaled((left - sample.submit).secs_f64() as f32), started);
            self.learner.learn(
                &sample.features,
                &pass,
                &gradient.map(|part| part * LEARNING_RATE),
            );
        }
        if self.random.random_ratio(1, 4) {
            self.network.approach(&self.learner, 0.08);
        }
    }
}

fn logistic(value: f32) -> f32 {
    1.0 / (1.0 + (-value).exp())
}
