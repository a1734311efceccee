"""Anthropic's Messages API."""

import json
from collections.abc import Sequence, Set
from urllib.parse import urlsplit

from runtime_bridge import ModelRequest, ModelRoute, Part, Text, ToolCall, Usage

from .failures import RequestFailure, content_filter_failure
from .history import AssistantMessage, Item, UserMessage, schema_of
from .parser import AnswerPart, Kind, ResponseParser, token_count
from .structured import NO_SCHEMA, closed_schema
from .wire import (
    CACHED,
    NEAREST_EFFORT,
    NO_CACHE,
    NO_REPLAY,
    Json,
    WireFormat,
    Workaround,
    bearer,
    effort_of,
    non_empty,
)

LOW_LIMIT = Workaround("a lower output limit", r"max_tokens")
BUDGET = Workaround("a thinking budget", r"adaptive|output_config|effort|\bdisplay\b")
# Thinking is bound to all that came before it, which compaction or new instructions change.
DROP_STALE = Workaround("stale thinking dropped", r"block_binding")
# A call that another model made has no signed thinking to go before it.
NO_THINKING = Workaround(
    "no thinking", r"expected .thinking|thinking.*(must be pas|support)", False
)

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_HIGH_BUDGET = 16_384
_OFF: Json = {"type": "disabled"}
_KINDS: dict[str, Kind] = {
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "text": "text",
    "tool_use": "call",
}


def path(base: str) -> str:
    """Return the endpoint's path. The base URL may end in `/v1` or not."""
    return f"{base.removesuffix('/messages').removesuffix('/v1')}/v1/messages"


def headers(route: ModelRoute, applied: Set[Workaround]) -> dict[str, str]:
    """Return the headers for the API version, the key and any beta feature."""
    key = non_empty(**{"x-api-key": (route.api_key or "").strip()})
    # Some gateways look only for a bearer token.
    token = {} if urlsplit(route.base_url).hostname == "api.anthropic.com" else bearer(route)
    beta = {"anthropic-beta": _BINDING_BETA} if _drops_stale(applied) else {}
    return {"anthropic-version": "2023-06-01", **beta, **key, **token}


