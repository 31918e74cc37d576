"""The turn of a guard outside `create_agent`, where state has no key for the `CheckpointState`.

Each step saves it in a note that is named after the step's checkpoint, and later checkpoints refer
to that note. So a fork or a replay finds the state of its own branch.
"""

import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from ..compat.graph_invocation import GraphInvocation
from ..compat.run_config import get_checkpointer, get_graph_namespace
from .agent_run import AgentRun, has_new_input
from .checkpoint_notes import read_note, write_note
from .context_state import ContextState
from .pending_reviews import abandon_pending_reviews
from .subscriptions import Subscription
from .turn import TurnState, get_tool_scope


class GraphTurn:
    """A guard's turn, and its notes.

    Args:
        graph: The plain graph whose guards all share the turn. In an agent, in a tool or outside
            any graph it is None, and each call of a guard gets a turn of its own.

    Attributes:
        model_subscriptions: Those of the guarded model that was called last.
    """

    def __init__(self, turn: TurnState, graph: GraphInvocation | None = None) -> None:
        self.turn, self._graph, self.is_shared = turn, graph, graph is not None
        self.model_subscriptions: Sequence[Subscription] = ()
        self._saved: dict[str, Any] = {}
        self._reviewed_checkpoint_id: str | None = None

    @classmethod
    async def get_current(
        cls, context_state: ContextState, messages: Sequence[BaseMessage]
    ) -> GraphTurn:
        """Return the turn for the calling guard, creating it if necessary."""
        graph, agent = GraphInvocation.get_current(), AgentRun.get_current()
        shared: GraphTurn | None = graph.storage.get(context_state) if graph else None
        scope = get_tool_scope()
        if graph is None or agent or (shared and scope and scope.turn is shared.turn):
            parent = agent.turn if agent and agent.context_state is context_state else None
            return cls(TurnState(context_state, messages, parent=parent))
        if shared is None:
            stored, is_resumed = await _read_state(graph) if get_checkpointer() else (None, False)
            is_new = not is_resumed and (not messages or has_new_input(messages))
            turn = TurnState(context_state, messages, stored, is_new=is_new, is_stored=True)
            shared = graph.storage.setdefault(context_state, cls(turn, graph))
            if shared.turn is turn:  # parallel nodes race
                turn.attach(graph)
                await abandon_pending_reviews(turn, messages)
        return shared

    def mark_reviewed(self) -> None:
        """Keep a reviewer's decisions from this step's note, so that a replay pauses again."""
        self._reviewed_checkpoint_id = self._graph.get_checkpoint_id() if self._graph else None

    async def finish_call(self) -> None:
        """Close the events of a turn that is not shared, and save one that is."""
        if not self.is_shared:
            self.turn.close_events()
        await self.save()

    async def save(self) -> None:
        if not (self._graph and self.turn.can_resume):
            return
        if (stored := self.turn.serialize()) != self._saved:
            self._saved, checkpoint_id = stored, self._graph.get_checkpoint_id()
            suffix = "/reviewed" if checkpoint_id == self._reviewed_checkpoint_id else ""
            await write_note(name := f"links/{checkpoint_id}{suffix}", stored)
            self._graph.set_checkpoint_label(name)
            if get_graph_namespace() and not get_tool_scope():
                await write_note(_get_graph_note_name(), stored)


async def _read_state(graph: GraphInvocation) -> tuple[dict[str, Any] | None, bool]:
    """Return the stored state, and whether an earlier attempt of this very step wrote it."""
    if stored := await read_note(f"links/{graph.get_checkpoint_id()}"):
        return stored, True
    return await read_note(graph.get_checkpoint_label() or _get_graph_note_name()), False


def _get_graph_note_name() -> str:
    """Return the name of the note for a graph whose checkpoint refers to none.

    A subgraph starts each turn with an empty checkpoint, and release 0.3 wrote only this note.
    """
    namespace = get_graph_namespace()
    if not get_tool_scope():  # a sub-agent's run is a conversation of its own
        namespace = re.sub(r":[^|]*", "", namespace)  # without the task ids
    return "links/" + re.sub(r"[|:]", "/", namespace)
