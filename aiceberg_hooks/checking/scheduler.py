"""Scheduling of checks: starting them, awaiting their verdicts and writing their audit records."""

import atexit
import logging
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from functools import partial
from time import perf_counter
from typing import Protocol

from ..audit.decision import DecisionAction
from ..audit.log import log_event
from ..audit.recorder import AuditRecord, Recorder
from ..core.concurrency import (
    MAX_INLINE_CHARS,
    get_async_loop,
    get_current_task,
    offload_if_large,
    run_in_thread,
    run_sync,
    wait_for_futures,
)
from ..core.errors import ConfigError
from ..core.events import generate_id
from ..core.thread_pool import ThreadPool, register_after_fork
from ..core.verdicts import Verdict, make_unavailable_verdict
from ..engines import Engine
from ..engines.hosted.transport import MAX_CONNECTIONS
from .detector_runner import DetectorFuture, DetectorRunner
from .evaluator import Evaluator
from .pending_check import PendingCheck
from .rules import Rule, apply_rules
from .user_code import call_from_worker
from .verdict_cache import VerdictCache

FLUSH_TIMEOUT = 5.0
MAX_MONITOR_QUEUE = 10_000
_MONITOR_THREADS = 32
_CHARS_PER_TIMEOUT = 1_000_000  # a longer text takes several rounds of requests


class CloseReason(StrEnum):
    """The text that closes an input event that has no real output."""

    NO_OUTPUT = "(no output)"
    NOT_REPORTED = "(the answer is not reported)"
    NEW_TURN = "(the conversation moved on)"
    ENDED_EARLY = "(the run ended early)"
    HANDED_OFF = "(handed off)"
    MODEL_FAILED = "(the model call failed)"
    CALL_CHANGED = "(the call was changed before it ran)"


class ActiveTurn(Protocol):
    """A turn that may have open events when the context closes."""

    def abandon(self) -> None: ...


