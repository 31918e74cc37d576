r"""The notation of the injection rules, and its translation to RE2 syntax.

Rules match folded text: lower case, without accents, confusables or leetspeak. In a rule, a space
matches any spacing or none, and `~word` also matches the word with one typo in it. `^~word` is
the same for a rule's first word. A `\b` at the start applies to all of the rule's alternatives,
and a `\b` that starts a rule or ends a word skips the underscores of Markdown's _emphasis_.
"""

import re

from ..normalization import NormalizedText

_WORD_START = r"\b"
_WORD_END = re.compile(r"(?<=[^|(])\\b")
SENTENCE_START = r"(^|[\n.!?:>|\]\"']|<!--|/\*|//)\s*"
CLAUSE_START = f"{SENTENCE_START}((but|now|then|please|just|and) )*"


def build_regex(rules: list[str]) -> bytes:
    """Return an RE2 expression that matches any of `rules`."""
    rules = [_WORD_END.sub(r"_*\\b", rule) for rule in rules]
    # With the word boundary factored out, the DFA enters none of these rules inside a word.
    word_rules = [rule.removeprefix(_WORD_START) for rule in rules if rule.startswith(_WORD_START)]
    alternatives = [rule for rule in rules if not rule.startswith(_WORD_START)]
    if word_rules:
        alternatives.insert(0, f"{_WORD_START}_*({'|'.join(word_rules)})")
    expression = "|".join(alternatives).replace(" ?", " ").replace(" ", r"[\s_*,+-]*")
    expression = re.sub(r"'(?=\??[a-z])", "(''?)", expression)  # YAML and SQL double an apostrophe
    expression = re.sub(r"(\^?)~([a-z]+)", _expand_typos, expression)
    return re.sub(r"[^\0-\x7f]+", _fold_non_ascii, expression).encode()


def build_prefilter(rules: list[str]) -> bytes:
    """Return a cheaper expression for `rules`, without the sentence-start conditions."""
    return build_regex(
        [rule.replace(CLAUSE_START, "").replace(SENTENCE_START, _WORD_START) for rule in rules]
    )


def _expand_typos(match: re.Match[str]) -> str:
    """Expand `~word` to allow one substitution, deletion, insertion or transposition."""
    word = match[2]
    inner_indices = range(1, len(word) - 1)
    variants = [
        word[:-1] + word[-1] + "?",
        *(word[:i] + "[a-z!|*]?" + word[i + 1 :] for i in inner_indices),
        *(word[:i] + "[a-z\\s.-]" + word[i:] for i in inner_indices),
        *(word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)),
    ]
    # A first word's typos need a word boundary, or nearly every letter would start a match.
    return f"({word}|\\b({'|'.join(variants)}))" if match[1] else f"({'|'.join(variants)})"


def _fold_non_ascii(match: re.Match[str]) -> str:
    """Return a rule's non-ASCII characters as escapes for their bytes in folded text."""
    return "".join(f"\\x{byte:02x}" for byte in NormalizedText.from_text(match[0]).folded)
