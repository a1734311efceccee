"""One answer, written out as each vendor would stream it.

Arguments always come in two deltas, so that clients have to join them and `Cut` can part them.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ._replies import Call, Fail, Say
from ._requests import Request

_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Frame(NamedTuple):
    """One server-sent event."""

    data: str
    content: bool = False
    """True if it carries a piece of text or of arguments."""


@dataclass(frozen=True)
class StreamedMessage:
    """One scripted message, ready to be streamed in the request's wire format."""

    id: str
    request: Request
    reasoning: str
    chunks: list[str]
    calls: list[Call]
    truncated: bool
    input_tokens: int

    @classmethod
    def of(cls, items: Sequence[Say | Call], request: Request, id: str) -> Self:
        says = [item for item in items if isinstance(item, Say)]
        calls = [item for item in items if isinstance(item, Call)]
        estimate = int(request.headers["content-length"]) // 4
        return cls(
            id,
            request,
            "".join(say.reasoning for say in says),
            [chunk for say in says for chunk in say.chunks],
            [replace(c, call_id=c.call_id or f"call_{id}_{n}") for n, c in enumerate(calls)],
            any(say.truncated for say in says),
            next((say.input_tokens for say in says if say.input_tokens is not None), estimate),
        )

    @property
    def output_tokens(self) -> int:
        return len(self.chunks) + len(self.calls)

    def frames(self) -> list[Frame]:
        write = {"responses": _responses, "chat": _chat, "anthropic": _anthropic}
        return list(write[self.request.wire_api](self))


