"""What reaches each end when a server answers early or a connection closes, on real sockets."""

import asyncio
import http.client
import socket
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import anyio
import pytest

from hostd_sandbox import proxy as proxy_module
from hostd_sandbox.authority import Authority
from hostd_sandbox.messages import BROKEN
from hostd_sandbox.proxy import Proxy
from hostd_sandbox.trust import Trust
from runtime_bridge import Forwarding, GuardedNetwork

UPLOAD = bytes(16 << 20)  # more than the sockets' buffers hold
TIMEOUT = 10
NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"
TOO_LARGE = b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 4\r\n\r\nless"

every_route = pytest.mark.parametrize("route", ["plain", "tunnel", "inspected"], indirect=True)
read_routes = pytest.mark.parametrize("route", ["plain", "inspected"], indirect=True)


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}  # the daemon's loop, whose sockets fail in their own way


@pytest.fixture
async def spare_descriptor():
    """uvloop opens one with its first connection, and keeps it."""
    near, far = socket.socketpair()
    with far:
        transport, _ = await asyncio.get_running_loop().create_connection(
            asyncio.Protocol, sock=near
        )
        transport.close()


@pytest.fixture(autouse=True)
def no_leaks(spare_descriptor, no_leaks):
    pass


@pytest.fixture(scope="module")
def trust(tmp_path_factory):
    authority, file = Authority(), tmp_path_factory.mktemp("trust") / "authority.pem"
    file.write_text(authority.certificate)
    return Trust(authority, [file], [])


