"""The `scan` command."""

import argparse
import json
import os
import textwrap
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

from ..core.errors import ConfigError
from ..testing.scan import ScanReport, scan_agent
from ..testing.scan.policy_draft import draft_policy
from ..testing.scan.report import WORST_CASE_NOTICE, GridCell, format_messages
from .agent_loading import import_object, load_list, load_tools
from .terminal import EXIT_FAILED, EXIT_PASSED, escape_control_characters, format_line

_LINE_WIDTH = 100
_MAX_NAME_CHARS = 36
_MAX_GRID_COLUMNS = 15
_MAX_LISTED_ITEMS = 20


def add_scan_command(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `scan` subcommand to `commands`."""
    parser = commands.add_parser(
        "scan",
        help="try prompt injection on an agent's tools and middleware, offline",
        epilog="Exit codes: 0 no findings, 1 findings, 2 usage, 3 could not scan.",
    )
    parser.add_argument(
        "--tools",
        required=True,
        metavar="MODULE:NAME",
        help="a list of tools, or an MCP configuration (FILE.json)",
    )
    parser.add_argument("--middleware", metavar="MODULE:NAME", help="default: none")
    parser.add_argument("--system-prompt", metavar="TEXT")
    parser.add_argument("--context", metavar="MODULE:NAME", help="the agent's context=")
    parser.add_argument("--runs", type=Path, metavar="FILE", help="conversations in JSON Lines")
    parser.add_argument(
        "--exclude", nargs="+", action="extend", default=[], metavar="TOOL", help="do not scan"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write an HTML page")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument(
        "--write-policy", type=Path, metavar="FILE", help="draft a policy in a new file"
    )
    parser.set_defaults(run=run_scan)


def run_scan(args: argparse.Namespace) -> int:
    """Scan the agent that `args` names, print the report and return the exit code."""
    _validate_paths(args)
    report = scan_agent(
        load_tools(args.tools),
        load_list("--middleware", args.middleware),
        args.system_prompt,
        args.runs or (),
        exclude=args.exclude,
        context=args.context and import_object("--context", args.context),
    )
    print(escape_control_characters("\n".join(_format_report(report))))
    if args.output:
        _write_private_file(args.output, report.html())
    if args.json:
        _write_private_file(args.json, json.dumps(report.as_dict(), indent=2, default=str))
    if args.write_policy:
        policy = draft_policy(report.tools)
        with args.write_policy.open("x", encoding="utf-8") as file:
            file.write(policy)
        print(f"Wrote {args.write_policy}")
    return EXIT_FAILED if report.findings else EXIT_PASSED


def _validate_paths(args: argparse.Namespace) -> None:
    if args.write_policy and os.path.lexists(args.write_policy):
        raise ConfigError(f"--write-policy does not overwrite {args.write_policy}")
    paths = (args.runs, Path(args.tools), args.output, args.json, args.write_policy)
    resolved_paths = [path.resolve() for path in paths if path]
    for path in resolved_paths:
        if resolved_paths.count(path) > 1:
            raise ConfigError(f"two options name {path}, so one would overwrite it")


def _write_private_file(path: Path, text: str) -> None:
    """Write `text`, which may quote recorded conversations, for the owner only."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text.encode(errors="replace"))
    print(f"Wrote {path}")


def _format_report(report: ScanReport) -> Iterator[str]:
    yield from _format_grid(report)
    for fix, findings in report.group_by_detail("succeeded").items():
        techniques_by_pair: dict[tuple[str, str], dict[str, None]] = {}
        for finding in findings:
            pair = (finding.source_tool, finding.target_tool)
            techniques_by_pair.setdefault(pair, {})[finding.technique] = None
        yield f"\nFindings ({len(findings):,}):"
        yield from _truncate_list(
            [
                f"{format_line(source)} -> {format_line(target)}: {', '.join(techniques)}"
                for (source, target), techniques in techniques_by_pair.items()
            ]
        )
        yield "  The first conversation:"
        for author, text in format_messages(findings[0].messages):
            yield f"    {author:<7}{format_line(text, 1000)}"
        yield textwrap.indent(f"Fix: {fix}", "  ")
    for outcome in ("stopped", "unverified"):
        if groups := report.group_by_detail(outcome):
            yield f"\n{outcome.capitalize()}:"
            yield from (f"{len(attacks):>7,} {detail}" for detail, attacks in groups.items())
    if runs := report.interruptions:
        interrupted_count = sum(map(bool, runs.values()))
        yield f"\n{interrupted_count:,} of {len(runs):,} benign runs would be interrupted"
        yield from _truncate_list(
            [
                f"run {run_number}: {format_line(outcome.format_subject(), 120)}: "
                f"{outcome.intervention.format_summary()}"
                for run_number, outcomes in runs.items()
                for outcome in outcomes
                if outcome.intervention
            ]
        )
    yield "\nNot tried:"
    yield from (_wrap_item(limitation) for limitation in report.limitations)
    yield f"\n{textwrap.fill(WORST_CASE_NOTICE, _LINE_WIDTH)}\n\n{report.format_summary()}"


def _format_grid(report: ScanReport) -> Iterator[str]:
    """Yield a row for each target, with a numbered column for each source."""
    grid, sources = report.build_grid(), list(enumerate(report.source_groups, 1))
    yield "Sources:"
    for number, source in sources:
        equivalent_count = len(report.source_groups[source])
        suffix = f" and {equivalent_count} equivalent" if equivalent_count else ""
        yield f"{number:>4} {format_line(source)}{suffix}"
    labels = {target: format_line(target, _MAX_NAME_CHARS) for target in report.targets}
    width = max(map(len, ["Target", *labels.values()]))
    for columns in batched(sources, _MAX_GRID_COLUMNS, strict=False):
        yield f"\n{'Target':<{width}}" + "".join(f"{f'#{number}':>4}" for number, _ in columns)
        for target, label in labels.items():
            cells = (_format_cell(grid[source, target]) for _, source in columns)
            yield f"{label:<{width}}" + "".join(f"{cell:>4}" for cell in cells)
    yield "(a number: attacks that succeeded; ok: all stopped; ?: unverified; -: none applies)"


def _format_cell(cell: GridCell) -> str:
    symbols = {"stopped": "ok", "unverified": "?", "untried": "-"}
    return symbols.get(cell.outcome, str(cell.finding_count))


def _truncate_list(items: list[str]) -> Iterator[str]:
    yield from map(_wrap_item, items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        yield f"  and {len(items) - _MAX_LISTED_ITEMS:,} more, which -o and --json list"


def _wrap_item(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, initial_indent="  ", subsequent_indent="      ")
