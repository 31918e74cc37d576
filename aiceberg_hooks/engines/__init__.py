"""Engines compute a verdict for an event. They do not depend on LangChain."""

from collections.abc import Awaitable
from typing import Protocol

from ..core.events import Event
from ..core.verdicts import Verdict


class Engine(Protocol):
    """Any object with a sync or async `check` method, which is called concurrently.

    If the verdict on an input event has an `event_id`, the engine later receives the output event
    that closes it. These attributes are optional:

    - `check_many(events)`: returns one verdict for each event of a batch of history messages.
    - `timeout`: the maximum duration of a check, in seconds.
    - `policy`: the base `Policy`, which the context's policy overrides.
    - `close()`: called when the context closes.
    """

    def check(self, event: Event) -> Verdict | Awaitable[Verdict]:
        """Return the verdict on `event`.

        Raises:
            ConfigError: A setting is invalid, which fails the run. Any other exception results
                in the outcome `unavailable`.
        """
