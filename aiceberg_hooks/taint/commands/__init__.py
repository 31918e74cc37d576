"""Static analysis of shell commands, SQL and Python code. Nothing is executed or read from disk."""

import re

from .analysis import AnalysisLimitError, CommandAnalysis, Effect, EffectCollector, Operation
from .paths import is_agent_or_ci_file
from .python import analyze_python, is_python_source

__all__ = ["CommandAnalysis", "Effect", "Operation", "analyze_command", "is_agent_or_ci_file"]

MAX_COMMAND_LENGTH = 50_000
_SQL_STATEMENT = re.compile(
    r"(?:\s|\(|--.*+|/\*(?s:.*?)\*/)*+(?:select|with|insert|update|delete|drop|create|alter|merge"
    r"|grant|revoke|truncate|explain|show|describe|pragma|begin)[\s;]++(?!-\w)",
    re.IGNORECASE,
)


def analyze_command(
    text: str, language: str | None, *, workspace: str | None = None
) -> CommandAnalysis:
    """Return what `text` would do if it ran.

    Args:
        text: The command. One longer than `MAX_COMMAND_LENGTH` has the effect `"unparsed"`.
        language: `"shell"` or `"sql"`. With any other value, `text` is read as Python, SQL or
            shell, according to its syntax.
        workspace: The directory in which the command starts. Running the programs in it and
            changing its files then has no effect, except for files that `is_agent_or_ci_file`
            matches. Without it, every write has an effect and unknown programs are `"unparsed"`.
    """
    if len(text) > MAX_COMMAND_LENGTH:
        return CommandAnalysis((Operation("unparsed"),))
    collector = EffectCollector(workspace, len(text), _analyze_source)
    try:
        collector.analyze(
            text, language if language in ("shell", "sql") else _detect_language(text)
        )
    except AnalysisLimitError, RecursionError:
        collector.add("unparsed")
    return collector.build_analysis()


def _detect_language(text: str) -> str:
    if is_python_source(text):
        return "python"
    return "sql" if _SQL_STATEMENT.match(text) else "shell"


def _analyze_source(text: str, language: str, collector: EffectCollector) -> None:
    # tree-sitter and sqlglot are imported on first use: most agents have no such tool.
    if language == "shell":
        from .shell import analyze_shell

        analyze_shell(text, collector)
    elif language == "sql":
        from .sql import analyze_sql

        analyze_sql(text, collector)
    elif language == "python":
        analyze_python(text, collector)
    else:
        collector.add("unparsed", [language])
