"""The fake service for the benchmarks, which runs in a separate process.

One asyncio server answers both Aiceberg's requests and NeuralTrust's after the same delay, so
neither client is slowed by its server. It counts bytes, and verifies that each output closes the
input of its own run.
"""

import asyncio
import json
import multiprocessing
from contextlib import contextmanager
from itertools import count

import requests


class ServiceState:
    def __init__(self):
        self.id_counter, self.open_inputs = count(), {}
        self.delay = 0
        self.totals = dict.fromkeys(("requests", "bytes", "mismatched_outputs", "turns"), 0)

    def handle_request(self, path, data):
        body = json.loads(data)
        if path == "/control":
            totals, self.totals = self.totals, dict.fromkeys(self.totals, 0)
            totals["open"], self.open_inputs = len(self.open_inputs), {}
            self.delay = body.get("delay", self.delay)
            return totals
        self.totals["requests"] += 1
        self.totals["bytes"] += len(data)
        if path == "/v1/evaluate":
            return {"status": "allow"}
        event_id = body.get("event_id") or f"e{next(self.id_counter)}"
        if "event_id" in body:
            # Each text of a run ends in that run's unique tag.
            input_text = self.open_inputs.pop(event_id, "")
            self.totals["mismatched_outputs"] += (
                body["output"].rpartition("#")[2][:8] not in input_text
            )
            self.totals["turns"] += body["event_type"] == "user_agt"
        elif "output" not in body and body["event_type"] != "agt_mem":
            self.open_inputs[event_id] = body["input"]
        return {"event_id": event_id, "event_result": "passed"}


async def _serve_forever(port_pipe):
    state = ServiceState()

    async def handle_connection(reader, writer):
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                length = int(head.partition("content-length:")[2].split()[0])
                response = json.dumps(
                    state.handle_request(head.split()[1], await reader.readexactly(length))
                )
                await asyncio.sleep(state.delay)
                writer.write(
                    f"HTTP/1.1 200 OK\r\nContent-Length: {len(response)}\r\n\r\n{response}".encode()
                )
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0, backlog=2048)
    port_pipe.send(server.sockets[0].getsockname()[1])
    await server.serve_forever()


def _run_server(port_pipe):
    asyncio.run(_serve_forever(port_pipe))


class ServiceClient:
    def __init__(self, url):
        self.url = url

    def pop_totals(self, **settings):
        """Return and reset the totals. `delay=` sets the seconds before each response."""
        return requests.post(f"{self.url}/control", json=settings, timeout=30).json()


@contextmanager
def start_service():
    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_run_server, args=(sender,), daemon=True)
    process.start()
    try:
        yield ServiceClient(f"http://127.0.0.1:{receiver.recv()}")
    finally:
        process.terminate()
