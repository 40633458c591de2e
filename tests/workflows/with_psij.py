"""Has PSI/J run a job that succeeds, one that fails and one that it cancels, and prints how each ended."""

from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

PATIENCE = timedelta(minutes=2)

config = SlurmExecutorConfig(work_directory=Path("psij").absolute())
config.initial_queue_polling_delay = config.queue_polling_interval = 0.3
executor = JobExecutor.get_instance("slurm", config=config)
jobs = [
    Job(
        JobSpec(
            name="with psij",
            executable="/bin/sh",
            arguments=["-c", line],
            directory=Path.cwd(),
            resources=ResourceSpecV1(process_count=1),
            attributes=JobAttributes(duration=timedelta(minutes=3)),
        )
    )
    for line in ['wc -l < "$PSIJ_NODEFILE" > nodes', "exit 7", "exec sleep 170"]
]
for job in jobs:
    executor.submit(job)
jobs[2].wait(PATIENCE, [JobState.ACTIVE])
jobs[2].cancel()
for job in jobs:
    status = job.wait(PATIENCE)
    print(status.state, status.exit_code)
