"""The rows in which hostd meets itself, with ten times the work."""

from collections.abc import Callable
from functools import partial

from .comparisons import converse, milliseconds, turn, warm_session
from .harnesses import Hostd
from .model import order
from .results import Goal, Row, Trials
from .rig import Rig

Prepare = Callable[[Rig, int], Callable[[], float]]


def _in_cpu(hostd: Hostd, work: Callable[[], list[str]]) -> float:
    """The daemon's own time, since the model's grows faster. `work` returns its sessions."""
    before: float = hostd.lines.call("probe.cpu_seconds")
    sessions = work()
    after: float = hostd.lines.call("probe.cpu_seconds")
    hostd.lines.call_all("session.close", ({"session_id": each} for each in sessions))
    return (after - before) * 1_000


def _turns(rig: Rig, count: int) -> Callable[[], float]:
    def talk() -> list[str]:
        sessions = hostd.sessions(1)
        for _ in range(count):
            converse(hostd, sessions, order())
        return sessions

    return partial(_in_cpu, hostd := rig.probed(), talk)


def _sessions(rig: Rig, count: int) -> Callable[[], float]:
    def begin() -> list[str]:
        converse(hostd, sessions := hostd.sessions(count), order())
        return sessions

    return partial(_in_cpu, hostd := rig.probed(), begin)


def _tools(rig: Rig, count: int) -> Callable[[], float]:
    hostd = rig.probed()
    hostd.lines.call("probe.offer_tools", {"count": count})
    return partial(turn, hostd)


def _log(rig: Rig, count: int) -> Callable[[], float]:
    hostd = rig.running(Hostd)
    session = {"session_id": warm_session(hostd)[0]}
    hostd.lines.call("session.unsubscribe", session)
    call = session | {"name": "update_plan", "arguments": {"plan": []}}
    while hostd.lines.call("session.get", session)["seq"] < count:
        hostd.lines.call_all("tool.call", [call] * 50)

    def reopen() -> float:
        hostd.lines.call("session.close", session)
        return milliseconds(lambda: hostd.lines.call("session.events", session | {"limit": 1}))

    return reopen


def _idle(rig: Rig, count: int) -> Callable[[], float]:
    hostd = rig.running(Hostd)
    for _ in range(count // 10):
        sessions = hostd.sessions(10)
        converse(hostd, sessions, order())
        hostd.lines.call_all("session.unsubscribe", ({"session_id": each} for each in sessions))
    return hostd.rss_mib


def _tenfold(name: str, work: str, count: int, prepare: Prepare, unit: str = "ms") -> Row:
    sizes = {f"{size:,}": size for size in (count, 10 * count)}
    small, large = sizes

    def trials(rig: Rig) -> Trials:
        return {label: prepare(rig, size) for label, size in sizes.items()}

    if unit == "ms":
        goal = Goal("at most ten times the time", [large], small, at_most=10)
    else:
        goal = Goal("flat, to within a tenth", [large], small, at_most=1.1)
    return Row(name, work, unit, 7, trials, [goal])


ROWS = [
    _tenfold("turns", "CPU for so many turns in one session", 20, _turns),
    _tenfold("sessions", "CPU for so many new sessions at once", 30, _sessions),
    _tenfold("tools", "a turn with so many tools on offer", 100, _tools),
    _tenfold("log", "opening a session of so many events", 2_000, _log),
    _tenfold("idle", "RSS with so many idle sessions", 150, _idle, "MiB"),
]
