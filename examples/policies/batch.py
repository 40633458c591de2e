#!/usr/bin/env python3
"""A batch policy: EASY backfilling.

feira lab replay TRACE --policy 'exec:python3 batch.py'
"""

import json
import sys
from typing import Any

waiting: dict[int, dict[str, int]] = {}  # by id, in the order of arrival
running: dict[int, tuple[int, int]] = {}  # the expected end and the CPUs


def reserve(cpus: int, free: int) -> tuple[int, int]:
    """When so many CPUs will be free, and how many will then be left over."""
    start = 0
    for end, held in sorted(running.values()):
        if free >= cpus and end > start:
            break
        start, free = end, free + held
    return start, free - cpus


def schedule(news: dict[str, Any]) -> list[int]:
    for job in news["ended"]:
        del running[job["id"]]
    for job in news["extended"]:
        running[job["id"]] = (job["expected_end_s"], job["cpus"])
    for withdrawn in news["withdrawn"]:
        del waiting[withdrawn]
    waiting.update((job["id"], job) for job in news["submitted"])

    free, started = news["free"], []
    reserved_at, spare = None, 0
    for job in list(waiting.values()):
        end = news["now_s"] + job["estimate_s"]
        if job["cpus"] > free:
            if reserved_at is None:
                reserved_at, spare = reserve(job["cpus"], free)
            continue
        if reserved_at is not None and end > reserved_at:
            if job["cpus"] > spare:
                continue
            spare -= job["cpus"]
        free -= job["cpus"]
        running[job["id"]] = (end, job["cpus"])
        started.append(waiting.pop(job["id"])["id"])
    return started


for line in sys.stdin:
    print(json.dumps({"start": schedule(json.loads(line))}), flush=True)
