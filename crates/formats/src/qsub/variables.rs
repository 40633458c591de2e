//! What a script written for PBS or Grid Engine expects around it.

use feira_core::model::order::Order;

use crate::script::Dialect;

/// One task of such a script.
pub struct Task<'a> {
    pub dialect: Dialect,
    pub order: &'a Order,
    pub index: Option<u64>,
    pub submit_dir: &'a str,
}

impl Task<'_> {
    /// The variables that the engine would set for the user's job, and sets otherwise for Feira's
    /// runner.
    pub fn job_variables(&self) -> Vec<(&'static str, String)> {
        let Self {
            order,
            index,
            submit_dir,
            ..
        } = *self;
        if self.dialect == Dialect::Pbs {
            let mut variables = vec![
                ("PBS_O_WORKDIR", submit_dir.to_owned()),
                ("PBS_JOBNAME", order.name.clone()),
                ("PBS_NP", order.resources.total_cpus().to_string()),
                ("PBS_NUM_PPN", self.cpus_on_a_machine().to_string()),
            ];
            variables.extend(index.into_iter().flat_map(|index| {
                let whole = format!("{}[]", order.job);
                [
                    ("PBS_ARRAY_INDEX", index.to_string()),
                    ("PBS_ARRAYID", index.to_string()),
                    ("PBS_ARRAY_ID", whole),
                ]
            }));
            return variables;
        }
        let array = order.array.as_ref();
        let defined =
            |number: Option<u64>| number.map_or("undefined".into(), |number| number.to_string());
        vec![
            ("SGE_O_WORKDIR", submit_dir.to_owned()),
            ("JOB_NAME", order.name.clone()),
            ("SGE_TASK_ID", defined(index)),
            (
                "SGE_TASK_FIRST",
                defined(array.and_then(|array| array.index(0))),
            ),
            (
                "SGE_TASK_LAST",
                defined(
                    array.and_then(|array| array.index(array.count().saturating_sub(1) as u32)),
                ),
            ),
            (
                "SGE_TASK_STEPSIZE",
                defined(array.and_then(|array| Some(array.ranges.first()?.step.into()))),
            ),
        ]
    }

    /// The variables for a site that has another engine. `hosts_file` holds [`Self::hosts`].
    pub fn site_variables(&self, hosts: usize, hosts_file: &str) -> Vec<(&'static str, String)> {
        let (order, shape) = (self.order, &self.order.resources);
        if self.dialect == Dialect::Pbs {
            let index = self
                .index
                .map(|index| format!("[{index}]"))
                .unwrap_or_default();
            return vec![
                ("PBS_JOBID", format!("{}{index}", order.job)),
                ("PBS_QUEUE", order.partition.clone()),
                ("PBS_ENVIRONMENT", "PBS_BATCH".into()),
                ("PBS_NODEFILE", hosts_file.to_owned()),
                ("NCPUS", self.cpus_on_a_machine().to_string()),
                ("OMP_NUM_THREADS", shape.cpus_per_task().to_string()),
            ];
        }
        vec![
            ("JOB_ID", order.job.to_string()),
            ("QUEUE", order.partition.clone()),
            ("ENVIRONMENT", "BATCH".into()),
            ("PE_HOSTFILE", hosts_file.to_owned()),
            ("NSLOTS", shape.total_cpus().to_string()),
            ("NHOSTS", hosts.to_string()),
        ]
    }

    /// The file that lists the job's machines, over which its ranks are taken to be spread evenly.
    pub fn hosts(&self, names: &[String]) -> String {
        let (shape, count) = (&self.order.resources, names.len() as u32);
        let lines = (0..).zip(names).map(|(position, name)| {
            let ranks = shape.tasks() / count + u32::from(position < shape.tasks() % count);
            match self.dialect {
                Dialect::Pbs => format!("{name}\n").repeat(ranks as usize),
                _ => format!(
                    "{name} {} all.q@{name} UNDEFINED\n",
                    u64::from(ranks) * u64::from(shape.cpus_per_task())
                ),
            }
        });
        lines.collect()
    }

    /// The pattern of the name that a log file has in a directory. `stream` is `o` or `e`.
    pub fn log_name(&self, stream: char) -> String {
        format!(
            "%x.{stream}%A{}",
            if self.index.is_some() { ".%a" } else { "" }
        )
    }

    fn cpus_on_a_machine(&self) -> u64 {
        let shape = &self.order.resources;
        shape.total_cpus() / u64::from(shape.nodes.unwrap_or(shape.tasks()).max(1))
    }
}