def body(request: ModelRequest, history: Sequence[Item], applied: Set[Workaround]) -> Json:
    """Build the request body."""
    route = request.route
    most = 8192 if LOW_LIMIT in applied else route.info.max_output_tokens or 32_000
    limit = route.max_output_tokens or min(most, (route.context_window or 200_000) // 5)
    system = [_part(Text(request.instructions))] if request.instructions.strip() else []
    tools = [
        non_empty(name=tool.alias, description=tool.description, input_schema=schema_of(tool))
        for tool in request.tools
    ]
    if NO_CACHE not in applied and (shared := system or tools):
        shared[-1]["cache_control"] = CACHED
    thinking = _thinking(effort_of(route, applied), limit, applied)
    if _drops_stale(applied) and (mode := thinking.get("thinking", {"type": "adaptive"})) != _OFF:
        thinking["thinking"] = mode | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    output_config = thinking.pop("output_config", {})
    if schema := closed_schema(request, applied):
        output_config["format"] = {"type": "json_schema", "schema": schema}
    return {
        "model": route.model,
        "stream": True,
        "max_tokens": limit,
        **non_empty(system=system, tools=tools, output_config=output_config),
        **thinking,
        "messages": _messages(history, applied),
    }


def _drops_stale(applied: Set[Workaround]) -> bool:
    """Whether to let Anthropic drop stale thinking. With NO_REPLAY none is sent anyway."""
    return DROP_STALE in applied and NO_REPLAY not in applied


def _thinking(effort: str | None, limit: int, applied: Set[Workaround]) -> Json:
    if not effort or NO_THINKING in applied:
        return {}
    if effort == "none":  # Newer models think unless they are told not to.
        return {"thinking": _OFF}
    if BUDGET not in applied:
        return {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": "low" if effort == "minimal" else effort},
        }
    budget = min(_BUDGETS.get(effort, _HIGH_BUDGET), limit * 3 // 4)
    enough = budget >= _BUDGETS["minimal"]
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if enough else {}


def _messages(items: Sequence[Item], applied: Set[Workaround]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        role = "assistant" if isinstance(item, AssistantMessage) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _content(item)
    if NO_CACHE not in applied:  # One mark reads the cache, and the other extends it.
        for message in [message for message in messages if message["role"] == "user"][-2:]:
            message["content"][-1]["cache_control"] = CACHED
    return messages


def _content(item: Item) -> list[Json]:
    if isinstance(item, AssistantMessage):
        return [_block(value) if value else dict(replay) for value, replay in item.blocks]
    parts = list(map(_part, item.parts))
    if isinstance(item, UserMessage):
        return parts
    result = {"type": "tool_result", "tool_use_id": item.call_id, "content": parts}
    # The content of an error must be all text.
    failed = item.status != "completed" and all(part["type"] == "text" for part in parts)
    return [result | non_empty(is_error=failed)]


def _block(value: Text | ToolCall) -> Json:
    if isinstance(value, Text):
        return _part(value)
    arguments = json.loads(value.arguments)
    return {"type": "tool_use", "id": value.call_id, "name": value.name, "input": arguments}


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    return {"type": "image", "source": source}


class MessagesParser(ResponseParser):
    """Parses a Messages stream."""

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._latest: dict[int | None, AnswerPart | None] = {}
        self._starts: list[tuple[AnswerPart, Json]] = []
        self._counts: Json = {}

    def on_event(self, event: Json) -> None:
        """Apply one event."""
        match event.get("type"):
            case "content_block_delta":
                if block := self._latest[event.get("index")]:
                    self._on_delta(block, event["delta"])
            case "content_block_start":
                self._latest[event.get("index")] = self._start(event["content_block"])
            case "message_start":
                self._count((event.get("message") or {}).get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop(event.get("delta") or {})
            case "message_stop":
                self.complete = True
            case "message":  # The server did not stream.
                for content in event["content"]:
                    self._start(content)
                self._count(event.get("usage"))
                self._stop(event)

    def finalize(self) -> None:
        """Fill in arguments that were not streamed, and record the thinking to send back later."""
        signs = any(block.replay for block in self.blocks)
        for block, start in self._starts:
            if block.kind == "call" and not block.pieces:
                block.add_arguments(start.get("input") or "")
            elif start["type"] == "redacted_thinking":
                block.replay = {"type": "redacted_thinking", "data": start.get("data")}
            elif block.kind == "reasoning" and (block.replay or (block.pieces and not signs)):
                # A server that signs nothing still needs its thinking sent back.
                signature = block.replay.get("signature", "")
                block.replay = {"type": "thinking", "thinking": block.text, "signature": signature}

    def _start(self, content: Json) -> AnswerPart | None:
        if not (kind := _KINDS.get(content["type"])):
            return None
        block = self.open(kind)
        block.call_id, block.name = str(content.get("id") or ""), str(content.get("name") or "")
        self._starts.append((block, content))
        self._on_delta(block, content)
        return block

    def _on_delta(self, block: AnswerPart, delta: Json) -> None:
        if block.kind == "call":
            block.add_arguments(delta.get("partial_json"))
            return
        self.write(block, delta.get("text") or delta.get("thinking"))
        if block.kind == "reasoning" and delta.get("signature"):
            block.replay["signature"] = delta["signature"]

    def _count(self, usage: Json | None) -> None:
        self._counts |= non_empty(**usage or {})
        counts = self._counts
        cached = token_count(counts, "cache_read_input_tokens")
        written = token_count(counts, "cache_creation_input_tokens")
        self.usage = Usage(
            input_tokens=token_count(counts, "input_tokens") + written + cached,
            output_tokens=token_count(counts, "output_tokens"),
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=token_count(counts, "output_tokens_details", "thinking_tokens"),
        )

    def _stop(self, fields: Json) -> None:
        reason = fields.get("stop_reason")
        if reason == "refusal":
            raise content_filter_failure(
                str((fields.get("stop_details") or {}).get("explanation") or "")
            )
        if reason == "schema_enforcement_failed":  # Its calls must not run.
            raise RequestFailure("overload", "gave up on the answer", detail=reason)
        if reason:
            self.truncated = reason in ("max_tokens", "model_context_window_exceeded")
            self.complete = True


WIRE = WireFormat(
    name="anthropic",
    path=path,
    headers=headers,
    body=body,
    workarounds=(
        NO_SCHEMA,
        NO_CACHE,
        DROP_STALE,
        *NEAREST_EFFORT,
        BUDGET,
        LOW_LIMIT,
        NO_THINKING,
        NO_REPLAY,
    ),
    models_query="limit=1000",
    parser=MessagesParser,
)
