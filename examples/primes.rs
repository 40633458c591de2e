//! Counts the primes from START up to, and without, END, with a sieve that works through the range
//! in segments.
//!
//!     cargo build --release --examples
//!     feira sweep --range 0..1e9 -- target/release/examples/primes {start} {end} | awk '{ n += $1 } END { print n }'

use std::process::ExitCode;

const SEGMENT: u64 = 1 << 18;
/// Beyond this the primes to sieve with would take too long to find.
const LARGEST: u64 = 1 << 50;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[start, end @ ..=LARGEST]) = numbers.as_deref() else {
        eprintln!("usage: primes START END, with END at most 2^50");
        return ExitCode::from(2);
    };
    let divisors = primes_below(end.isqrt() + 1);
    let segments = (start.max(2)..end).step_by(SEGMENT as usize);
    let count: usize = segments
        .map(|first| sieve(first, end.min(first + SEGMENT), &divisors).count())
        .sum();
    println!("{count}");
    ExitCode::SUCCESS
}

fn primes_below(end: u64) -> Vec<u64> {
    if end <= 2 {
        Vec::new()
    } else {
        sieve(2, end, &primes_below((end - 1).isqrt() + 1)).collect()
    }
}

/// `divisors` holds every prime whose square is below `end`.
fn sieve(start: u64, end: u64, divisors: &[u64]) -> impl Iterator<Item = u64> + use<> {
    let mut is_prime = vec![true; (end - start) as usize];
    for &divisor in divisors {
        let mut place = (start.next_multiple_of(divisor).max(divisor * divisor) - start) as usize;
        while place < is_prime.len() {
            is_prime[place] = false;
            place += divisor as usize;
        }
    }
    (start..)
        .zip(is_prime)
        .filter_map(|(number, is_prime)| is_prime.then_some(number))
}
