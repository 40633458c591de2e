//! `squeue`: the user's own jobs in Slurm's words.

use std::collections::BTreeMap;

use clap::Parser;
use feira_api::wire::{Job, JobState, Status};
use feira_api::{Client, Error, clock};
use feira_core::{JobId, Span};

use super::PATIENCE;
use crate::failure::{Exit, usage};
use crate::home::Home;
use crate::jobs::persist_quietly;
use crate::output;

/// How long an ended job is listed, as with Slurm's usual `MinJobAge`.
const REMEMBERED: Span = Span::from_secs(300);
const USUAL_FORMAT: &str = "%.8i %.20j %.12u %.2t %r";
/// The width of a column of `--Format`.
const USUAL_WIDTH: usize = 20;

const FIELDS: [Field; 7] = [
    Field {
        letter: 'i',
        name: "JobArrayID",
        heading: "JOBID",
        value: |job| job.id.to_string(),
    },
    Field {
        letter: 'A',
        name: "JobID",
        heading: "JOBID",
        value: |job| job.id.to_string(),
    },
    Field {
        letter: 'j',
        name: "Name",
        heading: "NAME",
        value: |job| output::plain(&job.name),
    },
    Field {
        letter: 'u',
        name: "UserName",
        heading: "USER",
        value: |job| job.user.to_string(),
    },
    Field {
        letter: 't',
        name: "StateCompact",
        heading: "ST",
        value: |job| state(job.state).short.into(),
    },
    Field {
        letter: 'T',
        name: "State",
        heading: "STATE",
        value: |job| state(job.state).long.into(),
    },
    Field {
        letter: 'r',
        name: "Reason",
        heading: "REASON",
        value: |job| reason(job).into(),
    },
];
const STATES: [State; 6] = [
    State {
        short: "PD",
        long: "PENDING",
    },
    State {
        short: "R",
        long: "RUNNING",
    },
    State {
        short: "CD",
        long: "COMPLETED",
    },
    State {
        short: "F",
        long: "FAILED",
    },
    State {
        short: "TO",
        long: "TIMEOUT",
    },
    State {
        short: "CA",
        long: "CANCELLED",
    },
];

#[derive(Parser)]
struct Squeue {
    #[arg(short = 'h', long)]
    noheader: bool,
    #[arg(short = 'o', long, default_value = USUAL_FORMAT)]
    format: String,
    #[arg(short = 'O', long = "Format", value_delimiter = ',')]
    fields: Vec<String>,
    #[arg(short = 't', long, value_delimiter = ',', default_value = "PD,R")]
    states: Vec<String>,
    #[arg(short, long, value_delimiter = ',')]
    jobs: Vec<JobId>,
    // These narrow nothing: the jobs are the caller's, and a job may move between partitions.
    #[arg(long = "me")]
    _me: bool,
    #[arg(short = 'u', long = "user")]
    _user: Option<String>,
    #[arg(short = 'p', long = "partition")]
    _partition: Option<String>,
    #[arg(short = 'r', long = "array")]
    _array: bool,
}

#[derive(Clone, Copy)]
struct Field {
    letter: char,
    name: &'static str,
    heading: &'static str,
    value: fn(&Job) -> String,
}

#[derive(Clone, Copy, PartialEq)]
struct State {
    short: &'static str,
    long: &'static str,
}

/// A field and the text after it.
struct Column {
    field: Field,
    width: usize,
    to_the_right: bool,
    after: String,
}

pub fn list(words: &[String]) -> anyhow::Result<Exit> {
    let wanted: Squeue = super::arguments("squeue", words)?;
    let format = if wanted.fields.is_empty() {
        wanted.format
    } else {
        format_of(&wanted.fields)?
    };
    let mut parts = format.split('%');
    let start = parts.next().unwrap_or_default();
    let columns = parts.map(column).collect::<anyhow::Result<Vec<_>>>()?;
    let states = wanted
        .states
        .iter()
        .map(|name| states_named(name))
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    let line = |cell: &dyn Fn(&Field) -> String| {
        let cells = columns.iter().map(
            |Column {
                 field,
                 width,
                 to_the_right,
                 after,
             }| match to_the_right {
                true => format!("{:>width$}{after}", cell(field)),
                false => format!("{:width$}{after}", cell(field)),
            },
        );
        format!("{start}{}\n", String::from_iter(cells))
    };

    let client = Home::find()?.client()?;
    let jobs = persist_quietly(PATIENCE, || own_jobs(&client))?;
    let is_named = |job: &Job| wanted.jobs.is_empty() || wanted.jobs.contains(&job.id);
    let listed = jobs
        .iter()
        .filter(|job| is_named(job) && states.contains(&state(job.state)));
    let header = (!wanted.noheader).then(|| line(&|field| field.heading.into()));
    let rows = listed.map(|job| line(&|field| (field.value)(job)));
    output::write(String::from_iter(header.into_iter().chain(rows)).as_bytes()).map(|()| Exit::DONE)
}

