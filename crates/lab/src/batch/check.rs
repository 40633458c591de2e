//! The checker of a site's schedule. It shares nothing with the simulator or the policies.

use crate::Error;

/// One stay of a job on a site's CPUs.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub submit_s: i64,
    pub start_s: i64,
    pub end_s: i64,
    pub cpus: u32,
}

/// No job starts before it is submitted, and at no instant are more CPUs in use than there are.
pub fn capacity(cpus: u32, runs: impl Iterator<Item = Run> + Clone) -> Result<(), Error> {
    let fault = |what: String| {
        Err(Error::Policy(format!(
            "the schedule fails its check: {what}"
        )))
    };
    if let Some(run) = runs
        .clone()
        .find(|run| run.start_s < run.submit_s || run.end_s < run.start_s)
    {
        return fault(format!(
            "a job submitted at {} s runs from {} s to {} s",
            run.submit_s, run.start_s, run.end_s
        ));
    }
    let sorted = |time: fn(&Run) -> i64| {
        let mut changes = Vec::from_iter(runs.clone().map(|run| (time(&run), run.cpus)));
        // They are nearly in order, which this sort makes use of.
        changes.sort_by_key(|(at, _)| *at);
        changes
    };
    let (mut ends, mut used) = (sorted(|run| run.end_s).into_iter().peekable(), 0);
    for (start_s, taken) in sorted(|run| run.start_s) {
        while let Some((_, given)) = ends.next_if(|(end_s, _)| *end_s <= start_s) {
            used -= i64::from(given);
        }
        used += i64::from(taken);
        if used > cpus.into() {
            return fault(format!("at {start_s} s, {used} of {cpus} CPUs are in use"));
        }
    }
    Ok(())
}
