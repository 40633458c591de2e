//! HTCondor's job states and hold reasons, in the words that Feira has for every engine.

use feira_core::model::engine::{EngineJob, EngineState};
use feira_core::model::order::Outcome;

use super::Ad;

pub(super) const IDLE: u32 = 1;
const REMOVED: u32 = 3;
const COMPLETED: u32 = 4;
const HELD: u32 = 5;
/// The hold codes of `condor_hold` and `hold = true`, which a person lifts.
const HELD_BY_HAND: [u32; 2] = [1, 15];

/// The subcode of a hold for too much use that means disk, and not memory.
const OUT_OF_DISK: u32 = 104;
/// Ends a job that HTCondor would keep for ever or start again. [`engine_job`] calls the same jobs
/// ended.
pub(super) const PERIODIC_REMOVE: &str = "(JobStatus == 5 && HoldReasonCode =!= 1 && HoldReasonCode =!= 15) \
    || ((JobStatus == 1 || JobStatus == 5) && NumJobStarts > 0)";

/// The job for an ad of the queue or of the history.
pub fn engine_job(ad: &Ad) -> Option<EngineJob> {
    let code = ad.count(&["HoldReasonCode", "LastHoldReasonCode"]);
    let is_faulty = code.is_some_and(|code| !HELD_BY_HAND.contains(&code));
    let has_started = ad.count(&["NumJobStarts"]).is_some_and(|starts| starts > 0);
    let held_for = ["HoldReason", "LastHoldReason"].map(|name| ad.text(name));
    let held_for = held_for
        .into_iter()
        .find(|words| !words.is_empty())
        .unwrap_or_default();
    let queued = |reason: String| EngineState::Queued {
        reason: Some(reason),
        planned_start: None,
    };
    let ended = |outcome, words: String| EngineState::Ended { outcome, words };
    let removed_for = ad.text("RemoveReason");
    let state = match ad.count(&["JobStatus"])? {
        IDLE if !has_started => queued("no slot has been matched with it yet (Idle)".into()),
        HELD if !has_started && !is_faulty => queued(format!("it is held ({held_for})")),
        COMPLETED => ended(Outcome::Finished, "HTCondor says that it ended".into()),
        REMOVED if removed_for.contains("SYSTEM_PERIODIC_REMOVE") => ended(
            Outcome::Failed,
            format!("HTCondor removed it: {removed_for}"),
        ),
        REMOVED if !removed_for.contains("PeriodicRemove") => {
            ended(Outcome::Cancelled, "it was removed at HTCondor".into())
        }
        HELD | REMOVED if is_faulty => {
            let (outcome, advice) = match code {
                Some(46 | 47) => (Outcome::TimedOut, ""),
                Some(34)
                    if ad.count(&["HoldReasonSubCode", "LastHoldReasonSubCode"])
                        == Some(OUT_OF_DISK) =>
                {
                    (
                        Outcome::Failed,
                        "; ask for more with `--engine-arg SITE:request_disk=10G`",
                    )
                }
                Some(34) => (Outcome::Failed, "; raise `--mem`"),
                // The policy of the job, the machine or the pool.
                Some(3 | 21 | 26) => (Outcome::Failed, ""),
                // The program, its output or its directory is out of the machine's reach.
                Some(6..=8 | 14) => (Outcome::Refused, ""),
                _ => (Outcome::Lost, ""),
            };
            ended(
                outcome,
                format!(
                    "HTCondor held it: {}{advice}",
                    held_for.trim_end_matches('.')
                ),
            )
        }
        IDLE | HELD | REMOVED => ended(Outcome::Lost, "HTCondor took its slot away".into()),
        _ => EngineState::Active,
    };
    Some(EngineJob::new(ad.job_id()?, state))
}
