"""A web server on loopback that notes each request, and answers with its headers."""

import gzip
import hashlib
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs


@dataclass(frozen=True)
class Seen:
    method: str
    target: str
    headers: dict
    digest: str
    client_port: int

    @property
    def authorization(self):
        return self.headers.get("authorization")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_any(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        port = self.client_address[1]
        self.server.seen.append(Seen(self.command, self.path, headers, digest.hexdigest(), port))
        query = parse_qs(self.path.partition("?")[2])
        self.close_connection |= "hang-up" in query  # without a header that says so
        body = json.dumps(headers).encode()
        self.send_response(307 if "to" in query else 200)
        self.send_header("Location", query.get("to", ["/"])[0])
        self.send_header("X-Seen", headers.get("authorization", ""))
        if "gzip" in query:
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        if "wait" not in query:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body + b"\n" * ("wait" in query))
        if "wait" in query:  # until the client has seen the start, and gone
            with suppress(OSError):
                self.rfile.read(1)

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def chunks(self):
        if "Transfer-Encoding" not in self.headers:
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def log_message(self, *_):
        pass


class EchoServer(ThreadingHTTPServer):
    daemon_threads = False

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), Handler)
        self.seen = []
        self.address = f"localhost:{self.server_address[1]}"
        self.url = f"http{'s' * bool(certificate)}://{self.address}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            certificate.configure_cert(context)
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def handle_error(self, *_):
        pass  # a client that refuses the certificate


@contextmanager
def echo_server(certificate=None):
    with EchoServer(certificate) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
