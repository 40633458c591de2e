//! The login node's end: an agent that lives as long as its connection. Its jobs outlive it.

use std::io::{self, BufRead, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use feira_agent::Start;
use feira_core::model::schedule::Contact;
use serde::{Deserialize, Serialize};

use super::tunnel::Tunnel;
use crate::failure::Exit;
use crate::grid::options::{SiteOptions, Starter};
use crate::home::Home;
use crate::output;

/// The line after which frames begin. A login shell may print anything before it.
pub const GREETING: &str = "feira tunnel 1";

/// The first line that the agent reads, so that the token is in no command line.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentSpec {
    pub token: String,
    pub url: String,
    pub options: SiteOptions,
}

pub fn serve(home: &Home) -> anyhow::Result<Exit> {
    output::write(format!("\n{GREETING}\n").as_bytes())?;
    let mut line = String::new();
    io::stdin().lock().take(1 << 20).read_line(&mut line)?;
    let AgentSpec {
        token,
        url,
        options,
    } = serde_json::from_str(&line)?;
    let token = token.parse()?;
    let options = options.resolve(
        feira_agent::last_options(&home.dir, Some(&token), None)?,
        Starter::Ssh,
    )?;

    let dir = tempfile::Builder::new()
        .prefix("feira-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let socket = dir.path().join("broker");
    let listener = UnixListener::bind(&socket)?;
    let path = dir.path().to_owned();
    let leave = move || {
        std::fs::remove_dir_all(path).ok();
        std::process::exit(0);
    };
    let tunnel = Tunnel::start(io::stdout(), leave.clone());
    let carrier = tunnel.clone();
    std::thread::spawn(move || {
        (1..)
            .zip(listener.incoming().flatten())
            .for_each(|(id, it)| carrier.carry(id, it))
    });
    std::thread::spawn(move || {
        tunnel.deliver(io::stdin().lock(), None);
        leave();
    });

    crate::grid::begin_service(false);
    let (token, url, socket) = (Some(token), Some(url), Some(socket));
    let served = feira_agent::serve(Start {
        home: home.dir.clone(),
        token,
        site: None,
        options,
        url,
        socket,
        contact: Contact::OverSsh,
    });
    match served {
        Err(error) if is_taken(&error) => {
            output::remark(format!("{error:#}"));
            Ok(Exit::SITE_TAKEN)
        }
        served => served.map(|()| Exit::DONE),
    }
}

/// Whether another agent has the directory, or has the site at the broker.
fn is_taken(error: &anyhow::Error) -> bool {
    let is_a_conflict = matches!(error.downcast_ref(), Some(feira_api::Error::Rejected { kind, .. }) if kind == "conflict");
    is_a_conflict || error.is::<feira_api::host::Taken>()
}

#[cfg(test)]
mod tests {
    use feira_api::host::claim;

    use super::is_taken;

    #[test]
    fn held_directory_counts_as_taken_and_an_unusable_one_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let _held = claim(dir.path(), "agent").unwrap();
        assert!(is_taken(&claim(dir.path(), "agent").unwrap_err()));
        assert!(!is_taken(
            &claim("/dev/null/x".as_ref(), "agent").unwrap_err()
        ));
    }
}
