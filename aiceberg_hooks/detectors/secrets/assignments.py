"""Credentials that a name introduces: in assignments, directives, XML elements and YAML blocks."""

import re
import string
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

from ...core.verdicts import Action, Span
from ..normalization import NormalizedText
from ..patterns import PatternMatch, PrefixPattern, get_preceding, is_in_url
from .classification import (
    classify_key,
    classify_password,
    is_code,
    is_example,
    is_generated,
    is_label,
)
from .syntax import PREVIEW_LENGTH, Value, build_value, iter_block_lines, read_value

SIGNAL = "secret.assignment"

type Syntax = Literal["assignment", "literal", "element", "password", "directive", "adjacent"]
"""What a prefix says about its value.

- `assignment`: it is data if it is quoted, and may be code otherwise.
- `literal`: it is data.
- `element`: it is data if a closing tag follows.
- `password`: it is a password, whatever the name.
- `directive`: it is a password if it is quoted or ends the statement.
- `adjacent`: it may just be the next word, so it counts only if it is clearly generated.
"""

_PASSWORD = (
    rb"((?i:pass(word|wd|phrase)|[_.-]pass|pwd|[_.-]pw|(require|store|key|root|bind|db)(pass|pw)"
    rb"|masterauth|\bpsk)|[a-z]Pass)"
)
_NAME = (
    rb"(%b|(?i:secret|token|key|auth|credentials?|dockerconfigjson))"
    rb"(?i:[_-]?(base(64)?|value|data|prod|production|staging|live|\d\d?))?" % _PASSWORD
)
_ATTRIBUTES = rb"""( [\w:]+=["'][^"'<>\n]*["'])*"""
_CONTENT = rb">\s*(<!\[CDATA\[)?"
_LINE_START = rb"""((^|[\n\t])[ \t]*|["'>])"""
_ARGUMENT = rb"""["'][^"'\n]+["'], *"""
_PREFIXES: list[tuple[Syntax, bytes]] = [
    # A name and its value in two fields.
    (
        "assignment",
        _NAME + rb"""["']?,?\s*(["']\w+["']: ?["']\w+["'],\s*)?["']?\b\w*(?i:value)["']?[:=] *""",
    ),
    (
        "assignment",
        _NAME + rb"""["'`]*\]?(</\w+>)?"""
        rb"""( *((: *&?| )(?i:str(ing)?) *=|[:?]=|=>|=|:)(</\w+>)?[ \t]*(!!\w+ |&\w+ )?| is:? )""",
    ),
    ("assignment", rb"""\(["'][A-Z_]*(PASSWORD|SECRET|TOKEN|_KEY|APIKEY)["'], *"""),
    ("assignment", rb"""(^|\W)--?([a-z]+-)*%b( +|["'],\s*|\n *- )""" % _NAME),
    ("element", rb"<[\w:.-]*%b%b%b" % (_NAME, _ATTRIBUTES, _CONTENT)),
    ("element", rb"""(name|key)=["'][\w:.-]*%b["']%b%b""" % (_NAME, _ATTRIBUTES, _CONTENT)),
    ("element", rb"%b</(name|key)>\s*<(value|string)%b" % (_NAME, _CONTENT)),
    ("literal", rb"\b(ENV|[sS]et[eE]nv|setx|set -\w+) +\w*%b[ \t]+" % _NAME),
    ("password", rb"\b(machine\s+\S+|default)\s+login\s+\S+\s+password[ \t]+"),  # netrc
    # pgpass. A user name of four hexadecimal digits would be part of an IPv6 address.
    ("password", rb"[\w*]:(\d{4,5}|\*):[A-Za-z_*][\w.-]*:[a-fA-F\d]*[g-zG-Z_*][\w.@-]*:"),
    ("password", _LINE_START + rb"(?i:config set )?(requirepass|masterauth|rootpw|bindpw)[ \t]+"),
    ("directive", rb"(?i)\bidentified( with \w+)? by +"),  # SQL
    ("directive", rb"(?i)\b(create|alter) (user|role|login) \S+( \w+){0,4} password +"),
    ("directive", _LINE_START + rb"username \S+( \w+){0,4} password +([057] )?"),  # routers
    # Positions and separators that prose and code have too.
    (
        "adjacent",
        rb"""(%b|(?i:secret|token|[\w ][_ -]key|apikey)|[a-z]Key)"""
        rb"""([ \t]+(\| *|[057] )?|</t[dh]>\s*<td>)""" % _PASSWORD,
    ),
    ("adjacent", rb"""\b(pass|pw)["']? ?[:=] *"""),
    ("adjacent", rb"""%b(\(|["'], *)""" % _PASSWORD),
    ("adjacent", rb"(?i)(auth(=|: ?)?|\.login|credentials?)[(\[]" + _ARGUMENT),
    ("adjacent", rb"(?i)connect(ion)?\([^,()\n]+, *" + _ARGUMENT),  # URL, user, password
    ("adjacent", rb"\bAUTH +|\bauth [\w.-]+:"),  # Redis, HAProxy
]

