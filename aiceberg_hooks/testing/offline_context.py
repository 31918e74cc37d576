"""A copy of an `AicebergContext` that calls no service and records nothing outside the scan."""

import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, wraps
from typing import Any, override

from ..audit.decision import Decision
from ..audit.recorder import AuditRecord, Recorder
from ..checking.evaluator import Evaluator
from ..context import AicebergContext
from ..detectors import judge
from ..engines.embedded import EmbeddedEngine

current_context_resolver: ContextVar[Callable[[AicebergContext], AicebergContext] | None] = (
    ContextVar("aiceberg_context_resolver", default=None)
)
"""Maps a context that custom middleware holds to its offline copy, during a replay."""


class SubstituteEngine(EmbeddedEngine):
    """Replaces an engine that may use the network. The policy may name that engine's signals."""


class _ListRecorder(Recorder):
    """Appends decisions to a list, and not to the log, the audit log or the telemetry."""

    def __init__(self, decisions: list[Decision]) -> None:
        super().__init__(None, False, None)
        self._decisions = decisions

    @override
    def write(self, records: Iterable[AuditRecord]) -> None:
        self._decisions += (record.decision for record in records)


def create_offline_context(
    ctx: AicebergContext,
    decisions: list[Decision],
    limitations: list[str],
    run_context: Any,
    policy_path: os.PathLike[str] | None,
) -> AicebergContext:
    """Copy the policy, rules, detectors and mode of `ctx`, which is not changed.

    Args:
        decisions: Receives the copy's decisions.
        limitations: Receives a sentence for each part of `ctx` that the copy replaces.
        run_context: The agent's `context=`, which may select the policy.
        policy_path: A policy file that replaces the policy of `ctx`.
    """
    scheduler, engine = ctx.state.scheduler, ctx.engine
    evaluator = ctx.state.policies.select_policy(run_context).evaluator
    if not evaluator.is_in_process:
        limitations.append(f"{type(engine).__name__}: the embedded engine replaced it.")
        engine = SubstituteEngine()
    detectors = []
    for detector in scheduler.detector_runner.detectors:
        if getattr(detector.function, "__module__", None) == judge.__module__:
            limitations.append(f"The chat model of the detector {detector.name}: it found nothing.")
            detector = replace(detector, function=lambda _: None)
        detectors.append(detector)

    offline_context = AicebergContext(
        engine,
        policy=policy_path or {},
        detectors=detectors,
        mode="listen" if scheduler.is_monitor_mode else "enforce",
        refusal=ctx.state.refusal,
        metadata=ctx.state.metadata,
    )
    if policy_path is None:
        offline_context.state.policies.default.evaluator = Evaluator(
            engine, evaluator.policy, detectors
        )
    offline_context.state.scheduler.rules += scheduler.rules
    offline_context.state.scheduler.recorder = _ListRecorder(decisions)
    return offline_context


@cache
def install_context_redirect() -> None:
    """Make `ctx.run` and `ctx.check` use the offline copy inside a replay, and nowhere else."""

    def redirect_method(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call_method(ctx: AicebergContext, *args: Any, **kwargs: Any) -> Any:
            resolve_context = current_context_resolver.get()
            return method(resolve_context(ctx) if resolve_context else ctx, *args, **kwargs)

        return call_method

    for name in ("run", "acheck"):  # `check` calls `acheck`
        setattr(AicebergContext, name, redirect_method(getattr(AicebergContext, name)))
