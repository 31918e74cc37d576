"""E-mail addresses in any script, excluding file names, Git remotes and the user part of a URL."""

import re
from collections.abc import Iterator

from ...core.regex_windows import iter_matches
from ...core.verdicts import Finding
from ..confusables import SPACED_LETTERS, UNSPACED_LETTERS
from ..patterns import get_preceding

SIGNAL = "pii.email"

_SPACED = b"%c-%c" % (SPACED_LETTERS[0], SPACED_LETTERS[-1])
_UNSPACED = b"%c-%c" % (UNSPACED_LETTERS[0], UNSPACED_LETTERS[-1])
# The domain is matched first; the local part is then matched backwards from the "@".
# Text in a script without word spacing can adjoin an address. It is part of the address only if
# the whole local part or top-level domain is in that script.
_DOMAIN = re.compile(
    rb"@(?:[A-Za-z0-9%b%b-]{1,63}+\.){1,8}(?:[A-Za-z%b]{2,24}(?![\w%b])|[%b]{2,3})"
    % (_SPACED, _UNSPACED, _SPACED, _SPACED, _UNSPACED)
)
_LOCAL_REVERSED = re.compile(
    rb"(?:[\w.%%+-]++'(?=[\w.%%+-]))?[\w%b.%%+-]*[\w%b]|[\w%b]{1,12}"
    % (_SPACED, _SPACED, _UNSPACED)
)
_FILE_EXTENSION = re.compile(rb"\.(png|jpe?g|gif|svg|webp|css|js|service)$")
_URL_USER = re.compile(rb"://([\w.%+-]*:(?!\d+\W)[^\s/\"',]*)?$")


def find_emails(data: bytes) -> Iterator[Finding]:
    """Yield the addresses in the normalized `data`."""
    for domain in iter_matches(_DOMAIN, data) if b"@" in data else ():
        at_sign = domain.start()
        local = _LOCAL_REVERSED.match(get_preceding(data, at_sign, 64)[::-1])
        if local and local[0][::-1] != b"git" and not _FILE_EXTENSION.search(domain[0]):
            start = at_sign - local.end()
            if not _URL_USER.search(get_preceding(data, start, 80)):
                yield Finding(SIGNAL, start, domain.end(), "mask")
