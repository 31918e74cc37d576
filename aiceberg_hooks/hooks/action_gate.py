"""The hook between what an agent has read and what it does."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ..boundaries.human_review import review_flagged_calls
from ..boundaries.model_call import call_model_buffered
from ..boundaries.node_update import NodeUpdate, build_node_update
from ..checking.user_code import call_from_run
from ..context import AicebergContext
from ..core.cache import Cache
from ..core.concurrency import offload_if_large
from ..core.errors import ConfigError, require_names
from ..core.tool_spec import ToolSpec
from ..core.verdicts import PASSED, Verdict
from ..messages.roles import get_role
from ..runtime.agent_run import AgentRun
from ..runtime.content_item import ContentItem
from ..runtime.provenance_tracking import update_provenance
from ..runtime.subscriptions import Boundary, DeferredVerdicts
from ..runtime.turn import TurnState
from ..runtime.unknown_tools import report_unknown_tools
from ..taint.allowlist import Allowlist
from ..taint.analyzer import build_verdict, find_flows, is_tainted
from ..taint.authorizer import AuthorizationRequest, CallDecision, build_request
from ..taint.call_context import CallContext, TaintFlow
from ..taint.tool_catalog import ToolCatalog, ToolSettings
from ..taint.url_exfiltration import make_url_detector
from .authorization import Authorizer, build_authorize
from .hook import Hook, OnCallFlag
from .middleware import Middleware, build_middleware

type Allow = Iterable[str] | Callable[[Any], Any]

_ADVICE = "Tell the user what you wanted to do, with the exact values, and ask whether to proceed."
_MAX_CACHED_ALLOWLISTS = 1024
_RENDERING_COST = 3  # over scanning, for each character of an answer with hostile markup


def action_gate(
    ctx: AicebergContext,
    *,
    read_only: Iterable[str] = (),
    trusted: Iterable[str] = (),
    allow: Allow = (),
    authorizer: Authorizer | None = None,
    on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
) -> Middleware:
    """Return middleware that flags tool calls that follow untrusted content. List it last.

    It decides by each tool's spec, the user's request and the provenance of the arguments. It also
    removes images and links from the answer that would exfiltrate data.

    Args:
        read_only: Names of tools that change nothing. One that takes a URL may follow links.
        trusted: Names of tools whose results are trusted like the developer's words.
        allow: Addresses, hosts and other values that are always trusted, with `*` as a wildcard.
            Or a function that returns them, given the run's `context`.
        authorizer: Decides whether the user asked for a call, in place of the rules. A chat model,
            a model's name, or a sync or async function from an `AuthorizationRequest` to a bool.
        on_flag: `"block"`, `"observe"` or `"review"`, or one of them for each tool name with `"*"`
            for the rest. `"review"` needs a checkpointer.

    Raises:
        ConfigError: An argument is invalid. A run raises it if an `allow` function fails.
    """
    return build_gate(ctx, {}, read_only, trusted, allow, authorizer, on_flag)


def build_gate(
    ctx: AicebergContext,
    default_specs: Mapping[str, ToolSpec],
    read_only: Iterable[str] = (),
    trusted: Iterable[str] = (),
    allow: Allow = (),
    authorizer: Authorizer | None = None,
    on_flag: OnCallFlag | Mapping[str, OnCallFlag] = "block",
) -> Middleware:
    """Return `action_gate`, with `default_specs` in place of the inference for those tools."""
    choices = dict(on_flag) if isinstance(on_flag, Mapping) else {"*": on_flag}
    settings = ToolSettings(
        require_names("read_only=", read_only), require_names("trusted=", trusted), default_specs
    )
    gate = _Gate(settings, allow, authorizer, choices)
    hook = Hook("action_gate", ctx)
    hook.subscribe(
        Boundary.TOOL_CALL,
        "agt_tool",
        choices.get("*", "block"),
        on_flag_by_tool=choices,
        evaluate=gate.evaluate_calls,
        tool_settings=settings,
        advice=_ADVICE,
    )
    hook.subscribe(Boundary.ANSWER, "user_agt", gate.on_url_flag, evaluate=gate.evaluate_answers)

    @hook.before_agent
    async def index_user_input(run: AgentRun) -> NodeUpdate:
        """Index it before a summarizer removes it, or other middleware adds to it."""
        await gate.get_allowlist(run)  # a function that fails stops the run before it starts
        await update_provenance(run)
        return await build_node_update(run)

    hook.wrap_model_call(call_model_buffered)
    if "review" in choices.values():
        hook.after_model(review_flagged_calls)
    return build_middleware(hook)


class _Gate:
    """The evaluators of one action gate."""

    def __init__(
        self,
        settings: ToolSettings,
        allow: Allow,
        authorizer: Authorizer | None,
        choices: Mapping[str, str],
    ) -> None:
        self.on_url_flag = "observe" if choices.get("*") == "observe" else "block"
        self._settings = settings
        self._allow = allow if callable(allow) else Allowlist(allow)
        self._allowlists = Cache[Allowlist](_MAX_CACHED_ALLOWLISTS)
        self._allowlist_by_turn = WeakKeyDictionary[TurnState, Allowlist]()
        self._authorize = None if authorizer is None else build_authorize(authorizer)

    async def evaluate_calls(
        self, run: AgentRun, items: Sequence[ContentItem]
    ) -> list[Verdict] | DeferredVerdicts:
        """Apply the rules to the calls of one step, then ask the authorizer about them."""
        allowlist = await self.get_allowlist(run)
        await update_provenance(run)
        tracker, catalog = run.provenance, ToolCatalog(self._settings, run.tools, run.policy)
        report_unknown_tools(run)  # under `guard_tools`, no hook has seen the reply

        def analyze_call(call: Any) -> tuple[list[TaintFlow], AuthorizationRequest | None]:
            context = CallContext(call, tracker, catalog, allowlist)
            flows = find_flows(context)
            if not (self._authorize and is_tainted(context)):
                return flows, None
            pseudonymizer = run.turn.pseudonymizer
            mask = pseudonymizer.mask_text if pseudonymizer else str
            return flows, build_request(context, flows, _get_system_prompt(run, mask), mask)

        cost = sum(len(item.text) for item in items) + tracker.get_query_cost()
        analyses = await offload_if_large(cost, lambda: [analyze_call(i.call) for i in items])
        requests = [request for _, request in analyses if request]
        if not (requests and (authorize := self._authorize)):
            return [build_verdict(flows) for flows, _ in analyses]

        async def ask_authorizer() -> list[Verdict]:
            decisions = iter(await authorize(requests))
            return [
                _apply_decision(flows, next(decisions)) if request else build_verdict(flows)
                for flows, request in analyses
            ]

        return ask_authorizer

    async def evaluate_answers(self, run: AgentRun, items: Sequence[ContentItem]) -> list[Verdict]:
        detect_urls = make_url_detector(await self.get_allowlist(run), self.on_url_flag)
        await update_provenance(run)
        tracker = run.provenance
        cost = _RENDERING_COST * sum(len(item.text) for item in items) + tracker.get_query_cost()

        def check_item(item: ContentItem) -> Verdict:
            is_elicitation = item.role == "tool"
            is_tainted = is_elicitation or tracker.has_read_untrusted_content()
            return detect_urls(tracker, item.text, is_tainted)

        return await offload_if_large(cost, lambda: list(map(check_item, items)))

    async def get_allowlist(self, run: AgentRun) -> Allowlist:
        """Return the allowlist of `run`. A function is called once in each turn."""
        if isinstance(self._allow, Allowlist):
            return self._allow
        if (allowlist := self._allowlist_by_turn.get(run.turn)) is None:
            try:
                patterns = require_names("allow=", await call_from_run(self._allow, run.context))
            except Exception as error:
                name = getattr(self._allow, "__name__", type(self._allow).__name__)
                raise ConfigError(f"the allow= function {name} failed: {error!r}") from error
            allowlist = self._allowlists.get(patterns) or Allowlist(patterns)
            self._allowlists.put(patterns, allowlist)
            self._allowlist_by_turn[run.turn] = allowlist
        return allowlist


def _apply_decision(flows: Sequence[TaintFlow], decision: CallDecision) -> Verdict:
    """Return the verdict with the authorizer's `decision` in place of all but the final flows."""
    if not decision.approved:
        return build_verdict([TaintFlow("flow.request", decision.reason), *flows])
    final_flows = [flow for flow in flows if flow.is_final]
    return build_verdict(final_flows) if final_flows else replace(PASSED, reason=decision.reason)


def _get_system_prompt(run: AgentRun, mask: Callable[[str], str]) -> str:
    """Return the developer's prompt without the lines that were redacted for the agent's model."""
    lines = "\n".join(run.provenance.system_prompts).split("\n")
    sent = "\n".join(
        str(message.text) for message in run.sent_prompt if get_role(message) == "system"
    )
    sent_lines = set(mask(sent).split("\n"))
    return "\n".join(line for line in lines if not sent or mask(line) in sent_lines)
