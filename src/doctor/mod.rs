//! `feira doctor`: what works on this machine and in its grid, and how to mend the rest.

mod broker;
mod machine;
mod trial;

use clap::Args;
use feira_agent::Engine;
use feira_core::{SiteName, Span};
use feira_formats::duration;
use serde::Serialize;

use crate::failure::Exit;
use crate::grid::options::engine_parser;
use crate::home::Home;
use crate::output::{self, Format};

#[derive(Args)]
pub struct Wanted {
    /// Check this engine [default: those of the sites served from here, or else the machine's own]
    #[arg(long, value_parser = engine_parser())]
    driver: Option<Engine>,
    /// Run the trial job at this site
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// How long the trial job may take, with its wait
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "2m")]
    wait: Span,
    /// Run no trial job
    #[arg(long, conflicts_with = "site")]
    no_trial: bool,
}

/// What one check found.
#[derive(Serialize)]
struct Finding {
    check: &'static str,
    result: Verdict,
    found: String,
    /// What to do, unless all is well.
    mend: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Failed,
    Skipped,
}

/// The name of a check.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, found: impl Into<String>) -> Finding {
        Finding {
            check: self.0,
            result: Verdict::Ok,
            found: found.into(),
            mend: None,
        }
    }

    fn skipped(self, why: &str) -> Finding {
        Finding {
            result: Verdict::Skipped,
            ..self.ok(why)
        }
    }

    fn warning(self, found: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding {
            result: Verdict::Warning,
            mend: Some(mend.into()),
            ..self.ok(found)
        }
    }

    fn failed(self, found: impl Into<String>, mend: impl Into<String>) -> Finding {
        Finding {
            result: Verdict::Failed,
            ..self.warning(found, mend)
        }
    }
}

pub fn examine(home: &Home, wanted: Wanted, format: Format) -> anyhow::Result<Exit> {
    let served = feira_agent::remembered_sites(&home.dir);
    let unreadable = served.as_ref().err().map(|error| {
        machine::FILESYSTEM.failed(
            format!("{error:#}"),
            "remove that file, and join the site again",
        )
    });
    let served = served.unwrap_or_default();
    let (login, session) = broker::log_in(home, !served.is_empty());
    let mut findings = Vec::new();
    // A slow check must not hide what the earlier ones found.
    let mut tell = |found: Vec<Finding>| {
        let lines = found
            .iter()
            .filter(|_| format == Format::Text)
            .map(Finding::describe);
        output::write(String::from_iter(lines).as_bytes()).map(|()| findings.extend(found))
    };
    let unreached = "it needs the broker";
    tell(vec![
        login,
        session
            .as_ref()
            .map_or(broker::CLOCK.skipped(unreached), broker::clock),
    ])?;
    tell(
        session
            .as_ref()
            .map_or_else(|| vec![broker::SITES.skipped(unreached)], broker::sites),
    )?;
    tell(machine::engines(wanted.driver, &served))?;
    tell(
        unreadable
            .into_iter()
            .chain(machine::filesystems(home, &served))
            .collect(),
    )?;
    tell(session.iter().filter_map(broker::in_place).collect())?;
    tell(vec![machine::sandbox(&served)])?;
    tell(vec![match &session {
        _ if wanted.no_trial => trial::TRIAL.skipped("as asked"),
        Some(session) => trial::run(session, wanted.site, wanted.wait),
        None => trial::TRIAL.skipped(unreached),
    }])?;
    format.show(&findings, |_| String::new())?;
    Ok(Exit::done_if(
        findings
            .iter()
            .all(|finding| finding.result != Verdict::Failed),
    ))
}

impl Finding {
    fn describe(&self) -> String {
        let result = match self.result {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
            Verdict::Skipped => "skipped",
        };
        let line = |result: &str, check: &str, text: &str| {
            format!(
                "{result:9}{check:12}{}\n",
                output::plain(&text.replace('\n', " "))
            )
        };
        let mend = self
            .mend
            .iter()
            .map(|mend| line("", "", &format!("to mend it: {mend}")));
        line(result, self.check, &self.found) + &String::from_iter(mend)
    }
}
