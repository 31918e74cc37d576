"""Combinations of hooks: `AicebergMiddleware`, and the defaults of the guards."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..context import AicebergContext
from ..core.tool_spec import ToolSpec
from .action_gate import build_gate
from .hook import Hook, OnCallFlag, OnFlag
from .input_gate import input_gate
from .memory_monitor import memory_monitor
from .middleware import CompositeMiddleware, Middleware, get_hooks
from .model_monitor import model_monitor
from .output_gate import output_gate
from .tool_monitor import tool_monitor


class AicebergMiddleware(CompositeMiddleware):
    """The five hooks that call the engine, as one middleware. List it after other middleware.

    A subclass can override any of LangChain's methods, and call `super()` to run the hooks.

    Args:
        ctx: By default a new `AicebergContext()`.
        on_flag: `"observe"` applies to every hook. `"review"` or a mapping applies to tool calls.
        refusal: The refusal's text. By default the context's.
        memory_tools: Names of tools to report as `agt_mem`.
        agent_tools: Names of tools that call another agent, to report as `agt_agt`.

    Raises:
        ConfigError: An argument is invalid.
    """

    def __init__(
        self,
        ctx: AicebergContext | None = None,
        *,
        on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
        refusal: str | None = None,
        memory_tools: Iterable[str] = (),
        agent_tools: Iterable[str] = (),
    ) -> None:
        self.ctx = ctx = ctx or AicebergContext()
        on_text_flag: OnFlag = "observe" if on_flag == "observe" else "block"
        text_hooks = (input_gate, output_gate, memory_monitor, model_monitor)
        middleware = [
            *(build(ctx, on_flag=on_text_flag, refusal=refusal) for build in text_hooks),
            tool_monitor(ctx, on_flag=on_flag, memory_tools=memory_tools, agent_tools=agent_tools),
        ]
        super().__init__(get_hooks(middleware))


def build_model_hook(ctx: AicebergContext, on_flag: OnFlag, refusal: str | None) -> Hook:
    return get_hooks([model_monitor(ctx, on_flag=on_flag, refusal=refusal)])[0]


def build_tool_hooks(ctx: AicebergContext) -> list[Hook]:
    return get_hooks([tool_monitor(ctx)])


def build_all_hooks(
    ctx: AicebergContext,
    *,
    around: Sequence[Any] = (),
    agent_tools: Iterable[str] = (),
    default_specs: Mapping[str, ToolSpec] | None = None,
    on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
    **gate_arguments: Any,
) -> list[Middleware]:
    """Return all six hooks in the recommended order, `around` other middleware.

    Args:
        default_specs: Specs that replace the gate's inference, and that the policy overrides.
        gate_arguments: `read_only`, `trusted`, `allow` and `authorizer`, as for `action_gate`.
    """
    choices = on_flag if isinstance(on_flag, Mapping) else {"*": on_flag}
    on_tool_flag: dict[str, OnCallFlag] = {
        name: "review" if choice == "review" else "block" for name, choice in choices.items()
    }
    return [
        input_gate(ctx),
        output_gate(ctx),
        memory_monitor(ctx),
        *around,
        model_monitor(ctx),
        tool_monitor(ctx, agent_tools=agent_tools, on_flag=on_tool_flag),
        build_gate(ctx, default_specs or {}, on_flag=on_flag, **gate_arguments),
    ]