class CheckScheduler:
    """Evaluates checks, in worker threads wherever that can take time.

    Attributes:
        is_monitor_mode: Checks run in the background, and no run waits for them or acts on them.
        dropped_count: The number of checks that monitor mode dropped because its queue was full.
    """

    def __init__(
        self,
        engine: Engine,
        detector_runner: DetectorRunner,
        recorder: Recorder,
        *,
        is_monitor_mode: bool,
    ) -> None:
        self.engine, self.detector_runner, self.recorder = engine, detector_runner, recorder
        self.is_monitor_mode = is_monitor_mode
        self.rules: list[Rule] = []
        self.verdict_cache = VerdictCache()
        self.thread_pool = ThreadPool(_MONITOR_THREADS if is_monitor_mode else MAX_CONNECTIONS)
        self.dropped_count = 0
        self._reset_active_turns()
        register_after_fork(self._reset_active_turns)
        _schedulers.add(self)

    def _reset_active_turns(self) -> None:
        self.active_turns: weakref.WeakSet[ActiveTurn] = weakref.WeakSet()

    def can_run_inline(self, evaluator: Evaluator, char_count: int = 0) -> bool:
        """Return whether `start` evaluates `char_count` characters at once, in this thread."""
        needs_thread = self.is_monitor_mode or self.detector_runner.detectors
        return evaluator.is_in_process and not needs_thread and char_count <= MAX_INLINE_CHARS

    async def apply_rules(self, check: PendingCheck) -> Verdict:
        return await apply_rules(self.rules, check.event, check.target, check.evaluator.policy)

    def start(self, checks: Sequence[PendingCheck]) -> None:
        """Start evaluating `checks`, which share one evaluator, without waiting."""
        if not checks:
            return
        evaluator = checks[0].evaluator
        if self.can_run_inline(evaluator, sum(len(check.event.text) for check in checks)):
            self._evaluate(checks, [[]] * len(checks))
            return
        loop = None if self.is_monitor_mode else get_async_loop()
        for check in checks:
            check.future, check.loop = Future(), loop
        # In monitor mode the rules run first, in the worker, and may change the text.
        futures = [[]] * len(checks) if self.is_monitor_mode else self._start_detectors(checks)
        can_batch = evaluator.is_in_process or hasattr(self.engine, "check_many")
        batch: dict[PendingCheck, list[DetectorFuture]] = {}
        for check, check_futures in zip(checks, futures, strict=True):
            submit = partial(self._submit_checks, [check], [check_futures])
            if can_batch and check.is_batchable:
                batch[check] = check_futures
            elif check.closes:  # an output needs the engine's id of its input
                check.closes.add_done_callback(submit)
            else:
                submit()
        if batch:
            self._submit_checks(list(batch), list(batch.values()))

    def start_job(self, checks: Sequence[PendingCheck], job: Callable[[], None]) -> None:
        """Run `job`, which sets the verdicts of `checks`, in a worker thread."""
        for check in checks:
            check.future = Future()
        self._submit(checks, job)

    async def wait(self, checks: Sequence[PendingCheck]) -> None:
        """Wait for the verdicts. A check that times out gets an `unavailable` verdict."""
        pending = {c: c.future for c in checks if c.future and not c.future.done()}
        if pending:
            # The engine has its own deadline. This one also covers queues and DNS lookups.
            round_count = 1 + sum(len(check.event.text) for check in pending) // _CHARS_PER_TIMEOUT
            timeout = getattr(self.engine, "timeout", None)
            timeout = timeout and timeout * (round_count + 0.1) + 0.1
            await wait_for_futures(list(pending.values()), timeout)
            for check in pending:
                check.set_verdict(make_unavailable_verdict("timed out"), timeout or 0)

    async def evaluate_check(self, check: PendingCheck) -> Verdict:
        """Evaluate one check, rules included, and return its verdict.

        Raises:
            ConfigError: A setting is invalid.
        """
        if not self.is_monitor_mode:
            check.rule_verdict = await self.apply_rules(check)
        self.start([check])
        await self.wait([check])
        if check.config_error:
            raise check.config_error
        return check.known_verdict

    def close_event(self, check: PendingCheck, text: str) -> None:
        """Close the input event of `check` in the background, with an output of `text`."""
        if check.claim_close() and not check.evaluator.is_in_process:
            check.add_done_callback(
                lambda: check.event_id and self.thread_pool.submit(self._send_output, check, text)
            )

    async def record(self, decisions: Iterable[tuple[PendingCheck, DecisionAction]]) -> None:
        """Write an audit record for each check that has none yet."""
        claimed = [(check, action) for check, action in decisions if check.claim_record()]
        finding_count = sum(len(check.known_verdict.findings) for check, _ in claimed)
        records = (check.make_audit_record(action) for check, action in claimed)
        await self.write_records(await offload_if_large(finding_count, lambda: list(records)))

    async def write_records(self, records: Sequence[AuditRecord]) -> None:
        if records and self.recorder.may_block:
            await run_in_thread(self.recorder.write, records)
        else:
            self.recorder.write(records)

    def record_nowait(self, check: PendingCheck, action: DecisionAction) -> None:
        """`record` for sync code. On an event loop, the write goes to a worker thread."""
        if check.claim_record():
            self.write_record_nowait(check.make_audit_record(action))

    def write_record_nowait(self, record: AuditRecord) -> None:
        if self.recorder.may_block and get_current_task():
            self.thread_pool.submit(self.recorder.write, [record])
        else:
            self.recorder.write([record])

    def record_when_done(self, check: PendingCheck) -> None:
        """Record a check that nothing awaits, unless a hook may still have to act on it."""

        def record_if_final() -> None:
            if check.verdict and (check.verdict.clean or self.is_monitor_mode):
                self.record_nowait(check, "allowed" if check.verdict.clean else "observed")

        check.add_done_callback(record_if_final)

    def flush(self, timeout: float) -> bool:
        if not (is_drained := self.thread_pool.drain(timeout)):
            log_event(logging.WARNING, "aiceberg.unsent", checks=self.thread_pool.pending)
        return is_drained

    def close(self, timeout: float = FLUSH_TIMEOUT) -> None:
        for turn in list(self.active_turns):
            turn.abandon()
        self.flush(timeout)
        self.thread_pool.release_threads()
        self.detector_runner.thread_pool.release_threads()

    def _start_detectors(self, checks: Sequence[PendingCheck]) -> list[list[DetectorFuture]]:
        texts = [(check.event_after_rules.text, check.event.role) for check in checks]
        return self.detector_runner.start(texts, checks[0].loop)

    def _submit_checks(
        self, checks: list[PendingCheck], futures: list[list[DetectorFuture]]
    ) -> None:
        self._submit(checks, partial(self._evaluate_in_worker, checks, futures))

    def _submit(self, checks: Sequence[PendingCheck], job: Callable[[], None]) -> None:
        closes_sent_event = checks[0].closes and checks[0].closes.event_id
        is_full = self.is_monitor_mode and self.thread_pool.pending >= MAX_MONITOR_QUEUE
        if closes_sent_event or not is_full:
            self.thread_pool.submit(_run_job, checks, job)
            return
        self.dropped_count += len(checks)
        if self.dropped_count < 10 or self.dropped_count % 1000 == 0:
            log_event(logging.WARNING, "aiceberg.dropped", dropped=self.dropped_count)
        for check in checks:
            check.claim_record()
            _finish_check(check, make_unavailable_verdict("dropped"))

    def _evaluate_in_worker(
        self, checks: list[PendingCheck], futures: list[list[DetectorFuture]]
    ) -> None:
        if self.is_monitor_mode:
            for check in checks:
                check.rule_verdict = run_sync(self.apply_rules(check))
            futures = self._start_detectors(checks)
        if any(check.verdict is None for check in checks):
            self._evaluate(checks, futures)

    def _evaluate(
        self, checks: Sequence[PendingCheck], futures: Sequence[list[DetectorFuture]]
    ) -> None:
        evaluator, start_time = checks[0].evaluator, perf_counter()
        for check in checks:
            if check.closes:
                check.event.link.input_event_id, check.closes = check.closes.event_id, None
        try:
            verdicts = evaluator.evaluate(checks, futures)
        except ConfigError as error:
            verdicts = [make_unavailable_verdict(str(error))] * len(checks)
            for check in checks:
                check.config_error = error
        duration = (perf_counter() - start_time) / (len(checks) if evaluator.is_in_process else 1)
        if len(checks) > 1:
            _merge_batch_records(checks, verdicts)
        for check, verdict in zip(checks, verdicts, strict=True):
            if verdict.clean and check.rule_verdict.clean and check.event.link.run_id:
                key = (check.event.text,)
                self.verdict_cache.add(check.cache_scope, key, check.sensitive_values)
            _finish_check(check, verdict, duration)

    def _send_output(self, input_check: PendingCheck, text: str) -> None:
        event, link = input_check.event, input_check.event.link
        link = replace(
            link, id=generate_id(), input_id=link.id, input_event_id=input_check.event_id
        )
        event = replace(event, text=str(text), side="output", link=link)
        with suppress(Exception):  # the run has ended, so the event stays open
            if isinstance(text, CloseReason):
                call_from_worker(self.engine.check, event, None)
            else:  # it may quote the conversation, so the detectors must redact it first
                checks = [PendingCheck(event, input_check.target, input_check.evaluator)]
                input_check.evaluator.evaluate(checks, self._start_detectors(checks))


def _run_job(checks: Sequence[PendingCheck], job: Callable[[], None]) -> None:
    try:
        job()
    finally:
        for check in checks:  # no run may wait forever, whatever failed
            _finish_check(check, make_unavailable_verdict("the check failed"))


def _finish_check(check: PendingCheck, verdict: Verdict, duration: float = 0) -> None:
    link = check.event.link
    if link.session_start and link.session_sent:
        link.session_sent.set()  # releases the session's other events even if this one was not sent
    check.set_verdict(verdict, duration)


def _merge_batch_records(checks: Sequence[PendingCheck], verdicts: Sequence[Verdict]) -> None:
    """Leave one audit record for all the checks that passed in one request."""
    batch_sizes = Counter(verdict.event_id for verdict in verdicts if verdict.event_id)
    for check, verdict in zip(checks, verdicts, strict=True):
        if verdict.event_id and verdict.clean and (size := batch_sizes[verdict.event_id]) != 1:
            check.batch_size, batch_sizes[verdict.event_id] = size, 0
            if not size:
                check.claim_record()


_schedulers: weakref.WeakSet[CheckScheduler] = weakref.WeakSet()


@atexit.register
def _close_schedulers() -> None:
    for scheduler in list(_schedulers):
        scheduler.close()
