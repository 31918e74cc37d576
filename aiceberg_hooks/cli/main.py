"""The `aiceberg-hooks` command."""

import argparse
import io
import logging
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..context import AicebergContext
from ..core.errors import AicebergError
from ..core.events import MAX_CHARS
from . import demo, report
from .evaluate import evaluate_examples
from .reevaluate_audit_log import is_audit_log, reevaluate_audit_log
from .reevaluate_conversations import is_conversation_file, reevaluate_conversations
from .scan import add_scan_command
from .terminal import EXIT_ERROR, EXIT_FAILED, EXIT_PASSED, escape_control_characters, format_line


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv`, and return its exit code."""
    args = _build_parser().parse_args(argv)
    # The commands print decisions, so the log must not repeat them on standard error.
    logging.getLogger("aiceberg_hooks").addHandler(logging.NullHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return int(args.run(args))
    except (AicebergError, OSError) as error:
        print(f"aiceberg-hooks: {error}", file=sys.stderr)
        return EXIT_ERROR


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("aiceberg-hooks", description="Safety hooks for LangChain.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    policy_parser = argparse.ArgumentParser(add_help=False)
    policy_parser.add_argument("--policy", type=Path, metavar="FILE", help="a policy in TOML")

    demo_parser = commands.add_parser(
        "demo", parents=[policy_parser], help="run a guarded weather agent"
    )
    demo_parser.add_argument("text", nargs="?", help="your question (default: five examples)")
    demo_parser.add_argument("--model", help="a real model, such as openai:gpt-4.1-mini")
    demo_parser.add_argument(
        "--report", type=Path, metavar="FILE", help="also write the HTML report"
    )
    demo_parser.set_defaults(run=_run_demo)

    check_parser = commands.add_parser(
        "check",
        parents=[policy_parser],
        help="check one text",
        epilog="Exit codes: 0 passed or redacted, 1 blocked or cut, 2 usage, 3 could not check.",
    )
    check_parser.add_argument(
        "text", nargs="?", help="the text (default, or -: standard input, in UTF-8)"
    )
    check_parser.add_argument(
        "--source", choices=["user", "tool"], default="user", help="the text's author"
    )
    check_parser.set_defaults(run=_run_check)

    evaluate_parser = commands.add_parser(
        "evaluate",
        parents=[policy_parser],
        help="measure a policy on labelled texts, conversations or an audit log",
        epilog="Exit codes: 0 passed, 1 a threshold failed, 2 usage, 3 invalid row or outage.",
    )
    evaluate_parser.add_argument(
        "examples",
        type=Path,
        help="labelled texts (JSON Lines or CSV), conversations (JSON Lines) or an audit log",
    )
    evaluate_parser.add_argument(
        "--json", type=Path, metavar="FILE", help="also write the results as JSON"
    )
    evaluate_parser.add_argument(
        "--min-recall",
        type=_parse_ratio,
        metavar="RATIO",
        help="fail below this recall, such as 0.9 or 90%%",
    )
    evaluate_parser.add_argument(
        "--max-alarms",
        type=_parse_ratio,
        metavar="RATIO",
        help="fail above this false positive rate",
    )
    for option in ("--tools", "--middleware"):
        evaluate_parser.add_argument(
            option, metavar="MODULE:NAME", help="for conversations, as in scan"
        )
    evaluate_parser.set_defaults(run=_run_evaluate)

    add_scan_command(commands)
    report.add_report_command(commands)
    return parser


def _parse_ratio(text: str) -> float:
    with suppress(ValueError):
        ratio = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= ratio <= 1:
            return ratio
    raise argparse.ArgumentTypeError(f"{text!r} is not a ratio, such as 0.9 or 90%")


def _run_check(args: argparse.Namespace) -> int:
    text = args.text
    if text in (None, "-"):
        try:
            text = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig").read(MAX_CHARS + 1)
        except UnicodeDecodeError:
            raise AicebergError("standard input is not UTF-8") from None
    if not text.strip():
        raise AicebergError("there is no text to check")
    with AicebergContext(policy=args.policy) as ctx:
        print(f"engine:  {ctx.engine!r}")
        verdict = ctx.check(text, args.source)
    print(f"verdict: {verdict.outcome}" + (f" ({verdict.reason})" if verdict.reason else ""))
    for signal, start, end, action, *_ in verdict.findings:
        excerpt = "" if action in ("redact", "mask") else f' "{format_line(text[start:end])}"'
        print(f"signal:  {signal} at {start}-{end}, {action}{excerpt}")
    if verdict.outcome == "modified":
        print(f"text:    {escape_control_characters(verdict.text or '')}")
    return (
        EXIT_FAILED
        if verdict.stops() or any(f.action == "cut" for f in verdict.findings)
        else EXIT_PASSED
    )


def _run_evaluate(args: argparse.Namespace) -> int:
    if args.json and args.json.exists() and args.json.samefile(args.examples):
        raise AicebergError(f"--json would overwrite {args.examples}")
    has_conversations = is_conversation_file(args.examples)
    has_labels = not (has_conversations or is_audit_log(args.examples))
    if not has_labels and (args.min_recall is not None or args.max_alarms is not None):
        raise AicebergError(f"--min-recall and --max-alarms need labels: {args.examples} has none")
    if has_conversations:
        return reevaluate_conversations(args)
    if args.tools or args.middleware:
        raise AicebergError(
            f"--tools and --middleware need conversations: {args.examples} has none"
        )
    # With on_error="allow", a failed check returns a verdict and can be counted.
    with AicebergContext(policy=args.policy, on_error="allow") as ctx:
        return evaluate_examples(ctx, args) if has_labels else reevaluate_audit_log(ctx, args)


def _run_demo(args: argparse.Namespace) -> int:
    with tempfile.TemporaryDirectory() as directory:
        audit_log_path = Path(directory, "trail.jsonl")
        all_checked = demo.run_demo(audit_log_path, args.text, args.model, args.policy)
        if args.report:
            report.write_report(audit_log_path, args.report)
    return EXIT_PASSED if all_checked else EXIT_ERROR
