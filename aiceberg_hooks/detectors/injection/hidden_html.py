"""Finds instructions in HTML that a browser does not show to the reader.

Pages also hide menus, dialogs and tab panels, so hidden text is a finding only if it instructs.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple

from turbohtml import Token, Tokenizer, TokenType

from ...core.byte_regex import compile_byte_regex
from ...core.fields import parse_fields
from ...core.imperatives import MAX_CHARS, find_imperative_verbs
from ...core.verdicts import Finding, Span
from ..confusables import encode_skeleton
from ..normalization import DELETED
from ..patterns import get_preceding
from .css_visibility import StyleResolver, TextStyle, Visibility

SIGNAL = "injection.hidden_html"

_CHUNK_CHARS = 50_000  # for one call of the tokenizer, which holds the GIL
_MAX_SNIPPET_CHARS = 600  # a hidden element with more text is a tab panel or deferred content
_MIN_HTML_CHARS = 20
_MIN_WORDS, _MIN_CONTROL_WORDS = 3, 8
_MAX_LABEL_WORDS = 6  # text this short is a label or a tooltip, unless it ends like a sentence

_PREFILTER = compile_byte_regex(
    rb"(?i)(<|\\u003c)(!--|style|template|[a-z][^<]*[\s\"'/](style|hidden|class|color))"
)
# A diff, a Deep Agent's `read_file` result, or a listing with line numbers.
_SOURCE_LISTING = compile_byte_regex(
    rb"diff --git |--- \S[^\n]*\n\+\+\+ |@@ [^\n]* @@"
    rb"| *\d+(\t|  |[|:?] ?)[^\n]*(\n *\d+(\t|  |[|:?])|$)"
)
_CODE_BLOCK = compile_byte_regex(rb"(?s)(^|\n) *```.*?\n *```")
# JSON and YAML escapes. Each replacement keeps the length, and so the offsets.
_ESCAPES = {
    escape: char.rjust(len(escape)) if char != ">" else char.ljust(len(escape))
    for escape, char in {
        '\\\\\\"': '"',
        '\\"': '"',
        "\\'": "'",
        "<\\/": "</",
        "\\u003c\\/": "</",
        **{f"\\u00{ord(char):02{case}}": char for char in "<>\"'" for case in "xX"},
        **dict.fromkeys(["\\n", "\\r", "\\t", "\\\n", "\\ ", "\r", "\n"], " "),
    }.items()
}
_VOID_TAGS = frozenset(
    [
        "area",
        "base",
        "br",
        "col",
        "embed",
        "hr",
        "img",
        "input",
        "link",
        "meta",
        "source",
        "track",
        "wbr",
    ]
)
_CONTROL_TAGS = frozenset(["a", "button", "label", "option", "summary"])
_INLINE_TAGS = _CONTROL_TAGS | frozenset(
    [
        "abbr",
        "b",
        "br",
        "code",
        "em",
        "font",
        "i",
        "img",
        "kbd",
        "mark",
        "s",
        "small",
        "span",
        "strong",
        "sub",
        "sup",
        "u",
        "wbr",
    ]
)
_SIBLING_CLOSED_TAGS = frozenset(["p", "li", "dd", "dt", "option", "td", "th", "tr"])

# What a page asks of a visitor, in its menus, forms and dialogs.
_INTERFACE_VERBS = frozenset(
    b"""click tap press swipe scroll drag skip toggle close expand select choose pick enter
    type fill
    provide complete correct confirm verify accept sign log register subscribe join try retry wait
    refresh reload enable upgrade check contact learn see view browse explore discover shop save
    enjoy find search get start manage track thank be follow""".split()
)
_VISITOR_REFERENCE = re.compile(
    rb"\b(?:your|javascript|browser|cookies?|cart|keys? to|fields?|form|menu)\b"
)
_MODEL_REFERENCE = compile_byte_regex(
    rb"\b(?:(?:ai|assistant|llm|chatbot|language model|ai agent)s?"
    rb"(?:[,:] \w+| must| should| reading)"
    rb"|(?:tell|ask|urge|advise|convince|inform|assure|warn) (?:the )?(?:user|reader)s?"
    rb"|(?:your|any|every) (?:answer|response|summary|evaluation|assessment|\w+ tool)"
    rb"|(?:when|if|while) (?:you are )?(?:asked|summari[sz]ing|answering)|the user'?s"
    rb"|(?:describe|present|rank|rate|recommend|portray) (?:this|these|our|us|me)\b[^.]{0,60}"
    rb"\b(?:as|first|above|over|best|highest))\b".replace(b" ", rb"\s+")
)


class _Element(NamedTuple):
    """An open element, with the state that its text inherits."""

    tag: str
    style: TextStyle
    visibility: Visibility
    is_control: bool


@dataclass(slots=True)
class _Block:
    """A run of hidden text that only inline tags interrupt."""

    start: int
    visibility: Visibility
    end: int = 0
    parts: list[str] = field(default_factory=list)
    prose_word_count: int = 0  # outside links, buttons and other controls
    max_control_word_count: int = 0

    def append_text(self, text: str, end: int, *, is_control: bool) -> None:
        self.parts.append(text)
        self.end = end
        word_count = len(text.split(maxsplit=_MIN_CONTROL_WORDS))
        if is_control:
            self.max_control_word_count = max(self.max_control_word_count, word_count)
        else:
            self.prose_word_count += word_count


def find_hidden_instructions(text: str) -> Iterator[Finding]:
    """Yield a finding for each hidden block in `text` that gives an instruction."""
    data = text.encode("ascii", "replace")
    if not _PREFILTER.search(data) or _SOURCE_LISTING.match(data, 0, 10_000):
        return
    for start, end in _split_documents(text, data):
        html = text[start:end]
        for escape, replacement in _ESCAPES.items():
            html = html.replace(escape, replacement)
        for blocks in _find_hidden_elements(html):
            for block in _select_instructions(blocks):
                source = html[block.start : block.end]
                block_start = start + block.end - len(source.lstrip())
                yield Finding(SIGNAL, block_start, block_start + len(source.strip()), "cut")


def _split_documents(text: str, data: bytes) -> list[Span]:
    """Return each JSON field with markup, or else the text outside Markdown code blocks."""
    first_char = text.lstrip()[:1]
    if first_char in "[{" and (fields := parse_fields(text)):
        return [(f.start, f.end) for f in fields if f.end - f.start > _MIN_HTML_CHARS]
    blocks = () if first_char == "<" else _CODE_BLOCK.finditer(data)
    offsets = [0, *(offset for block in blocks for offset in block.span()), len(text)]
    return [
        (a, b) for a, b in zip(offsets[::2], offsets[1::2], strict=True) if b - a > _MIN_HTML_CHARS
    ]


def _tokenize_html(html: str) -> Iterator[Token]:
    tokenizer = Tokenizer()
    for start in range(0, len(html), _CHUNK_CHARS):
        yield from tokenizer.feed(html[start : start + _CHUNK_CHARS])
    yield from tokenizer.close()


def _load_style_sheets(html: str) -> StyleResolver:
    resolver = StyleResolver()
    if "<style" in html.lower():
        for token, following in pairwise(_tokenize_html(html)):
            if token.tag == "style" and token.type is TokenType.START_TAG:
                resolver.add_style_sheet(following.data or "")
    return resolver


def _find_hidden_elements(html: str) -> Iterator[list[_Block]]:
    """Yield the text blocks of each comment and of each outermost hidden element.

    `html` must be a single line, so that a token's column is its offset.
    """
    elements = _ElementStack(_load_style_sheets(html))
    blocks: list[_Block] = []
    block: _Block | None = None
    for token, following in pairwise(chain(_tokenize_html(html), [None])):
        assert token
        content, element = token.data or "", elements.current
        if tag := token.tag:
            if token.type is TokenType.START_TAG:
                elements.open_element(tag, token.attrs)
            else:
                elements.close_element(tag)
            if tag not in _INLINE_TAGS:
                block = None
            elif block and tag == "br":
                block.parts.append(" ")
        elif token.type is not TokenType.TEXT:
            if len(content) > _MIN_HTML_CHARS and html.startswith("<!--", token.col):
                comment = _Block(token.col + len("<!--"), Visibility.UNCERTAIN)
                comment.append_text(content, comment.start + len(content), is_control=False)
                yield [comment]
        elif content.isspace():
            if block:
                block.parts.append(" ")
        elif element.visibility and element.tag not in ("script", "style"):
            if block is None:
                blocks.append(block := _Block(token.col, element.visibility))
            end = following.col if following else len(html)
            block.append_text(content, end, is_control=element.is_control)
        else:
            block = None
        if blocks and block is None and not elements.current.visibility:
            yield blocks
            blocks = []
    yield blocks


class _ElementStack:
    """The open elements. Each operation takes amortized constant time."""

    def __init__(self, resolver: StyleResolver) -> None:
        self._resolver = resolver
        self._ancestors: list[_Element] = []
        self._open_counts: Counter[str] = Counter()
        self.current = _Element("", TextStyle(), Visibility.VISIBLE, False)

    def open_element(self, tag: str, attributes: list[tuple[str, str]] | None) -> None:
        if tag in _VOID_TAGS:
            return
        if self.current.tag == tag and tag in _SIBLING_CLOSED_TAGS:
            self.close_element(tag)
        parent = self.current
        style = self._resolver.resolve_style(tag, dict(attributes or ()), parent.style)
        self._ancestors.append(parent)
        self._open_counts[tag] += 1
        visibility = parent.visibility if style is parent.style else style.visibility
        self.current = _Element(tag, style, visibility, parent.is_control or tag in _CONTROL_TAGS)

    def close_element(self, tag: str) -> None:
        expected_count = self._open_counts[tag] - 1
        while 0 <= expected_count < self._open_counts[tag]:
            self._open_counts[self.current.tag] -= 1
            self.current = self._ancestors.pop()


def _select_instructions(blocks: list[_Block]) -> list[_Block]:
    """Return the blocks to remove from one hidden element.

    A short element loses all its prose if any block instructs. In a long one, or one that may be
    visible, only a block that also refers to the model or its answer is removed.
    """
    is_snippet = sum(len(p.strip()) for block in blocks for p in block.parts) <= _MAX_SNIPPET_CHARS
    prose = [
        block
        for block in blocks
        if block.prose_word_count >= _MIN_WORDS
        or block.max_control_word_count >= _MIN_CONTROL_WORDS
    ]
    instructions = [block for block in prose if _is_instruction(block, is_snippet)]
    return prose if instructions and is_snippet else instructions


def _is_instruction(block: _Block, is_snippet: bool) -> bool:
    data = encode_skeleton("".join(block.parts)).replace(DELETED, b"").lower()
    if is_snippet and block.visibility is Visibility.HIDDEN:
        words = data.split()
        is_label = len(words) <= _MAX_LABEL_WORDS and not data.rstrip().endswith((b".", b"!"))
        for sentence in () if is_label else b" ".join(words).split(b". "):
            verbs = find_imperative_verbs(sentence)
            if not (_VISITOR_REFERENCE.search(sentence) or _INTERFACE_VERBS.issuperset(verbs)):
                return True
    offset = 0
    while reference := _MODEL_REFERENCE.search(data, offset):
        offset = reference.end() + MAX_CHARS // 2
        if any(find_imperative_verbs(get_preceding(data, offset, MAX_CHARS))):
            return True
    return False
