//! A cluster of `testbed/slurm`.

use super::{Engine, suite};
use crate::slurm::{Cluster, Testbed};

pub fn engine(cluster: &Cluster) -> Engine {
    Engine {
        driver: "slurm",
        env: vec![("SLURM_CONF", cluster.conf())],
        listers: &["squeue", "scontrol", "sacct", "sacctmgr"],
        calls_per_poll: 6,
        changers: &["sbatch", "scancel"],
        filling: "--nodes 2 --exclusive",
        queue: Some("squeue -h"),
        ..Engine::default()
    }
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn passes_the_suite() {
    let bed = Testbed::take();
    suite::check(&engine(&bed.beta));
}
