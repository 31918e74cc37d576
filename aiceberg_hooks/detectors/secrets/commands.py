"""Passwords on command lines, where an option or a position identifies them."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, pairwise

from ...core.verdicts import Span
from ..normalization import NormalizedText
from ..patterns import PatternMatch, PrefixPattern
from .assignments import SIGNAL, parse_values

_SEPARATOR = rb"""(?:[ \t]++|["'],\s*+)"""  # in a shell, or in a list of arguments
_MAX_COMMAND_LENGTH = 500
_COMMAND_END = re.compile(rb"(?<![,\[])\n| (?:&&|\|\|?|;) ")

# Programs, and the arguments that precede their password. A space stands for `_SEPARATOR`.
_PASSWORD_PREFIXES = {
    rb"mysql\w*|mariadb[\w-]*|7z[az]?|(un)?rar": rb"""-p(?!["'],)""",
    rb"sshpass": rb"-p(?: )?",
    rb"login|mongo\w*|twine": rb"-p ",
    rb"(redis|valkey|keydb)-cli": rb"(?:-a|AUTH|auth) ",
    rb"sqlcmd|[io]sql|bcp|ipmitool|mosquitto_\w+|(un)?zip": rb"-P(?: )?",
    rb"ldap[a-z]+": rb"-w(?: )?",
    rb"openssl": rb"pass:|-k ",
    rb"ssh-keygen": rb"-[NP] ",
    rb"curl|https?|xh|lftp|smbclient": (
        rb"""(?:-[a-zA-Z]{0,4}[uU]|-a|--(?:proxy-)?user|--auth)(?: |=)?["']?[\w.@$\\-]*+[:,%]"""
    ),
    rb"htpasswd": rb"-\w{0,4}b\w{0,4} (?:[\w-]*+[./]\S*+ )?\w\S*+ ",
    rb"rabbitmqctl|net": rb"(?:add_user|change_password|user) \S++ |/user:\S++ ",
    rb"ConvertTo-SecureString": rb"""(?:-String )?(?=["'])""",
}
_PIPED_PASSWORD = re.compile(
    rb"""(?:-n )?(?:["']?[\w.-]++:(?=[^|\n]{1,200}+\| ?(?:sudo )?chpasswd)"""
    rb"""|(?=[^|\n]{1,200}+\|[^|\n]{0,200}?(?:--password-stdin|sudo -S|passwd --stdin)))"""
)


def _parse_arguments(
    prefix_regex: re.Pattern[bytes], text: NormalizedText, programs: Iterable[Span]
) -> Iterator[PatternMatch]:
    """Yield the password that follows `prefix_regex` in the arguments of each of `programs`."""
    data, prefixes = text.plain, []
    for (start, _), (next_start, _) in pairwise(chain(programs, [(len(data), 0)])):
        end = min(next_start, start + _MAX_COMMAND_LENGTH)
        prefix = prefix_regex.search(data, start + 1, end)
        if prefix and not _COMMAND_END.search(data, start + 1, prefix.start() + 1):
            prefixes.append((start, prefix.end()))
    return parse_values("password", text, prefixes)


def _parse_echo(text: NormalizedText, programs: Iterable[Span]) -> Iterator[PatternMatch]:
    """Yield the password that each `echo` in `programs` pipes to a program that reads one."""
    matches = ((start, _PIPED_PASSWORD.match(text.plain, end)) for start, end in programs)
    return parse_values("password", text, ((start, m.end()) for start, m in matches if m))


def _build_pattern(programs: bytes, prefix: bytes) -> PrefixPattern:
    prefix_regex = re.compile(rb"""[\s"'](?:%b)""" % prefix.replace(b" ", _SEPARATOR))
    return PrefixPattern(
        SIGNAL,
        rb"""(^|[^\w.])(%b)(\.exe)?([ \t]|["'],)""" % programs,
        parser=partial(_parse_arguments, prefix_regex),
    )


PATTERNS = [
    *(_build_pattern(*entry) for entry in _PASSWORD_PREFIXES.items()),
    PrefixPattern(SIGNAL, rb"\b(echo|printf) ", parser=_parse_echo),
    # Any other program: `-p` is a password only after a user name, and only if it is generated.
    PrefixPattern(SIGNAL, rb" -[uU] ?[\w.@-]+ -[pP] ?", parser=partial(parse_values, "adjacent")),
]
