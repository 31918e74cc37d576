"""User-defined fields for events and audit records, such as a tenant id."""

from collections.abc import Callable, Mapping
from typing import Any

from .errors import ConfigError

type Metadata = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
"""The fields, or a function that takes a run's `context=` and returns them."""


def resolve_metadata(metadata: Metadata | None, context: Any) -> Mapping[str, Any]:
    """Return the fields for a run with `context`. A function is not called if that is None.

    Raises:
        ConfigError: If the function raises an exception.
    """
    if not callable(metadata):
        return metadata or {}
    if context is None:
        return {}
    try:
        return dict(metadata(context))
    except Exception as error:
        raise ConfigError(f"the metadata= function raised {type(error).__name__}") from error
