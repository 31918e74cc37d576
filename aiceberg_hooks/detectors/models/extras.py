"""Helpers shared by the model detectors: optional dependencies and size limits."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import ConfigError
from ...core.events import Role
from ...core.verdicts import Finding

NON_DEVELOPER_ROLES: tuple[Role, ...] = ("user", "assistant", "tool", "context", "memory")


@contextmanager
def require_extra(extra: str, detector_name: str) -> Iterator[None]:
    """Convert an `ImportError` to a `ConfigError` that names the `extra` to install."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{detector_name}() needs the package {error.name}: "
            f'in a clone, run pip install ".[{extra}]"'
        ) from None


def make_size_limit_findings(text: str) -> list[Finding]:
    """Return a `limit.size` finding that blocks `text`, which exceeds a detector's limit."""
    return [Finding("limit.size", 0, len(text), "block")]
