"""OAuth, by the SDK, with its tokens in auth.json. The daemon never opens a browser by itself."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from mcp.client.oauth import (
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    client_credentials,
)

from runtime_bridge import Credentials, HostError
from runtime_bridge.protocol import McpLogin

from .entry import OAuth
from .http import HttpTransport
from .launch import ServerLaunch
from .secrets import login_name

FORMAT = 1

_LOCAL = "local"  # the SDK serves many users and browser sessions; here there is one


class TokenStore:
    """One server's `OAuthStore`. No method awaits, so each is atomic."""

    def __init__(self, credentials: Credentials, server: str) -> None:
        self._credentials = credentials
        self._name = login_name(server)

    async def get(self, key: StoreKey, /) -> str | None:
        return self._read().get(str(key), (None, None))[0]

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        values = self._read()
        if values.pop(str(key), (None, None))[0] != expected:
            return False
        if value is not None:
            values[str(key)] = value, ttl and time.time() + ttl
        stored = json.dumps({"format": FORMAT, "values": values})
        self._credentials.set(self._name, stored if values else None)
        return True

    def _read(self) -> dict[str, tuple[str | None, float | None]]:
        stored = json.loads(self._credentials.get(self._name, {}) or "{}")
        if stored.get("format", FORMAT) != FORMAT:
            raise HostError(
                f"The login {self._name} in auth.json has format {stored['format']}, and this"
                f" hostd reads format {FORMAT}. Upgrade hostd to use it.",
                kind="unsupported_format",
            )
        values = stored.get("values", {})
        return {key: (v, end) for key, (v, end) in values.items() if not end or end > time.time()}


def brings_credentials(launch: ServerLaunch) -> bool:
    """Whether the entry has its own credentials, in a header or in the URL."""
    headers = map(str.lower, launch.entry.http_headers)
    return "authorization" in headers or "@" in urlsplit(launch.entry.url or "").netloc


async def authorization(launch: ServerLaunch) -> UserAuth:
    """Return the server's OAuth handler. It changes no request until the user has logged in."""
    oauth, entry = launch.entry.oauth or OAuth(), launch.entry
    settings: dict[str, Any] = {
        "issuer": oauth.issuer,
        "scopes": entry.scopes,
        "resource": entry.oauth_resource,
        # A metadata document has one redirect URI for all issuers. That is safe only if the issuer
        # is fixed.
        "allow_fixed_redirect_uri": bool(oauth.issuer and oauth.client_metadata_url),
    }
    if oauth.client_id:
        issuer = oauth.issuer
        if issuer is None:
            issuer = (await _auth(launch, settings).discover()).authorization_server.issuer
        settings["client"] = RegisteredClient(
            issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret
        )
    if oauth.grant == "client_credentials":
        settings |= {"grant": client_credentials, "scopes": entry.scopes or []}
    return _auth(launch, settings)


async def begin_login(launch: ServerLaunch, port: int, challenge: Challenge | None) -> McpLogin:
    """Start an OAuth login. Return the URL to open, its state and the callback port."""
    oauth = launch.entry.oauth or OAuth()
    if brings_credentials(launch) or oauth.grant == "client_credentials":
        raise HostError("The server has credentials and needs no login.", kind="invalid_config")
    port = oauth.callback_port or port
    redirect_uri = f"http://127.0.0.1:{port}/{{issuer_hash}}/callback"
    with _explained():
        request = await (await authorization(launch)).start_authorization(
            challenge, session_id=_LOCAL, redirect_uri=redirect_uri
        )
    return {"url": request.url, "state": request.state, "port": port}


async def finish_login(launch: ServerLaunch, callback_url: str) -> None:
    """Exchange the code in the callback URL for tokens, and store them."""
    with _explained():
        await (await authorization(launch)).finish_authorization(callback_url, session_id=_LOCAL)


def _auth(launch: ServerLaunch, settings: dict[str, Any]) -> UserAuth:
    http = HttpTransport(launch)
    try:
        app = OAuthApp(
            "hostd",
            store=TokenStore(launch.services.credentials, launch.name),
            client_metadata_url=(launch.entry.oauth or OAuth()).client_metadata_url,
            server_settings={http.url: ServerSettings(**settings)},
            http_client_factory=http.client,
        )
        return app.auth(http.url, user_id=_LOCAL)
    except ValueError as error:
        raise HostError(f"Invalid OAuth settings: {error}.", kind="invalid_config") from None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        raise HostError(
            f"{error.issuer} does not let clients register themselves. Register one with the"
            f" redirect URI {error.redirect_uri}, then put its `client_id` and that"
            " `callback_port` in the server's `oauth` table.",
            kind="login_failed",
        ) from None
    except OAuthError as error:
        cause = error.__cause__ if isinstance(error.__cause__, HostError) else error
        raise HostError(f"The login failed: {cause}", kind="login_failed") from None
