//! `feira agent`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::Args;
use feira_agent::Start;
use feira_api::token::Token;
use feira_core::SiteName;
use feira_core::model::schedule::Contact;

use super::options::{SiteOptions, Starter};
use crate::failure::Exit;
use crate::home::{Home, variable};

/// The variable in which `up` hands an agent its options, as JSON.
pub const OPTIONS_VARIABLE: &str = "FEIRA_AGENT_OPTIONS";

#[derive(Args)]
pub struct Agent {
    /// The token from `feira site add` or `feira room add`, or a file that holds it; it is
    /// remembered [env: FEIRA_JOIN]
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// Which remembered site to serve, if there are several
    #[arg(long, value_name = "NAME", conflicts_with = "join")]
    site: Option<SiteName>,
    /// Where this machine reaches the broker, if not at the token's address
    #[arg(long)]
    url: Option<String>,
    /// Report, hand on what has been ordered, and exit; for cron, with its period as --poll
    /// [default: 5m]
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    options: SiteOptions,
    #[arg(long, hide = true)]
    stdio: bool,
    #[arg(long, hide = true)]
    detached: bool,
}

pub fn serve(home: &Home, agent: Agent) -> anyhow::Result<Exit> {
    if agent.stdio {
        return super::ssh::remote::serve(home);
    }
    if let Some(token) = agent
        .join
        .as_ref()
        .filter(|text| text.parse::<Token>().is_ok())
    {
        return Err(start_again_without(token));
    }
    let token = agent
        .join
        .or_else(|| variable("FEIRA_JOIN").filter(|_| agent.site.is_none()));
    let token = token.as_deref().map(read_token).transpose()?;
    let options = match variable(OPTIONS_VARIABLE) {
        Some(handed) => serde_json::from_str(&handed)?,
        None => {
            let last = feira_agent::last_options(&home.dir, token.as_ref(), agent.site.as_ref())?;
            agent.options.resolve(last, Starter::Agent)?
        }
    };
    super::begin_service(agent.detached);
    let contact = if agent.once {
        Contact::EachPoll
    } else {
        Contact::Always
    };
    feira_agent::serve(Start {
        home: home.dir.clone(),
        token,
        site: agent.site,
        options,
        url: agent.url,
        socket: None,
        contact,
    })?;
    Ok(Exit::DONE)
}

/// A token, or the name of a file that holds one.
pub fn read_token(text: &str) -> anyhow::Result<Token> {
    let mut content = String::new();
    let from_a_file =
        File::open(text).and_then(|file| file.take(4096).read_to_string(&mut content));
    Ok(if from_a_file.is_ok() { &content } else { text }.parse()?)
}

/// Anybody on the machine can read a command line, so the token moves to the environment.
fn start_again_without(token: &str) -> anyhow::Error {
    let is_join =
        |word: &OsString| word == "--join" || word == token || *word == *format!("--join={token}");
    let arguments = std::env::args_os().skip(1).filter(|word| !is_join(word));
    let failed = std::env::current_exe().map(|program| {
        Command::new(program)
            .args(arguments)
            .env("FEIRA_JOIN", token)
            .exec()
    });
    anyhow::Error::from(failed.unwrap_or_else(|error| error)).context("cannot start the agent")
}
