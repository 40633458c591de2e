#!/usr/bin/env python3
"""A task-graph algorithm: each task in turn goes to the machine on which it would end first.

feira lab dag GRAPH --speeds 1,1,2 --algorithm 'exec:python3 graph.py'
"""

import json
import sys

problem = json.loads(sys.stdin.readline())
free = [0.0] * problem["machines"]
placed: dict[int, tuple[float, int]] = {}  # each task's end and machine


def end_on(task: int, machine: int) -> float:
    start = free[machine]
    for parent in problem["tasks"][task]["parents"]:
        end, source = placed[parent["task"]]
        link = problem["links"][source][machine]
        start = max(start, end + link["latency_s"] + parent["size"] * link["per_byte_s"])
    return float(start + problem["tasks"][task]["costs_s"][machine])


for task in problem["order"]:
    end, machine = placed[task] = min((end_on(task, machine), machine) for machine in range(len(free)))
    free[machine] = end

print(json.dumps({"steps": [{"task": task, "machine": machine} for task, (_, machine) in placed.items()]}), flush=True)
