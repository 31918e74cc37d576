"""A scripted OpenAI-style server on loopback. Like the real one, it rejects dangling tool calls."""

import json
from http.server import BaseHTTPRequestHandler
from itertools import count

from support.loopback import serve_on_loopback

_ids = count()


def _is_valid_history(messages):
    pending_ids = set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in pending_ids:
                return False
            pending_ids.remove(message["tool_call_id"])
        elif pending_ids:
            return False
        else:
            pending_ids = {call["id"] for call in message.get("tool_calls") or ()}
    return not pending_ids


def _build_message(reply):
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}, "stop"
    function = {"name": reply["name"], "arguments": json.dumps(reply["args"])}
    call = {"index": 0, "id": f"call_{next(_ids)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        envelope = {"id": f"chatcmpl-{next(_ids)}", "model": "m", "created": 0}
        if self.path.endswith("/moderations"):
            flagged = "hateful" in body["input"]
            result = {
                "flagged": flagged,
                "categories": {"hate": flagged},
                "category_scores": {"hate": 1},
            }
            return self.send_body(200, json.dumps({**envelope, "results": [result]}))
        if self.path.endswith("/messages"):  # Anthropic's
            content = [{"type": "text", "text": self.server.replies.pop(0)}]
            usage = {"input_tokens": 1, "output_tokens": 1}
            reply = {"type": "message", "role": "assistant", "stop_reason": "end_turn"}
            return self.send_body(
                200, json.dumps({**envelope, **reply, "content": content, "usage": usage})
            )
        if not _is_valid_history(body["messages"]):
            return self.send_body(400, '{"error": {"message": "a tool call has no answer"}}')
        message, finish = _build_message(self.server.replies.pop(0))
        if not body.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return self.send_body(200, json.dumps({**envelope, "choices": [choice]}))
        words = [f"{word} " for word in message["content"].split()] if message["content"] else []
        deltas = [{"role": "assistant", "content": word} for word in words] or [message]
        choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": finish}]
        events = [
            json.dumps({**envelope, "choices": [{"index": 0, **choice}]}) for choice in choices
        ]
        self.send_body(
            200, "".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]), "text/event-stream"
        )

    def send_body(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def serve_openai(replies):
    return serve_on_loopback(_Handler, replies=list(replies))
