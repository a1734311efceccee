"""A live client of one server, on any transport and any version of the protocol."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from mcp import Client
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from runtime_bridge import HostError, Process, RuntimeBridge, ToolContext, ToolOutput

from .calls import as_json, perform
from .catalog import PROMPT_OFFERS, RESOURCE_OFFERS, Catalog, Offer
from .elicitation import Elicitations
from .failures import explained, innermost
from .http import HttpTransport
from .launch import Lost, ServerLaunch, SessionExpired
from .listing import IncomingFilter
from .oauth import authorization, brings_credentials
from .results import bounded
from .schemas import has_plain_names
from .stdio import StdioTransport

MAX_TOOLS = 2_000
MAX_PAGES = 200
MAX_INSTRUCTIONS = 4_000

_UNKNOWN = "It may or may not have taken effect (outcome unknown), and is not sent again."
_RELIST_PAUSE = 0.1  # so that a storm of change notices is one listing
_RELISTEN_PAUSE = 5.0
_NOT_STREAMABLE = (400, 404, 405)  # how the specification says to recognise a legacy SSE server


@asynccontextmanager
async def connect(
    bridge: RuntimeBridge, launch: ServerLaunch, process: Process | None
) -> AsyncIterator["McpConnection"]:
    """Connect to a server. Any error, also one inside the block, becomes a `HostError`."""
    connection = McpConnection(bridge, launch, process)
    try:
        async with AsyncExitStack() as stack:
            await connection.open(stack)
            yield connection
    except Exception as error:
        raise explained(error, launch, connection.wire) from None


class McpConnection:
    """An MCP client session with one running server."""

    _client: Client

    def __init__(
        self, bridge: RuntimeBridge, launch: ServerLaunch, process: Process | None
    ) -> None:
        self.wire = (
            StdioTransport(bridge, process, launch.log)
            if process
            else HttpTransport(launch, self._lose)
        )
        self.transport = launch.entry.transport or ("http" if launch.entry.url else "stdio")
        self.protocol = ""
        self._launch = launch
        self._elicitations = Elicitations(launch.name)
        self._skipped: dict[str, str] = {}
        self.lost: HostError | None = None
        self._stale = anyio.Event()

    async def open(self, stack: AsyncExitStack) -> None:
        if isinstance(self.wire, StdioTransport):
            await self._open_stdio(stack, self.wire)
        else:
            await self._open_http(stack, self.wire)
        self.protocol = self._client.protocol_version
        tools = self._client.server_capabilities.tools
        if self.protocol in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(tasks.cancel_scope.cancel)
            tasks.start_soon(self._subscribe)

    async def catalogs(self) -> AsyncIterator[Catalog]:
        """Yield the server's catalog now and after each change. Raise when the connection ends."""
        while self.lost is None:
            self._stale = anyio.Event()
            yield await self._catalog()
            await self._stale.wait()
            await anyio.sleep(0 if self.lost else _RELIST_PAUSE)
        raise self.lost

    async def call(
        self, offer: Offer, arguments: Mapping[str, Any], context: ToolContext
    ) -> ToolOutput:
        launch, seconds = self._launch, self._launch.entry.tool_timeout_sec

        def mask(text: str) -> str:
            return launch.variables.mask(launch.services.policy.mask(text, context.session_id))

        try:
            with (
                anyio.move_on_after(seconds) as timeout,
                self._elicitations.during(context, timeout),
            ):
                output = await perform(
                    self._client, offer, arguments, lambda text: context.progress(mask(text))
                )
                return bounded(output, context, mask)
        except SessionNotFoundError:
            self._lose(Lost("The server ended the session."))
            raise SessionExpired("The server had ended its session, so it ran nothing.") from None
        except Exception as error:
            cause = explained(error, launch, self.wire)
            if isinstance(error, ConnectionClosedError) and isinstance(cause, Lost):
                raise Lost(f"The server {launch.name} disconnected. {cause} {_UNKNOWN}") from None
            raise cause from None
        raise HostError(
            f"The server gave no answer within {seconds:g} s (`tool_timeout_sec`), and was told to"
            f" cancel. {_UNKNOWN}",
            kind="timeout",
        )

    async def _open_stdio(self, stack: AsyncExitStack, wire: StdioTransport) -> None:
        """Try the legacy handshake first: some old servers hang or exit on the new one's probe."""
        try:
            await self._enter(stack, wire.streams(), "legacy")
        except Exception as error:
            refusal = innermost(error)
            if not isinstance(refusal, MCPError) or isinstance(refusal, ConnectionClosedError):
                raise
            await self._enter(stack, wire.streams(), "auto")

    async def _open_http(self, stack: AsyncExitStack, wire: HttpTransport) -> None:
        auth = None if brings_credentials(self._launch) else await authorization(self._launch)
        try:
            mode = "legacy" if self.transport == "sse" else "auto"
            await self._enter(stack, wire.streams(self.transport, auth), mode)
        except Exception as error:
            if self._launch.entry.transport or wire.refusal not in _NOT_STREAMABLE:
                raise
            first = explained(error, self._launch, wire)
            try:
                await self._enter(stack, wire.streams("sse", auth), "legacy")
            except Exception as second:
                cause = explained(second, self._launch, wire)
                raise (first if isinstance(cause, Lost) else cause) from None
            self.transport = "sse"

    async def _enter(self, stack: AsyncExitStack, streams: Any, mode: str) -> None:
        self.lost = None
        self._client = await stack.enter_async_context(
            Client(
                self._tapped(streams),
                mode=mode,
                client_info=types.Implementation(name="hostd", version=version("hostd")),
                list_roots_callback=self._roots if self._launch.workspace else None,
                elicitation_callback=self._elicitations.answer,
                logging_callback=self._on_log,
                message_handler=self._on_message,
                validate_tool_results=False,
                cache=None,
            )
        )

    @asynccontextmanager
    async def _tapped(self, streams: Any) -> AsyncIterator[Any]:
        async with streams as (incoming, outgoing):
            yield (
                IncomingFilter(incoming, self._skipped, lambda: self._lose(Lost(self.wire.cause))),
                outgoing,
            )

    async def _catalog(self) -> Catalog:
        capabilities = self._client.server_capabilities
        self._skipped.clear()
        offers: dict[str, Offer] = {}
        try:
            async for tool in self._tools():
                hints = as_json(tool.annotations) if tool.annotations else {}
                schema, about = tool.input_schema, tool.description or ""
                offer = Offer(tool.name, about, schema, hints, has_plain_names(schema))
                offers.setdefault(tool.name, offer)
        except MCPError as error:  # some servers have tools without declaring the capability
            if capabilities.tools or isinstance(error, ConnectionClosedError):
                raise
        readers = RESOURCE_OFFERS * bool(capabilities.resources)
        for offer in readers + PROMPT_OFFERS * bool(capabilities.prompts):
            offers.setdefault(offer.name, offer)
        instructions = (self._client.instructions or "").strip()[:MAX_INSTRUCTIONS]
        return Catalog(list(offers.values()), dict(self._skipped), instructions)

    async def _tools(self) -> AsyncIterator[types.Tool]:
        """Yield the tools of every page.

        An empty cursor is valid. A server that uses it to mean "no more pages" will start over or
        refuse it, and either ends the listing.
        """
        cursors: list[str | None] = [None]
        count = 0
        while len(cursors) <= MAX_PAGES:
            try:
                page = await self._client.list_tools(cursor=cursors[-1])
            except MCPError as error:
                if cursors[-1] == "" and error.code == types.INVALID_PARAMS:
                    return
                raise
            for tool in page.tools[: MAX_TOOLS - count]:
                yield tool
            if (count := count + len(page.tools)) > MAX_TOOLS:
                break
            if page.next_cursor in cursors:
                return
            cursors.append(page.next_cursor)
        self._skipped["*"] = f"the list goes on past {MAX_TOOLS:,} tools or {MAX_PAGES} pages"

    async def _subscribe(self) -> None:
        """Listen for changes to the tools.

        Since protocol 2026-07-28 a server reports changes only to subscribers, and does not replay
        missed ones.
        """
        while True:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    self._stale.set()
                    async for _ in changes:
                        self._stale.set()
            except (SubscriptionLost, MCPError) as error:
                if isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND:
                    return
            await anyio.sleep(_RELISTEN_PAUSE)

    async def _roots(self, context: object) -> types.ListRootsResult:
        workspace = self._launch.workspace
        assert workspace
        root = types.Root.model_validate({"uri": workspace.as_uri(), "name": workspace.name})
        return types.ListRootsResult(roots=[root])

    async def _on_log(self, params: types.LoggingMessageNotificationParams) -> None:
        self._launch.log.add(params.level, str(params.data))

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    def _lose(self, error: HostError) -> None:
        self.lost = error
        self._stale.set()
