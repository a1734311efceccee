"""Why a request failed, whether another try can help, and what the user can do about it.

Status codes alone mislead: a spent quota is a 429 at one vendor and a 400 at another, and a full
window is a 400 everywhere. So the error's own words count first.
"""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from runtime_bridge import FailureKind, ModelError, ModelRoute

from .network import basic_token

_MAX_QUOTED = 600
_WINDOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long"
    r"|maximum (model|prompt) length|exceeds the maximum number of tokens|request_too_large"
    r"|reduce the length of the messages|model token limit|prompt (token count of|exceeds max)"
)
_NEVER_FITS = "request too large for"
"""A 429 for a request above a whole minute's allowance, so that no wait can help."""
_BAD_KEY = re.compile(r"api key not valid|pass a valid api key|incorrect api key")
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_(error|hard_limit|not_active)"
    r"|usage_limit_reached|api usage limits"
)
_WAIT = re.compile(
    r"(?:try again|retry) (?:in|after) (?:(\d{1,4})m)?(\d{1,6}(?:\.\d+)?) ?(ms|s)", re.IGNORECASE
)
_BY_STATUS: Mapping[int, FailureKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    407: "auth",
    408: "network",
    409: "overload",
    413: "window_exceeded",
    429: "rate_limit",
    501: "bad_request",
}
_BY_CODE: Mapping[str, FailureKind] = {
    r"authentication|permission|api_key": "auth",
    r"rate_limit": "rate_limit",
    r"invalid|not_found|policy|image|bad_?request|mismatch": "bad_request",
}


class Failure(Exception):
    """A `ModelError` in the making, raised by code that knows neither the URL nor the secrets."""

    def __init__(
        self,
        kind: FailureKind,
        what: str,
        hint: str = "",
        *,
        said: str = "",
        status: int | None = None,
        retry_after: float | None = None,
        negotiable: bool = False,
    ) -> None:
        super().__init__(what)
        self.kind = kind
        self.what = what
        """Completes a sentence that starts with the server's URL."""
        self.hint = hint
        self.said = said
        """Words from outside, which may echo a secret."""
        self.status = status
        self.retry_after = _named_wait(said) if retry_after is None else retry_after
        self.negotiable = negotiable
        """The server took offence at the request, and might take a changed one."""

    def explain(self, route: ModelRoute, url: str) -> ModelError:
        said = _quotable(self.said, route)
        cause = f"{url} {self.what}: {said}" if said else f"{url} {self.what}"
        message = f"{cause.rstrip('.')}. {self.hint or self._way_out(route)}"
        return ModelError(self.kind, message.strip(), self.retry_after)

    def _way_out(self, route: ModelRoute) -> str:
        entry = f"[model_providers.{route.provider}]"
        if self.status == 407:
            return "Put the proxy's user name and password in its URL."
        if self.status in (404, 405, 501):
            if re.search(r"\bmodel\b", self.said, re.IGNORECASE):
                return f"Check that this server has the model {route.model!r}."
            other = "responses" if route.wire_api == "chat" else "chat"
            return f'Check base_url in {entry} (most end in /v1), or set wire_api = "{other}".'
        if self.status and 300 <= self.status < 400:
            return f"Keys do not follow redirects: put the new address in base_url in {entry}."
        return {
            "auth": f"Check the API key for {entry}."
            if route.api_key
            else f"No API key was sent: name its variable with env_key in {entry}.",
            "quota": "Add credit to the account, or choose another provider.",
            "rate_limit": "Wait a while, or raise the account's limits.",
            "overload": "Try again later.",
            "window_exceeded": "Start a new session, or choose a model with a larger window.",
        }.get(self.kind, "")


def failure_of(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    """From a response that is not a success."""
    text = body.decode(errors="replace")
    try:
        said, codes, _ = _read(json.loads(text))
    except (ValueError, RecursionError):
        said, codes = re.sub(r"<[^<>]*>", " ", text), ""
    if 300 <= status < 400:
        said = headers.get("location", "").partition("?")[0]
    wait = retry_after(headers, time.time())
    if headers.get("x-should-retry") == "false":  # Both vendors' own clients obey this.
        wait = math.inf
    kind = _classify(status, said, codes)
    # llama.cpp refuses with 500.
    negotiable = status in (400, 404, 422, 500) and kind in ("bad_request", "overload")
    what = f"answered {status}"
    return Failure(kind, what, said=said, status=status, retry_after=wait, negotiable=negotiable)


def failure_in(event: Mapping[str, Any]) -> Failure:
    """From an error inside a stream that began as a success."""
    said, codes, status = _read(event)
    kind = _classify(status, said, codes)
    return Failure(kind, "reported an error", said=said, negotiable=kind == "bad_request")


def filtered(said: str = "") -> Failure:
    hint = "Reword the request, or choose another model."
    return Failure("bad_request", "withheld the answer under its content policy", hint, said=said)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(value := float(headers[name])):
                return max(value / per_second, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - now, 0)
    return None


def _named_wait(said: str) -> float | None:
    """Gemini says how long to wait only in words, and so do others inside a stream."""
    if not (found := _WAIT.search(said)):
        return None
    minutes, number, unit = found.groups("0")
    return 60 * int(minutes) + float(number) / (1000 if unit.lower() == "ms" else 1)


def _read(body: Any) -> tuple[str, str, int | None]:
    """An error's message, its codes, and any HTTP status among them, from every known shape."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return str(error), "", None
    said = str(error.get("message") or error.get("detail") or json.dumps(error))
    if error.get("param") and str(error["param"]) not in said:
        said += f" ({error['param']})"
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):
        said += f" ({upstream['raw']})"  # OpenRouter's own message says only that one failed.
    code = error.get("code")
    status = int(str(code)) if re.fullmatch(r"[45][0-9][0-9]", str(code)) else None
    return said, f"{code} {error.get('type')}", status


def _classify(status: int | None, said: str, codes: str) -> FailureKind:
    words = f"{codes} {said}".lower()
    if _QUOTA.search(words):
        return "quota"
    if _NEVER_FITS in words or (status != 429 and _WINDOW.search(words)):
        return "window_exceeded"
    if _BAD_KEY.search(words):
        return "auth"
    if status is not None:
        return _BY_STATUS.get(status, "overload" if status >= 500 else "bad_request")
    return next((k for code, k in _BY_CODE.items() if re.search(code, codes.lower())), "overload")


def _quotable(said: str, route: ModelRoute) -> str:
    """One short line, without secrets or control characters."""
    base = urlsplit(route.base_url)
    values = [*route.headers.values(), *route.query.values(), *dict(parse_qsl(base.query)).values()]
    values += [basic_token(base), base.password or ""]
    secrets = {word for value in values for word in value.split() if len(word) >= 8}
    secrets |= set((route.api_key or "").split())
    spellings = {s for x in secrets for s in (x, quote(x), quote_plus(x))}
    for secret in sorted(spellings, key=len, reverse=True):
        # A short placeholder key, such as "x", must not blank out parts of words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        said = re.sub(pattern, "[secret]", said)
    line = " ".join(said.split())
    line = line if len(line) <= _MAX_QUOTED else f"{line[:_MAX_QUOTED]}…"
    return "".join(filter(str.isprintable, line))
