//! The `accounting` file: 45 fields or more between colons. Nothing is escaped, so a job's name,
//! its account and its request can each run on over several fields.

use super::{Run, names_a_part, time_in_any_unit};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};

/// The number of fields up to `maxvmem`, which every version has.
const LEAST_FIELDS: usize = 43;
const NAME: usize = 4;
const PRIORITY: usize = 7;
const CATEGORY: usize = 39;
/// The most colons that a name and an account may hold together.
const MOST_SURPLUS: usize = 64;

pub fn run(line: &str) -> Result<Run, Flaw> {
    let all: Vec<&str> = line.split(':').collect();
    let Some(spare) = all.len().checked_sub(LEAST_FIELDS) else {
        return Err(Cause::Shape.flaw(format!(
            "it has {} of at least {LEAST_FIELDS} fields",
            all.len()
        )));
    };

    // From the priority on, these have the indices that the format gives them.
    let surplus = (0..=spare.min(MOST_SURPLUS))
        .find(|surplus| is_priority_and_times(&all[PRIORITY + surplus..]));
    let fields = &all[surplus.unwrap_or(0)..];
    let number = |index: usize, name: &str| {
        let found = fields[index]
            .parse::<f64>()
            .ok()
            .filter(|number| *number >= 0.0);
        found.ok_or_else(|| no_number(name, fields[index]))
    };
    let time = |index, name| number(index, name).map(|time| time_in_any_unit(time as i64));

    // The job's number is the last one before its account.
    let before_the_account = &all[NAME + 1..PRIORITY - 1 + surplus.unwrap_or(0)];
    let mut numbers = before_the_account.iter().enumerate().rev();
    let (colons_in_name, job) = numbers
        .find_map(|(index, field)| Some((index, field.parse().ok()?)))
        .ok_or_else(|| no_number("job_number", all[NAME + 1]))?;

    let after_the_category = (CATEGORY + 1..fields.len())
        .find(|index| follows_a_category(&fields[*index..]))
        .unwrap_or(CATEGORY + 1);
    Ok(Run {
        job,
        task: number(35, "task_number")? as u64,
        user: all[3].to_owned(),
        queue: all[0].to_owned(),
        name: all[NAME..=NAME + colons_in_name].join(":"),
        times: [
            time(8, "submission_time")?,
            time(9, "start_time")?,
            time(10, "end_time")?,
        ],
        slots: number(34, "slots")? as u32,
        category: fields[CATEGORY..after_the_category].join(":"),
        is_a_part: names_a_part(fields[after_the_category + 1]),
        failed: number(11, "failed")? as u32,
        exit_status: fields[12]
            .parse()
            .map_err(|_| no_number("exit_status", fields[12]))?,
        peak_kb: number(16, "ru_maxrss")?,
        cpu_s: number(36, "cpu")?,
    })
}

fn no_number(name: &str, field: &str) -> Flaw {
    Cause::Number.flaw(format!("{name} {} is no number", quoted(field)))
}

/// A priority is small, and a time is either 0 or large. Only the first time is there for sure.
fn is_priority_and_times(fields: &[&str]) -> bool {
    let number = |index: usize| fields[index].parse::<i64>().ok();
    let is_a_time = |index| number(index).is_some_and(|time| time >= 100_000_000);
    number(0).is_some()
        && is_a_time(1)
        && (2..4).all(|index| is_a_time(index) || number(index) == Some(0))
}

/// After the category come a number, the id of a parallel job's part, and a number.
fn follows_a_category(fields: &[&str]) -> bool {
    let is_a_number = |field: &str| field.parse::<f64>().is_ok();
    matches!(fields, [wait, part, memory, ..]
        if is_a_number(wait) && !is_a_number(part) && !part.contains([' ', '=', ',']) && is_a_number(memory))
}
