//! Parts of pages that take too long to make for each request. They are made one at a time, and
//! shown until they are old.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use maud::{Markup, html};
use tokio::sync::watch;

use crate::error::Error;

/// How long a request waits for a part that is not there. The page's script fetches it later.
const PATIENCE: Duration = Duration::from_millis(40);
/// A part is made again once it is this many times as old as making it took.
const HOLDS: u32 = 50;
const MOST_PARTS: usize = 64;

/// The slow parts, as a page takes them from its request.
pub type Slow = axum::Extension<Arc<Parts>>;

#[derive(Default)]
pub struct Parts {
    parts: Mutex<BTreeMap<String, Part>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

struct Part {
    /// The markup, with the time from which it is old, unless it is being made.
    made: watch::Sender<(Option<Markup>, Option<Instant>)>,
    asked_at: Instant,
}

impl Parts {
    /// `key` must tell apart all that `make` depends on, such as who may see what.
    pub async fn get(
        &self,
        key: String,
        make: impl Future<Output = Result<Markup, Error>> + Send + 'static,
    ) -> Markup {
        let (made, now) = (self.find(key), Instant::now());
        if made.send_if_modified(|(_, old_at)| old_at.take_if(|at| *at <= now).is_some()) {
            let (made, turn) = (made.clone(), Arc::clone(&self.turn));
            tokio::spawn(async move {
                let (_turn, began) = (turn.lock().await, Instant::now());
                let part = make.await.unwrap_or_else(
                    |error| html! { p.empty { (super::layout::words(&error.to_string())) } },
                );
                made.send_replace((Some(part), Some(began + began.elapsed() * HOLDS)));
            });
        }
        let mut news = made.subscribe();
        tokio::time::timeout(PATIENCE, news.wait_for(|(_, old_at)| old_at.is_some()))
            .await
            .ok();
        let part = made.borrow().0.clone();
        part.unwrap_or_else(
            || html! { p.empty data-pace="1" { "This is being worked out, and appears here in a moment." } },
        )
    }

    fn find(&self, key: String) -> watch::Sender<(Option<Markup>, Option<Instant>)> {
        let (mut parts, now) = (
            self.parts.lock().unwrap_or_else(PoisonError::into_inner),
            Instant::now(),
        );
        if parts.len() >= MOST_PARTS && !parts.contains_key(&key) {
            parts
                .iter()
                .min_by_key(|(_, part)| part.asked_at)
                .map(|(key, _)| key.clone())
                .map(|key| parts.remove(&key));
        }
        let part = parts.entry(key).or_insert_with(|| Part {
            made: watch::Sender::new((None, Some(now))),
            asked_at: now,
        });
        part.asked_at = now;
        part.made.clone()
    }
}
