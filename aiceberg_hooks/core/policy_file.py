"""Loading a policy from a TOML file, and reloading it when the file changes."""

import os
import threading
import time
import tomllib
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .errors import ConfigError
from .policy import Policy
from .thread_pool import call_in_thread, register_after_fork

_POLL_INTERVAL_SECONDS = 0.4
_MIN_IDLE_RATIO = 20  # with many files, polling still takes at most about 5% of the time
_MAX_BYTES = 1_000_000


class PolicyFile:
    """Loads a policy file. A `PolicyPoller` reloads it when it changes.

    A file that loses all its settings counts as a failed reload.

    Args:
        path: The path of the TOML file.
        on_load: Called with each policy. It may reject one by raising `ConfigError`.
        on_error: Called with the error of a failed reload. The last valid policy stays in force.

    Raises:
        ConfigError: If the first load fails.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        on_load: Callable[[Policy], None],
        on_error: Callable[[ConfigError], None],
    ) -> None:
        self._on_load, self._on_error = on_load, on_error
        self._has_settings = False
        self.path = call_in_thread(lambda: Path(path).expanduser().absolute())
        self._loaded_content = self._polled_content = call_in_thread(self._read_content)
        self._load_policy(self._polled_content)

    def _read_content(self) -> bytes | str:
        """Return the file's bytes, or an error message."""
        try:
            with open(self.path, "rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            return f"it cannot be read: {error.strerror}"
        return content if len(content) <= _MAX_BYTES else f"it is larger than {_MAX_BYTES:,} bytes"

    def _load_policy(self, content: bytes | str) -> None:
        try:
            if isinstance(content, str):
                raise ConfigError(content)
            settings = tomllib.loads(content.decode("utf-8-sig"))
            if self._has_settings and not settings:  # `generate > policy.toml` truncates first
                raise ConfigError("it has no settings. To clear the policy, write `phrases = []`")
            self._on_load(Policy(settings))
        except UnicodeDecodeError:
            raise ConfigError(f"{self.path} is not UTF-8: save it in that encoding") from None
        except tomllib.TOMLDecodeError as error:
            hint = 'Text goes in straight quotes ("…"), and a pattern in single ones'
            raise ConfigError(f"{self.path} is not valid TOML: {error}. {hint}") from None
        except ConfigError as error:
            raise ConfigError(f"{self.path}: {error}") from None
        except Exception as error:  # such as RecursionError, or ValueError for a huge integer
            cause = f"{type(error).__name__}: {error}"
            raise ConfigError(f"{self.path} cannot be loaded: {cause}") from None
        self._has_settings = bool(settings)

    def reload_if_changed(self) -> None:
        # A write may be in progress, so the content must be equal in two consecutive polls.
        previous_content, self._polled_content = self._polled_content, self._read_content()
        if previous_content == self._polled_content != self._loaded_content:
            self._loaded_content = self._polled_content
            try:
                self._load_policy(self._polled_content)
            except ConfigError as error:
                self._on_error(error)


class PolicyPoller:
    """One background thread that reloads policy files for as long as something else holds them."""

    def __init__(self) -> None:
        self._files: weakref.WeakSet[PolicyFile] = weakref.WeakSet()
        self._closed: threading.Event | None = None

    def add_file(self, file: PolicyFile) -> None:
        self._files.add(file)
        if self._closed is None:
            self._start_thread()
            register_after_fork(self._start_thread)

    def close(self) -> None:
        if self._closed:
            self._closed.set()

    def _start_thread(self) -> None:
        self._closed = threading.Event()
        arguments = (weakref.ref(self), self._closed)
        threading.Thread(target=_poll, args=arguments, name="aiceberg-policy", daemon=True).start()

    def _reload_files(self) -> None:
        for file in self._files.copy():
            with suppress(Exception):  # a failure of `on_error` must not end the polling
                file.reload_if_changed()


def _poll(reference: weakref.ref[PolicyPoller], closed: threading.Event) -> None:
    delay = _POLL_INTERVAL_SECONDS
    while not closed.wait(delay) and (poller := reference()):
        start_time = time.thread_time()
        poller._reload_files()
        delay = max(_POLL_INTERVAL_SECONDS, _MIN_IDLE_RATIO * (time.thread_time() - start_time))
        del poller  # the reference would prevent garbage collection during the wait
