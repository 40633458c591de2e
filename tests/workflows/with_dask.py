"""Computes on one worker that dask-jobqueue submits, and prints the result and the worker's job."""

import os

from dask_jobqueue import SLURMCluster
from distributed import Client

ON_LOOPBACK = [
    "--host",
    "127.0.0.1",
    "--dashboard-address",
    "127.0.0.1:0",
    "--no-dashboard",
]

with (
    SLURMCluster(
        cores=1,
        memory="500MB",
        walltime="00:05:00",
        nanny=False,
        log_directory="logs",
        worker_extra_args=ON_LOOPBACK,
        scheduler_options={
            "host": "127.0.0.1",
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(jobs=1)
    client.wait_for_workers(1, timeout=120)
    print(
        client.submit(sum, range(101)).result(),
        client.submit(os.getenv, "FEIRA_JOB_ID").result(),
    )
