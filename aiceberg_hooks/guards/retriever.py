"""A retriever that checks each document."""

from typing import Any, override

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import Runnable

from ..compat.root_run import track_root_runs
from ..context import AicebergContext
from ..core.concurrency import offload_if_large, run_sync
from ..hooks.hook import OnFlag
from ..messages.app_data import extract_new_text
from ..messages.masking import Pseudonymizer
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem, select_unchecked
from ..runtime.graph_turn import GraphTurn
from ..runtime.pipeline import run_checks
from ..runtime.retrieved_values import save_retrieved_values
from ..runtime.routing import make_requests
from ..runtime.subscriptions import Boundary
from .memory import build_memory_hook, create_memory_run, raise_if_refused
from .wrapped_runnable import ConfigPropagationMixin, invoke_without_callbacks


def guard_retriever(
    retriever: Runnable[str, list[Document]], ctx: AicebergContext, *, on_flag: OnFlag = "block"
) -> BaseRetriever:
    """Return a retriever that checks each document separately, as an `agt_mem` event.

    It omits blocked documents, removes injected spans, and redacts or masks sensitive values.
    Metadata, order and the stored documents do not change. If a check fails, it raises
    `StoreWithheld`.

    Args:
        on_flag: `"block"` omits a flagged document, and `"observe"` only records it.

    Raises:
        ConfigError: An argument is invalid.
    """
    hook = build_memory_hook("guard_retriever", ctx, on_flag)
    track_root_runs()
    return _GuardedRetriever(retriever=retriever, hook=hook)


class _GuardedRetriever(ConfigPropagationMixin, BaseRetriever):
    """The wrapper that `guard_retriever` returns."""

    retriever: Any
    hook: Any

    @override
    def _get_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        return run_sync(self._aget_relevant_documents(query, run_manager=run_manager, **kwargs))

    @override
    async def _aget_relevant_documents(
        self, query: str, *, run_manager: Any, **kwargs: Any
    ) -> list[Document]:
        graph_turn = await GraphTurn.get_current(self.hook.ctx.state, ())
        run = create_memory_run(self.hook, graph_turn)
        documents = await invoke_without_callbacks(self.retriever, query, kwargs)
        requests = make_requests(run, Boundary.MEMORY, is_new=False, is_batchable=False)
        contents = [ContentItem(d.page_content, "memory", requests) for d in documents]
        metadata = [
            ContentItem(_extract_free_text(d.metadata), "memory", requests, on_edit="ignore")
            for d in documents
        ]
        await run_checks(run, items := [*contents, *metadata])
        # Omitting unchecked documents would look like a search that found nothing.
        raise_if_refused(run, select_unchecked(items), "The documents were withheld{}.")
        passed = {
            content: document
            for document, content, fields in zip(documents, contents, metadata, strict=True)
            if not (content.refusal or fields.refusal)
        }
        char_count = sum(len(content.text) for content in passed)
        texts = await offload_if_large(char_count, _mask_and_track, run, list(passed))
        await graph_turn.save()
        pairs = zip(passed.values(), texts, strict=True)
        return [document.model_copy(update={"page_content": text}) for document, text in pairs]


def _extract_free_text(metadata: dict[str, Any]) -> str:
    """Return titles and summaries, which a prompt may show, without ids, paths and scores."""
    lines = extract_new_text(list(metadata.values())).splitlines()
    return "\n".join(line for line in lines if line.count(" ") > 2)


def _mask_and_track(run: AgentRun, items: list[ContentItem]) -> list[str]:
    """Return the texts of `items` with sensitive values masked, and record their provenance."""
    turn, agent = run.turn.parent or run.turn, AgentRun.get_current()
    originals = texts = [item.text for item in items]
    values = [value for item in items for value in item.sensitive_values]
    if agent and agent.turn is turn and agent.subscriptions.masks_values:
        turn.pseudonymizer.register_values(values)  # the agent masks them in its prompts
    elif values:
        pseudonymizer = Pseudonymizer(turn.checkpoint.conversation["key"])
        pseudonymizer.register_values(values)
        texts = list(map(pseudonymizer.mask_text, originals))
        save_retrieved_values(turn, {pseudonymizer.get_placeholder(v.value): v for v in values})
    turn.retrieved_documents += dict.fromkeys((*texts, *originals))
    return texts
