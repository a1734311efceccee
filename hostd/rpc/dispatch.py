"""Answers one JSON-RPC message.

jsonrpcserver dispatches each request and shapes its response. Parsing, validation and batches are
done here: its own batch code breaks anyio's shields, and one bad member rejects the whole batch.
"""

from typing import Any, NamedTuple

import anyio
import structlog

from runtime_bridge import Caller, HostError
from runtime_bridge.kernel import METHODS, Params, Registry, Signature, call_method

from ..lean_imports import without_init
from ..wire import decode_line, encode_line

with without_init("jsonrpcserver"):  # which loads jsonschema and an HTTP server
    from jsonrpcserver.async_dispatcher import call
    from jsonrpcserver.dispatcher import create_request, to_response
    from jsonrpcserver.request import Request
    from jsonrpcserver.response import to_serializable_one
    from jsonrpcserver.result import Error, Result, Success
    from jsonrpcserver.sentinels import NOID

MAX_LINE = 64 << 20
MAX_BATCH = 10_000
FRAMING = "hostd speaks JSON-RPC 2.0 as newline-delimited JSON: one JSON text a line, no headers."

_APPLICATION_ERROR = -32000
# The specification's examples fix these messages, so the cause goes in `data.detail`.
_STANDARD = {
    "parse_error": (-32700, "Parse error"),
    "invalid_request": (-32600, "Invalid Request"),
    "method_not_found": (-32601, "Method not found"),
}
_CODES = {"invalid_params": -32602, "internal": -32603}

Response = dict[str, Any]


class _Unreadable(NamedTuple):
    cause: str


def parse(line: bytes) -> Any:
    try:
        return decode_line(line)
    except ValueError as error:
        return _Unreadable(str(error))


def refusal(kind: str, detail: str, request_id: object = None) -> Response:
    code, message, data = _error_fields(HostError(detail, kind=kind))
    error = {"code": code, "message": message, "data": data}
    return {"jsonrpc": "2.0", "error": error, "id": request_id}


def _error_fields(error: HostError) -> tuple[int, str, dict[str, Any]]:
    data = {**error.details, "kind": error.kind}
    if error.kind in _STANDARD:
        return *_STANDARD[error.kind], data | {"detail": str(error)}
    return _CODES.get(error.kind, _APPLICATION_ERROR), str(error), data


class Dispatcher:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def plain_method(self, message: Any) -> Signature | None:
        """The Host's own function that a request names, if it never waits."""
        entry = None if _flaw(message) else self._registry.get(METHODS, message["method"])
        return (
            entry.value if entry and not entry.scope.parent and entry.value.is_synchronous else None
        )

    def answer_at_once(self, method: Signature, message: Any, caller: Caller) -> bytes | None:
        """There is nothing to cancel or drain, and a task would cost more than the answer."""
        request = create_request(message)
        try:
            result = Success(method.bind(request.params, caller)())
        except Exception as error:
            result = _failure(request.method, error)
        return _response(request, result)

    async def answer(self, message: Any, caller: Caller) -> bytes | None:
        """The line to send back for what `parse` gave, if any."""
        if isinstance(message, _Unreadable):
            return encode_line(refusal("parse_error", f"{message.cause}. {FRAMING}"))
        if not isinstance(message, list):
            return await self._answer_request(message, caller)
        if not 0 < len(message) <= MAX_BATCH:
            return encode_line(refusal("invalid_request", f"A batch has 1 to {MAX_BATCH} members."))
        answers: list[bytes | None] = [None] * len(message)

        async def answer_member(index: int) -> None:
            answers[index] = await self._answer_request(message[index], caller)

        async with anyio.create_task_group() as members:
            for index in range(len(message)):
                members.start_soon(answer_member, index)
        lines = [answer.rstrip() for answer in answers if answer]
        return b"[%s]\n" % b",".join(lines) if lines else None

    async def _answer_request(self, message: Any, caller: Caller) -> bytes | None:
        if flaw := _flaw(message):
            request_id = message.get("id") if isinstance(message, dict) else None
            return encode_line(refusal("invalid_request", flaw, _valid_id(request_id)))
        request = create_request(message)
        context = self._registry, request.method, request.params, caller
        return _response(request, await call(request, context, _invoke))


async def _invoke(context: tuple[Registry, str, Params, Caller], /, *_: Any, **__: Any) -> Result:
    try:
        return Success(await call_method(*context))
    except Exception as error:
        return _failure(context[1], error)


def _failure(method: str, error: Exception) -> Result:
    if not isinstance(error, HostError):  # its text may hold a secret, so only the log gets it
        structlog.get_logger().error("method failed", method=method, exc_info=error)
        message = f"{method} failed with {type(error).__name__}. The daemon's log has the rest."
        error = HostError(message, kind="internal")
    return Error(*_error_fields(error))


def _response(request: Request, result: Result) -> bytes | None:
    if request.id is NOID:
        return None
    try:
        return encode_line(to_serializable_one(to_response(request, result)))
    except (TypeError, ValueError, RecursionError) as error:
        detail = f"{request.method} returned something that is not JSON: {error}"
        return encode_line(refusal("internal", detail, request.id))


def _flaw(message: Any) -> str | None:
    if not isinstance(message, dict):
        return "A request is a JSON object."
    if message.get("jsonrpc") != "2.0":
        return 'A request has "jsonrpc": "2.0".'
    if not isinstance(message.get("method"), str):
        return 'A request has a "method", which is a string.'
    if not isinstance(message.get("params", []), (dict, list)):
        return '"params" is an object or an array, or is left out.'
    if _valid_id(message.get("id")) is not message.get("id"):
        return '"id" is a string, a number or null.'
    return None


def _valid_id(value: object) -> object:
    """`value` if it may be an id, and else None."""
    return value if type(value) in (str, int, float) else None
