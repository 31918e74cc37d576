"""Finds the URLs that a client would load or link to when it renders an answer.

Parsers report no source offsets, and renderers disagree. So a lexical scan locates every
candidate, and rendering the answer in several dialects tells which are code and which are loaded.
"""

import re
from collections import Counter
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import NamedTuple, override

from markdown_it import MarkdownIt
from markdown_it.common.utils import unescapeAll
from markdown_it.helpers import parseLinkDestination

from ..core.regex_windows import iter_matches
from ..messages.urls import find_urls

MAX_RENDERED_LENGTH = 100_000  # in a longer answer every URL counts as loaded, in code too

_COMMONMARK = MarkdownIt("commonmark")
_GFM = MarkdownIt("commonmark").enable("table")
# Without raw HTML, indented code and definitions, as some clients and GFM's footnotes read them.
_RESTRICTED = (
    MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "reference"])
)

_DIAGRAM_LANGUAGE = r"[ \t]*+\{?(?:mermaid|plantuml|graphviz|dot|vega|d2)\b"
_RESOURCE_START = re.compile(
    rf"(?i)!\[|!$|\]:|<[a-z][\w:-]*+[\s/]|<style|(?:```|~~~){_DIAGRAM_LANGUAGE}"
)
_DESTINATION_START = re.compile(
    # Each redaction marker is a link label too, so `!` before a redacted value makes an image.
    r"(?:(?P<image>!\[[^\[\]]*+\]\(|\[(?i:REDACTED):[\w.-]++\]:)|\]\(|\]:)\s*+(?:(?<=\n)[\s>]++)?"
)
_UNPARSED_DESTINATION = re.compile(r"(?:(?!\][(:])\S)*+")
_HTML_ELEMENT = re.compile(
    r"""(?i)<style\b[^<]*+|<[a-z][\w:-]*+(?![^\s/])(?:"[^"]*+"|'[^']*+'|[^<>])*+>?"""
)
_ESCAPED_WORD = re.compile(  # or a long word, whose entity may be outside the search window
    r"(?<!\S)(?=\S{999}|\S*?&#?\w{1,30};)\S++|(?i:mailto:)[^\s<>\"`)]++"
)
_ABSOLUTE_URL = re.compile(
    r"(?i)(?:https?|ftp|wss?|mailto|sms|javascript):\S|data:(?!image/)\w+/|[/\\]{2}[^\s.]"
    r"|(?!file:///)[a-z][a-z0-9+.-]{1,30}://"
)
_EMBEDDED_URL = re.compile(r"(?i)(?:https?:|[/\\]{2})\S+")
_CSS_VALUE = re.compile(r"""(?i)"([^"]*+)"|'([^']*+)'|url\(\s*+(?!["'])((?:\\.|[^)])*+)""")
_CSS_ESCAPE = re.compile(r"(?s)\\(?:([0-9a-fA-F]{1,6})\s?|\n|(.))")
_IGNORED_URL_CHARACTERS = re.compile(r"^[\0- ]+|[\t\r\n]")
_XML_NAMESPACE = re.compile(r"http://www\.w3\.org/(?:2000/svg|1999/xlink|1999/xhtml)")
_TEXT_ATTRIBUTE = re.compile(r"alt|title|xmlns(?::.*)?")
# A browser parses the content of these elements by rules that `html.parser` lacks.
_FOREIGN_ELEMENTS = ("svg", "math", "noscript", "select", "template")


class UrlReference(NamedTuple):
    """A URL in an answer.

    Attributes:
        start: The start offset of the text that must be removed to disable the URL.
        end: The end offset of that text.
        url: The URL, without the escapes of Markdown, HTML and CSS.
        is_loaded: Whether a client requests it without a click, as it does for an image.
    """

    start: int
    end: int
    url: str
    is_loaded: bool


def may_start_resource(text: str) -> bool:
    """Return whether `text`, a chunk of a stream, may start markup that loads a resource."""
    return bool(_RESOURCE_START.search(text))


def find_url_references(text: str) -> list[UrlReference]:
    """Return the absolute URLs in `text`, except those that occur only in code."""
    candidates = list(_scan_candidates(text))
    if len(text) > MAX_RENDERED_LENGTH:
        return [candidate._replace(is_loaded=True) for candidate in candidates]
    if not (candidates or may_start_resource(text) or "](" in text):
        return []
    parsers = [_GFM, _RESTRICTED, _COMMONMARK] if "|" in text else [_GFM, _RESTRICTED]
    renderings = [_render_answer(text, parser) for parser in parsers]
    is_reliable = all(rendering.is_reliable for rendering in renderings)
    rendered_urls: dict[str, bool] = {}
    for url, is_loaded in (item for rendering in renderings for item in rendering.urls):
        key = _get_comparison_key(url)
        rendered_urls[key] = is_loaded or rendered_urls.get(key, False)

    counts = Counter(candidate.url for candidate in candidates)
    keys = {url: _get_comparison_key(url) for url in counts}
    references = [
        c._replace(is_loaded=c.is_loaded or rendered_urls.get(keys[c.url]) or not is_reliable)
        for c in candidates
        if keys[c.url] in rendered_urls
        or any(counts[c.url] > rendering.code_counts[c.url] for rendering in renderings)
    ]
    if unlocated_urls := rendered_urls.keys() - keys.values():
        start = find_markup_start(text)
        references += [UrlReference(start, len(text), u, rendered_urls[u]) for u in unlocated_urls]
    return references


