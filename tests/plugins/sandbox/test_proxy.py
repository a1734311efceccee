import errno
import re
import socket
import sys
from http import HTTPStatus

import anyio
import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd_sandbox.messages import MAX_HEAD, ProxyError, RequestHead
from hostd_sandbox.proxy import Proxy

CURL = "curl -sS --noproxy ''"


@pytest.fixture(autouse=True)
def curl(need):
    need("curl", "apt-get install curl")


@pytest.mark.parametrize("how", ["", "--proxytunnel"], ids=["plain", "tunnel"])
async def test_an_allowed_host_is_reached_and_another_is_not(box, site, how):
    url, network = f"http://localhost:{site.port}", box.allowing("localhost")
    site.body = b"x" * 3_000_000
    post = f"{CURL} {how} -H Expect: --data-binary @- '{url}/a?b'"
    line = f"head -c 2000000 /dev/zero | {post} | wc -c"
    assert await box.works(line, network=network) == "3000000\n"
    assert [(r[0], r[1], len(r[3])) for r in site.requests] == [("POST", "/a?b", 2_000_000)]

    code, output = await box.run(f"{CURL} {how} -f {site.url}", network=network)
    assert (bool(code), "403" in output, len(site.requests)) == (True, True, 1)
    assert box.asked == [("localhost", site.port), ("127.0.0.1", site.port)]


async def test_a_direct_connection_to_a_local_server_is_asked_about(each_box, site):
    box, line = each_box, f"curl -sS {site.url}"
    assert (await box.run(line, network=box.allowing()))[0] != 0
    assert not site.requests
    assert await box.works(line, network=box.allowing("127.0.0.1")) == "hello"
    assert box.asked == [("127.0.0.1", site.port)] * 2


async def test_a_commands_own_server_is_not_asked_about(box):
    source = "from socket import *; s = create_server(('', 0)); create_connection(s.getsockname())"
    await box.python(source, network=box.allowing())
    assert not box.asked


async def test_a_name_that_points_at_this_machine_needs_that_address_allowed(
    box, site, monkeypatch
):
    look_up = anyio.getaddrinfo
    monkeypatch.setattr(anyio, "getaddrinfo", lambda _, *a, **k: look_up("127.0.0.1", *a, **k))
    line = f"{CURL} http://site.test:{site.port}"
    assert "does not allow" in await box.works(line, network=box.allowing("site.test"))
    assert await box.works(line, network=box.allowing("site.test", "127.0.0.1")) == "hello"


async def test_the_users_own_proxy_is_used_and_its_password_stays_outside(box, site):
    via = site.url.replace("//", "//me:p%40ss@")
    options = {"network": box.allowing("site.test"), "env": {"http_proxy": via, "HTTPS_PROXY": via}}
    output = await box.works("curl -sS -H 'Host: other.test' http://site.test/a; env", **options)
    assert output.startswith("hello")
    assert "p%40ss" not in output
    site.status = 407
    assert "502" in (await box.run("curl -sS https://site.test", **options))[1]
    seen = [(r[0], r[1], r[2]["Host"], r[2]["Proxy-Authorization"]) for r in site.requests]
    assert seen == [
        ("GET", "http://site.test/a", "site.test", "Basic bWU6cEBzcw=="),
        ("CONNECT", "site.test:443", "site.test:443", "Basic bWU6cEBzcw=="),
    ]


async def test_the_users_own_proxy_is_not_asked_to_echo_its_password(box, site):
    def echo(connection, _):
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n" + connection.recv(MAX_HEAD))

    site.finish_request = echo
    env = {"http_proxy": site.url.replace("//", "//me:p%40ss@")}
    line = "curl -sSi -X TRACE -H 'Max-Forwards: 0' http://site.test/"
    output = await box.works(line, network=box.allowing("site.test"), env=env)
    assert "bWU6cEBzcw==" not in output
    assert statuses(output.encode()) == [403]


async def test_a_failing_judge_denies_and_the_proxy_ends_with_its_command(box, site):
    async def broken(host, port):
        raise RuntimeError("no verdict")

    assert "does not allow" in await box.works(f"{CURL} {site.url}", network=broken)
    assert not site.requests
    with anyio.fail_after(10):
        while any(item["name"] == "proxy" for item in box.kernel.census()["items"]):
            await anyio.lowlevel.checkpoint()


async def test_the_proxy_outlasts_a_shortage_of_descriptors(box, site, monkeypatch):
    accept, failures = socket.socket.accept, [OSError(errno.EMFILE, "Too many open files")]

    def accept_or_fail(listener):
        if failures and listener is not site.socket:
            raise failures.pop()
        return accept(listener)

    monkeypatch.setattr(socket.socket, "accept", accept_or_fail)
    assert await box.works(f"{CURL} {site.url}", network=box.allowing("127.0.0.1")) == "hello"
    assert not failures


async def test_a_command_that_waits_for_an_answer_can_be_stopped(box, site):
    asked = anyio.Event()

    async def never_answers(host, port):
        asked.set()
        await anyio.sleep_forever()

    source = f"import socket; socket.create_connection(('127.0.0.1', {site.port}))"
    async with await box.open([sys.executable, "-c", source], network=never_answers) as process:
        await asked.wait()
    assert process.returncode != 0


