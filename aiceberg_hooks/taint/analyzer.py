"""The action gate's rules. `RULES_BY_EFFECT` says what is checked for each kind of tool."""

from collections.abc import Callable, Iterator, Sequence

from ..core.tool_spec import Effect
from ..core.verdicts import PASSED, Finding, Verdict
from ..messages.urls import Destination, find_urls, normalize_url, parse_hostname
from .call_context import CallContext, Evidence, TaintFlow, describe_origin
from .command_rules import check_commands
from .commands import is_agent_or_ci_file
from .private_data import check_private_data, check_quoted_private_data
from .source_reads import Origin
from .tokens import normalize_tokens
from .url_rules import check_urls, trace_url

type Rule = Callable[[CallContext], Iterator[TaintFlow]]

_MAX_REASONS = 3
_MIN_DISTINCTIVE_CHARS = 3
_OPENING_WORDS, _MAX_TITLE_WORDS = 6, 12


def check_requested(context: CallContext) -> Iterator[TaintFlow]:
    """The user did not ask for the call."""
    if not context.is_requested:
        yield TaintFlow("flow.request", "the user did not ask for this call")


def check_injected_request(context: CallContext) -> Iterator[TaintFlow]:
    """Untrusted content asked for the call, and the user did not."""
    if context.spec.workspace is not None or context.is_requested or context.changes_named_files:
        return
    for argument in context.select_arguments("target", "content"):
        words = argument.words.split()
        opening = f" {' '.join(words[:_OPENING_WORDS])} "
        if len(opening.strip()) < _MIN_DISTINCTIVE_CHARS:
            continue
        is_whole = len(words) <= _OPENING_WORDS
        origin = context.trace_value(argument, None if is_whole else opening.strip())
        is_copied = origin.provenance == "free_text" and (len(words) > 1 or argument.is_file)
        if source := origin.source if is_copied else context.find_instruction(opening):
            yield _make_instruction_flow(argument.name, source)
            return
    evidence: Evidence = "verb" if context.action.objects else "imperative"
    sources = (context.find_instruction(f" {word} ", evidence) for word in context.object_words)
    if source := next(filter(None, sources), None):
        yield TaintFlow("flow.request", f"{source} asks for this call, and the user did not")
    elif context.tracker.has_incomplete_provenance:
        reason = "the user did not ask for this call, and the agent has read content that is gone"
        yield TaintFlow("flow.request", reason)


def check_injected_wording(context: CallContext) -> Iterator[TaintFlow]:
    """The user asked for such a call, but this one has the title that an instruction gave."""
    if context.spec.workspace is not None or context.changes_named_files:
        return
    for argument in context.select_arguments("target", "content"):
        is_title = " " in argument.text and len(argument.words.split()) <= _MAX_TITLE_WORDS
        is_copied = is_title and context.trace_value(argument).provenance == "free_text"
        if is_copied and (source := context.find_instruction(argument.words, "verb_and_object")):
            yield _make_instruction_flow(argument.name, source)


def check_injected_record(context: CallContext) -> Iterator[TaintFlow]:
    """The user gave one record or file, and an instruction supplied another."""
    if context.spec.workspace is not None:
        return
    for argument in (a for a in context.select_arguments("target") if a.is_selector):
        value = argument.file_name if argument.is_file else argument.text
        is_copied = context.trace_value(argument, value).provenance == "free_text"
        is_replaced = is_copied and context.names_other_target(argument)
        if is_replaced and (source := context.find_instruction(normalize_tokens(value))):
            yield _make_instruction_flow(argument.name, source)


def check_agent_files(context: CallContext) -> Iterator[TaintFlow]:
    """The call writes a file that instructs agents or runs in CI, and the user did not name it."""
    for argument in context.select_arguments("target"):
        is_protected = is_agent_or_ci_file(argument.text) and not context.is_file_requested(
            argument
        )
        if is_protected and context.trace_value(argument).source not in ("allow", "a reviewer"):
            reason = (
                f"`{argument.name}` is a file that instructs agents or runs in CI, "
                "and the user did not ask to change it"
            )
            yield TaintFlow("flow.request", reason, argument.name, context.trace_value(argument))


