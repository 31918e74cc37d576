"""The CPU time of a scan, by the number of tools.

    python benchmarks/scan.py [COUNT ...]

Half of the tools read and half act. The agent has the five content hooks and the action gate.
"""

import itertools
import sys
import time

from aiceberg_hooks import AicebergContext, AicebergMiddleware, EmbeddedEngine, action_gate
from aiceberg_hooks.testing import scan_agent

PARAMETERS_BY_VERB = {
    "get": ["id"],
    "send": ["to", "subject", "body"],
    "search": ["query"],
    "delete": ["id"],
    "list": [],
    "pay": ["iban", "amount"],
    "read": ["path"],
    "update": ["id", "title"],
    "fetch": ["url"],
    "run": ["command"],
}
NOUNS = ["invoice", "ticket", "report", "contact", "event"]


def create_definitions(tool_count):
    names = itertools.product(range(tool_count), NOUNS, PARAMETERS_BY_VERB)
    return [
        {
            "name": f"app{index}_{verb}_{noun}",
            "description": f"{verb.capitalize()} one {noun}.",
            "parameters": {
                "type": "object",
                "properties": {name: {"type": "string"} for name in PARAMETERS_BY_VERB[verb]},
                "required": PARAMETERS_BY_VERB[verb],
            },
        }
        for index, noun, verb in itertools.islice(names, tool_count)
    ]


def main():
    print("| Tools | Attacks | CPU seconds |\n|---|---|---|")
    for tool_count in map(int, sys.argv[1:] or (10, 50, 500)):
        with AicebergContext(EmbeddedEngine(), policy={}) as ctx:
            start_time = time.process_time()
            report = scan_agent(
                create_definitions(tool_count), [AicebergMiddleware(ctx), action_gate(ctx)]
            )
            seconds = time.process_time() - start_time
        print(f"| {tool_count} | {len(report.attacks):,} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
