"""The kinds of error that a client can tell apart, and the exceptions that carry them."""

from enum import StrEnum
from typing import Any, NotRequired

from typing_extensions import TypedDict


class ErrorKind(StrEnum):
    """The cause of an RPC error or a failed turn. Other plugins may add their own."""

    ERROR = "error"
    """A failure with no more specific kind."""
    INTERNAL = "internal"
    """A bug in hostd or a plugin. The daemon's log has the details."""
    PARSE_ERROR = "parse_error"
    """The line is not JSON."""
    INVALID_REQUEST = "invalid_request"
    """The message is not a JSON-RPC request."""
    METHOD_NOT_FOUND = "method_not_found"
    """No loaded plugin serves this method."""
    INVALID_PARAMS = "invalid_params"
    """The arguments do not fit the method or the tool."""
    REFUSED = "refused"
    """The Host does not accept connections from this process."""
    TOO_LARGE = "too_large"
    """An input is over its limit."""
    NOT_FOUND = "not_found"
    """Nothing has this name or id."""
    CONFLICT = "conflict"
    """The name is taken, or the thing changed since it was read."""
    BUSY = "busy"
    """The session is in a turn, or a queue is full."""
    NO_TURN = "no_turn"
    """The session has no running turn."""
    CANCELLED = "cancelled"
    """The work was cancelled, or replaced by a later request."""
    TIMEOUT = "timeout"
    """An answer did not come in time."""
    UNAVAILABLE = "unavailable"
    """An outside service cannot be reached."""
    SCOPE_CLOSED = "scope_closed"
    """The plugin, the session or the Host is stopping."""
    HOST_STOPPED = "host_stopped"
    """The Host stopped during the turn."""
    RESTARTING = "restarting"
    """The daemon restarts. Connect again: `turn.wait` if it has a `turn_id`, or else repeat."""
    RESTART_FAILED = "restart_failed"
    """The new build does not start, so the daemon goes on as it was."""
    INVALID_CONFIG = "invalid_config"
    """A configuration file is wrong."""
    UNSUPPORTED_FORMAT = "unsupported_format"
    """A newer hostd wrote this file."""
    VARIABLE_UNSET = "variable_unset"
    """The configuration names an environment variable that is not set."""
    MISSING_EXTRA = "missing_extra"
    """An optional part of hostd is not installed."""
    STORAGE = "storage"
    """A file could not be read or written."""
    SPAWN_FAILED = "spawn_failed"
    """A child process could not be started. `details` has the system's `errno`, if any."""
    DENIED = "denied"
    """The gate refused the action."""
    FORBIDDEN = "forbidden"
    """The policy forbids this."""
    BUDGET = "budget"
    """A budget is used up."""
    AUDIT_UNAVAILABLE = "audit_unavailable"
    """The audit record cannot be written, so nothing may act."""
    NO_SANDBOX = "no_sandbox"
    """The action needs a sandbox, and none works here."""
    OUTSIDE_LIMITS = "outside_limits"
    """The path is outside what the sandbox allows."""
    BAD_PATCH = "bad_patch"
    """The patch is malformed, or does not fit the file."""
    WRITE_FAILED = "write_failed"
    """A patch could not be written."""
    NO_CHECKPOINT = "no_checkpoint"
    """The files have no checkpoint from that time."""
    PLUGIN_FAILED = "plugin_failed"
    """The plugin could not be loaded."""
    PLUGIN_CRASHED = "plugin_crashed"
    """The plugin's worker died during the call, so the outcome is unknown."""
    CANNOT_CROSS = "cannot_cross"
    """A value or a call works only within one process, and the plugin has its own."""
    SERVICE_MISSING = "service_missing"
    """No plugin provides a required service."""
    CYCLE = "cycle"
    """Plugins wait for each other's services."""
    AUTH = "auth"
    """The model provider refused the credentials."""
    QUOTA = "quota"
    """The account at the model provider has no credit left."""
    RATE_LIMIT = "rate_limit"
    """The model provider asks for fewer requests."""
    OVERLOAD = "overload"
    """The model provider is overloaded."""
    NETWORK = "network"
    """The connection to the model provider failed."""
    WINDOW_EXCEEDED = "window_exceeded"
    """The request is too long for the model's context window."""
    REFUSAL = "refusal"
    """The provider withheld the answer under its content policy."""
    BAD_REQUEST = "bad_request"
    """The model provider refused the request."""
    STEP_LIMIT = "step_limit"
    """The turn reached its limit of steps."""
    TRUNCATED_REPLY = "truncated_reply"
    """The model's replies were cut off."""
    EMPTY_REPLY = "empty_reply"
    """The model's replies were empty."""
    INVALID_OUTPUT = "invalid_output"
    """The answer did not fit the turn's `output_schema`."""
    RUNTIME_FAILED = "runtime_failed"
    """The Codex server failed."""
    HARNESS_FAILED = "harness_failed"
    """An ACP agent failed."""
    MCP_LOST = "mcp_lost"
    """The connection to an MCP server was lost."""
    MCP_UNAVAILABLE = "mcp_unavailable"
    """An MCP server is not running."""
    LOGIN_NEEDED = "login_needed"
    """An MCP server needs a login."""
    LOGIN_FAILED = "login_failed"
    """The login to an MCP server failed."""


class ErrorData(TypedDict):
    """The `data` of an RPC error."""

    kind: str
    """An `ErrorKind`, or a plugin's own."""
    detail: NotRequired[str]
    """The cause, for the errors whose message JSON-RPC fixes."""
    turn_id: NotRequired[str]
    """With `busy`, the running turn."""
    errno: NotRequired[int | None]
    """With `spawn_failed`, the system's error number."""


class HostError(Exception):
    """A failure whose message is meant for the user: it names the cause and the way out.

    Over RPC, `kind` becomes the error's `data.kind`, and `details` its other members.
    Any other exception is a bug: it is logged, and the client learns only its type.
    """

    kind = "error"

    def __init__(self, message: str, *, kind: str | None = None, **details: Any) -> None:
        super().__init__(message)
        self.kind = kind or self.kind
        self.details = details


class ScopeClosed(HostError):
    """The scope is closing or closed: it takes nothing new, and its calls were cancelled."""

    kind = "scope_closed"


class Conflict(HostError):
    """Two owners claim one name."""

    kind = "conflict"


class NotFound(HostError):
    """Nothing goes by that name."""

    kind = "not_found"


class InvalidArguments(HostError):
    """The arguments do not fit the signature of a method or a tool."""

    kind = "invalid_params"


class SpawnError(HostError):
    """A child process could not be started. `details` has the system's `errno`, if any."""

    kind = "spawn_failed"
