//! From a command line and a script to a submission. `#FEIRA` lines go over an engine's lines, and the
//! command line over both.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, CommandFactory};
use feira_api::token::is_secret;
use feira_api::wire::{Status, Submission};
use feira_core::limits::Limits;
use feira_core::request::{Origin, Payload, Preference, Program, Request};
use feira_formats::script::{Dialect, GpuRequest, Sbatch, Script, Sizing};
use feira_formats::size;

use super::options::JobOptions;
use crate::failure::usage;
use crate::home::Home;
use crate::output;

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Wanted {
    #[command(flatten)]
    options: JobOptions,
    /// A script and its arguments, or after `--` a command. Feira's options go before either
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT | -- COMMAND")]
    words: Vec<String>,
}

/// A job that has not been sent. Its filesystem is absent unless an option named one.
pub struct Draft {
    pub submission: Submission,
    pub send: Vec<PathBuf>,
}

impl Wanted {
    /// Takes a last `--json` away from the script's arguments. True if there was one.
    pub fn take_json(&mut self) -> bool {
        self.words.len() > 1 && !self.is_command() && self.words.pop_if(|word| word == "--json").is_some()
    }

    fn is_command(&self) -> bool {
        std::env::args_os().rev().nth(self.words.len()).is_some_and(|word| word == "--")
    }

    pub fn draft(self) -> anyhow::Result<Draft> {
        let is_command = self.is_command();
        let Self { options, mut words } = self;
        if is_command {
            return of_command(options, words);
        }
        let name = words.remove(0);
        let bytes = read_script(Path::new(&name))?;
        of_script(options, parse_script(&name, &bytes)?, name, words)
    }
}

pub fn parse_script(name: &str, bytes: &[u8]) -> anyhow::Result<Script> {
    let script = Script::read(bytes).map_err(|error| usage(format!("{name}, {error}")))?;
    if script.text.trim().is_empty() {
        return Err(usage(format!("{name} is empty")));
    }
    script.remarks.iter().for_each(|remark| output::remark(format!("{name}, {remark}")));
    Ok(script)
}

pub fn of_script(
    options: JobOptions,
    script: Script,
    name: String,
    words: Vec<String>,
) -> anyhow::Result<Draft> {
    let parser = JobOptions::command();
    let is_ours = |word: &&String| {
        let long = word.split('=').next().and_then(|word| word.strip_prefix("--"));
        long.is_some() && parser.get_arguments().any(|option| option.get_long() == long)
    };
    if let Some(word) = words.iter().find(is_ours) {
        output::remark(format!("`{word}` comes after the script, so it goes to the script and not to Feira"));
    }
    let mut from_script = JobOptions::default();
    for directive in &script.feira {
        let at_line = |cause: String| usage(format!("{name}, {}", directive.error(cause)));
        from_script = read_options::<JobOptions>(&directive.words).map_err(at_line)?.over(from_script);
    }
    let program = Program::Script {
        name,
        text: script.text,
        args: words,
        sbatch: script.dialect == Some(Dialect::Slurm),
    };
    draft(options.over(from_script), script.sbatch.unwrap_or_default(), program, script.calls_srun)
}

pub fn of_command(options: JobOptions, words: Vec<String>) -> anyhow::Result<Draft> {
    let calls_srun = words[0] == "srun";
    draft(options, Sbatch::default(), Program::Command(words), calls_srun)
}

