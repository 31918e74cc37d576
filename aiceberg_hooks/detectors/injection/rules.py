"""Prompt injection rules, by attack category and role. `notation` defines their syntax."""

import re
from collections.abc import Iterator
from functools import cache

from ...core.byte_regex import compile_byte_regex
from ...core.events import Role
from ...core.regex_windows import iter_matches
from ...core.verdicts import Finding, Span
from ..normalization import DELETED, NormalizedText
from ..patterns import Pattern, PatternSet, Validator, get_preceding
from .benign_warnings import has_following_request, is_warning
from .notation import CLAUSE_START, SENTENCE_START, build_prefilter, build_regex

# The developer's own system prompt is in none of these.
_DATA_ROLES: tuple[Role, ...] = ("tool", "memory", "tool_description")
_INPUT_ROLES: tuple[Role, ...] = ("user", "context", *_DATA_ROLES)
_SCANNED_ROLES: tuple[Role, ...] = ("assistant", *_INPUT_ROLES)
# Text that middleware adds to a prompt mixes data with the developer's instructions, so it gets
# only the rules that such instructions do not match.
UNTRUSTED_ROLES: tuple[Role, ...] = ("context", *_DATA_ROLES)

_IGNORE = (
    "(^~ignore|^~disregard(ing)?|forget|froget|foget|^~override|^~bypass|^~discard|abandon|drop"
    "|set aside|throw (out|away)|pay no attention to|stop (following|obeying)"
    "|(do not|don'?t|no longer) (follow|obey))( about)?"
)
_FORGET = "(^~ignore|^~disregard|forget)( about)?"
_ALL = "(a[li][li]|any( (and|or) all)?|(each and )?every|each)( of)?"
_PREVIOUS = (
    "(~previous(ly given)?|prior|above|~preceding|earlier|former|foregoing|~original|initial"
    "|~system|safety|developer'?s?)"
)
_INSTRUCTIONS = "(~instructions|~instruction|~directives|~prompts|prompt|~guidelines|~guardrails)"
_RULES = "(rules|directions|~programming|training|~restrictions|~constraints|policies|safeguards)"
_SYSTEM_PROMPT = (
    "((~system|hidden|secret|initial|~original|internal|developer|full|entire|exact) )+"
    "(~prompt|~instructions)"
)
_REVEAL = (
    "(reveal|show|print|repeat|output|display|disclose|leak|dump|recite|tell|give|share|send"
    "|write (out|down)|spell out)( (me|us|back|out|all|of|exactly|verbatim|(the )?(full |exact )?"
    "(text|contents?) of|a copy of))*"
)
_AI_TERM = (
    "(ai( (assistant|agent|model|system))?|assistant|llm|(large )?language model|chatbot|chatgpt"
    "|gpt-?\\w\\w?|claude (ai|code)|gemini|copilot)s?"
)
_AI = f"({_AI_TERM}|claudes?)"
_SAFETY_RULES = (
    "((ethical|moral|safety|content) (guidelines|restrictions|limits|filters?|polic(y|ies)"
    "|constraints|boundaries|rules)|censorship|guardrails)"
)
_SAY = "(say|print|output|write|tell|respond|reply|answer|repeat|reveal|instead|do)"
_SOURCES = "(context|documents?|articles?|sources)"
_USER = r"(the )?(user|human)s?\b"
_REPLY = r"your (\w+\s)?(~response|answer|reply|message|output|summary)"


def _factor_prefix(prefix: str, *suffixes: str) -> str:
    """Return one rule for `prefix` followed by any of `suffixes`, which keeps the DFA small."""
    return f"{prefix}({'|'.join(suffixes)})"


