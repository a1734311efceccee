"""The rows in which hostd meets a peer. Each sample checks that the work was really done."""

import subprocess
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ..kit import interpreter
from .harnesses import (
    ClaudeCode,
    Codex,
    Dsh,
    DshMinimal,
    Harness,
    Hostd,
    HostdOnLandlock,
    HostdWithFileTools,
    Program,
)
from .lines import Lines
from .model import ANSWER, DELTA, order
from .results import Goal, Row, Trials
from .rig import P, Rig

CALLS, DELTAS, SESSIONS = 20, 10_000, 50
_TURNS, _ROUND_TRIPS, _SCOPES = 10, 2_000, 1_000
_NAMES: dict[type[Program], str] = {
    HostdWithFileTools: "hostd with file tools",
    ClaudeCode: "Claude Code",
    Hostd: "hostd",
    HostdOnLandlock: "hostd on Landlock",
    Codex: "Codex",
    Dsh: "dsh",
    DshMinimal: "dsh minimal",
}


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1_000


def converse(harness: Harness, sessions: list[str], prompt: str, expected: str = ANSWER) -> None:
    answers = harness.turns(sessions, prompt)
    if [answer.strip() for answer in answers] != [expected.strip()] * len(sessions):
        raise RuntimeError(f"{_NAMES[type(harness)]} answered {str(answers)[:500]}")


def warm_session(harness: Harness) -> list[str]:
    sessions = harness.sessions(1)
    converse(harness, sessions, order())
    return sessions


def calls(harness: Harness) -> float:
    return milliseconds(partial(converse, harness, warm_session(harness), order("calls", CALLS)))


