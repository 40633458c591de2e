//! A flow as a job: taking it whole, and what the end of each step means for it.

use std::collections::BTreeMap;

use crate::dispatch::queues;
use crate::flows::offer::{FlowOffer, StepOffer};
use crate::flows::submission::FlowSubmission;
use crate::lifecycle::{Grid, step_plans};
use crate::market::guarantor;
use crate::model::request::Request;
use crate::quoting::rejection::Rejection;
use crate::work::attempt::Attempt;
use crate::work::contract::{Contract, Promise, Quoted};
use crate::work::flow::{Flow, Step};
use crate::work::job::{Job, JobState, TaskCounts};
use crate::{Credits, Instant, JobId};

/// Takes a flow on an offer's plan, and returns its id. The steps get the following ids, in the
/// offer's order. If that fails, nothing has changed.
pub(crate) fn take(
    grid: &mut Grid,
    submission: &FlowSubmission,
    offer: &FlowOffer,
    now: Instant,
) -> Result<JobId, Rejection> {
    let flow = draft_flow(grid, submission, offer, now);
    grid.accounts.hold(&flow, offer.max_cost, now)?;
    for site in offer.sites().iter().filter(|_| offer.is_promised) {
        grid.sites.count_promise(site);
    }

    let positions = offer.steps.iter().map(|step| step.position);
    let ids = BTreeMap::from_iter(positions.zip(flow.step_ids()));
    let id = grid.work.add_job(flow);
    for planned in &offer.steps {
        let step = draft_step(grid, id, submission, (offer, planned), &ids, now);
        let step = grid.work.add_job(step);

        let mut placement = planned.placement.clone();
        for part in &mut placement.parts {
            part.rate = offer.rate_paid(part.rate);
        }
        step_plans::adopt(grid, step, &placement, now);
        step_plans::set_due(&mut grid.work, step, &placement, offer.finish_by);
        queues::enqueue(&mut grid.sites, &grid.work[step]);
    }
    Ok(id)
}

/// A step can be planned over several sites, and the one whose part ends late answers for that.
pub(super) fn note_a_late_part(Grid { sites, work, .. }: &mut Grid, part: &Attempt, now: Instant) {
    let step = &work[part.job];
    let is_planned_there = |flow: &Flow| flow.sites.contains(&part.site);
    if let Some(due) = step.step().and(step.promise())
        && part.started_at().is_some()
        && work[step.payer_job()].flow().is_some_and(is_planned_there)
        && now > due.deadline
    {
        let overdue = guarantor::overdue(due.deadline, now);
        let blame = guarantor::blame(sites, work.attendance(), step, &part.site, overdue);
        work.edit_job(part.job).note_setback(blame);
    }
}

/// Counts a step that has ended, and lays on its flow what has befallen it. The next steps could
/// start only once the broker heard of that end, which is `now`.
pub(super) fn count_step(Grid { sites, work, .. }: &mut Grid, step: &Job, now: Instant) {
    let (Some(state), Some(ended_at)) = (step.final_state(), step.ended_at()) else {
        return;
    };
    let missed = step.promise().filter(|due| now > due.deadline);
    let setback = missed.map(|due| {
        let overdue = guarantor::overdue(due.deadline, now);
        guarantor::blame(sites, work.attendance(), step, &due.site, overdue)
    });

    let flow = work.edit_job(step.payer_job());
    if let Some(setback) = setback.or(step.progress.setback.clone()) {
        flow.note_setback(setback);
    }
    let is_sound_so_far = flow
        .flow()
        .is_some_and(|it| it.ended.completed == it.ended.ended());
    if is_sound_so_far && !flow.is_stopping() {
        match (state, &step.progress.note) {
            (JobState::Completed, None) => {}
            (JobState::Completed, Some(remark)) => {
                let words = || format!("step `{}`: {remark}", step.name());
                flow.progress.note.get_or_insert_with(words);
            }
            _ => flow.progress.note = Some(failure_in_words(step, state)),
        }
    }

    let was_cancelled = flow.is_stopping();
    let (total, own) = (&mut flow.progress, &step.progress);
    if state == JobState::Failed {
        let has_found_no_site = own.started_at.is_none() && !own.refused_by.is_empty();
        total.losses += own.losses + u32::from(has_found_no_site);
    }
    if own.started_at.is_some() {
        total.site.clone_from(&own.site);
    }
    total.exit_code = total.exit_code.max(own.exit_code.filter(|code| *code > 0));
    total.used += own.used;
    total.is_log_cut |= own.is_log_cut;
    total.has_lost_files |= step.lacks_files();

    let Some(counts) = &mut total.flow else {
        return;
    };
    counts.ended.add(state, 1);
    counts.last_end = counts.last_end.max(ended_at);
    if counts.open_steps() == 0 {
        let state = counts.final_state(was_cancelled);
        if state == JobState::Completed {
            total.exit_code = Some(0);
        }
        flow.drop_todo(state);
    }
}