/// All that are open, since tools take a missing job for ended, and of the latest those that just
/// ended.
fn own_jobs(client: &Client) -> Result<Vec<Job>, Error> {
    let status: Status = client.get("/status")?;
    let mut jobs = BTreeMap::new();
    let mut page: Vec<Job> = client.get("/jobs")?;
    while let Some(oldest) = page.last().map(|job| job.id) {
        jobs.extend(page.into_iter().map(|job| (job.id, job)));
        page = client.get(&format!("/jobs?before={oldest}"))?;
    }
    jobs.extend(
        client
            .get::<Vec<Job>>("/jobs?all=true")?
            .into_iter()
            .map(|job| (job.id, job)),
    );
    let since = status.time.unwrap_or_else(clock::now) - REMEMBERED;
    let is_listed =
        |job: &Job| job.user == status.user && job.ended_at.is_none_or(|end| end > since);
    Ok(jobs.into_values().filter(is_listed).collect())
}

/// `Name,State:12` as `%20j%12T`.
fn format_of(fields: &[String]) -> anyhow::Result<String> {
    let specifier = |text: &String| {
        let usual = USUAL_WIDTH.to_string();
        let (name, width) = text.split_once(':').unwrap_or((text, &usual));
        let field = FIELDS
            .iter()
            .find(|field| field.name.eq_ignore_ascii_case(name));
        let field =
            field.ok_or_else(|| outside(name, FIELDS.map(|field| field.name.to_owned())))?;
        Ok(format!("%{width}{}", field.letter))
    };
    fields.iter().map(specifier).collect()
}

/// What follows a `%`.
fn column(text: &str) -> anyhow::Result<Column> {
    let sized = text.strip_prefix('.').unwrap_or(text);
    let (width, rest) = sized.split_at(
        sized
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(sized.len()),
    );
    let found = FIELDS
        .iter()
        .find_map(|field| Some((*field, rest.strip_prefix(field.letter)?)));
    let letters = FIELDS.map(|field| format!("%{}", field.letter));
    let (field, after) = found.ok_or_else(|| outside(&format!("%{rest:.1}"), letters))?;
    let width = width.parse::<u8>().map_or(0, usize::from);
    Ok(Column {
        field,
        width,
        to_the_right: text.starts_with('.'),
        after: after.to_owned(),
    })
}

fn states_named(name: &str) -> anyhow::Result<Vec<State>> {
    let is_meant = |state: &State| {
        ["all", state.short, state.long]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    let states = Vec::from_iter(STATES.into_iter().filter(is_meant));
    if states.is_empty() {
        Err(outside(name, STATES.map(|state| state.short.to_owned())))
    } else {
        Ok(states)
    }
}

fn outside<const N: usize>(name: &str, subset: [String; N]) -> anyhow::Error {
    usage(format!(
        "`{name}` is outside the subset that Feira's `squeue` takes; it has {}",
        subset.join(", ")
    ))
}

fn state(state: JobState) -> State {
    let [pending, running, completed, failed, timeout, cancelled] = STATES;
    match state {
        JobState::Waiting | JobState::Queued => pending,
        JobState::Running => running,
        JobState::Completed => completed,
        JobState::Failed => failed,
        JobState::TimedOut => timeout,
        JobState::Cancelled => cancelled,
    }
}

/// One word of Slurm's own, since PSI/J looks it up.
fn reason(job: &Job) -> &'static str {
    match job.state {
        JobState::Waiting | JobState::Queued => "Resources",
        JobState::Failed if job.exit_code.is_some() => "NonZeroExitCode",
        JobState::Failed => "JobLaunchFailure",
        JobState::TimedOut => "TimeLimit",
        JobState::Running | JobState::Completed | JobState::Cancelled => "None",
    }
}
