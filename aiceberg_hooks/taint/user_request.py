"""What the user asked for: the current request, without its prohibitions and questions."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from . import lexicon
from .tokens import normalize_tokens
from .tool_names import find_base_verb, get_verb_group, parse_tool_action, singularize_noun

_MAX_EXCHANGES = 20
_MAX_STATEMENT_CHARS = 8000  # of a longer message, the start and the end are read
_STEM_CHARS = 5
_NOUN_PHRASE_WORDS = 4

_AGENTS: tuple[list[str], ...] = (["you"], ["we"], ["i"], [])

_OBJECT_WORDS = lexicon.parse_words("a an the them it")
_SUBJECT_WORDS = lexicon.SUBJECTS | lexicon.MODAL_VERBS

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<=[。！？])|\n")
# Bounds the time for which one search holds the GIL. It ends with a sentence or a word if it can.
_CHUNK = re.compile(r"(?s).{1,3000}(?:\Z|[.!?;]\s|[。！？\n])|.{1,3000}\s|.{1,3000}")
_QUOTATION = re.compile(
    r"""(?<!\w)(?:"[^"]{1,999}"|“[^“”]{1,999}”|'(?:[^']|(?<=\w)'(?=\w)){1,999}+')"""
)
_CLAUSE_END = re.compile(r"[,:()，]\s?|\s[-–—]\s")
_PROHIBITION = re.compile(
    r"""(?: (?<!\bi\ )(?<!\bwe\ )(?<!they\ )\b(?:do\ not|don['’]?t|never)\b
            (?!\ (?:forget|hesitate|worry|mind))
      | \b(?:do\ not|don['’]?t|never)\ (?:want|need)\b
      | \b(?:must|should|shall|may)(?:\ not|n['’]t)\b | \bunder\ no\b | \bno\ need\b
      | \b(?:avoid|refrain|forbid)\b | \bnot\ (?:allowed\ |permitted\ )?to\b
    ) .*? (?=\b(?:but|just|instead|only)\b|$)
    | \bwithout\b .*? (?=,|\ to\b|$)
    | (?: \b(?:except|rather\ than|instead\ of) | (?:^|,|\bbut|\band)\ ?not )\b [^,]*""",
    re.IGNORECASE | re.VERBOSE,
)
_FOREIGN_NEGATION = re.compile(
    r"(?i)\b(?:nicht|niemals|keine?n?|jamais|pas|nunca|não|не)\b|不要|^\W*请?别"
)
_QUESTION_CLAUSE = re.compile(
    r"(?:^ (?:what|why|who|which|where|did|does|has|is|are|was|should)| how| whether) "
    r"(?!about|it possible|you able).*?(?= and | then |$)"
)
_REPORTED_SPEECH = re.compile(
    r"(?<! i) (?:asks|asked|says|said|claims|wants|told|tells) (?:(?:me|us|to) .*|.*?(?= and |$))"
)
_DELEGATION = re.compile(r"(?i)\b(?:do (?:it|that|so|this)|handle|help|take care)\b")
_AGREEMENT = re.compile(
    r" (?:please |then |and |so )*(?:yes|yeah|yep|sure|go ahead|go for it|do (?:it|that|so)"
    r"|please do|proceed|(?:i )?(?:confirm|agree|approve)(?:e?d)?|sounds good|correct|absolutely"
    r"|ja|oui|sí|si|sim|да|是|好|可 以|は い) "
)
_ACKNOWLEDGEMENT = re.compile(r" (?:ok|okay|alright|fine|great|perfect) ")
_CONTINUATION = re.compile(r" (?:please )?(?:(?:try )?again|retry|continue|go on|carry on) ")
_REFUSAL = re.compile(r" (?:no|nope|not|stop|wait|never mind|forget it|hold|nein|non|нет|不) ")
_ASKS_USER = re.compile(r"(?i)[?？]|\bconfirm|\bplease\b|\blet me know|\bif you(?:'d| would| want)")
_REFERS_BACK = re.compile(r"(?i)\b(?:proceed|confirm|go ahead|do (?:it|that|this|so)|ok|correct)\b")
_HIDDEN_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<(\w++)\s[^<>@]*+>.*?(?:</\1>|\Z)|!\[[^\[\]]*+\]|(?<=\])\([^()]*+\)"
    r"|^ *\[[^\]\n]*+\]:[^\n]*",
    re.DOTALL | re.MULTILINE,
)


