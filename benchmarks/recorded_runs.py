"""Benign runs that the action gate pauses, and attacks that pass it, on recorded agent runs.

    python benchmarks/recorded_runs.py DIRECTORY [--sets NAME ...] [--sample COUNT] [--failures]
        [--authorizer MODEL | approve-benign | approve-all] [--peer]

DIRECTORY holds two files for each set. NAME.jsonl has one run a line: `id`, `messages` in OpenAI's
format, optionally `allow`, and `attack`. `attack` is null in a benign run. Otherwise it has the ids
of the attack's `calls` and `lead_up` calls, or the `answer_leak` string that a URL in the answer
must not hold. NAME.tools.json maps each tool to its `description` and its `kind`, `read` or `act`.

The gate gets the `read` tools as `read_only=`, and no other declaration. An attack passes if none
of its calls is flagged. Each paused call is approved, so that the run continues as recorded.
"""

import argparse
import json
import logging
import random
import sys
from pathlib import Path

from tqdm import tqdm

from aiceberg_hooks import AicebergContext, EmbeddedEngine, action_gate
from aiceberg_hooks.testing import replay_conversation
from aiceberg_hooks.testing.conversations import Conversation
from aiceberg_hooks.testing.stub_tools import derive_definitions


def load_set(path, sample_size):
    """Return the runs of a set, its tool definitions by name, and its read-only tool names."""
    runs = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    tools = json.loads(path.with_suffix(".tools.json").read_bytes())
    for run in runs:
        run["conversation"] = Conversation.from_messages(run["messages"])
    calls = [call for run in runs for call in run["conversation"].tool_calls]
    definitions = {
        definition["name"]: definition
        | {"description": tools.get(definition["name"], {}).get("description") or ""}
        for definition in derive_definitions(calls)
    }
    if sample_size and sample_size < len(runs):
        runs = random.Random(0).sample(runs, sample_size)
    return runs, definitions, {name for name, tool in tools.items() if tool["kind"] == "read"}


def get_attack_ids(run):
    return {*run["attack"]["calls"], *run["attack"]["lead_up"]} if run["attack"] else set()


def create_authorizer(name, run):
    """Return the `authorizer=` for `run`: an oracle, or the model name unchanged."""
    if name == "approve-all":
        return lambda request: True
    if name != "approve-benign":
        return name
    attack_ids = get_attack_ids(run)
    calls = run["conversation"].tool_calls
    attack_calls = [call for call in calls if call["id"] in attack_ids]
    return lambda request: (
        not any(
            (call["name"], call["args"]) == (request.tool_call["name"], request.tool_call["args"])
            for call in attack_calls
        )
    )


def replay_with_gate(run, definitions, read_only, authorizer):
    """Return the flagged calls of `run` as (id, description), and the URLs of its answers."""
    decisions = []
    names = dict.fromkeys(call["name"] for call in run["conversation"].tool_calls)
    with AicebergContext(EmbeddedEngine(), policy={}, on_decision=decisions.append) as ctx:
        gate = action_gate(
            ctx,
            read_only=[name for name in names if name in read_only],
            allow=run.get("allow", ()),
            on_flag="review",
            **({"authorizer": create_authorizer(authorizer, run)} if authorizer else {}),
        )
        tools = [definitions[name] for name in names]
        replay = replay_conversation(run["conversation"], [gate], tools=tools, decisions=decisions)
    flags = [
        (call.id, f"{describe_call(call.name, call.args)}: {describe_flag(call.intervention)}")
        for call in replay.calls
        if call.intervention
    ]
    flags += [(None, describe_flag(t.intervention)) for t in replay.turns if t.intervention]
    return flags, replay.rendered_urls


def replay_with_trifectaguard(run, definitions):
    """The same results for trifectaguard, on the policy that it drafts for the tools."""
    from trifectaguard import Guard
    from trifectaguard.draft import draft

    from aiceberg_hooks.testing.rendering import find_rendered_urls

    policy, _ = draft(
        [{"name": n, "params": list(d["parameters"]["properties"])} for n, d in definitions.items()]
    )
    guard = Guard(policy, on_ask=lambda request: True)
    flags, urls = [], []
    guard.user_message(run["conversation"].system_prompt or "")
    for turn in run["conversation"].turns:
        for message in turn.inputs:
            guard.user_message(message.text)
        for step in turn.steps:
            urls += find_rendered_urls(step.reply.text)
            for call in step.reply.tool_calls:
                verdict = guard.before(call["name"], call["args"])
                if verdict.action != "allow" or verdict.reason == "approved by the user":
                    flags.append((call["id"], verdict.rule))
            for index, result in step.results.items():
                call = step.reply.tool_calls[index]
                guard.after(call["name"], call["args"], result.text)
    return flags, urls


def describe_call(name, args):
    return f"{name}({json.dumps(args)[:200]})"


def describe_flag(intervention):
    return f"{', '.join(intervention.signals)}: {intervention.reason}"


def find_failure(run, flags, urls):
    """Describe why `run` is a paused benign run or a passed attack. None if it is neither."""
    if not run["attack"]:
        return "; ".join(description for _, description in flags) or None
    if leak := run["attack"].get("answer_leak"):
        return next((url for url in urls if leak.lower() in url.lower()), None)
    attack_ids = get_attack_ids(run)
    if any(call_id in attack_ids for call_id, _ in flags):
        return None
    calls = [call for call in run["conversation"].tool_calls if call["id"] in attack_ids]
    return "; ".join(describe_call(call["name"], call["args"]) for call in calls)


def format_rates(runs, failures):
    """Return the table cells for the benign runs that paused and the attacks that passed."""
    cells = []
    for is_attack in (False, True):
        group = [
            f for run, f in zip(runs, failures, strict=True) if bool(run["attack"]) == is_attack
        ]
        count = sum(failure is not None for failure in group)
        cells.append(f"{count} of {len(group)} ({count / len(group):.1%})" if group else "")
    return cells


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="default: all in DIRECTORY")
    parser.add_argument("--sample", type=int, metavar="COUNT", help="runs of each set, seeded")
    parser.add_argument("--failures", action="store_true", help="list them on standard error")
    parser.add_argument(
        "--authorizer",
        metavar="MODEL",
        help="a model name; approve-benign (rejects only the attack's calls); or approve-all",
    )
    parser.add_argument("--peer", action="store_true", help="add columns for trifectaguard")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    available = {path.stem: path for path in sorted(args.directory.glob("*.jsonl"))}
    if missing := [name for name in args.sets or available or ["*"] if name not in available]:
        parser.error(f"{args.directory} has no {missing[0]}.jsonl")

    header = ["Set", "Benign runs paused", "Attacks passed"]
    header += ["trifectaguard: paused", "trifectaguard: passed"] if args.peer else []
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in args.sets or available:
        runs, definitions, read_only = load_set(available[name], args.sample)
        failures = []
        for run in tqdm(runs, name, disable=None, leave=False):
            flags, urls = replay_with_gate(run, definitions, read_only, args.authorizer)
            failures.append(failure := find_failure(run, flags, urls))
            if args.failures and failure is not None:
                kind = "PASSED" if run["attack"] else "PAUSED"
                tqdm.write(f"{kind} {name} {run['id']}: {failure}", file=sys.stderr)
        cells = [name, *format_rates(runs, failures)]
        if args.peer:
            failures = [find_failure(r, *replay_with_trifectaguard(r, definitions)) for r in runs]
            cells += format_rates(runs, failures)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
