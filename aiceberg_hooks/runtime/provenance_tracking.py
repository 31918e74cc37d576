"""The connection between a turn and its `ProvenanceTracker`."""

from typing import TYPE_CHECKING

from langchain_core.messages import BaseMessage

from ..compat.run_config import is_graph_inside_tool
from ..core.concurrency import offload_if_large
from ..messages.text import list_texts
from ..messages.tool_calls import get_tool_calls
from ..taint.provenance import ProvenanceTracker
from ..taint.provider_results import find_provider_results
from ..taint.sources import ProvenanceIndex
from ..taint.tool_catalog import ToolCatalog

if TYPE_CHECKING:
    from .agent_run import AgentRun
    from .turn import TurnState


def get_provenance(run: AgentRun) -> ProvenanceTracker:
    """Return the tracker of `run`, updated with its latest messages and documents."""
    tracker = _get_tracker(run.turn, is_stored=_is_stored(run))
    if settings := run.subscriptions.tool_settings:
        tracker.set_catalog(ToolCatalog(settings, run.tools, run.policy))
    while run.turn.retrieved_documents:
        tracker.add_document(run.turn.retrieved_documents.pop())
    if run.system_prompt and not tracker.system_prompts:
        tracker.add_message(run.system_prompt)
    tracker.add_messages(run.messages, run.checkpoint.blocked_messages, run.update.messages)
    return tracker


async def update_provenance(run: AgentRun) -> None:
    """Index the new messages now, off the event loop if they are long."""
    documents = run.turn.retrieved_documents
    # In a plain graph, a gate in another node may need to know which text was retrieved.
    if run.subscriptions.tracks_provenance or (documents and _is_stored(run)):
        tracker = _get_tracker(run.turn, is_stored=True)
        if (messages := tracker.get_new_messages(run.messages)) or documents:
            parts = [(message.content, get_tool_calls(message)) for message in messages]
            char_count = sum(map(len, [*documents, *list_texts(parts)]))
            await offload_if_large(char_count, get_provenance, run)


async def track_provider_results(run: AgentRun, reply: BaseMessage) -> None:
    """Index what the provider's own tools returned in `reply`, before its calls are checked."""
    if run.subscriptions.tracks_provenance and any(find_provider_results(reply)):
        await offload_if_large(len(str(reply.content)), run.provenance.add_provider_results, reply)


def cache_provenance(turn: TurnState) -> None:
    """Keep the index of a turn that has ended, so that the next turn need not rebuild it."""
    if turn.provenance_tracker and turn.can_resume and not turn.parent:
        index = turn.provenance_tracker.index
        turn.context_state.provenance_indexes.put(index.id, index)


def _is_stored(run: AgentRun) -> bool:
    return run.subscriptions.tracks_provenance or (run.turn.can_resume and not run.is_agent)


def _get_tracker(turn: TurnState, *, is_stored: bool) -> ProvenanceTracker:
    if turn.provenance_tracker:
        return turn.provenance_tracker
    stored = turn.checkpoint.provenance if is_stored else {}
    parent = None
    if turn.parent:
        parent = _get_tracker(turn.parent, is_stored=False)
        parent.add_messages(turn.parent.messages, turn.parent.checkpoint.blocked_messages)
    cached = turn.context_state.provenance_indexes.get(stored.get("id"))
    index = parent.index if parent else cached or ProvenanceIndex(stored.get("id"))
    is_sub_agent = bool(turn.tool_scope) or is_graph_inside_tool()
    tracker = ProvenanceTracker(index, stored, parent=parent, is_sub_agent=is_sub_agent)
    turn.provenance_tracker = turn.provenance_tracker or tracker  # parallel tools race
    return turn.provenance_tracker
