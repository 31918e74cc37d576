"""Config handling for guards that wrap a runnable."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config

from ..compat.run_config import get_config, use_config
from ..core.concurrency import call_sync_or_async


class ConfigPropagationMixin:
    """Makes the config of a call the current one, so that a guard in a chain finds its graph."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with use_config(ensure_config(config)):
            return super().invoke(input, config, **kwargs)  # type: ignore[misc]

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with use_config(ensure_config(config)):
            return await super().ainvoke(input, config, **kwargs)  # type: ignore[misc]


async def invoke_without_callbacks(runnable: Any, value: Any, kwargs: Mapping[str, Any]) -> Any:
    """Invoke the wrapped `runnable`, so that callbacks and streams see only the guard's output."""
    config: RunnableConfig = {**get_config(), "callbacks": None}
    config.pop("run_id", None)
    with use_config(config):
        return await call_sync_or_async(runnable.invoke, runnable.ainvoke, value, **kwargs)
