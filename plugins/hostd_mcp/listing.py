"""Filters a `tools/list` result before the SDK, which rejects the whole list for one bad tool."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread
from anyio.abc import ObjectReceiveStream
from mcp.shared.inbound import find_invalid_x_mcp_header

from .schemas import UnusableTool, repaired

MAX_NAME = 200
MAX_DESCRIPTION = 8_000

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_ANNOTATIONS: dict[str, type] = {"title": str, **dict.fromkeys(_HINTS, bool)}


@dataclass(eq=False)
class IncomingFilter(ObjectReceiveStream[Any]):
    """Wraps the SDK's incoming stream to filter tool lists, and to report when the stream ends."""

    _incoming: ObjectReceiveStream[Any]
    _skipped: dict[str, str]
    _on_end: Callable[[], None]

    async def receive(self) -> Any:
        try:
            item = await self._incoming.receive()
        except anyio.EndOfStream:
            self._on_end()
            raise
        result = getattr(getattr(item, "message", None), "result", None)
        if isinstance(result, dict) and isinstance(result.get("tools"), list):
            result["tools"], skipped = await anyio.to_thread.run_sync(screened, result["tools"])
            self._skipped |= skipped
        return item

    async def aclose(self) -> None:
        await self._incoming.aclose()


def screened(tools: list[Any]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Return the usable tools, reduced to the fields hostd reads, and why others were skipped."""
    usable, skipped = [], {}
    for number, tool in enumerate(tools, 1):
        name = tool.get("name") if isinstance(tool, dict) else None
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
            skipped[f"#{number}"] = f"its name is not 1 to {MAX_NAME} printable characters"
            continue
        try:
            usable.append(_plain(tool))
        except UnusableTool as reason:
            skipped[name] = str(reason)
    return usable, skipped


def _plain(tool: dict[str, Any]) -> dict[str, Any]:
    if _member(tool, "execution", "taskSupport") == "required":
        raise UnusableTool("it runs only as an MCP task, which hostd does not support")
    schema = repaired(tool.get("inputSchema"))
    if fault := find_invalid_x_mcp_header(schema):  # the SDK would drop the tool silently
        raise UnusableTool(fault[:300])
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or tool.get("title") or "")[:MAX_DESCRIPTION],
        "inputSchema": schema,
        "annotations": {
            key: value[:MAX_NAME] if isinstance(value, str) else value
            for key, kind in _ANNOTATIONS.items()
            if isinstance(value := _member(tool, "annotations", key), kind)
        },
    }


def _member(tool: dict[str, Any], table: str, key: str) -> object:
    return tool[table].get(key) if isinstance(tool.get(table), dict) else None