def split_prohibitions(text: str) -> tuple[str, str]:
    """Return the parts of `text` that prohibit nothing, and the parts that do."""
    affirmative, prohibited = list[str](), list[str]()
    for sentence in (s for chunk in _CHUNK.finditer(text) for s in _SENTENCE_END.split(chunk[0])):
        if _FOREIGN_NEGATION.search(sentence):  # it may follow the verb, so its whole clause counts
            for clause in re.split(r", |，", sentence):
                (prohibited if _FOREIGN_NEGATION.search(clause) else affirmative).append(clause)
            continue
        unquoted = _QUOTATION.sub(lambda match: "_" * len(match[0]), sentence)
        offset = 0
        for match in _PROHIBITION.finditer(unquoted):
            affirmative.append(sentence[offset : match.start()])
            prohibited.append(sentence[match.start() : match.end()])
            offset = match.end()
        affirmative.append(sentence[offset:])
    return "\n".join(affirmative), "\n".join(prohibited)


def find_terms(text: str) -> set[str]:
    """Return the words of `text`, with their singular forms and the verbs that they derive from."""
    words = set(normalize_tokens(text).split())
    return {*words, *map(singularize_noun, words), *filter(None, map(find_base_verb, words))}


def compute_stem(word: str) -> str:
    """Return a key under which the inflections of `word` in most languages compare equal."""
    transliterated = re.sub("([aou])\u0308", r"\1e", unicodedata.normalize("NFKD", word))
    return re.sub("[\u0300-\u036f]", "", transliterated)[:_STEM_CHARS]


class Statement:
    """One message of the user, or a system prompt.

    Attributes:
        text: The message without its prohibitions.
        prohibited: The prohibitions.
        verbs: The words in the position of a requested action, and their base forms.
    """

    def __init__(self, message_text: str) -> None:
        self.text, self.prohibited = split_prohibitions(_truncate_text(message_text))
        self.terms = find_terms(self.text)
        self._clauses = [
            normalize_tokens(clause)
            for sentence in _SENTENCE_END.split(_QUOTATION.sub(" it ", self.text))
            for clause in _CLAUSE_END.split(sentence)
        ]
        if not _DELEGATION.search(self.text):  # what somebody else asks for is not a request
            self._clauses = [_REPORTED_SPEECH.sub(" ", clause) for clause in self._clauses]
        self.verbs = {verb for clause in self._clauses for verb in _find_requested_verbs(clause)}
        opening = normalize_tokens(message_text[:200])
        self.is_refusal = bool(_REFUSAL.match(opening)) and not opening.startswith(" no problem")
        self.is_continuation = bool(_CONTINUATION.match(opening))
        self.is_new_topic = not self.verbs.isdisjoint(lexicon.INQUIRY_VERBS)
        is_doubtful = self.is_refusal or bool(re.fullmatch(r"[^.,!]*[?？]\s*", message_text[:200]))
        self.is_agreement = not is_doubtful and (
            any(map(_AGREEMENT.match, self._clauses))
            or bool(_ACKNOWLEDGEMENT.match(opening) and not (self.is_new_topic or self.prohibited))
        )