_NAME_CHARS = (string.ascii_letters + string.digits + "_$.-").encode()
_PASSWORD_NAME = re.compile(
    _PASSWORD + rb"""|\b(pass|pw)\b|-[pP] ?$|[(\[].*["'], *$|^AUTH +$|^auth .*:$"""
)
_CLIENT_NAME = re.compile(rb"(?i)api|client")
_SHELL_VARIABLE = re.compile(rb"[A-Z][A-Z0-9_]*=")
_BLOCK_HEADER = re.compile(rb"(?:[|>][+\d-]{0,2} {0,40}(?:#[^\n]{0,200})?)?(?=\r?\n)")
_CONNECTION_SETTING = re.compile(
    rb"""(?i:user(?:name)?|login|host|server|port|database)["']? ?[:=] ?["']?"""
    rb"""[a-z\d][\w.@-]*+[\s"',;]"""
)
_SERVICE_NAME = re.compile(rb"(?i)db|sql|smtp|root")
_ENGLISH_WORD = re.compile(rb"(?<![\w$.-])[A-Za-z][a-z]++\s[\s|(]*+$")
_CLOSING_TAG = re.compile(rb"""[\s"',;.)\]}>]{0,200}+</""")
_OPTION = re.compile(rb"--?[a-z]{2}|[a-z_]{3,}=.")
_MEETING = re.compile(rb"(?i)\b(meeting|webinar) (id|number)")
_STATEMENT_END = re.compile(rb""";|[ \t]{0,40}(?:[\r\n#]|$)|["']""")


def parse_values(
    syntax: Syntax, text: NormalizedText, prefixes: Iterable[Span]
) -> Iterator[PatternMatch]:
    """Yield the credential after each of `prefixes`."""
    data, parsed_end = text.plain, 0
    for prefix in prefixes:
        if prefix[1] < parsed_end:
            continue
        if syntax == "assignment" and (header := _BLOCK_HEADER.match(data, prefix[1])):
            for line, line_action in _parse_block(text, prefix, header):
                parsed_end = line.end
                yield PatternMatch(*line.span, line_action, True)
        elif not data[prefix[1] : prefix[1] + 1].isspace():
            value = read_value(text, prefix, is_preview=True)
            if action := _classify_value(syntax, data, prefix, value):
                if len(value.preview) > PREVIEW_LENGTH // 2:
                    value = read_value(text, prefix)
                parsed_end = value.end
                yield PatternMatch(*value.span, action, True)


def _parse_block(
    text: NormalizedText, prefix: Span, header: re.Match[bytes]
) -> Iterator[tuple[Value, Action]]:
    """Yield the lines of a YAML block scalar, or the one word on the line after a name."""
    lines = iter_block_lines(text, header.end())
    if (first_line := next(lines, None)) is None:
        return
    value = build_value(text, *first_line)
    if not header[0]:
        value = read_value(text, (prefix[0], first_line[0]), is_preview=True)
        is_scalar = value.end >= first_line[1] - 1 and not value.preview.endswith(b":")
        if is_scalar and (action := _classify_value("adjacent", text.plain, prefix, value)):
            yield value, action
    elif action := _classify_value("literal", text.plain, prefix, value):
        yield value, action
        yield from ((build_value(text, *line), action) for line in lines)


def _fits_syntax(syntax: Syntax, data: bytes, prefix: Span, value: Value) -> bool:
    is_argument = get_preceding(data, prefix[1]).rstrip().endswith((b",", b"("))
    if is_argument and not value.is_quoted and syntax != "password":
        return False
    match syntax:
        case "adjacent":
            return is_generated(value.preview) and not _OPTION.match(value.preview)
        case "directive":
            return value.is_quoted or bool(
                _STATEMENT_END.match(data, value.end) and b"`" not in value.preview[:2]
            )
        case "element":
            return len(value.preview) > PREVIEW_LENGTH // 2 or bool(
                _CLOSING_TAG.match(data, value.end)
            )
    return True


def _classify_value(syntax: Syntax, data: bytes, prefix: Span, value: Value) -> Action | None:
    start, preview = prefix[0], value.preview
    if len(preview) < 6 or not _fits_syntax(syntax, data, prefix, value):
        return None
    preceding, operator = get_preceding(data, start), data[start : prefix[1]][-PREVIEW_LENGTH:]
    name = preceding[len(preceding.rstrip(_NAME_CHARS)) :] + operator
    is_shell_variable = bool(_SHELL_VARIABLE.fullmatch(name))
    is_literal = (
        value.is_quoted or is_shell_variable or syntax in ("literal", "element", "password")
    )
    if syntax in ("password", "directive") or _PASSWORD_NAME.search(operator):
        in_prose = b" is" in operator or (syntax == "directive" and not value.is_quoted)
        action = classify_password(preview, is_literal=is_literal, in_prose=in_prose)
        if action and syntax != "password" and not is_shell_variable and is_label(preview):
            # A translation, unless its name or its neighbors describe a connection.
            neighbors = _CONNECTION_SETTING.search(data, max(start - 150, 0), value.end + 100)
            action = "mask" if neighbors or _SERVICE_NAME.search(name) else None
    else:
        action = classify_key(name.rstrip(b"\"':= "), preview)
    if not action or is_example(preview) or (not is_literal and is_code(preview)):
        return None
    is_handle = is_in_url(data, prefix[1]) and not _CLIENT_NAME.search(name)
    is_unsure = syntax == "adjacent" and _ENGLISH_WORD.search(name)
    is_shared = _MEETING.search(get_preceding(data, start, 100))
    return "mask" if is_handle or is_unsure or is_shared else action


PATTERNS = [
    *(
        PrefixPattern(SIGNAL, prefix, parser=partial(parse_values, syntax))
        for syntax, prefix in _PREFIXES
    ),
    PrefixPattern(
        SIGNAL,
        _LINE_START + rb"(\w+ \w+_)?[\w.-]*%b[ \t]+" % _PASSWORD,
        prefilters=(_PASSWORD + rb"[ \t]",),  # the whole regex doubles the cost of the set's DFA
        parser=partial(parse_values, "directive"),
    ),
]
