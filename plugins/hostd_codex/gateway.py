"""Answers Codex's model requests with hostd's providers, over a private loopback route.

Codex therefore holds no key, works with every wire format, and gets the Host's retries, proxies and
masking. Deltas go straight to the turn. Codex gets only complete replies, so it never sees a retry.
"""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from runtime_bridge import (
    HostError,
    Message,
    ModelRequest,
    ModelRoute,
    Models,
    Policy,
    SurfaceItem,
    Text,
    ToolCall,
    ToolResult,
    ToolSpec,
    Turn,
)

from .actions import EXEC, SHELL, WAIT, CodexActions
from .configuration import PROVIDER
from .items import from_items, to_items, to_reply
from .prompts import prompt
from .server import MAX_MESSAGE, AppServer, Incoming, Json, ServerCommand, ServerFailed, encode
from .settings import HOW_TO_GET

MODEL_REQUEST = "model/request"

_RELAY = ToolSpec("hostd_tool", "Stands for each of hostd's tools.", {"type": "object"})
"""Codex's one dynamic tool. So tools may come and go within a turn, under any name and schema."""

_SMALL_WINDOW = 16_384
_PLAIN_TOOLS_MODEL = "gpt-5.5"
"""Codex picks its prompt and tools by model name. This one gets plain function calls."""


