"""The `policy=` argument: a dictionary, a file, or a function that selects one for each run."""

import inspect
import json
import logging
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..audit.log import log_event
from ..core.cache import Cache, compute_digest
from ..core.errors import ConfigError
from ..core.policy import Policy
from ..core.policy_file import PolicyFile, PolicyPoller
from .evaluator import Evaluator

type PolicySetting = str | os.PathLike[str] | Mapping[str, Any] | None

_MAX_CACHED_POLICIES = 4096
_CHARS_PER_POLICY = 10_000  # a larger policy counts as several


class CompiledPolicy:
    """The evaluator for a dictionary, or for the latest valid content of a file."""

    def __init__(
        self, setting: Any, build_evaluator: Callable[[Policy], Evaluator], poller: PolicyPoller
    ) -> None:
        self._build_evaluator = build_evaluator
        if isinstance(setting, str | os.PathLike):
            self._file = PolicyFile(setting, self._apply_file, _log_invalid_policy)
            poller.add_file(self._file)
        elif isinstance(setting, Mapping | None):
            self.evaluator = build_evaluator(Policy.from_dictionary(setting or {}))
        else:
            raise ConfigError("policy= takes the path of a TOML file, or a dictionary")

    def _apply_file(self, policy: Policy) -> None:
        self.evaluator = self._build_evaluator(policy)
        log_event(logging.INFO, "aiceberg.policy", policy=self.evaluator.policy.id)


class PolicySource:
    """Compiles the policies of one context.

    Attributes:
        default: The policy outside a run. It is empty if `setting` is a function.

    Raises:
        ConfigError: `setting` is invalid.
    """

    def __init__(
        self,
        setting: PolicySetting | Callable[[Any], PolicySetting],
        build_evaluator: Callable[[Policy], Evaluator],
    ) -> None:
        if inspect.iscoroutinefunction(setting):
            raise ConfigError("the policy= function must not be async")
        self._function = setting if callable(setting) else None
        self._build_evaluator, self.poller = build_evaluator, PolicyPoller()
        self.default = CompiledPolicy(
            None if self._function else setting, build_evaluator, self.poller
        )
        self._compiled: Cache[tuple[CompiledPolicy, int]] = Cache(
            _MAX_CACHED_POLICIES, lambda e: e[1]
        )

    def select_policy(self, context: Any) -> CompiledPolicy:
        """Return the policy for a run that was given `context=`.

        Raises:
            ConfigError: The function raised, or returned an invalid policy.
        """
        if self._function is None:
            return self.default
        try:
            setting = self._function(context)
            # Not `repr`, which for another kind of mapping may show an address and not the content.
            text = json.dumps(setting, default=_serialize)
            if (entry := self._compiled.get(key := compute_digest(text))) is None:
                compiled = CompiledPolicy(setting, self._build_evaluator, self.poller)
                self._compiled.put(key, entry := (compiled, 1 + len(text) // _CHARS_PER_POLICY))
        except Exception as error:
            name = getattr(self._function, "__name__", type(self._function).__name__)
            raise ConfigError(f"the policy= function {name} failed: {error!r}") from error
        return entry[0]


def _serialize(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Collection) else str(value)


def _log_invalid_policy(error: ConfigError) -> None:
    log_event(logging.ERROR, "aiceberg.policy_broken", error=str(error))
