//! What a job written for Slurm expects around it: variables, and the names of its log files.

use feira_core::order::Order;

/// These choose the cluster or the account, and say nothing of an enclosing job.
const KEPT: [&str; 10] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
    "SLURM_MPI_TYPE",
    "SLURM_ACCOUNT",
    "SBATCH_ACCOUNT",
    "SBATCH_QOS",
    "SLURM_ROOT",
    "SLURM_HOME",
];
const SIZES: [&str; 8] = [
    "SLURM_JOB_ID",
    "SLURM_NTASKS",
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "SLURM_NNODES",
    "SLURM_JOB_NUM_NODES",
    "SLURM_MEM_PER_NODE",
    "SLURM_MEM_PER_CPU",
];

/// Whether a variable may come from an enclosing job, or would change what Slurm's programs do.
pub fn is_inherited(name: &str) -> bool {
    let starts = ["SLURM_", "SLURMD_", "SBATCH_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_"];
    starts.iter().any(|start| name.starts_with(start)) && !KEPT.contains(&name)
}

/// Whether a variable tells a job its own size and nothing of the site.
pub fn tells_size(name: &str) -> bool {
    SIZES.contains(&name)
}

/// Those that Slurm would set for the user's job, and sets otherwise for Feira's runner.
pub fn job_variables(order: &Order, dir: &str) -> Vec<(&'static str, String)> {
    let mut variables = vec![("SLURM_SUBMIT_DIR", dir.to_owned()), ("SLURM_JOB_NAME", order.name.clone())];
    if let Some(array) = &order.array {
        let index = |place: u64| array.index(place as u32).unwrap_or(0).to_string();
        variables.extend([
            ("SLURM_ARRAY_JOB_ID", order.job.to_string()),
            ("SLURM_ARRAY_TASK_COUNT", array.count().to_string()),
            ("SLURM_ARRAY_TASK_MIN", index(0)),
            ("SLURM_ARRAY_TASK_MAX", index(array.count().saturating_sub(1))),
            ("SLURM_ARRAY_TASK_STEP", array.ranges.first().map_or(1, |range| range.step).to_string()),
        ]);
    }
    variables
}

/// For a site that has one machine and no Slurm to set them.
pub fn size_variables(order: &Order) -> Vec<(&'static str, String)> {
    let shape = &order.resources;
    let sizes = [order.job.0, shape.ntasks.into(), shape.cpus.into(), shape.total_cpus(), 1, 1];
    SIZES.into_iter().zip(sizes.map(|size| size.to_string())).collect()
}

/// What the `%` patterns in `--output` stand for.
pub struct LogName<'a> {
    pub job: u64,
    pub index: Option<u64>,
    pub name: &'a str,
    pub user: &'a str,
    pub host: &'a str,
}

impl LogName<'_> {
    /// `%j` is Feira's id, and in an array `ID_INDEX`, since each task has its own id in Slurm.
    pub fn fill(&self, pattern: &str) -> String {
        let mut filled = String::new();
        let mut rest = pattern;
        while let Some((before, after)) = rest.split_once('%') {
            let (digits, after) =
                after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
            let width = digits.parse().unwrap_or(0usize).min(10);
            let mut letters = after.chars();
            filled += before;
            filled += &match (letters.next(), self.index) {
                (Some('j' | 'J'), Some(index)) => format!("{:0width$}_{index}", self.job),
                (Some('j' | 'J' | 'A'), _) => format!("{:0width$}", self.job),
                (Some('a'), index) => format!("{:0width$}", index.unwrap_or(0)),
                (Some('n' | 't'), _) => format!("{:0width$}", 0),
                (Some('x'), _) => self.name.replace('/', "_"),
                (Some('u'), _) => self.user.to_owned(),
                (Some('N'), _) => self.host.to_owned(),
                (Some('s'), _) => "batch".to_owned(),
                (Some('%'), _) => "%".to_owned(),
                (other, _) => format!("%{digits}{}", String::from_iter(other)),
            };
            rest = letters.as_str();
        }
        filled + rest
    }
}
