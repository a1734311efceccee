"""Anthropic's Messages API."""

import json
from collections.abc import Sequence, Set
from urllib.parse import urlsplit

from runtime_bridge import ModelRequest, ModelRoute, Part, Text, ToolCall, Usage

from .assembly import Assembly, Block, Kind, count
from .failures import Failure, filtered
from .history import Answer, Item, Question, schema_of
from .wire import CACHED, NO_CACHE, NO_IMAGES, NO_REPLAY, Concession, Json, Wire, bearer, present

LOW_LIMIT = Concession("a lower output limit", r"max_tokens")
BUDGET = Concession("a thinking budget", r"adaptive|output_config|effort|\bdisplay\b")
# Thinking is bound to all that came before it, which compaction or new instructions change.
DROP_STALE = Concession("stale thinking dropped", r"block_binding")
# A call that another model made has no signed thinking to go before it.
NO_THINKING = Concession(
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
    """Anthropic's own base URL has no `/v1`, and most others have."""
    return f"{base.removesuffix('/messages').removesuffix('/v1')}/v1/messages"


def headers(route: ModelRoute, made: Set[Concession]) -> dict[str, str]:
    key = present(**{"x-api-key": (route.api_key or "").strip()})
    # Some gateways look only for a bearer token.
    token = {} if urlsplit(route.base_url).hostname == "api.anthropic.com" else bearer(route)
    beta = {"anthropic-beta": _BINDING_BETA} if _drops_stale(made) else {}
    return {"anthropic-version": "2023-06-01", **beta, **key, **token}


def opening(request: ModelRequest, made: Set[Concession]) -> Json:
    route = request.route
    limit = route.max_output_tokens or min(
        8192 if LOW_LIMIT in made else 32_000, (route.context_window or 200_000) // 4
    )
    system = [_part(Text(request.instructions))] if request.instructions.strip() else []
    tools = [
        present(name=tool.alias, description=tool.description, input_schema=schema_of(tool))
        for tool in request.tools
    ]
    if NO_CACHE not in made and (shared := system or tools):
        shared[-1]["cache_control"] = CACHED
    thinking = _thinking(route.reasoning_effort, limit, made)
    if _drops_stale(made) and (mode := thinking.get("thinking", {"type": "adaptive"})) != _OFF:
        thinking["thinking"] = mode | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    return {
        "model": route.model,
        "stream": True,
        "max_tokens": limit,
        **present(system=system, tools=tools),
        **thinking,
        "messages": [],
    }


def mark(latest: list[Json], made: Set[Concession]) -> None:
    """One mark to read what the last request cached, and one to cache for the next."""
    if NO_CACHE not in made:
        for message in [message for message in latest if message["role"] == "user"][-2:]:
            message["content"][-1]["cache_control"] = CACHED


def _drops_stale(made: Set[Concession]) -> bool:
    """A gateway may pass the complaint on and refuse its remedy, and then no thinking goes back."""
    return DROP_STALE in made and NO_REPLAY not in made


def _thinking(effort: str | None, limit: int, made: Set[Concession]) -> Json:
    if not effort or NO_THINKING in made:
        return {}
    if effort == "none":  # Newer models think unless they are told not to.
        return {"thinking": _OFF}
    if BUDGET not in made:
        return {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": "low" if effort == "minimal" else effort},
        }
    budget = min(_BUDGETS.get(effort, _HIGH_BUDGET), limit * 3 // 4)
    enough = budget >= _BUDGETS["minimal"]
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if enough else {}


def _messages(items: Sequence[Item], made: Set[Concession]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        role = "assistant" if isinstance(item, Answer) else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _content(item)
    return messages


def _content(item: Item) -> list[Json]:
    if isinstance(item, Answer):
        return [_block(value) if value else dict(keep) for value, keep in item.blocks]
    parts = list(map(_part, item.parts))
    if isinstance(item, Question):
        return parts
    result = {"type": "tool_result", "tool_use_id": item.call_id, "content": parts}
    # The content of an error must be all text.
    failed = item.status != "completed" and all(part["type"] == "text" for part in parts)
    return [result | present(is_error=failed)]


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


class MessagesAssembly(Assembly):
    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._latest: dict[int | None, Block | None] = {}
        self._starts: list[tuple[Block, Json]] = []
        self._counts: Json = {}

    def on_event(self, event: Json) -> None:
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

    def settle(self) -> None:
        signs = any(block.keep for block in self.blocks)
        for block, start in self._starts:
            if block.kind == "call" and not block.pieces:
                block.add_arguments(start.get("input") or "")
            elif start["type"] == "redacted_thinking":
                block.keep = {"type": "redacted_thinking", "data": start.get("data")}
            elif block.kind == "reasoning" and (block.keep or (block.pieces and not signs)):
                # A server that signs nothing needs its thinking back all the same.
                signature = block.keep.get("signature", "")
                block.keep = {"type": "thinking", "thinking": block.text, "signature": signature}

    def _start(self, content: Json) -> Block | None:
        if not (kind := _KINDS.get(content["type"])):
            return None
        block = self.open(kind)
        block.call_id, block.name = str(content.get("id") or ""), str(content.get("name") or "")
        self._starts.append((block, content))
        self._on_delta(block, content)
        return block

    def _on_delta(self, block: Block, delta: Json) -> None:
        if block.kind == "call":
            block.add_arguments(delta.get("partial_json"))
            return
        self.write(block, delta.get("text") or delta.get("thinking"))
        if block.kind == "reasoning" and delta.get("signature"):
            block.keep["signature"] = delta["signature"]

    def _count(self, usage: Json | None) -> None:
        self._counts |= present(**usage or {})
        counts = self._counts
        cached = count(counts, "cache_read_input_tokens")
        self.usage = Usage(
            input_tokens=count(counts, "input_tokens")
            + count(counts, "cache_creation_input_tokens")
            + cached,
            output_tokens=count(counts, "output_tokens"),
            cached_tokens=cached,
            reasoning_tokens=count(counts, "output_tokens_details", "thinking_tokens"),
        )

    def _stop(self, fields: Json) -> None:
        reason = fields.get("stop_reason")
        if reason == "refusal":
            raise filtered(str((fields.get("stop_details") or {}).get("explanation") or ""))
        if reason == "schema_enforcement_failed":  # Its calls must not run.
            raise Failure("overload", "gave up on the answer", said=reason)
        if reason:
            self.truncated = reason in ("max_tokens", "model_context_window_exceeded")
            self.complete = True


WIRE = Wire(
    name="anthropic",
    path=path,
    headers=headers,
    opening=opening,
    messages=_messages,
    concessions=(NO_CACHE, DROP_STALE, BUDGET, LOW_LIMIT, NO_THINKING, NO_REPLAY, NO_IMAGES),
    assembly=MessagesAssembly,
    mark=mark,
)
