"""Writes large stores straight into a home, as years of use would leave them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hostd.audit import chain

_TIME = "2020-01-01T00:00:00.000Z"


def write_session(folder: Path, cwd: Path, turns: int, words: str) -> None:
    """A log in which each turn has a message, a command with `words` as output, and an answer."""
    folder.mkdir(parents=True)
    with (folder / "rollout.jsonl").open("w") as file:
        for seq, event in enumerate(_events(cwd, turns, words), 1):
            file.write(json.dumps({"seq": seq, "time": _TIME, **event}) + "\n")


def _events(cwd: Path, turns: int, words: str) -> Iterator[dict[str, Any]]:
    yield {"type": "session.created", "format": 1, "cwd": str(cwd)}
    for number in range(turns):
        turn = {"turn_id": f"turn-{number}"}
        call = {"call_id": f"call-{number}", "tool": "shell"}
        asked = {"call_id": call["call_id"], "name": "shell", "arguments": "{}"}
        yield {"type": "turn.started", **turn, "runtime": "native", "route": None}
        yield {"type": "message", **turn, "role": "user", "text": f"Do task {number}."}
        yield {"type": "message", **turn, "role": "assistant", "text": "", "calls": [asked]}
        yield {"type": "tool.started", **turn, **call, "arguments": {}, "command": "make"}
        yield {"type": "tool.finished", **turn, **call, "status": "completed", "output": words}
        yield {"type": "message", **turn, "role": "assistant", "text": words[:300]}
        yield {"type": "turn.finished", **turn, "status": "completed", "text": ""}


def write_audit(folder: Path, records: int) -> None:
    """An intact chain, spread over January 2020. The Host continues it."""
    folder.mkdir()
    link, per_day = chain.ChainLink(), -(-records // 31)
    for day in range(1, 32):
        with (folder / f"2020-01-{day:02}.jsonl").open("wb") as file:
            for number in range(min(per_day, records - link.seq)):
                time = f"2020-01-{day:02}T{number * 24 // per_day:02}:30:00.000Z"
                line, link = chain.seal({"time": time, **_record(link.seq)}, link)
                file.write(line)


def _record(number: int) -> dict[str, Any]:
    who = {"session_id": f"old-{number // 200}", "agent": f"agent-{number // 200 % 5}"}
    kinds: list[dict[str, Any]] = [
        {"kind": "action", "call_id": f"c{number}", "tool": "shell", "decision": "allow"},
        {"kind": "result", "call_id": f"c{number - 1}", "status": "completed"},
        {"kind": "connection", "host": f"host-{number % 7}.example", "decision": "allow"},
        {"kind": "turn", "input_tokens": 1_000, "output_tokens": 10, "seconds": 1.5},
    ]
    return who | kinds[number % 4]
