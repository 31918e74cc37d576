"""The result of analyzing a command, and the collector that each language's analyzer fills."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...messages.urls import Destination, is_ambiguous_url, is_loopback_host, parse_hostname
from .paths import get_relative_path, may_match_agent_or_ci_file

type Effect = Literal["delete", "install", "network", "modify", "access", "unparsed"]

UNKNOWN = "\0"  # stands for the part of a string that is known only at run time
NEW_TEMPORARY_PATH = "/tmp/tmp.XXXXXXXXXX"  # stands for the result of `mktemp`

_STREAM_DEVICE = re.compile(r"/dev/(?:null|zero|tty|std(?:in|out|err)|fd/\d+)|-")
_TEMPORARY_FILE = re.compile(r"/tmp/\w[\w.-]*")
_MAX_DIRECTORY_COUNT = 8
_BASE_STEP_LIMIT, _STEPS_PER_CHARACTER = 20_000, 8


class AnalysisLimitError(Exception):
    """Loops, expansions or nested code need more steps than the command's length allows."""


class Operation(NamedTuple):
    """One part of a command that has an effect.

    Attributes:
        effect: What it does. `"unparsed"` means that static analysis cannot tell.
        verbs: The program, subcommand, keyword or function, in lower case: `("pip", "install")`.
        targets: The paths, tables, packages or hosts as written. `?` marks a run-time value.
    """

    effect: Effect
    verbs: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class CommandAnalysis:
    """What a command would do.

    Attributes:
        operations: The parts that have an effect. Empty if it only reads or computes.
        destinations: The hosts and e-mail addresses that it contacts, except loopback hosts.
    """

    operations: tuple[Operation, ...] = ()
    destinations: frozenset[Destination] = frozenset()

    @property
    def effects(self) -> frozenset[Effect]:
        return frozenset(operation.effect for operation in self.operations)

    @property
    def targets(self) -> frozenset[str]:
        return frozenset(target for operation in self.operations for target in operation.targets)

    @property
    def verbs(self) -> Mapping[Effect, frozenset[str]]:
        """The verbs of all operations, by effect."""
        return {
            effect: frozenset(v for o in self.operations if o.effect == effect for v in o.verbs)
            for effect in self.effects
        }


class EffectCollector:
    """Collects the operations of one command, and omits those that stay inside `workspace`.

    Attributes:
        directories: The working directories that the current statement may run in.
        written_files: The content, by absolute path, of the files that the command has written.
    """

    def __init__(
        self,
        workspace: str | None,
        command_length: int,
        analyze_source: Callable[[str, str, EffectCollector], None],
    ) -> None:
        self.workspace = None if workspace is None else posixpath.normpath(workspace)
        if self.workspace is not None and not self.workspace.startswith("/"):
            self.workspace = posixpath.abspath(self.workspace)
        self.directories = frozenset([self.workspace or UNKNOWN])
        self.written_files: dict[str, str] = {}
        self.destinations: set[Destination] = set()
        self._operations: dict[Operation, None] = {}
        self._analyze_source = analyze_source
        self._remaining_steps = _BASE_STEP_LIMIT + _STEPS_PER_CHARACTER * command_length

    def build_analysis(self) -> CommandAnalysis:
        return CommandAnalysis(tuple(self._operations), frozenset(self.destinations))

    def count_steps(self, step_count: int) -> None:
        self._remaining_steps -= step_count
        if self._remaining_steps < 0:
            raise AnalysisLimitError

    def analyze(self, source: str, language: str) -> None:
        """Add the operations of `source`, which is the command or code nested in it."""
        self.count_steps(len(source))
        if UNKNOWN in source:  # a run-time value in source code can be any code
            self.add("unparsed", [language])
        self._analyze_source(source.replace(UNKNOWN, "$_"), language, self)

    def add(self, effect: Effect, verbs: Iterable[str] = (), targets: Iterable[str] = ()) -> None:
        operation = Operation(
            effect,
            tuple(verb.lower().replace(UNKNOWN, "?") for verb in verbs),
            tuple(target.replace(UNKNOWN, "?") for target in targets),
        )
        self._operations[operation] = None

    def add_connection(self, verbs: list[str], urls: Iterable[str]) -> None:
        """Add a `"network"` operation, unless `urls` has only loopback hosts and is not empty."""
        urls = list(urls)
        hosts = [
            parse_hostname(url)
            for url in urls
            if is_ambiguous_url(url) or not is_loopback_host(parse_hostname(url))
        ]
        if hosts or not urls:
            known_hosts = [host for host in hosts if host and UNKNOWN not in host]
            self.add("network", verbs, known_hosts)
            self.destinations.update(Destination("host", host) for host in known_hosts)
            if known_hosts != hosts or any(map(is_ambiguous_url, urls)):
                self.add("unparsed", verbs)

    def add_file_change(
        self, effect: Effect, verbs: Iterable[str], paths: Iterable[str], *, recursive: bool = False
    ) -> None:
        """Add an operation for those of `paths` that are not ordinary files of the workspace.

        With `recursive`, the change destroys what is under each path, so the root counts too.
        """
        targets = [
            path
            for path in paths
            if not (effect == "modify" and _STREAM_DEVICE.fullmatch(path))
            and not all(self._is_writable(p, recursive) for p in self.resolve_path(path))
        ]
        if targets:
            self.add(effect, verbs, targets)

    def _is_writable(self, path: str, recursive: bool) -> bool:
        if self.workspace is None or UNKNOWN in path:
            return False
        if (relative := get_relative_path(path, self.workspace)) is None:
            is_scratch_file = not recursive and _TEMPORARY_FILE.fullmatch(path)
            return bool(is_scratch_file or get_relative_path(path, NEW_TEMPORARY_PATH))
        if recursive and not str(relative).strip("*?./"):
            return False
        return not may_match_agent_or_ci_file(relative)

    def is_in_workspace(self, path: str) -> bool:
        return self.workspace is not None and all(
            UNKNOWN not in resolved and get_relative_path(resolved, self.workspace) is not None
            for resolved in self.resolve_path(path)
        )

    def resolve_path(self, path: str) -> frozenset[str]:
        """Return the absolute forms of `path`, one for each possible working directory."""
        # In some shells the pattern `.*` matches `..`.
        if UNKNOWN in path or path.startswith("~") or re.search(r"(?:^|/)\.[*?\[][^/]*/", path):
            return frozenset([UNKNOWN])
        paths = [posixpath.join(directory, path) for directory in self.directories]
        self.count_steps(sum(map(len, paths)) // 100)
        resolved = {UNKNOWN if UNKNOWN in p else posixpath.normpath(p) for p in paths}
        return frozenset(resolved if len(resolved) <= _MAX_DIRECTORY_COUNT else [UNKNOWN])

    @contextmanager
    def change_directory(self, path: str) -> Iterator[None]:
        """Resolve relative paths against `path` until the block ends."""
        previous, self.directories = self.directories, self.resolve_path(path)
        try:
            yield
        finally:
            self.directories = previous
