"""Moves messages and bytes between a command's connection to the proxy and a server."""

import zlib
from collections.abc import Mapping
from contextlib import suppress

import anyio
import h11
from anyio.streams.tls import TLSStream

from .messages import BROKEN, Headers, HttpStream, Request, forwarded_response, unreachable
from .scrubbing import Decoder, Scrubber


async def forward(
    request: Request,
    proxy_headers: Headers | None,
    client: HttpStream,
    server: HttpStream,
    replacements: Mapping[bytes, bytes],
) -> None:
    """Relay one request and its response. Both stream at once, as the server may answer early."""

    async def upload() -> None:
        with suppress(*BROKEN):
            if (
                client.state.their_state is not h11.SEND_BODY and request.shares_connection
            ):  # a retry
                await server.send(h11.EndOfMessage())
            else:
                await client.copy_body_to(server)
            if request.wants_websocket or client.unparsed or await client.read():
                return  # the client's next request, which waits its turn
        await _end_sending(server, tasks.cancel_scope)

    with suppress(*BROKEN):  # reading the response fails too, and reports it
        await server.send(request.outgoing(proxy_headers))
    failure, scrub = None, Scrubber(replacements)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(upload)
        try:
            await _download(server, client, scrub, decode=bool(replacements))
        except Exception as error:  # raised below, outside the task group
            failure = error
        tasks.cancel_scope.cancel()
    if failure and not isinstance(failure, (*BROKEN, zlib.error)):
        raise failure
    if failure and client.state.our_state is h11.SEND_RESPONSE:
        raise unreachable(request, failure)
    if client.state.our_state is h11.SWITCHED_PROTOCOL:
        await splice(client, server, scrub)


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


async def _download(
    server: HttpStream, client: HttpStream, scrub: Scrubber, *, decode: bool
) -> None:
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        await client.send(forwarded_response(head, scrub))
        if head.status_code == 101:
            return
    assert isinstance(head, h11.Response)  # h11 raises for anything else
    decoder = Decoder.needed_for(list(head.headers)) if decode else None
    await client.send(forwarded_response(head, scrub, decoded=decoder is not None))
    while isinstance(event := await server.receive(), h11.Data):
        for piece in decoder.feed(event.data) if decoder else [event.data]:
            await client.send_data(scrub.feed(piece))
    assert isinstance(event, h11.EndOfMessage)
    await client.send_data(scrub.finish())
    await client.send(h11.EndOfMessage(headers=scrub.headers(event.headers.raw_items())))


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
    with suppress(*BROKEN):
        await peer.stream.send_eof()