class Route:
    """A client and a server with the proxy between them. Both block, so they run in threads."""

    def __init__(self, kind, authority, listener):
        self.kind, self.authority, self.listener = kind, authority, listener
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/" if kind == "plain" else "/"
        self.proxy_port = None
        self.allowed = True

    async def admit(self, host, port):
        return self.allowed

    async def inspects(self, host, port):
        return self.kind == "inspected"

    async def review(self, request):
        return Forwarding(request.target, request.headers)

    def connect(self):
        if self.kind == "plain":
            return http.client.HTTPConnection("127.0.0.1", self.proxy_port, TIMEOUT)
        context = ssl.create_default_context(cadata=self.authority.certificate)
        client = http.client.HTTPSConnection(
            "127.0.0.1", self.proxy_port, timeout=TIMEOUT, context=context
        )
        client.set_tunnel("127.0.0.1", self.port)
        return client

    def accept(self):
        """Return the server's end of the next connection, after the head of its request."""
        connection = self.listener.accept()[0]
        connection.settimeout(TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self.kind != "plain":
            context = self.authority.context_for("127.0.0.1")
            connection = context.wrap_socket(connection, server_side=True)
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        return connection

    def upload(self, client):
        """Send the whole body before reading the answer, as most Python programs do."""
        client.request("POST", self.url, UPLOAD)
        response = client.getresponse()
        return response.status, response.read()

    def download(self, client):
        client.request("GET", self.url)
        response = client.getresponse()
        return response.status, response.read()

    async def run(self, use, serve=lambda: None):
        """Return the results of `use`, which is given a client, and of `serve`."""

        def both():
            with ThreadPoolExecutor() as pool, closing(self.connect()) as client:
                served = pool.submit(serve)
                return use(client), served.result()

        return await anyio.to_thread.run_sync(both)


@pytest.fixture
async def route(request, make_box, trust):
    box = await make_box(working=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        route = Route(getattr(request, "param", "plain"), trust.authority, listener)
        network = GuardedNetwork(admit=route.admit, inspects=route.inspects, review=route.review)
        proxy = Proxy(box.bridge.child("proxy"), network, {}, trust)
        proxy.serve_for(await box.bridge.open_process(["cat"]))
        route.proxy_port = proxy.port
        yield route


def count_the_rest(connection):
    size = 0
    while size < len(UPLOAD) and (data := connection.recv(1 << 20)):
        size += len(data)
    return size


@every_route
async def test_an_early_answer_reaches_a_client_that_is_still_uploading(route):
    def serve():
        with route.accept() as connection:
            connection.sendall(TOO_LARGE)
            connection.shutdown(socket.SHUT_WR)
            with suppress(ConnectionError):
                count_the_rest(connection)

    assert (await route.run(route.upload, serve))[0] == (413, b"less")


async def test_the_proxys_refusal_reaches_a_client_that_is_still_uploading(route):
    route.allowed = False
    (status, _), _ = await route.run(route.upload)
    assert status == 403


@every_route
async def test_an_early_answer_survives_the_reset_that_follows_it(route):
    def serve():
        with route.accept() as connection:  # closing with unread data resets the connection
            connection.recv(1)
            connection.sendall(head + page)

    page = b"x" * 30_000
    head = b"HTTP/1.1 401 Unauthorized\r\nContent-Length: %d\r\n\r\n" % len(page)
    (status, body), _ = await route.run(route.upload, serve)
    assert (status, len(body)) == (401, len(page))


@read_routes
async def test_a_reset_without_an_answer_during_an_upload_is_a_bad_gateway(route):
    def serve():
        with route.accept() as connection:
            connection.recv(1)

    (status, _), _ = await route.run(route.upload, serve)
    assert status == 502


@every_route
async def test_a_server_that_accepts_early_gets_the_whole_upload(route):
    def serve():
        with route.accept() as connection:
            connection.sendall(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
            return count_the_rest(connection)

    assert await route.run(route.upload, serve) == ((202, b""), len(UPLOAD))


@read_routes
async def test_a_client_can_try_again_after_an_early_refusal(route):
    def serve():
        with route.accept() as first:
            first.sendall(TOO_LARGE)
            with route.accept() as second:
                second.sendall(NO_CONTENT)

    def use(client):
        route.upload(client)
        return route.download(client)

    assert (await route.run(use, serve))[0] == (204, b"")


async def test_a_client_that_resets_its_connection_is_not_logged_as_a_failure(route, monkeypatch):
    def use(client):
        client.request("GET", route.url)
        with route.accept() as connection:
            client.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            assert not connection.recv(1)

    async def linger(client):
        try:
            await original(client)
        except Exception as error:
            errors.append(error)
        ended.set()

    original, errors, ended = proxy_module._linger, [], anyio.Event()
    monkeypatch.setattr(proxy_module, "_linger", linger)
    await route.run(use)
    await ended.wait()
    assert all(isinstance(error, BROKEN) for error in errors), errors


@pytest.mark.parametrize("route", ["inspected"], indirect=True)
async def test_what_a_server_says_on_an_idle_connection_answers_no_request(route):
    answered, timed_out = threading.Event(), threading.Event()

    def serve():
        with route.accept() as first:
            first.sendall(NO_CONTENT)
            assert answered.wait(TIMEOUT)
            first.sendall(b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\n\r\n")
        timed_out.set()
        with suppress(TimeoutError), route.accept() as second:
            second.sendall(NO_CONTENT)

    def use(client):
        route.download(client)
        answered.set()
        assert timed_out.wait(TIMEOUT)
        return route.download(client)

    assert (await route.run(use, serve))[0] == (204, b"")


@pytest.mark.parametrize("route", ["inspected"], indirect=True)
async def test_downloads_share_a_connection_to_the_server(route):
    def serve():
        with route.accept() as connection:
            connection.sendall(NO_CONTENT)
            assert connection.recv(1000).startswith(b"GET ")
            connection.sendall(NO_CONTENT)

    statuses, _ = await route.run(lambda client: [route.download(client)[0] for _ in "12"], serve)
    assert statuses == [204, 204]


@pytest.mark.parametrize(
    ("end", "is_whole"), [(b"", False), (b"0\r\n\r\n", True), (b"0\r\nSum: 1\r\n\r\n", True)]
)
async def test_an_http_1_0_client_can_tell_that_an_answer_was_cut_off(route, need, end, is_whole):
    def serve():
        with route.accept() as connection:
            head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            connection.sendall(head + b"4\r\npart\r\n" + end)

    def use(_):
        options = ["--http1.0", "--noproxy", "", "--proxy", f"127.0.0.1:{route.proxy_port}"]
        return subprocess.run(["curl", "-q", *options, route.url], capture_output=True).returncode

    need("curl", "apt-get install curl")
    code, _ = await route.run(use, serve)
    assert (code == 0) == is_whole
