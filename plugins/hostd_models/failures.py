"""Classifies a failed request: why it failed, whether a retry can help, and what the user can do.

Status codes alone are misleading: a spent quota is a 429 at one vendor and a 400 at another, and a
full context window is a 400 everywhere. So the error's text is checked first.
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

from .urls import basic_token

_MAX_QUOTED = 600
_SMALLEST_WINDOW = 256
_WINDOW = re.compile(
    r"context[_ ](length|window|size|limit)|prompt is too long|input is too long"
    r"|maximum (model|prompt) length|exceeds the maximum number of tokens|request_too_large"
    r"|reduce the length of the messages|model token limit|prompt (token count of|exceeds max)"
    r"|exceed the configured limit"
)
_NAMED_WINDOW = re.compile(
    r"(?:(?:context|model|prompt) (?:size|window|length) (?:\(|of only|of|is)|(?:tokens|\d) >"
    r"|(?:configured|the) limit of|tokens allowed \(|token limit:) ?(\d[\d,]{1,10}+)(k\b)?+"
    r"(?!\.\d| ?(?:[kmg]i?b\b|char|page|image|message|item))"  # which counts no tokens
)
_REFUSAL = re.compile(
    r"content_(filter|policy)|(cyber|bio)_policy|content management policy|content exists risk"
    r"|violating our usage polic|content filtering policy|requires moderation"
)
_OVER_MINUTE_LIMIT = "request too large for"
"""A 429 for a request above a whole minute's allowance, so that no wait can help."""
_STOPPED_FOR_REVIEW = "misalignment_policy_violation"
"""OpenAI's code for a conversation that it stopped because of what the agent did."""
_BAD_KEY = re.compile(r"api key not valid|pass a valid api key|incorrect api key")
_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_(error|hard_limit|not_active)"
    r"|usage_limit_reached|api usage limits|credit_balance_exhausted|(spend|usage)_limit_exceeded"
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


class RequestFailure(Exception):
    """A failed request, before `explain` adds the URL and masks secrets."""

    def __init__(
        self,
        kind: FailureKind,
        summary: str,
        hint: str = "",
        *,
        detail: str = "",
        status: int | None = None,
        retry_after: float | None = None,
        adaptable: bool = False,
    ) -> None:
        super().__init__(summary)
        self.kind = kind
        self.summary = summary
        """Completes a sentence that starts with the server's URL."""
        self.hint = hint
        self.detail = detail
        """Text from the server or a library, which may contain a secret."""
        self.status = status
        self.retry_after = _wait_from_message(detail) if retry_after is None else retry_after
        self.adaptable = adaptable
        """Whether the server might accept the request with a workaround applied."""

    def explain(self, route: ModelRoute, url: str) -> ModelError:
        """Build the `ModelError` that the user sees."""
        detail = _sanitize(self.detail, route)
        cause = f"{url} {self.summary}: {detail}" if detail else f"{url} {self.summary}"
        message = f"{cause.rstrip('.')}. {self.hint or self._default_hint(route)}"
        window = self._named_window()
        return ModelError(self.kind, message.strip(), self.retry_after, context_window=window)

    def _named_window(self) -> int | None:
        words = self.detail.lower()
        if self.kind != "window_exceeded" or _OVER_MINUTE_LIMIT in words or "bytes" in words:
            return None
        if not (found := _NAMED_WINDOW.search(words)):
            return None
        window = int(found[1].replace(",", "")) * (1_000 if found[2] else 1)
        return window if window >= _SMALLEST_WINDOW else None

    def _default_hint(self, route: ModelRoute) -> str:
        entry = f"[model_providers.{route.provider}]"
        if self.status == 407:
            return "Put the proxy's user name and password in its URL."
        if self.status in (404, 405, 501):
            if re.search(r"\bmodel\b", self.detail, re.IGNORECASE):
                return f"Check that this server has the model {route.model!r}."
            other = "responses" if route.wire_api == "chat" else "chat"
            return f'Check base_url in {entry} (most end in /v1), or set wire_api = "{other}".'
        if self.status and 300 <= self.status < 400:
            return f"Redirects are not followed. Put the new address in base_url in {entry}."
        if self.kind == "window_exceeded" and route.info.window_hint:
            size = f" of {route.context_window:,} tokens" if route.context_window else ""
            return f"The model's window{size} is too small for this. {route.info.window_hint}"
        return {
            "refusal": "Reword the request, or choose another model.",
            "auth": f"Check the API key for {entry}."
            if route.api_key
            else f"No API key was sent: name its variable with env_key in {entry}.",
            "quota": "Add credit to the account or raise its limit, or choose another provider.",
            "rate_limit": "Wait a while, or raise the account's limits.",
            "overload": "Try again later.",
            "window_exceeded": "Start a new session, or choose a model with a larger window.",
        }.get(self.kind, "")


