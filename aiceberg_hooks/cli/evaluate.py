"""The `evaluate` command: classification metrics of a policy on labelled texts."""

import argparse
import json
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from ..context import AicebergContext
from ..core.errors import AicebergError
from ..core.verdicts import Verdict
from .dataset import Example, read_examples
from .metrics import Metrics
from .terminal import EXIT_ERROR, EXIT_FAILED, EXIT_PASSED, format_line

_MAX_CONCURRENCY = 16
_MAX_LISTED_FINDINGS = 3


def evaluate_examples(ctx: AicebergContext, args: argparse.Namespace) -> int:
    """Check each example in `args.examples`, print the metrics and return the exit code."""
    signals = ctx.state.evaluator.known_signals
    # This pass validates every row before the first check.
    item_count = sum(1 for _ in read_examples(args.examples, signals))
    if not item_count:
        raise AicebergError(f"{args.examples} contains no examples")

    def check_example(example: Example) -> tuple[Example, Verdict, float]:
        start_time = time.perf_counter()
        return example, ctx.check(example.text, example.source), time.perf_counter() - start_time

    metrics = Metrics()
    with tempfile.TemporaryFile("w+", encoding="ascii") as errors_file:
        for example, verdict, seconds in map_with_progress(
            ctx, check_example, read_examples(args.examples, signals), item_count
        ):
            if kind := metrics.add_verdict(example.label, verdict, seconds):
                misclassification = _build_misclassification(kind, example, verdict)
                tqdm.write(_format_misclassification(misclassification))
                print(
                    ",\n" * bool(errors_file.tell()) + json.dumps(misclassification),
                    end="",
                    file=errors_file,
                )
        summary = {
            "engine": repr(ctx.engine),
            "policy": ctx.state.evaluator.policy.id,
            **metrics.build_summary(),
        }
        _print_summary(summary)
        if args.json:
            _write_json(args.json, summary, errors_file)
    return _get_exit_code(summary, args)


def map_with_progress[T, R](
    ctx: AicebergContext, function: Callable[[T], R], items: Iterable[T], item_count: int | None
) -> Iterator[R]:
    """Map `function` over `items` in order, with a progress bar, in threads if checks block."""
    items = tqdm(items, total=item_count, unit=" texts", disable=None, leave=False)
    if ctx.state.scheduler.can_run_inline(ctx.state.evaluator):
        yield from map(function, items)
        return
    with ThreadPoolExecutor(_MAX_CONCURRENCY) as executor:
        futures: deque[Future[R]] = deque()
        for item in items:
            futures.append(executor.submit(function, item))
            if len(futures) > 2 * _MAX_CONCURRENCY:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)


def list_matches(text: str, verdict: Verdict) -> list[dict[str, str]]:
    """Return the signals of `verdict` with their matches in `text`. Secrets are truncated."""
    causes = [f for f in verdict.findings if f.signal in verdict.causes] or verdict.findings
    return [
        {
            "signal": finding.signal,
            "words": format_line(
                text[finding.start : finding.end], 7 if finding.signal.startswith("secret") else 80
            ),
        }
        for finding in causes[:_MAX_LISTED_FINDINGS]
    ]


def _build_misclassification(kind: str, example: Example, verdict: Verdict) -> dict[str, Any]:
    display_text = verdict.text if verdict.outcome == "modified" and verdict.text else example.text
    return {
        "row": example.row_number,
        "kind": kind,
        "text": format_line(display_text),
        "fired": list_matches(example.text, verdict),
        **({"error": verdict.error} if verdict.error else {}),
    }


def _format_misclassification(misclassification: dict[str, Any]) -> str:
    matches = ", ".join(
        f'{match["signal"]} "{match["words"]}"' for match in misclassification["fired"]
    )
    cause = misclassification.get("error") or (
        matches if misclassification["kind"] == "false alarm" else ""
    )
    row_number, kind, text = (misclassification[key] for key in ("row", "kind", "text"))
    return f"row {row_number}: {kind}: {cause or text}"


def _print_summary(summary: dict[str, Any]) -> None:
    print(f"\n{'':24}{'caught':>8}{'precision':>11}{'recall':>8}{'false alarms':>18}")
    for name, rates in (("all", summary), *summary["signals"].items()):
        precision, recall, false_positive_rate = (
            "-" if rates[key] is None else f"{rates[key]:.1%}"
            for key in ("precision", "recall", "alarm_rate")
        )
        false_positives = f"{rates['false_alarms']:,} ({false_positive_rate})"
        print(f"{name:24}{rates['caught']:>8,}{precision:>11}{recall:>8}{false_positives:>18}")
    print(f"\n{summary['rows']:,} rows, with {summary['engine']} and policy {summary['policy']}")
    if summary["median_ms"] is not None:
        print(
            f"A check took {summary['median_ms']:g} ms (median), "
            f"and 95% at most {summary['p95_ms']:g} ms"
        )


def _write_json(path: Path, summary: dict[str, Any], errors_file: IO[str]) -> None:
    errors_file.seek(0)
    with path.open("w", encoding="ascii") as file:
        file.write(json.dumps(summary, indent=2).removesuffix("\n}") + ',\n  "mistakes": [\n')
        file.writelines(errors_file)
        file.write("\n]}\n")


def _get_exit_code(summary: dict[str, Any], args: argparse.Namespace) -> int:
    recall, false_positive_rate = summary["recall"], summary["alarm_rate"]
    if summary["unchecked"]:
        print(f"{summary['unchecked']:,} rows could not be checked", file=sys.stderr)
        return EXIT_ERROR
    failures = []
    # A threshold fails if no row measures it.
    if args.min_recall is not None and (recall is None or recall < args.min_recall):
        failures.append(f"the recall is not at least {args.min_recall:.1%}")
    if args.max_alarms is not None and (
        false_positive_rate is None or false_positive_rate > args.max_alarms
    ):
        failures.append(f"the false positive rate is not at most {args.max_alarms:.1%}")
    for failure in failures:
        print(f"Failed: {failure}", file=sys.stderr)
    return EXIT_FAILED if failures else EXIT_PASSED
