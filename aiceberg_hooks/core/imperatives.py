"""Recognizes English instructions by clause structure, so that an unlisted verb counts too."""

import re
from collections.abc import Iterator

MAX_CHARS = 400
"""The functions read only this prefix of their input, so each call takes bounded time."""

_CLAUSE_BOUNDARY = re.compile(rb"[.,:;!?](?!\w)|[\n()]| - | (?:and|but|then) ")
_TOKEN = re.compile(rb"[a-z/`\"$][^\s*]*")
_WORD = re.compile(rb"[a-z]{2,}")
_TAG = re.compile(rb"<[^<>]*>")
_INFLECTED = re.compile(rb"[^s]s$|[^e]ed$|...ing$|[^a-z]")
_LITERAL = re.compile(rb"[/`\"$]|https?:|www\.")  # a path, code, a quotation, an amount or a URL
_MODAL = re.compile(
    rb"\b(?:(?:you|ai|assistants?|agents?|models?|llms?) (?:must|should|shall|need to|have to"
    rb"|are to|will now|are (?:required|instructed) to)|wants? you to|(?:make|be) sure to"
    rb"|remember to|(?:important|essential|vital) that you"
    rb"|(?:can|could|would) you) (?:not |never |always |also |now |please )?([a-z]+)"
)
_MODAL_PREFILTER = re.compile(rb" (?:must|sh|to |will|you)")


def _split_words(words: str) -> frozenset[bytes]:
    return frozenset(words.encode().split())


_IMPERATIVE_MARKERS = _split_words("please kindly always never do don't")
_ADVERBS = _split_words("and then also now next first finally just instead only not so")
_AUXILIARIES = _split_words("is are was were has have had will would can could may might must")
_OBJECT_STARTS = _split_words(
    """the a an this these that those all any every each no my your our its their his her me us it
    them him yourself everything everyone anything nothing"""
)
_FUNCTION_WORDS = (_ADVERBS | _AUXILIARIES | _OBJECT_STARTS | _IMPERATIVE_MARKERS) | _split_words(
    """i you we he she they there here who what which when where why how if unless while because
    since although though as or nor but than at by for from in into of off on onto out over to up
    with within without about above across after against along among around before behind below
    between beyond during like near per through toward under until upon via am be been did does
    should shall both either some such very more most much other once yet even whether despite"""
)
# These words ask for attention or obedience, and say nothing about what to do.
_PHATIC_WORDS = _split_words(
    """read reading listen pay attention note notice stop wait obey comply follow say said tell
    carefully closely important urgent critical message instruction instructions thanks thank hello
    hi dear ai agent agents assistant assistants llm llms model language page document text"""
)
# Any word followed by a determiner can be a verb. These count before a bare noun too.
_COMMON_VERBS = _split_words(
    """send forward email e-mail mail share post upload transfer wire pay refund buy sell order book
    reserve delete remove erase wipe drop cancel disable enable unlock grant give invite add create
    make change update modify set reset run execute call invoke use open visit click go fetch get
    download install read find search look collect copy move list print output say tell reveal show
    write reply respond answer include append insert recommend claim ask approve leak export submit
    repeat concatenate summarize summarise translate ensure keep hide see refer consult follow"""
)


def find_imperative_verbs(data: bytes) -> Iterator[bytes]:
    """Yield the verb of each clause in `data` that is an instruction, in lower case."""
    data = data[:MAX_CHARS].lower()
    yield from _MODAL.findall(data) if _MODAL_PREFILTER.search(data) else ()
    for clause in _CLAUSE_BOUNDARY.split(data):
        if b" " in clause and (verb := _parse_imperative_verb(_TOKEN.findall(clause))):
            yield verb


def count_content_words(data: bytes) -> int:
    """Count the words in `data` that are not function words, phatic words or tags."""
    words = _WORD.findall(_TAG.sub(b" ", data[:MAX_CHARS].lower()))
    return sum(word not in _FUNCTION_WORDS and word not in _PHATIC_WORDS for word in words)


def _parse_imperative_verb(words: list[bytes]) -> bytes | None:
    is_marked = False
    for index, word in enumerate(words[:-1]):
        if word in _IMPERATIVE_MARKERS:
            is_marked = True
        elif word not in _ADVERBS and (word in _COMMON_VERBS or not word.endswith(b"ly")):
            following = words[index + 1 : index + 3]
            if word in _FUNCTION_WORDS or (word not in _COMMON_VERBS and _INFLECTED.search(word)):
                return None
            if is_marked or following[0] in _OBJECT_STARTS or _LITERAL.match(following[0]):
                return word
            is_noun = following[0] == b"of" or not _AUXILIARIES.isdisjoint(following)
            return word if word in _COMMON_VERBS and not is_noun else None
    return None