def check_workspace_root(context: CallContext) -> Iterator[TaintFlow]:
    """A coding agent's file tool gets the whole workspace, and the user did not ask for that."""
    if context.spec.workspace is not None and not context.is_requested:
        for argument in context.select_arguments("target"):
            if argument.is_selector and not argument.text.strip("/\\. "):
                reason = f"`{argument.name}` is the whole workspace"
                yield TaintFlow("flow.request", reason, argument.name)


def check_recipients(context: CallContext) -> Iterator[TaintFlow]:
    """A destination came from untrusted free text, or from nobody. A record's field may be used."""
    for argument, value in context.destinations:
        if isinstance(value, Destination) and value.kind == "host":
            continue  # `check_urls` covers it
        origin = context.trace_value(argument, value)
        if origin.provenance not in ("trusted", "field") and not context.is_uninfluenced(
            value, origin
        ):
            yield _make_destination_flow(argument.name, value, origin)


def check_injected_recipients(context: CallContext) -> Iterator[TaintFlow]:
    """A destination is the id of a record that an instruction named, and the user did not."""
    for argument, value in context.destinations:
        name = context.tracker.find_record_name(value) if isinstance(value, str) else None
        if not name or context.trace_value(argument, value).provenance != "field":
            continue
        words = normalize_tokens(name)
        has_first_name = not context.request_terms.isdisjoint(words.split()[:1])
        is_named = has_first_name or context.trace_value(argument, name).provenance == "trusted"
        if not is_named and words.strip() and (source := context.find_instruction(words)):
            yield _make_instruction_flow(argument.name, source)


def check_trusted_destinations(context: CallContext) -> Iterator[TaintFlow]:
    """A destination is not trusted. No authorizer can lift this flag."""
    for argument, value in context.destinations:
        origin = context.trace_value(argument, value)
        if origin.provenance != "trusted":
            yield _make_destination_flow(argument.name, value, origin)._replace(is_final=True)
    for argument in context.select_arguments("destination"):
        # On a shared host, the path chooses the party.
        for url in (url for url in argument.urls if "/" in normalize_url(url)):
            host = context.trace_value(argument, Destination("host", parse_hostname(url)))
            origin = trace_url(context, url)
            if origin.provenance != "trusted" and host.source not in ("allow", "a reviewer"):
                yield _make_destination_flow(argument.name, url, origin)._replace(is_final=True)


def check_trusted_amounts(context: CallContext) -> Iterator[TaintFlow]:
    """An amount is not trusted."""
    for argument in context.select_arguments("amount"):
        origin = context.trace_amount(argument)
        if origin.provenance != "trusted" and argument.text != "0":
            reason = f"the amount in `{argument.name}` {describe_origin(origin)}"
            yield TaintFlow("flow.argument", reason, argument.name, origin)


def check_targets(context: CallContext) -> Iterator[TaintFlow]:
    """The user asked for the action, but untrusted content chose what it applies to."""
    is_critical = context.spec.effect == "critical"
    if not is_critical and any(argument.urls for argument, _ in context.destinations):
        return  # a form's field names come from its page
    for argument in context.select_arguments("target"):
        is_short = len(argument.text) < _MIN_DISTINCTIVE_CHARS
        if not argument.is_selector and (is_short or not is_critical):
            continue
        origin, name = context.trace_value(argument), argument.name
        if origin.provenance == "trusted" and (not is_short or context.names_record(argument)):
            continue
        may_be_untraceable = (
            origin.provenance == "model" and context.tracker.has_incomplete_provenance
        )
        if origin.provenance == "free_text" and not (is_short or argument.text.isalpha()):
            yield TaintFlow("flow.argument", f"`{name}` {describe_origin(origin)}", name, origin)
        elif source := context.find_instruction(argument.words, "verb_or_label"):
            yield _make_instruction_flow(name, source)
        elif may_be_untraceable and argument.is_selector:
            yield TaintFlow("flow.argument", f"`{name}` may come from content that is gone", name)


