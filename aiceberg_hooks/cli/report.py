"""The `report` command: an audit log as an HTML page, or its action log as CSV."""

import argparse
import os
from pathlib import Path
from typing import Any

from ..audit.report import Report
from ..core.errors import AicebergError
from .terminal import EXIT_PASSED


def add_report_command(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    """Add the `report` subcommand to `commands`."""
    parser = commands.add_parser(
        "report",
        help="render an audit log as an HTML page, or its tool calls as CSV",
        epilog="A TIME is ISO 8601, such as 2027-01-31 or 2027-01-31T14:00+01:00. "
        "Without an offset it is UTC.",
    )
    parser.add_argument("audit_log", type=Path)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="CSV if the name ends in .csv, otherwise HTML (default: report.html)",
    )
    parser.add_argument("--since", metavar="TIME", help="omit what happened earlier")
    parser.add_argument("--until", metavar="TIME", help="omit what happened later")
    parser.add_argument("--thread", metavar="ID", help="only this thread")
    parser.add_argument("--tool", metavar="NAME", help="only this tool")
    parser.add_argument(
        "--metadata",
        type=_parse_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only this metadata value, such as tenant=acme (repeat it for other names)",
    )
    parser.set_defaults(run=_run_report)


def write_report(audit_log_path: Path, output_path: Path, **filters: Any) -> None:
    """Write `Report(audit_log_path, **filters)` to `output_path`, as CSV if its suffix is `.csv`.

    Raises:
        AicebergError: `output_path` is the audit log, or the audit log or a filter is invalid.
    """
    if output_path.exists() and output_path.samefile(audit_log_path):
        raise AicebergError(f"the report would overwrite the audit log {audit_log_path}")
    report = Report(audit_log_path, **filters)
    is_csv = output_path.suffix.lower() == ".csv"
    chunks = report.iter_csv() if is_csv else [report.html().encode("utf-8", "replace")]
    # The report contains the audit log's texts, so it gets the same file mode.
    with open(output_path, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.writelines(chunks)
    skipped = f" ({report.torn_lines} torn line(s) skipped)" if report.torn_lines else ""
    print(f"Wrote {output_path}{skipped}")


def _run_report(args: argparse.Namespace) -> int:
    metadata = dict(args.metadata)
    if len(metadata) < len(args.metadata):
        raise AicebergError("--metadata takes one value for each name")
    filters = {name: getattr(args, name) for name in ("since", "until", "thread", "tool")}
    write_report(args.audit_log, args.output, metadata=metadata, **filters)
    return EXIT_PASSED


def _parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not (name and separator):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, such as tenant=acme")
    return name, value
