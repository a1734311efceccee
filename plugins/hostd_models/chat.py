"""The Chat Completions format. Nearly every server supports it, each with its own deviations."""

from collections.abc import Iterator, Sequence, Set
from itertools import groupby
from typing import Any

from runtime_bridge import Image, ModelRequest, Part, Text, ToolCall, ToolResult, Usage

from .failures import RequestFailure, content_filter_failure
from .history import AssistantMessage, Item, data_url, is_object, schema_of
from .parser import AnswerPart, Kind, ResponseParser, stated_cost, token_count
from .structured import NO_SCHEMA, named_schema
from .wire import (
    CACHED,
    NEAREST_EFFORT,
    NO_CACHE,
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

NO_USAGE = Workaround("no usage", r"stream_options|include_usage")
NEW_LIMIT = Workaround("max_completion_tokens", r"max_completion_tokens")
ALTERNATE = Workaround("merged user messages", r"must alternate|successive user")
# DeepSeek wants reasoning with every call, even with one that another model made.
BLANK_REASONING = Workaround(
    "blank reasoning", r"missing.{0,20}reasoning.content|reasoning.content.{0,60}(must|missing)"
)
# Gemini wants its signature likewise, or a fixed placeholder instead.
UNSIGNED_CALLS = Workaround("calls marked as unsigned", r"missing.{0,10}thought.?signature")

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_FILTERED = ("content_filter", "sensitive")
_ABORTED = (
    "error",
    "abort",
    "insufficient_system_resource",
    "network_error",
    "function_call_filter",
)
_TRUNCATED = ("length", "model_length", "model_context_window_exceeded", "repetition")


def body(request: ModelRequest, history: Sequence[Item], applied: Set[Workaround]) -> Json:
    """Build the request body."""
    route = request.route
    functions = [
        non_empty(name=tool.alias, description=tool.description, parameters=schema_of(tool))
        for tool in request.tools
    ]
    # More servers know the older name, and the others name the new one in their error.
    limit = "max_completion_tokens" if NEW_LIMIT in applied else "max_tokens"
    # Claude caches only on request, and OpenRouter's own models may choose Claude.
    caches_on_request = any(word in route.model for word in ("anthropic/", "openrouter/"))
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    schema = named_schema(request, applied)
    return {
        "model": route.model,
        "stream": True,
        **non_empty(
            stream_options=NO_USAGE not in applied and {"include_usage": True},
            tools=[{"type": "function", "function": function} for function in functions],
            reasoning_effort=effort_of(route, applied),
            cache_control=NO_CACHE not in applied and caches_on_request and CACHED,
            prompt_cache_key=NO_CACHE_KEY not in applied and (request.cache_key or "")[-64:],
            response_format=schema and {"type": "json_schema", "json_schema": schema},
            **{limit: route.max_output_tokens},
        ),
        "messages": [*system, *_messages(history, applied)],
    }


def _messages(items: Sequence[Item], applied: Set[Workaround]) -> Iterator[Json]:
    for _, run in groupby(items, type):
        waiting: list[Part] = []  # For one user message at the end of this run.
        for item in run:
            if isinstance(item, AssistantMessage):
                yield _assistant(item, applied)
            elif isinstance(item, ToolResult):
                text = item.text or "(an image, which follows)"
                yield {"role": "tool", "tool_call_id": item.call_id, "content": text}
                if images := [part for part in item.parts if isinstance(part, Image)]:
                    waiting += [Text(f"The image from tool call {item.call_id}:"), *images]
            elif ALTERNATE in applied:
                waiting += item.parts
            else:
                yield _user(item.parts)
        if waiting:
            yield _user(waiting)


def _user(parts: Sequence[Part]) -> Json:
    texts = [part.text for part in parts if isinstance(part, Text)]
    if len(texts) == len(parts):  # Servers for text-only models take only a string.
        return {"role": "user", "content": "\n".join(texts)}
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return {"role": "user", "content": content}


def _assistant(answer: AssistantMessage, applied: Set[Workaround]) -> Json:
    texts, calls = [], []
    reasoning: Json = {}
    for value, replay in answer.blocks:
        match value:
            case Text(text):
                texts.append(text)
            case ToolCall(call_id, name, arguments):
                function = {"name": name, "arguments": arguments}
                calls.append({"id": call_id, "type": "function", "function": function, **replay})
            case None:
                reasoning |= replay
    if BLANK_REASONING in applied:
        reasoning.setdefault("reasoning_content", " ")  # Some of its models refuse "".
    if UNSIGNED_CALLS in applied and calls:
        calls[0].setdefault("extra_content", _UNSIGNED)
    message = {"role": "assistant", "content": "\n".join(texts)}
    return message | reasoning | non_empty(tool_calls=calls)


class ChatParser(ResponseParser):
    """Parses a Chat Completions stream."""

    def __init__(self, request: ModelRequest) -> None:
        super().__init__(request)
        self._single: dict[Kind, AnswerPart] = {}
        self._reasoning_field = ""
        self._details: list[Json] = []
        self._by_index: dict[int, AnswerPart] = {}
        self._by_id: dict[str, AnswerPart] = {}
        self._last_call: AnswerPart | None = None
        self._possible_repeats: list[AnswerPart] = []

    def on_event(self, event: Json) -> None:
        """Apply one chunk."""
        if usage := event.get("usage"):
            self.usage = _usage(usage)
        for choice in (event.get("choices") or ())[:1]:
            # A server that does not stream sends one `message` instead.
            self._on_delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                self._on_finish(reason)

    def on_done(self) -> None:
        """Mark the answer as complete."""
        self.complete = True

    def finalize(self) -> None:
        """Drop repeated call headers, and record the reasoning to send back later."""
        unused = {id(block) for block in self._possible_repeats if not block.pieces}
        self.blocks = [block for block in self.blocks if id(block) not in unused]
        # Reasoning goes first, even where it came last, or the history repair would drop it.
        self.blocks.sort(key=lambda block: block.kind != "reasoning")
        if block := self._single.get("reasoning"):
            text = {self._reasoning_field: block.text} if self._reasoning_field else {}
            block.replay = non_empty(**text, reasoning_details=_joined(self._details))

    def _block(self, kind: Kind) -> AnswerPart:
        return self._single.get(kind) or self._single.setdefault(kind, self.open(kind))

    def _on_delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if delta.get(name):
                self._reasoning_field = name
                self.write(self._block("reasoning"), delta[name])
                break
        if details := delta.get("reasoning_details"):
            self._block("reasoning")
            self._details += map(dict, details)
        self.refused |= bool(delta.get("refusal"))
        if content := delta.get("content") or delta.get("refusal"):
            if isinstance(content, list):
                content = "".join(part.get("text") or "" for part in content)
            self.write(self._block("text"), content)
        for piece in delta.get("tool_calls") or ():
            self._on_call(piece)

    def _on_call(self, piece: Json) -> None:
        """Add a piece of a call. Servers omit, repeat or reuse its `index` and `id`."""
        function = piece.get("function") or {}
        index, call_id = piece.get("index"), str(piece.get("id") or "")
        name, arguments = str(function.get("name") or ""), function.get("arguments")
        call = self._last_call if index is None else self._by_index.get(index)
        if call_id in self._by_id and (index is None or (call and call.call_id != call_id)):
            call = self._by_id[call_id]
        if call is None or (name and self._begins_another(call, call_id, name, arguments)):
            previous, call = call, self.open("call")
            if previous and previous.name == name and call_id in ("", previous.call_id):
                self._possible_repeats.append(call)  # A call of its own only if arguments follow.
        call.call_id = call.call_id or call_id
        call.name = name if name == call.name else call.name + name
        call.add_arguments(arguments)
        call.replay |= non_empty(extra_content=piece.get("extra_content"))  # Gemini's signature.
        self._last_call = call
        if index is not None:
            self._by_index[index] = call
        if call_id:
            self._by_id[call_id] = call

    def _begins_another(self, call: AnswerPart, call_id: str, name: str, arguments: Any) -> bool:
        if not call.name:
            return False
        if call_id and call_id != call.call_id:
            return True
        if name != call.name:
            joined = call.name + name  # The name itself may come in pieces.
            offered = any(tool.alias.startswith(joined) for tool in self.request.tools)
            return bool(call.pieces) or not offered
        opens = not isinstance(arguments, str) or arguments.lstrip()[:1] in ("", "{")
        closed = call.pieces and call.pieces[-1].rstrip().endswith("}")
        return bool(opens and closed and is_object(call.text))

    def _on_finish(self, reason: str) -> None:
        kind, _, detail = reason.partition(":")  # Gemini adds its own name for the reason.
        if kind in _FILTERED:
            raise content_filter_failure(detail.strip())
        if kind in _ABORTED:
            raise RequestFailure("overload", "gave up on the answer", detail=reason)
        self.truncated = kind in _TRUNCATED
        self.complete = True


def _usage(usage: Json) -> Usage:
    read, written = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    # Gemini and xAI count thinking in the total alone.
    unlisted = max(token_count(usage, "total_tokens") - read - written, 0) if read else 0
    cached = token_count(usage, "prompt_tokens_details", "cached_tokens")
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        cached_tokens=cached or token_count(usage, "prompt_cache_hit_tokens"),
        reasoning_tokens=token_count(usage, "completion_tokens_details", "reasoning_tokens")
        or unlisted,
        cache_write_tokens=token_count(usage, "prompt_tokens_details", "cache_write_tokens"),
        cost=stated_cost(usage),
    )


def _joined(details: list[Json]) -> list[Json]:
    """OpenRouter streams each of its reasoning details in pieces, and wants them back whole."""
    whole: list[Json] = []
    for (kind, _), run in groupby(details, lambda piece: (piece.get("type"), piece.get("index"))):
        pieces = list(run)
        if key := {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(kind)):
            fields = {k: v for piece in pieces for k, v in piece.items() if v not in (None, "")}
            pieces = [fields | {key: "".join(str(piece.get(key) or "") for piece in pieces)}]
        whole += pieces
    return whole


WIRE = WireFormat(
    name="chat",
    path=lambda base: f"{base.removesuffix('/chat/completions')}/chat/completions",
    headers=bearer,
    body=body,
    workarounds=(
        NO_SCHEMA,
        NO_USAGE,
        NO_CACHE_KEY,
        NO_CACHE,
        NO_EFFORT,
        *NEAREST_EFFORT,
        NEW_LIMIT,
        ALTERNATE,
        BLANK_REASONING,
        UNSIGNED_CALLS,
        NO_REPLAY,
    ),
    parser=ChatParser,
)
