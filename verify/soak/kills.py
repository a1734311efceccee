"""SIGKILL at seeded moments: while the Host starts, recovers, reloads and works."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import anyio

from hostd.client import Disconnected

from .daemon import orphans
from .faults import reload_in_turn
from .jobs import submit_jobs, until_done
from .traffic import HARNESS, Traffic

SESSIONS = 12
ORPHAN_SECONDS = 1.0

_RUNTIMES = {0: "codex", 6: "codex", 8: HARNESS}
_HARNESS_EVERY = 4
"""One start in so many has a user of the harness, since loading ACP is slow."""
_MAX_EVENTS = 200
"""The kill comes after at most so many. A timer would find no work begun on a slow machine."""
_GONE = (Disconnected, ConnectionError, anyio.BrokenResourceError)


def kill_repeatedly(traffic: Traffic, kills: int) -> list[str]:
    """Start and kill the daemon so many times. Return the processes that outlived it."""
    daemon, rng = traffic.daemon, traffic.rng
    sessions: dict[int, str] = {}
    # Drawn first, since the traffic draws from the same generator in an order that no seed fixes.
    moments = [(rng.random() < 0.1, rng.random()) for _ in range(kills)]
    left = []
    for number, (while_starting, moment) in enumerate(moments):
        if while_starting:
            daemon.kill_while_it_starts(0.05 + moment)
        else:
            daemon.start()
            sessions.pop(number % SESSIONS, None)
            anyio.run(_work_until_killed, traffic, sessions, number, moment * _MAX_EVENTS)
            assert (code := daemon.stop(kill=True)) == -9, f"the daemon exited with {code}"
        left += orphans(ORPHAN_SECONDS)
    return left


def resume_all(traffic: Traffic) -> list[dict[str, Any]]:
    """Open every stored session, and run another turn in each that a user made. Return them all."""
    daemon = traffic.daemon
    anyio.run(_settle, traffic)
    stored = [each["session_id"] for each in daemon.call("session.list")["sessions"]]
    opened = [daemon.call("session.get", session_id=session) for session in stored]
    of_users = [each["session_id"] for each in opened if each["cwd"] and not each["origin"]]
    anyio.run(_settle, traffic, of_users)
    return opened


async def _work_until_killed(
    traffic: Traffic, sessions: dict[int, str], start: int, events: float
) -> None:
    """Each client reads on until its connection ends, so all that it was sent counts as told."""

    async def user(number: int) -> None:
        try:
            async with traffic.client() as client:
                if number not in sessions:
                    sessions[number] = await traffic.new_session(
                        client, number, _RUNTIMES.get(number, "native")
                    )
                await traffic.work(client, sessions[number])
        except* _GONE:
            pass

    async def administrator() -> None:
        with suppress(Disconnected):
            async with traffic.client() as client:
                await submit_jobs(traffic, client, 1)
                await reload_in_turn(traffic, client, 0.3)

    told = traffic.evidence.acknowledged
    events += len(told)
    with anyio.fail_after(120):
        async with anyio.create_task_group() as group:
            group.start_soon(administrator)
            for number in range(SESSIONS):
                if _RUNTIMES.get(number) != HARNESS or start % _HARNESS_EVERY == 0:
                    group.start_soon(user, number)
            while len(told) < events:
                await anyio.sleep(0.01)
            traffic.daemon.kill()


async def _settle(traffic: Traffic, resumed: Sequence[str] = ()) -> None:
    with anyio.fail_after(300):
        async with traffic.client() as client:
            async with anyio.create_task_group() as users:
                for session in resumed:
                    users.start_soon(traffic.work, client, session, 1)
            await until_done(client)
