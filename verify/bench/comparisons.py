"""The rows in which hostd meets a peer. Each sample checks that the work was really done."""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial

from ..kit.daemon import TIMEOUT
from . import job
from .harnesses import (
    ClaudeCode,
    Codex,
    Dsh,
    Harness,
    Hostd,
    HostdWithFileTools,
    Opencode,
    SandboxedClaudeCode,
)
from .lines import Lines
from .model import ANSWER, DELTA, OUTSIDE, order
from .results import Figure, Goal, Row, Trial
from .rig import Rig
from .usage import resident_mib

CALLS, DELTAS, SESSIONS = 20, 10_000, 50
_TURNS, _ROUND_TRIPS = 10, 2_000
_AT_REST = 1.0  # seconds for a harness's short-lived processes to end, before memory is measured


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1_000


def converse(harness: Harness, sessions: list[str], prompt: str, expected: str = ANSWER) -> None:
    answers = [answer.strip() for answer in harness.turns(sessions, prompt)]
    if answers != [expected.strip()] * len(sessions):
        raise RuntimeError(f"{harness.name} answered {str(set(answers))[:500]}")


def warm_session(harness: Harness) -> list[str]:
    sessions = harness.sessions(1)
    converse(harness, sessions, order())
    return sessions


def ask(harness: Harness, prompt: str) -> tuple[float, str]:
    """Run its command line. Returns the milliseconds until the answer's line, and that line."""
    started = time.perf_counter()
    with (
        (harness.place.folder / "stderr").open("w+") as errors,
        subprocess.Popen(
            harness.command(prompt),
            cwd=harness.place.workspace,
            env=harness.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdout
        (watchdog := threading.Timer(3 * TIMEOUT, process.kill)).start()
        try:
            answer = process.stdout.readline()
            took = time.perf_counter() - started
            answer += process.stdout.read()
            process.wait()
        finally:
            watchdog.cancel()
            process.kill()
        if not answer.startswith(ANSWER) or process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{harness.name} printed {answer!r}, and {errors.read()[-500:]!r}")
    return took * 1_000, answer


def real_job(harness: Harness) -> list[float]:
    workspace = harness.place.workspace
    _, took, sent = ask(harness, order("job", workspace))[1].split()
    alone = job.commands_alone(workspace, harness.env)
    job.undo_edits(workspace, harness.env)
    return [float(took) - alone, int(sent) / 1e6]


def reads(harness: Harness) -> list[float]:
    return [milliseconds(partial(converse, harness, warm_session(harness), order("reads")))]


def calls(harness: Harness) -> list[float]:
    return [milliseconds(partial(converse, harness, warm_session(harness), order("calls", CALLS)))]


def turn(harness: Harness) -> list[float]:
    one = partial(converse, harness, warm_session(harness), order())
    return [sum(milliseconds(one) for _ in range(_TURNS)) / _TURNS]


def command(harness: Harness) -> list[float]:
    return [ask(harness, order())[0]]


def cold_command(harness: Harness) -> list[float]:
    try:
        return command(harness)
    finally:
        if isinstance(harness, Hostd):
            harness.stop()


def deltas(harness: Harness) -> list[float]:
    sessions, text = warm_session(harness), DELTA * DELTAS
    harness.streamed = 0
    took = milliseconds(lambda: converse(harness, sessions, order("deltas", DELTAS), text))
    if harness.streamed != len(text):
        raise RuntimeError(f"{harness.streamed} characters of {len(text)} came as deltas")
    return [took]


def memory(harness: Harness) -> list[float]:
    with harness.serving():
        converse(harness, harness.sessions(1), order("calls"))
        time.sleep(_AT_REST)
        return [resident_mib(harness.pid)]


def crowd(harness: Harness) -> list[float]:
    with harness.serving():
        converse(harness, harness.sessions(1), order("calls"))
        took = milliseconds(lambda: converse(harness, harness.sessions(SESSIONS), order("calls")))
        time.sleep(_AT_REST)
        return [took, resident_mib(harness.pid)]


def round_trip(lines: Lines) -> list[float]:
    started = time.perf_counter()
    for _ in range(_ROUND_TRIPS):
        lines.send("probe.echo", {"text": ANSWER})
        reply = lines.receive()
        if (reply.get("result") or reply["params"]["text"]) != ANSWER:
            raise RuntimeError(f"the reply was {reply}")
    return [(time.perf_counter() - started) * 1e6 / _ROUND_TRIPS]


def _confined(rig: Rig, kind: type[Harness]) -> Harness:
    """Running, and shown to stop a write outside the workspace."""
    harness = rig.running(kind)
    converse(harness, harness.sessions(1), order("escape"))
    if (harness.place.workspace / OUTSIDE).exists():
        raise RuntimeError(f"{harness.name} ran a command with no sandbox")
    return harness


def _each(
    sample: Callable[[Harness], Sequence[float]],
    prepare: Callable[[Rig, type[Harness]], Harness],
    *others: type[Harness],
) -> dict[str, Callable[[Rig], Trial]]:
    def trial(kind: type[Harness], rig: Rig) -> Trial:
        return partial(sample, prepare(rig, kind))

    kinds: list[type[Harness]] = [Hostd, *others]
    return {kind.name: partial(trial, kind) for kind in kinds}


def _beats(wording: str, peers: Sequence[type[Harness]], times: float = 1) -> Goal:
    return Goal(wording, [peer.name for peer in peers], at_least=times)


_PEERS = (Codex, ClaudeCode, Opencode, Dsh)
_SANDBOXES = (Codex, SandboxedClaudeCode, Dsh)
_SERVERS = (Codex, Opencode, Dsh)

ROWS = [
    Row(
        "job",
        220,
        _each(real_job, Rig.ready, HostdWithFileTools, *_PEERS),
        [
            Figure(
                f"the time added to {len(job.STEPS)} steps, after {job.HISTORY_TOKENS:,} tokens",
                "ms",
                [_beats("a third of the best peer's", _PEERS, 3)],
            ),
            Figure("the bytes sent to the model", "MB", [_beats("below every peer", _PEERS)]),
        ],
        warm_up=False,
    ),
    Row(
        "reads",
        45,
        _each(reads, Rig.running, *_PEERS),
        [
            Figure(
                "four one-second reads in one reply",
                "ms",
                [
                    _beats("ahead of every peer", _PEERS),
                    Goal("within 1.15 times one second", ["hostd"], 1_000, at_most=1.15),
                ],
            )
        ],
    ),
    Row(
        "calls",
        55,
        _each(calls, _confined, *_SANDBOXES),
        [
            Figure(
                f"{CALLS} sandboxed commands in one turn",
                "ms",
                [_beats("5 times as fast as the best peer", _SANDBOXES, 5)],
            )
        ],
    ),
    Row(
        "turn",
        15,
        _each(turn, Rig.running, Codex),
        [Figure("a warm one-word turn", "ms", [_beats("5 times as fast as Codex", [Codex], 5)])],
    ),
    Row(
        "run",
        45,
        _each(command, Rig.ready, *_PEERS),
        [
            Figure(
                "one word from the command line, with hostd's daemon up",
                "ms",
                [_beats("3 times as fast as every peer", _PEERS, 3)],
            )
        ],
    ),
    Row(
        "cold",
        35,
        _each(cold_command, Rig.installed, Opencode, Dsh),
        [
            Figure(
                "the same with no daemon up",
                "ms",
                [_beats("ahead of dsh and opencode", [Opencode, Dsh])],
            )
        ],
    ),
    Row(
        "deltas",
        18,
        _each(deltas, Rig.running, Codex),
        [
            Figure(
                f"{DELTAS:,} deltas delivered",
                "ms",
                [_beats("2 times as fast as Codex", [Codex], 2)],
            )
        ],
    ),
    Row(
        "memory",
        40,
        _each(memory, Rig.installed, *_PEERS),
        [Figure("all processes, after a command", "MiB", [_beats("below every peer", _PEERS)])],
    ),
    Row(
        "crowd",
        150,
        _each(crowd, Rig.installed, *_SERVERS),
        [
            Figure(
                f"{SESSIONS} new sessions at once, each with a command",
                "ms",
                [_beats("2 times as fast as the best peer", _SERVERS, 2)],
            ),
            Figure("all processes, after that", "MiB", [_beats("below every peer", _SERVERS)]),
        ],
        warm_up=False,
    ),
    Row(
        "method",
        18,
        {
            "echo": lambda rig: partial(round_trip, rig.echo()),
            "in process": lambda rig: partial(round_trip, rig.probed().lines),
            "in a worker": lambda rig: partial(round_trip, rig.probed("process").lines),
        },
        [
            Figure(
                "a call to a plugin's method",
                "µs",
                [
                    Goal("in process, at most 3 times the echo", ["in process"], "echo", at_most=3),
                    Goal("in a worker, 3 times that", ["in a worker"], "in process", at_most=3),
                ],
            )
        ],
    ),
]