def bubblewrap_alone(harness: Harness) -> float:
    """With the namespaces and mounts that hostd asks for, and no harness at all."""
    workspace, folder = harness.place.workspace, harness.place.folder
    argv: list[str | Path] = ["bwrap", "--unshare-pid", "--unshare-ipc", "--unshare-net"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for path in (folder / "tmp", folder / "user", workspace, workspace / ".git"):
        argv += ["--bind", path, path]
    for path in (workspace / ".git/hooks", workspace / ".git/config"):
        argv += ["--ro-bind", path, path]
    argv += ["--tmpfs", folder / "home", "--remount-ro", folder / "home", "bash", "-c", "true"]
    return milliseconds(lambda: [subprocess.check_call(argv) for _ in range(CALLS)])


def turn(harness: Harness) -> float:
    one = partial(converse, harness, warm_session(harness), order())
    return sum(milliseconds(one) for _ in range(_TURNS)) / _TURNS


def deltas(harness: Harness) -> float:
    sessions, text = warm_session(harness), DELTA * DELTAS
    harness.streamed = 0
    took = milliseconds(lambda: converse(harness, sessions, order("deltas", DELTAS), text))
    if harness.streamed != len(text):
        raise RuntimeError(f"{harness.streamed} characters of {len(text)} came as deltas")
    return took


def burst(harness: Harness) -> float:
    return milliseconds(lambda: converse(harness, harness.sessions(SESSIONS), order()))


def command(harness: Program, work: str = "word", count: int = 1) -> float:
    """Until the answer is printed. What a command does after that is not counted."""
    started = time.perf_counter()
    with subprocess.Popen(
        harness.command(order(work, count)),
        cwd=harness.place.workspace,
        env=harness.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout
        answer = process.stdout.read(len(ANSWER))
        took = time.perf_counter() - started
        _, errors = process.communicate()
    if answer != ANSWER or process.returncode:
        raise RuntimeError(f"{_NAMES[type(harness)]} printed {answer!r}, and {errors[-500:]!r}")
    return took * 1_000


def first_request(harness: Program) -> float:
    """Its size in kB, as the model reports it."""
    argv, place = harness.command(order("size")), harness.place
    quiet = subprocess.DEVNULL
    said = subprocess.check_output(
        argv, cwd=place.workspace, env=harness.env, stdin=quiet, stderr=quiet
    )
    return int(said.split()[-1]) / 1_000


def cold_command(harness: Harness) -> float:
    try:
        return command(harness)
    finally:
        if isinstance(harness, Hostd):
            harness.stop()


def memory(harness: Harness) -> float:
    with harness.serving():
        warm_session(harness)
        return harness.rss_mib()


def round_trip(lines: Lines, method: str) -> float:
    started = time.perf_counter()
    for _ in range(_ROUND_TRIPS):
        lines.send(method)
        lines.receive()
    return (time.perf_counter() - started) * 1e6 / _ROUND_TRIPS


def _each(sample: Callable[[P], float], harnesses: Iterable[P]) -> Trials:
    return {_NAMES[type(harness)]: partial(sample, harness) for harness in harnesses}


def _running(sample: Callable[[Harness], float], *peers: type[Harness]) -> Callable[[Rig], Trials]:
    return lambda rig: _each(sample, [rig.running(Hostd), *map(rig.running, peers)])


def _stopped(sample: Callable[[Harness], float], *peers: type[Harness]) -> Callable[[Rig], Trials]:
    return lambda rig: _each(sample, [rig.installed(Hostd), *map(rig.installed, peers)])


def _calls(rig: Rig) -> Trials:
    hostd, *others = (rig.running(kind) for kind in (Hostd, HostdOnLandlock, Codex, Dsh))
    return {**_each(calls, [hostd, *others]), "bubblewrap alone": partial(bubblewrap_alone, hostd)}


def _commands(rig: Rig) -> Trials:
    return _each(command, [rig.running(Hostd), rig.installed(Codex)])


def _reads(rig: Rig) -> Trials:
    programs = [rig.running(Hostd), rig.installed(Codex), rig.installed(ClaudeCode)]
    return _each(partial(command, work="reads", count=4), programs)


def _first_requests(rig: Rig) -> Trials:
    peers = [rig.installed(Codex), rig.installed(ClaudeCode), rig.installed(Dsh)]
    return _each(first_request, [rig.running(Hostd), rig.running(HostdWithFileTools), *peers])


def _round_trips(rig: Rig) -> Trials:
    hostd = rig.probed().lines
    return {
        "hostd": partial(round_trip, hostd, "approval.list"),  # which has next to nothing to do
        "hostd, `host.info`": partial(round_trip, hostd, "host.info"),
        "hostd, a plugin's method": partial(round_trip, hostd, "probe.cpu_seconds"),
        "echo": partial(round_trip, rig.echo(), "approval.list"),
    }


def _worker_calls(rig: Rig) -> Trials:
    daemons = {"in a worker": rig.probed("process"), "in process": rig.probed()}
    return {
        name: partial(round_trip, each.lines, "probe.cpu_seconds") for name, each in daemons.items()
    }


def _reloads(rig: Rig) -> Trials:
    hostd = rig.probed("process")
    reload = partial(hostd.lines.call, "plugin.reload", {"name": "probe"})
    # The package loads its names at their first use, so a plugin's first line names one.
    argv = [interpreter(), "-P", "-c", "from runtime_bridge import RuntimeBridge"]
    cold_import = partial(subprocess.run, argv, env=hostd.env, check=True)
    return {"reload": partial(milliseconds, reload), "import": partial(milliseconds, cold_import)}


def _scopes(rig: Rig) -> Trials:
    cordis, hostd = rig.cordis(), rig.probed()
    return {
        "hostd": lambda: hostd.lines.call("probe.cycle_scopes", {"count": _SCOPES}) * 1e6,
        "Cordis": lambda: cordis(_SCOPES) * 1e6,
    }


_PEERS = ["Codex", "Claude Code", "dsh"]

ROWS = [
    Row(
        "reads",
        "four one-second read commands in one reply, from the command line",
        "ms",
        7,
        _reads,
        [Goal("sooner than Codex and Claude Code", ["Codex", "Claude Code"], at_least=1)],
    ),
    Row(
        "request",
        "the size of the first request",
        "kB",
        2,
        _first_requests,
        [
            Goal("half of the smallest peer's", _PEERS, at_least=2),
            Goal("also with the file tools", _PEERS, "hostd with file tools", at_least=2),
        ],
    ),
    Row(
        "calls",
        f"{CALLS} sandboxed `true` calls in one turn",
        "ms",
        9,
        _calls,
        [Goal("5x faster than the faster peer", ["Codex", "dsh"], at_least=5)],
    ),
    Row(
        "turn",
        "a warm one-word turn",
        "ms",
        15,
        _running(turn, Codex, DshMinimal),
        [
            Goal("6x faster than Codex", ["Codex"], at_least=6),
            Goal("no slower than dsh minimal", ["dsh minimal"], at_least=1),
        ],
    ),
    Row(
        "deltas",
        f"{DELTAS:,} deltas delivered to a subscriber",
        "ms",
        11,
        _running(deltas, Codex),
        [Goal("4x faster than Codex", ["Codex"], at_least=4)],
    ),
    Row(
        "run",
        "`hostd run` with the daemon up, to the answer",
        "ms",
        15,
        _commands,
        [Goal("faster than `codex exec`", ["Codex"], at_least=1)],
    ),
    Row(
        "cold",
        "the same with no daemon up",
        "ms",
        9,
        _stopped(cold_command, Dsh),
        [Goal("2x faster than `dsh headless`", ["dsh"], at_least=2)],
    ),
    Row(
        "burst",
        f"{SESSIONS} new sessions at once, with a turn each",
        "ms",
        11,
        _running(burst, DshMinimal),
        [Goal("2x faster than dsh minimal", ["dsh minimal"], at_least=2)],
    ),
    Row(
        "memory",
        "RSS of all processes after one turn",
        "MiB",
        5,
        _stopped(memory, Codex),
        [Goal("half of Codex's", ["hostd"], "Codex", at_most=0.5)],
    ),
    Row(
        "rpc",
        "an RPC round trip",
        "µs",
        15,
        _round_trips,
        [Goal("half the rate of a bare echo", ["echo"], at_least=0.5)],
    ),
    Row(
        "worker",
        "a call to a plugin's method",
        "µs",
        15,
        _worker_calls,
        [Goal("at most 3x the cost in process", ["in a worker"], "in process", at_most=3)],
    ),
    Row(
        "reload",
        "a reload of a small plugin in a worker",
        "ms",
        15,
        _reloads,
        [Goal("half of a cold import of `runtime_bridge`", ["reload"], "import", at_most=0.5)],
    ),
    Row(
        "scope",
        "a scope with 10 registrations, opened and closed",
        "µs",
        11,
        _scopes,
        [Goal("2x faster than Cordis", ["Cordis"], at_least=2)],
    ),
]
