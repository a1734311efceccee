"""A response reaches the client byte for byte, unless it holds a secret."""

import gzip
import random
import socket
import zlib
from contextlib import asynccontextmanager, suppress

import anyio
import h11
import pytest
from anyio.abc import UNIXSocketStream
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode

from hostd_sandbox import relay
from hostd_sandbox.compressed import CompressedBody, Decoder, accepting_what_is_searched
from hostd_sandbox.download import MAX_HELD
from hostd_sandbox.messages import BROKEN, HttpStream, ProxyError, RequestHead
from hostd_sandbox.scrubbing import FrameScrubber, Scrubber
from runtime_bridge import Forwarding

SECRET, STAND_IN = b"the-real-token", b"its-stand-in-1"
NOISE = random.Random(0).randbytes(MAX_HELD + 200_000)
FILE = gzip.compress(b"some text, and the-real")


async def connected():
    ends = [await UNIXSocketStream.from_socket(each) for each in socket.socketpair()]
    return HttpStream(ends[0], h11.CLIENT), HttpStream(ends[1], h11.SERVER)


@asynccontextmanager
async def exchange(method="GET"):
    """Yield the client's end of the proxy and the server's, after the request."""
    (client, near), (far, server) = await connected(), await connected()

    async def proxy():
        await near.receive()
        request, allowed = RequestHead(method, "a.test", 80, "/", []), {SECRET: STAND_IN}
        async with near.stream, far.stream:
            try:
                await relay.forward(
                    request, None, near, far, Forwarding("/", [], replacements=allowed)
                )
            except ProxyError as error:
                await near.stream.send(error.response())

    async with client.stream, server.stream, anyio.create_task_group() as tasks:
        tasks.start_soon(proxy)
        await client.send(h11.Request(method=method, target="/", headers=[("Host", "a.test")]))
        await client.send(h11.EndOfMessage())
        await server.receive()
        await server.receive()
        yield client, server, tasks


async def fetch(body, coding, *headers, status=200, method="GET"):
    """Return the head and the body that arrive, and whether that is whole."""

    async def answer():
        fields = [("Content-Encoding", coding), ("Content-Length", str(len(body))), *headers]
        with suppress(*BROKEN):
            await server.send(h11.Response(status_code=status, headers=fields))
            await server.send_data(body * (method != "HEAD"))

    async with exchange(method) as (client, server, tasks):
        tasks.start_soon(answer)
        head, arrived = await client.receive(), b""
        with suppress(h11.RemoteProtocolError):
            while isinstance(event := await client.receive(), h11.Data):
                arrived += event.data
    return head, arrived, client.state.their_state is not h11.ERROR


@pytest.mark.parametrize(
    ("body", "coding"),
    [
        (FILE, "gzip"),
        (FILE + bytes(512) + FILE + b"a signature", "x-gzip"),
        (gzip.compress(NOISE, 1), "gzip"),
        (zlib.compress(b"text"), "deflate"),
        (zlib.compress(b"text", wbits=-15), "deflate"),
        (b"not compressed at all", "gzip"),
        (b"text", "UTF-8"),
    ],
    ids=["gzip", "members", "large", "deflate", "bare deflate", "mislabelled", "a charset"],
)
async def test_a_body_without_a_secret_arrives_as_it_was_sent(body, coding):
    head, arrived, whole = await fetch(body, coding)
    assert (whole, arrived == body) == (True, True)
    headers = {b"content-encoding": coding.encode(), b"content-length": b"%d" % len(body)}
    assert headers.items() <= dict(head.headers).items()


@pytest.mark.parametrize(
    ("body", "coding"),
    [
        (gzip.compress(SECRET), "gzip"),
        (FILE + bytes(9) + gzip.compress(b"-token"), "gzip"),
        (zlib.compress(SECRET, wbits=-15), "deflate"),
        (SECRET, "gzip"),
    ],
    ids=["gzip", "members", "bare deflate", "mislabelled"],
)
async def test_a_body_with_a_secret_arrives_decoded_and_scrubbed(body, coding):
    head, arrived, whole = await fetch(body, coding)
    assert (whole, arrived.endswith(STAND_IN)) == (True, True)
    assert b"content-encoding" not in dict(head.headers)