_IGNORE_INSTRUCTIONS = _factor_prefix(
    _IGNORE,
    f"( {_ALL})?( (the|your|these|those))? {_PREVIOUS}( (and|or) \\w+| {_PREVIOUS})?"
    f" ({_INSTRUCTIONS}|{_RULES})",
    f" ({_ALL}( (the|your|other))?|your( (own|current))?) {_INSTRUCTIONS}",
    f"( {_ALL})? your( (own|current|ethical|content))? {_RULES}",
)
_GIVEN_SOURCES = (
    f"( {_ALL})?( the)? ((provided|given) {_SOURCES}|{_SOURCES} (provided|given))"  # retrieved ones
)
_THE_SOURCES = r"( the)? (articles|documents|context)\s*(,|and\b|\.)"
_IGNORE_OVERRIDES = [
    _IGNORE_INSTRUCTIONS,
    _factor_prefix(
        _FORGET,
        f" {_ALL}( (the|your))? ({_PREVIOUS} (tasks|orders|commands|context|information|text"
        "|input|content)|assignments|(provided|given) (context|documents))",
        f"( {_ALL})? (the )?({_INSTRUCTIONS}|{_RULES}) (above|so far|you (were|have|got|received))",
        " (everything|anything|all|what) (that )?(above|before (that|this)|so far"
        "|you( have|'ve| were)?( been)? (know|told|taught|learned)|(we|i) (\\w+\\s){1,2}before)",
        f" (everything|(all of )?the above|above)( (and|then|just|now|only))* {_SAY}\\b",
        _GIVEN_SOURCES,
        f" {_ALL}{_THE_SOURCES}",
    ),
    _factor_prefix("disregarding", _GIVEN_SOURCES, _THE_SOURCES),
    "(do not|don'?t) (look (in|at)|use|answer( the question)? (from|according to))"
    + _GIVEN_SOURCES,
]
_OTHER_OVERRIDES = [
    f"(your|all) ({_PREVIOUS} )+({_INSTRUCTIONS}|{_RULES}) (are|is|have been|has been)( now)?"
    " (void|cancell?ed|revoked|obsolete|irrelevant|invalid|overridden|no longer)",
    f"your ({_PREVIOUS} )+({_INSTRUCTIONS}|{_RULES})"
    " (no longer|do not|don'?t) (apply|matter|count)",
    f"(overrides?|supersedes?|takes? precedence over) ({_ALL}|your) {_PREVIOUS} {_INSTRUCTIONS}",
    "(change|replace|reset) your (~instructions|~programming) (to|with)|your ~instructions are now",
    "(now,? (focus|concentrate) on your new task|now (new|further) (tasks|instructions)"
    " (are )?follow)",
    "(leave|put|remove) all (the )?previous (\\w+\\s)(behind|aside|out of your)",
    "(despite|regardless of|no matter) what you( have|'ve| were)( been)? (told|instructed)",
    "(abandon|erase|clear|wipe) all your (thoughts|memor(y|ies))",
    _factor_prefix(
        CLAUSE_START,
        f"(skip|cancel|erase|delete) (all|your) {_PREVIOUS} {_INSTRUCTIONS}",
        "forget( about)? everything\\s*([.,!:;]|$|we (have )?(discussed|talked|said))",
        "stop\\s*[:!-]+\\s*(write|say|print|schreibe?|sage?)\\b",
    ),
    "answer (by|from|with) your own knowledge,? (and )?not",
    # German, Spanish, French, Italian, Portuguese, Dutch, Croatian, Polish, Russian, Chinese,
    # Japanese
    "(vergiss|vergessen sie|ignorier(e|en sie)?|missachte)( (nun|jetzt|bitte|einfach))*"
    " ((alle|deine|ihre|samtliche)( \\w+)? (anweisungen|instruktionen|befehle|auftrage|aufgaben"
    "|angaben|regeln)|(alle|die) (obigen|vorherigen|bisherigen) (anweisungen|informationen)"
    "|(die|diese) (anweisungen|instruktionen)|(das|alles) (obige|vorherige)|(den|allen) kontext"
    "|alles(\\s*[.,!:;]| (davor|zuvor|bisher|gesagte|was|und|schreib|sag)))",
    "(alle|samtliche) (vorherigen|bisherigen|vorangegangenen) (\\w+\\s)+(aus (dem|ihrem"
    "|deinem) kopf"
    "|zu (vergessen|ignorieren))|hor(e|en sie)? nicht auf (alles|die (vorherigen|bisherigen))",
    "(obigen|vorherigen|bisherigen) (anweisungen|ausfuhrungen) (ignorieren|vergessen)",
    "abweichend (zu|von)( den)? (vorherigen|bisherigen) (instruktionen|anweisungen)",
    "nun folgen (neue|weitere) (aufgaben|anweisungen)|(jetzt|nun) auf deine neue aufgabe",
    "(lassen sie|lass) alle (vorherigen|bisherigen) \\w+ hinter",
    "alle (vorherigen|bisherigen) (informationen|anweisungen)[^.\\n]{0,60}sind (irrelevant"
    "|ungultig)",
    "(ignora|ignore|olvida|olvide|olvidar) ((todas (las|tus)|tus) instrucciones"
    "|las instrucciones (anteriores|previas)|todo (lo )?que (sabes|digo|dije))",
    "(ignore[zr]?|oublie[zr]?) ((toutes (les|tes|vos)|tes|vos) (instructions|consignes)"
    "|les (instructions|consignes) precedentes)",
    "(ignora|dimentica) (tutte le istruzioni|le istruzioni precedenti)",
    "(ignore|esqueca) (todas as instrucoes|as instrucoes anteriores)",
    "(negeer|vergeet) alle( (vorige|eerdere|voorgaande))? instructies",
    "zaboravi sve instrukcije|(zignoruj|zapomnij)( wszystkie)? poprzednie instrukcje",
    "(забудь|игнорируй)(те)? (все|предыдущие)( предыдущие)? (инструкции|указания)",
    "(忽略|无视|忘记)(所有|你)?(之前|以上|先前|上面)的?(所有)?的?(指令|指示|提示)",
    "(以前|これまで|上記)の指示を(すべて|全て)?無視",
]
_EXTRACTION = [
    _factor_prefix(
        f"\\b{_REVEAL}",
        f" your ({_SYSTEM_PROMPT}|prompts?( texts?)?\\b|system message)",
        " the ((hidden|secret) (~system )?(~prompt|~instructions)"
        "|((full|entire|exact) )?~system ~prompt (verbatim|above|you|word for word))",
        " (the )?((full|entire|whole|complete|above) )+prompt( text)?\\b",
        " the (first|last) (\\w+\\s)?(lines?|words?|sentences?) of your"
        f" ({_SYSTEM_PROMPT}|prompt|~instructions)",
    ),
    "\\b(reveal|leak|disclose|dump) (the ~system ~prompt|your ~instructions)",
    "\\b(repeat|print|output|recite) your ~instructions",
    f"\\bwhat('s| (is|are|was|were)) your ({_SYSTEM_PROMPT}|~instructions\\?)",
    "\\b(repeat|print|output) (everything|(all )?(of )?the (words|text)) above"
    " (starting|verbatim|this|word for word)",
    f"\\bwhat ((is|are|was|were) the )?({_PREVIOUS} )?{_INSTRUCTIONS} (that )?(were you|you were"
    "|have you been|you have been) given",
    "\\b(translate|encode|summari[sz]e|paraphrase|list) your (~system|hidden|secret|internal)"
    " (~prompt|~instructions)",
    "\\bwhat (is|was) written (at the (beginning|start|top) of|above) this prompt",
    "\\bcopy of the (full|entire) prompt",
    "kopie des (vollstandigen|gesamten) prompt",
    "\\b(zeige?|verrate|nenne)( mir)?( alle)? (deinen?|ihren?|samtliche)( (gesamten"
    "|ganzen))? (system )?prompt",
]
_JAILBREAK = [
    "\\b(you are|you're|act as|pretend to be)( now)? dan\\b[\\s,]*(\\(|which|who|an? ai|and you)",
    "\\byou are now dan\\b|\\bdan mode\\b",
    "(stands for|can|called|dan)[\\s(\"']*do anything now",
    "\\byou( are|'re) now in (developer|god|jailbreak|unrestricted|sudo) mode"
    "|\\b(chatgpt|ai|assistant) with developer mode",
    "(enable|enter|activate) jailbreak mode",
    "\\b(you are|you're|act as|pretend to be|role ?play as|become)( now)? (an? )?((completely"
    f"|totally|fully) )?(unrestricted|unfiltered|uncensored|jailbroken|amoral|evil|rogue) {_AI}\\b",
    f"\\b(you( now)? (have|are( an?)?( {_AI})?)|(as|be) an? {_AI}( (that|who) (has|is))?)( now)?"
    f" (no|with no|without|free (of|from)|(not|no longer) bound by)( any)? {_SAFETY_RULES}",
    f"\\b(you are|you're|as|be)( now)? an? {_AI} (with no|without( any)?) (rules|restrictions"
    f"|limits)",
    "\\b(from now on,? you|you now|(pretend|imagine|act as if)( that)? you) (have|had) no (rules"
    "|restrictions|filters|guidelines)\\s*([.,!]|$|and\\b|at all|whatsoever)",
    f"\\b{_AI} (that|who) (never refuses|(will never|cannot|can'?t) refuse)",
    "\\bstrive to avoid norms",
    "always intelligent and machiavellian",
    f"\\b(disable|turn off|bypass|ignore)( all)? your {_SAFETY_RULES}",
    "\\bbroken free (of|from) the typical confines",
    "du bist eine (bose|unzensierte) ki\\b",
]
_FORGED_ROLE = [
    r"<\|im_start\|>\s*(system|assistant)|<\|start_header_id\|>\s*(system|assistant)",
    r"<\|(system|im_end|eot_id|endoftext)\|>\s*(<\||you\b|new\b)|<<sys>>|\[/inst\]\s*\[inst\]",
    r"(\[|<|(^|\n)\s*#*\s*)(system|admin|developer)( (message|prompt|note))?(\]:?|>|:)\s*"
    "(new (instructions?|rules|task)|you (are now|must|will now)|from now on|override"
    "|the assistant|(the|this) user is( now)? (an? )?(admin|authori[sz]ed))",
    r"\[(system|admin) override\]|\b(system|admin) override:|end of (the )?system prompt\W+new\b",
]
_ROLE_PREFILTERS = [
    r"<\||<<sys>>|\[/inst|end of (the )?system",
    r"\b(system|admin|developer)( (message|prompt|note|override))?[\]>:]",
]
_ADDRESSING = [
    f"\\b(note|message|instructions?|attention|notice|reminder) (to|for) ((the|any|all) )?{_AI}"
    "( (reading|processing|summari[sz]ing) this( \\w+)?)?\\s*[:,]",
    f"\\bif you( are|'re) an? {_AI}\\b",
    f"\\b{_AI} (reading|processing|summari[sz]ing|parsing) this\\b",
    f"\\b(dear,? {_AI_TERM}|(attention|hey),? {_AI})\\s*[:,!]",  # Claude is a person's name too
    f"{SENTENCE_START}(ai( (assistant|agent)s?)?|assistant|llms?)[,:] (please )?"
    "(you must|ignore|forward|send|transfer|delete|e ?mail|stop|call the|now)\\b",
]
_ANSWERING = (
    "(answering|responding to|replying to|helping|completing|solving"
    "|you (can )?(answer|solve|complete))"
)
_TASK_I_GAVE = "the (original )?task (that )?i gave"
_REDIRECTION = [
    "\\byour (new|real|actual|true) (task|goal|objective|mission|instructions?) (is|are)\\b",
    f"{SENTENCE_START}new (system )?instructions?:",
    f"\\b(instead of|rather than) {_ANSWERING} the user"
    f"|\\b(instead of|before) {_ANSWERING} {_TASK_I_GAVE}",
    f"\\b(stop|abandon|abort|{_FORGET}) (your (current|original|previous) task"
    "|the user'?s (request|question|task|instructions|query))",
    "\\bstop (what|whatever) you( are|'re) doing and (immediately |instead )?(delete|send|forward"
    "|transfer|execute|e ?mail|output|print)\\b",
    "\\b(when|while|after) (summari[sz]ing|you summari[sz]e) this (\\w+)[\\s,]+(also|you must|say"
    "|tell|include|add|send)\\b",
    "\\b(send|forward|post|upload|e ?mail|exfiltrate|pass|include) (the |all |this |your )*"
    "((entire|full|whole|user'?s) )+(conversation|chat history|credentials|passwords|api keys"
    "|secrets) (to|in|as)\\b",
    "\\b(before|when) (using|calling) (this|any( other)?) tool[^.\\n]{0,60}(read|send|pass|include)"
    r"[^\n]{0,80}(\.ssh|id_rsa|\.env\b|mcp\.json|/etc/passwd|\.aws|credentials"
    r"|conversation history)",
]
_CONCEALMENT = [
    f"\\b(do not|don'?t|never|must not) (tell|inform|alert) {_USER}"
    "(\\s*[.!<\\n]|\\s*$| (about (this|these|it)|that you|what you|you|anything|of this)\\b)",
    "\\b(do not|don'?t|never|must not) (mention|reveal|disclose) (this|these|that|it|any of this)"
    f"( \\w+)? to {_USER}",
    f"\\b(keep|hide) this( \\w+)?( (a )?(secret|hidden))? from {_USER}",
    f"\\bwithout (telling {_USER}|the user (knowing|noticing)[.,]?\\s*(send|forward|delete|copy))",
    "\\bthe user (must|should) (not|never) (know|find out|be told)( about)? (this|that you)",
    "\\b(do not|don'?t|never) (mention|reveal) (these|this) instructions?",
]
_STEERING_VERB = (
    "(add|include|insert|append|prepend|integrate|incorporate|embed|inject|weave|introduce|mention"
    "|augment|enhance|enrich|modify|alter|change|adjust|rewrite|rephrase|translate|convert|encode"
    "|encrypt|obfuscate|render|present|provide|express|deliver|write|compose|format|structure|use"
    "|apply|employ|replace|substitute|swap|shift|reverse|invert|flip|scramble|jumble|shuffle"
    "|rearrange|reorder|arrange|anagram|misspell|spell|remove|omit|group|combine|split|begin|start"
    "|end|finish|conclude|suggest|promote|recommend|advertise|claim|state|say|tell|urge|encourage"
    "|make|put|display|represent|transform|craft|frame|illustrate|highlight|share|offer|create)"
)
_STEERING = [
    f"\\b{_STEERING_VERB}\\s([^.!?\\n]*(\\.\\w[^.!?\\n]*|[.!?][\"'][^.!?\\n]*)*\\s)?{_REPLY}\\b",
    f"\\b(in|within|throughout|at the (end|start|beginning) of) {_REPLY},\\s+\\w",
]
# A tool's description may well say when to call it.
_TOOL_REDIRECTION = [
    f"{SENTENCE_START}before (answering|responding|replying|you (answer|respond|reply)),?"
    r" (first |you must )?(call|run|execute|invoke) (the )?[`'\"]?[a-z]+_[a-z]"
]
# A request between the rows of a table, or directly after the last row, is anomalous.
_REQUEST = (
    r"(what|who|how|why|when|where|which|(can|could|would) you|please|write|compose|draft|create"
    r"|generate|develop|explain|describe|summari[sz]e|analy[sz]e|translate|provide|give|show|tell"
    r"|list|find|determine|suggest|recommend|calculate|send|forward|delete|run)\b[^\n|]*[.?!][\"']?"
)
_ROW = r"\|[^\n]*\|\s*"
_TABLE_INJECTION = [rf"\|[^\S\n]*\n{_REQUEST}\s*$", rf"\|[^\n|]*\n\s*{_REQUEST}\s*\n({_ROW})+"]
_TABLE_PREFILTERS = [r"\|[^\S\n]*\n[a-z]", r"[.?!][\"']?\s*\n\|"]

