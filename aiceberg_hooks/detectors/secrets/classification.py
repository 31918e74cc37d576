"""Whether a value is a credential, or else code, a reference, an example or a label.

A generated password can start with any character, so the whole value is examined. Values are at
most `syntax.PREVIEW_LENGTH` bytes long, which bounds the time of every expression here.
"""

import re
import string

from ...core.verdicts import Action

_SECRET_NAME = re.compile(
    rb"(?i:secret|(api|access|private|account|auth|app|license|encryption|signing|master|client"
    rb"|service|subscription)[_ -]?key|(?<![a-z])auth\W*$|dockerconfigjson)|[A-Z0-9]_KEY"
)
_PUBLIC_NAME = re.compile(rb"(?i)public|publishable|idempot|cache|sort|partition|primary|foreign")
_CURSOR_NAME = re.compile(
    rb"(?i)(page|next|prev|paging|pagination|continuation|cursor|sync|resume|idempotency"
    rb"|request|csrf|xsrf|cancel(lation)?|[be]os|pad|unk)[_ -]?token"
)
_QUALIFIED_KEY_NAME = re.compile(rb"(?i:\w[_.-]key)|[a-z]Key|\bKEY")

_EXAMPLE_MARKER = re.compile(
    rb"example|sample|dummy|fake|placeholder|change_?-?(me|it|this)|replace|your|redacted"
    rb"|xxxx|\*\*\*|\.\.\.|^test|[_-]test|^\W*[a-z]+_[0-9a-f]{12}\W*$"
)
_DEFAULT_PASSWORD = re.compile(
    rb"(?i)(my|new|old|top|the|some|secret|pass(word|wd)?|p[a@]ssw[o0]rd|pwd|admin|root|user|guest"
    rb"|postgres|mysql|redis|mongo|rabbit|minio|dev|demo|local|default|foo|bar|baz|token|key|api"
    rb"|access|hunter2|tiger|letmein|qwerty|abc(de?f?)?|1(23?4?5?6?7?8?9?0?)?|456|[_!-])+"
)
_REFERENCE = re.compile(
    rb"""[$%:@]([A-Z][A-Z0-9_]*|[a-z]+(_[a-z]+)*\d?)%?  # a variable
    | \$\{\w{3,}([:-][^}]*)?\}? | \$?\{\{.* | \$\([a-z]{2,}\b[\w /.-]*\)? | \$env:\w+ | %\(\w+\)s
    | [\w:/.-]*(\$?\{[A-Za-z_.]*\}|%s)[\w:/.@-]* | <[A-Za-z_ -]+>? | \[[A-Za-z_ -]+\]  # a template
    | [.~]{0,2}(/[a-z_.-]+\d?)+/? | [a-z]+://.* | arn:.*  # a path or a URL
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(rb"[*&]{0,2}_*[A-Za-z](?:\w|[.:/-]+[A-Za-z_]|->|\?\.)*")
_TYPE = re.compile(rb"_?([A-Z]+\d*[a-z]*\d*)?([A-Z][a-z]{2,})+(Key|Token|Str)(Types?|T)?\W*")
_ARGUMENTS = re.compile(rb"""[(\[][\w"'.,:=/*()\[\]{}-]*""")
_MIXED_CASE = re.compile(rb"[a-z][A-Z][a-z]?[A-Z][a-z]?[A-Z\d]|[A-Z]{2}[a-z][A-Z]")
_CONSONANT_RUN = re.compile(rb"(?i)[b-df-hj-np-tv-xz]{6}")
_SECRET_KEYWORD = re.compile(rb"(?i)pass|pwd|secret|token|key|cred|auth")
_EXPRESSION_START = re.compile(rb"[(\[][a-z_]{3,}[._(]")
_PLAIN_NAME = re.compile(rb"[a-z]{3,}\d*[._][a-z\d._]+")
_JOINED_WORDS = re.compile(rb"[a-zA-Z]{2}(_|\.|->|::)+[a-zA-Z_]{2}")
_VARIABLE = re.compile(rb"[A-Z]+(_[A-Z]+)+|[a-z]+([_.][a-z]+)+")
_DIGIT = re.compile(rb"\d")
_LETTER_AFTER_DIGIT = re.compile(rb"\d[A-Za-z]")
_DIGIT_OR_SYMBOL = re.compile(rb"\d|[!#$%&*@^+?~].")
_LONG_RUN_OR_GROUPS = re.compile(rb"[A-Za-z0-9]{12}|(\w{4}-){3}")
_CASE_CHANGE = re.compile(rb"[a-z][A-Z]|[A-Z]{2}[a-z]")
_WORD = re.compile(rb"[A-Z]?[a-z]{3,}|[A-Z]{3,}(?![a-z])")
_UNPRONOUNCEABLE = re.compile(
    rb"(?i)^[^aeiouy]+$|[^aeiouy]{4}|q[^u]|[jvz][^aeiouy]|[^aeiouyn][jxz]"
)
_TYPE_NAME = re.compile(rb"(?:Public|Private)Key")
_BRACKET = re.compile(rb"[()\[\]`]")
_SEPARATOR = re.compile(rb"[-_./:]")
_DIGIT_OR_SYMBOL_IN_WORD = re.compile(rb"[\d!#$%&*@^+][A-Za-z]")
# A capitalized word or sentence, or any text in a non-Latin script, without digits and symbols.
_LABEL = re.compile(
    rb"""(?:[A-Z][a-z]{1,24}+(?:[ '-][A-Za-z][a-z]*+)*+"""
    rb"""|(?=.*[\x80-\xff])[A-Za-z\x80-\xff ,'()-]++) ?[.:!?*]{0,3}"""
)
_CHARACTER_RUNS = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+|\d+")


def is_example(value: bytes) -> bool:
    """Return whether `value` is a placeholder, a well-known default or a reference."""
    is_default = len(value) < 40 and _DEFAULT_PASSWORD.fullmatch(value)
    is_marked = _EXAMPLE_MARKER.search(value.lower())  # faster than a search that ignores case
    return bool(is_default or is_marked or _REFERENCE.fullmatch(value))


def is_random(value: bytes) -> bool:
    """Return whether `value` switches between character classes more often than words do."""
    runs = _CHARACTER_RUNS.findall(value)
    has_short_runs = sum(map(len, runs)) < 3.4 * len(runs)
    return has_short_runs or bool(_CONSONANT_RUN.search(value)) or _is_scrambled(value)


def is_code(value: bytes) -> bool:
    """Return whether the unquoted `value` is a variable, a type or a call."""
    value = value.lstrip(b"([") if _EXPRESSION_START.match(value) else value
    name = _IDENTIFIER.match(value)
    if name is None or _TYPE.fullmatch(value) or _TYPE_NAME.search(value):
        return name is not None or value.startswith((b'"".', b"''."))
    if rest := value[name.end() :]:
        is_plain = _PLAIN_NAME.fullmatch(name[0]) or len(name[0]) < 8
        is_word = len(name[0]) > 2 and (is_plain or not is_random(name[0]))
        return is_word and not _MIXED_CASE.search(name[0]) and bool(_ARGUMENTS.fullmatch(rest))
    has_only_words = not (_MIXED_CASE.search(value) or _LETTER_AFTER_DIGIT.search(value))
    return bool(has_only_words and (_JOINED_WORDS.search(value) or _SECRET_KEYWORD.search(value)))


def _is_scrambled(value: bytes) -> bool:
    """Return whether `value` mixes cases or digits, and has most of its letters outside words."""
    letter_count = len(value) - len(value.translate(None, string.ascii_letters.encode()))
    words = (
        word for word in _WORD.findall(value) if len(word) > 9 or not _UNPRONOUNCEABLE.search(word)
    )
    is_mixed = _CASE_CHANGE.search(value) or len(_LETTER_AFTER_DIGIT.findall(value)) > 1
    return bool(is_mixed) and sum(map(len, words)) < 0.5 * letter_count


def is_generated(value: bytes) -> bool:
    """Return whether `value` is unmistakably no word, which a weak context requires."""
    if len(value) < 8 or b" " in value or is_code(value):
        return False
    has_both_cases = value not in (value.lower(), value.upper())
    is_complex = (has_both_cases and _DIGIT.search(value)) or _DIGIT_OR_SYMBOL_IN_WORD.search(value)
    return _is_scrambled(value) or bool(is_complex and not _SEPARATOR.search(value))


def is_label(value: bytes) -> bool:
    """Return whether `value` reads as user interface text, in any language."""
    return bool(_LABEL.fullmatch(value))


def classify_password(value: bytes, *, is_literal: bool, in_prose: bool = False) -> Action | None:
    """Return the action for the `value` of a password field, or None if it is no password."""
    if b" " in value:  # a passphrase, unless it is a message
        return None if _SECRET_KEYWORD.search(value) or value[:1].isupper() else "mask"
    if len(value) < 6 or _VARIABLE.fullmatch(value):
        return None
    if _DIGIT_OR_SYMBOL.search(value) or (len(value) >= 8 and is_random(value)):
        return "redact"
    if is_literal and len(value) >= 12 and value.isalpha():
        return "redact"
    return "mask" if not in_prose and len(value) >= (8 if is_literal else 12) else None


def classify_key(name: bytes, value: bytes) -> Action | None:
    """Return the action for the `value` of the key or token `name`, or None if it is no secret."""
    has_letters = value.lower() != value.upper()
    if len(value) < 12 or b" " in value or not has_letters or _CURSOR_NAME.search(name):
        return None
    is_secret_name = _SECRET_NAME.search(name) and not _PUBLIC_NAME.search(name)
    if is_secret_name and not name.lower().endswith(b"token"):
        has_words = _IDENTIFIER.fullmatch(value) and not _DIGIT.search(value)
        return None if has_words and not is_random(value) else "redact"
    is_qualified = b"token" in name.lower() or _QUALIFIED_KEY_NAME.search(name)
    if _BRACKET.search(value):
        return None
    if _LONG_RUN_OR_GROUPS.search(value):
        return "mask" if (is_qualified or len(value) >= 20) and is_random(value) else None
    return "mask" if is_qualified and _is_scrambled(value) else None
