//! What `qacct -j` prints: for each run a rule, and then a name and a value on each line.

use std::collections::BTreeMap;

use jiff::civil::DateTime;

use super::{Run, names_a_part};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::history::{ReadError, Sink, Summary, unix_time, weighing};
use crate::input::Input;
use crate::size;
use crate::times::Calendar;

const NAMES: [&str; 15] = [
    "qname",
    "owner",
    "jobname",
    "jobnumber",
    "taskid",
    "pe_taskid",
    "qsub_time",
    "start_time",
    "end_time",
    "slots",
    "failed",
    "exit_status",
    "ru_maxrss",
    "cpu",
    "category",
];
/// The times of Sun's, Univa's and Open Cluster Scheduler's `qacct`.
const TIME_FORMS: [&str; 3] = [
    "%a %b %e %H:%M:%S %Y",
    "%m/%d/%Y %H:%M:%S%.f",
    "%Y-%m-%d %H:%M:%S%.f",
];

#[derive(Default)]
struct Block {
    first_line: u64,
    values: BTreeMap<&'static str, String>,
}

pub fn is_telling(line: &str) -> bool {
    line.strip_prefix("jobnumber ")
        .is_some_and(|number| number.trim().parse::<u64>().is_ok())
}

pub fn read(input: &mut Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let mut block = Block::default();
    while let Some((number, line)) = input.line()? {
        if line.starts_with("====") {
            std::mem::take(&mut block).put(sink)?;
        } else if let Some((name, value)) = line.split_once(' ')
            && let Some(name) = NAMES.into_iter().find(|known| *known == name)
        {
            if block.values.is_empty() {
                block.first_line = number;
            }
            block.values.insert(name, value.trim().to_owned());
        }
    }
    block.put(sink)
}

impl Block {
    fn put(self, sink: &mut Sink<'_>) -> Result<(), ReadError> {
        if self.values.is_empty() || names_a_part(self.text("pe_taskid")) {
            return Ok(());
        }
        let run = self.run(&sink.options.calendar(), &mut sink.summary);
        sink.put(("line", self.first_line), run.map(|run| run.record()))
    }

    fn text(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    /// The number with which a value begins, as in `137 (Killed)` and `0.5s`.
    fn number(&self, name: &str) -> Result<f64, Flaw> {
        let word = self.text(name).split(' ').next().unwrap_or_default();
        let flaw = || Cause::Number.flaw(format!("{name} {} is no number", quoted(word)));
        word.trim_end_matches('s').parse().map_err(|_| flaw())
    }

    fn run(&self, calendar: &Calendar, summary: &mut Summary) -> Result<Run, Flaw> {
        let time = |name| match self.text(name) {
            "-/-" => Ok(None),
            text => TIME_FORMS
                .iter()
                .find_map(|form| calendar.moment(DateTime::strptime(form, text).ok()?).ok())
                .map(Some)
                .ok_or_else(|| Cause::Time.flaw(format!("{name} {} is no time", quoted(text)))),
        };
        let moments = [time("qsub_time")?, time("start_time")?, time("end_time")?];
        Ok(Run {
            job: self.number("jobnumber")? as u64,
            task: self.text("taskid").parse().unwrap_or(0),
            user: self.text("owner").to_owned(),
            queue: self.text("qname").to_owned(),
            name: self.text("jobname").to_owned(),
            times: weighing::times(moments, None, summary)
                .map(|time| time.and_then(|time| unix_time(time.secs()))),
            slots: self.number("slots")? as u32,
            category: self.text("category").to_owned(),
            is_a_part: false,
            failed: self.number("failed")? as u32,
            exit_status: self.number("exit_status")? as i64,
            // The number counts kilobytes, although `qacct` writes it as if it were bytes.
            peak_kb: size::bytes(self.text("ru_maxrss")).unwrap_or(0) as f64,
            cpu_s: self.number("cpu").unwrap_or(0.0),
        })
    }
}
