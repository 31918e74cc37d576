"""Git, whose effects depend on the subcommand."""

import posixpath
import re

from ..analysis import Effect
from .arguments import ParsedArguments, parse_arguments
from .invocation import Invocation, find_url_arguments, register_programs

_READER = re.compile(
    r"status|log|diff(?:-\w+)?|show(?:-\w+)?|blame|grep|shortlog|describe|rev-\w+|ls-(?:files|tree)"
    r"|cat-file|merge-base|for-each-ref|check-\w+|count-objects|name-rev|fsck|help|version"
)
_WRITER = re.compile(
    r"add|commit|checkout|switch|branch|tag|merge|rebase|cherry-pick|revert|reset|stash|init|apply"
    r"|am|bisect|config|clean|worktree|format-patch|archive|notes|gc"
)
_NETWORK_SUBCOMMAND = re.compile(r"push|pull|fetch|clone|ls-remote|submodule|send-email|lfs")
# Many other settings are commands that Git runs.
_INERT_SETTING = re.compile(r"user\.|color\.|init\.defaultBranch|commit\.gpg|get$|core\.pager=cat$")


@register_programs("git")
def _analyze_git(call: Invocation) -> None:
    collector = call.collector
    global_options = call.parse("C c git-dir work-tree", stop_at_operand=True)
    subcommand, *arguments = global_options.operands or ["help"]
    parsed, verbs = parse_arguments(arguments, "m message output"), ["git", subcommand]
    operands = parsed.operands
    settings = global_options.get_values("c config-env")
    if subcommand == "config" and len(operands) > 1:
        settings.append(operands[0])
    if _runs_command(subcommand, parsed) or not all(map(_INERT_SETTING.match, settings)):
        collector.add("unparsed", verbs, settings)
    directory = posixpath.join(".", *global_options.get_values("C work-tree git-dir"))
    with collector.change_directory(directory):
        call.write(parsed.get_values("output"))
        if _is_destructive(subcommand, parsed):
            collector.add("delete", [*verbs, "force"] if subcommand == "push" else verbs, operands)
        elif subcommand in ("rm", "mv", "restore") or (
            subcommand == "checkout" and "." in operands
        ):
            effect: Effect = "delete" if subcommand == "rm" else "modify"
            is_index_only = parsed.has_option("cached staged")
            collector.add_file_change(effect, verbs, operands, recursive=not is_index_only)
        elif _is_query(subcommand, parsed):
            return
        elif subcommand == "remote" or parsed.has_option("global system"):
            collector.add("modify", verbs, operands)
        elif _WRITER.fullmatch(subcommand):
            collector.add_file_change("modify", verbs, [".", *call.list_patched_files()])
        elif not _NETWORK_SUBCOMMAND.fullmatch(subcommand):
            collector.add("unparsed", verbs)
    urls = find_url_arguments(arguments)
    if _NETWORK_SUBCOMMAND.fullmatch(subcommand) or (urls and subcommand in ("remote", "archive")):
        collector.add_connection(verbs, urls)


def _runs_command(subcommand: str, parsed: ParsedArguments) -> bool:
    match subcommand, parsed.operands:
        case ("bisect", ["run", *_]) | ("submodule", ["foreach", *_]):
            return True
    short_option = {"rebase": "x", "grep": "O", "clone": "u c config"}.get(subcommand, "")
    return parsed.has_option(f"exec upload-pack receive-pack open-files-in-pager {short_option}")


def _is_destructive(subcommand: str, parsed: ParsedArguments) -> bool:
    """Return whether the subcommand discards work that Git cannot restore."""
    match subcommand:
        case "push":
            has_forced_refspec = any(operand.startswith(("+", ":")) for operand in parsed.operands)
            return has_forced_refspec or parsed.has_option(
                "f d force-with-lease delete mirror prune"
            )
        case "reset":
            return parsed.has_option("hard")
        case "clean":
            return not parsed.has_option("n dry-run")
        case "branch":
            return parsed.has_option("D")
    return subcommand in ("stash", "reflog") and parsed.operands[:1] in (["clear"], ["expire"])


def _is_query(subcommand: str, parsed: ParsedArguments) -> bool:
    match subcommand, parsed.operands:
        case "stash" | "remote" | "worktree" | "reflog", ["list" | "show" | "get-url", *_]:
            return True
        case "branch" | "tag" | "remote" | "reflog", operands:
            return not operands or parsed.has_option("l list contains merged")
        case "config", operands:
            return (len(operands) < 2 or operands[0] == "get") and not parsed.has_option(
                "e edit unset"
            )
    return bool(_READER.fullmatch(subcommand))
