"""The events at the start and the end of a turn."""

from contextlib import suppress

from runtime_bridge import (
    HostError,
    Message,
    RuntimeBridge,
    SurfaceItem,
    TurnInfo,
    hookimpl,
)

from .sessions import Sessions
from .sources import Sources


class TurnHooks:
    """Runs `SessionStart`, `UserPromptSubmit` and `Stop`, and their forms for a sub-agent."""

    def __init__(self, sessions: Sessions, sources: Sources) -> None:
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
        replies, starts, session.started = [], not session.started, True
        if starts and session.is_subagent:
            replies = await session.fire("SubagentStart", session.fields["agent_type"])
        elif starts:
            source = "startup" if is_first else "resume"
            replies = await session.fire("SessionStart", source, source=source)
        refusals = [reply for reply in replies if reply.stops]
        if not (refusals or session.is_subagent or turn.resumed):
            on_prompt = await session.fire("UserPromptSubmit", None, prompt=turn.input.text)
            refusals = [reply for reply in on_prompt if reply.stops or reply.decision == "deny"]
            replies += on_prompt
        if refusals:
            raise HostError(
                f"A hook refused the message. {refusals[0].reason}".strip(), kind="denied"
            )
        return "\n\n".join(reply.context for reply in replies if reply.context)

    @hookimpl
    async def hostd_after_turn(self, turn: TurnInfo) -> str | None:
        if not (session := self._sessions.get(turn.session_id)):
            return None
        fields = {"stop_hook_active": turn.sent_back > 0, "last_assistant_message": turn.answer}
        fields["prompt"] = turn.input.text
        if session.is_subagent:
            fields["agent_transcript_path"] = session.fields["transcript_path"]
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
                lines.append(
                    f"The hooks in {project['path']} are new or changed. See `hostd trust`."
                )
        return lines


def _is_answer(item: SurfaceItem) -> bool:
    return isinstance(item, Message) and item.role == "assistant"