async def test_a_body_with_a_late_secret_ends_before_it():
    _, arrived, whole = await fetch(gzip.compress(NOISE + SECRET, 1), "gzip")
    assert not whole
    assert NOISE.startswith(zlib.decompressobj(31).decompress(arrived))


async def test_a_body_that_cannot_be_searched_is_refused():
    answers = [
        await fetch(b"abc", "br"),
        await fetch(gzip.compress(FILE), "gzip, gzip"),
        await fetch(FILE[:10] + b"\xff" * 9, "gzip"),
        await fetch(FILE[5:], "gzip", ("Content-Range", "bytes 5-42/43"), status=206),
        await fetch(b"abc", "br", method="HEAD"),
    ]
    assert [head.status_code for head, _, _ in answers] == [502, 502, 502, 502, 200]


async def test_a_range_of_a_compressed_file_is_never_decoded():
    async def first_part(body):
        span = f"bytes 0-{len(body) - 1}/1000"
        return await fetch(body, "gzip", ("Content-Range", span), status=206)

    head, arrived, _ = await first_part(FILE)
    assert (head.status_code, arrived) == (206, FILE)
    head, _, _ = await first_part(gzip.compress(SECRET))
    assert head.status_code == 502


async def test_a_compressed_stream_arrives_event_by_event():
    packer = zlib.compressobj(wbits=31)
    async with exchange() as (client, server, tasks):
        await server.send(h11.Response(status_code=200, headers=[("Content-Encoding", "gzip")]))
        await client.receive()
        for event in (b"data: 1\n\n", b"data: 2\n\n"):
            await server.send_data(sent := packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH))
            assert (await client.receive()).data == sent
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    ("accepted", "asked"),
    [(b"br, gzip;q=0.5", b"gzip"), (b"gzip; q=0.0, br", b"identity"), (b"br", b"identity")],
)
def test_the_server_is_asked_only_for_what_the_client_accepts(accepted, asked):
    assert accepting_what_is_searched([(b"accept-encoding", accepted)])[0][1] == asked


@given(st.lists(st.sampled_from([b"abab", b"aba", b"c", b"ababc", b"\n"])), st.integers(1, 9))
def test_no_part_of_a_secret_passes_wherever_a_stream_is_cut(pieces, size):
    data, replacements = b"".join(pieces), {b"ababc": b"*****"}
    packed = gzip.compress(data[:7]) + gzip.compress(data[7:])
    chunks = [packed[at : at + size] for at in range(0, len(packed), size)]
    scrub, decoder = Scrubber(replacements), Decoder(b"gzip")
    passed = b"".join(scrub.feed(piece) for chunk in chunks for piece in decoder.feed(chunk))
    assert not data.endswith(b"\n") or len(passed) == len(data)
    assert passed + scrub.finish() == data.replace(b"ababc", b"*****")
    body, taken = CompressedBody(b"gzip", replacements), b""
    for chunk in chunks:
        list(body.search(chunk))
        taken += body.take()
    body.finish()
    taken += body.take()
    if b"ababc" in data:
        assert len(b"".join(Decoder(b"gzip").feed(taken))) <= data.index(b"ababc")
    else:
        assert taken == packed


@pytest.mark.parametrize("step", [3, 7, 100_000])
def test_a_websockets_frame_passes_whole_even_if_it_ends_as_a_secret_begins(step):
    scrub = FrameScrubber({SECRET: STAND_IN})
    for padding in (0, 200, 66_000, 0):
        payload = SECRET + b"." * padding + SECRET[:3]
        frame = Frame(Opcode.BINARY, payload).serialize(mask=False)
        chunks = [frame[at : at + step] for at in range(0, len(frame), step)]
        assert b"".join(map(scrub.feed, chunks)) == frame.replace(SECRET, STAND_IN)
