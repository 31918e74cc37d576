"""Notes: records that are stored with a thread's checkpoints, outside the graph's state.

They hold what cannot wait for the end of a step, or has no state key. Each is a checkpoint in a
namespace of its own, which the graph never reads.
"""

import base64
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.checkpoint.base import empty_checkpoint

from ..audit.log import log_event
from ..compat.run_config import get_checkpointer, get_configurable
from ..core.concurrency import call_sync_or_async, run_shielded
from ..core.errors import AicebergError

FORMAT_VERSION = 1
_CHECKPOINT_ID = "00000000-0000-6000-8000-000000000000"  # sorts before every real checkpoint


@contextmanager
def log_note_errors() -> Iterator[None]:
    """Log and suppress an error in the block, so that the run continues without its note."""
    try:
        yield
    except Exception as error:
        log_event(logging.ERROR, "aiceberg.note_failed", error=type(error).__name__)


async def write_note(name: str, value: Any) -> None:
    """Replace the note `name`. If the checkpointer fails, log the error and continue."""
    saver = get_checkpointer()
    with log_note_errors():
        type_name, data = saver.serde.dumps_typed(value)
        # Savers store a string inline, in the row that the next write replaces.
        values = {"note": f"{FORMAT_VERSION} {type_name} {base64.b64encode(data).decode()}"}
        checkpoint = {**empty_checkpoint(), "id": _CHECKPOINT_ID, "channel_values": values}
        checkpoint["channel_versions"] = versions = {"note": "1"}
        arguments = (_make_config(name), checkpoint, {"source": "update", "step": -1}, versions)
        await run_shielded(call_sync_or_async(saver.put, saver.aput, *arguments))


async def read_note(name: str) -> Any:
    """Return the value of the note `name`, or None.

    Raises:
        AicebergError: A later release wrote it.
    """
    saver = get_checkpointer()
    saved = await call_sync_or_async(saver.get_tuple, saver.aget_tuple, _make_config(name))
    if not (note := saved and saved.checkpoint["channel_values"].get("note")):
        return None
    version, _, payload = note.partition(" ")
    if int(version) > FORMAT_VERSION:
        raise AicebergError(f"this thread has note format {version}: upgrade aiceberg-hooks")
    type_name, data = payload.split(" ")
    return saver.serde.loads_typed((type_name, base64.b64decode(data)))


def _make_config(name: str) -> dict[str, Any]:
    thread_id = get_configurable()["thread_id"]
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": f"aiceberg/{name}"}}
