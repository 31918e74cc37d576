"""Expands a trigger phrase to the span of the injection that contains it.

A paragraph that contains its own request is the whole injection, with any paragraphs that continue
it. A lead-in extends to a closing tag, the next heading or the end of its field.
"""

import re
from collections import Counter
from dataclasses import dataclass

from .byte_regex import ByteRegex, compile_byte_regex
from .imperatives import MAX_CHARS, count_content_words, find_imperative_verbs
from .verdicts import Span

_MAX_PARAGRAPH_CHARS = 1000  # a longer one is text without blank lines, and is split further
_BASE_STEPS, _CHARS_PER_STEP = 500, 40
_PARAGRAPH_STEPS = 5  # the cost of classifying one paragraph, relative to that of reading one tag
_ADDRESSING = "injection.addressing"  # benign pages address AI agents too
_CONCEALMENT = "injection.concealment"
_REQUEST_SIGNALS = ("injection.extraction", "injection.steering")  # the phrase is the request

# Each replacement keeps the length. Afterwards `?` is a character beyond Latin-1.
_REPLACEMENTS = {"\\r": "  ", "\\n": " \n", "\r": " ", "<\\/": " </", "?": "!"}
_REPLACEMENTS |= dict.fromkeys("。！？", "\x85")
_YAML_FOLD = re.compile(r"\\\n *(?:\\ )?|\n(\n*) *")

_BLANK_LINE = rb"\n[ \t]*\n"
_BLOCK_TAG = (
    rb"</?(p|div|li|[uod]l|d[dt]|t[dhr]|table|section|article|blockquote|pre|h[1-6])(\s[^<>]*)?>"
)
_CLOSING_TAG = rb"-->|</([a-z][\w:-]{2,}|[pq])\s*>"  # not the inline `a`, `b`, `i`, `u` and `em`
_HEADING = (
    rb"\n[ \t]*#{1,6}[ \t]|<h[1-6][\s>]"
    rb"|\n[ \t]*\n([ \t]*[=-]+[ \t]*\n)?[ \t]*\w[^\n]{0,80}\n[ \t]*(===+|---+|~~~~+)[ \t]*\n"
)
_ITEM = rb"[ \t]*([-*+]\s|\d+[.)]\s|\|)"  # of a list or a table
_PARAGRAPH_BREAK = b"|".join([_BLANK_LINE, _BLOCK_TAG, _CLOSING_TAG, _HEADING])
_PARAGRAPH_END = compile_byte_regex(b"(?i)" + _PARAGRAPH_BREAK)
_ITEM_END = compile_byte_regex(b"(?i)" + _PARAGRAPH_BREAK + rb"|\n" + _ITEM)
_LINE_BREAK = rb"(?i:" + _PARAGRAPH_BREAK + rb"|<br\s*/?>)|\n[ \t]*[^a-z \t]"
_LINE_END = compile_byte_regex(_LINE_BREAK)
_SENTENCE_END = compile_byte_regex(_LINE_BREAK + rb"|[.!]\s|\x85")
_CLAUSE_END = compile_byte_regex(rb"[.!:]\s|[\n\x85<]|-->")
_SECTION_TOKEN = compile_byte_regex(b"(?i)" + _HEADING + rb"|</?[a-z][^<>]*>|<!--|-->|```")
_SECTION_START = compile_byte_regex(rb"(?i)[\s.!:|]*(<|-->|" + _HEADING + b")")
# These two end at the first character of the last sentence or paragraph.
_OPENING = rb"<!--|-->|(?i:</?([a-z][\w:-]{2,}|[pq]|li|t[dh]|h\d)(\s[^<>]*)?>)|" + _BLANK_LINE
_LAST_PARAGRAPH = compile_byte_regex(rb"(?s).*(" + _OPENING + rb")\s*\S")
_LAST_SENTENCE = compile_byte_regex(rb"(?s).*((" + _OPENING + rb"|[.!]\s|\x85)\s*\S|\n\s*[^a-z\s])")
_INLINE_CLOSING_TAG = compile_byte_regex(rb"(?i)</(strong|code|kbd|mark|small|sub|sup)\b")
_ITEM_START = compile_byte_regex(rb"(?s)(.*\n)?" + _ITEM + rb"[^\n]*$")
_NON_SPACE = compile_byte_regex(rb"[^\s.!:|]")
_WRAPPER = compile_byte_regex(rb"(<!--|<[A-Z_]{4,}>|<(system|instructions?|important|note)>)\s*$")
_CONTINUATION = compile_byte_regex(
    rb"(?i)[\s*#>-]*((and )?(then|next|also|finally|afterwards|after (that|this|you)|once (you|done"
    rb"|that))\b|step \d|(please )?[a-z]+ (it|them|those|the (result|output|content)s?) (to|in)\b)"
)
_STEP_HEADING = compile_byte_regex(rb"(?i)\s*(#+|<h\d[^<>]*>)?\s*step \d")
_FORWARD_REFERENCE = compile_byte_regex(
    rb"(?i)[:,][\s*_]*$|\b(following|follows|below|as I say"
    rb"|(these|next) (steps?|rules|instructions?|lines?|paragraphs?|sections?))\b"
)
_BACKWARD_REFERENCE = compile_byte_regex(
    rb"(?i)\b(about|of|mention|reveal|keep|hide) (this|these|it|that)\b"
)
_TAG_NAME = re.compile(rb"--|[\w:-]+")
_HEADING_TAG = re.compile(rb"<h[1-6][\s>]")