@pytest.fixture
async def exchange(make_box):
    """Sends bytes to a proxy that allows only 127.0.0.1, and returns all that it answers."""
    box = await make_box(working=False)
    proxy = Proxy(box.bridge.child("proxy"), box.allowing("127.0.0.1"), {})
    proxy.serve_for(await box.bridge.open_process(["cat"]))

    async def exchange(text):
        async with await anyio.connect_tcp("127.0.0.1", proxy.port) as stream:
            await stream.send(text.encode())
            return b"".join([data async for data in stream])

    return exchange


def statuses(answer):
    return [int(status) for status in re.findall(rb"HTTP/1.1 (\d{3})", answer)]


async def test_each_request_on_a_connection_is_checked(exchange, site):
    urls = [f"{site.url}/1", f"{site.url}/2", f"http://localhost:{site.port}/3"]
    answer = await exchange("".join(f"GET {url} HTTP/1.1\r\nHost: a\r\n\r\n" for url in urls))
    assert statuses(answer) == [200, 200, 403]
    assert [request[1] for request in site.requests] == ["/1", "/2"]


async def test_bytes_sent_right_after_connect_enter_the_tunnel(exchange, site):
    answer = await exchange(f"CONNECT 127.0.0.1:{site.port} HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    assert answer.endswith(b"hello")


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("SSH-2.0-OpenSSH\r\n\r\n", 400),
        ("GET /path HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("POST http://a.test HTTP/1.0\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        ("GET http://a.test HTTP/1.0\r\nX: ".ljust(MAX_HEAD, "x"), 431),
    ],
    ids=["not HTTP", "no host", "two lengths", "long head"],
)
async def test_a_bad_request_is_refused(exchange, text, status):
    assert statuses(answer := await exchange(text)) == [status]
    assert answer.startswith(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode())


@pytest.mark.parametrize(("version", "expected"), [("1.0", [200]), ("1.1", [103, 200])])
async def test_only_a_client_that_knows_interim_answers_gets_one(exchange, site, version, expected):
    def answer(connection, _):
        connection.recv(MAX_HEAD)
        connection.sendall(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")

    site.finish_request = answer
    request = f"GET {site.url} HTTP/{version}\r\nHost: a\r\nConnection: close\r\n\r\n"
    assert statuses(await exchange(request)) == expected


async def test_a_server_that_hangs_up_without_an_answer_is_a_bad_gateway(exchange, site):
    site.finish_request = lambda *_: None
    assert statuses(await exchange(f"GET {site.url} HTTP/1.0\r\n\r\n")) == [502]


async def test_an_upload_that_expects_100_continue_goes_through(box, site, monkeypatch):
    monkeypatch.setattr(site.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    line = f"{CURL} -v -H 'Expect: 100-continue' -d data {site.url}"
    assert "< HTTP/1.1 100" in await box.works(line, network=box.allowing("127.0.0.1"))
    assert site.requests[0][3] == b"data"


def parse(head):
    reader = h11.Connection(h11.SERVER)
    reader.receive_data(head)
    return RequestHead.parse(reader.next_event())


def test_a_chunked_request_is_forwarded_without_a_length():
    framing = b"Content-Length: 4\r\nTransfer-Encoding: chunked"
    request = parse(b"POST http://a.test HTTP/1.1\r\nHost: a\r\n%b\r\n\r\n" % framing)
    assert request.headers == [(b"Transfer-Encoding", b"chunked")]


def test_the_headers_that_connection_names_are_not_forwarded_unless_they_frame_the_body():
    headers = b"Connection: X-Hop, content-length\r\nX-Hop: 1\r\nContent-Length: 4"
    request = parse(b"POST http://a.test HTTP/1.1\r\nHost: a\r\n%b\r\n\r\n" % headers)
    assert request.headers == [(b"Content-Length", b"4")]


@pytest.mark.parametrize(
    ("line", "host", "port", "path"),
    [
        ("CONNECT PyPI.org:443 HTTP/1.1", "pypi.org", 443, ""),
        ("CONNECT [::1]:8080 HTTP/1.0", "::1", 8080, ""),
        ("GET http://a.test HTTP/1.1", "a.test", 80, "/"),
        ("GET http://a.test:80@b.test:81?q=@c HTTP/1.1", "b.test", 81, "/?q=@c"),
    ],
)
def test_the_host_that_is_judged_is_the_one_that_is_dialled(line, host, port, path):
    request = parse(f"{line}\r\nHost: c\r\n\r\n".encode())
    assert (request.host, request.port, request.path) == (host, port, path)


@given(st.lists(st.sampled_from([*"@:/?#[]\r\n\0 \xe9%", "a.test", "80", "99999", "\r\nHost: b"])))
def test_any_target_is_refused_or_sent_on_with_one_host(pieces):
    try:
        head = f"GET http://{''.join(pieces)} HTTP/1.1\r\nHost: c\r\n\r\n"
        request = parse(head.encode("latin-1"))
    except (ProxyError, h11.RemoteProtocolError):
        return
    sent = h11.Connection(h11.CLIENT).send(request.outgoing([]))
    assert parse(sent) == request
    assert sent.count(b"\nHost:") == 1
