"""Access to the running graph through LangGraph's `PregelLoop`."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.tools import BaseTool
from langgraph._internal._typing import MISSING
from langgraph.errors import EmptyChannelError, GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolNode

from .run_config import get_configurable

_HAS_ENDED = "_aiceberg_ended"
_LABEL_KEY = "__aiceberg__"  # stands where a node's name would, and LangGraph carries it along


class GraphInvocation:
    """One `invoke` or `stream` of a graph.

    Attributes:
        storage: A dictionary that all nodes share until the invocation ends.
    """

    def __init__(self, loop: Any) -> None:
        self._loop = loop
        self.storage: dict[Any, Any] = vars(loop).setdefault("_aiceberg", {})

    @classmethod
    def get_current(cls) -> GraphInvocation | None:
        """Return the invocation that the caller runs in. It never raises.

        Returns:
            None outside a graph, and in a task that has outlived the node that started it.
        """
        configurable = get_configurable()
        try:
            call = configurable["__pregel_call"]
            if isinstance(call, FunctionType):  # a node with a timeout wraps it
                call = _get_closure_value(call, "call")
            loop = call.keywords["schedule_task"].__self__
            is_running = (
                loop.stack._exit_callbacks and configurable["__pregel_task_id"] in loop.tasks
            )
        except AttributeError, KeyError, ValueError:
            return None
        return cls(loop) if is_running and _HAS_ENDED not in vars(loop) else None

    def get_checkpoint_id(self) -> str:
        """Return the id of the checkpoint that the current step started from."""
        return str(self._loop.checkpoint["id"])

    def get_checkpoint_label(self) -> str | None:
        """Return the label that `set_checkpoint_label` last set in this checkpoint's ancestors."""
        return next(iter(self._loop.checkpoint["versions_seen"].get(_LABEL_KEY, ())), None)

    def set_checkpoint_label(self, label: str) -> None:
        """Store `label` in the next checkpoint and all its descendants, outside their state."""
        self._loop.checkpoint["versions_seen"][_LABEL_KEY] = {label: "1"}

    def get_state_value(self, key: str) -> Any:
        """Return the value of the state key `key`, or None if it has none."""
        try:
            return self._loop.channels[key].get()
        except KeyError, EmptyChannelError:
            return None

    def merges_by_id(self, key: str) -> bool:
        """Return whether a message written to `key` replaces the one with the same id."""
        first, second, edit = AIMessage("", id="1"), AIMessage("", id="2"), AIMessage("a", id="1")
        try:
            channel = self._loop.channels[key].from_checkpoint(MISSING)  # an empty copy
            channel.update([[first, second]])
            channel.update([[edit]])
            return list(channel.get()) == [edit, second]
        except Exception:  # the application's reducer may reject anything
            return False

    def get_managed_values(self) -> list[Any]:
        return list(self._loop.managed.values())

    def get_tool_nodes(self) -> list[ToolNode]:
        nodes = self._loop.nodes.values()
        return [node.bound for node in nodes if isinstance(node.bound, ToolNode)]

    def get_tools(self) -> dict[str, BaseTool]:
        nodes = self.get_tool_nodes()
        return {name: tool for node in nodes for name, tool in node.tools_by_name.items()}

    def get_system_prompt(self) -> BaseMessage | None:
        """Return the `system_prompt` of `create_agent`, before any middleware has changed it."""
        node = self._loop.nodes["model"].bound.func
        prompt: BaseMessage | None = _get_closure_value(node, "system_message")
        return prompt

    def add_end_callback(self, callback: Callable[[bool], None]) -> None:
        """Call `callback(may_resume)` at the end. `may_resume` is True after a pause or error."""

        def handle_exit(_: object, error: BaseException | None, __: object) -> None:
            has_failed = isinstance(error, Exception) and not isinstance(error, ParentCommand)
            is_paused = any(w[1] == "__interrupt__" for w in self._loop.checkpoint_pending_writes)
            vars(self._loop)[_HAS_ENDED] = True
            self.storage.clear()
            callback(has_failed or isinstance(error, GraphInterrupt) or bool(is_paused and error))

        self._loop.stack.push(handle_exit)


def has_stale_config() -> bool:
    """Return whether the current config was inherited from a node that has finished."""
    return "__pregel_call" in get_configurable() and GraphInvocation.get_current() is None


def get_run_context() -> Any:
    """Return the `context=` of the calling run, or None outside a run."""
    runtime = None if has_stale_config() else get_configurable().get("__pregel_runtime")
    return getattr(runtime, "context", None)


def _get_closure_value(function: Any, name: str) -> Any:
    return function.__closure__[function.__code__.co_freevars.index(name)].cell_contents
