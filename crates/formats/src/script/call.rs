//! A call of `sbatch`, as far as Feira stands in for it.

use super::sbatch::split;
use super::{Dialect, Script};

/// The options that the shim takes, on its command line and in `#SBATCH` lines.
const SUBSET: &str = "account chdir comment constraint cpus-per-task error exclusive export gpus gpus-per-node \
    gpus-per-task gres job-name mail-type mail-user mem mem-per-cpu mem-per-gpu no-requeue nodes ntasks \
    ntasks-per-node open-mode output parsable partition qos requeue reservation signal time";
/// Nextflow asks for this warning before every time limit, and does as well without it.
const NEXTFLOWS_SIGNAL: &str = "--signal=B:USR2@30";

/// The command line of `sbatch`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SbatchCall {
    /// Each as `--name` or `--name=value`.
    options: Vec<String>,
    /// The script's path. Absent if it comes on standard input.
    pub script: Option<String>,
    pub args: Vec<String>,
}

impl SbatchCall {
    pub fn read(words: &[String]) -> Result<Self, String> {
        let mut words = words.iter().peekable();
        let mut options = Vec::new();
        while let Some(word) = words.next_if(|word| word.starts_with('-')) {
            let (known, name, attached) = split(word)?;
            check(name)?;
            let needs_value = known.is_some_and(|known| known.needs_value);
            let value = attached.or_else(|| words.next_if(|_| needs_value).map(String::as_str));
            options.push(
                value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}")),
            );
        }
        Ok(Self {
            options,
            script: words.next().cloned(),
            args: words.cloned().collect(),
        })
    }

    /// Whether the id is to be printed alone.
    pub fn is_parsable(&self) -> bool {
        self.options.iter().any(|option| option == "--parsable")
    }

    /// Lays the options over the script's, and fits the script to run with Feira's ids at any site.
    pub fn apply(&self, script: &mut Script) -> Result<(), String> {
        (script.dialect, script.qsub) = (Some(Dialect::Slurm), None);
        let sbatch = script.sbatch.get_or_insert_default();
        sbatch.read_command_line(&self.options)?;
        if sbatch
            .remove("signal")
            .is_some_and(|signal| format!("--signal={signal}") != NEXTFLOWS_SIGNAL)
        {
            return Err(format!(
                "Feira's `sbatch` sends no `--signal`; it only lets `{NEXTFLOWS_SIGNAL}` pass"
            ));
        }
        let array = sbatch.array.as_ref().map(|_| "array");
        sbatch.unmodelled().chain(array).try_for_each(check)?;
        if script.text.contains("\nPSIJ_NODEFILE=") {
            script.text = fit_psij(&script.text);
        }
        Ok(())
    }
}

fn check(name: &str) -> Result<(), String> {
    let is_known = SUBSET.split_whitespace().any(|known| known == name);
    is_known.then_some(()).ok_or_else(|| {
        format!("`--{name}` is outside the subset that Feira's `sbatch` takes; use `feira submit`")
    })
}

/// PSI/J looks for a job's exit code in a file named by the id that `sbatch` printed, while under
/// Slurm `SLURM_JOB_ID` must stay Slurm's own. It also asks `scontrol` for the nodes, which only
/// Slurm has.
fn fit_psij(text: &str) -> String {
    let hosts = r#"if [ -n "$SLURMD_NODENAME" ]; then scontrol show hostnames; else uname -n; fi"#;
    text.replace("/$SLURM_JOB_ID.", "/$FEIRA_JOB_ID.")
        .replace("scontrol show hostnames", hosts)
}
