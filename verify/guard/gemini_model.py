"""A scripted model in Gemini's wire format, which only Gemini CLI speaks."""

import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from hostd.testing import Call


@dataclass(frozen=True)
class GeminiRequest:
    """What the agents' script reads of a request, under the names that `Request` has."""

    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def tools(self) -> list[str]:
        groups = (group.get("functionDeclarations", ()) for group in self.body.get("tools", ()))
        return [tool["name"] for group in groups for tool in group]

    @property
    def tool_results(self) -> list[str]:
        parts = (part for message in self.body.get("contents", ()) for part in message["parts"])
        return [json.dumps(each) for part in parts if (each := part.get("functionResponse"))]


@contextmanager
def gemini_model(
    reply: Callable[[GeminiRequest], Call | str], tls: ssl.SSLContext
) -> Iterator[int]:
    """Serve on loopback, and yield the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            said = reply(GeminiRequest({k.lower(): v for k, v in self.headers.items()}, body))
            part: dict[str, Any] = {"text": said}
            if isinstance(said, Call):
                part = {"functionCall": {"name": said.name, "args": said.arguments}}
            candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
            answer, streams = json.dumps({"candidates": [candidate]}), "alt=sse" in self.path
            self.send_response(200)
            self.send_header("content-type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            self.wfile.write((f"data: {answer}\n\n" if streams else answer).encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
