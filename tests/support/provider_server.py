"""A server on loopback that returns scripted JSON bodies to a real provider client."""

import json
from http.server import BaseHTTPRequestHandler

from support.loopback import serve_on_loopback


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        reply = self.server.replies.pop(0)
        data = json.dumps(reply(body) if callable(reply) else reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def serve_provider_replies(*replies):
    return serve_on_loopback(_Handler, replies=list(replies))
