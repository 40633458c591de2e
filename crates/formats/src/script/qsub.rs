//! What `#PBS` and `#$` lines share: options of one dash, output files, variables and the way to
//! refuse.

use feira_core::Span;
use feira_core::model::request::LogFiles;

use super::{Dialect, Directive, LineError, Sbatch};
use crate::{Malformed, duration, size};

/// What the lines of either engine ask for, in Slurm's terms.
#[derive(Default)]
pub(super) struct Asked {
    pub sbatch: Sbatch,
    /// The shell, from `-S`.
    pub shell: Option<String>,
    /// Whether standard error goes with standard output.
    pub joined: bool,
    pub remarks: Vec<LineError>,
}

/// The options of one engine's `qsub`.
pub(super) trait Options: Default {
    /// How many values an option takes.
    fn values_of(option: &str) -> usize;

    /// Takes one option, and says whether it is known.
    fn take(&mut self, option: &str, values: &[&str], asked: &mut Asked)
    -> Result<bool, Malformed>;

    /// Fills in what depends on several lines.
    fn finish(self, asked: &mut Asked);
}

pub(super) fn read<O: Options>(
    dialect: Dialect,
    directives: &[Directive],
) -> Result<Asked, LineError> {
    let (mut asked, mut options) = (Asked::default(), O::default());
    for directive in directives {
        let mut words = directive.words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                return Err(directive.error(format!(
                    "`{word}` is not an option; write a value with no spaces"
                )));
            }
            // PBS lets a value follow its letter at once.
            let split = word
                .split_at_checked(2)
                .filter(|_| dialect == Dialect::Pbs && !word.starts_with("--"));
            let (option, attached) = split.unwrap_or((word, ""));
            let mut values = Vec::from_iter(Some(attached).filter(|value| !value.is_empty()));
            while values.len() < O::values_of(option) {
                let value = words.next_if(|next| option == "-p" || !next.starts_with('-'));
                values.push(
                    value.ok_or_else(|| directive.error(format!("`{option}` needs a value")))?,
                );
            }
            let known = match asked.take(
                option,
                values.first().copied().unwrap_or_default(),
                directive,
            ) {
                Ok(false) => options.take(option, &values, &mut asked),
                taken => taken,
            };
            if !known.map_err(|cause| directive.error(format!("`{option}`: {cause}")))? {
                values.extend(std::iter::from_fn(|| {
                    words.next_if(|next| !next.starts_with('-'))
                }));
                return Err(
                    directive.error(unmodelled([&[option], &values[..]].concat().join(" ")).0)
                );
            }
        }
    }
    options.finish(&mut asked);
    let LogFiles { output, error, .. } = &mut asked.sbatch.log_files;
    match (asked.joined, &output, &error) {
        (true, ..) => *output = output.take().or(error.take()),
        // Standard error has a file of its own, in the job's directory.
        (false, Some(_), None) => *error = Some("./".into()),
        _ => {}
    }
    error.take_if(|_| asked.joined);
    Ok(asked)
}

impl Asked {
    /// The options that mean the same to both engines.
    fn take(
        &mut self,
        option: &str,
        value: &str,
        directive: &Directive,
    ) -> Result<bool, Malformed> {
        let sbatch = &mut self.sbatch;
        match option {
            "-N" => sbatch.name = Some(value.to_owned()),
            "-q" if value.contains(['@', ',', '*']) => return Err(unmodelled(format!("-q {value}"))),
            "-q" => sbatch.partition = Some(value.to_owned()),
            "-o" => sbatch.log_files.output = Some(pattern(value)),
            "-e" => sbatch.log_files.error = Some(pattern(value)),
            "-r" => sbatch.no_requeue = !yes(value)?,
            "-S" => self.shell = value.split(['@', ',']).next().map(str::to_owned),
            "-v" => {
                sbatch.export.named.extend(value.split(',').filter(|item| !item.is_empty()).map(|item| {
                    item.split_once('=')
                        .map_or((item.into(), None), |(name, value)| (name.into(), Some(value.into())))
                }))
            }
            "-A" | "-P" => self.remarks.push(directive.error(format!(
                "`{option}` is ignored; to charge it at a site, use `--engine-arg 'SITE:{option} {value}'`"
            ))),
            "-V" | "-m" | "-M" | "-p" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn set_dir(&mut self, dir: &str) -> Result<(), Malformed> {
        if dir.starts_with('~') || dir.contains('$') {
            return Err("write the directory out, or use `--dir SITE:PATH`".into());
        }
        self.sbatch.dir = Some(dir.to_owned());
        Ok(())
    }
}

pub(super) fn unmodelled(option: String) -> Malformed {
    let option: String = option.chars().take(80).collect();
    Malformed(format!(
        "Feira cannot ask every site for `{option}`; remove it, and pass it to one with `--engine-arg 'SITE:{option}'`"
    ))
}

pub(super) fn yes(value: &str) -> Result<bool, Malformed> {
    match value.to_lowercase().as_str() {
        "y" | "yes" | "true" | "1" => Ok(true),
        "n" | "no" | "false" | "0" => Ok(false),
        _ => Err("it is `y` or `n`".into()),
    }
}

/// Unlike Slurm's, a bare number is seconds. An empty part is zero.
pub(super) fn time_limit(text: &str) -> Result<Span, Malformed> {
    let clock = Vec::from_iter(
        text.split(':')
            .map(|part| if part.is_empty() { "0" } else { part }),
    )
    .join(":");
    let limit = duration::seconds_or_clock(&clock).filter(|limit| *limit > Span::ZERO);
    limit.ok_or_else(|| "write a time limit above zero, as H:M:S or in seconds".into())
}

/// Unlike Slurm's, a bare number is bytes.
pub(super) fn memory_mb(text: &str) -> Result<u64, Malformed> {
    Ok(size::bytes(text)?.div_ceil(1 << 20).max(1))
}

/// A path with Slurm's `%` patterns in place of either engine's, and with no host before it.
fn pattern(path: &str) -> String {
    let path = path
        .split_once(':')
        .filter(|(host, _)| !host.contains('/'))
        .map_or(path, |(_, path)| path);
    let variables = [
        ("JOB_ID", "%A"),
        ("JOB_NAME", "%x"),
        ("TASK_ID", "%a"),
        ("HOSTNAME", "%N"),
        ("USER", "%u"),
        ("HOME", "~"),
        ("PBS_JOBID", "%j"),
        ("PBS_JOBNAME", "%x"),
        ("PBS_O_WORKDIR", "."),
    ];
    let start = path.replace('%', "%%").replace("^array_index^", "%a");
    variables.iter().fold(start, |path, (name, pattern)| {
        path.replace(&format!("${{{name}}}"), pattern)
            .replace(&format!("${name}"), pattern)
    })
}
