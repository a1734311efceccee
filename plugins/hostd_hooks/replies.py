"""What a script's exit code and output ask for."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from runtime_bridge import Decision

_DECISIONS: dict[str, Decision] = {
    "allow": "allow",
    "approve": "allow",
    "ask": "ask",
    "defer": "ask",
    "deny": "deny",
    "block": "deny",
}
_TEXT_IS_CONTEXT = ("SessionStart", "SubagentStart", "UserPromptSubmit")


@dataclass(frozen=True, slots=True)
class HookReply:
    """One script's answer. The default asks for nothing."""

    decision: Decision | None = None
    """To block is to deny."""
    reason: str = ""
    context: str = ""
    """Text for the model."""
    message: str = ""
    """Text for the user."""
    stops: bool = False
    """Whether the whole turn is to end."""
    updated_input: dict[str, Any] | None = None
    updated_output: Any = None


def read_reply(event: str, code: int, stdout: str, stderr: str) -> HookReply:
    """Exit code 2 blocks, and with 0 the output counts. Raises `ValueError` for a failure."""
    objection = objection_in(stdout)
    if code == 2:
        said = objection or HookReply()
        reason = stderr.strip() or said.reason or f"A {event} hook blocked this, with no reason."
        return HookReply("deny", reason, stops=said.stops)
    if reply := objection if code else _from_json(stdout):
        return reply
    if code:
        raise ValueError(f"it exited with {code}. {stderr.strip()[-500:]}".strip())
    if stdout.lstrip().startswith("{"):
        raise ValueError("its output is not valid JSON")
    return HookReply(context=stdout.strip() if event in _TEXT_IS_CONTEXT else "")


def objection_in(stdout: str) -> HookReply | None:
    """An answer that blocks, asks or stops. It counts whatever the exit code is."""
    reply = _from_json(stdout)
    return reply if reply and (reply.stops or reply.decision in ("deny", "ask")) else None


def _from_json(stdout: str) -> HookReply | None:
    said = None
    with suppress(ValueError, RecursionError):
        said = json.loads(stdout)
    if not isinstance(said, dict):
        return None
    specific = _table(said.get("hookSpecificOutput"))
    permission = _table(specific.get("decision"))
    stops = said.get("continue") is False or permission.get("interrupt") is True
    words = specific.get("permissionDecision"), permission.get("behavior"), said.get("decision")
    reasons = (
        specific.get("permissionDecisionReason"),
        permission.get("message"),
        said.get("reason"),
    )
    return HookReply(
        decision=_DECISIONS.get(_text(*words).lower()),
        reason=_text(said.get("stopReason") if stops else None, *reasons),
        context=_text(specific.get("additionalContext")),
        message=_text(said.get("systemMessage")),
        stops=stops,
        updated_input=_table(specific.get("updatedInput") or permission.get("updatedInput"))
        or None,
        updated_output=specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput")),
    )


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(*values: object) -> str:
    return next((value.strip() for value in values if isinstance(value, str) and value.strip()), "")
