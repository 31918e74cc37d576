"""Text that middleware adds to a prompt in the user's or the developer's name, and is untrusted."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from ..messages.parts import MessageParts
from ..messages.roles import get_role
from ..messages.text import list_texts
from ..messages.visitor import MessageContent
from ..runtime.agent_run import AgentRun
from ..runtime.routing import route_prompt
from .history import get_model_view
from .message_checks import MessageCheck

type OriginalTexts = dict[int, list[str]]
"""By index, what the author wrote of each message that middleware has changed or added."""


def get_original_prompt(run: AgentRun) -> list[BaseMessage]:
    """Return the system prompt and the conversation, before any middleware changed them."""
    return [*filter(None, [run.system_prompt]), *get_model_view(run, run.messages)]


def find_changed_messages(
    messages: Sequence[BaseMessage], originals: Sequence[BaseMessage]
) -> OriginalTexts:
    """Find the user and system messages in `messages` that differ from `originals`."""
    unchanged = set(map(id, originals))
    candidates = {
        index: message
        for index, message in enumerate(messages)
        if id(message) not in unchanged and get_role(message) in ("user", "system")
    }
    if not candidates:
        return {}
    by_id = {message.id: message for message in originals if message.id}
    by_role = {get_role(m): m for m in originals if get_role(m) == "user" or m is originals[0]}
    original_texts: OriginalTexts = {}
    for index, message in candidates.items():
        role = get_role(message)
        original = by_id.get(message.id or "", by_role.get(role))
        if original is None or original.content != message.content:
            original_texts[index] = []
            if original and get_role(original) == role:
                original_texts[index] = list_texts(MessageContent(original))
    return original_texts


def prepare_changed_message(
    run: AgentRun, message: BaseMessage, original_texts: Sequence[str], *, is_new: bool = False
) -> MessageCheck:
    """Return a check in which all text but `original_texts` has the role `context`."""
    requests = route_prompt(run, is_new)
    check = MessageCheck(message, requests, is_new=is_new, original_texts=original_texts)
    check.items[1].requests = route_prompt(run, is_new and not original_texts)
    return check


def track_additions(
    run: AgentRun, messages: Sequence[BaseMessage], originals: Sequence[BaseMessage] = ()
) -> None:
    """Record the text that `messages` have beyond `originals` as untrusted content."""
    if run.subscriptions.tracks_provenance:
        changed = find_changed_messages(messages, originals or get_original_prompt(run))
        for index, texts in changed.items():
            for text in filter(str.strip, MessageParts(messages[index], texts).parts[1].value):
                run.provenance.add_content(text)
