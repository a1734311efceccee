"""OpenAI's Responses API, used without server-side state: the session's log is the only history."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any

from runtime_bridge import Image, ModelRequest, Part, Text, ToolCall, ToolResult, Usage

from .failures import content_filter_failure, failure_from_event
from .history import Item, UserMessage, data_url, schema_of
from .parser import AnswerPart, Kind, ResponseParser, stated_cost, token_count
from .structured import NO_SCHEMA, named_schema
from .wire import (
    NEAREST_EFFORT,
    NO_CACHE_KEY,
    NO_EFFORT,
    NO_REPLAY,
    Json,
    WireFormat,
    Workaround,
    bearer,
    effort_of,
    non_empty,
)

NO_INCLUDE = Workaround("no encrypted reasoning", r"\binclude\b|encrypted content is not supp")
NO_SUMMARY = Workaround("no reasoning summary", r"reasoning.summar|['\"`]reasoning['\"`.](?! item)")
# The specification demands the id, but a server may take it for a reference to a stored item.
NO_IDS = Workaround("no reasoning ids", r"required following item|item with id .{0,200}not found")

_KINDS: dict[str, Kind] = {"reasoning": "reasoning", "message": "text", "function_call": "call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "call",
}


def body(request: ModelRequest, history: Sequence[Item], applied: Set[Workaround]) -> Json:
    """Build the request body."""
    route = request.route
    tools = [
        {
            "type": "function",
            "name": tool.alias,
            **non_empty(description=tool.description),
            "parameters": schema_of(tool),
            "strict": False,  # Strict mode would make every optional parameter required.
        }
        for tool in request.tools
    ]
    schema = named_schema(request, applied)
    return {
        "model": route.model,
        "stream": True,
        "store": False,
        **non_empty(
            instructions=request.instructions,
            tools=tools,
            reasoning=non_empty(
                effort=effort_of(route, applied),
                summary=NO_SUMMARY not in applied and "auto",
            ),
            include=NO_INCLUDE not in applied and ["reasoning.encrypted_content"],
            text=schema and {"format": {"type": "json_schema", **schema}},
            max_output_tokens=route.max_output_tokens,
            prompt_cache_key=NO_CACHE_KEY not in applied and (request.cache_key or "")[-64:],
        ),
        "input": list(_input(history, applied)),
    }


def _input(items: Sequence[Item], applied: Set[Workaround]) -> Iterator[Json]:
    for item in items:
        if isinstance(item, UserMessage):
            yield {"type": "message", "role": "user", "content": list(map(_part, item.parts))}
        elif isinstance(item, ToolResult):
            rich = any(isinstance(part, Image) for part in item.parts)
            output = list(map(_part, item.parts)) if rich else item.text
            yield {"type": "function_call_output", "call_id": item.call_id, "output": output}
        else:
            for value, replay in item.blocks:
                block = {**_block(value), **replay}
                if NO_IDS in applied:
                    block.pop("id", None)
                yield block


def _part(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


def _block(value: Text | ToolCall | None) -> Json:
    match value:
        case Text(text):
            return {"type": "message", "role": "assistant", "content": text}
        case ToolCall(call_id, name, arguments):
            return {
                "type": "function_call",
                "call_id": call_id,
                "name": name,
                "arguments": arguments,
            }
    return {"type": "reasoning"}


@dataclass(slots=True)
class _Unfinished:
    block: AnswerPart
    item_id: str | None
    index: int | None

    def is_at(self, item_id: str | None, index: int | None) -> bool:
        """Servers leave out the id, the index or both, and some gateways vary the id."""
        if item_id and item_id == self.item_id:
            return True
        if index is not None and self.index is not None:
            return index == self.index
        return not (item_id and self.item_id)


class ResponsesParser(ResponseParser):
    """Parses a Responses stream."""

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._unfinished: list[_Unfinished] = []
        self._finished: set[Kind] = set()

    def on_event(self, event: Json) -> None:
        """Apply one event."""
        name, index = event.get("type", ""), event.get("output_index")
        if kind := _DELTAS.get(name):
            block = self._find(kind, event.get("item_id"), index).block
            if kind == "call":
                block.add_arguments(event["delta"])
            else:
                self.write(block, event["delta"])
        elif name == "response.reasoning_summary_part.added" and event.get("summary_index"):
            self.write(self._find("reasoning", event.get("item_id"), index).block, "\n\n")
        elif name == "response.output_item.added":
            if kind := _KINDS.get(event["item"]["type"]):
                _describe(self._begin(kind, event["item"].get("id"), index).block, event["item"])
        elif name == "response.output_item.done":
            self._finish(event["item"], index)
        elif name in ("response.completed", "response.incomplete", "response.failed"):
            self._end(event.get("response") or {}, name.removeprefix("response."))
        elif event.get("object") == "response":  # The server did not stream.
            self._end(event, event.get("status"))

    def finalize(self) -> None:
        """Keep commentary out of a typed answer, which must be one JSON value."""
        phases = [block.replay.get("phase") for block in self.blocks]
        if self.request.output_schema is None or "final_answer" not in phases:
            return
        for block, phase in zip(self.blocks, phases, strict=True):
            if phase not in (None, "final_answer") and block.pieces:
                # It is logged as reasoning, and goes back as the message that it was.
                block.kind, block.replay = "reasoning", _block(Text(block.text)) | block.replay

    def _begin(self, kind: Kind, item_id: str | None, index: int | None) -> _Unfinished:
        self._unfinished.append(_Unfinished(self.open(kind), item_id, index))
        return self._unfinished[-1]

    def _find(self, kind: Kind, item_id: str | None, index: int | None) -> _Unfinished:
        found = [u for u in self._unfinished if u.block.kind == kind and u.is_at(item_id, index)]
        if len(found) > 1:
            found = [u for u in found if item_id and u.item_id == item_id] or found
        return found[-1] if found else self._begin(kind, item_id, index)

    def _finish(self, item: Json, index: int | None) -> None:
        if not (kind := _KINDS.get(item["type"])):
            return
        call_id = item.get("call_id")
        named = (u for u in self._unfinished if call_id and u.block.call_id == call_id)
        found = next(named, None) or self._find(kind, item.get("id"), index)
        self._unfinished = [each for each in self._unfinished if each is not found]
        self._finished.add(kind)
        block = found.block
        _describe(block, item)
        if isinstance(parts := item.get("content"), list):
            self.refused |= any(part.get("refusal") for part in parts)
        if kind != "call":
            whole = _text(item.get("summary"), "\n\n") or _text(item.get("content"), "")
            streamed = block.text
            if whole.startswith(streamed):
                self.write(block, whole[len(streamed) :])
        elif item.get("arguments") not in (None, ""):
            block.pieces.clear()
            block.add_arguments(item["arguments"])
        # With nothing stored, an id alone would refer to an item that the server does not have.
        if kind == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            fields = {key: item.get(key) for key in ("id", "content", "encrypted_content")}
            block.replay = {"summary": item.get("summary") or [], **non_empty(**fields)}

    def _end(self, response: Json, status: str | None) -> None:
        if status == "failed" or response.get("error"):
            raise failure_from_event({"error": response.get("error") or "the response failed"})
        if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise content_filter_failure()
        finished = set(self._finished)
        for index, item in enumerate(response.get("output") or ()):
            if _KINDS.get(item["type"]) not in finished:
                self._finish(item, index)
        usage = response.get("usage")
        self.usage = Usage(
            input_tokens=token_count(usage, "input_tokens"),
            output_tokens=token_count(usage, "output_tokens"),
            cached_tokens=token_count(usage, "input_tokens_details", "cached_tokens"),
            reasoning_tokens=token_count(usage, "output_tokens_details", "reasoning_tokens"),
            cache_write_tokens=token_count(usage, "input_tokens_details", "cache_write_tokens"),
            cost=stated_cost(usage),
        )
        self.truncated = "incomplete" in (status, response.get("status"))
        self.complete = True


def _describe(block: AnswerPart, item: Json) -> None:
    block.call_id = str(item.get("call_id") or block.call_id)
    block.name = str(item.get("name") or block.name)
    if block.kind == "text":
        block.replay |= non_empty(phase=item.get("phase"))


def _text(parts: Any, separator: str) -> str:
    if isinstance(parts, str):
        return parts
    return separator.join(part.get("text") or part.get("refusal") or "" for part in parts or ())


WIRE = WireFormat(
    name="responses",
    path=lambda base: f"{base.removesuffix('/responses')}/responses",
    headers=bearer,
    body=body,
    workarounds=(
        NO_SCHEMA,
        NO_CACHE_KEY,
        NO_IDS,
        NO_EFFORT,
        *NEAREST_EFFORT,
        NO_INCLUDE,
        NO_SUMMARY,
        NO_REPLAY,
    ),
    parser=ResponsesParser,
)
