"""The CPU time of a run, and the memory, with 1,000 tenants on one context against one tenant."""

import gc
import itertools
import logging
import time

import psutil
from overhead import build_agent, build_five_hooks, build_input, measure_interleaved

from aiceberg_hooks import AicebergContext, action_gate

TENANT_COUNT = 1000


def build_policy(tenant):
    return {"phrases": [f"project {tenant}"], "patterns": {"ticket": rf"{tenant}-\d{{6}}"}}


def build_case(tenant_count):
    """Return a function that makes one run, for each of the tenants in turn."""
    ctx = AicebergContext(policy=build_policy)
    gate = action_gate(ctx, read_only=["look_up"], allow=lambda tenant: [f"*@{tenant}.example"])
    agent = build_agent([*build_five_hooks(ctx), gate])
    tenants = itertools.cycle([f"t{index}" for index in range(tenant_count)])
    return lambda: agent.invoke(build_input(), context=next(tenants))


def measure_memory_growth(case, run_count):
    """Return the megabytes by which `run_count` runs grow the process."""
    gc.collect()
    before = psutil.Process().memory_info().rss
    for _ in range(run_count):
        case()
    gc.collect()
    return (psutil.Process().memory_info().rss - before) / 1e6


def main():
    logging.getLogger("aiceberg_hooks").addHandler(logging.NullHandler())
    cases = {"one": build_case(1), "many": build_case(TENANT_COUNT)}
    first_runs = measure_interleaved(cases, 200, time.process_time)
    megabytes = {name: measure_memory_growth(case, TENANT_COUNT) for name, case in cases.items()}
    later_runs = measure_interleaved(cases, 200, time.process_time)
    print("| CPU time of a tenant's first run | of later runs | Memory for each policy |")
    print("|---|---|---|")
    kilobytes = 1000 * (megabytes["many"] - megabytes["one"]) / (TENANT_COUNT - 201)
    ratios = (seconds["many"] / seconds["one"] for seconds in (first_runs, later_runs))
    print("| {:.2f}× | {:.2f}× | {:.0f} kB |".format(*ratios, kilobytes))


if __name__ == "__main__":
    main()
