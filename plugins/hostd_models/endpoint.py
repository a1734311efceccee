"""A route's server: its URLs, the headers that it needs, and small JSON requests to it."""

import json
import re
from collections.abc import Set
from contextlib import aclosing, suppress
from urllib.parse import SplitResult, urlencode, urlsplit

from httpx2 import Response

from runtime_bridge import ModelError, ModelRoute

from .client import CONNECTION_ERRORS, HttpClient
from .failures import RequestFailure, failure_from_response
from .urls import address_of, basic_token, parse_url
from .wire import Json, WireFormat, Workaround

_HEADER_NAME = re.compile(r"[!#-'*+.^-z|~0-9-]+")
_MAX_ERROR_BYTES = 64 << 10
_MAX_PAGE_BYTES = 8 << 20
_OPERATION = re.compile(r"/(chat/completions|responses|messages)$")


class Endpoint:
    """The server that a route names. The constructor raises `ModelError` for a bad URL."""

    def __init__(self, wire: WireFormat, client: HttpClient, route: ModelRoute) -> None:
        base = parse_url(route.base_url, "http", "https")
        if base is None:
            raise ModelError(
                "bad_request",
                f"base_url in [model_providers.{route.provider}] must be an http or https URL, "
                'such as "http://localhost:11434/v1".',
            )
        query = "&".join(filter(None, [base.query, urlencode(route.query)]))
        path = wire.path(base.path.rstrip("/"))
        self.url = SplitResult(base.scheme, address_of(base), path, query, "")
        """Where model requests go."""
        self.route = route
        self._wire = wire
        self._client = client

    @property
    def is_plain(self) -> bool:
        """Whether it has no TLS, as a server that the user runs nearby usually has not."""
        return self.url.scheme == "http"

    @property
    def models_url(self) -> SplitResult:
        """The URL of its list of models."""
        query = "&".join(filter(None, [self.url.query, self._wire.models_query]))
        return self.url._replace(path=_OPERATION.sub("/models", self.url.path), query=query)

    def beside(self, path: str) -> SplitResult:
        """Return the URL of a path that lies beside `/v1`."""
        return self.url._replace(path=_OPERATION.sub("", self.url.path).removesuffix("/v1") + path)

    def explain(self, failure: RequestFailure, url: SplitResult) -> ModelError:
        """Turn the failure of a request to one of its URLs into the error that the user sees."""
        return failure.explain(self.route, f"{url.scheme}://{url.netloc}{url.path}")

    def headers(self, accept: str, applied: Set[Workaround] = frozenset()) -> dict[str, str]:
        """Return a request's headers. Raises `RequestFailure` if HTTP forbids one."""
        route = self.route
        headers = {
            "content-type": "application/json",
            "accept": accept,
            "accept-encoding": "identity",  # A compressing proxy would hold deltas back.
            "user-agent": "hostd",
            **self._wire.headers(route, applied),
        }
        if login := basic_token(urlsplit(route.base_url)):
            headers["authorization"] = f"Basic {login}"
        headers |= {name.lower(): value.strip() for name, value in route.headers.items()}
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                summary = f"was not called: the header {name!r} has a character that HTTP forbids"
                hint = "Look for a line break or a curly quote in the API key or in http_headers."
                raise RequestFailure("auth", summary, hint)
        return headers

    async def get(self, url: SplitResult) -> Json:
        """Return a JSON page, which is empty if the server has none there."""
        try:
            return await self._exchange(url, None)
        except RequestFailure as failure:
            if failure.status in (404, 405, 501):
                return {}
            raise

    async def post(self, url: SplitResult, body: Json) -> Json:
        """Post a JSON object, and return the one that comes back."""
        return await self._exchange(url, json.dumps(body).encode())

    async def _exchange(self, url: SplitResult, content: bytes | None) -> Json:
        headers = self.headers("application/json")
        async with self._client.send(url, headers, content, self.route) as response:
            await raise_for_status(response)
            body = await _read(response, _MAX_PAGE_BYTES)
        with suppress(ValueError, RecursionError):
            if isinstance(page := json.loads(body), dict):
                return page
        return {}


async def raise_for_status(response: Response) -> None:
    """Raise `RequestFailure` unless the response is a success."""
    if response.status_code >= 300:
        body = await _read(response, _MAX_ERROR_BYTES)
        raise failure_from_response(response.status_code, response.headers, body)


async def _read(response: Response, limit: int) -> bytes:
    body = bytearray()
    with suppress(*CONNECTION_ERRORS):  # The status matters more than a broken body.
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) >= limit:
                    break
    return bytes(body[:limit])
