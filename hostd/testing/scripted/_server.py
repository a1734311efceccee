"""The server: plain threads and sockets, so that it needs no event loop and blocks none."""

import json
import os
import select
import socket
import ssl
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from http.client import parse_headers
from io import BufferedReader
from typing import Self

from ._replies import Cut, Fail, Hold, Raw, Reply, Say, flatten
from ._requests import InvalidRequest, Request, check
from ._streams import Frame, StreamedMessage, error_body

_WIRE_APIS = {
    "/v1/responses": "responses",
    "/v1/chat/completions": "chat",
    "/v1/messages": "anthropic",
}
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
)
_STREAM_END = b"0\r\n\r\n"


class ScriptedModel:
    """A model server on loopback, which serves while its `with` block runs.

    Each valid request takes the next reply, or `default` when none is left. An exception in a
    callable reply fails that request, and is raised again when the block ends.
    """

    url: str
    """The base URL, ending in `/v1`."""

    def __init__(
        self,
        *replies: Reply,
        default: Reply | None = None,
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.default = default
        self.requests: list[Request] = []
        self.pages: dict[str, object] = {}
        """The JSON, or the `Fail`, with which it answers other paths, such as `/v1/models`."""
        self._replies = deque(replies)
        self._port = port
        self._tls = tls
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._errors: list[BaseException] = []

    def script(self, *replies: Reply) -> None:
        """Queue one reply for each request to come."""
        self._replies.extend(replies)

    def __enter__(self) -> Self:
        self._listener = socket.create_server(("127.0.0.1", self._port), backlog=1024)
        self._address = self._listener.getsockname()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._address[1]}/v1"
        self._acceptor = threading.Thread(target=self._accept, name="scripted-model", daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        socket.create_connection(self._address).close()  # The portable way to wake accept().
        self._acceptor.join()
        self._listener.close()
        for connection in self._connections.values():
            _hang_up(connection)
        for thread in self._connections:
            thread.join()
        if self._errors:
            raise self._errors[0]

    def _accept(self) -> None:
        number = 0
        while True:
            connection, _ = self._listener.accept()
            if self._closing.is_set():
                connection.close()
                return
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(
                    connection, server_side=True, do_handshake_on_connect=False
                )
            number += 1
            thread = threading.Thread(target=self._serve, args=(connection, number), daemon=True)
            self._connections = {t: c for t, c in self._connections.items() if t.is_alive()}
            self._connections[thread] = connection
            thread.start()

    def _serve(self, connection: socket.socket, number: int) -> None:
        with connection, connection.makefile("rb") as reader, suppress(OSError):
            while line := reader.readline():
                try:
                    request = _read_request(line, reader, number)
                except ValueError as error:
                    _send(connection, Raw(error_body("", Fail(400, str(error))), status=400))
                    return
                try:
                    self._answer(connection, request, self._next_reply(request))
                except OSError:
                    raise
                except BaseException as error:  # pytest's failures do not derive from Exception.
                    self._errors.append(error)
                    self._answer(connection, request, Fail(400, f"the script raised {error!r}"))
                if request.headers.get("connection", "").lower() == "close":
                    return

    def _next_reply(self, request: Request) -> Reply:
        if (page := self.pages.get(request.path.partition("?")[0])) is not None:
            return (
                page
                if isinstance(page, Fail)
                else Raw(json.dumps(page).encode(), content_type="application/json")
            )
        if not request.wire_api:
            return Fail(404, f"the scripted model serves only POST {', '.join(_WIRE_APIS)}")
        try:
            check(request)
        except InvalidRequest as refusal:
            request.refusal = str(refusal)
        with self._lock:
            self.requests.append(request)
            if request.refusal:
                return Fail(400, request.refusal)
            if self._replies:
                return self._replies.popleft()
            if self.default is not None:
                return self.default
            return Fail(400, f"the script has no reply left for request {len(self.requests)}")

    def _answer(self, connection: socket.socket, request: Request, reply: Reply) -> None:
        # Random, since a session may outlive this server and its call ids must stay unique.
        answer_id = os.urandom(6).hex()
        if callable(reply):
            self._answer(connection, request, reply(request))
        elif isinstance(reply, Raw):
            _send(connection, reply)
        elif isinstance(reply, Fail):
            wait = {} if reply.retry_after is None else {"retry-after": str(reply.retry_after)}
            body = error_body(request.wire_api, reply)
            raw = Raw(body, status=reply.status, content_type="application/json", headers=wait)
            _send(connection, raw)
        elif isinstance(reply, Cut):
            answer = StreamedMessage.of(flatten(reply.content), request, answer_id)
            pieces = len(answer.chunks) + max(2 * len(answer.calls) - 1, 0)
            connection.sendall(_STREAM_HEAD + _split(answer.frames(), pieces)[0])
            _hang_up(connection)
        elif isinstance(reply, Hold):
            said = Say(reply.text)
            answer = StreamedMessage.of([said, *flatten(reply.then)], request, answer_id)
            before, after = _split(answer.frames(), len(said.chunks))
            self._hold(connection, reply, _STREAM_HEAD + before)
            connection.sendall(after + _STREAM_END)
        else:
            frames = StreamedMessage.of(flatten(reply), request, answer_id).frames()
            connection.sendall(_STREAM_HEAD + _chunked(frames) + _STREAM_END)

    def _hold(self, connection: socket.socket, hold: Hold, opening: bytes) -> None:
        try:
            connection.sendall(opening)
            hold.started.set()
            # A waiting client sends nothing more, so a readable socket means that it has left.
            poll = select.poll()
            poll.register(connection, select.POLLIN)
            while not hold.released.is_set():
                if poll.poll(5):
                    raise ConnectionResetError
        except OSError:
            if not self._closing.is_set():
                hold.disconnected.set()
            raise


def _read_request(line: bytes, reader: BufferedReader, connection: int) -> Request:
    method, path, _ = line.decode().split()
    headers = {name.lower(): value for name, value in parse_headers(reader).items()}
    content = reader.read(int(headers.get("content-length", 0)))
    wire_api = _WIRE_APIS.get(path.partition("?")[0], "") if method == "POST" else ""
    return Request(wire_api, path, headers, json.loads(content) if wire_api else {}, connection)


def _send(connection: socket.socket, raw: Raw) -> None:
    headers = {"content-type": raw.content_type, "content-length": len(raw.body), **raw.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection.sendall(f"HTTP/1.1 {raw.status} Scripted\r\n{lines}\r\n".encode() + raw.body)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Below TLS, which is not thread-safe.


def _chunked(frames: Sequence[Frame]) -> bytes:
    # Frames are ASCII, so their length in characters is their length in bytes.
    return "".join(f"{len(data):x}\r\n{data}\r\n" for data, _ in frames).encode()


def _split(frames: Sequence[Frame], pieces: int) -> tuple[bytes, bytes]:
    """Split the stream after the given number of content frames."""
    ends = [1] + [index + 1 for index, frame in enumerate(frames) if frame.content]
    return _chunked(frames[: ends[pieces]]), _chunked(frames[ends[pieces] :])
