"""A session as plain text: for a summary by the model, and as Markdown for people."""

import json
import re
import shlex
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import cast

from runtime_bridge import Event, Image, SurfaceItem, ToolResult, protocol

from ..slices import sliced
from ..text_in_pieces import TextInPieces
from .state import DAMAGE

_CHECKS = {"completed": "[x]", "in_progress": "[ ] (in progress)", "pending": "[ ]"}


def as_text(item: SurfaceItem) -> str:
    images = " [image]" * sum(isinstance(part, Image) for part in item.parts)
    if isinstance(item, ToolResult):
        return f"Tool result ({item.status}): {item.text}{images}"
    calls = "".join(f"\nCalls {call.name} {call.arguments}" for call in item.calls)
    speaker = "Note" if item.source else item.role.title()
    return f"{speaker}: {item.text}{images}{calls}"


def plan_as_markdown(plan: Iterable[protocol.PlanStep]) -> str:
    return "\n".join(f"- {_CHECKS.get(step['status'], '[ ]')} {step['step']}" for step in plan)


async def as_markdown(
    title: str | None,
    events: Iterable[Event],
    enough: int,
    rewound: Container[str] = (),
    embed_images: bool = False,
) -> protocol.SessionExport:
    """A log, or its next part, which ends between calls once it has `enough` characters.

    The `rewound` turns are left out. A call that updated the plan is shown as that plan alone.
    """
    sections: list[list[str]] = [[f"# {title}" if title else ""]]
    last = None
    open_calls: dict[str, list[str]] = {}  # the sections of each, to be emptied if it is a plan
    async for event in sliced(events):
        if enough <= 0 and not open_calls:
            break
        last = event["seq"]
        with suppress(*DAMAGE):
            if event.get("turn_id") in rewound:
                continue
            own = [*_sections(event), *_images(event, embed=embed_images)]
            enough -= sum(map(len, own))
            match event:
                case {"type": "tool.started"} if not event.get("observed"):
                    open_calls[event["call_id"]] = own
                case {"type": "plan.updated"} if open_calls:  # 0.1.0 did not log which call
                    open_calls[event.get("call_id") or next(reversed(open_calls))].clear()
                case {"type": "tool.finished"} if open_calls.pop(event["call_id"], None) == []:
                    continue
                case {"type": "turn.finished"}:  # only damage leaves a call open
                    open_calls.clear()
            sections.append(own)
    else:
        last = None
    texts = [text for own in sections for text in own]
    pieces = [piece for text in texts for piece in (text, "\n\n")]
    pieces[-1] = "" if last else "\n"
    return {"markdown": cast("str", TextInPieces(pieces=pieces)), "next": last}


def _sections(event: Event) -> Iterator[str]:
    match event:
        case {"type": "message", "role": role, "text": text} if "source" not in event:
            if text or event.get("images"):
                yield f"## {role.title()}" + (f"\n\n{text}" if text else "")
        case {"type": "notice", "text": text}:
            yield f"*{text}*"
        case {"type": "plan.updated", "plan": plan}:
            yield plan_as_markdown(plan)
        case {"type": "tool.started", "command": command}:
            yield _fenced(f"$ {command if isinstance(command, str) else shlex.join(command)}", "sh")
        case {"type": "tool.started", "diff": diff}:
            yield _fenced(diff, "diff")
        case {"type": "tool.started", "tool": tool}:
            yield _fenced(f"{tool} {json.dumps(event.get('arguments'), ensure_ascii=False)}")
        case {"type": "tool.finished", "status": status}:
            label = "" if status == "completed" else f"*{status}*\n\n"
            yield label + _fenced(event.get("output") or "(no output)")
        case {"type": "surface.replaced", "reason": "compaction" | "rewind" | "restore" as reason}:
            yield f"*The history changed here: {reason}.*"
        case {"type": "turn.finished", "status": "failed" | "aborted" as status}:
            yield f"*The turn ended as {status}.* {event.get('error') or ''}".strip()


def _images(event: Event, *, embed: bool) -> Iterator[str]:
    for image in () if "source" in event else event.get("images") or ():
        kind, data = image["media_type"], image["data"]
        yield f"![Image](data:{kind};base64,{data})" if embed else f"*[An image: {kind}]*"


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