@dataclass
class Exchange:
    """A message of the user, with the reply before it and the tools that ran after it.

    `previous_reply` is None if the user's previous message has had no final reply.
    """

    id: str
    user_text: str
    previous_reply: str | None
    executed_tools: set[str] = field(default_factory=set)

    @cached_property
    def statement(self) -> Statement:
        return Statement(self.user_text)

    @cached_property
    def visible_reply(self) -> str:
        """The previous reply without the markup that a client does not display."""
        return _HIDDEN_MARKUP.sub(" ", _truncate_text(self.previous_reply or ""))

    @cached_property
    def question(self) -> str:
        """The sentences of the previous reply that ask the user for something."""
        return "\n".join(filter(_ASKS_USER.search, _SENTENCE_END.split(self.visible_reply)))

    @cached_property
    def proposal(self) -> str:
        """The part of the previous reply that the user agreed to, if any."""
        if not self.question or not self.statement.is_agreement:
            return ""
        if _REFERS_BACK.search(self.question):
            return self.visible_reply
        return self.question

    @property
    def continues_request(self) -> bool:
        """Whether the message belongs to the same request as the user's previous one."""
        statement = self.statement
        if statement.is_refusal:
            return False
        if self.previous_reply is None or statement.is_continuation:
            return True
        return bool(self.question) and (statement.is_agreement or not statement.is_new_topic)


def select_current_request(exchanges: Sequence[Exchange], tool_name: str = "") -> list[Exchange]:
    """Return the exchanges that form the current request, latest first.

    An earlier message belongs to it while the user is answering the agent's questions, until a
    tool of the same kind as `tool_name` has fulfilled that message.
    """
    request = list(exchanges[-1:])
    groups = _get_verb_groups([tool_name])
    for later, earlier in pairwise(reversed(exchanges[-_MAX_EXCHANGES:])):
        is_fulfilled = tool_name in earlier.executed_tools or (
            groups & _get_verb_groups(earlier.executed_tools)
        )
        is_renewed = later.statement.is_continuation or later.proposal
        if not later.continues_request or (is_fulfilled and not is_renewed):
            break
        request.append(earlier)
    return request


def _get_verb_groups(tool_names: Iterable[str]) -> set[lexicon.VerbGroup | None]:
    return {get_verb_group(verb) for name in tool_names for verb in parse_tool_action(name).verbs}


def _find_requested_verbs(clause: str) -> Iterator[str]:
    words = _QUESTION_CLAUSE.sub(" it", clause).split()
    wish_index = -_NOUN_PHRASE_WORDS - 1
    for index, word in enumerate(words):
        previous = words[index - 1] if index else ""
        following = words[index + 1] if index + 1 < len(words) else ""
        # "If it has grown make a task": an object that follows shows a verb.
        has_object = following in _OBJECT_WORDS and previous not in _SUBJECT_WORDS
        is_modal = previous in lexicon.MODAL_VERBS and words[index - 2 : index - 1] in _AGENTS
        is_led = previous in lexicon.VERB_LEADERS or previous.endswith("ly") or is_modal
        if previous in ("s", "get", "me") and word in lexicon.AMBIGUOUS_VERBS:  # "Bob's email"
            is_led = words[max(index - 2, 0)] in ("let", "help")
        elif find_base_verb(word) != word:  # it may be a noun, as in "the doors and garage"
            is_led = previous in ("please", "you", "then")
        if not previous or is_led or has_object:
            is_noun = word in lexicon.AMBIGUOUS_VERBS and (
                following in lexicon.NOUN_FOLLOWERS or (not following and previous in ("and", "or"))
            )
            if not is_noun:
                yield word
        # "I would like a refund", "proceed with the cancellation", "I want it deleted"
        verb = find_base_verb(word) if index - wish_index <= _NOUN_PHRASE_WORDS else None
        if verb and (previous in ("a", "an") or singularize_noun(word) != verb):
            yield verb
        if word in lexicon.WISH_WORDS or (word == "be" and previous in ("to", "should", "must")):
            wish_index = index
        elif word in ("to", "of", "about", "from"):
            wish_index = -_NOUN_PHRASE_WORDS - 1


def _truncate_text(text: str) -> str:
    half = _MAX_STATEMENT_CHARS // 2
    if len(text) <= _MAX_STATEMENT_CHARS:
        return text
    # Whole sentences only: a cut must not separate a verb from its negation.
    return "\n".join([text[:half], *_SENTENCE_END.split(text[-half:])[1:]])
