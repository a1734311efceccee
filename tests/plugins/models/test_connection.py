"""HTTP as servers really send it, from a server that says exactly the given bytes."""

import gzip
import tracemalloc
from contextlib import asynccontextmanager, suppress

import anyio
import pytest
from anyio.abc import SocketAttribute

from runtime_bridge import ModelError

EVENTS = b'data: {"choices":[{"delta":{"content":"hi"},"finish_reason":"stop"}]}\n\n'
OK = b"HTTP/1.1 200 OK\r\n"


def sized(body, head=OK):
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)


def chunked(*pieces):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return OK + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nx-trailer: 1\r\n\r\n"


@asynccontextmanager
async def saying(*answers):
    """Each connection gets one piece of `answers` for each thing that it says, and is closed."""
    heard, hung_up = [], anyio.Event()

    async def serve(client):
        with suppress(anyio.BrokenResourceError):
            async with client:
                for answer in answers:
                    heard.append(await client.receive())
                    await client.send(answer)
        hung_up.set()

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    async with listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", heard, hung_up
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(chunked(*(bytes([byte]) for byte in EVENTS)), id="chunks and a trailer"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n" + EVENTS, id="until the connection ends"),
        pytest.param(b"HTTP/1.1 200 OK\nserver: old\n\n" + EVENTS, id="bare line feeds"),
        pytest.param(b"HTTP/1.1 103 Early\r\nlink: x\r\n\r\n" + sized(EVENTS), id="interim"),
        pytest.param(sized(gzip.compress(EVENTS), OK + b"content-encoding: gzip\r\n"), id="gzip"),
    ],
)
async def test_an_answer_is_read_however_it_is_framed(ask, answer):
    async with saying(answer) as (address, _, _):
        assert (await ask("chat", base_url=f"http://{address}")).message.text == "hi"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        pytest.param(b"", "without sending a response", id="nothing"),
        pytest.param(b"SSH-2.0-OpenSSH\r\n\r\n", "illegal status line", id="another protocol"),
        pytest.param(OK + b"x: " + b"y" * (2 << 20), "too long", id="endless head"),
        pytest.param(
            sized(b"no gzip", OK + b"content-encoding: gzip\r\n"), "decompress", id="gzip"
        ),
    ],
)
async def test_a_broken_answer_is_a_network_failure_that_names_its_cause(ask, answer, cause):
    async with saying(answer) as (address, _, _):
        with pytest.raises(ModelError, match=cause) as caught:
            await ask("chat", base_url=f"http://{address}")
    assert caught.value.kind == "network"


async def test_a_connection_that_the_server_has_closed_is_not_used_again(ask):
    async with saying(sized(EVENTS)) as (address, _, hung_up):
        await ask("chat", base_url=f"http://{address}")
        await hung_up.wait()
        assert (await ask("chat", base_url=f"http://{address}")).message.text == "hi"


async def test_a_status_counts_though_its_body_breaks_off(ask):
    async with saying(sized(b"Who?", b"HTTP/1.1 401 No\r\n")[:-1]) as (address, _, _):
        with pytest.raises(ModelError, match="answered 401: Who"):
            await ask("chat", base_url=f"http://{address}")


async def test_a_packed_answer_is_unpacked_no_further_than_it_is_read(ask):
    head = b"HTTP/1.1 400 No\r\ncontent-encoding: gzip\r\n"
    async with saying(sized(gzip.compress(b"x" * 2**24), head)) as (address, _, _):
        tracemalloc.start()
        with pytest.raises(ModelError, match="answered 400: xxx"):
            await ask("chat", base_url=f"http://{address}")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2**23


async def test_a_cookie_from_the_server_is_not_sent_back(ask):
    answer = sized(EVENTS, OK + b"set-cookie: session=1\r\n")
    async with saying(answer) as (address, heard, hung_up):
        await ask("chat", base_url=f"http://{address}")
        await hung_up.wait()
        await ask("chat", base_url=f"http://{address}")
    assert b"cookie" not in heard[1].lower()


async def test_an_odd_path_cannot_break_the_request_line(ask):
    async with saying(sized(EVENTS)) as (address, heard, _):
        await ask("chat", base_url=f"http://{address}/a b/é%2F")
    line = f"POST /a%20b/%C3%A9%2F/chat/completions HTTP/1.1\r\nHost: {address}\r\n"
    assert heard[0].startswith(line.encode())


async def test_a_socks_proxy_gets_the_login_and_resolves_the_name(ask):
    granted = b"\5\0\0\1\0\0\0\0\0\0"
    async with saying(b"\5\2", b"\1\0", granted, sized(EVENTS)) as (address, heard, _):
        env = {"ALL_PROXY": f"socks5://me:p%40w@{address}"}
        assert (await ask("chat", base_url="http://model.test/v1", env=env)).message.text == "hi"
    assert heard[:3] == [b"\5\1\2", b"\1\2me\3p@w", b"\5\1\0\3\x0amodel.test\0\x50"]
    assert heard[3].startswith(b"POST /v1/chat/completions")


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([b"\5\xff"], "user name and password"),
        ([b"\5\0", b"\5\4\0\1\0\0\0\0\0\0"], "Host unreachable"),
        ([sized(b"")], "does not speak SOCKS5"),
    ],
)
async def test_a_socks_proxy_that_refuses_says_why(ask, answers, cause):
    async with saying(*answers) as (address, _, _):
        with pytest.raises(ModelError, match=f"through the proxy {address}: .*{cause}"):
            await ask(
                "chat", base_url="http://model.test", env={"ALL_PROXY": f"socks5://{address}"}
            )
