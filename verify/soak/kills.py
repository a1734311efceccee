"""SIGKILL at seeded moments: while the Host starts, recovers, reloads and works."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from hostd.client import Disconnected

from ..kit import Report
from .mischief import reload_in_turn
from .rig import orphans
from .traffic import HARNESS, Traffic
from .unattended import submit_jobs, until_done
from .verdict import judge

SESSIONS = 12
ORPHAN_SECONDS = 1.0

_RUNTIMES = {0: "codex", 6: "codex", 8: HARNESS}
_HARNESS_EVERY = 4
"""Of so many lives, one has the harness's user: loading ACP would be a fifth of each."""
_MAX_EVENTS = 200
"""A life ends after so many at most: a clock would leave a slow machine with no work to kill."""
_GONE = (Disconnected, ConnectionError, anyio.BrokenResourceError)


def run(report: Report, traffic: Traffic, kills: int) -> None:
    daemon, dice = traffic.daemon, traffic.dice
    sessions: dict[int, str] = {}
    # Drawn first, since the traffic draws from the same dice in an order that no seed fixes.
    moments = [(dice.random() < 0.1, dice.random()) for _ in range(kills)]
    with report.check(f"kills: {kills} SIGKILLs of the Host leave no process") as check:
        left = []
        for number, (while_starting, moment) in enumerate(moments):
            if while_starting:
                daemon.kill_while_it_starts(0.05 + moment)
            else:
                daemon.start()
                sessions.pop(number % SESSIONS, None)
                anyio.run(_live, traffic, sessions, number, moment * _MAX_EVENTS)
                check.equal(daemon.stop(kill=True), -9, "the daemon's exit code")
            left += orphans(ORPHAN_SECONDS)
        check.equal(left, [], f"what runs {ORPHAN_SECONDS:g} s after a kill")
    daemon.stop(kill=True)
    daemon.start()
    with report.check("kills: every session opens, and takes another turn") as check:
        anyio.run(_settle, traffic)
        stored = [each["session_id"] for each in daemon.call("session.list")["sessions"]]
        opened = [daemon.call("session.get", session_id=session) for session in stored]
        check.record(sessions=len(stored), torn_logs=sum(bool(each["damage"]) for each in opened))
        of_people = [each["session_id"] for each in opened if each["cwd"] and not each["origin"]]
        anyio.run(_settle, traffic, of_people)
        plugins = daemon.call("plugin.list")["plugins"]
        failed = [plugin for plugin in plugins if plugin["state"] == "failed"]
        check.equal(failed, [], "the plugins that failed")
    judge(report, "kills", traffic)


async def _live(traffic: Traffic, sessions: dict[int, str], life: int, events: float) -> None:
    """Each client reads on until its connection ends, so all that it was sent counts as told."""

    async def user(number: int) -> None:
        try:
            async with traffic.client() as client:
                if number not in sessions:
                    sessions[number] = await traffic.new_session(
                        client, number, _RUNTIMES.get(number)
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
                if _RUNTIMES.get(number) != HARNESS or life % _HARNESS_EVERY == 0:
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
