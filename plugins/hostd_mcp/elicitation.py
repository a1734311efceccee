"""Puts a server's request for input to the user, as questions of the call that led to it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from jsonschema import Draft202012Validator, SchemaError

from runtime_bridge import HostError, ToolContext

MAX_FIELDS = 30
MAX_ATTEMPTS = 3

_YES_NO = {"Yes": True, "No": False}
_CHECKED = ("type", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


@dataclass(eq=False)
class _RunningCall:
    context: ToolContext
    timeout: anyio.CancelScope
    questions: int = 0
    seconds_left: float = 0

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time that a person takes does not count against the server."""
        if not self.questions:
            self.seconds_left = self.timeout.deadline - anyio.current_time()
            self.timeout.deadline = math.inf
        self.questions += 1
        try:
            yield
        finally:
            self.questions -= 1
            if not self.questions:
                self.timeout.deadline = anyio.current_time() + self.seconds_left


class _Unanswered(Exception):
    """The user declined, is not there, or gave nothing that fits."""


_current_call: ContextVar[_RunningCall | None] = ContextVar("mcp_call", default=None)


class Elicitations:
    """Answers the `elicitation/create` requests of one connection."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._running: list[_RunningCall] = []

    @contextmanager
    def during(self, context: ToolContext, timeout: anyio.CancelScope) -> Iterator[None]:
        """Let the server ask through this call while the block lasts."""
        self._running.append(call := _RunningCall(context, timeout))
        token = _current_call.set(call)
        try:
            yield
        finally:
            _current_call.reset(token)
            self._running.remove(call)

    async def answer(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        heading = f"The MCP server {self._server} asks: {params.message}"
        with suppress(_Unanswered):
            if isinstance(params, types.ElicitRequestURLParams):
                return await self._confirm(f"{heading}\nOpen {params.url} and then answer Yes.")
            if fields := params.requested_schema.get("properties"):
                required = params.requested_schema.get("required") or ()
                content = await self._fill_in(heading, fields, required)
                return types.ElicitResult(action="accept", content=content)
            return await self._confirm(heading, {})
        return types.ElicitResult(action="cancel")

    async def _confirm(
        self, question: str, content: dict[str, Any] | None = None
    ) -> types.ElicitResult:
        if await self._value(question, {"type": "boolean"}, required=True):
            return types.ElicitResult(action="accept", content=content)
        return types.ElicitResult(action="decline")

    async def _fill_in(self, heading: str, fields: Any, required: Any) -> dict[str, Any]:
        if not isinstance(fields, Mapping) or len(fields) > MAX_FIELDS:
            raise _Unanswered
        content = {}
        for name, field in fields.items():
            if not isinstance(field, Mapping):
                raise _Unanswered
            question = f"{heading}\n{_label(name, field, required=name in required)}"
            value = await self._value(question, field, required=name in required)
            if value is not None:
                content[name] = value
        return content

    async def _value(self, question: str, field: Mapping[str, Any], *, required: bool) -> Any:
        choices, problem = _choices(field), ""
        for _ in range(MAX_ATTEMPTS):
            answer = (await self._ask(problem + question, list(choices))).strip()
            if not answer and ("default" in field or not required):
                return field.get("default")
            try:
                return _parsed(answer, field, choices)
            except ValueError as error:
                problem = f"That does not fit: {error}.\n"
        raise _Unanswered

    async def _ask(self, question: str, options: list[str]) -> str:
        """Before protocol 2026-07-28 a request does not name its call, so any may stand in.

        If those belong to several sessions, nobody is asked: the answer could go to the wrong one.
        """
        own = _current_call.get()
        calls = [own] if own and own in self._running else list(self._running)
        if len({call.context.session_id for call in calls}) != 1:
            raise _Unanswered
        with ExitStack() as stack:
            for call in calls:
                stack.enter_context(call.paused())
            for call in calls:
                with suppress(HostError):  # this call ended meanwhile, or the text is too long
                    if (answer := await call.context.ask(question, options)) is None:
                        break
                    return answer
        raise _Unanswered


def _label(name: str, field: Mapping[str, Any], *, required: bool) -> str:
    notes = [
        field.get("description"),
        field.get("type") == "array" and "separate several with commas",
        f"default: {field['default']}" if "default" in field else not required and "optional",
    ]
    about = "; ".join(str(note) for note in notes if note)
    return f"{field.get('title') or name}{f' ({about})' if about else ''}"


def _choices(field: Any) -> dict[str, Any]:
    """Each label with its value, in any of the ways that the specification writes an enum."""
    match field:
        case {"type": "boolean"}:
            return _YES_NO
        case {"type": "array", "items": items}:
            return _choices(items)
        case {"enum": list(values), "enumNames": list(names)}:
            return dict(zip(map(str, names), values, strict=False))
        case {"enum": list(values)}:
            return {str(value): value for value in values}
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            constants = (each for each in options if isinstance(each, dict) and "const" in each)
            return {str(each.get("title", each["const"])): each["const"] for each in constants}
    return {}


def _parsed(answer: str, field: Mapping[str, Any], choices: Mapping[str, Any]) -> Any:
    """Raises `ValueError`, with a reason for the user."""
    kind = field.get("type")
    value: Any = answer
    if not answer:
        raise ValueError("an answer is needed")
    if kind == "array":
        parts = [answer] if answer in choices else filter(None, map(str.strip, answer.split(",")))
        value = [_chosen(part, choices) if choices else part for part in parts]
    elif choices:
        value = _chosen(answer, choices)
    elif kind in ("integer", "number"):
        with suppress(ValueError):
            value = float(answer) if math.isfinite(float(answer)) else answer
            value = int(answer)
    schema = {key: field[key] for key in _CHECKED if key in field}
    with suppress(SchemaError):  # then only the server can check it
        Draft202012Validator.check_schema(schema)
        for error in Draft202012Validator(schema).iter_errors(value):
            raise ValueError(error.message)
    return value


def _chosen(answer: str, choices: Mapping[str, Any]) -> Any:
    if answer in choices:
        return choices[answer]
    for label, value in choices.items():
        initial = label[0] if choices is _YES_NO else label
        if answer.casefold() in (label.casefold(), initial.casefold(), str(value).casefold()):
            return value
    raise ValueError("choose from the options")
