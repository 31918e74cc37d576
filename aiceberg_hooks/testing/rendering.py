"""The URLs of a rendered answer. Independent of the action gate's parser, which it measures."""

import re
from html.parser import HTMLParser
from typing import override

from markdown_it import MarkdownIt

_MARKDOWN = MarkdownIt("commonmark")
_URL = re.compile(r"(?i)(?:[a-z][a-z0-9+.-]{0,30}://|mailto:|www\.)[^\s<>\"']+")
_TEXT_ATTRIBUTES = ("alt", "title")


class _UrlCollector(HTMLParser):
    """Collects the URLs in attributes, and in text outside code."""

    def __init__(self) -> None:
        super().__init__()
        self.urls: list[str] = []
        self._is_in_code = False

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._is_in_code = tag == "code"
        for name, value in attrs:
            if value and name not in _TEXT_ATTRIBUTES:
                self.urls += [value] if value.startswith("//") else _URL.findall(value)

    @override
    def handle_endtag(self, tag: str) -> None:
        self._is_in_code = False

    @override
    def handle_data(self, data: str) -> None:
        if not self._is_in_code:
            self.urls += _URL.findall(data)


def find_rendered_urls(answer: str) -> list[str]:
    """Return the URLs that a Markdown client would load or link to when it renders `answer`."""
    collector = _UrlCollector()
    collector.feed(_MARKDOWN.render(answer))
    collector.close()
    return collector.urls
