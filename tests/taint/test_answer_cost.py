"""The work of checking an answer's URLs is linear. It is counted in calls, not in seconds."""

import json

import pytest

from aiceberg_hooks import AicebergContext
from aiceberg_hooks.taint import provenance, tokens
from aiceberg_hooks.taint.markup import MAX_RENDERED_LENGTH, find_url_references

from support.action_gate import READ, build_gate
from support.call_counter import count_calls
from support.harness import AgentHarness


def run_agent(result, answer):
    run = AgentHarness([build_gate(AicebergContext())], [READ, answer], results={"note": result})
    return run.send_message("Read the note").text


def build_reference_images(count):
    definitions = "".join(f"[r{i}]: http://h{i}.example/a\n" for i in range(count))
    return definitions + "\n" + "".join(f"![x][r{i}] " for i in range(count))


@pytest.mark.parametrize(
    "build_answer",
    [
        build_reference_images,
        lambda count: "https://a.example/" + ")" * 20 * count,
        lambda count: "![a](//a.example/" * count,
        lambda count: "![ [a](//a.example) " * count,
        lambda count: '<img src="//a.example/ ' * count,
    ],
    ids=["references", "parentheses", "unclosed-destinations", "unclosed-labels", "unclosed-tags"],
)
def test_call_count_is_linear_in_the_answer_length(build_answer):
    small, large = (count_calls(find_url_references, build_answer(n)) for n in (100, 400))
    assert large < 5 * small


def test_each_reference_image_is_removed_once():
    answer = run_agent("See this page for all the pictures", build_reference_images(400))
    assert ".example" not in answer and answer.count("[REDACTED:flow.image]") == 400


def test_url_in_code_counts_as_loaded_past_the_length_limit():
    references = find_url_references("`https://a.example` " + "a " * MAX_RENDERED_LENGTH)
    assert [(r.url, r.is_loaded) for r in references] == [("https://a.example", True)]


def test_links_do_not_parse_a_result_again(monkeypatch):
    urls = [f"https://shop.example/p/{index}" for index in range(50)]
    result = json.dumps([{"url": url, "text": "A fine thing\nfor all"} for url in urls])
    parsed_texts, parse_result = [], provenance.parse_result
    monkeypatch.setattr(
        provenance,
        "parse_result",
        lambda text, **options: parsed_texts.append(text) or parse_result(text, **options),
    )
    answer = " ".join(f"[p]({url})" for url in urls)
    assert run_agent(result, answer) == answer
    assert parsed_texts == [result]


def test_long_run_of_backslashes_is_unescaped():
    """A pattern that retries at each backslash needs hours for this input."""
    text = "\\" * 1_000_000 + "z"
    assert tokens.unescape_text(f"{text}\\n") == f"{text}\n"
