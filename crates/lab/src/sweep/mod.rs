//! One search on a simulated fleet: the broker's own leases, against an equal split and fixed
//! chunks.

mod leased;
mod rivals;

use feira_core::Span;
use rand::RngExt;
use serde::Serialize;

use crate::Error;

/// What the slowest machine searches in a second.
const SLOWEST: f64 = 1e6;
/// Into how many fixed chunks for each machine the range is cut.
const CHUNKS: [usize; 3] = [10, 100, 1000];

#[derive(Clone, Copy, Debug)]
pub struct Design {
    pub machines: usize,
    /// The fastest machine's speed over the slowest's. The others lie evenly between them in the
    /// logarithm.
    pub spread: f64,
    /// What the search takes at the summed speeds, if no machine fails.
    pub time: Span,
    /// The share of the machines that stop for good, between a quarter and three quarters of that
    /// time.
    pub failing: f64,
    /// The start-up time of the program.
    pub startup: Span,
    /// The latency of an order or a report.
    pub latency: Span,
    /// One run of the program is up to this share faster or slower than its machine's speed says.
    pub noise: f64,
}

pub struct Fleet {
    design: Design,
    machines: Vec<Machine>,
    numbers: f64,
    seed: u64,
}

/// One slot. Its speed is in numbers a second, and it fails so many seconds after the start.
#[derive(Clone, Copy)]
struct Machine {
    speed: f64,
    fails_at: f64,
}

/// How one strategy did.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub strategy: String,
    pub time_s: f64,
    /// The time that the sweep would take at the summed speeds of the machines that are alive at
    /// each moment.
    pub ideal_s: f64,
    pub efficiency: f64,
    /// How many parts were given out.
    pub parts: u64,
    /// The share of the range that was covered at some times.
    #[serde(skip)]
    pub course: Vec<(f64, f64)>,
}

/// What a strategy has given out, and the size of each part that counted, with the time of its
/// report.
#[derive(Default)]
struct Record {
    parts: u64,
    covered: Vec<(f64, f64)>,
}

impl Default for Design {
    fn default() -> Self {
        Self {
            machines: 1000,
            spread: 100.0,
            time: Span::HOUR,
            failing: 0.0,
            startup: Span::SECOND,
            latency: Span::from_millis(100),
            noise: 0.1,
        }
    }
}

impl Fleet {
    pub fn new(design: Design, seed: u64) -> Result<Self, Error> {
        let faults = [
            (
                !(1.0..=1e6).contains(&design.spread),
                "the spread of speeds is from 1 to 1,000,000",
            ),
            (
                !(0.0..=0.9).contains(&design.failing),
                "the share of machines that fail is from 0 to 0.9",
            ),
            (
                !(0.0..=0.9).contains(&design.noise),
                "the noise is a share from 0 to 0.9",
            ),
            (
                !(Span::SECOND..=Span::DAY * 7).contains(&design.time),
                "the search takes from a second to a week",
            ),
            (
                design.startup.max(design.latency) > Span::MINUTE * 10,
                "start-up and latency are at most 10 minutes",
            ),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return Err(Error::Input(fault.into()));
        }
        let (random, time) = (&mut crate::random(seed), design.time.secs_f64());
        let machines = (0..design.machines).map(|index| Machine {
            speed: SLOWEST
                * design
                    .spread
                    .powf(index as f64 / (design.machines.max(2) - 1) as f64),
            fails_at: f64::INFINITY,
        });
        let mut machines = Vec::from_iter(machines);
        rand::seq::SliceRandom::shuffle(&mut machines[..], random);
        for machine in &mut machines[..(design.machines as f64 * design.failing) as usize] {
            machine.fails_at = time * random.random_range(0.25..0.75);
        }
        rand::seq::SliceRandom::shuffle(&mut machines[..], random);
        let numbers = (machines.iter().map(|machine| machine.speed).sum::<f64>() * time).round();
        Ok(Self {
            design,
            machines,
            numbers,
            seed,
        })
    }

    /// Every strategy gets the same machines and failures.
    pub fn study(&self) -> Result<Vec<Figures>, Error> {
        let mut rows = vec![
            self.figures("leases".into(), leased::run(self)?),
            self.figures("equal split".into(), rivals::equal_split(self)),
        ];
        rows.extend(CHUNKS.map(|each| {
            self.figures(
                format!("{each} chunks a machine"),
                rivals::chunks(self, each * self.machines.len()),
            )
        }));
        Ok(rows)
    }

    /// How long one run of the program takes, in seconds.
    fn run_time(&self, machine: usize, numbers: f64, random: &mut crate::Random) -> f64 {
        let speed = self.machines[machine].speed
            * (1.0 + self.design.noise * random.random_range(-1.0..1.0));
        self.design.startup.secs_f64() + numbers / speed
    }

    fn ideal_s(&self) -> f64 {
        let (failing, lasting): (Vec<&Machine>, Vec<_>) =
            self.machines.iter().partition(|it| it.fails_at.is_finite());
        let before_failing: f64 = failing
            .iter()
            .map(|machine| machine.speed * machine.fails_at)
            .sum();
        (self.numbers - before_failing) / lasting.iter().map(|machine| machine.speed).sum::<f64>()
    }

    fn figures(&self, strategy: String, Record { parts, mut covered }: Record) -> Figures {
        covered.sort_by(|one, other| one.0.total_cmp(&other.0));
        let (time_s, ideal_s) = (covered.last().map_or(0.0, |(at, _)| *at), self.ideal_s());
        let (mut course, mut share) = (vec![(0.0, 0.0)], 0.0);
        for some in covered.chunks(covered.len().div_ceil(200).max(1)) {
            share += some
                .iter()
                .map(|(_, numbers)| numbers / self.numbers)
                .sum::<f64>();
            course.push((some[some.len() - 1].0, share));
        }
        Figures {
            strategy,
            time_s,
            ideal_s,
            efficiency: ideal_s / time_s,
            parts,
            course,
        }
    }
}
