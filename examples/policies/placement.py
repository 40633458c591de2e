#!/usr/bin/env python3
"""A grid strategy: the site with the least work outstanding for each CPU.

feira lab grid --site A.swf B.swf --strategy 'exec:python3 placement.py'
"""

import json
import sys
from typing import Any


def load(site: dict[str, Any], now: int) -> float:
    waiting = sum(job["cpus"] * job["limit_s"] for job in site["waiting"])
    running = sum(job["cpus"] * (job["expected_end_s"] - now) for job in site["running"])
    return float((waiting + running) / site["cpus"])


for line in sys.stdin:
    question = json.loads(line)
    job, sites = question["job"], question["sites"]
    _, best = min((load(site, job["submit_s"]), place) for place, site in enumerate(sites) if site["cpus"] >= job["cpus"])
    starts_at_once = not sites[best]["waiting"] and sites[best]["free"] >= job["cpus"]
    print(json.dumps({"site": best, "promise": starts_at_once}), flush=True)