def failure_from_response(status: int, headers: Mapping[str, str], body: bytes) -> RequestFailure:
    """Classify an HTTP error response."""
    text = body.decode(errors="replace")
    try:
        detail, codes, _ = _read(json.loads(text))
    except (ValueError, RecursionError):
        detail, codes = re.sub(r"<[^<>]*>", " ", text), ""
    if _STOPPED_FOR_REVIEW in codes:
        return _stopped_for_review(detail)
    if 300 <= status < 400:
        detail = headers.get("location", "").partition("?")[0]
    wait = retry_after(headers, time.time())
    if headers.get("x-should-retry") == "false":  # Both vendors' own clients obey this.
        wait = math.inf
    kind = _classify(status, detail, codes)
    # llama.cpp rejects a bad request with 500.
    adaptable = status in (400, 404, 422, 500) and kind in ("bad_request", "overload")
    summary = f"answered {status}"
    return RequestFailure(
        kind, summary, detail=detail, status=status, retry_after=wait, adaptable=adaptable
    )


def failure_from_event(event: Mapping[str, Any]) -> RequestFailure:
    """Classify an error event in a stream that began with a success status."""
    detail, codes, status = _read(event)
    if _STOPPED_FOR_REVIEW in codes:
        return _stopped_for_review(detail)
    kind = _classify(status, detail, codes)
    return RequestFailure(kind, "reported an error", detail=detail, adaptable=kind == "bad_request")


def content_filter_failure(detail: str = "") -> RequestFailure:
    """Return the failure for an answer that a content filter withheld."""
    summary = "withheld the answer under its content policy"
    return RequestFailure("refusal", summary, detail=detail)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the seconds to wait according to the response headers, if they say."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(value := float(headers[name])):
                return max(value / per_second, 0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - now, 0)
    return None


def _stopped_for_review(detail: str) -> RequestFailure:
    """No workaround may get past this. Nor is it a `refusal`, which would remove history."""
    hint = "Check what the agent did in this session before you go on."
    return RequestFailure("bad_request", "stopped the conversation", hint, detail=detail)


def _wait_from_message(detail: str) -> float | None:
    """Find a wait time in an error's text. Gemini and errors in streams give it only there."""
    if not (found := _WAIT.search(detail)):
        return None
    minutes, number, unit = found.groups("0")
    return 60 * int(minutes) + float(number) / (1000 if unit.lower() == "ms" else 1)


def _read(body: Any) -> tuple[str, str, int | None]:
    """Extract the message, the codes and any HTTP status from an error body of any known shape."""
    if isinstance(body, list) and body:
        body = body[0]
    error = (body.get("error") or body) if isinstance(body, dict) else body
    if not isinstance(error, dict):
        return str(error), "", None
    detail = str(error.get("message") or error.get("detail") or json.dumps(error))
    if error.get("param") and str(error["param"]) not in detail:
        detail += f" ({error['param']})"
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):
        detail += f" ({upstream['raw']})"  # OpenRouter's own message says only that one failed.
    if isinstance(review := error.get("misalignment"), dict) and review.get("detailed_explanation"):
        detail += f" ({review['detailed_explanation']})"
    code = error.get("code")
    status = int(str(code)) if re.fullmatch(r"[45][0-9][0-9]", str(code)) else None
    return detail, f"{code} {error.get('type')}", status


def _classify(status: int | None, detail: str, codes: str) -> FailureKind:
    words = f"{codes} {detail}".lower()
    if _QUOTA.search(words):
        return "quota"
    if _OVER_MINUTE_LIMIT in words or (status != 429 and _WINDOW.search(words)):
        return "window_exceeded"
    if _REFUSAL.search(words):
        return "refusal"
    if _BAD_KEY.search(words):
        return "auth"
    if status is not None:
        return _BY_STATUS.get(status, "overload" if status >= 500 else "bad_request")
    return next((k for code, k in _BY_CODE.items() if re.search(code, codes.lower())), "overload")


def _sanitize(detail: str, route: ModelRoute) -> str:
    """Reduce a server's text to one short line without secrets or control characters."""
    base = urlsplit(route.base_url)
    values = [*route.headers.values(), *route.query.values(), *dict(parse_qsl(base.query)).values()]
    values += [basic_token(base), base.password or ""]
    secrets = {word for value in values for word in value.split() if len(word) >= 8}
    secrets |= set((route.api_key or "").split())
    spellings = {s for x in secrets for s in (x, quote(x), quote_plus(x))}
    for secret in sorted(spellings, key=len, reverse=True):
        # A short placeholder key, such as "x", must not blank out parts of words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        detail = re.sub(pattern, "[secret]", detail)
    line = " ".join(detail.split())
    line = line if len(line) <= _MAX_QUOTED else f"{line[:_MAX_QUOTED]}…"
    return "".join(filter(str.isprintable, line))
