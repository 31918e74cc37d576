"""A checkpointer that redacts messages before it stores them."""

import inspect
from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, override

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
)

from ..compat.checkpoint_writes import get_run_context
from ..context import AicebergContext
from ..core.cache import Cache
from ..core.concurrency import run_in_thread
from ..core.errors import ConfigError
from ..runtime.context_state import ContextState
from ..runtime.private_values import PrivateValueFinder
from .checkpoint_redaction import ChannelRedactor, MaskedValues

type Writes = Sequence[tuple[str, Any]]

_MAX_CACHED_MESSAGES = 50_000
_MAX_CACHED_CHECKPOINTS = 4096
_MAX_MASKED_VALUES = 100_000


def guard_checkpointer(
    saver: BaseCheckpointSaver[Any], ctx: AicebergContext
) -> BaseCheckpointSaver[Any]:
    """Wrap a checkpointer so that the messages it stores contain no value that the hooks redact.

    LangGraph stores a run's input before any hook runs. The wrapper redacts what is stored, and
    the running graph keeps the original. Application data, masked values and the arguments of
    pending tool calls are stored unchanged. Reads and all other methods go to `saver`.

    Args:
        saver: Any checkpointer, sync or async. One that is already guarded is returned as it is.
        ctx: Its policy, and its detectors that redact, apply. No service is called. In listen
            mode nothing is redacted.

    Returns:
        The checkpointer to give to the agent or graph. Its writes raise `Unavailable` if one of
        those detectors fails, unless `ctx` has `on_error="allow"`.

    Raises:
        ConfigError: `saver` is not a checkpointer, or `ctx` is not an `AicebergContext`.
    """
    if not isinstance(saver, BaseCheckpointSaver):
        raise ConfigError(
            f"guard_checkpointer takes a BaseCheckpointSaver, not {type(saver).__name__}. "
            "Call it inside the `with` block of from_conn_string"
        )
    if not isinstance(ctx, AicebergContext):
        raise ConfigError(f"ctx must be an AicebergContext, not {type(ctx).__name__}")
    if isinstance(saver, _GuardedSaver) or ctx.state.scheduler.is_monitor_mode:
        return saver
    saver_type: type = type(saver)
    return _make_proxy_type(saver_type)(saver, _WriteRedactor(ctx.state))


class _WriteRedactor:
    """Redacts the arguments of a saver's writes. Its caches hold hashes and names, and no text."""

    def __init__(self, state: ContextState) -> None:
        self._state = state
        self._clean_messages: Cache[tuple[bytes, ...]] = Cache(_MAX_CACHED_MESSAGES)
        self._clean_channels: Cache[set[str]] = Cache(_MAX_CACHED_CHECKPOINTS)
        self._masked_values: Cache[MaskedValues] = Cache(
            _MAX_MASKED_VALUES, lambda values: 1 + len(values.digests)
        )

    def redact_checkpoint(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> tuple[RunnableConfig, Checkpoint, CheckpointMetadata, ChannelVersions]:
        redactor = self._create_redactor(config)
        # Each checkpoint has the whole state. A channel that is unchanged since a parent in which
        # it was clean is skipped, so that a step's cost does not grow with the history.
        parent_key = (redactor.scope, config["configurable"].get("checkpoint_id"))
        clean_channels = (self._clean_channels.get(parent_key) or set()) - new_versions.keys()
        values = dict(checkpoint["channel_values"])
        for channel in values.keys() - clean_channels:
            previous_count = redactor.finding_count
            values[channel] = redactor.redact_channel(channel, values[channel])
            if redactor.finding_count == previous_count:
                clean_channels.add(channel)
        self._clean_channels.put((redactor.scope, checkpoint["id"]), clean_channels)
        if "metadata" in config:  # savers merge it into the checkpoint's
            config = {**config, "metadata": redactor.redact_value(config["metadata"], "state")}
        metadata = redactor.redact_value(metadata, "state")
        return config, {**checkpoint, "channel_values": values}, metadata, new_versions

    def redact_writes(self, config: RunnableConfig, writes: Writes) -> Writes:
        redactor = self._create_redactor(config)
        return [(channel, redactor.redact_channel(channel, value)) for channel, value in writes]

    def _create_redactor(self, config: RunnableConfig) -> ChannelRedactor:
        context = get_run_context(config)
        evaluator = (
            None if context is None else self._state.policies.select_policy(context).evaluator
        )
        finder = PrivateValueFinder(self._state, evaluator)
        scope = f"{finder.policy.id} {config['configurable']['thread_id']}"
        masked_values = self._masked_values.get(scope) or MaskedValues()
        self._masked_values.put(scope, masked_values)  # also updates its size
        return ChannelRedactor(finder, scope, self._clean_messages, masked_values)


class _GuardedSaver(BaseCheckpointSaver[Any]):
    """The proxy that `guard_checkpointer` returns."""

    _saver: BaseCheckpointSaver[Any]
    _redactor: _WriteRedactor

    def __init__(self, saver: BaseCheckpointSaver[Any], redactor: _WriteRedactor) -> None:
        vars(self).update(_saver=saver, _redactor=redactor)

    @override
    def __getattribute__(self, name: str) -> Any:
        # `__getattr__` would miss the methods that the base class defines.
        if name in vars(_GuardedSaver) or name in ("_saver", "_redactor") or name.startswith("__"):
            return super().__getattribute__(name)
        return getattr(self._saver, name)

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._saver, name, value)

    @override
    def __repr__(self) -> str:
        return f"guard_checkpointer({self._saver!r})"

    @override
    def with_allowlist(
        self, extra_allowlist: Collection[tuple[str, ...]]
    ) -> BaseCheckpointSaver[Any]:
        return type(self)(self._saver.with_allowlist(extra_allowlist), self._redactor)

    @override
    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        arguments = (config, checkpoint, metadata, new_versions)
        return self._saver.put(*self._redactor.redact_checkpoint(*arguments))

    @override
    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        arguments = (config, checkpoint, metadata, new_versions)
        return await self._saver.aput(
            *await run_in_thread(self._redactor.redact_checkpoint, *arguments)
        )

    @override
    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        writes = self._redactor.redact_writes(config, writes)
        _call_put_writes(self._saver.put_writes, config, writes, task_id, task_path=task_path)

    @override
    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        writes = await run_in_thread(self._redactor.redact_writes, config, writes)
        await _call_put_writes(
            self._saver.aput_writes, config, writes, task_id, task_path=task_path
        )


@cache
def _make_proxy_type(saver_type: type) -> type[_GuardedSaver]:
    """Mirror the methods of `saver_type`: LangGraph's server reads capabilities from the class."""
    names = (name for name in dir(saver_type) if name[0] != "_" and name not in vars(_GuardedSaver))
    attributes = {name: getattr(saver_type, name, None) for name in names}
    return type(f"Guarded{saver_type.__name__}", (_GuardedSaver,), attributes)


def _call_put_writes(method: Any, *args: Any, task_path: str) -> Any:
    """Pass `task_path` only to a saver that declares it, as LangGraph does."""
    has_task_path = "task_path" in inspect.signature(method).parameters
    return method(*args, task_path) if has_task_path else method(*args)
