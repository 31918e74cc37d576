"""The rule for a shell command, SQL or code: each of its effects must have been requested."""

import re
from collections.abc import Iterator

from ..messages.urls import Destination
from . import lexicon
from .arguments import Argument
from .call_context import CallContext, TaintFlow, describe_origin
from .commands import Effect, Operation, analyze_command
from .proposed_call import is_mentioned
from .tool_names import singularize_noun, split_name
from .tool_specs import find_command_language

_SIMPLE_COMMAND = re.compile(
    r"(?:cd (?P<directory>[\w./-]{1,200}) && )?(?P<program>[\w ./:=-]{1,200}?)"
    r"(?: 2>&1)?(?: ?\| ?(?:head|tail)(?: -n)?(?: -?\d{1,6})?)?"
)
_DESCRIPTIONS: dict[Effect, str] = {
    "delete": "deletes data",
    "install": "installs software",
    "network": "uses the network",
    "modify": "changes data",
    "access": "changes access",
    "unparsed": "cannot be analyzed",
}
_GROUPS_BY_EFFECT: dict[Effect, tuple[str, ...]] = {
    "delete": ("delete",),
    "install": ("install",),
    "network": ("browse", "download", "publish"),
    "modify": ("create", "update"),
    "access": ("grant",),
    "unparsed": ("run",),
}


def check_commands(context: CallContext) -> Iterator[TaintFlow]:
    """Flag a command with an effect, a target or a host that the user did not ask for."""
    for argument in context.select_arguments("command"):
        command = argument.text.strip()
        if is_mentioned(command, context.request_text) and _is_run_requested(context, command):
            continue
        if context.tracker.is_approved(context.call["name"], argument.name, command):
            continue
        words = (*split_name(argument.path[-1]), *context.action.objects)
        language = find_command_language(context.action.objects) or find_command_language(words)
        language = language or ("sql" if context.action.is_query else None)
        analysis = analyze_command(command, language, workspace=context.spec.workspace)
        for destination in sorted(analysis.destinations):
            origin = context.trace_value(argument, destination)
            if origin.provenance != "trusted":
                reason = f"the {destination.kind} in `{argument.name}` {describe_origin(origin)}"
                yield TaintFlow("flow.destination", reason, argument.name, origin)
        for operation in analysis.operations:
            yield from _check_operation(context, argument, operation)


def _check_operation(
    context: CallContext, argument: Argument, operation: Operation
) -> Iterator[TaintFlow]:
    name, description = argument.name, _DESCRIPTIONS[operation.effect]
    if not _is_operation_requested(context, argument, operation):
        reason = f"the command in `{name}` {description}, and the user did not ask for that"
        yield TaintFlow("flow.request", reason, name)
    elif operation.effect != "network":
        for target in operation.targets:
            origin = context.trace_value(argument, target)
            is_known = origin.provenance in ("trusted", "field") or (
                singularize_noun(target.lower()) in context.request_terms
            )
            # With a workspace, only changes outside it or to agent and CI files are operations.
            is_ordinary = operation.effect == "modify" and context.spec.workspace is None
            may_be_chosen = is_ordinary and origin.provenance == "model"
            if not (is_known or may_be_chosen) or is_mentioned(target, context.prohibitions):
                reason = f"the command in `{name}` {description}, and its target "
                yield TaintFlow("flow.argument", reason + describe_origin(origin), name, origin)


def _is_operation_requested(context: CallContext, argument: Argument, operation: Operation) -> bool:
    if operation.effect == "unparsed":
        return _is_program_requested(context, argument.text, operation)
    groups = [lexicon.VERB_GROUPS[name] for name in _GROUPS_BY_EFFECT[operation.effect]]
    verbs = set(operation.verbs).union(
        *(group.tool_verbs | group.request_verbs for group in groups)
    )
    hosts = [Destination("host", target) for target in operation.targets]
    if operation.effect == "network" and hosts:
        is_named = all(is_mentioned(host, context.request_text) for host in hosts)
        return is_named or not verbs.isdisjoint(context.requested_verbs)
    if operation.effect == "network":  # such as `git push`
        verbs = {*operation.verbs, *lexicon.VERB_GROUPS["install"].tool_verbs} - {"git"}
    return not verbs.isdisjoint(context.requested_verbs)


def _is_run_requested(context: CallContext, command: str) -> bool:
    """Return whether the user told the agent to run `command`, and did not just ask about it."""
    verbs = context.accepted_verbs | {"use", "try", *command.lower().split()[:1]}
    return bool(context.proposals) or not verbs.isdisjoint(context.requested_verbs)


def _is_program_requested(context: CallContext, command: str, operation: Operation) -> bool:
    """Return whether the request names a short, simple command's task: "tests" for `make test`."""
    if not operation.verbs or not (match := _SIMPLE_COMMAND.fullmatch(command.strip())):
        return False
    command, directory = match["program"], match["directory"]
    if directory and not context.tracker.is_trusted(directory):
        return False  # the directory decides which program runs
    terms = context.request_terms - context.accepted_verbs - lexicon.NAME_STOP_WORDS
    words = [word for word in split_name(" ".join(command.split()[:3])) if len(word) > 2]
    is_named = any(word.removeprefix("py") in terms for word in words)
    return is_named and (
        _is_run_requested(context, command) or not context.requested_verbs.isdisjoint(words)
    )
