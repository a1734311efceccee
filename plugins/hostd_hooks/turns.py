"""The events of a turn: its start, its messages, its compactions and its end."""

from contextlib import suppress
from functools import partial

import anyio

from runtime_bridge import (
    CompactionInfo,
    Event,
    HostError,
    Message,
    RuntimeBridge,
    SurfaceItem,
    TurnInfo,
    hookimpl,
)

from .replies import HookReply
from .sessions import HookedSessions
from .sources import Sources

_BEFORE_A_MESSAGE = 115.0  # after 120 s the Host would go on without these hooks, in silence
_ERRORS = {
    "auth": "authentication_failed",
    "quota": "billing_error",
    "rate_limit": "rate_limit",
    "overload": "overloaded",
    "network": "server_error",
    "bad_request": "invalid_request",
    "window_exceeded": "invalid_request",
}
"""The format's names for the kinds of error."""


class TurnHooks:
    """Runs the hooks of every event that is not about a call, except `SessionEnd`."""

    def __init__(self, sessions: HookedSessions, sources: Sources) -> None:
        self._sessions = sessions
        self._sources = sources

    @hookimpl
    async def hostd_before_turn(self, bridge: RuntimeBridge, turn: TurnInfo) -> str | None:
        is_first = not (turn.resumed or any(_is_answer(item) for item in turn.surface))
        for line in self._warnings(turn) if is_first else ():
            await bridge.call(
                "session.notify", {"session_id": turn.session_id, "text": line[:4_000]}
            )
        if not (session := await self._sessions.load(turn)):
            return None
        session.notes.clear()
        session.prompt = turn.input.text
        replies, starts, session.started = [], not session.started, True
        with anyio.move_on_after(_BEFORE_A_MESSAGE) as waiting:
            if starts and session.is_subagent:
                replies = await session.fire("SubagentStart", session.fields["agent_type"])
            elif starts:
                source = "startup" if is_first else "resume"
                replies = await session.fire("SessionStart", source, source=source)
        if waiting.cancelled_caught:
            await session.tell(f"The hooks at the start were ended after {_BEFORE_A_MESSAGE:g} s.")
        _refuse_if_blocked([reply for reply in replies if reply.stops], "message")
        return _context(replies)

    @hookimpl(specname="hostd_before_turn")
    async def check_prompt(self, turn: TurnInfo) -> str | None:
        """It has a time limit of its own, and by its name runs after `hostd_before_turn`."""
        if turn.resumed or turn.session_id not in self._sessions:
            return None
        return await self.hostd_before_steering(turn, turn.input)

    @hookimpl
    async def hostd_before_steering(self, turn: TurnInfo, message: Message) -> str | None:
        session = self._sessions.get(turn.session_id) or await self._sessions.load(turn)
        if not session or session.is_subagent:
            return None
        late = f"The hooks did not end within {_BEFORE_A_MESSAGE:g} s. Give the slow one a timeout."
        replies = [HookReply("deny", late)]
        with anyio.move_on_after(_BEFORE_A_MESSAGE):
            replies = await session.fire("UserPromptSubmit", None, prompt=message.text)
        _refuse_if_blocked(replies, "message")
        return "\n\n".join(filter(None, [*session.take_late_context(), _context(replies)]))

    @hookimpl
    async def hostd_before_compaction(self, compaction: CompactionInfo) -> None:
        if session := await self._sessions.load(compaction):
            trigger = compaction.trigger
            replies = await session.fire(
                "PreCompact", trigger, trigger=trigger, custom_instructions=None
            )
            if trigger == "auto" and (stop := next((r for r in replies if r.stops), None)):
                await session.stop_turn(stop.reason)
            _refuse_if_blocked(replies, "compaction")

    @hookimpl
    async def hostd_after_compaction(self, compaction: CompactionInfo, summary: str) -> str | None:
        if not (session := self._sessions.get(compaction.session_id)):
            return None
        trigger = compaction.trigger
        ends = await session.fire("PostCompact", trigger, trigger=trigger, compact_summary=summary)
        if trigger == "auto" and (stop := next((reply for reply in ends if reply.stops), None)):
            await session.stop_turn(stop.reason)
        if session.is_subagent:
            return None
        return _context(await session.fire("SessionStart", "compact", source="compact"))

    def on_turn_finished(self, bridge: RuntimeBridge, turn: Event) -> None:
        """Run `Interrupt` or `StopFailure`. Nothing waits for them, since the turn is over."""
        session = self._sessions.get(turn["session_id"])
        if not session or session.is_subagent or turn["status"] == "completed":
            return
        event, kind, fields = "Interrupt", None, {"turn_id": turn["turn_id"]}
        if turn["status"] == "failed":
            event, kind = "StopFailure", _ERRORS.get(turn["error_kind"], "unknown")
            fields |= {"error": kind, "error_details": turn["error"]}
            fields["last_assistant_message"] = turn["text"]
        bridge.spawn(partial(session.fire, event, kind, **fields))

    @hookimpl
    async def hostd_after_turn(self, turn: TurnInfo) -> str | None:
        if not (session := self._sessions.get(turn.session_id)):
            return None
        fields = {"stop_hook_active": turn.sent_back > 0, "last_assistant_message": turn.answer}
        if session.is_subagent:
            fields["agent_transcript_path"] = self._sessions.transcript_of(session.id)
        event = "SubagentStop" if session.is_subagent else "Stop"
        replies = await session.fire(event, session.fields.get("agent_type"), **fields)
        if any(reply.stops for reply in replies):
            return None
        blocks = (reply for reply in replies if reply.decision == "deny")
        return "\n\n".join(reply.reason or "The work is not done. Go on." for reply in blocks)

    def _warnings(self, turn: TurnInfo) -> list[str]:
        """What the user should know about hooks that do not run."""
        files = self._sources.in_force(self._sources.project_of(turn.cwd))
        lines = [line for file in files for line in file.skipped]
        with suppress(HostError):  # `hostd trust` names the fault
            if not (project := self._sources.get(str(turn.cwd)))["trusted"]:
                paths = ", ".join(project["paths"]) or project["path"]
                lines.append(f"The hooks in {paths} are new or changed. See `hostd trust`.")
        return lines


def _refuse_if_blocked(replies: list[HookReply], what: str) -> None:
    for reply in replies:
        if reply.stops or reply.decision == "deny":
            raise HostError(f"A hook refused the {what}. {reply.reason}".strip(), kind="denied")


def _context(replies: list[HookReply]) -> str:
    return "\n\n".join(reply.context for reply in replies if reply.context)


def _is_answer(item: SurfaceItem) -> bool:
    return isinstance(item, Message) and item.role == "assistant"