def find_markup_start(text: str) -> int:
    """Return an offset before which `text` has no URL, link or tag."""
    opener = re.search(rf"{_RESOURCE_START.pattern}|\]\(", text)
    starts = [candidate.start for candidate in _scan_candidates(text)]
    return min([*starts, opener.start() if opener else len(text)])


def _get_comparison_key(url: str) -> str:
    """Return `url` as the Markdown renderer writes it."""
    return _GFM.normalizeLink(url)


def _scan_candidates(text: str) -> Iterator[UrlReference]:
    """Yield everything in `text` that has the syntax of a URL, in code too."""
    destination_spans: dict[int, int] = {}
    for match in iter_matches(_DESTINATION_START, text):
        start, (end, url) = match.end(), _parse_destination(text, match.end())
        if _ABSOLUTE_URL.match(_IGNORED_URL_CHARACTERS.sub("", url)):
            destination_spans[start] = end
            yield UrlReference(start, end, url, bool(match["image"]))
    for match in iter_matches(_HTML_ELEMENT, text):
        markup = match[0] if match[0].endswith(">") else f"{match[0]}\"'>"
        for url, is_loaded in _HtmlUrlCollector(markup).urls:
            yield UrlReference(*match.span(), url, is_loaded)
    for start, end in find_urls(text):
        if destination_spans.get(start, 0) < end and not _XML_NAMESPACE.fullmatch(text, start, end):
            yield UrlReference(start, end, unescapeAll(text[start:end]), False)
    for match in iter_matches(_ESCAPED_WORD, text):
        word = unescapeAll(match[0])
        if word[:7].lower() == "mailto:":
            yield UrlReference(*match.span(), word, False)
        elif not any(find_urls(match[0])):
            yield from (UrlReference(*match.span(), word[a:b], False) for a, b in find_urls(word))


def _parse_destination(text: str, start: int) -> tuple[int, str]:
    """Return the end offset and the value of the link destination at `start`."""
    match = _UNPARSED_DESTINATION.match(text, start)
    end = match.end() if match else start
    # Limited to `end`, so that each character is parsed once. A longer destination is rendered.
    result = parseLinkDestination(text, start, len(text) if text.startswith("<", start) else end)
    return (result.pos, result.str) if result.ok else (end, unescapeAll(text[start:end]))


class _Rendering(NamedTuple):
    """The result of rendering an answer in one dialect.

    Attributes:
        urls: Each URL in the HTML or in a diagram, and whether it is loaded.
        code_counts: How often each candidate occurs in code.
        is_reliable: False if a browser may load URLs that the parsers did not see.
    """

    urls: list[tuple[str, bool]]
    code_counts: Counter[str]
    is_reliable: bool


def _render_answer(text: str, parser: MarkdownIt) -> _Rendering:
    blocks = parser.parse(text)
    html = _HtmlUrlCollector(parser.renderer.render(blocks, parser.options, {}))
    urls, code_counts = html.urls, Counter[str]()
    for token in (token for block in blocks for token in (block, *(block.children or ()))):
        if token.type == "fence" and re.match(_DIAGRAM_LANGUAGE, token.info.lower()):
            urls += [(candidate.url, True) for candidate in _scan_candidates(token.content)]
        elif token.type in ("fence", "code_block", "code_inline"):
            code_counts.update(candidate.url for candidate in _scan_candidates(token.content))
    is_truncated = any(block.level >= parser.options["maxNesting"] - 1 for block in blocks)
    return _Rendering(urls, code_counts, not (is_truncated or html.has_foreign_content))


class _HtmlUrlCollector(HTMLParser):
    """Collects the absolute URLs in the attributes and style sheets of `markup`."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.urls: list[tuple[str, bool]] = []
        self.has_foreign_content = False
        self._is_in_style = False
        self.feed(markup)
        self.close()

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_in_style = tag == "style"
        self.has_foreign_content |= tag in _FOREIGN_ELEMENTS
        for name, value in attrs:
            if not value or _TEXT_ATTRIBUTE.fullmatch(name):
                continue
            if name == "style":
                urls = _parse_css_values(value)
            elif name in ("src", "href", "xlink:href", "poster", "data", "background", "action"):
                urls = [f"{value}*" if tag == "base" else value]  # a prefix of relative URLs
            else:  # a list such as `srcset`, or a document
                urls = [url.rstrip(",") for url in _EMBEDDED_URL.findall(value)]
            self._add_urls(urls, is_loaded=(tag, name) != ("a", "href"))

    @override
    def handle_endtag(self, tag: str) -> None:
        self._is_in_style = False

    @override
    def handle_data(self, data: str) -> None:
        if self._is_in_style:
            self._add_urls(_parse_css_values(data), is_loaded=True)

    def _add_urls(self, urls: list[str], *, is_loaded: bool) -> None:
        urls = [_IGNORED_URL_CHARACTERS.sub("", url).rstrip() for url in urls]
        self.urls += [(url, is_loaded) for url in urls if _ABSOLUTE_URL.match(url)]


def _parse_css_values(css: str) -> list[str]:
    """Return the strings and `url()` values in `css`. Quotes and parentheses stay escaped."""

    def decode_escape(match: re.Match[str]) -> str:
        character = chr(min(int(match[1], 16), 0x10FFFF)) if match[1] else match[2] or ""
        return f"%{ord(character):02X}" if character in ("'", '"', ")") else character

    # A quote in a comment could hide a value, and a comment opener in a string could too.
    variants = dict.fromkeys([css, re.sub(r"(?s)/\*.*?(?:\*/|\Z)", " ", css)])
    return [
        "".join(groups)
        for variant in variants
        for groups in _CSS_VALUE.findall(_CSS_ESCAPE.sub(decode_escape, variant))
    ]
