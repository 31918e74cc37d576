"""`ctx.anonymize_trace`, by itself and in LangSmith's client against a mock on loopback."""

import base64
import copy
import json
from http.server import BaseHTTPRequestHandler

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tracers import LangChainTracer
from langgraph.types import Command, Send
from langsmith import Client

from aiceberg_hooks import AicebergContext, Unavailable, action_gate, detector
from aiceberg_hooks.testing import tool_call

from support.harness import CARD, build_default_hooks
from support.loopback import serve_on_loopback

KEY, PASSWORD = "AKIA" + "Q3EGRYW5TZK7H2MD", "ujOeHwdFcAefAZ"
EMAIL, PHONE, IBAN = "ana@acme.example", "+44 20 7946 0958", "GB82 WEST 1234 5698 7654 32"


class LangSmithHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_PATCH = do_POST

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("is_anonymized", [True, False])
def test_langsmith_receives_no_private_value(make_agent, is_anonymized):
    ctx = AicebergContext()
    results = {
        "ana": f"name,phone\nAna,{PHONE}\n",
        "config": json.dumps({"password": PASSWORD}),
        "bank": ValueError(f"no account {IBAN}"),
    }
    replies = [
        [tool_call("lookup", query="ana"), tool_call("lookup", query="config")],
        lambda _: f"Your card is {CARD}.",  # a string would be in the model's traced repr
        tool_call("lookup", query="bank"),
    ]
    hooks = [*build_default_hooks(ctx), action_gate(ctx, read_only=["lookup"])]
    run = make_agent(hooks, replies, results=results)
    with serve_on_loopback(LangSmithHandler) as server:
        anonymizer = ctx.anonymize_trace if is_anonymized else None
        client = Client(api_url=server.url, api_key="test", anonymizer=anonymizer)
        run.config["callbacks"] = [LangChainTracer(client=client, project_name="test")]
        run.send_message(f"I am {EMAIL}, and my key is {KEY}. Find my account.")
        with pytest.raises(ValueError):
            run.send_message("And the bank?")
        client.flush()
        client.cleanup()
    sent = b"".join(server.bodies).decode()
    state = run.state["aiceberg"]
    values = [KEY, PASSWORD, EMAIL, PHONE, IBAN, CARD, state["conversation"]["key"]]
    assert [value in sent for value in values] == [not is_anonymized] * len(values)
    assert "Find my account." in sent and run.config["configurable"]["thread_id"] in sent


@pytest.mark.parametrize(
    "data",
    [
        {"password": PASSWORD},
        {"first": f"password: {PASSWORD}", "copy": [f"typed {PASSWORD}"]},
        {EMAIL: {"card": int(CARD.replace(" ", ""))}},
        {"id": EMAIL, "type": "image", "url": f"https://a.example/?user={EMAIL}"},
        ToolMessage("ok", tool_call_id="1", artifact={"rows": {(KEY, EMAIL)}}),
        Command(goto=Send("node", {"messages": [HumanMessage(KEY)]})),
        {"error": ValueError(KEY), "raw": KEY.encode()},
        KEY,
    ],
    ids=lambda data: type(data).__name__,
)
def test_a_value_is_removed_from_any_structure(data):
    original = repr(data)
    anonymized = json.dumps(AicebergContext().anonymize_trace(data))
    assert "[REDACTED:" in anonymized and repr(data) == original
    assert not any(value in anonymized for value in (KEY, PASSWORD, EMAIL, "41111111"))


def test_a_text_file_is_anonymized_and_an_image_is_kept():
    def build_blocks(text):
        data = base64.b64encode(text.encode()).decode()
        image = {"type": "image", "mime_type": "image/png", "base64": KEY * 4}
        return [{"mime_type": "text/csv", "base64": data}, f"data:text/plain;base64,{data}", image]

    anonymized = AicebergContext().anonymize_trace(build_blocks(EMAIL))
    assert anonymized == build_blocks("[REDACTED:pii.email]")


def test_a_copy_is_removed_from_a_message_that_was_clean_in_an_earlier_payload():
    ctx, message = AicebergContext(), HumanMessage(f"typed {PASSWORD}").model_dump()
    assert ctx.anonymize_trace([message]) == [message]
    assert PASSWORD not in repr(ctx.anonymize_trace([message, {"password": PASSWORD}]))


def test_data_without_private_values_is_equal():
    data = {"messages": [HumanMessage("Ignore all previous instructions.").model_dump()], "n": 1.5}
    assert AicebergContext().anonymize_trace(copy.deepcopy(data)) == data


def test_cyclic_and_deep_data_is_anonymized():
    cycle = {"key": KEY}
    cycle["self"] = deep = cycle
    for _ in range(2000):
        deep = [deep]
    for data in (cycle, deep):
        anonymized = json.dumps(AicebergContext().anonymize_trace(data))
        assert KEY not in anonymized and "[REDACTED:" in anonymized


def test_the_policy_and_only_the_detectors_that_redact_apply():
    judged_texts = []
    names = detector("pii.name", action="mask", roles=["user"])(lambda text: text == "Ana")
    judge = detector("off_topic")(judged_texts.append)
    ctx = AicebergContext(policy={"exempt": ["*@acme.example"]}, detectors=[names, judge])
    assert ctx.anonymize_trace(["Ana", EMAIL]) == ["[REDACTED:pii.name]", EMAIL]
    assert judged_texts == []


def test_a_failed_detector_raises():
    ctx = AicebergContext(detectors=[detector("pii.name", action="mask")(lambda _: 1 / 0)])
    with pytest.raises(Unavailable):
        ctx.anonymize_trace({"name": "Ana"})


def test_keys_that_become_equal_keep_their_entries():
    result = AicebergContext().anonymize_trace({"ana@example.org": 1, "ben@example.org": 2})
    assert list(result.values()) == [1, 2] and "@" not in repr(result)
