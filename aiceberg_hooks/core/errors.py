"""The errors that this package raises.

AicebergError
├── ConfigError     an invalid setting or API key; `on_error="allow"` never covers it
├── Unavailable     a text could not be checked
└── Withheld        a guard blocked content where it cannot return a refusal
"""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, override


class AicebergError(Exception):
    """The base class of every error in this package."""


class ConfigError(AicebergError, ValueError):
    """A setting is missing or invalid. The message names the setting."""


class Unavailable(AicebergError):
    """An engine or a detector failed or timed out, so there is no verdict. A retry may succeed."""


class Withheld(AicebergError):
    """A guard blocked content where it cannot return a refusal, such as a structured output.

    Attributes:
        message: The error message. It does not contain the blocked content.
        aiceberg: The cause, with the keys of a refusal's `response_metadata["aiceberg"]`:
            `outcome`, `event_type`, `event_id`, `signals` and, if the verdict has one, `reason`.
    """

    def __init__(self, message: str, block_info: Mapping[str, Any]) -> None:
        Exception.__init__(self, message)
        self.message = message
        self.aiceberg = dict(block_info)

    @override
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.aiceberg)


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `ConfigError` for the setting `name` unless `value` is one of `choices`."""
    if value not in choices:
        choice_list = ", ".join(map(repr, choices))
        raise ConfigError(
            f"{name} must be one of {choice_list}; got {value!r}{suggest_match(value, choices)}"
        )


def require_names(name: str, values: Iterable[Any]) -> frozenset[str]:
    """Return the strings in the setting `name`. A tool or a function is replaced by its name.

    Raises:
        ConfigError: If `values` is not a list of those.
    """
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        hint = f", such as [{values!r}]" if isinstance(values, str) else f"; got {values!r:.40}"
        raise ConfigError(f"{name} takes a list of strings{hint}")
    names = [getattr(value, "name", getattr(value, "__name__", value)) for value in values]
    if invalid := [value for value in names if not isinstance(value, str)]:
        raise ConfigError(f"{name} takes a list of strings: put {invalid[0]!r} in quotes")
    return frozenset(names)


def suggest_match(word: object, choices: Iterable[str], min_similarity: float = 0.5) -> str:
    """Return an error message suffix that names the choice closest to `word`, or an empty one."""
    matches = get_close_matches(str(word).lower(), list(choices), 1, min_similarity)
    return f" (did you mean {matches[0]!r}?)" if matches else ""
