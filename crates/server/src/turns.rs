//! Each caller's share of the broker, so that a flood waits behind itself and not in front of the
//! others.
//!
//! A request holds turns only while it has work at the core or the store, so one that waits for
//! news holds none.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::caller::Caller;

/// The most requests of one caller that are at the core's thread at one time.
const TURNS: u32 = 128;
/// A request takes one more turn for each so many bytes of its body, since it gives the core more
/// to do.
const BYTES_OF_A_TURN: u64 = 16 << 10;
/// What a read of the store counts as, since it has a thread to itself.
pub const OF_A_READ: u32 = TURNS / 8;
/// The most that one caller's large bodies have together, in MiB. The largest is read whatever its
/// size.
const MEMORY_MB: u32 = 64;
/// The most transfers of one caller at one time, since each has a thread to itself.
const TRANSFERS: u32 = 8;

#[derive(Default)]
pub struct Shares(Mutex<BTreeMap<Caller, Share>>);

#[derive(Clone)]
struct Share {
    turns: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    transfers: Arc<Semaphore>,
}

/// What the request that is being served has of its caller's share.
#[derive(Default)]
struct Held {
    share: Option<Share>,
    turns_of_the_body: u32,
    _memory: Option<OwnedSemaphorePermit>,
}

tokio::task_local! {
    static HELD: RefCell<Held>;
}

impl Shares {
    /// Counts the request that is being served as this caller's.
    pub fn charge(&self, caller: &Caller) {
        let [turns, memory, transfers] = [TURNS, MEMORY_MB, TRANSFERS]
            .map(|count| move || Arc::new(Semaphore::new(count as usize)));
        let mut shares = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let share = shares.entry(caller.clone()).or_insert_with(|| Share {
            turns: turns(),
            memory: memory(),
            transfers: transfers(),
        });
        with_held(|held| held.share = Some(share.clone()));
    }
}

/// Serves one request.
pub fn serve<T>(request: impl Future<Output = T>) -> impl Future<Output = T> {
    HELD.scope(RefCell::default(), request)
}

/// Waits for the caller's turn. The broker's own work has no caller, and does not wait.
pub async fn take(turns: u32) -> Option<OwnedSemaphorePermit> {
    let (share, more) =
        with_held(|held| Some((held.share.as_ref()?.turns.clone(), held.turns_of_the_body)))??;
    share
        .acquire_many_owned((turns + more).min(TURNS))
        .await
        .ok()
}

/// Waits until the caller may begin another transfer.
pub async fn take_for_a_transfer() -> Option<OwnedSemaphorePermit> {
    let transfers = with_held(|held| Some(held.share.as_ref()?.transfers.clone()))??;
    transfers.acquire_owned().await.ok()
}

/// Waits until the caller may have a body of this size in memory, for the rest of the request.
pub async fn reserve_memory(bytes: u64) -> Option<()> {
    let memory = with_held(|held| Some(held.share.as_ref()?.memory.clone()))??;
    let memory = memory
        .acquire_many_owned((bytes >> 20).min(MEMORY_MB.into()) as u32)
        .await
        .ok();
    with_held(|held| {
        (held._memory, held.turns_of_the_body) =
            (memory, (bytes / BYTES_OF_A_TURN).min(TURNS.into()) as u32);
    })
}

fn with_held<T>(look: impl FnOnce(&mut Held) -> T) -> Option<T> {
    HELD.try_with(|held| look(&mut held.borrow_mut())).ok()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn caller_who_has_used_their_share_waits_and_nobody_else_does() {
        let shares = Shares::default();
        let ask = |site: &str, bytes| {
            let request = async {
                shares.charge(&Caller::Site(site.parse().unwrap()));
                reserve_memory(bytes).await;
                take(1).await
            };
            serve(request).now_or_never().map(Option::unwrap)
        };
        let mut flood = Vec::from_iter((0..1000).map_while(|_| ask("flood", 100)));
        assert_eq!(flood.len(), TURNS as usize);
        assert!(ask("other", 1 << 30).is_some());
        flood.pop();
        assert!(ask("flood", 1 << 20).is_none() && ask("flood", 100).is_some());
    }
}
