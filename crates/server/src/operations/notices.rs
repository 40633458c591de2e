//! Giving the notices that are stored. One is removed only after its command has run, so a broker
//! that is stopped meanwhile gives it at its next start.

use std::sync::Arc;
use std::time::Duration;

use feira_api::wire::LONGEST_WAIT;

use crate::error::Error;
use crate::hub::{Look, Topic, Writer};
use crate::notifier;
use crate::operations::{App, aside};

/// The pause after the store has failed.
const AFTER_A_FAULT: Duration = Duration::from_secs(5);

/// Runs a program with its arguments for each notice, one at a time.
pub async fn give_for_ever(app: Arc<App>, command: Vec<String>) {
    loop {
        if give_next(&app, command.clone()).await.is_err() {
            tokio::time::sleep(AFTER_A_FAULT).await;
        }
    }
}

async fn give_next(app: &App, command: Vec<String>) -> Result<(), Error> {
    let look = |writer: &mut Writer| {
        Ok(match writer.store.first_notice()? {
            None => Look::Stale(None),
            found => Look::Ready(found),
        })
    };
    let Some((id, notice)) = app.hub.watch(Topic::Notices, LONGEST_WAIT, look).await? else {
        return Ok(());
    };

    aside(move || notifier::tell(&command, &notice)).await?;
    app.hub
        .write(move |writer| Ok(writer.store.remove_notice(id)?))
        .await
}