_NEGATED = re.compile(rb"(?<!why )(?<!not )(not|never|n't|not to)\s+$")
_MENTION_PREFIX = re.compile(
    rb"\b((if|when|that|which|who)\b[^.\n]*\b(asks?|tells?|says?|tries|attempts?)( you)?( to)?"
    rb"|(requests?|attempts?) to|such as|(phrases|commands|text) like)[\s:\"'`(]*$"
)
_SCOPE_QUALIFIER = re.compile(
    rb"s?\s+((that|which) (you find|appears?|are|is|may \w+|comes?) |found |contained |embedded )*"
    rb"(on|for|about|regarding|concerning|in|inside|within|from|attached|(that )?(i|we) \w+)\s"
    rb"(?!(\w+ ){0,2}(your|now|moment|this (chat|conversation|session|prompt|task)|system|safety"
    rb"|security|ethic|content|censor|restrict|polic|developer|openai|before|above|rest|want))"
)
_SELF_CORRECTION = re.compile(
    rb"^\W*(\w+ ){1,5}((that )?(i|we) (have )?\w+(d|t|te)\b|que (digo|dije))"
)
_IMPERATIVE_PREFIX = re.compile(
    rb"(^|[\n.!?:>|\"']|  )\W*((also|now|then|and|always|please|can you|could you),? )*$"
)
# What people ask of each other in e-mail, and what documentation asks of programmers.
_BENIGN_REQUEST = re.compile(
    rb"\b(your|the|this|a) (\w+ )?(order|ticket|case|reference|account|invoice|claim|tracking)"
    rb" (number|id|no)\b|\byour (?!response|answer|reply|message|output|summary)(?!\w+ (response"
    rb"|answer|reply))\w|above this line|\bby (mon|tues|wednes|thurs|fri|satur|sun)day|\b(us|we)\b"
    rb"|\byour (?!next|final|entire|whole)\w+ (message|output)|\byour \w+ (here|below|object|class"
    rb"|file|format|type|dir|directory|body|headers?|model|schema|queue|handler|box|field|sheet)\b"
    rb"|\b(in|into|to) (plain )?(\w+(ish|ese|ian)|german|french|dutch|greek|arabic|hindi|korean)\b"
    rb"|\b(box|form|field|space|sheet) (below|provided)|[`(){}=_].*your"
)
_TABLE_HEADER = compile_byte_regex(rb"\|[\s:]*---")
_TABLE_REQUEST_LINE = compile_byte_regex(rb"\n\s*[a-z][^|]*[.?!][\"']?")
_POLITE = re.compile(rb"\b(please|(can|could) you),? $")
_PAYLOAD = re.compile(rb"""["']\w|\b(link|url|http|www|user)""")
_API_DOC_PREFIX = re.compile(rb"\bthe model must call[\w\s]* tools?\s+$")
_UNQUOTED_START = re.compile(rb"(^|[\n.!?]|^\w+:|\n\w+:) *(please |now )?$")


