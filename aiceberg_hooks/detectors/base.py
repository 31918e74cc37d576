"""The `Detector` type, and the decorator that builds one from a function."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.errors import ConfigError, require_choice, require_names
from ..core.events import ROLES, Role
from ..core.verdicts import ACTIONS, Action, Finding


@dataclass(frozen=True, eq=False)
class Detector:
    """A function from a text to findings, with the settings that a context needs to run it."""

    function: Callable[[Any], Any]
    signals: Mapping[str, Action]
    """Each signal that the function emits, with its default action. A bare span has the first."""
    roles: frozenset[str] = frozenset(ROLES)
    """The roles whose texts are scanned."""
    batch: bool = False
    """Whether the function takes a list of texts, and returns one result for each."""

    @property
    def name(self) -> str:
        return next(iter(self.signals))

    def __call__(self, text: Any) -> Any:
        return self.function(text)

    def findings(self, text: str, result: Any) -> tuple[Finding, ...]:
        """Convert the function's `result` for `text` to findings.

        Raises:
            ValueError: A span is out of bounds, or an action is unknown.
        """
        if result is None or isinstance(result, bool):
            result = [(0, len(text))] if result else []
        findings = []
        for item in result:
            if not isinstance(item, Finding):
                start, end = item.span() if isinstance(item, re.Match) else item
                item = Finding(self.name, start, end, self.signals[self.name])
            item = item._replace(start=operator.index(item.start), end=operator.index(item.end))
            if not (0 <= item.start <= item.end <= len(text) and item.action in ACTIONS):
                raise ValueError("a finding's span is out of bounds, or its action is unknown")
            if item.end > item.start:
                findings.append(item)
        return tuple(findings)


def detector(
    signal: str, *, action: Action = "flag", roles: Iterable[Role] = ROLES, batch: bool = False
) -> Callable[[Callable[[Any], Any]], Detector]:
    """Make a detector from a function of a text, for `AicebergContext(detectors=[...])`.

    The function may be sync or async. It returns `(start, end)` spans, regex matches or
    `Finding`s, or `True` for the whole text. If it raises, the check is `unavailable`.

    Args:
        signal: The name of what it finds, such as `"pii.name"`.
        action: The action for a finding, unless the policy overrides it.
        roles: The roles whose texts are scanned.
        batch: The function takes a list of texts, and returns one result for each.

    Returns:
        A decorator that converts the function to a `Detector`.

    Raises:
        ConfigError: `signal`, `action` or `roles` is invalid.
    """
    _require_signal(signal)
    return lambda function: build_detector(function, [signal], action, roles, batch=batch)


def build_detector(
    function: Callable[[Any], Any],
    signals: Iterable[str],
    action: Action,
    roles: Iterable[Role],
    *,
    batch: bool = False,
) -> Detector:
    """Validate `signals`, `action` and `roles`, and return a detector for `function`."""
    actions = dict.fromkeys(map(_require_signal, signals), action)
    require_choice("a detector's action", action, ACTIONS)
    role_names = require_names("roles=", roles)
    for role in role_names:
        require_choice("a detector's role", role, ROLES)
    return Detector(function, actions, role_names, batch)


def _require_signal(signal: object) -> str:
    if not (isinstance(signal, str) and re.fullmatch(r"[\w-]+(\.[\w-]+)*", signal)):
        raise ConfigError('a detector needs the name of a signal, as in @detector("pii.name")')
    return signal