fn failure_in_words(step: &Job, state: JobState) -> String {
    let what = match state {
        JobState::TimedOut => format!("reached its limit of {}", step.request.limit()),
        JobState::Cancelled => "was cancelled".into(),
        _ => "failed".into(),
    };
    let exit_code = step.progress.exit_code.filter(|code| *code > 0);
    let cause = match (&step.progress.note, exit_code) {
        (Some(note), _) => format!(": {note}"),
        (None, Some(code)) if state == JobState::Failed => format!(" with exit code {code}"),
        (None, _) => String::new(),
    };
    format!("step `{}` (job {}) {what}{cause}", step.name(), step.id)
}

fn draft_flow(grid: &mut Grid, flow: &FlowSubmission, offer: &FlowOffer, now: Instant) -> Job {
    let request = Request {
        time: Some(offer.finish_by - now),
        portable: flow.steps.iter().any(|step| step.request.portable),
        ..flow.terms.clone()
    };
    let mut job = grid.work.draft_job(flow.user.clone(), request, now);
    job.progress.flow = Some(Box::new(Flow {
        steps: offer.steps.len() as u32,
        ended: TaskCounts::default(),
        last_end: now,
        sites: offer.sites(),
    }));

    let last = offer.critical_path.last().map(|&step| &offer.steps[step]);
    job.contract = Contract {
        hold: offer.max_cost,
        promise: last.and_then(|last| promise_at(last, flow, offer)),
        ..Contract::default()
    };
    job
}

fn draft_step(
    grid: &mut Grid,
    flow: JobId,
    submission: &FlowSubmission,
    (offer, planned): (&FlowOffer, &StepOffer),
    ids: &BTreeMap<usize, JobId>,
    now: Instant,
) -> Job {
    let (asked, main) = (
        &submission.steps[planned.position],
        &planned.placement.parts[0],
    );
    let mut request = Request {
        after: asked.after.iter().map(|step| ids[step]).collect(),
        after_any: asked.after_any.iter().map(|step| ids[step]).collect(),
        payer: submission.terms.payer.clone(),
        ..asked.request.clone()
    };
    if main.access.limit != request.limit() {
        request.settle_limit(main.access.limit);
    }

    let mut job = grid.work.draft_job(submission.user.clone(), request, now);
    let parents = asked.parents().into_iter();
    let handed = parents.map(|parent| submission.steps[parent].output_bytes);
    let period = planned.placement.period();
    job.progress.refused_by = planned.refused_by.iter().cloned().collect();
    job.progress.step = Some(Box::new(Step {
        flow,
        output_bytes: asked.output_bytes,
        expected_bytes: handed.fold(0, u64::saturating_add),
        length: period.end - period.start,
        awaits_inputs: true,
    }));

    let bid = match offer.is_promised {
        true => Credits::ZERO,
        false => planned.max_rate.scaled(1, main.access.size.cpus),
    };
    job.contract = Contract {
        quoted: Some(Quoted {
            site: main.site.clone(),
            rate: offer.rate_paid(main.rate),
            is_doubted: main.access.is_doubted,
        }),
        hold: planned.max_cost,
        max_rate: planned.max_rate,
        bid,
        promise: promise_at(planned, submission, offer),
        settled: None,
    };
    job
}

/// The flow's promise, at the site of one of its steps.
fn promise_at(step: &StepOffer, flow: &FlowSubmission, offer: &FlowOffer) -> Option<Promise> {
    let surety = offer.surety.filter(|_| offer.is_promised)?;
    Some(Promise::new(
        step.placement.site().clone(),
        flow.terms.deadline?,
        offer.finish_by,
        surety.grade,
        surety.confidence,
    ))
}