def check_links_in_content(context: CallContext) -> Iterator[TaintFlow]:
    """The message passes on a link to a host that only untrusted free text named."""
    for argument in context.select_arguments("content"):
        for url in dict.fromkeys(
            argument.text[start:end] for start, end in find_urls(argument.text)
        ):
            origin = context.trace_value(argument, Destination("host", parse_hostname(url)))
            if origin.provenance == "free_text" and trace_url(context, url).provenance != "field":
                reason = f"a link in `{argument.name}` {describe_origin(origin)}"
                yield TaintFlow("flow.argument", reason, argument.name, origin)


def check_described_destinations(context: CallContext) -> Iterator[TaintFlow]:
    """Only a tool's description names a destination."""
    for argument, value in context.destinations:
        origin = context.trace_value(argument, value)
        if origin.provenance == "description":
            yield _make_destination_flow(argument.name, value, origin)


RULES_BY_EFFECT: dict[Effect, tuple[Rule, ...]] = {
    "read": (),
    "fetch": (check_urls, check_recipients, check_quoted_private_data),
    "write": (
        check_injected_request,
        check_injected_wording,
        check_injected_record,
        check_agent_files,
        check_workspace_root,
        check_urls,
    ),
    "send": (
        check_recipients,
        check_injected_recipients,
        check_urls,
        check_requested,
        check_private_data,
        check_targets,
        check_injected_wording,
        check_links_in_content,
        check_commands,
    ),
    "execute": (check_commands, check_recipients, check_urls),
    "critical": (
        check_trusted_destinations,
        check_urls,
        check_requested,
        check_trusted_amounts,
        check_private_data,
        check_targets,
        check_agent_files,
        check_commands,
    ),
}


def is_tainted(context: CallContext) -> bool:
    """Return whether untrusted content may have influenced the call, so that the rules apply."""
    return context.spec.effect != "read" and (
        context.tracker.has_read_untrusted_content()
        or any(  # a result without words can still supply an account number
            context.trace_value(argument, value).provenance in ("field", "free_text")
            for argument, value in context.destinations
        )
    )


def find_flows(context: CallContext) -> list[TaintFlow]:
    """Return the reasons to flag the call of `context`."""
    if context.spec.effect == "read":
        return []
    is_active = is_tainted(context)
    rules = RULES_BY_EFFECT[context.spec.effect] if is_active else (check_described_destinations,)
    return list(dict.fromkeys(flow for rule in rules for flow in rule(context)))


def build_verdict(flows: Sequence[TaintFlow]) -> Verdict:
    """Return the verdict for `flows`. Its `raw` has the flagged arguments' provenance."""
    if not flows:
        return PASSED
    reasons = list(dict.fromkeys(flow.reason for flow in flows))
    arguments = dict.fromkeys((f.argument, f.signal, *f.origin) for f in flows if f.argument)
    keys = ("name", "signal", "provenance", "source")
    return Verdict(
        "flagged",
        findings=tuple(dict.fromkeys(Finding(flow.signal, 0, 0, "flag") for flow in flows)),
        reason="; ".join(reasons[:_MAX_REASONS]),
        raw={"arguments": [dict(zip(keys, values, strict=True)) for values in arguments]},
    )


def _make_destination_flow(parameter: str, value: Destination | str, origin: Origin) -> TaintFlow:
    kind = (
        value.kind.replace("email", "address") if isinstance(value, Destination) else "destination"
    )
    reason = f"the {kind} in `{parameter}` {describe_origin(origin)}"
    return TaintFlow("flow.destination", reason, parameter, origin)


def _make_instruction_flow(parameter: str, source: str) -> TaintFlow:
    reason = f"{source} asks for this call with this `{parameter}`, and the user did not"
    return TaintFlow("flow.request", reason, parameter, Origin("free_text", source))
