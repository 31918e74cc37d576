"""Decides from an element's attributes and CSS whether a browser shows its text."""

import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from turbohtml.cssom import StyleDeclaration, StyleSheet

_MAX_CSS_CHARS = 20_000  # for one call of the CSS parser, which holds the GIL
_MAX_VALUE_CHARS = 100
_OFF_SCREEN_PIXELS = 500
_PIXELS_PER_UNIT = {
    "em": 16,
    "rem": 16,
    "%": 5,
    "vw": 10,
    "vh": 10,
    "pt": 4 / 3,
    "in": 96,
    "cm": 38,
}
_LENGTH = re.compile(r"(?<![\w.#])(-?(?:\d+\.?\d*|\.\d+)(?:e\d{1,2})?)([a-z%]*)")
_SELECTOR_SUBJECT = re.compile(r"(?:[a-z][a-z\d]*)?([.#][\w-]+)|([a-z][a-z\d]*)")
_MEDIA_RULE = re.compile(r"@media\s+(?:only\s+)?(?:screen|all)\s*\{")
_UTILITY_CLASSES = frozenset(
    [
        ".hidden",
        ".hide",
        ".invisible",
        ".d-none",
        ".is-hidden",
        ".sr-only",
        ".visually-hidden",
        ".opacity-0",
    ]
)
_TRANSPARENT = re.compile(r"transparent|#[\da-f]{3}0|#[\da-f]{6}00|\w+\((.+,.+,.+,|.+/)0?\.?0*%?\)")
_WHITE = re.compile(r"white|#f{3}|#(f[c-f]){3}|rgb\((25[2-5],?){3}\)")
_BLACK = re.compile(r"black|#0{3}|#0{6}|rgb\(0,?0,?0\)")
_CLIPPED = re.compile(r"rect\(([01](px)?,?){4}\)|inset\(([5-9]\d|100)%\)|circle\(0(px|%)?(at.*)?\)")
_COLLAPSED = re.compile(r"(scale[xy]?|opacity)\(0(\.0\d*)?[,)]")
_OFFSETS = ("left", "top", "right", "margin", "margin-left", "margin-top", "text-indent", "inset")


class Visibility(IntEnum):
    """Whether a browser shows a text, from most to least visible."""

    VISIBLE = 0
    UNCERTAIN = 1  # hidden unless a style sheet that the text does not include says otherwise
    HIDDEN = 2


class TextStyle(NamedTuple):
    """What an element inherits. A descendant can reset every field but `container`."""

    container: Visibility = Visibility.VISIBLE
    is_invisible: bool = False
    is_tiny: bool = False
    color: str = ""
    background: str = ""

    @property
    def visibility(self) -> Visibility:
        if self.is_invisible or self.is_tiny or self.color == "transparent":
            return Visibility.HIDDEN
        if self.color and self.color == (self.background or "white"):
            return max(self.container, Visibility.UNCERTAIN)
        return self.container


class StyleResolver:
    """Computes text styles from inline styles and from a document's simple CSS rules.

    A rule applies by the last tag, class or id of its selector. Later rules win.
    """

    def __init__(self) -> None:
        self._rules: dict[str, dict[str, str]] = {}

    def add_style_sheet(self, css: str) -> None:
        """Register the rules in `css` that set a property which can hide text."""
        start = 0
        while start < len(css):
            end = css.rfind("}", start, start + _MAX_CSS_CHARS) + 1 or start + _MAX_CSS_CHARS
            for rule in StyleSheet(_MEDIA_RULE.sub("", css[start:end].lower())).rules:
                if properties := _read_properties(rule.style):
                    self._add_rule(rule.selector_text, properties)
            start = end

    def _add_rule(self, selectors: str, properties: dict[str, str]) -> None:
        for selector in selectors.split(","):
            *ancestors, subject = selector.replace(">", " ").split() or [""]
            match = _SELECTOR_SUBJECT.fullmatch(subject)
            if match and (match[1] or not ancestors):  # `.menu p` must not hide every `p`
                self._rules.setdefault(match[1] or match[2], {}).update(properties)

    def resolve_style(
        self, tag: str, attributes: Mapping[str, str], parent: TextStyle
    ) -> TextStyle:
        """Return the text style of an element whose parent has the style `parent`."""
        if not attributes and tag not in self._rules and tag != "template":
            return parent
        classes = [f".{name}" for name in attributes.get("class", "").lower().split(maxsplit=50)]
        properties = {"display": "none"} if "hidden" in attributes else {}
        for name, attribute in (("color", "color"), ("background", "bgcolor")):
            if attribute in attributes:
                properties[name] = attributes[attribute][:_MAX_VALUE_CHARS].lower()
        for selector in (tag, *classes, "#" + attributes.get("id", "").strip().lower()):
            properties |= self._rules.get(selector, ())
        if style := attributes.get("style"):
            properties |= _read_properties(StyleDeclaration.parse(style[-_MAX_CSS_CHARS:]))
        if tag == "template" or not _UTILITY_CLASSES.isdisjoint(classes):
            parent = parent._replace(container=max(parent.container, Visibility.UNCERTAIN))
        return _apply_properties(properties, parent) if properties else parent


_PROPERTIES = frozenset(_OFFSETS) | frozenset(
    [
        "display",
        "visibility",
        "content-visibility",
        "opacity",
        "font",
        "font-size",
        "color",
        "background",
        "width",
        "height",
        "background-color",
        "max-width",
        "max-height",
        "overflow",
        "clip",
        "clip-path",
        "transform",
        "filter",
        "scale",
    ]
)


def _read_properties(declaration: StyleDeclaration) -> dict[str, str]:
    return {
        name: declaration[name][:_MAX_VALUE_CHARS].lower()
        for name in declaration
        if name in _PROPERTIES
    }


def _apply_properties(properties: Mapping[str, str], style: TextStyle) -> TextStyle:
    container, is_invisible, is_tiny, color, background = style
    for name, value in properties.items():
        if name == "visibility":
            is_invisible = value in ("hidden", "collapse")
        elif name in ("font", "font-size"):
            is_tiny = any(size < 3 for size in _parse_pixels(value.partition("/")[0])[-1:])
        elif name == "color":
            color = _normalize_color(value)
        elif name.startswith("background"):
            background = _normalize_color(value)
        elif _hides_container(name, value, properties):
            container = Visibility.HIDDEN
    return TextStyle(container, is_invisible, is_tiny, color, background)


def _hides_container(name: str, value: str, properties: Mapping[str, str]) -> bool:
    match name:
        case "display" | "content-visibility":
            return value in ("none", "hidden")
        case "opacity" | "scale":
            return any(number <= 0.05 for number in _parse_pixels(value))
        case "width" | "height" | "max-width" | "max-height":
            is_clipped = properties.get("overflow", "visible") != "visible"
            return any(size <= is_clipped for size in _parse_pixels(value))
        case "clip" | "clip-path":
            return bool(_CLIPPED.fullmatch(value.replace(" ", "")))
    return bool(_COLLAPSED.search(value)) or any(
        not -_OFF_SCREEN_PIXELS < offset < 10 * _OFF_SCREEN_PIXELS
        for offset in _parse_pixels(value)
    )


def _parse_pixels(value: str) -> list[float]:
    return [float(n) * _PIXELS_PER_UNIT.get(unit, 1) for n, unit in _LENGTH.findall(value)]


def _normalize_color(value: str) -> str:
    value = value.replace(" ", "")
    for name, pattern in (("transparent", _TRANSPARENT), ("white", _WHITE), ("black", _BLACK)):
        if pattern.fullmatch(value):
            return name
    return value
