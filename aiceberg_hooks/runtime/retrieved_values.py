"""The values that a retriever masked, which a guarded model in the same conversation restores.

They are kept in the checkpoint. Without one, they last as long as the running chain and, if the
caller gave a thread id, until they expire from the context's cache.
"""

import re
from collections.abc import Mapping, Sequence

from langchain_core.messages import BaseMessage

from ..checking.pending_check import SensitiveValue
from ..compat.root_run import get_root_run_storage
from ..messages.text import map_text
from .turn import TurnState

_PLACEHOLDER = re.compile(r"\[([A-Z0-9]{1,64}_[0-9a-f]{12})\]")


def save_retrieved_values(turn: TurnState, values: Mapping[str, SensitiveValue]) -> None:
    """Keep `values`, which are keyed by the names of their placeholders."""
    entries = {name: [value.signal, value.value] for name, value in values.items()}
    turn.root.checkpoint.retrieved_values.update(entries)
    get_root_run_storage().update(entries)
    if turn.thread_id and not turn.root.can_resume:
        for name, entry in entries.items():
            turn.context_state.retrieved_values.put((turn.thread_id, name), entry)


def has_retrieved_values(turn: TurnState) -> bool:
    """Return False if no placeholder of a retriever can be restored in `turn`."""
    is_cached = turn.thread_id and turn.context_state.retrieved_values
    return bool(turn.root.checkpoint.retrieved_values or get_root_run_storage() or is_cached)


def unmask_retrieved_values(turn: TurnState, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Replace a retriever's placeholders with values that the turn's pseudonymizer will mask."""
    stored, cache = turn.root.checkpoint.retrieved_values, turn.context_state.retrieved_values
    chain_values = get_root_run_storage()

    def restore_value(match: re.Match[str]) -> str:
        name = match[1]
        entry = stored.get(name) or chain_values.get(name) or cache.get((turn.thread_id, name))
        if entry is None:
            return match[0]
        signal, value = stored[name] = entry
        turn.pseudonymizer.register_values([SensitiveValue(signal, value, is_whole=False)])
        return value

    if not has_retrieved_values(turn):
        return list(messages)
    return [map_text(m, lambda text: _PLACEHOLDER.sub(restore_value, text)) for m in messages]
