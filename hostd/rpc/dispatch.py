"""Decodes JSON-RPC messages, and answers one request or notification at a time.

jsonrpcserver builds each response but a bulk method's. It gets one valid request at a time, after
the method has run in a task of the connection's scope. Its own async dispatch goes through
`asyncio.gather`, which breaks anyio's shields and would send a subscription's first events ahead of
the response.
"""

import inspect
import warnings
from typing import Any

import structlog

from runtime_bridge import Caller, HostError
from runtime_bridge.kernel import Registry, call_method

from ..slices import sliced
from ..wire import decode_line, encode_line
from .long_lines import decode_long, encode_result

# Its import warns on Python 3.11 and 3.12, which would show in every plugin author's tests.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from jsonrpcserver import Error, Result, Success, dispatch_to_serializable

MAX_LINE = 64 << 20
MAX_BATCH = 10_000
MAX_VALUES = 500_000
FRAMING = "hostd speaks JSON-RPC 2.0 as newline-delimited JSON: one JSON text a line, no headers."
BULK = frozenset(
    {"audit.query", "audit.summary", "host.resources"}
    | {"session.events", "session.export", "session.list", "session.search", "session.folders"}
)
"""A short call to one of these can ask for megabytes, so a connection runs one at a time."""

_CHUNK = 64 << 10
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
        self.running: dict[object, str] = {}
        """The method of each request that has begun, and has no answer yet."""
        self.restarting = False
        """Whether requests are refused, to be sent to the next process."""

    async def answer(self, request: Any, caller: Caller) -> bytes | None:
        """Run one request, and return the line to send back. A notification gets none."""
        if reason := _why_invalid(request):
            return error_line("invalid_request", reason, _id_of(request))
        method, params = request["method"], request.get("params", [])
        if self.restarting:
            return refusal(request, "restarting", "Not run: the daemon restarts. Connect again.")
        self.running[key := object()] = method
        try:
            value = await call_method(self._registry, method, params, caller)
            if method in BULK and "id" in request:
                return await encode_result(request["id"], value)
            result = Success(value)
        except Exception as error:
            result = _error_result(method, error)
        finally:
            del self.running[key]
        return _response_line(request, result)


async def decode_message(line: bytes) -> Any:
    """Return a line's request or batch. Raises `HostError` if it is neither, or is too large."""
    if len(line) > MAX_VALUES and await _count_values(line) > MAX_VALUES:
        raise HostError(f"A line may hold {MAX_VALUES} JSON values.", kind="too_large")
    try:
        message = await decode_long(line) if len(line) > MAX_VALUES else decode_line(line)
    except ValueError as error:
        raise HostError(f"{error}. {FRAMING}", kind="parse_error") from None
    if isinstance(message, list) and not 0 < len(message) <= MAX_BATCH:
        raise HostError(f"A batch must have 1 to {MAX_BATCH} requests.", kind="invalid_request")
    return message


async def _count_values(line: bytes) -> int:
    """About how many values a line holds. Decoded, each takes far more memory than its text."""
    count, in_string, escape = 0, False, b""
    async for start in sliced(range(0, len(line), _CHUNK)):
        chunk = (escape + line[start : start + _CHUNK]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        if (count := count + sum(map(outside.count, b",[{"))) > MAX_VALUES:
            break
    return count


def refusal(message: Any, kind: str, detail: str) -> bytes:
    """The error for a request, or for each in a batch. It is empty for notifications."""
    if isinstance(message, list):
        each = (refusal(request, kind, detail) for request in message if isinstance(request, dict))
        lines = [line.rstrip() for line in each if line]
        return b"[%s]\n" % b",".join(lines) if lines else b""
    is_notification = isinstance(message, dict) and "id" not in message
    return b"" if is_notification else error_line(kind, detail, _id_of(message))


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


class _Answered:
    """Stands for a method that has run already, and returns its result."""

    # jsonrpcserver would work this out for each request, which is slow.
    __signature__ = inspect.Signature()

    def __init__(self, result: Result) -> None:
        self._result = result

    def __call__(self) -> Result:
        return self._result


def _response_line(request: dict[str, Any], result: Result) -> bytes | None:
    response = dispatch_to_serializable(
        "",
        {request["method"]: _Answered(result)},
        deserializer=lambda _: {**request, "params": []},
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


def _id_of(request: Any) -> object:
    return _valid_id(request.get("id")) if isinstance(request, dict) else None


def _valid_id(value: object) -> object:
    """Return `value` if it is a valid request id, and otherwise None."""
    return value if type(value) in (str, int, float) else None
