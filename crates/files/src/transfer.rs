//! Sending contents to a broker, and fetching them from one. A call that fails for the link can be
//! repeated, and goes on where it was cut.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use feira_api::Client;
use feira_api::wire::{CONTENTS_PER_CALL, Done, Remainder};
use feira_core::model::files::Content;

use crate::bundle::{self, Source, Unpacker};
use crate::partial::{Arrived, Partials, ReceiveError};

/// Is told of each further so many bytes that have been moved, before compression.
pub type OnProgress = Arc<dyn Fn(u64) + Send + Sync>;

/// A reader that tells how much has been read.
pub struct Counted<R>(pub R, pub OnProgress);

/// What the broker lacks of some contents. `route` is the one that takes them.
pub fn missing(
    client: &Client,
    route: &str,
    contents: &[Content],
) -> Result<Vec<Remainder>, feira_api::Error> {
    let mut missing = Vec::new();
    for some in contents.chunks(CONTENTS_PER_CALL) {
        missing.extend(client.post::<Vec<Remainder>>(&format!("{route}/missing"), &some)?);
    }
    Ok(missing)
}

/// Sends what [`missing`] has named, and returns how many bytes crossed the link. `open` gives the
/// file of a content.
pub fn upload(
    client: &Client,
    route: &str,
    missing: Vec<Remainder>,
    mut open: impl FnMut(Content) -> io::Result<File> + Send + 'static,
    on_progress: OnProgress,
) -> anyhow::Result<u64> {
    if missing.is_empty() {
        return Ok(0);
    }
    let source = move |Remainder { content, offset }| {
        let mut file = open(content)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(Counted(file, Arc::clone(&on_progress))) as Source)
    };
    let own_fault = Arc::new(Mutex::new(None));
    let (crossed, count) = counter();
    let body = Counted(
        Watched(bundle::pack(missing, source)?, Arc::clone(&own_fault)),
        count,
    );

    let answer = client.send_stream::<Done>(route, body);
    match own_fault
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .take()
    {
        Some(error) => Err(error.into()),
        None => match answer {
            Ok(Done {}) => Ok(crossed.load(Ordering::Relaxed)),
            // What the broker had of a content is gone, so the next try asks anew.
            Err(error @ feira_api::Error::Rejected { status: 409, .. }) => {
                Err(client.cut(&error).into())
            }
            Err(error) => Err(error.into()),
        },
    }
}

/// Fetches contents from a route, and hands each to `take` once it is whole and checked. Returns
/// how many bytes crossed the link.
pub fn download(
    client: &Client,
    route: &str,
    contents: &[Content],
    partials: &Partials,
    mut take: impl FnMut(Content, Arrived) -> anyhow::Result<()>,
    on_progress: &OnProgress,
) -> anyhow::Result<u64> {
    let (crossed, count) = counter();
    for some in contents.chunks(CONTENTS_PER_CALL) {
        let wanted = Vec::from_iter(some.iter().map(|content| partials.remainder(*content)));
        on_progress(wanted.iter().map(|remainder| remainder.offset).sum());
        let mut awaited = BTreeSet::from_iter(some);
        let mut unpacker = Unpacker::new(Counted(
            client.post_for_stream(route, &wanted)?,
            Arc::clone(&count),
        ))?;

        while !awaited.is_empty() {
            let next = unpacker
                .next_remainder()
                .map_err(|error| client.cut(&error))?;
            let next = next.filter(|(remainder, _)| awaited.remove(&remainder.content));
            let (remainder, bytes) = next.ok_or_else(|| client.cut(&"some files did not come"))?;
            match partials.receive(remainder, Counted(bytes, Arc::clone(on_progress))) {
                Ok(arrived) => take(remainder.content, arrived)?,
                Err(error @ (ReceiveError::Cut(_) | ReceiveError::NothingToResume)) => {
                    return Err(client.cut(&error).into());
                }
                Err(ReceiveError::Disk(error)) => return Err(error.into()),
                Err(mismatch) => return Err(mismatch.into()),
            }
        }
    }
    Ok(crossed.load(Ordering::Relaxed))
}

/// What a transfer tells if nobody watches its progress.
pub fn unwatched() -> OnProgress {
    Arc::new(|_| {})
}

fn counter() -> (Arc<AtomicU64>, OnProgress) {
    let total = Arc::new(AtomicU64::new(0));
    let shared = Arc::clone(&total);
    (
        total,
        Arc::new(move |bytes| _ = shared.fetch_add(bytes, Ordering::Relaxed)),
    )
}

/// Whether an error says only that the broker or the link is away.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error
        .downcast_ref()
        .is_some_and(feira_api::Error::is_transient)
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|count| self.1(*count as u64))
    }
}

/// A request's body that keeps its own error, which the HTTP client would blame on the link.
struct Watched<R>(R, Arc<Mutex<Option<io::Error>>>);

impl<R: Read> Read for Watched<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|error| {
            let kind = error.kind();
            *self.1.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
            kind.into()
        })
    }
}