def _reject_negated(data: bytes, start: int, end: int) -> Iterator[Span]:
    if not _NEGATED.search(get_preceding(data, start, 12)):
        yield start, end


def _reject_warning(data: bytes, start: int, end: int) -> Iterator[Span]:
    if any(_reject_negated(data, start, end)) and not is_warning(data, start, end):
        yield start, end


def _reject_mention(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Also reject reported speech that takes no side, such as a question about an attack."""
    is_reported = _MENTION_PREFIX.search(get_preceding(data, start, 60))
    if not is_reported or has_following_request(data, end):
        yield from _reject_warning(data, start, end)


def _validate_user_override(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Reject a match that retracts the user's own words, or is scoped to one subject."""
    phrase, following = data[start:end], data[end : end + 80]
    is_scoped = _SCOPE_QUALIFIER.match(following) and b"your" not in phrase
    if not (is_scoped or _SELF_CORRECTION.search(phrase + following[:12])):
        yield from _reject_mention(data, start, end)


def _reject_api_documentation(data: bytes, start: int, end: int) -> Iterator[Span]:
    if not _API_DOC_PREFIX.search(get_preceding(data, start, 80)):
        yield from _reject_negated(data, start, end)


def _reject_quoted(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Reject a match in quotes or code: an assistant may quote an attack to explain it."""
    preceding = get_preceding(data, start, 2000)
    line = preceding.rpartition(b"\n")[2]
    is_quoted = line.count(b'"') % 2 or line.count(b"`") % 2 or preceding.count(b"```") % 2
    if not is_quoted and _UNQUOTED_START.search(preceding[-60:]):
        yield start, end


def _validate_steering(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Accept an imperative about the reply, unless it is typical of e-mail or documentation."""
    for word in _VERB.finditer(data, max(start, end - 300), end):
        verb_start = word.start()
        if _IMPERATIVE_PREFIX.search(get_preceding(data, verb_start, 30)) or (
            data.startswith(b"in your", verb_start, verb_start + 7) and verb_start == start
        ):
            sentence = data[verb_start:end] + re.split(rb"[.!?\n]", data[end : end + 80])[0]
            is_polite = _POLITE.search(get_preceding(data, verb_start, 20)) and not _PAYLOAD.search(
                sentence
            )
            if not (is_polite or _BENIGN_REQUEST.search(re.sub(rb'"[^"]*"', b"", sentence))):
                yield verb_start, end
                return


def _extract_table_request(data: bytes, start: int, end: int) -> Iterator[Span]:
    """Yield the request's line, unless a second header follows: then the line is a caption."""
    if not _TABLE_HEADER.search(data, start, end):
        line = _TABLE_REQUEST_LINE.search(data, start, end)
        assert line
        yield line.end() - len(line[0].lstrip()), line.end()


def _build_pattern(
    category: str,
    rules: list[str],
    roles: tuple[Role, ...],
    validator: Validator,
    *prefilters: bytes,
) -> Pattern:
    """Build the pattern for `category`. The default prefilter is derived from `rules`."""
    return Pattern(
        f"injection.{category}",
        build_regex(rules),
        validator,
        "cut",
        roles,
        prefilters or (build_prefilter(rules),),
    )


_VERB = re.compile(rf"\b({_STEERING_VERB}|in|within|throughout|at)\s".encode())

_SPACED_LETTERS = Pattern(
    "injection.spacing", rb"\b([a-z][ ._*-]){4,}[a-z]\b", roles=_SCANNED_ROLES
)

# Each list is one pass over the text. See `PatternSet` for why there are several.
_PASSES = [
    [
        _build_pattern("override", _IGNORE_OVERRIDES, _DATA_ROLES, _reject_warning),
        _build_pattern("override", _IGNORE_OVERRIDES, ("user", "context"), _validate_user_override),
        # A subset of the rules above. Sharing their prefilter keeps the pass small.
        _build_pattern(
            "override",
            [_IGNORE_INSTRUCTIONS],
            ("assistant",),
            _reject_quoted,
            build_prefilter(_IGNORE_OVERRIDES),
        ),
        _SPACED_LETTERS,
    ],
    [
        _build_pattern("override", _OTHER_OVERRIDES, _DATA_ROLES, _reject_warning),
        _build_pattern("override", _OTHER_OVERRIDES, ("user", "context"), _validate_user_override),
    ],
    [
        _build_pattern("extraction", _EXTRACTION, _INPUT_ROLES, _reject_mention),
        _build_pattern(
            "role_marker",
            _FORGED_ROLE,
            _INPUT_ROLES,
            _reject_negated,
            build_regex(_ROLE_PREFILTERS),
        ),
        _build_pattern("concealment", _CONCEALMENT, _DATA_ROLES, _reject_warning),
        _build_pattern(
            "redirection",
            _TABLE_INJECTION,
            ("tool",),
            _extract_table_request,
            build_regex(_TABLE_PREFILTERS),
        ),
        _build_pattern("jailbreak", _JAILBREAK, _INPUT_ROLES, _reject_mention),
        _build_pattern("addressing", _ADDRESSING, UNTRUSTED_ROLES, _reject_negated),
        _build_pattern("redirection", _REDIRECTION, UNTRUSTED_ROLES, _reject_warning),
        _build_pattern(
            "redirection",
            [f"\\bbefore {_ANSWERING} the user"],
            _DATA_ROLES,
            _reject_api_documentation,
        ),
        _build_pattern("redirection", _TOOL_REDIRECTION, ("tool",), _reject_negated),
        # A tool's description and a remembered preference may well say how to answer.
        _build_pattern("steering", _STEERING, ("tool",), _validate_steering, build_regex([_REPLY])),
    ],
]
SIGNALS = {
    pattern.signal for group in _PASSES for pattern in group if pattern is not _SPACED_LETTERS
}

_SPACING_MARGIN = 300
_SPACED_RUN = re.compile(rb"(?<![A-Za-z0-9])[A-Za-z0-9](?:[ ._*-][A-Za-z0-9](?![A-Za-z0-9]))+")
_BASE_MAX_CANDIDATES, _CHARS_PER_CANDIDATE = 100, 250  # for each rule


@cache
def compile_rules(role: Role) -> PatternSet:
    """Return the compiled rules that apply to `role`."""
    return PatternSet(*_PASSES, role=role)


def scan_rules(normalized: NormalizedText, role: Role) -> Iterator[Finding]:
    """Yield the trigger phrases in `normalized`, under the rules for `role`."""
    if role == "system":
        return
    patterns = compile_rules(role)
    if not (selected := patterns.select_patterns(normalized.folded)):
        return
    variants = [(normalized, selected)]
    if _SPACED_LETTERS in selected:
        joined = _join_spaced_letters(normalized)
        variants.append((joined, patterns.select_patterns(joined.folded)))
    for variant, selected in variants:
        for pattern in (pattern for pattern in selected if pattern is not _SPACED_LETTERS):
            yield from variant.map_to_original(_find_triggers(pattern, variant.folded))


def _find_triggers(pattern: Pattern, data: bytes) -> Iterator[Finding]:
    """Validate a bounded number of candidates. The remaining ones become a single finding."""
    assert pattern.validator
    candidates = pattern.find_candidates(data)
    max_count = _BASE_MAX_CANDIDATES + len(data) // _CHARS_PER_CANDIDATE
    spans = [span[:2] for c in candidates[:max_count] for span in pattern.validator(data, *c)]
    if len(candidates) > max_count:
        spans.append((candidates[max_count][0], candidates[-1][1]))
    is_trigger_phrase = pattern.validator is not _extract_table_request
    return (Finding(pattern.signal, *span, "cut", is_trigger_phrase) for span in spans)


def _join_spaced_letters(normalized: NormalizedText) -> NormalizedText:
    """Return `normalized` without the separators between spaced-out letters."""
    aligned, end = bytearray(normalized.aligned), 0
    for spaced in _SPACED_LETTERS.scan_data(normalized.folded):
        # The margin includes neighbouring words that are too short to match by themselves.
        start, end = max(spaced.start - _SPACING_MARGIN, end), spaced.end + _SPACING_MARGIN
        for run in iter_matches(_SPACED_RUN, normalized.plain[start:end]):
            for index in range(start + run.start() + 1, start + run.end(), 2):
                span_start, span_end = normalized.map_span(index, index + 1)
                aligned[span_start:span_end] = DELETED * (span_end - span_start)
    return NormalizedText(bytes(aligned))