pub fn read_script(path: &Path) -> anyhow::Result<Vec<u8>> {
    let unreadable = |error: std::io::Error| match error.kind() {
        ErrorKind::NotFound => usage(format!(
            "there is no script `{0}`; to run a command, put `--` before it: `-- {0}`",
            path.display()
        )),
        _ => usage(format!("cannot read {}: {error}", path.display())),
    };
    let mut file = File::open(path).map_err(unreadable)?;
    let mut bytes = Vec::new();
    let mut most = Limits::default().script_bytes;
    (&mut file).take(most + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > most {
        // The broker's operator may have raised the limit.
        if let Some(login) = Home::find()?.login()? {
            most = login.client()?.get::<Status>("/status")?.limits.script_bytes;
        }
        file.take(most.saturating_sub(bytes.len() as u64 - 1)).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if bytes.len() as u64 > most {
        let hint = "send data with `--send`, and run a program with `--` before it";
        return Err(usage(format!(
            "{} is past the limit of {} for a script; {hint}",
            path.display(),
            size::in_words(most)
        )));
    }
    Ok(bytes)
}

/// Options that do not come from the command line. An error is one line.
pub fn read_options<T: clap::Parser>(words: &[String]) -> Result<T, String> {
    let parser = T::command().no_binary_name(true).disable_help_flag(true).args_override_self(true);
    let parsed = parser.try_get_matches_from(words).and_then(|found| T::from_arg_matches(&found));
    parsed.map_err(|error| {
        let said = error.to_string();
        let lines = said
            .lines()
            .filter_map(|line| line.strip_prefix("error: ").or(line.trim().strip_prefix("tip: ")));
        lines.collect::<Vec<_>>().join("; ")
    })
}

fn draft(options: JobOptions, sbatch: Sbatch, program: Program, calls_srun: bool) -> anyhow::Result<Draft> {
    let portable = options.anywhere || !options.send.is_empty() || !options.fetch.is_empty();
    feira_agent::globs(&options.fetch).map_err(usage)?;
    if portable && sbatch.dir.is_some() {
        return Err(usage(
            "a portable job runs in a fresh directory; remove the line that sets one, such as `#SBATCH --chdir`, or use `--dir SITE:PATH`",
        ));
    }
    let sizing = Sizing {
        ntasks: options.ntasks.or(sbatch.sizing.ntasks),
        cpus: options.cpus.or(sbatch.sizing.cpus),
        nodes: options.nodes.map(|nodes| nodes..=nodes).or(sbatch.sizing.nodes),
        memory: options.mem.map(Sizing::memory_per_node).or(sbatch.sizing.memory),
        gpus: options.gpus.map(GpuRequest::PerNode).or(sbatch.sizing.gpus),
        exclusive: options.exclusive || sbatch.sizing.exclusive,
        ..sbatch.sizing
    };
    let mut slurm_options = sbatch.passed_on.into_values().collect();
    let mut request = Request {
        name: options.name.or(sbatch.name).or_else(|| Some(program.name())),
        resources: sizing.shape(&mut slurm_options),
        time: options.time.or(sbatch.time),
        array: options.array.or(sbatch.array),
        sweep: None,
        needs: options.needs.into_iter().chain(calls_srun.then(|| "slurm".to_owned())).collect(),
        site: options.site,
        partition: options.partition.or(sbatch.partition),
        after: options.after,
        deadline: options.deadline,
        confidence: options.confidence,
        firm: options.firm,
        best_effort: options.best_effort,
        budget: options.budget,
        payer: options.payer,
        prefer: if options.prefer.as_deref() == Some("cost") { Preference::Cost } else { Preference::Time },
        no_retry: options.no_retry || sbatch.no_requeue,
        profile: options.profile,
        portable,
        input_bytes: 0,
        filesystem: options.filesystem,
        at: BTreeMap::new(),
        slurm_options,
    };
    options.dir.into_iter().for_each(|dir| request.at.entry(dir.site).or_default().dir = Some(dir.value));
    options
        .prelude
        .into_iter()
        .for_each(|file| request.at.entry(file.site).or_default().preludes.push(file.value));
    options
        .engine_arg
        .into_iter()
        .for_each(|word| request.at.entry(word.site).or_default().engine_args.push(word.value));

    let exported = sbatch.export.named.into_iter().filter_map(|(name, value)| {
        let value = value.or_else(|| std::env::var(&name).ok())?;
        Some((name, value))
    });
    let mut env: BTreeMap<_, _> = exported.chain(options.env).collect();
    let mut origin = None;
    if !portable {
        let here = std::env::current_dir().context("cannot find the current directory")?;
        let text = |dir: &Path| {
            dir.to_str().map(str::to_owned).ok_or_else(|| usage("the directory's name is not UTF-8"))
        };
        if sbatch.dir.is_some() {
            env.insert("SLURM_SUBMIT_DIR".into(), text(&here)?);
        }
        let dir = text(&sbatch.dir.map_or(here.clone(), |dir| here.join(dir)))?;
        origin = Some(Origin { dir, env: (!sbatch.export.only_named).then(own_environment) });
    }
    let payload = Payload {
        program,
        gpu_program: None,
        env,
        origin,
        inputs: None,
        fetch: options.fetch,
        log_files: sbatch.log_files,
    };
    Ok(Draft { submission: Submission { request, payload, key: options.key }, send: options.send })
}

fn own_environment() -> BTreeMap<String, String> {
    let texts =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    texts.filter(|(name, value)| !is_secret(name, value)).collect()
}
