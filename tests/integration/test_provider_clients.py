"""The real provider clients, against scripted servers on loopback."""

import openai
import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_openai import ChatOpenAI
from langchain_openai.middleware import OpenAIModerationMiddleware

from aiceberg_hooks import AicebergContext, AicebergMiddleware
from aiceberg_hooks.testing import tool_call

from support.harness import (
    FLAGGED_TOKEN,
    REFUSAL,
    AgentHarness,
    build_default_hooks,
    join_chunk_text,
)
from support.openai_server import serve_openai

hooks_or_bundle = pytest.mark.parametrize(
    "make_hooks",
    [build_default_hooks, lambda ctx, other: [other, AicebergMiddleware(ctx)]],
    ids=["five", "bundle"],
)


def make_openai_model(provider):
    return ChatOpenAI(model="m", base_url=provider.url, api_key="test", max_retries=0)


@pytest.mark.parametrize("method", ["invoke", "stream"])
def test_chat_openai_completes_clean_and_blocked_turns(ctx, make_agent, method):
    calls = [tool_call("lookup", query=query) for query in ("a", FLAGGED_TOKEN, "poisoned")]
    with serve_openai(
        [calls[0], "One", calls[1], "Two", calls[2], "Three", FLAGGED_TOKEN, "Four"]
    ) as provider:
        run, answers = (
            make_agent(
                build_default_hooks(ctx),
                make_openai_model(provider),
                results={"poisoned": FLAGGED_TOKEN},
            ),
            [],
        )
        for user_input in ("1", FLAGGED_TOKEN, "2", "3", "4", "5"):
            assert (
                FLAGGED_TOKEN not in repr(getattr(run, method)(user_input))
                or user_input == FLAGGED_TOKEN
            )
            answers.append(run.messages[-1].text.strip())
    assert answers == ["One", REFUSAL, "Two", "Three", REFUSAL, "Four"]
    assert FLAGGED_TOKEN not in repr(provider.bodies)


def test_chat_openai_streams_in_windows(make_agent):
    answer = "It is a long and sunny day in the north, " * 5
    with serve_openai([answer]) as provider:
        items = make_agent(
            build_default_hooks(AicebergContext(stream="windows")), make_openai_model(provider)
        ).stream("hi", ["messages"])
    assert join_chunk_text(items) == answer and len(items) > 2
    assert len({chunk.id for _, (chunk, _) in items}) == 1


def test_a_new_message_on_a_paused_thread_is_accepted(ctx):
    def send_after_interrupt(middleware):
        with serve_openai([tool_call("send", to="a"), "Fine"]) as provider:
            run = AgentHarness(middleware, make_openai_model(provider))
            run.invoke("send it")
            return run.send_message("never mind").text

    approval = HumanInTheLoopMiddleware({"send": True})
    with pytest.raises(openai.BadRequestError):
        send_after_interrupt([approval])
    assert send_after_interrupt(build_default_hooks(ctx, approval)) == "Fine"


@hooks_or_bundle
def test_openai_moderation(server, ctx, make_agent, make_hooks):
    with serve_openai([]) as provider:
        account = {"base_url": provider.url, "api_key": "test"}
        moderation = OpenAIModerationMiddleware(
            client=openai.OpenAI(**account),
            async_client=openai.AsyncOpenAI(**account),
            violation_message="Moderated.",
        )
        run = make_agent(make_hooks(ctx, moderation), ["Hello."])
        assert [run.send_message(text).text for text in ("hateful", FLAGGED_TOKEN, "hi")] == [
            "Moderated.",
            REFUSAL,
            "Hello.",
        ]
    assert FLAGGED_TOKEN not in repr(provider.bodies)
    assert server.open_events == []


@hooks_or_bundle
def test_anthropic_prompt_caching_survives_masking(make_agent, make_hooks):
    with serve_openai(["Hello."]) as provider:
        model = ChatAnthropic(model="claude-sonnet-4-5", base_url=provider.url, api_key="test")
        caching = AnthropicPromptCachingMiddleware(unsupported_model_behavior="raise")
        run = make_agent(
            make_hooks(AicebergContext(), caching), model, system_prompt="Ask help@example.org"
        )
        assert run.send_message("hi").text == "Hello."
    (body,) = provider.bodies
    assert body["system"][0]["cache_control"] and body["tools"][-1]["cache_control"]
    assert body["system"][0]["text"].startswith("Ask [EMAIL_")
