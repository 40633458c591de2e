//! Job scripts: their text, and the `#SBATCH` and `#FEIRA` lines at their head.

mod options;
mod sbatch;
mod sizing;

pub use sbatch::{Export, Sbatch};
pub use sizing::{GpuRequest, Sizing};

/// A script as a job carries it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    /// With Unix line ends and no byte order mark.
    pub text: String,
    /// Absent if it has no `#SBATCH` line.
    pub sbatch: Option<Sbatch>,
    pub feira: Vec<Directive>,
    /// Whether it can run only under Slurm.
    pub calls_srun: bool,
    /// Lines that look like directives and are none.
    pub remarks: Vec<LineError>,
}

/// One `#SBATCH` or `#FEIRA` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    /// Counted from 1.
    pub number: usize,
    pub line: String,
    /// What follows the marker.
    pub words: Vec<String>,
}

/// What is wrong with a line of a script.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {number}: {cause}\n    {line}")]
pub struct LineError {
    pub number: usize,
    pub line: String,
    pub cause: String,
}

/// The most ignored lines that are pointed out.
const MOST_REMARKS: usize = 5;

impl Script {
    /// As in Slurm, directives count only above the first command.
    pub fn read(bytes: &[u8]) -> Result<Self, LineError> {
        let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n");
        let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
        let mut script = Self::default();
        let mut in_head = true;
        for (number, line) in (1..).zip(text.lines()) {
            let fault = |cause: &str| LineError::new(number, line, cause);
            let start = line.trim_start();
            if line.contains('\0') {
                return Err(LineError::new(
                    number,
                    "",
                    "this is no text; to run a program, put `--` before it",
                ));
            }
            if damaged && !start.starts_with('#') && line.contains(char::REPLACEMENT_CHARACTER) {
                return Err(fault("this is not UTF-8; save the script as UTF-8"));
            }
            in_head &= start.is_empty() || start.starts_with('#');
            script.calls_srun |=
                start.split_whitespace().find(|word| !["time", "exec"].contains(word)) == Some("srun");

            let (marker, rest) = start.split_once(char::is_whitespace).unwrap_or((start, ""));
            let for_slurm = marker.eq_ignore_ascii_case("#SBATCH");
            if !for_slurm && !marker.eq_ignore_ascii_case("#FEIRA") {
                continue;
            }
            let ignored = match in_head {
                false => Some("ignored, since it comes after the first command"),
                true if for_slurm && !line.starts_with("#SBATCH") => {
                    Some("ignored, as by Slurm: `#SBATCH` must start the line, in capitals")
                }
                true => None,
            };
            if let Some(cause) = ignored {
                script.remarks.extend((script.remarks.len() < MOST_REMARKS).then(|| fault(cause)));
                continue;
            }
            let words =
                shlex::split(&rest.replace('\u{a0}', " ")).ok_or_else(|| fault("a quote is not closed"))?;
            if words.iter().any(|word| word.trim_start_matches('-').starts_with(['–', '—', '−'])) {
                return Err(fault("an option starts with a typographic dash; retype it with hyphens"));
            }
            let directive = Directive { number, line: line.to_owned(), words };
            match for_slurm {
                true => script.sbatch.get_or_insert_default().read(&directive)?,
                false => script.feira.push(directive),
            }
        }
        // A script that looks for `srun` knows how to do without.
        script.calls_srun &= !["-v srun", "which srun", "type srun"].iter().any(|probe| text.contains(probe));
        script.text = if text.trim_start().starts_with("#!") { text.trim_start().to_owned() } else { text };
        Ok(script)
    }
}

impl Directive {
    pub fn error(&self, cause: impl AsRef<str>) -> LineError {
        LineError::new(self.number, &self.line, cause.as_ref())
    }
}

impl LineError {
    fn new(number: usize, line: &str, cause: &str) -> Self {
        Self {
            number,
            line: line.trim().chars().take(200).collect(),
            cause: cause.chars().take(400).collect(),
        }
    }
}

#[cfg(test)]
mod tests;
