"""The events around a tool call."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from runtime_bridge import (
    Action,
    Conflict,
    Effects,
    Event,
    NotFound,
    RuntimeBridge,
    ToolCall,
    ToolContext,
    ToolOutput,
    Verdict,
    hookimpl,
)

from .file import CommandHook
from .replies import HookReply
from .sessions import HookedSession, HookedSessions
from .views import Selector, ToolView, views_of

_STRICTNESS = (None, "allow", "ask", "deny")

_Seen = tuple[CommandHook, ToolView, HookReply]


@dataclass(frozen=True, slots=True)
class _Checked:
    """A call as the `PreToolUse` hooks left it, and their verdict."""

    arguments: Mapping[str, Any]
    views: list[list[ToolView]]
    verdict: Verdict | None
    seen: list[_Seen]


class CallHooks:
    """Runs `PreToolUse`, `PermissionRequest` and `Notification`. The gate has the last word."""

    def __init__(self, sessions: HookedSessions) -> None:
        self._sessions = sessions
        self._checked: dict[tuple[str, str], _Checked] = {}

    def register(self, bridge: RuntimeBridge) -> None:
        results = ResultHooks(self._sessions)
        bridge.add_hooks(self)
        bridge.add_hooks(results, sessions=results)
        bridge.listen("approval.requested", partial(self._on_approval, bridge))

    @hookimpl(trylast=True)
    async def hostd_resolve_call(self, call: ToolCall, context: ToolContext) -> ToolCall | None:
        session = await self._sessions.load(context)
        if not (session and session.of("PreToolUse")):
            return None
        try:
            arguments = dict(json.loads(call.arguments or "{}"))
        except (ValueError, TypeError, RecursionError):
            return None  # the gate tells the model what is wrong
        key = session.id, context.call_id
        checked = self._checked[key] = await _check(session, context.call_id, call.name, arguments)
        context.bridge.defer(lambda: self._checked.pop(key, None))
        if checked.arguments == arguments:
            return None
        return replace(call, arguments=json.dumps(checked.arguments))

    @hookimpl
    async def hostd_verdict(self, action: Action) -> Verdict | None:
        """Hooks run here for what they have not seen: a harness's own tool, or a link's target."""
        session = self._sessions.get(action.session_id)
        if not (session and session.of("PreToolUse")):
            return None
        tool, arguments, effects = action.tool, action.arguments, action.effects
        checked = self._checked.get((session.id, action.call_id))
        if checked and checked.verdict and checked.verdict.decision == "deny":
            return checked.verdict
        if checked and checked.views == views_of(tool, arguments, session.place.cwd, effects):
            return checked.verdict
        seen = checked.seen if checked else ()
        checked = await _check(session, action.call_id, tool, arguments, effects, seen)
        if checked.arguments != arguments:
            changed = json.dumps(checked.arguments)
            return Verdict("deny", f"A hook wants this call made with {changed} instead.")
        return checked.verdict

    def _on_approval(self, bridge: RuntimeBridge, approval: Event) -> None:
        if session := self._sessions.get(approval["session_id"]):
            bridge.spawn(_answer, session, approval)


async def _check(
    session: HookedSession,
    call_id: str,
    tool: str,
    arguments: Mapping[str, Any],
    effects: Effects | None = None,
    earlier: Sequence[_Seen] = (),
) -> _Checked:
    """Run the hooks in order. Each sees the call as the one before it left it."""
    seen, cwd, selected = list[_Seen](), session.place.cwd, Selector()
    for hook in session.of("PreToolUse"):
        for view in selected(hook, views_of(tool, arguments, cwd, effects)):
            if known := [each for each in earlier if each[:2] == (hook, view)]:
                seen += known
                continue
            reply = await session.run(hook, _about(view) | {"tool_use_id": call_id})
            if reply.stops:
                await session.stop_turn(reply.reason)
                reply = replace(reply, decision="deny")
            if reply.updated_input and reply.decision != "deny":
                try:
                    arguments = view.rewritten(arguments, reply.updated_input)
                except ValueError as error:
                    reply = HookReply("deny", f"A hook's updatedInput cannot be used: {error}.")
            if reply.context:
                session.notes.setdefault(call_id, []).append(reply.context)
            seen.append((hook, view, reply))
    replies = (reply for *_, reply in seen)
    strictest = max(replies, key=lambda each: _STRICTNESS.index(each.decision), default=HookReply())
    reason = strictest.reason or "A PreToolUse hook decided this."
    verdict = Verdict(strictest.decision, reason) if strictest.decision else None
    return _Checked(arguments, views_of(tool, arguments, cwd), verdict, seen)


async def _answer(session: HookedSession, approval: Event) -> None:
    """Let the hooks answer an approval. Only a person can let a call out of the sandbox."""
    effects = Effects(command=approval.get("command"))
    views = views_of(approval["tool"], approval["arguments"], session.place.cwd, effects)
    selected = Selector()
    replies = [
        await session.run(hook, _about(view))
        for hook in session.of("PermissionRequest")
        for view in selected(hook, views)
    ]
    denial = next((reply for reply in replies if reply.decision == "deny"), None)
    allowed = any(reply.decision == "allow" and not reply.updated_input for reply in replies)
    if not denial and (not allowed or approval.get("outside") or "host" in approval):
        kind, message = "permission_prompt", f"hostd needs your approval for {approval['tool']}."
        await session.fire("Notification", kind, notification_type=kind, message=message)
        return
    answer = {"decision": "deny", "reason": denial.reason} if denial else {"decision": "allow"}
    with suppress(NotFound, Conflict):  # a person was quicker
        await session.bridge.call(
            "approval.respond", {"approval_id": approval["approval_id"], **answer}
        )
    if denial and denial.stops:
        await session.stop_turn(denial.reason)


class ResultHooks:
    """Runs `PostToolUse` and `PostToolUseFailure`.

    As a container, it holds the sessions whose results it may change. The others keep live output.
    """

    def __init__(self, sessions: HookedSessions) -> None:
        self._sessions = sessions

    def __contains__(self, session_id: object) -> bool:
        session = self._sessions.get(str(session_id))
        events = "PostToolUse", "PostToolUseFailure"
        return bool(session and (session.notes or session.late_context or session.of(*events)))

    @hookimpl
    async def hostd_after_call(self, action: Action, output: ToolOutput) -> ToolOutput | None:
        if not (session := self._sessions.get(action.session_id)):
            return None
        notes = session.notes.pop(action.call_id, [])
        views = views_of(action.tool, action.arguments, session.place.cwd, action.effects)
        events = ["PostToolUseFailure"] if output.failed else []
        if action.effects.command or not output.failed:  # as in Codex, whatever its exit code
            events.append("PostToolUse")
        selected = Selector()
        for hook in session.of(*events):
            for view in selected(hook, views):
                fields = _about(view) | {"tool_use_id": action.call_id}
                if hook.event == "PostToolUse":
                    fields["tool_response"] = _response(view, output)
                else:
                    fields["error"] = output.text
                reply = await session.run(hook, fields)
                if reply.updated_output is not None:
                    output = ToolOutput(_as_text(reply.updated_output), failed=output.failed)
                if reply.decision == "deny" and not action.effects.writes:
                    output = ToolOutput(
                        "The call ran, and a hook withheld its result.", failed=True
                    )
                notes += [reply.reason if reply.decision == "deny" else "", reply.context]
                if reply.stops:
                    await session.stop_turn(reply.reason)
        notes += session.take_late_context()
        return replace(output, text="\n\n".join(filter(None, [output.text, *notes])))


def _about(view: ToolView) -> dict[str, Any]:
    return {"tool_name": view.names[0], "tool_input": view.input}


def _response(view: ToolView, output: ToolOutput) -> dict[str, Any]:
    response = {**output.details, "output": output.text, "success": not output.failed}
    if "Bash" in view.names:
        return response | {"stdout": output.text, "stderr": "", "interrupted": False}
    return response | ({"filePath": view.input["file_path"]} if "file_path" in view.input else {})


def _as_text(updated: object) -> str:
    match updated:
        case str():
            return updated
        case {"stdout": str(stdout), **rest}:
            return stdout + str(rest.get("stderr") or "")
    return json.dumps(updated, ensure_ascii=False)
