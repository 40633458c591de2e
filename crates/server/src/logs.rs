//! Dividing a job's log among its tasks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use feira_api::wire::{LogChunk, Stream};
use feira_core::AttemptId;
use feira_core::broker::Broker;
use feira_core::work::job::Job;
use feira_core::work::task::LogSpan;

use crate::store::{Page, Store};

/// The chunks of a page, cut where one task's output ends, and each with its task's index. A chunk
/// of no known attempt has none. The standard output of a try that another has followed is marked
/// as lost.
pub fn by_task(
    page: Page,
    job: &Job,
    broker: &Broker,
    store: &Store,
) -> rusqlite::Result<Vec<LogChunk>> {
    let (mut divided, mut spans_of) = (Vec::new(), BTreeMap::<AttemptId, Vec<LogSpan>>::new());
    for (attempt, mut chunk) in page.chunks {
        let Some(attempt) = attempt else {
            divided.push(chunk);
            continue;
        };
        let spans = match spans_of.entry(attempt) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(spans(attempt, broker, store)?),
        };

        let stream = chunk.stream as usize;
        let first = spans.partition_point(|span| span.ends[stream] <= chunk.offset);
        for span in &spans[first..] {
            let rest = chunk.split_off(span.ends[stream]);
            if !chunk.data.is_empty() {
                let may_be_superseded = chunk.stream == Stream::Stdout && job.try_number() > 1;
                divided.push(LogChunk {
                    lost: chunk.lost
                        || may_be_superseded
                            && store.is_superseded(job.id, span.position, attempt)?,
                    task: Some(job.request.task_index(span.position)),
                    ..chunk
                });
            }
            match rest {
                Some(rest) => chunk = rest,
                None => break,
            }
        }
    }
    Ok(divided)
}

/// What follows the last ended task of an open attempt is the running one's.
fn spans(attempt: AttemptId, broker: &Broker, store: &Store) -> rusqlite::Result<Vec<LogSpan>> {
    let mut spans = store.log_spans(attempt)?;
    let running = broker.attempt(attempt).map(|open| open.unfinished().first);
    spans.extend(running.map(|position| LogSpan {
        attempt,
        position,
        ends: LogSpan::REST,
    }));
    Ok(spans)
}
