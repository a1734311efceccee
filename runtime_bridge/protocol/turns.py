"""The input of a turn, and results of `turn.*`, `tool.*` and `runtime.list`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from .models import Usage

Command: TypeAlias = list[str] | str
ToolStatus: TypeAlias = Literal["completed", "failed", "denied", "interrupted", "unknown"]


class TextPart(TypedDict):
    """Text in a turn's input."""

    type: Literal["text"]
    text: str


class ImagePart(TypedDict):
    """An image in a turn's input."""

    type: Literal["image"]
    media_type: str
    data: str
    """Base64."""


Input: TypeAlias = str | Sequence[TextPart | ImagePart]


class TurnOptions(TypedDict, total=False):
    """The options of `run_turn` and `start_turn`."""

    runtime: str
    approvals: Literal["wait", "deny"]
    env: Mapping[str, str]
    turn_id: str
    output_schema: Any
    """A JSON Schema, or a type that pydantic can check. Then `output` is an instance of it."""


class TurnRef(TypedDict):
    """The id of a turn."""

    turn_id: str


class Call(TypedDict):
    """A tool call as people see it, with secrets masked."""

    tool: str
    arguments: Any
    command: NotRequired[Command | None]
    diff: NotRequired[str | None]
    call_id: str
    cwd: NotRequired[str | None]
    justification: NotRequired[str | None]
    """The model's own reason for the call."""
    note: NotRequired[str | None]
    """A warning from hostd."""


class Denial(Call):
    """A call that the gate refused."""

    reason: str
    host: NotRequired[str]
    """What a running command was not allowed to connect to."""
    request: NotRequired[str]
    """The request that it wanted to send there, as in `POST /repos/acme/app/pulls`."""
    unattended: NotRequired[bool]
    """It needed an approval, and there was nobody to ask."""


class TurnResult(TurnRef):
    """How a turn ended. A failed turn is a result, not an RPC error."""

    status: Literal["completed", "failed", "aborted"]
    text: str
    error: str | None
    error_kind: str | None
    """An `ErrorKind`, or a plugin's own."""
    denied: list[Denial]
    usage: Usage
    total_cost: NotRequired[float]
    """US dollars with those of sub-agents, if that is more than `usage` has."""
    window_used: NotRequired[int]
    """The tokens of the last model request."""
    output: NotRequired[Any]
    """With an `output_schema`, the answer as JSON that fits it. Null unless the turn completed."""


class CancelledTurns(TypedDict):
    """How many turns were cancelled."""

    cancelled: int


class RuntimeEntry(TypedDict):
    """A runtime, and the plugin that offers it."""

    name: str
    owner: str


class Runtimes(TypedDict):
    """The runtimes that a session can use."""

    runtimes: list[RuntimeEntry]


class Tool(TypedDict):
    """A tool as it is offered to a model."""

    name: str
    alias: str
    """The name that the model sees."""
    description: str
    input_schema: dict[str, Any]
    annotations: dict[str, Any]
    """Hints as MCP defines them, such as `readOnlyHint`."""


class Tools(TypedDict):
    """The tools that a session may call."""

    tools: list[Tool]


class ToolRequest(TypedDict):
    """A call to one of the client's own tools. Answer it with `tool.respond`."""

    request_id: str
    session_id: str
    """The session that the tool was attached to. The caller may be one of its sub-agents."""
    name: str
    arguments: dict[str, Any]


class ToolResult(TypedDict):
    """How a tool call ended."""

    call_id: str
    status: ToolStatus
    output: str
    details: NotRequired[dict[str, Any]]
    images: NotRequired[list[dict[str, Any]]]
    """Each has `media_type`, and `data` in base64."""
