//! What a job's text shows of its dealings with Slurm, beyond its options.

/// Words by which a line acts on a job at Slurm.
const ACTS: [&str; 4] = ["requeue", "scancel", "scontrol update", "--dependency"];
const OWN_ID: [&str; 2] = ["SLURM_JOB_ID", "SLURM_JOBID"];

/// Whether it acts on its job, or names something by its id. Tasks that share one job would then
/// get in each other's way.
pub fn needs_a_job_of_its_own(text: &str) -> bool {
    let only_prints =
        |line: &str| line.starts_with("echo ") && !line.contains(['>', '|', ';', '&']);
    commands(text)
        .any(|line| mentions(line, &ACTS) || mentions(line, &OWN_ID) && !only_prints(line))
}

/// A line that may hand `SLURM_ARRAY_JOB_ID` to Slurm. That is Feira's id, so Slurm would act on
/// another job or on none.
pub fn line_that_acts_on_the_array(text: &str) -> Option<&str> {
    let reads_the_id = commands(text).any(|line| line.contains("SLURM_ARRAY_JOB_ID"));
    commands(text).find(|line| {
        reads_the_id && mentions(line, &ACTS) && !mentions(line, &OWN_ID) && calls_slurm(line)
    })
}

fn commands(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
}

fn calls_slurm(line: &str) -> bool {
    mentions(line, &["scontrol", "scancel", "sbatch"])
}

fn mentions(line: &str, words: &[&str]) -> bool {
    words.iter().any(|word| line.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_needs_its_own_job_if_it_acts_on_it_or_names_a_file_by_it() {
        for text in [
            "scancel $ME",
            "echo 1 > out.$SLURM_JOB_ID",
            "mkdir /scratch/${SLURM_JOBID}",
        ] {
            assert!(needs_a_job_of_its_own(text), "{text}");
        }
        assert!(!needs_a_job_of_its_own(
            "# scancel it\necho job $SLURM_JOB_ID\nsrun ./work"
        ));
    }

    #[test]
    fn arrays_id_may_name_a_file_but_no_job_at_slurm() {
        let start = "me=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID; mkdir $me\n";
        let found = |line| line_that_acts_on_the_array(&format!("{start}{line}")).is_some();
        assert!(found("scontrol requeue $me"));
        assert!(!found("scontrol requeue $SLURM_JOB_ID") && !found("echo requeued"));
    }
}
