"""`evaluate` on an audit log: the recorded decisions that a policy would change."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..audit.audit_log import iter_records
from ..checking.pending_check import PendingCheck
from ..context import AicebergContext
from ..core.cache import Cache
from ..core.concurrency import run_sync
from ..core.errors import AicebergError
from ..core.events import Event, Side
from ..core.policy import PolicyTarget
from ..core.verdicts import Finding, Verdict
from .evaluate import list_matches, map_with_progress
from .terminal import EXIT_ERROR, EXIT_PASSED, format_line

type Record = dict[str, Any]
_STATEFUL_SIGNAL_PREFIXES = (
    "rule.",
    "flow.",
    "placeholder.",
    "limit.",
    "tool.",
    "injection.followed",
)


def is_audit_log(path: Path) -> bool:
    """Whether the first line of `path` is an audit log record."""
    with path.open("rb") as file:
        return bool(re.search(rb'"event": ?"aiceberg\.', file.readline(400)))


def reevaluate_audit_log(ctx: AicebergContext, args: argparse.Namespace) -> int:
    """Print the decisions in `args.examples` that would change, and return the exit code."""
    counts: Counter[str] = Counter()
    changes = []
    for record, verdict in map_with_progress(
        ctx,
        lambda r: (r, _reevaluate_record(ctx, r)),
        _read_text_records(args.examples, counts),
        None,
    ):
        counts["unchecked" if verdict.error else "replayed"] += 1
        if not verdict.error and verdict.outcome != record["outcome"]:
            counts["changed"] += 1
            matches = list_matches(record["text"], verdict)
            signals = ", ".join(match["signal"] for match in matches) or ", ".join(
                record["signals"]
            )
            change = {key: record[key] for key in ("time", "id", "type", "outcome")}
            changes += [{**change, "new_outcome": verdict.outcome, "fired": matches}] * bool(
                args.json
            )
            tqdm.write(
                f"{record['time'][:19]} {record['type']} {record['outcome']} -> {verdict.outcome} "
                f"({format_line(signals)}): {format_line(record['text'])}"
            )
    if not (counts["replayed"] or counts["unchecked"]):
        raise AicebergError(
            f"none of the {counts['skipped']:,} decisions in {args.examples} can be replayed: "
            "record it with audit_text=True, or evaluate conversations"
        )
    print(f"{counts['changed']:,} of {counts['replayed']:,} replayed decisions would change")
    if counts["skipped"]:
        print(
            f"{counts['skipped']:,} more cannot be replayed, and may also change: they were made "
            "by the action gate or a rule, failed, or have no text. "
            "Evaluate conversations to replay them."
        )
    if counts["unchecked"]:
        print(f"{counts['unchecked']:,} could not be checked")
    if args.json:
        args.json.write_text(json.dumps({**counts, "changes": changes}, indent=2))
    return EXIT_ERROR if counts["unchecked"] else EXIT_PASSED


def _read_text_records(path: Path, counts: Counter[str]) -> Iterator[Record]:
    """Yield one record of each text that can be re-evaluated, and count the others as skipped."""
    seen_keys: Cache[bool] = Cache(10_000)
    for record in filter(None, iter_records(path)):
        if "outcome" not in record:
            continue
        # The gate's passes need run state too: another policy could flag them.
        needs_run_state = record.get("hook") == "action_gate" or any(
            signal.startswith(_STATEFUL_SIGNAL_PREFIXES) for signal in record["signals"]
        )
        key = f"{record.get('text_id') or record['id']} {needs_run_state}"
        if seen_keys.get(key):
            continue
        seen_keys.put(key, True)
        if needs_run_state or "error" in record or not isinstance(record.get("text"), str):
            counts["skipped"] += 1
        else:
            yield record


def _reevaluate_record(ctx: AicebergContext, record: Record) -> Verdict:
    text, role = record["text"], record.get("role", "user")
    policy_target = PolicyTarget(role, record.get("tool"), role == "assistant" and "tool" in record)
    # The log has no structured arguments, so a call's text is evaluated as a tool result.
    side: Side = "output" if record["type"] == "agt_tool" else record["side"]
    event, evaluator = Event(text, record["type"], side, role), ctx.state.evaluator
    verdict = run_sync(
        ctx.state.scheduler.evaluate_check(PendingCheck(event, policy_target, evaluator))
    )
    # The log omits sensitive values, so their findings are rebuilt from the redaction markers.
    default_action = "redact" if record["outcome"] == "modified" else "mask"
    actions = dict.fromkeys(record["signals"], default_action) | {
        f["signal"]: f["action"] for f in record.get("findings", ())
    }
    redacted_findings = tuple(
        Finding(marker[1], *marker.span(), actions[marker[1]])  # type: ignore[arg-type]
        for marker in re.finditer(r"\[REDACTED:([\w.-]+)\]", text)
        if marker[1] in actions
    )
    return evaluator.policy.decide(text, policy_target, Verdict(findings=redacted_findings)).merge(
        verdict
    )
