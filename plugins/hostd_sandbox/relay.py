"""Moves messages and bytes between a command's connection to the proxy and a server."""

from contextlib import suppress

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.tls import TLSStream

from runtime_bridge import Forwarding, HostError

from .download import Download
from .messages import BROKEN, Headers, HttpStream, ProxyError, RequestHead, unreachable
from .scrubbing import FrameScrubber, Scrubber


async def forward(
    request: RequestHead,
    proxy_headers: Headers | None,
    client: HttpStream,
    server: HttpStream,
    allowed: Forwarding,
) -> None:
    """Relay one request and its response. Both stream at once, as the server may answer early."""

    failure: Exception | None = None
    uploaded = anyio.Event()

    async def upload() -> None:
        nonlocal failure
        is_retry = client.state.their_state is not h11.SEND_BODY and request.shares_connection
        try:
            if is_retry:
                await server.send(h11.EndOfMessage())
            else:
                await client.copy_body_to(server, allowed.check_body)
            uploaded.set()
            if request.wants_websocket or client.unparsed or await client.read():
                return  # the client's next request, which waits its turn
        except HostError as error:
            failure = ProxyError.refusal(error)
            tasks.cancel_scope.cancel()
            return
        except BROKEN:
            uploaded.set()
        await _end_sending(server, tasks.cancel_scope)

    with suppress(*BROKEN):  # reading the response fails too, and reports it
        await server.send(request.outgoing(proxy_headers))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        try:
            status = await Download(server, client, allowed.replacements).run()
            if 200 <= status < 300:  # a server may accept a request before it has read the body
                await uploaded.wait()
        except Exception as error:  # raised below, outside the task group
            failure = error
        tasks.cancel_scope.cancel()
    if failure and not isinstance(failure, (*BROKEN, ProxyError)):
        raise failure
    # Once the response has begun, the client learns of a failure from its early end.
    if failure and client.state.our_state is h11.SEND_RESPONSE:
        raise failure if isinstance(failure, ProxyError) else unreachable(request, failure)
    if client.state.our_state is h11.SWITCHED_PROTOCOL:
        await splice(client, server, FrameScrubber(allowed.replacements))


async def splice(client: HttpStream, server: HttpStream, scrub: Scrubber | None = None) -> None:
    """Copy bytes in both directions until the server closes its end."""

    async def upload() -> None:
        await _copy(client, server, Scrubber({}))
        await _end_sending(server, tasks.cancel_scope)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        await _copy(server, client, scrub or Scrubber({}))
        await _end_sending(client, tasks.cancel_scope)
        tasks.cancel_scope.cancel()


async def _copy(source: HttpStream, sink: HttpStream, scrub: Scrubber) -> None:
    with suppress(*BROKEN):
        if data := scrub.feed(source.unparsed):
            await sink.stream.send(data)
        async for chunk in source.stream:
            if data := scrub.feed(chunk):
                await sink.stream.send(data)
        if data := scrub.finish():
            await sink.stream.send(data)


async def _end_sending(peer: HttpStream, exchange: anyio.CancelScope) -> None:
    """Tell a peer that no more comes. TLS cannot say that without ending the whole exchange."""
    if isinstance(peer.stream, TLSStream):
        exchange.cancel()
        return
    await send_eof(peer.stream)


async def send_eof(stream: ByteStream) -> None:
    """Close the sending half of a connection, unless the peer has gone."""
    with suppress(*BROKEN, RuntimeError):  # uvloop's error for a socket that was reset
        await stream.send_eof()
