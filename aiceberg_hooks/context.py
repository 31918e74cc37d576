"""`AicebergContext`: the settings and the state that hooks share."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, Self, Unpack, overload, override

from .audit.decision import Decision
from .audit.recorder import Recorder
from .boundaries.custom_hook import HookRun
from .checking.detector_runner import DetectorRunner
from .checking.evaluator import Evaluator
from .checking.pending_check import PendingCheck
from .checking.policy_source import PolicySetting, PolicySource
from .checking.rules import Rule, RuleFunction
from .checking.scheduler import FLUSH_TIMEOUT, CheckScheduler
from .core.concurrency import run_sync
from .core.errors import ConfigError, Unavailable, require_choice
from .core.events import EVENT_TYPES, Event, EventType, Side
from .core.metadata import Metadata, resolve_metadata
from .core.policy import PolicyTarget
from .core.verdicts import Verdict
from .detectors import Detector
from .engines import Engine
from .engines.embedded import EmbeddedEngine
from .engines.hosted import Connection, HostedEngine, service_is_configured
from .engines.hosted.env_file import read_variables
from .engines.hosted.settings import load_settings
from .runtime.context_state import ContextState
from .runtime.trace_anonymization import TraceAnonymizer

type Source = Literal["user", "tool"]


class AicebergContext:
    """The engine, detectors, policy, rules and audit log, for any number of agents and threads.

    Args:
        engine: By default Aiceberg if it is configured, and otherwise the embedded engine.
        policy: The path of a TOML file, which is reloaded when it changes, or the same content as
            a dictionary, or a function from the run's `context` to either. By default
            `AICEBERG_POLICY`.
        detectors: Functions made with `@detector`. They run before any engine.
        mode: `"listen"` checks in the background, and neither changes nor delays a run.
        on_error: `"allow"` passes content whose check failed. It never covers a `ConfigError`.
        stream: `"hold"` streams an answer after it has passed, and `"windows"` in checked chunks
            while the model writes.
        refusal: The text of a refusal, for hooks that do not set their own.
        audit: The path of the audit log, a JSON Lines file.
        audit_text: Whether the audit log holds the texts, with sensitive values redacted.
        on_decision: Called with each `Decision`, off the event loop.
        metadata: Fields for events and audit records, or a function from the run's context to them.
        connection: Values that override the `AICEBERG_*` variables.

    Raises:
        ConfigError: An argument, a variable or the policy is invalid.
    """

    def __init__(
        self,
        engine: Engine | None = None,
        *,
        policy: PolicySetting | Callable[[Any], PolicySetting] = None,
        detectors: Iterable[Detector] = (),
        mode: Literal["enforce", "listen"] = "enforce",
        on_error: Literal["block", "allow"] = "block",
        stream: Literal["hold", "windows"] = "hold",
        refusal: str = "Sorry, I can't help with that.",
        audit: str | os.PathLike[str] | None = None,
        audit_text: bool = False,
        on_decision: Callable[[Decision], object] | None = None,
        metadata: Metadata | None = None,
        **connection: Unpack[Connection],
    ) -> None:
        require_choice("mode", mode, ("enforce", "listen"))
        require_choice("on_error", on_error, ("block", "allow"))
        require_choice("stream", stream, ("hold", "windows"))
        variables = read_variables()
        engine, runner = _select_engine(engine, connection, variables), DetectorRunner(detectors)
        recorder = Recorder(audit, audit_text, on_decision)
        self._scheduler = CheckScheduler(engine, runner, recorder, is_monitor_mode=mode == "listen")
        policy = variables.get("AICEBERG_POLICY") if policy is None else policy
        self.state = ContextState(
            self._scheduler,
            PolicySource(policy, partial(Evaluator, engine, detectors=runner.detectors)),
            refusal,
            fails_closed=on_error == "block",
            streams_in_chunks=stream == "windows",
            metadata=metadata,
        )
        self._trace_anonymizer = TraceAnonymizer(self.state)

    @override
    def __repr__(self) -> str:
        mode = "listen" if self._scheduler.is_monitor_mode else "enforce"
        return f"AicebergContext({self.engine!r}, mode={mode!r})"

    @property
    def engine(self) -> Engine:
        """The engine in use. It is read-only, because its verdicts are cached."""
        return self._scheduler.engine

    @engine.setter
    def engine(self, _: Engine) -> None:
        raise AttributeError("a context keeps its engine: make a new AicebergContext(engine)")

    @property
    def dropped(self) -> int:
        """The number of checks that listen mode has dropped because its queue was full."""
        return self._scheduler.dropped_count

    @overload
    def rule[F: RuleFunction](self, function: F, /) -> F: ...
    @overload
    def rule[F: RuleFunction](
        self, *types: EventType, side: Side | Literal["both"] = ...
    ) -> Callable[[F], F]: ...
    def rule(self, *types: Any, side: Side | Literal["both"] = "input") -> Any:
        """Register a sync or async function from an `Event` to a `Verdict` or `None`.

        The function may be called more than once for the same text.

        Args:
            types: The event types that it applies to. By default all.
            side: `"input"`, `"output"` or `"both"`.

        Raises:
            ConfigError: A type or `side` is unknown.
        """
        if len(types) == 1 and callable(types[0]):
            return self.rule(side=side)(types[0])
        for type_ in types:
            require_choice("a rule's event type", type_, EVENT_TYPES)
        require_choice("side", side, ("input", "output", "both"))
        sides: tuple[Side, ...] = ("input", "output") if side == "both" else (side,)

        def register_rule[F: RuleFunction](function: F) -> F:
            self._scheduler.rules.append(Rule(function, types or EVENT_TYPES, sides))
            return function

        return register_rule

    def run(self, state: Any, runtime: Any = None) -> HookRun:
        """Return the current run, for a custom hook or a node of a graph.

        In a wrapper, pass `request.state` and `request.runtime`.
        """
        return HookRun(self.state, state, getattr(runtime, "context", None))

    def check(self, text: str, source: Source = "user") -> Verdict:
        """Return the verdict on `text`, outside an agent.

        Args:
            source: `"user"` for a user's message, or `"tool"` for untrusted content.

        Raises:
            Unavailable: The check failed, and the context has `on_error="block"`.
            ConfigError: `source` or a setting of the engine is invalid.
        """
        return run_sync(self.acheck(text, source))

    async def acheck(self, text: str, source: Source = "user") -> Verdict:
        """The async version of `check`."""
        require_choice("source", source, ("user", "tool"))
        if not isinstance(text, str):
            raise TypeError(f"check() takes a str, not {type(text).__name__}")
        is_user = source == "user"
        event = Event(text, "user_agt") if is_user else Event(text, "agt_tool", "output", "tool")
        event.metadata = resolve_metadata(self.state.metadata, None)
        check = PendingCheck(event, PolicyTarget(event.role), self.state.get_current_evaluator())
        verdict = await self._scheduler.evaluate_check(check)
        await self._scheduler.record([(check, check.get_default_action(self.state.fails_closed))])
        if verdict.error and self.state.fails_closed and verdict.outcome != "blocked":
            raise Unavailable(verdict.error)
        return verdict

    def anonymize_trace(self, data: Any) -> Any:
        """Return `data` without secrets or personal data, for a tracer. `data` is not changed.

        Pass it as LangSmith's `Client(anonymizer=...)`. Masked values are removed too, and so is
        the hooks' own state. Objects become dictionaries, lists and strings. No service is called.

        Raises:
            Unavailable: A detector that redacts failed, and the context has `on_error="block"`.
        """
        return self._trace_anonymizer.anonymize(data)

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        """Wait for background checks. Returns False if some remain after `timeout` seconds."""
        return self._scheduler.flush(timeout)

    def close(self, timeout: float = FLUSH_TIMEOUT) -> None:
        """Close the events of unfinished runs, `flush`, and release threads and connections."""
        self._scheduler.close(timeout)
        for resource in (self.engine, self.state.policies.poller):
            getattr(resource, "close", lambda: None)()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _select_engine(engine: Any, connection: Connection, variables: Mapping[str, str]) -> Engine:
    if engine is None and (connection or service_is_configured(variables)):
        return HostedEngine(_settings=load_settings(connection, variables))
    if engine is None:
        return EmbeddedEngine()
    if connection:
        names = ", ".join(connection)
        raise ConfigError(f"{names} cannot go with engine=: give settings to HostedEngine")
    if isinstance(engine, type) or not callable(getattr(engine, "check", None)):
        raise ConfigError("engine= must be an object with a check(event) method")
    return engine  # type: ignore[no-any-return]
