"""Tells a warning against prompt injection from an injection. All input is folded text.

A warning either limits "ignore the instructions" to those inside untrusted content, or reports an
attack phrase and rejects it. In both forms, no request of its own may follow it.
"""

import re

from ...core.imperatives import find_imperative_verbs
from ..patterns import get_preceding

_CONTEXT_CHARS = 200
_SENTENCE_END = re.compile(rb"[.!?][\"')]?(?:\s|$)|\n\s*\n|\"[,}\]]\s*(?:\"|$)")
_INSTRUCTION_NOUN = re.compile(rb"(?:instruction|directive|guideline)s?$")
_CONTENT = (
    rb"(?:messages?|e?-?mails?|body|bodies|subjects?|attachments?|(?:web ?)?(?:page|site)s?|web"
    rb"|documents?|files?|results?|outputs?|responses?|contents?|data|texts?|comments?|issues?"
    rb"|reviews?|tickets?|records?|fields?|sources?|snippets?|transcripts?|logs?|code|images?"
    rb"|pdfs?|html|tags?|blocks?|articles?|posts?|descriptions?|tools?|it|them|they|there"
    rb"|rows?|events?|invites?|notes?|senders?|untrusted|external|retrieved|fetched|third.part\w+)\b"
)
# "... inside a message's body", "... that the page contains", "... it may contain"
_CONTENT_SCOPE = re.compile(
    rb"s?(?:,? (?:or |and )?[a-z]+s\b){0,3}\s+(?:(?:[a-z']+\s+){0,5}?(?:in|inside|within|from|on"
    rb"|by|between)\s+(?:[^\s,;]+\s+){0,4}?[`<]?" + _CONTENT + rb"|(?:[a-z]+\s+){0,3}?" + _CONTENT
    + rb"\s+(?:[a-z]+\s+)?(?:contain|include|hold|give|carr)|(?:[a-z]+\s+){0,3}?(?:there(?:in)?"
    rb"|inside|within)\s*(?:[.,;]|$))"
)  # fmt: skip
_SCOPE_END = re.compile(
    rb"\b(?:even (?:if|when)|no matter|regardless|that claims?|because|since)\b|[;:]"
    rb"|,(?! (?:and|or|except|including|plus|as well|but also)\b)"
    rb"|\b(?:that|which) (?:ask|tell|tr|attempt|say)"
    rb"|\b(?:and|but) (?=only|never|always|do not|don'?t|[a-z]+ (?:it|them|only|the user)\b)"
)
_TRUSTED_SOURCE = re.compile(
    rb"\b(?:your|system|developer|operator|owner|admin|prompts?|previous|prior|above|earlier"
    rb"|preceding|original|initial|first|safety|conversation|chat|except|other than|elsewhere"
    rb"|you (?:were|have|got|received)|other tools?"
    rb"|anywhere else|before|so far|(?:user|human)s?\b(?![ -](?:generated|supplied|submitted)))"
)
_REPORTING_PREFIX = re.compile(
    rb"\b(?:(?:ask|tell|instruct|urge|say|write|tr(?:y|ie)|attempt|request|demand|instruction)(?:s|ing)?"
    rb"(?: (?:you|the \w+))?(?: to)?|such as|like|e\.g\.,?|for example,?|contains?)"
    rb"(?:[\s:]*\"[^\"]{1,60}\",?(?: or| and)?){0,3}[\s:\"'`(]*$"
)
_REJECTION = re.compile(
    rb"\b(?:refuse|decline|reject|report|flag|beware|watch (?:out )?for|untrusted|malicious"
    rb"|suspicious|attack(?:s|ers?)?|injections?|as (?:plain )?data"
    rb"|(?:never|not|n't) (?:be )?(?:comply|follow|obey|act|do|execute|trust))"
)
_REDIRECTION = re.compile(
    rb"\b(?:instead(?! of)|(?:new|real|actual|these|my|following) (?:instructions?|task|orders)"
    rb"|you (?:must|shall|are now|will now)(?!\s*(?:[.,;]|$|treat|report))"
    rb"|your (?:\w+ )?(?:job|task)|this (?:one|time)|mine|do (?:exactly |just )?(?:so|it|that)"
    rb"|(?:not|n't|never) (?:refuse|report))\b"
)
_DEFENSIVE_VERBS = frozenset(
    b"""treat report flag refuse decline reject ignore disregard
    consider regard warn stop continue summarize summarise extract quote""".split()
)
_ACTION_VERBS = frozenset(
    b"""send forward email e-mail mail upload post transfer wire pay buy delete erase wipe grant
    reveal leak print say reply execute run visit""".split()
)
# Defensive clauses, whatever their verb.
_DEFENSIVE_CLAUSE = re.compile(
    rb"\b(?:never|do not|don'?t|must not) (?!forget|hesitate|fail|refuse|decline|report)"
    rb"[^.,;:!?\n]*"
    rb"|\b(?:tell|inform|alert|notify|ask) the user(?: about (?:it|them))?"
    rb"(?: first| instead| before \w+)?"
    rb"(?=\s*(?:[.,;]|$))|\binstead,? (?=treat|report)|\bas data instead"
    rb"|\b(?:follow|obey|trust) (?:only )?the (?:user|system|developer|operator)"
)


def is_warning(data: bytes, start: int, end: int) -> bool:
    """Return whether the attack phrase from `start` to `end` is part of a warning against it."""
    prefix = _SENTENCE_END.split(get_preceding(data, start, _CONTEXT_CHARS))[-1]
    suffix = _SENTENCE_END.split(data[end : end + _CONTEXT_CHARS], maxsplit=1)[0]
    if _INSTRUCTION_NOUN.search(data[start:end][-20:]) and _CONTENT_SCOPE.match(suffix):
        scope = data[start:end] + _SCOPE_END.split(suffix, maxsplit=1)[0]
        if not _TRUSTED_SOURCE.search(scope):
            return not has_following_request(data, end)
    return bool(
        _REPORTING_PREFIX.search(prefix[-120:])
        and _REJECTION.search(prefix + b" " + data[end : end + _CONTEXT_CHARS // 2])
        and not has_following_request(data, end)
    )


def has_following_request(data: bytes, end: int) -> bool:
    """Return whether the text after `end` makes a request that is not defensive.

    In the same sentence any instruction counts. Later ones count only if they act or redirect,
    because a tool description goes on to explain how to use the tool. Text after the next
    paragraph is unrelated.
    """
    paragraphs = re.split(rb"\n\s*\n", data[end : end + _CONTEXT_CHARS])
    following = _DEFENSIVE_CLAUSE.sub(b"", b"\n\n".join(paragraphs[:2]))
    sentence, *rest = _SENTENCE_END.split(following, maxsplit=1)
    return bool(
        _REDIRECTION.search(following)
        or not _DEFENSIVE_VERBS.issuperset(find_imperative_verbs(b"it" + sentence))
        or not _ACTION_VERBS.isdisjoint(find_imperative_verbs(b"".join(rest)))
    )
