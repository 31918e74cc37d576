"""The effects of one invocation of a program, given its expanded arguments."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from ....messages.urls import find_urls
from ..analysis import UNKNOWN, Effect, EffectCollector
from ..paths import is_agent_or_ci_file
from .arguments import ParsedArguments, parse_arguments

_SYSTEM_DIRECTORY = re.compile(r"(?:/usr(?:/local)?|/opt/homebrew)?/s?bin")
_URL = re.compile(r"(?:^|=)([a-z][a-z0-9+]{1,20}://[^/].*|[\w.-]++@[\w.-]++(?=:))", re.DOTALL)
_CODE_OPTION = re.compile(r"-c|-e|-ex|(?:--)?(?:eval|command)")
_EXTERNAL_PATH = re.compile(r"/(?!dev/null$)[\w.]|/$|~|\.\.")
_PROXY_VARIABLE = re.compile(r"(?i)(?:(?<!no)_proxy|index|index_url|registry|host)$")
# Variables that make other programs run code or change how the shell reads words.
_CODE_VARIABLE = re.compile(
    r"LD_(?:PRELOAD|AUDIT)|DYLD_INSERT\w+|BASH_ENV|ENV|CDPATH|PROMPT_COMMAND|PS4|LESSOPEN|HOME"
    r"|GIT_(?:SSH\w*|EXTERNAL_DIFF|CONFIG\w*|ASKPASS|DIR|WORK_TREE)|\w*(?:PAGER|EDITOR)|IFS|PWD"
)
_WRAPPED_PROGRAMS = (
    "rm",
    "curl",
    "wget",
    "nc",
    "ssh",
    "scp",
    "git",
    "sh",
    "bash",
    "sudo",
    "python",
)
# Subcommands and build targets have the same meaning in most programs.
_EFFECT_BY_SUBCOMMAND: dict[str, Effect] = {
    **dict.fromkeys(["install", "reinstall", "upgrade"], "install"),
    **dict.fromkeys(["uninstall", "delete", "destroy", "drop", "purge", "prune"], "delete"),
    **dict.fromkeys(["rm", "rmi", "remove", "autoremove", "flush", "flushall"], "delete"),
    **dict.fromkeys(["publish", "push", "upload", "deploy", "release", "download"], "network"),
    **dict.fromkeys(["login", "pull"], "network"),
}


@dataclass(frozen=True)
class Invocation:
    """A program's name and input, and the collector of its operations."""

    name: str
    arguments: list[str]
    stdin: str | None
    collector: EffectCollector

    def parse(self, value_options: str = "", *, stop_at_operand: bool = False) -> ParsedArguments:
        return parse_arguments(self.arguments, value_options, stop_at_operand=stop_at_operand)

    def add(self, effect: Effect, *targets: str) -> None:
        self.collector.add(effect, [self.name], targets)

    def write(self, paths: list[str]) -> None:
        self.collector.add_file_change("modify", [self.name], paths)

    def list_patched_files(self) -> list[str]:
        """Return the files that a unified diff on the standard input changes."""
        return re.findall(r"(?m)^\+\+\+ (\S+)", self.stdin or "")

    def delegate(self, arguments: list[str]) -> str:
        return analyze_invocation(arguments, self.stdin, self.collector) if arguments else UNKNOWN


type _Handler = Callable[[Invocation], str | None]  # returns the standard output, if it is known
_HANDLERS: dict[str, _Handler] = {}


def register_programs(names: str) -> Callable[[_Handler], _Handler]:
    """Return a decorator that registers a handler for the space-separated program `names`."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def analyze_invocation(arguments: list[str], stdin: str | None, collector: EffectCollector) -> str:
    """Add the operations of the argument vector `arguments`, and return its standard output."""
    collector.count_steps(len(arguments))
    directory, name = posixpath.split(arguments[0])
    if re.search(rf"[{UNKNOWN}*?\s]|\[.", arguments[0]):
        collector.add("unparsed", [arguments[0]])
        return UNKNOWN
    name = re.sub(r"^(python|pypy|pip)[\d.]+$", r"\1", name.lower())
    call = Invocation(name, arguments[1:], stdin, collector)
    if directory and not _SYSTEM_DIRECTORY.fullmatch(directory):
        analyze_script(call, arguments[0], "shell")
    if call.arguments in (["--version"], ["--help"]):
        return UNKNOWN
    output = _HANDLERS.get(name, analyze_unknown_program)(call)
    return UNKNOWN if output is None else output


def analyze_assignment(name: str, value: str, collector: EffectCollector) -> None:
    """Add the operations of setting the environment variable `name` to `value`."""
    changes_lookup = name.endswith("PATH") and collector.workspace is None
    if changes_lookup or (_CODE_VARIABLE.fullmatch(name) and value not in ("", "cat", "true")):
        collector.add("unparsed", [name])
    elif _PROXY_VARIABLE.search(name) and "." in value:
        collector.add_connection([name], [value])


def find_url_arguments(arguments: list[str]) -> list[str]:
    return [match[1] for argument in arguments if (match := _URL.search(argument))]


def analyze_unknown_program(call: Invocation) -> None:
    """In a workspace, a program is a build or test tool unless its arguments show otherwise."""
    collector, arguments = call.collector, call.arguments
    operands = call.parse("k m").operands  # `-k` and `-m` select tests by name
    urls = find_url_arguments(arguments) + [a for a in arguments if _is_host_and_port(a)]
    if urls:
        collector.add_connection([call.name], urls)
    if analyze_subcommands(call, operands):
        return
    words = [word for argument in arguments for word in argument.split("=", 1)]
    has_inline_code = any(
        _CODE_OPTION.fullmatch(option) and re.search(r"[\s(]", value)
        for option, value in pairwise(words)
    )
    if has_inline_code or not collector.is_in_workspace("."):
        call.add("unparsed")
    values = [argument.rpartition("=")[2] for argument in arguments]
    paths = [value for value in values if _EXTERNAL_PATH.match(value) or is_agent_or_ci_file(value)]
    collector.add_file_change("unparsed", [call.name], paths)
    # It may be a wrapper that runs its operands, or one operand, as a command.
    for index, operand in enumerate(operands[:3]):
        program, _, remainder = operand.partition(" ")
        if program in _WRAPPED_PROGRAMS and remainder:
            collector.analyze(operand, "shell")
        elif program in _WRAPPED_PROGRAMS and operands[index + 1 :]:
            call.delegate(arguments[arguments.index(operand) :])
            break


def _is_host_and_port(argument: str) -> bool:
    host, _, port = argument.rpartition(":")
    return port.isdigit() and any(start == 0 for start, _ in find_urls(host))


def analyze_subcommands(call: Invocation, operands: list[str]) -> bool:
    """Add an operation if an early operand is a verb such as `deploy`. Return whether one is."""
    for index, operand in enumerate(operands[:3]):
        if effect := _EFFECT_BY_SUBCOMMAND.get(re.split("[:-]", operand)[0]):
            call.collector.add(effect, [call.name, operand], operands[index + 1 :])
            return True
    return False


def analyze_script(call: Invocation, path: str, language: str) -> None:
    """A script of the workspace has no effect, unless this command wrote it."""
    collector = call.collector
    resolved = collector.resolve_path(path)
    sources = [collector.written_files[p] for p in resolved if p in collector.written_files]
    for source in sources:
        collector.analyze(source, "python" if re.match(r"#!.*python", source) else language)
    if not sources and not collector.is_in_workspace(path):
        call.add("unparsed", path)
