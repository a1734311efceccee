"""An error that Codex reports, as one of the kinds that hostd has for every runtime. Pure."""

from runtime_bridge import FailureKind, HostError, ModelError

from .server import Json, ServerFailed

_KINDS: dict[str, FailureKind] = {
    "contextWindowExceeded": "window_exceeded",
    "sessionBudgetExceeded": "quota",
    "apiKeySpendLimitExceeded": "quota",
    "organizationSpendLimitExceeded": "quota",
    "projectSpendLimitExceeded": "quota",
    "usageLimitExceeded": "quota",
    "rateLimitExceeded": "rate_limit",
    "flexUnavailable": "overload",
    "internalServerError": "overload",
    "policyCapacityUnavailable": "overload",
    "serverOverloaded": "overload",
    "unauthorized": "auth",
    "badRequest": "bad_request",
    "cyberPolicy": "refusal",
    "misalignmentPolicyViolation": "refusal",
    "modelNotFound": "bad_request",
    "httpConnectionFailed": "network",
    "responseStreamConnectionFailed": "network",
    "responseStreamDisconnected": "network",
    "responseTooManyFailedAttempts": "network",
}
_STATUSES: dict[int, FailureKind] = {401: "auth", 403: "auth", 408: "network", 429: "rate_limit"}


def failure_of(error: Json) -> HostError:
    """Convert an error that Codex reports to a `HostError` of the matching kind."""
    message, kind = f"Codex failed: {error_text(error)}", _kind(error.get("codexErrorInfo"))
    return ModelError(kind, message) if kind else ServerFailed(message)


def error_text(error: Json) -> str:
    """Return an error's message and details. During a retry only the details name the cause."""
    return " ".join(filter(None, (error["message"], error.get("additionalDetails"))))


def _kind(info: str | Json | None) -> FailureKind | None:
    if not isinstance(info, dict):
        return _KINDS.get(info or "")
    match next(iter(info.items()), ("", None)):
        case _, {"httpStatusCode": int(status)} if status >= 400:
            return _STATUSES.get(status, "overload" if status >= 500 else "bad_request")
        case name, _:
            return _KINDS.get(name)
    return None
