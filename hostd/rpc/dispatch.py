"""Answers one JSON-RPC message: a request, a notification or a batch.

jsonrpcserver builds each response. It gets one valid request at a time, after the method has run
in a task of the connection's scope. Its own async dispatch goes through `asyncio.gather`, which
breaks anyio's shields and would send a subscription's first events ahead of the response.
"""

import warnings
from typing import Any

import anyio
import structlog

from runtime_bridge import Caller, HostError
from runtime_bridge.kernel import Registry, call_method

from ..wire import decode_line, encode_line

# Its import warns on Python 3.11 and 3.12, which would show in every plugin author's tests.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import Error, Result, Success, dispatch_to_serializable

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


class Dispatcher:
    """Calls the registered methods that a client's messages name."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def answer(self, line: bytes, caller: Caller) -> bytes | None:
        """Handle one line, and return the line to send back. Notifications get none."""
        try:
            message = decode_line(line)
        except ValueError as error:
            return error_line("parse_error", f"{error}. {FRAMING}")
        if not isinstance(message, list):
            return await self._answer_request(message, caller)
        if not 0 < len(message) <= MAX_BATCH:
            return error_line("invalid_request", f"A batch must have 1 to {MAX_BATCH} requests.")
        answers: list[bytes | None] = [None] * len(message)

        async def answer_member(index: int) -> None:
            answers[index] = await self._answer_request(message[index], caller)

        async with anyio.create_task_group() as members:
            for index in range(len(message)):
                members.start_soon(answer_member, index)
        lines = [answer.rstrip() for answer in answers if answer]
        return b"[%s]\n" % b",".join(lines) if lines else None

    async def _answer_request(self, request: Any, caller: Caller) -> bytes | None:
        if reason := _why_invalid(request):
            request_id = request.get("id") if isinstance(request, dict) else None
            return error_line("invalid_request", reason, _valid_id(request_id))
        method, params = request["method"], request.get("params", [])
        try:
            result = Success(await call_method(self._registry, method, params, caller))
        except Exception as error:
            result = _error_result(method, error)
        return _response_line(request, result)


def error_code(kind: str) -> int:
    """Return the JSON-RPC code of an error kind."""
    return _STANDARD[kind][0] if kind in _STANDARD else _CODES.get(kind, _APPLICATION_ERROR)


def error_line(kind: str, detail: str, request_id: object = None) -> bytes:
    """Encode an error response that does not come from a method."""
    code, message, data = _error_fields(HostError(detail, kind=kind))
    error = {"code": code, "message": message, "data": data}
    return encode_line({"jsonrpc": "2.0", "error": error, "id": request_id})


def _error_fields(error: HostError) -> tuple[int, str, dict[str, Any]]:
    data = {**error.details, "kind": error.kind}
    if error.kind in _STANDARD:
        return *_STANDARD[error.kind], data | {"detail": str(error)}
    return error_code(error.kind), str(error), data


def _error_result(method: str, error: Exception) -> Result:
    if not isinstance(error, HostError):  # its text may hold a secret, so only the log gets it
        structlog.get_logger().error("method failed", method=method, exc_info=error)
        message = f"{method} failed with {type(error).__name__}. See the daemon's log for details."
        error = HostError(message, kind="internal")
    return Error(*_error_fields(error))


def _response_line(request: dict[str, Any], result: Result) -> bytes | None:
    response = dispatch_to_serializable(
        "",
        {request["method"]: lambda *_, **__: result},
        deserializer=lambda _: request,
        validator=lambda valid: valid,
    )
    try:
        return encode_line(response) if response else None
    except (TypeError, ValueError, RecursionError) as error:
        detail = f"{request['method']} returned something that is not JSON: {error}"
        return error_line("internal", detail, request["id"])


def _why_invalid(request: Any) -> str | None:
    if not isinstance(request, dict):
        return "A request must be a JSON object."
    if request.get("jsonrpc") != "2.0":
        return 'A request must have "jsonrpc": "2.0".'
    if not isinstance(request.get("method"), str):
        return 'A request must have a "method" that is a string.'
    if not isinstance(request.get("params", []), (dict, list)):
        return '"params" must be an object or an array, or be left out.'
    if _valid_id(request.get("id")) is not request.get("id"):
        return '"id" must be a string, a number or null.'
    return None


def _valid_id(value: object) -> object:
    """Return `value` if it is a valid request id, and otherwise None."""
    return value if type(value) in (str, int, float) else None
