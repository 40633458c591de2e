//! `sbatch` and `scancel`.

use std::path::Path;

use clap::Parser;
use feira_core::JobId;
use feira_formats::script::SbatchCall;

use crate::failure::{Exit, usage};
use crate::jobs::draft::{of_script, parse_script, read_script};
use crate::output;

#[derive(Parser)]
struct Scancel {
    #[arg(short = 'Q', long)]
    quiet: bool,
    #[arg(value_name = "ID", value_delimiter = ',')]
    ids: Vec<JobId>,
}

pub fn sbatch(words: &[String]) -> anyhow::Result<Exit> {
    let call = SbatchCall::read(words).map_err(usage)?;
    let name = call.script.clone().unwrap_or_else(|| "/dev/stdin".into());
    let mut script = parse_script(&name, &read_script(Path::new(&name))?)?;
    call.apply(&mut script).map_err(usage)?;
    let id = super::send(of_script(
        super::options_of_the_environment()?,
        script,
        name,
        call.args.clone(),
    )?)?;
    super::print(if call.is_parsable() {
        id.to_string()
    } else {
        format!("Submitted batch job {id}")
    })
}

pub fn scancel(words: &[String]) -> anyhow::Result<Exit> {
    let Scancel { quiet, ids } = super::arguments("scancel", words)?;
    if ids.is_empty() {
        return Err(usage("scancel: name the ids of the jobs"));
    }
    let unknown = super::cancel(&ids)?;
    unknown.iter().filter(|_| !quiet).for_each(output::remark);
    Ok(Exit::done_if(quiet || unknown.is_empty()))
}
