//! A short benchmark of one core. It counts its own CPU time, so other work on the machine bears
//! little on it.

use std::hint::black_box;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const TRIALS: usize = 5;
const TRIAL: Duration = Duration::from_millis(8);
const ROUNDS_PER_LOOK: u32 = 20_000;
/// 16 KiB, which stay in the nearest cache whatever else runs.
const TABLE_WORDS: usize = 2048;

/// Measures one core's speed, in millions of rounds a second. The best trial counts, since a
/// disturbance can only slow one.
pub fn measure() -> f64 {
    let mut table = [0; TABLE_WORDS];
    let trial = |_| {
        let (began, mut rounds) = (cpu_time(), 0);
        while cpu_time() - began < TRIAL {
            black_box(work(black_box(&mut table)));
            rounds += ROUNDS_PER_LOOK;
        }
        f64::from(rounds) / 1e6 / (cpu_time() - began).as_secs_f64()
    };
    (0..TRIALS).map(trial).fold(0.0, f64::max)
}

/// Integer, memory and floating-point steps, each of which needs the last, so that a compiler can
/// drop none.
fn work(table: &mut [u64; TABLE_WORDS]) -> u64 {
    let mut state = table[0] | 1;
    for _ in 0..ROUNDS_PER_LOOK {
        state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let word = &mut table[(state >> 40) as usize % TABLE_WORDS];
        *word = word.wrapping_add(state);
        state ^= ((*word >> 12) as i64 as f64 * 0.75 + 1.0).to_bits();
    }
    state
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}