def error_body(wire_api: str, fail: Fail) -> bytes:
    """Return the JSON body that a provider of this wire format sends with an error."""
    if wire_api == "anthropic":
        kind = fail.code or _ANTHROPIC_ERRORS.get(fail.status, "api_error")
        body = {"type": "error", "error": {"type": kind, "message": fail.message}}
    else:
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        body = {"error": {"message": fail.message, "type": kind, "param": None, "code": fail.code}}
    return json.dumps(body).encode()


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def _event(kind: str, carries: bool = False, /, **fields: Any) -> Frame:
    return Frame(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n", carries)


def _responses(answer: StreamedMessage) -> Iterator[Frame]:
    numbers = itertools.count()
    output: list[dict[str, Any]] = []

    def event(kind: str, carries: bool = False, /, **fields: Any) -> Frame:
        return _event(f"response.{kind}", carries, sequence_number=next(numbers), **fields)

    def added(item: dict[str, Any], **empty: Any) -> Frame:
        return event("output_item.added", output_index=len(output), item=item | empty)

    def done(item: dict[str, Any]) -> Frame:
        output.append(item)
        return event("output_item.done", output_index=len(output) - 1, item=item)

    def within(item: dict[str, Any], **index: int) -> dict[str, Any]:
        return {"item_id": item["id"], "output_index": len(output), **index}

    response = {
        "id": f"resp_{answer.id}",
        "object": "response",
        "created_at": 0,
        "model": answer.request.body.get("model"),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "output": output,
    }
    yield event("created", response=response | {"status": "in_progress"})
    item: dict[str, Any]
    if answer.reasoning:
        part: dict[str, Any] = {"type": "summary_text", "text": answer.reasoning}
        item = {"type": "reasoning", "id": f"rs_{answer.id}", "summary": [part]}
        at = within(item, summary_index=0)
        yield added(item, summary=[])
        yield event("reasoning_summary_part.added", part=part | {"text": ""}, **at)
        yield event("reasoning_summary_text.delta", delta=answer.reasoning, **at)
        yield done(item | {"encrypted_content": f"sealed_{answer.id}"})
    if answer.chunks:
        part = {"type": "output_text", "text": "".join(answer.chunks), "annotations": []}
        item = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant"}
        at = within(item, content_index=0)
        yield added(item, status="in_progress", content=[])
        yield event("content_part.added", part=part | {"text": ""}, **at)
        for chunk in answer.chunks:
            yield event("output_text.delta", True, delta=chunk, logprobs=[], **at)
        yield event("output_text.done", text=part["text"], logprobs=[], **at)
        yield event("content_part.done", part=part, **at)
        yield done(item | {"status": "completed", "content": [part]})
    for call in answer.calls:
        item, key = _call_item(call, answer.request.offered.get(call.name, {}))
        yield added(item, **{key: ""})
        for half in _halves(item[key]):
            yield event(f"{item['type']}_{key}.delta", True, delta=half, **within(item))
        yield done(item)
    response["usage"] = {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    if answer.truncated:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    status = "incomplete" if answer.truncated else "completed"
    yield event(status, response=response | {"status": status})


def _call_item(call: Call, tool: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The item for a call, and its key for the arguments. A custom tool takes bare text."""
    item = {"id": f"fc_{call.call_id}", "call_id": call.call_id, "name": call.name}
    if "namespace" in tool:
        item["namespace"] = tool["namespace"]
    if tool.get("type") == "custom":
        text = call.arguments if isinstance(call.arguments, str) else call.arguments["input"]
        return item | {"type": "custom_tool_call", "input": text}, "input"
    return item | {"type": "function_call", "arguments": call.arguments_text}, "arguments"


def _chat(answer: StreamedMessage) -> Iterator[Frame]:
    head = {
        "id": f"chatcmpl-{answer.id}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": answer.request.body.get("model"),
    }

    def chunk(carries: bool = False, /, finish: str | None = None, **delta: Any) -> Frame:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return Frame(f"data: {json.dumps(head | {'choices': [choice]})}\n\n", carries)

    yield chunk(role="assistant", content="")
    if answer.reasoning:
        yield chunk(reasoning_content=answer.reasoning)
    yield from (chunk(True, content=text) for text in answer.chunks)
    for index, call in enumerate(answer.calls):
        opening = {"index": index, "id": call.call_id, "type": "function"}
        yield chunk(tool_calls=[opening | {"function": {"name": call.name, "arguments": ""}}])
        for half in _halves(call.arguments_text):
            yield chunk(True, tool_calls=[{"index": index, "function": {"arguments": half}}])
    yield chunk(finish="length" if answer.truncated else "tool_calls" if answer.calls else "stop")
    if (answer.request.body.get("stream_options") or {}).get("include_usage"):
        usage = {
            "prompt_tokens": answer.input_tokens,
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.input_tokens + answer.output_tokens,
        }
        yield Frame(f"data: {json.dumps(head | {'choices': [], 'usage': usage})}\n\n")
    yield Frame("data: [DONE]\n\n")


def _anthropic(answer: StreamedMessage) -> Iterator[Frame]:
    indexes = itertools.count()

    def block(start: dict[str, Any], deltas: list[dict[str, str]]) -> Iterator[Frame]:
        index = next(indexes)
        yield _event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield _event("content_block_delta", "thinking" not in start, index=index, delta=delta)
        yield _event("content_block_stop", index=index)

    message: dict[str, Any] = {
        "id": f"msg_{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": answer.request.body.get("model"),
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": {"input_tokens": answer.input_tokens, "output_tokens": 0},
    }
    yield _event("message_start", message=message)
    if answer.reasoning:
        yield from block(
            {"type": "thinking", "thinking": "", "signature": ""},
            [
                {"type": "thinking_delta", "thinking": answer.reasoning},
                {"type": "signature_delta", "signature": f"signed_{answer.id}"},
            ],
        )
    if answer.chunks:
        deltas = [{"type": "text_delta", "text": text} for text in answer.chunks]
        yield from block({"type": "text", "text": ""}, deltas)
    for call in answer.calls:
        yield from block(
            {"type": "tool_use", "id": call.call_id, "name": call.name, "input": {}},
            [{"type": "input_json_delta", "partial_json": h} for h in _halves(call.arguments_text)],
        )
    stop = "max_tokens" if answer.truncated else "tool_use" if answer.calls else "end_turn"
    yield _event(
        "message_delta",
        delta={"stop_reason": stop, "stop_sequence": None},
        usage={"output_tokens": answer.output_tokens},
    )
    yield _event("message_stop")
