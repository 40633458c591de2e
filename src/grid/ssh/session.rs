//! This machine's end: a process that keeps a site's agent running through `ssh`, and leads it to
//! the broker.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use feira_api::host::claim;

use super::Route;
use super::remote::{AgentSpec, GREETING};
use super::tunnel::Tunnel;
use crate::failure::Exit;
use crate::home::Home;

/// The least and the most time between two tries.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];
/// What `ssh` says when a host will not let the user in. To go on trying would invite a ban.
const TURNED_AWAY: [&str; 5] = [
    "Permission denied",
    "Too many authentication failures",
    "Authentication failed",
    "No more authentication methods",
    "Host key verification failed",
];
/// Starts the agent from the account's login shell, whose profile is where a centre or a user sets
/// the engine up. csh takes no command as a login shell, but has read its own files on the way
/// here.
const LOG_IN: &str = r#"case $SHELL in *csh | "") shell=sh ;; *) shell=$SHELL ;; esac; FEIRA_AGENT_HOME=$1 FEIRA_AGENT_PROGRAM=$2 exec "$shell" -l -c 'exec env FEIRA_HOME="$FEIRA_AGENT_HOME" "$FEIRA_AGENT_PROGRAM" agent --stdio'"#;

/// How a session with the host ended.
struct Ended {
    status: Option<i32>,
    /// The last line that `ssh` or the agent printed.
    words: String,
    was_turned_away: bool,
}

/// Ends when only a person can go on: the host wants a password or a code, or the agent will not
/// start.
pub fn keep(home: &Home, site: &feira_core::SiteName) -> anyhow::Result<Exit> {
    let route = Route::load(home, site)?;
    let _lock = claim(&route.dir, "tether")?;
    crate::grid::begin_service(true);
    let mut pause = PAUSES[0];
    loop {
        let began = Instant::now();
        let Ended {
            status,
            words,
            was_turned_away,
        } = session(home, &route)?;
        if was_turned_away && status == Some(255) {
            bail!(
                "`{}` wants you to sign in again; run `feira site connect {site}`",
                route.host
            );
        }
        // The last agent has the site until it notices that its connection is dead.
        if matches!(status, Some(1..255)) && status != Some(Exit::SITE_TAKEN.0.into()) {
            bail!(
                "at `{}`: {}",
                route.host,
                words.trim_start_matches("feira: ")
            );
        }
        pause = if began.elapsed() > PAUSES[1] {
            PAUSES[0]
        } else {
            (pause * 2).min(PAUSES[1])
        };
        tracing::warn!(
            "the connection to `{}` has ended; jobs run on, and it is tried again",
            route.host
        );
        std::thread::sleep(pause);
    }
}

fn session(home: &Home, route: &Route) -> anyhow::Result<Ended> {
    let url = home.required_login()?.url;
    let (scheme, rest) = url.split_once("://").context("the login has no address")?;
    let authority = rest.split('/').next().unwrap_or_default();
    let has_port = authority
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let broker = if has_port {
        authority.to_owned()
    } else {
        format!("{authority}:{}", if scheme == "https" { 443 } else { 80 })
    };

    let mut command =
        route.shell(&["sh", "-c", LOG_IN, "sh", &route.remote_dir, &route.program])?;
    let mut ssh = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run `ssh`")?;
    let ((mut input, output), errors) = ssh
        .stdin
        .take()
        .zip(ssh.stdout.take())
        .zip(ssh.stderr.take())
        .context("`ssh` has no pipes")?;
    let last_words = std::thread::spawn(|| {
        let lines = BufReader::new(errors)
            .lines()
            .map_while(Result::ok)
            .filter(|line| !line.trim().is_empty());
        // The cause of a refusal may stand a line or two above the last.
        lines
            .inspect(|line| eprintln!("{}", crate::output::plain(line)))
            .fold(
                Default::default(),
                |[_, before, last]: [String; 3], line| [before, last, line],
            )
    });
    let (mut output, ssh) = (BufReader::new(output), Arc::new(Mutex::new(ssh)));
    if (&mut output)
        .take(1 << 20)
        .split(b'\n')
        .map_while(Result::ok)
        .any(|line| line == GREETING.as_bytes())
    {
        let spec = AgentSpec {
            url: url.clone(),
            ..route.spec.clone()
        };
        writeln!(input, "{}", serde_json::to_string(&spec)?).ok();
        let doomed = Arc::clone(&ssh);
        let tunnel = Tunnel::start(input, move || _ = doomed.lock().map(|mut ssh| ssh.kill()));
        tunnel.deliver(output, Some(&broker));
    }
    let status = loop {
        match ssh
            .lock()
            .map_err(|_| anyhow::anyhow!("`ssh` is lost"))?
            .try_wait()?
        {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    };
    let lines = last_words.join().unwrap_or_default();
    let was_turned_away = lines
        .iter()
        .any(|line| TURNED_AWAY.iter().any(|words| line.contains(words)));
    let [.., words] = lines;
    Ok(Ended {
        status: status.code(),
        words,
        was_turned_away,
    })
}
