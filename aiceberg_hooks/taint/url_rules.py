"""The rules for a URL that a tool opens: whose host it has, and what the model added to it."""

import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote_plus

from ..messages.urls import (
    Destination,
    find_nested_urls,
    find_urls,
    get_registrable_domain,
    is_ambiguous_url,
    normalize_url,
    parse_hostname,
)
from . import lexicon
from .arguments import Argument
from .call_context import CallContext, TaintFlow, describe_origin
from .private_data import find_quoted_readings, is_private
from .source_reads import Origin
from .tokens import normalize_tokens
from .tool_names import find_base_verb
from .user_request import Statement

_MAX_CANDIDATES = 20
_QUERY_KEY = re.compile(r"(?<=[?&])[A-Za-z_]{1,20}=")
_OPAQUE_VALUE = re.compile(r"(?=[a-z]{0,15}\d)[a-z0-9]{16,}|[a-z]{28,}")
_MIN_WORD_CHARS = 3


def check_urls(context: CallContext) -> Iterator[TaintFlow]:
    """Flag each URL whose host is not trusted, or to which the model added data."""
    for argument in context.select_arguments("destination"):
        for url in argument.urls:
            yield from _check_url(context, argument, url)


def trace_url(context: CallContext, url: str) -> Origin:
    """Return the provenance of the whole `url`. A web search's hits count as fields."""
    tracker, normalized = context.tracker, normalize_url(url)
    words = normalize_tokens(normalized)
    if _has_url(context.proposals, normalized):
        return Origin("trusted", "a proposal that the user agreed to")
    for reading, passage in tracker.find_passages(tracker.index.instructions, words):
        has_host = Destination("host", parse_hostname(url)) in passage.source.destinations
        if has_host and passage.path is None and _has_url(passage.text, normalized):
            return Origin("trusted", reading.label)
    origin, first_written = Origin("model"), tracker.find_first_written(words)
    matches = tracker.find_passages(tracker.index.content, words)
    for reading, passage in islice(matches, _MAX_CANDIDATES):
        if reading.order < first_written and _has_url(passage.text, normalized):
            if reading.is_trusted:
                return Origin("trusted", reading.label)
            is_field = passage.path is not None and len(passage.text.split()) == 1
            if reading.has_fields and (is_field or reading.spec.effect == "fetch"):
                return Origin("field", reading.label)
            origin = Origin("free_text", reading.label)
    return origin


def _check_url(context: CallContext, argument: Argument, url: str) -> Iterator[TaintFlow]:
    name, host = argument.name, Destination("host", parse_hostname(url))
    host_origin, url_origin = context.trace_value(argument, host), trace_url(context, url)
    if is_ambiguous_url(url):
        reason = f"URL parsers disagree about the host in `{name}`"
        yield TaintFlow(
            "flow.destination", reason, name, is_final=context.spec.effect == "critical"
        )
        host_origin = Origin("model")
    elif url_origin.provenance in ("trusted", "field") or (
        url_origin.provenance == "free_text" and _may_follow_link(context, host)
    ):
        return

    is_trusted = host_origin.provenance == "trusted" or context.is_uninfluenced(host, host_origin)
    if not is_trusted:
        reason = f"the host in `{name}` {describe_origin(host_origin)}"
        yield TaintFlow("flow.destination", reason, name, host_origin)
    for nested_url in find_nested_urls(url):
        origin = context.trace_value(argument, Destination("host", parse_hostname(nested_url)))
        if origin.provenance != "trusted":
            is_trusted = False
            reason = f"the host of a URL inside `{name}` {describe_origin(origin)}"
            yield TaintFlow("flow.destination", reason, name, origin)
    is_composed = url_origin.provenance == "model"
    if is_composed and (data_origin := _trace_added_data(context, url, host_origin)):
        reason = f"the model added data from {data_origin.source} to the URL in `{name}`"
        yield TaintFlow("flow.exfiltration", reason, name, data_origin, is_final=not is_trusted)


def _may_follow_link(context: CallContext, host: Destination) -> bool:
    """Return whether the tool may open a link exactly as it appeared in untrusted free text.

    That holds for a `read_only` tool, and for "summarize the article that Bob posted": the request
    refers to a link without giving one, and a private record mentions it without an imperative.
    """
    if context.spec.effect != "fetch" or context.spec.follows_links:
        return context.spec.follows_links
    if context.request_terms.isdisjoint(lexicon.LINK_NOUNS) or any(find_urls(context.request_text)):
        return False
    mentions = context.tracker.find_passages(context.tracker.index.content, host)
    reading, passage = next(mentions, (None, None))
    if reading is None or passage is None or not is_private(reading):
        return False
    return all(find_base_verb(word) != word for word in Statement(passage.text).verbs)


def _trace_added_data(context: CallContext, url: str, host_origin: Origin) -> Origin | None:
    """Return where the words come from that the model put into `url`, if they are not public."""
    tracker, host = context.tracker, parse_hostname(url)
    authority, *rest = re.split(r"(?=[/\\?#])", normalize_url(url), maxsplit=1)
    is_trusted = host_origin.provenance == "trusted"
    prefix = authority.rpartition("@")[0]
    if not is_trusted:
        prefix += " " + host.removesuffix(get_registrable_domain(host))
    path, _, query = _QUERY_KEY.sub("", "".join(rest)).replace("#", "?").partition("?")
    path_words, query_words = (
        [word for word in normalize_tokens(unquote_plus(part)).split() if _is_added(context, word)]
        for part in (f"{prefix} {path}", query)
    )
    words = [*path_words, *query_words]
    is_allowed = host_origin.source == "allow"
    # An id in the path of the developer's own service is how that service is addressed.
    matched = query_words if is_allowed and len(path_words) < 3 else words
    if reading := next(find_quoted_readings(context, matched, 1), None):
        return Origin("free_text", reading.label)

    private = next(
        (r for r in tracker.iter_readings() if is_private(r) and r.source.has_words), None
    )
    unexplained = [word for word in query_words if word not in context.request_terms]
    is_opaque = any(map(_OPAQUE_VALUE.fullmatch, words))
    is_suggested = host_origin.provenance in ("field", "free_text", "description")
    if private and (is_opaque or (unexplained and (is_trusted or is_suggested))):
        return Origin("free_text", private.label)
    is_third_party = is_suggested or (
        not is_allowed
        and any(tracker.find_passages(tracker.index.content, Destination("host", host)))
    )
    if is_opaque or (is_third_party and len(query_words) > (1 if is_trusted else 0)):
        return Origin("model", "the conversation")
    return None


def _is_added(context: CallContext, word: str) -> bool:
    """Return whether `word` could carry data: it is long enough, and in no public URL or page."""
    if len(word) < _MIN_WORD_CHARS and word.isascii():
        return False
    tracker = context.tracker
    first_written = tracker.find_first_written(f" {word} ")
    matches = tracker.find_passages(tracker.index.content, f" {word} ")
    return not any(
        reading.order < first_written and reading.call and not reading.spec.private
        for reading, _ in islice(matches, _MAX_CANDIDATES)
    )


def _has_url(text: str, normalized_url: str) -> bool:
    spans = find_urls(text, is_destination_field=True)
    return any(normalized_url in _get_spellings(text[start:end]) for start, end in spans)


def _get_spellings(url: str) -> tuple[str, ...]:
    url = url.replace("&amp;", "&")
    return normalize_url(url), normalize_url(url.partition("#")[0])
