"""A bounded thread pool that works after a fork and never delays interpreter shutdown.

`ThreadPoolExecutor` does neither, and its `submit` can deadlock when a finalizer calls it.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_TIMEOUT_SECONDS = 30
_DRAIN_POLL_SECONDS = 0.002


def register_after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each forked child, without keeping its object alive."""
    _fork_callbacks[method.__self__] = method.__name__  # type: ignore[attr-defined]


def _run_fork_callbacks() -> None:
    for owner, method_name in list(_fork_callbacks.items()):
        getattr(owner, method_name)()


_fork_callbacks: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_run_fork_callbacks)


def call_in_thread[T](job: Callable[[], T], timeout: float | None = None) -> T:
    """Run `job` in a thread and wait: async servers reject file I/O on the event loop thread."""
    pool = ThreadPool(1)
    try:
        return pool.submit(job).result(timeout)
    finally:
        pool.release_threads()


class ThreadPool:
    """Runs jobs on up to `max_threads` threads, which start on demand and exit when idle."""

    def __init__(self, max_threads: int) -> None:
        self._max_threads = max_threads
        self._reset_state()
        register_after_fork(self._reset_state)

    def _reset_state(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._lock = threading.RLock()
        self._thread_count = 0
        self.pending = 0

    def submit[T](self, job: Callable[..., T], *args: Any) -> Future[T]:
        """Schedule `job(*args)` in a copy of the current context."""
        future: Future[T] = Future()
        context = copy_context()
        with self._lock:
            self.pending += 1
            self._jobs.put((future, lambda: context.run(job, *args)))
            needs_thread = self._thread_count < min(self.pending, self._max_threads)
            self._thread_count += needs_thread
        if needs_thread:
            try:
                threading.Thread(target=self._run_worker, name="aiceberg", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting, or out of threads
                self._run_worker(idle_timeout=0)
        return future

    def drain(self, timeout: float) -> bool:
        """Wait until no job is pending. Return False if `timeout` seconds pass first."""
        deadline = time.monotonic() + timeout
        while self.pending and time.monotonic() < deadline:
            time.sleep(_DRAIN_POLL_SECONDS)
        return not self.pending

    def release_threads(self) -> None:
        """Make the threads exit once the queue is empty. The pool remains usable."""
        for _ in range(self._thread_count):
            self._jobs.put(None)

    def _run_worker(self, idle_timeout: float = _IDLE_TIMEOUT_SECONDS) -> None:
        while True:
            while self._run_next_job(idle_timeout):
                pass
            with self._lock:
                if self._thread_count > self.pending:
                    self._thread_count -= 1
                    return

    def _run_next_job(self, idle_timeout: float) -> bool:
        try:
            entry = self._jobs.get(timeout=idle_timeout)
        except Empty:
            return False
        if entry is None:
            return False
        future, job = entry
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
        with self._lock:
            self.pending -= 1
        return True
