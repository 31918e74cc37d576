"""A bounded, thread-safe cache. A missing entry costs time and never changes a decision."""

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from hashlib import sha256
from typing import Any

from cachetools import TTLCache

from .thread_pool import register_after_fork

IDLE_TIMEOUT = 3600
"""The seconds after which an entry that has not been used is removed."""
_SWEEP_INTERVAL = 60


def compute_digest(*parts: str) -> bytes:
    """Return a 16-byte hash of `parts`."""
    return sha256("\0".join(parts).encode("utf-8", "surrogatepass")).digest()[:16]


class Cache[V]:
    """A least-recently-used cache whose entries expire after `IDLE_TIMEOUT`.

    Args:
        max_size: The limit on the sum of the entries' sizes.
        get_size: Returns the size of a value. It is called each time the entry is used, so a
            value may grow. By default each value has size 1.
    """

    def __init__(self, max_size: int, get_size: Callable[[V], int] | None = None) -> None:
        self._entries: TTLCache[Hashable, V] = TTLCache(
            max_size, IDLE_TIMEOUT, time.monotonic, get_size
        )
        self._reset_lock()
        register_after_fork(self._reset_lock)  # a fork may copy the lock while it is held
        _caches.add(self)

    def _reset_lock(self) -> None:
        self._lock = threading.RLock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._entries)

    def get(self, key: Hashable) -> V | None:
        with self._lock:
            if (value := self._entries.get(key)) is not None:
                self.put(key, value)
            return value

    def put(self, key: Hashable, value: V) -> None:
        """Store `value`. If it is larger than `max_size`, only remove the old entry."""
        with self._lock:
            try:
                self._entries[key] = value
            except ValueError:
                self.discard(key)
        _start_sweeper(os.getpid())

    def setdefault(self, key: Hashable, value: V) -> V:
        """Return the value under `key`, storing `value` first if there is none."""
        with self._lock:
            if (cached := self.get(key)) is not None:
                return cached
            self.put(key, value)
            return value

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def remove_expired(self, now: float | None = None) -> None:
        with self._lock:
            self._entries.expire(now)


_caches: weakref.WeakSet[Cache[Any]] = weakref.WeakSet()


def remove_expired_entries(now: float | None = None) -> None:
    """Remove from every cache the entries that are expired at the monotonic time `now`."""
    for cache in _caches.copy():
        cache.remove_expired(now)


@functools.cache
def _start_sweeper(pid: int) -> None:
    """Start one thread for each process, because a cache that is not used expires nothing."""

    def sweep_forever() -> None:
        while True:
            time.sleep(_SWEEP_INTERVAL)
            remove_expired_entries()

    with suppress(RuntimeError):  # the interpreter is exiting
        threading.Thread(target=sweep_forever, name="aiceberg-cache", daemon=True).start()