class ModelEndpoint:
    """The route for one server's model requests. It accepts only the running thread's token."""

    def __init__(self, server: AppServer) -> None:
        self.token: str | None = None
        self._server = server

    async def open(self, launch: ServerCommand) -> ServerCommand:
        """Add the route, and return a command for a server that can reach nothing else."""
        path, bridge = f"/codex/{self._server.name}", self._server.bridge
        bridge.add_route(path, self, private=True)
        host = (await bridge.call("http.url"))["url"]
        provider = (
            f'model_providers.{PROVIDER}={{name="hostd",base_url="{host}{path}",'
            "request_max_retries=0,stream_max_retries=0}"
        )
        # The Host is not a proxy, so any other request that Codex makes fails there.
        dead_end = {"HTTPS_PROXY": host, "NO_PROXY": urlsplit(host).hostname or ""}
        return ServerCommand((*launch.argv, "-c", provider), {**launch.env, **dead_end})

    async def __call__(
        self,
        scope: Json,
        receive: Callable[[], Awaitable[Json]],
        send: Callable[[Json], Awaitable[None]],
    ) -> None:
        try:
            status, body = await self._answer(scope, receive)
        except Exception as error:
            self._server.fail_from_bug(error)
            status, body = 500, b"hostd failed."
        headers = [(b"content-type", b"text/event-stream" if status == 200 else b"text/plain")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(
        self, scope: Json, receive: Callable[[], Awaitable[Json]]
    ) -> tuple[int, bytes]:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if not self.token or not secrets.compare_digest(given, f"Bearer {self.token}".encode()):
            return 401, b"This route serves only a running turn."
        if not scope["path"].endswith("/responses"):
            return 404, b"This route serves only /responses."
        body, more = bytearray(), True
        while more:
            piece = await receive()
            if piece["type"] == "http.disconnect":
                return 400, b"The request was cut short."
            body += piece.get("body", b"")
            more = piece.get("more_body", False)
            if len(body) > MAX_MESSAGE:
                return 413, b"The conversation is larger than %d MiB." % (MAX_MESSAGE >> 20)
        answers: asyncio.Queue[Json] = asyncio.Queue()
        self._server.inbox.put_nowait(Incoming(MODEL_REQUEST, json.loads(body), answers.put))
        events = (await answers.get())["result"]["events"]
        return 200, b"".join(b"data: %s\n\n" % encode(event) for event in events)


class Gateway:
    """A thread's model backend when one of hostd's providers answers."""

    def __init__(
        self, turn: Turn, actions: CodexActions, route: ModelRoute, models: Models, policy: Policy
    ) -> None:
        self._turn = turn
        self._actions = actions
        self._route = route
        self._models = models
        self._policy = policy
        self._small = (route.context_window or _SMALL_WINDOW + 1) <= _SMALL_WINDOW
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, ToolResult] = {}

    def thread_params(self, endpoint: ModelEndpoint) -> Json:
        endpoint.token = secrets.token_urlsafe(32)
        config: Json = {
            f"model_providers.{PROVIDER}.experimental_bearer_token": endpoint.token,
            "features.shell_tool": any(tool.name == SHELL for tool in self._turn.tools()),
        }
        params = {
            "model": _PLAIN_TOOLS_MODEL,
            "config": config,
            "developerInstructions": f"{self._turn.instructions}\n\n{prompt('escalation')}",
            "dynamicTools": [dynamic_tool(_RELAY)],
        }
        if self._small:
            config["tool_output_token_limit"] = 500
            params["baseInstructions"] = prompt("compact")
            params["developerInstructions"] = self._turn.instructions
        return params

    def history(self) -> Iterator[Json]:
        return to_items(self._turn.surface, sealed=True)

    async def answer(self, method: str, params: Json) -> Json | None:
        if method != MODEL_REQUEST:
            return None
        # `dynamicTools` is experimental, and Codex skips a field that it does not know.
        if not any(tool.get("name") == _RELAY.name for tool in params.get("tools", [])):
            raise ServerFailed(f"This Codex does not take hostd's tools. {HOW_TO_GET}")
        instructions, surface = from_items(params["input"])
        # For hostd's own tools, use the result from the surface and not Codex's copy.
        self._results |= {i.call_id: i for i in self._turn.surface if isinstance(i, ToolResult)}
        request = ModelRequest(
            self._route,
            "\n\n".join(filter(None, (params.get("instructions"), instructions))),
            [self._as_told(item) for item in surface],
            tools=list(self._offered(params.get("tools", []))),
            cache_key=self._turn.session_id,
            output_schema=self._turn.output_schema,
        )
        response = await self._models.complete(request, self._turn.emit)
        self._log(response.message)
        self._turn.emit(response.usage)
        if response.truncated and not response.message.calls:
            raise HostError(
                "The model reached its output limit. Ask it to continue, or raise the limit.",
                kind="truncated_reply",
            )
        calls = tuple(map(self._for_codex, response.message.calls))
        events: list[Json] = [
            {"type": "response.output_item.done", "item": item}
            for item in to_reply(replace(response.message, calls=calls))
        ]
        done = {"type": "response.completed", "response": {"id": f"resp_{secrets.token_hex(8)}"}}
        return {"events": [*events, done]}

    def _log(self, message: Message) -> None:
        """Log a reply without its calls. Each call is added to the surface when it runs."""
        if message.calls:
            message = replace(message, calls=(), provider_data=None)
        if message.text or message.reasoning:
            self._turn.emit(message)

    def _for_codex(self, call: ToolCall) -> ToolCall:
        self._calls[call.call_id] = call
        return call if self._actions.expect(call) else ToolCall(call.call_id, _RELAY.name, "{}")

    def _as_told(self, item: SurfaceItem) -> SurfaceItem:
        """Restore the model's original calls, mask results, and add the reason to denials."""
        if not isinstance(item, ToolResult):
            return replace(item, calls=tuple(self._calls.get(c.call_id, c) for c in item.calls))
        if item.call_id not in self._results:
            self._actions.note_result(item)
            if reason := self._actions.denials.get(item.call_id):
                item = ToolResult(item.call_id, "denied", (Text(reason),))
            mask, session_id = self._policy.mask, self._turn.session_id
            parts = (
                Text(mask(p.text, session_id)) if isinstance(p, Text) else p for p in item.parts
            )
            item = self._results[item.call_id] = replace(item, parts=tuple(parts))
        return self._results[item.call_id]

    def _offered(self, codex_tools: list[Json]) -> Iterator[ToolSpec]:
        """Yield the tools to offer: Codex's shell replaces hostd's, which stays callable."""
        for tool in codex_tools:
            name = tool.get("name")
            if name == EXEC and self._small:
                only_cmd = {"cmd": tool["parameters"]["properties"]["cmd"]}
                schema = tool["parameters"] | {"properties": only_cmd}
                yield ToolSpec(name, "Run a command and return its output.", schema)
            elif name in (EXEC, WAIT) and not self._small:
                yield ToolSpec(name, tool["description"], tool["parameters"])
        for own in self._turn.tools():
            if own.name != SHELL and not self._small:
                yield own


def dynamic_tool(tool: ToolSpec) -> Json:
    """Describe one of hostd's tools as a Codex dynamic tool."""
    return {
        "type": "function",
        "name": tool.alias,
        "description": tool.description,
        "inputSchema": tool.input_schema,
    }
