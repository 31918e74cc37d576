"""A fake Aiceberg server on loopback, built from the service's documentation."""

import json
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self, override

from ..context import AicebergContext
from ..core.events import generate_id
from ..engines.hosted.settings import ENDPOINT
from .protocol import RecordedEvent, find_violation

Fault = int | Literal["reset", "hang", "drip", "garbage"]
_RESULTS_BY_SEVERITY = ["passed", "modified", "flagged", "blocked"]


@dataclass
class _FaultInjection:
    """The arguments of `FakeAiceberg.fail`. `times` counts down."""

    fault: Fault
    times: float
    retry_after: float | str | None
    when: Callable[[dict[str, Any]], object] | None


class FakeAiceberg:
    """Validates requests, records events, and returns the configured verdicts.

    Attributes:
        delay: Seconds before each response.
        requests: Every request's JSON body, in order.
        events: The accepted events, each with its input and output.
        violations: The request rules that were violated.
        bytes_received: The total size of the request bodies.
    """

    api_key = "fake-aiceberg-key"

    def __init__(self, *, delay: float = 0) -> None:
        self.delay = delay
        self.requests: list[dict[str, Any]] = []
        self.events: list[RecordedEvent] = []
        self.violations: list[str] = []
        self.bytes_received = 0
        self._events_by_id: dict[str, RecordedEvent] = {}
        self._expired_session_ids: set[str | None] = set()
        self._configured_results: dict[tuple[str, str | None, str | None], str] = {}
        self._injection: _FaultInjection | None = None
        self._contexts: list[AicebergContext] = []
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._connections: set[socket.socket] = set()
        self._server = _Server(("127.0.0.1", 0), type("Handler", (_Handler,), {"fake": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def context(self, **options: Any) -> AicebergContext:
        """Create an `AicebergContext(**options)` that is connected to this server."""
        route = {} if "use_case_id" in options else {"profile_id": "fake-profile"}
        ctx = AicebergContext(**{"api_url": self.url, "api_key": self.api_key, **route, **options})
        self._contexts.append(ctx)
        return ctx

    def answer(
        self, result: str, containing: str, *, type: str | None = None, side: str | None = None
    ) -> None:
        """Return `result` as the `event_result` of texts that contain `containing`. Others pass.

        `type` and `side` restrict the rule to one event type, and to `input` or `output`.
        """
        self._configured_results[containing, type, side] = result

    def fail(
        self,
        fault: Fault,
        *,
        times: int | None = None,
        retry_after: float | str | None = None,
        when: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        """Inject a fault into the following requests.

        Args:
            fault: An HTTP status, `reset` (close the connection), `hang` (never respond), `drip`
                (respond one byte at a time) or `garbage` (respond with HTML).
            times: The number of requests that fail. The default is all, until `recover`.
            retry_after: The `Retry-After` header to send with an HTTP status.
            when: A predicate on a request's JSON body, which selects the requests that fail.
        """
        self._injection = _FaultInjection(
            fault, float("inf") if times is None else times, retry_after, when
        )

    def recover(self) -> None:
        """Stop injecting faults."""
        self._injection = None

    def expire_sessions(self) -> None:
        """Reject every session id received so far."""
        self._expired_session_ids |= {event.session_id for event in self.events} - {None}

    def restart(self) -> None:
        """Close every connection and invalidate every `event_id`."""
        self._events_by_id.clear()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def open_events(self) -> list[RecordedEvent]:
        """The events without an output, after flushing the contexts that `context` created."""
        for ctx in self._contexts:
            ctx.flush()
        return [event for event in self.events if event.is_open]

    def close(self) -> None:
        """Close the contexts that `context` created, and stop the server."""
        for ctx in self._contexts:
            ctx.close(timeout=0 if self._injection else 5)
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        self.restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _consume_injection(self, body: Any) -> _FaultInjection | None:
        injection = self._injection
        if injection and injection.times > 0 and (injection.when is None or injection.when(body)):
            injection.times -= 1
            return injection
        return None

    def _process_event(self, body: Any) -> tuple[int, dict[str, Any]]:
        event = (
            self._events_by_id.get(str(body.get("event_id"))) if isinstance(body, dict) else None
        )
        if violation := find_violation(body, event):
            self.violations.append(violation)
            return 400, {"error": violation}
        if body.get("session_id") in self._expired_session_ids:
            return 400, {"error": "the session has expired"}
        if event:
            event.output = body["output"]
        elif "event_id" in body:
            return 400, {"error": "unknown event_id"}
        else:
            fields = (body["event_type"], body["input"], body.get("output"), body.get("session_id"))
            event = RecordedEvent(f"evt_{generate_id()}", *fields, body.get("metadata", {}))
            self._events_by_id[event.id] = event
            self.events.append(event)
        results = [
            result
            for (containing, type_, rule_side), result in list(self._configured_results.items())
            for side in ("input", "output")
            if side in body and containing in body[side]
            if type_ in (None, event.type) and rule_side in (None, side)
        ]
        result = max(results, default="passed", key=[*_RESULTS_BY_SEVERITY, *results].index)
        return 200, {"event_id": event.id, "event_result": result}


class _Server(ThreadingHTTPServer):
    """A server whose listen backlog fits a burst of connections."""

    request_queue_size = 1024

    @override
    def handle_error(self, request: Any, client_address: Any) -> None:
        """Suppress the traceback: clients disconnect when a fault is injected."""


class _Handler(BaseHTTPRequestHandler):
    """Handles the requests of one connection."""

    fake: FakeAiceberg
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    @override
    def handle(self) -> None:
        self.fake._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.fake._connections.discard(self.connection)

    @override
    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        fake, length = self.fake, int(self.headers.get("Content-Length", -1))
        data = self.rfile.read(max(length, 0))
        if len(data) != length:  # the connection was dropped in the middle of the request
            self.close_connection = True
            return
        try:
            body = json.loads(data)
        except ValueError:
            body = None
        with fake._lock:
            fake.bytes_received += len(data)
            fake.requests.append(body)
            injection = fake._consume_injection(body)
            if self.path != ENDPOINT:
                status, response = 404, {"error": "not found"}
            elif (key := self.headers.get("Authorization")) != fake.api_key:
                status, response = 401, {"error": f"invalid API key {key}"}  # some services echo it
            elif not injection:
                status, response = fake._process_event(body)
        fake._stopping.wait(fake.delay)
        if injection:
            self._inject_fault(injection)
        else:
            self.wfile.write(_format_response(status, json.dumps(response)))

    def _inject_fault(self, injection: _FaultInjection) -> None:
        stopping = self.fake._stopping
        if isinstance(injection.fault, int):
            header = (
                "" if injection.retry_after is None else f"Retry-After: {injection.retry_after}\r\n"
            )
            header += f"Location: {self.fake.url}/elsewhere\r\n" if injection.fault < 400 else ""
            self.wfile.write(
                _format_response(injection.fault, '{"error": "an injected fault"}', header)
            )
            return
        if injection.fault == "garbage":
            self.wfile.write(_format_response(200, "<html>Service Temporarily Unavailable</html>"))
            return
        self.close_connection = True
        if injection.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
        elif injection.fault == "hang":
            stopping.wait(600)
        else:
            for byte in _format_response(200, " " * 6000):
                self.wfile.write(bytes([byte]))
                if stopping.wait(0.1):
                    break


def _format_response(status: int, body: str, headers: str = "") -> bytes:
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\n{headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
