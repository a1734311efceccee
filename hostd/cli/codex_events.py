"""Turns a session's events into the JSON lines of `codex exec --json`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from hostd.cli.describe import command_line, styled_diff

Json = dict[str, Any]

_STATUSES = {"completed": "completed", "denied": "declined"}


class CodexEvents:
    """Translates the events of one turn."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._ids = (f"item_{number}" for number in count())
        self._calls: dict[str, Json] = {}
        self._todo: Json | None = None

    def translate(self, event: Mapping[str, Any]) -> Iterator[Json]:
        """Yield the lines for one event, if Codex has any."""
        match event["type"]:
            case "turn.started":
                yield {"type": "thread.started", "thread_id": self._session_id}
                yield {"type": "turn.started"}
            case "message" if event["role"] == "assistant":
                for kind, key in (("reasoning", "reasoning"), ("agent_message", "text")):
                    if event.get(key):
                        yield _line("completed", self._item(kind, text=event[key]))
            case "tool.started" if event["tool"] != "update_plan":
                item = self._calls[event["call_id"]] = self._call(event)
                yield _line("started", item)
            case "tool.finished" if event["call_id"] in self._calls:
                yield _line("completed", _ended(self._calls.pop(event["call_id"]), event))
            case "plan.updated":
                steps = [
                    {"text": each["step"], "completed": each["status"] == "completed"}
                    for each in event["plan"]
                ]
                phase = "updated" if self._todo else "started"
                self._todo = (self._todo or self._item("todo_list")) | {"items": steps}
                yield _line(phase, self._todo)
            case "notice":
                yield _line("completed", self._item("error", message=event["text"]))
            case "turn.finished":
                yield from self._ending(event)

    def _item(self, kind: str, **fields: object) -> Json:
        return {"id": next(self._ids), "type": kind, **fields}

    def _call(self, event: Mapping[str, Any]) -> Json:
        running = {"status": "in_progress"}
        if command := event.get("command"):
            fields = {"command": command_line(command), "aggregated_output": "", "exit_code": None}
            return self._item("command_execution", **fields, **running)
        if diff := event.get("diff"):
            return self._item("file_change", changes=list(_changes(diff)), **running)
        server, _, tool = event["tool"].rpartition(".")
        call = {"server": server or "hostd", "tool": tool, "arguments": event["arguments"]}
        return self._item("mcp_tool_call", **call, result=None, error=None, **running)

    def _ending(self, event: Mapping[str, Any]) -> Iterator[Json]:
        if self._todo:
            yield _line("completed", self._todo)
        if event["status"] != "completed":
            message = event["error"] or "The turn was aborted."
            yield {"type": "error", "message": message}
            yield {"type": "turn.failed", "error": {"message": message}}
            return
        names = {
            "input_tokens": "input_tokens",
            "cached_input_tokens": "cached_tokens",
            "cache_write_input_tokens": "cache_write_tokens",
            "output_tokens": "output_tokens",
            "reasoning_output_tokens": "reasoning_tokens",
        }
        usage = {theirs: event["usage"].get(ours, 0) for theirs, ours in names.items()}
        yield {"type": "turn.completed", "usage": usage}


def _line(phase: str, item: Json) -> Json:
    return {"type": f"item.{phase}", "item": item}


def _ended(item: Json, event: Mapping[str, Any]) -> Json:
    completed, output = event["status"] == "completed", event["output"]
    if item["type"] == "command_execution":
        code = (event.get("details") or {}).get("exit_code")
        status = _STATUSES.get(event["status"], "failed")
        output = output.removesuffix("[no output]").removesuffix(f"[exit code {code}]")
        return item | {"aggregated_output": output, "exit_code": code, "status": status}
    item = item | {"status": "completed" if completed else "failed"}
    if item["type"] == "file_change":
        return item
    result = {"content": [{"type": "text", "text": output}], "structured_content": None}
    return item | ({"result": result} if completed else {"error": {"message": output}})


def _changes(diff: str) -> Iterator[Json]:
    headers = [line[4:] for line, style in styled_diff(diff) if style == "bold"]
    for old, new in zip(headers[::2], headers[1::2], strict=False):
        kind = "add" if old == "/dev/null" else "delete" if new == "/dev/null" else "update"
        path = old.removeprefix("a/") if kind == "delete" else new.removeprefix("b/")
        yield {"path": path, "kind": kind}
