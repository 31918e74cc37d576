"""Repetitive inputs that provoke backtracking, rescanning and dense candidates in the detectors."""

import random
import re
import string

_PEM_BEGIN, _PEM_END = "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"
# Each "N" becomes a random digit, so that no cache helps.
_UNITS = [
    *string.punctuation,
    *"a1 \n\t\x1béж世\u200b",
    *r"""\n \\" \u00 \u0041 &amp; &# &#NN; %25 %4 %4N ?a=+ %20+ *a **a _a a_ a@ a@a. N: N. N- NNNN:
    pwd= pwd=" pwd=''a pwd=test pwd=%20 key: <pwd> ://a: ://a:b@ sid= &sig= /reset/ eyJ sk- DENN
    a, pwd, card,card],[ token| "d":" http://a/ a:NNNN:""".split(),  # noqa: SIM905
    *(
        f"{word} "
        for word in ("password", "a_key", "curl", "mysql", "echo", "Bearer", "ssn", "_a_")
    ),
    *("\x1b[", "\x1b[1m", "pwd: |\n ", "key:\n ", "a,pwd\n", "cookie: a=", "data: {", "data:\n "),
    *(
        "NNNN ",
        "4NNN NNNN NNNN NNNN ",
        "+44 20 NNNN NNNN ",
        "+NN NNN NNN NNN NN ",
        "0NN NNN NNNN x",
    ),
    *("NNN-NN-NNNN ", "a@bN.cc ", "pwd=XkNNdmqNz ", "kind: Secret ", "aB3dE" * 13 + "\n"),
    _PEM_BEGIN,
    _PEM_END,
]
_PREFIXES = [
    *("", "pwd=", 'pwd: "', "password: |\n ", "a,password\n", '["a,password\\n', "Cookie: "),
    *("kind: Secret\ndata:\n ", "kind: Secret\ndata: {", "mysql ", "http://a/?a=", "\\", "card "),
    _PEM_BEGIN + "\n",
]
_SUFFIXES = ["", "\n", "@a.bc", _PEM_END]


def generate_shapes(mixed_count, seed):
    """Return (prefix, unit, suffix) for each unit alone, and for `mixed_count` combinations."""
    rng = random.Random(seed)
    mixed = (
        (
            rng.choice(_PREFIXES),
            "".join(rng.sample(_UNITS, rng.randint(1, 3))),
            rng.choice(_SUFFIXES),
        )
        for _ in range(mixed_count)
    )
    return [*(("", unit, "") for unit in _UNITS), *mixed]


def repeat_shape(shape, length):
    """Return a text of about `length` characters in which the unit of `shape` is repeated."""
    prefix, unit, suffix = shape
    rng = random.Random(length)
    body = re.sub(
        "(?<!BEGI)(?<!-E)N", lambda _: rng.choice(string.digits), unit * (length // len(unit))
    )
    return prefix + body + suffix
