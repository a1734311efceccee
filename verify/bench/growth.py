"""The rows in which hostd meets itself, with ten times the work, in the CPU time that it takes."""

import base64
import io
import os
from collections.abc import Callable
from functools import partial

from PIL import Image

from .comparisons import converse, warm_session
from .harnesses import Hostd
from .model import ANSWER, order
from .results import Figure, Goal, Row, Trial
from .rig import Rig
from .usage import cpu_milliseconds

Work = Callable[[], list[str]]
"""Returns the sessions that it used."""

_IMAGE_SIDE = 200  # pixels of noise, which make a PNG of 120 kB, about a screenshot's size


def _turns(hostd: Hostd, count: int) -> Work:
    def talk() -> list[str]:
        sessions = hostd.sessions(1)
        for _ in range(count):
            converse(hostd, sessions, order())
        return sessions

    return talk


def _sessions(hostd: Hostd, count: int) -> Work:
    def begin() -> list[str]:
        converse(hostd, sessions := hostd.sessions(count), order())
        return sessions

    return begin


def _tools(hostd: Hostd, count: int) -> Work:
    def offer() -> list[str]:
        hostd.lines.call("probe.offer_tools", {"count": count})
        sessions = hostd.sessions(1)
        for _ in range(10):
            converse(hostd, sessions, order("tools", count))
        return sessions

    return offer


def _images(hostd: Hostd, count: int) -> Work:
    def show() -> list[str]:
        [session] = hostd.sessions(1)
        for _ in range(count):
            image = {"type": "image", "media_type": "image/png", "data": _new_png()}
            parts = [{"type": "text", "text": order("image")}, image]
            result = hostd.lines.call("turn.run", {"session_id": session, "input": parts})
            if result["text"] != ANSWER:
                raise RuntimeError(f"hostd answered {result}")
        return [session]

    return show


def _new_png() -> str:
    file = io.BytesIO()
    Image.frombytes("RGB", (_IMAGE_SIDE,) * 2, os.urandom(3 * _IMAGE_SIDE**2)).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _log(hostd: Hostd, count: int) -> Work:
    sessions = warm_session(hostd)
    session = {"session_id": sessions[0]}
    hostd.lines.call("session.unsubscribe", session)
    call = session | {"name": "update_plan", "arguments": {"plan": []}}
    while hostd.lines.call("session.get", session)["seq"] < count:
        hostd.lines.call_all("tool.call", [call] * 20)

    def read() -> list[str]:
        seen, more = 0, True
        while more:
            page = hostd.lines.call("session.events", session | {"after": seen})
            seen, more = seen + len(page["events"]), page["more"]
        if seen < count:
            raise RuntimeError(f"hostd gave {seen} events of {count}")
        return sessions

    return read


def _in_cpu(hostd: Hostd, work: Work) -> list[float]:
    before = cpu_milliseconds(hostd.pid)
    hostd.lines.call_all("session.close", [{"session_id": each} for each in work()])
    return [cpu_milliseconds(hostd.pid) - before]


def _tenfold(name: str, work: str, count: int, prepare: Callable[[Hostd, int], Work]) -> Row:
    def trial(size: int, rig: Rig) -> Trial:
        hostd = rig.probed()
        return partial(_in_cpu, hostd, prepare(hostd, size))

    sizes = {f"{size:,}": partial(trial, size) for size in (count, 10 * count)}
    small, large = sizes
    goal = Goal("at most 11 times the CPU time", [large], small, at_most=11)
    return Row(name, 25, sizes, [Figure(work, "ms", [goal])])


ROWS = [
    _tenfold("turns", "so many turns in one session", 30, _turns),
    _tenfold("sessions", "so many new sessions at once, with a turn each", 10, _sessions),
    _tenfold("tools", "registering so many tools, and 10 turns with them", 100, _tools),
    _tenfold("images", "so many turns in one session, each with a new image", 4, _images),
    _tenfold("log", "opening and reading a log of so many events", 2_000, _log),
]
