"""Keeps Ollama from dropping the start of a conversation, which it does without an error.

Its OpenAI endpoint cannot be told to refuse a request that is too long, but its own endpoint can.
So a request that might not fit goes there first, for one token. Ollama caches the prompt, so the
real request does not read it again.
"""

import json
from contextlib import suppress
from dataclasses import replace

from runtime_bridge import ModelRequest

from .endpoint import Endpoint
from .failures import RequestFailure
from .parser import token_count
from .wire import Json

WINDOW_HINT = (
    "To raise it, start Ollama with OLLAMA_CONTEXT_LENGTH=32768, or set the context length in its"
    " app's settings."
)

_LEAST_ROOM = 64
"""The tokens that must be left for the answer."""
_TEMPLATE_TOKENS, _IMAGE_TOKENS = 512, 4_096


async def load(endpoint: Endpoint) -> None:
    """Load the model. Ollama settles its window only then, by the memory that is free."""
    with suppress(RequestFailure):  # the model request reports it
        await endpoint.post(endpoint.beside("/api/generate"), {"model": endpoint.route.model})


async def fitted(
    endpoint: Endpoint, request: ModelRequest, body: Json, window: int
) -> ModelRequest:
    """Limit the answer to what the window has left. Raises `RequestFailure` if that is nothing.

    `body` is the request in the Chat Completions format.
    """
    messages = list(map(_native, body["messages"]))
    native = {"model": body["model"], "messages": messages, "tools": body.get("tools", [])}
    size = _most_tokens(native)
    if size > window // 2:
        options = {"stream": False, "truncate": False, "options": {"num_predict": 1}}
        try:
            answer = await endpoint.post(endpoint.beside("/api/chat"), native | options)
        except RequestFailure as failure:
            if failure.kind in ("window_exceeded", "network"):
                raise
            answer = {}  # the real request reports it, or works around it
        if not (size := token_count(answer, "prompt_eval_count")):
            return request
    if window - size < _LEAST_ROOM:
        raise RequestFailure("window_exceeded", "has no room left for an answer")
    limit = min(window - size, request.route.max_output_tokens or window)
    return replace(request, route=replace(request.route, max_output_tokens=limit))


def _most_tokens(native: Json) -> int:
    """An upper bound: no token is shorter than a byte."""
    texts = [message | {"images": None} for message in native["messages"]]
    images = sum(len(message["images"]) for message in native["messages"])
    size = len(json.dumps([texts, native["tools"]], ensure_ascii=False).encode(errors="replace"))
    return size + images * _IMAGE_TOKENS + _TEMPLATE_TOKENS


def _native(message: Json) -> Json:
    content = message["content"]
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return {
        "role": message["role"],
        "content": "\n".join(part["text"] for part in parts if "text" in part),
        "images": [p["image_url"]["url"].partition(",")[2] for p in parts if "image_url" in p],
        "thinking": message.get("reasoning", ""),
        "tool_calls": [
            {"function": each | {"arguments": json.loads(each["arguments"])}} for each in functions
        ],
    }
