"""A session's events as ACP's `session/update` notifications. No I/O."""

import shlex
from collections.abc import Iterator
from typing import Any, TypeAlias

from acp import schema

from hostd.client import types

from .diffs import edits

Update: TypeAlias = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
)

_KINDS: dict[str, schema.ToolKind] = {
    "view_image": "read",
    "read_file": "read",
    "web_search": "fetch",
    "update_plan": "think",
}
_MAX_LIVE_OUTPUT = 16_000  # each update repeats all of a call's output


class Updates:
    """Converts one session's events to ACP updates, tracking what was already sent."""

    def __init__(self, cwd: str, *, replaying: bool = False) -> None:
        self._cwd = cwd
        self._replaying = replaying
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._edits: dict[str, list[Any]] = {}
        self._output: dict[str, str] = {}
        self._asked: dict[str, str] = {}
        self._progress = ""

    def of(self, event: types.Event) -> Iterator[Update]:
        if event["type"] == "text.delta":
            self._text.append(event["text"])
            yield _said(event["text"])
        elif event["type"] == "reasoning.delta":
            self._reasoning.append(event["text"])
            yield _thought(event["text"])
        elif event["type"] == "message":
            yield from self._message(event)
        elif event["type"] == "plan.updated":
            yield schema.AgentPlanUpdate(entries=[_entry(step) for step in event["plan"]])
        elif event["type"] == "notice":
            yield _thought(f"{event['text']}\n")
        elif event["type"] == "model.retrying":
            yield from self._retrying(event)
        elif event["type"] == "progress" and event["label"] != self._progress:
            self._progress = event["label"]
            yield _thought(f"{event['label']}\n")
        else:
            yield from self._of_call(event)

    def question(self, approval: types.ApprovalRequested) -> schema.ToolCallUpdate:
        why = [approval["reason"], approval.get("justification"), approval.get("note")]
        content = [*self._shown_edits(approval), *_text(" ".join(filter(None, why)))]
        self._asked[approval["approval_id"]] = call_id = approval["call_id"]
        return schema.ToolCallUpdate(
            tool_call_id=call_id, status="pending", content=content, **_described(approval)
        )

    def _of_call(self, event: types.Event) -> Iterator[Update]:
        if event["type"] == "tool.started":
            content = self._edits[event["call_id"]] = self._shown_edits(event)
            paths = dict.fromkeys(edit.path for edit in content)
            yield schema.ToolCallStart(
                tool_call_id=event["call_id"],
                status="in_progress",
                content=content,
                locations=[schema.ToolCallLocation(path=path) for path in paths],
                **_described(event),
            )
        elif event["type"] == "approval.resolved":
            if call_id := self._asked.pop(event["approval_id"], None):
                yield from self._answered(call_id, allowed=event["decision"] != "deny")
        elif event["type"] == "tool.delta":
            output = (self._output.get(event["call_id"], "") + event["text"])[-_MAX_LIVE_OUTPUT:]
            self._output[event["call_id"]] = output
            yield schema.ToolCallProgress(tool_call_id=event["call_id"], content=_text(output))
        elif event["type"] == "tool.finished":
            self._output.pop(event["call_id"], None)
            output = "\n".join(filter(None, (event["output"], event.get("error"))))
            yield schema.ToolCallProgress(
                tool_call_id=event["call_id"],
                status="completed" if event["status"] == "completed" else "failed",
                content=[*self._edits.pop(event["call_id"], ()), *_text(output)],
            )

    def _answered(self, call_id: str, *, allowed: bool) -> Iterator[Update]:
        if call_id not in self._edits:  # a sub-agent's, of which the editor sees only the question
            status: schema.ToolCallStatus = "completed" if allowed else "failed"
            yield schema.ToolCallProgress(tool_call_id=call_id, status=status)
        elif allowed:
            yield schema.ToolCallProgress(tool_call_id=call_id, status="in_progress")

    def _message(self, message: types.Message) -> Iterator[Update]:
        if message["role"] == "user":
            if self._replaying and not message.get("source"):
                yield from _replayed(message)
            return
        if reasoning := _unsent(message.get("reasoning", ""), self._reasoning):
            yield _thought(reasoning)
        if text := _unsent(message["text"], self._text):
            yield _said(text)

    def _retrying(self, event: types.Retrying) -> Iterator[Update]:
        """Tell the editor about a retry, since text that was already sent cannot be withdrawn."""
        notice = f"\n\n[{event['message']} Trying again.]\n\n"
        yield (_said if self._text else _thought)(notice)
        self._text.clear()
        self._reasoning.clear()

    def _shown_edits(self, call: types.Call) -> list[Any]:
        return list(edits(call.get("diff") or "", self._cwd))


def _unsent(whole: str, deltas: list[str]) -> str:
    """Return the part of a message that was not streamed, and empty `deltas`.

    Deltas may be dropped for a slow reader, and a replay has none.
    """
    sent = "".join(deltas)
    deltas.clear()
    return whole[len(sent) :] if whole.startswith(sent) else f"\n\n{whole}" * bool(whole)


def _replayed(message: types.Message) -> Iterator[Update]:
    """Yield a past user message, with an id so that the editor does not join it to the next."""
    blocks: list[Any] = [schema.TextContentBlock(text=message["text"])] if message["text"] else []
    for image in message.get("images", ()):
        blocks.append(schema.ImageContentBlock(mime_type=image["media_type"], data=image["data"]))
    for block in blocks:
        yield schema.UserMessageChunk(content=block, message_id=str(message["seq"]))


def _described(call: types.Call) -> dict[str, Any]:
    tool, command = call["tool"], call.get("command")
    kind = "execute" if command else "edit" if call.get("diff") else _KINDS.get(tool, "other")
    title = shlex.join(command) if isinstance(command, list) else command or tool
    return {"name": tool, "title": title, "kind": kind, "raw_input": call["arguments"]}


def _text(text: str) -> list[Any]:
    return (
        [schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))] if text else []
    )


def _said(text: str) -> Update:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def _thought(text: str) -> Update:
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text))


def _entry(step: types.PlanStep) -> schema.PlanEntry:
    return schema.PlanEntry(content=step["step"], status=step["status"], priority="medium")