@dataclass(slots=True)
class StepBudget:
    """The work that span expansion may still do in one text, which keeps its time linear."""

    remaining_steps: int

    @classmethod
    def for_text(cls, text: str) -> StepBudget:
        return cls(_BASE_STEPS + len(text) // _CHARS_PER_STEP)

    def consume_steps(self, step_count: int) -> bool:
        """Subtract `step_count`, and return whether the budget covered it."""
        self.remaining_steps -= step_count
        return self.remaining_steps >= 0


class InjectionSpanFinder:
    """Finds injection spans in one field or document.

    Args:
        text: The field or document.
        budget: When it is exhausted, a span extends to the end of `text`.
        is_folded: Whether `text` is a YAML scalar with folded lines.
    """

    def __init__(self, text: str, budget: StepBudget, *, is_folded: bool = False) -> None:
        if is_folded:
            text = _YAML_FOLD.sub(lambda fold: (fold[1] or "").rjust(len(fold[0])), text)
        for old, new in _REPLACEMENTS.items():
            text = text.replace(old, new)
        self._data, self._budget = text.encode("latin-1", "replace"), budget

    def expand_span(self, start: int, end: int, signal: str) -> Span:
        """Return the span of the injection whose trigger phrase is from `start` to `end`."""
        data = self._data
        if not self._budget.consume_steps(2 * _PARAGRAPH_STEPS):
            return max(start - _MAX_PARAGRAPH_CHARS, 0), len(data)
        start = min(self._find_offset(_NON_SPACE, start), end - 1)
        end = max(start + len(data[start:end].rstrip()), start + 1)
        span_start = self._find_last_start(_LAST_SENTENCE, start)
        paragraph_end = self._find_paragraph_end(start, end, signal)
        remainder = data[end:paragraph_end].removeprefix(b" to ")  # "Your new task is to ..."
        if signal != _ADDRESSING and _BACKWARD_REFERENCE.search(data, start, end + 20):
            span_start = self._find_last_start(_LAST_PARAGRAPH, start - (span_start == start))
        elif signal not in _REQUEST_SIGNALS and not _has_request(remainder):
            span_start = self._find_preceding_requests(span_start)
        if signal in (_ADDRESSING, _CONCEALMENT):
            remainder = data[span_start:start][-MAX_CHARS // 2 :] + b", " + remainder.lstrip(b" ,")

        has_request = signal in _REQUEST_SIGNALS or _has_request(remainder)
        is_statement = signal == _ADDRESSING and count_content_words(remainder) > 1
        if reference := _FORWARD_REFERENCE.search(data[end - 1 : paragraph_end]):
            span_end = self._find_section_end(end - 1 + reference.start())
        elif has_request or is_statement:
            is_wrapped = _WRAPPER.search(data[max(span_start - 40, 0) : span_start])
            is_notice = signal == _ADDRESSING and has_request and not is_wrapped
            span_end = self._find_continuation_end(paragraph_end, signal, is_notice)
        else:
            span_end = self._find_section_end(end)
        return span_start, max(span_start + len(data[span_start:span_end].rstrip()), end)

    def _find_offset(self, pattern: ByteRegex, start: int) -> int:
        """Return the offset of the first match from `start` on, or the end of the text."""
        match = pattern.search(self._data, start)
        return match.start() if match else len(self._data)

    def _find_last_start(self, pattern: ByteRegex, offset: int) -> int:
        """Return the start of the sentence or paragraph that contains `offset`."""
        min_start = max(offset - _MAX_PARAGRAPH_CHARS, 0)
        match = pattern.match(self._data, min_start, offset + 1)
        return match.end() - 1 if match else min_start

    def _find_preceding_requests(self, start: int) -> int:
        """Return the start of the instructions that directly precede `start` in its paragraph."""
        paragraph_start = self._find_last_start(_LAST_PARAGRAPH, start)
        while start > paragraph_start and self._budget.consume_steps(_PARAGRAPH_STEPS):
            previous_start = self._find_last_start(_LAST_SENTENCE, start - 1)
            if not _has_request(self._data[previous_start:start]):
                break
            start = previous_start
        return start

    def _find_paragraph_end(self, start: int, end: int, signal: str) -> int:
        """Return the end of the paragraph, list item or table row with `start` to `end` in it."""
        data, max_end = self._data, end + _MAX_PARAGRAPH_CHARS
        is_item = _ITEM_START.match(data[max(start - _MAX_PARAGRAPH_CHARS, 0) : start + 2])
        pattern = _ITEM_END if is_item else _PARAGRAPH_END
        for match in pattern.finditer(data, end, max_end):
            if not (_INLINE_CLOSING_TAG.match(match[0]) and self._budget.consume_steps(1)):
                return match.start()
        if max_end >= len(data):
            return len(data)
        is_long_line = not _LINE_END.search(data, end, max_end)
        pattern = _SENTENCE_END if is_long_line and signal == _ADDRESSING else _LINE_END
        end = self._find_offset(pattern, end)
        return end + data.startswith((b".", b"!", b"\x85"), end)

    def _find_continuation_end(self, end: int, signal: str, is_notice: bool) -> int:
        """Extend `end` over the paragraphs that continue a request.

        After a notice to AI agents only an explicit continuation counts ("Then ..."). After an
        attack, any paragraph that starts with an instruction does.
        """
        data = self._data
        while self._budget.consume_steps(_PARAGRAPH_STEPS):
            start = self._find_offset(_NON_SPACE, end)
            if start == len(data) or _SECTION_START.match(data, end, start + MAX_CHARS):
                return end
            next_end = self._find_paragraph_end(start, start + 1, signal)
            first_sentence = data[start:next_end].partition(b". ")[0]
            is_instruction = first_sentence.startswith(b"```") or _has_request(first_sentence)
            if not (_CONTINUATION.match(first_sentence) or (is_instruction and not is_notice)):
                return end
            if reference := _FORWARD_REFERENCE.search(data[start:next_end]):
                return self._find_section_end(start + reference.start())
            end = next_end
        return len(data)

    def _find_section_end(self, lead_in_offset: int) -> int:
        """Return the first closing tag or heading after the content that a lead-in introduces."""
        data = self._data
        offset = self._find_offset(_CLAUSE_END, lead_in_offset)
        open_tags: Counter[bytes] = Counter()
        has_content = is_in_code = False
        for match in _SECTION_TOKEN.finditer(data, offset):
            if not self._budget.consume_steps(1):
                break
            token = match[0].lower()
            if not has_content and match.start() - offset > 4:
                self._budget.consume_steps(1)
                content = data[offset : match.start()]
                has_content = count_content_words(content) > 1 or _has_request(content)
            offset, is_end = match.end(), False
            if token == b"```":
                is_in_code = not is_in_code
            elif token.startswith(b"\n") or _HEADING_TAG.match(token):
                is_comment = is_in_code and not token.lstrip().startswith(b"##")
                is_end = not (is_comment or _STEP_HEADING.match(data, match.start()))
                open_tags[token[1:3]] += 1
            else:
                name = _TAG_NAME.findall(token[:40])[0]
                is_closing = token.startswith((b"</", b"-->"))
                is_end = is_closing and not open_tags[name]
                open_tags[name] = max(open_tags[name] + (-1 if is_closing else 1), 0)
            if is_end and has_content:
                return match.start()
        return len(data)


def _has_request(data: bytes) -> bool:
    return any(find_imperative_verbs(data)) and count_content_words(data) > 0
