"""Turns what the SDK and httpx raise into a message that names the cause and the way out."""

from urllib.parse import urlsplit

import anyio
import httpx2
import mcp_types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError, OAuthUnavailableError
from mcp.client.streamable_http import StreamableHTTPError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import ValidationError

from runtime_bridge import HostError, InternalError

from .http import HttpTransport
from .launch import LoginNeeded, Lost, ServerLaunch
from .stdio import StdioTransport

_MAX_QUOTED = 4_000
# The SDK raises plain `RuntimeError` and `ValueError` for an answer that it cannot use.
_CAUSED_BY_SERVERS = (
    *(OSError, RuntimeError, ValueError, httpx2.HTTPError, httpx2.InvalidURL, StreamableHTTPError),
    *(anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream),
)


def innermost(error: BaseException) -> BaseException:
    """Return the first exception inside any exception groups."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def explained(
    error: BaseException, launch: ServerLaunch, wire: StdioTransport | HttpTransport
) -> HostError:
    """Convert any error to a `HostError`, which is `Lost` if a retry may help."""
    match error := innermost(error):
        case HostError():
            return error
        case AuthorizationRequiredError():
            message = f"{error}. Run `hostd mcp login {launch.name}`."
            return LoginNeeded(message, challenge=error.challenge)
        case OAuthError():
            kind = Lost if isinstance(error, OAuthUnavailableError) else HostError
            return kind(f"Authorization failed: {error}.")
        case ConnectionClosedError():
            return explained(error.__cause__, launch, wire) if error.__cause__ else Lost(wire.cause)
        case MCPError():
            status = (
                _status(wire.refusal) if isinstance(wire, HttpTransport) and wire.refusal else ""
            )
            message = f"{error.message[:_MAX_QUOTED]}{status}{_pages_to_visit(error)}"
            return Lost(f"It answered with an error: {message}")
        case httpx2.HTTPStatusError():
            return Lost(f"It refused the connection{_status(error.response.status_code)}")
        case httpx2.TransportError():
            host = urlsplit(launch.entry.url or "").hostname
            return Lost(f"The connection to {host} failed: {str(error) or type(error).__name__}.")
        case ValidationError():
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))[:200]
            return Lost(f"The message does not fit the protocol, at {where}: {first['msg']}.")
    if isinstance(error, _CAUSED_BY_SERVERS):
        return Lost(f"{type(error).__name__}: {str(error)[:_MAX_QUOTED]}")
    return InternalError.logged(error)


def _pages_to_visit(error: MCPError) -> str:
    """With this error a server names pages where the user must act first, such as to log in."""
    match error.code, error.data:
        case mcp_types.URL_ELICITATION_REQUIRED, {"elicitations": list(requests)}:
            pages = (each for each in requests[:10] if isinstance(each, dict) and "url" in each)
            lines = (f"\n{each['url']} {each.get('message', '')}"[:_MAX_QUOTED] for each in pages)
            return f"\nAsk the user to open this, and then call again:{''.join(lines)}"
    return ""


def _status(code: int) -> str:
    advice = {401: "its token or headers", 403: "its token or headers", 404: "its `url`"}.get(code)
    return f" (HTTP {code})." + (f" Check {advice}." if advice else "")
