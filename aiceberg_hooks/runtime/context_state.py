"""The part of an `AicebergContext` that its hooks use."""

from dataclasses import dataclass, field
from typing import Any

from ..checking.evaluator import Evaluator
from ..checking.pending_check import PendingCheck
from ..checking.policy_source import PolicySource
from ..checking.scheduler import CheckScheduler
from ..compat.graph_invocation import get_run_context
from ..core.cache import Cache
from ..core.metadata import Metadata
from ..taint.sources import ProvenanceIndex

_MAX_THREADS = 4096
_MAX_INDEX_BYTES = 128_000_000
_MAX_RETRIEVED_CHARS = 10_000_000


@dataclass(eq=False)
class ContextState:
    """A context's settings, and its caches that outlive a run.

    Attributes:
        conversations: The identity and session of conversations that no checkpoint holds.
        open_events: The open events that checkpoints refer to, so that none is closed twice.
        provenance_indexes: The indexes of recent conversations, which are slow to rebuild.
        retrieved_values: Values that a retriever masked for a thread with no checkpointer.
        reported_tool_names: The unknown tool names that have been logged.
    """

    scheduler: CheckScheduler
    policies: PolicySource
    refusal: str
    fails_closed: bool
    streams_in_chunks: bool
    metadata: Metadata | None

    conversations: Cache[dict[str, Any]] = field(default_factory=lambda: Cache(_MAX_THREADS))
    open_events: Cache[PendingCheck] = field(default_factory=lambda: Cache(_MAX_THREADS))
    provenance_indexes: Cache[ProvenanceIndex] = field(
        default_factory=lambda: Cache(_MAX_INDEX_BYTES, ProvenanceIndex.get_size)
    )
    retrieved_values: Cache[list[str]] = field(
        default_factory=lambda: Cache(_MAX_RETRIEVED_CHARS, lambda entry: 200 + len(entry[1]))
    )
    reported_tool_names: set[str] = field(default_factory=set)

    @property
    def evaluator(self) -> Evaluator:
        """The evaluator outside a run."""
        return self.policies.default.evaluator

    def get_current_evaluator(self) -> Evaluator:
        """Return the evaluator for the calling run's `context`, or else the one outside a run."""
        context = get_run_context()
        return self.evaluator if context is None else self.policies.select_policy(context).evaluator
