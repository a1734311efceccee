"""Parses a request in any wire format, and validates it as a real provider would."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_SYSTEM = ("system", "developer")


class InvalidRequest(Exception):
    """A request that a real provider would answer with HTTP 400."""


class _Entry(NamedTuple):
    kind: str
    """A role, `call` or `result`."""
    text: str
    call_id: str = ""
    name: str = ""


@dataclass
class Request:
    """A request that the scripted model received. Its properties work for every wire format."""

    wire_api: str
    """`responses`, `chat` or `anthropic`."""
    path: str
    """The URL path, with its query string if it has one."""
    headers: Mapping[str, str] = field(repr=False)
    """The headers, with names in lower case."""
    body: dict[str, Any] = field(repr=False)
    connection: int = 0
    """Which connection it came on, counting from 1."""
    refusal: str | None = None
    """Why the request was refused as invalid, if it was."""

    @property
    def instructions(self) -> str:
        """The system and developer messages, joined by newlines."""
        return "\n".join(entry.text for entry in self._entries if entry.kind in _SYSTEM)

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return list(self.offered)

    @property
    def text(self) -> str:
        """The whole conversation without the instructions: messages, arguments and results."""
        return "\n".join(entry.text for entry in self._entries if entry.kind not in _SYSTEM)

    @property
    def tool_results(self) -> list[str]:
        """The text of every tool result, oldest first."""
        return [entry.text for entry in self._entries if entry.kind == "result"]

    @property
    def last_user(self) -> str:
        """The text of the latest user message."""
        return next((e.text for e in reversed(self._entries) if e.kind == "user" and e.text), "")

    @cached_property
    def offered(self) -> dict[str, dict[str, Any]]:
        """Each tool's definition as it was sent, by name."""
        tools: list[dict[str, Any]] = []
        for tool in self.body.get("tools") or ():
            if tool.get("type") == "namespace":
                tools += [{**inner, "namespace": tool["name"]} for inner in tool["tools"]]
            else:
                tools.append(tool.get("function", tool))
        return {tool.get("name") or tool["type"]: tool for tool in tools}

    @cached_property
    def _entries(self) -> list[_Entry]:
        read = {"responses": _responses, "chat": _chat, "anthropic": _anthropic}[self.wire_api]
        return list(read(self.body))


def check(request: Request) -> None:
    """Raise `InvalidRequest` unless the tools are well named and every call has its one result."""
    try:
        entries, tools = request._entries, request.tools
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidRequest(f"malformed {request.wire_api} request: {error!r}") from error
    _require(request.body.get("stream"), "the scripted model only streams: set stream to true")
    for name in tools + [entry.name for entry in entries if entry.kind == "call"]:
        _require(_TOOL_NAME.fullmatch(name), f"tool name {name!r} is not {_TOOL_NAME.pattern}")
    seen: set[str] = set()
    waiting: set[str] = set()
    for kind, _, call_id, _ in entries:
        if kind == "call":
            _require(call_id and call_id not in seen, f"call id {call_id!r} is not unique")
            seen.add(call_id)
            waiting.add(call_id)
        elif kind == "result":
            _require(call_id in waiting, f"the result for {call_id!r} answers no call")
            waiting.remove(call_id)
        elif waiting and request.wire_api != "responses":
            break  # Only Responses lets other items come between a call and its result.
    _require(not waiting, f"no result follows the calls {sorted(waiting)}")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidRequest(message)


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(part["text"] for part in content if "text" in part)


def _responses(body: dict[str, Any]) -> Iterator[_Entry]:
    if body.get("instructions"):
        yield _Entry("system", body["instructions"])
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                yield _Entry(item["role"], _text(item["content"]))
            case "function_call":
                yield _Entry("call", item["arguments"], item["call_id"], item["name"])
            case "custom_tool_call":
                yield _Entry("call", item["input"], item["call_id"], item["name"])
            case "function_call_output" | "custom_tool_call_output":
                yield _Entry("result", _text(item["output"]), item["call_id"])


def _chat(body: dict[str, Any]) -> Iterator[_Entry]:
    for message in body["messages"]:
        content, calls = message.get("content"), message.get("tool_calls")
        if message["role"] == "tool":
            plain = isinstance(content, str) or all(part["type"] == "text" for part in content)
            _require(plain, "a tool message holds only text")
            yield _Entry("result", _text(content), message["tool_call_id"])
            continue
        _require(content is not None or calls, "a message needs content or tool_calls")
        _require(calls != [], "tool_calls may not be empty")
        yield _Entry(message["role"], _text(content))
        for call in calls or ():
            arguments = call["function"]["arguments"]
            _require(
                _is_object(arguments), f"the arguments of {call['id']!r} are not a JSON object"
            )
            yield _Entry("call", arguments, call["id"], call["function"]["name"])


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _anthropic(body: dict[str, Any]) -> Iterator[_Entry]:
    _require(body.get("max_tokens"), "max_tokens is required")
    if body.get("system"):
        yield _Entry("system", _text(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        _require(content, "a message may not be empty")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        # Results are due in the next message, so text may follow a call in its own.
        for block in sorted(blocks, key=lambda block: block["type"] == "tool_use"):
            match block["type"]:
                case "text":
                    _require(block["text"].strip(), "a text block may not be blank")
                    yield _Entry(message["role"], block["text"])
                case "thinking":
                    _require(block.get("signature"), "a thinking block needs its signature")
                case "tool_use":
                    _require(isinstance(block["input"], dict), "tool_use.input must be an object")
                    _require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "bad tool_use.id")
                    yield _Entry("call", json.dumps(block["input"]), block["id"], block["name"])
                case "tool_result":
                    yield _Entry("result", _text(block.get("content")), block["tool_use_id"])
