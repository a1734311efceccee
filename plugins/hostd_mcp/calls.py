"""Performs one offer: a server's own tool, or one that reads its resources or prompts."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from mcp import Client
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

from runtime_bridge import InvalidArguments, ToolOutput

from .catalog import Offer
from .results import output_of, to_json


async def perform(
    client: Client, offer: Offer, arguments: Mapping[str, Any], report: Callable[[str], None]
) -> ToolOutput:
    """Call an offer on its server. Progress messages go to `report`."""

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        share = f"{progress:g}/{total:g}" if total else f"{progress:g}"
        report(f"{share} {message or ''}".rstrip() + "\n")

    cursor = str(arguments["cursor"]) if arguments.get("cursor") else None
    match offer.kind:
        case "tool":
            result = await client.call_tool(offer.name, dict(arguments), None, on_progress)
            blocks = [as_json(block) for block in result.content]
            return output_of(blocks, result.structured_content, failed=result.is_error)
        case "list_resources":
            listing = as_json(await client.list_resources(cursor=cursor))
            if cursor is None:
                with suppress(MCPError):  # many servers have resources, but not this method
                    templates = as_json(await client.list_resource_templates())
                    listing["resourceTemplates"] = templates["resourceTemplates"]
            return _page(listing, "resources", "resourceTemplates")
        case "list_prompts":
            return _page(as_json(await client.list_prompts(cursor=cursor)), "prompts")
        case "read_resource":
            read = await client.read_resource(_required(arguments, "uri"))
            return output_of([{"type": "resource", "resource": as_json(c)} for c in read.contents])
        case "get_prompt":
            values = {
                key: str(value) for key, value in dict(arguments.get("arguments") or {}).items()
            }
            prompt = await client.get_prompt(_required(arguments, "name"), values)
            return output_of([as_json(message.content) for message in prompt.messages])


def as_json(model: BaseModel) -> dict[str, Any]:
    """Return a message as the JSON that it was sent as."""
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _page(listing: dict[str, Any], *keys: str) -> ToolOutput:
    kept = {key: listing[key] for key in (*keys, "nextCursor") if key in listing}
    return ToolOutput(to_json(kept))


def _required(arguments: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := arguments.get(key), str):
        raise InvalidArguments(f"The argument `{key}` must be a string.")
    return value
