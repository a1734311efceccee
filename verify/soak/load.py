"""Waves of live sessions under every fault at once. Between two waves the daemon is measured."""

import itertools
from contextlib import AsyncExitStack

import anyio

from hostd.client import Client

from ..kit import Footprint, wait_until
from .faults import SlowClient, kill_servers, reload_in_turn
from .jobs import submit_jobs, until_done
from .studio import StudioClient
from .traffic import HARNESS, Traffic

TURNS = 2


_CONNECTIONS = 10
_RUNTIMES = {0: "codex", 12: HARNESS}
_ROUND = 25
"""So many sessions have one on each of those runtimes, one on a page of Studio, and a job."""
_WAVE_SECONDS = 400


async def wave(traffic: Traffic, size: int) -> list[str]:
    """Run so many sessions. Return those of which a subscriber lost or repeated an event."""
    address = traffic.daemon.home / "hostd.sock"
    async with AsyncExitStack() as stack:
        stack.enter_context(anyio.fail_after(_WAVE_SECONDS))
        enter = stack.enter_async_context
        admin, *clients = [await enter(traffic.client()) for _ in range(1 + _CONNECTIONS)]
        sessions = [
            await traffic.new_session(admin, n, _RUNTIMES.get(n % _ROUND, "native"))
            for n in range(size)
        ]
        stalled, slow = [
            SlowClient(await enter(await anyio.connect_unix(address))) for _ in range(2)
        ]
        await stalled.subscribe(sessions)
        await slow.subscribe(sessions)
        page, shown = StudioClient(traffic), sessions[1::_ROUND]
        async with anyio.create_task_group() as studio:
            studio.start_soon(page.follow, shown)
            async with anyio.create_task_group() as beside:
                beside.start_soon(slow.trickle)
                beside.start_soon(page.browse, sessions)
                beside.start_soon(_inject_faults, traffic, admin)
                await submit_jobs(traffic, admin, len(shown))
                await _work(traffic, clients, sessions)
                beside.cancel_scope.cancel()
            jobs = await until_done(admin)
            wrong = await _misdelivered(admin, {stalled: sessions, slow: sessions, page: shown})
            studio.cancel_scope.cancel()
        for session in [*sessions, *filter(None, (job["session_id"] for job in jobs))]:
            await admin.call("session.close", {"session_id": session})
    return wrong


async def _work(traffic: Traffic, clients: list[Client], sessions: list[str]) -> None:
    async with anyio.create_task_group() as users:
        for client, session in zip(itertools.cycle(clients), sessions):
            users.start_soon(traffic.work, client, session, TURNS)


async def _inject_faults(traffic: Traffic, admin: Client) -> None:
    async with anyio.create_task_group() as faults:
        faults.start_soon(reload_in_turn, traffic, admin, 0.2)
        faults.start_soon(kill_servers, traffic, "marking_server.py", 8)
        faults.start_soon(kill_servers, traffic, "app-server", 4)
        faults.start_soon(kill_servers, traffic, f"harness.{HARNESS}", 8)


async def _misdelivered(
    admin: Client, subscribed: dict[SlowClient | StudioClient, list[str]]
) -> list[str]:
    wrong = []
    for client, sessions in subscribed.items():
        last = {s: (await admin.call("session.get", {"session_id": s}))["seq"] for s in sessions}
        await client.catch_up(last)
        wrong += [s for s, seq in last.items() if client.seen[s] != list(range(1, seq + 1))]
    return wrong


def measure_at_rest(traffic: Traffic) -> tuple[Footprint, dict[str, int]]:
    """The footprint and the census, after a reload of each plugin has ended what it keeps warm."""
    daemon = traffic.daemon
    for plugin in daemon.call("plugin.list")["plugins"]:
        if plugin["state"] == "active":
            daemon.call("plugin.reload", name=plugin["name"])
    daemon.call("mcp.list", wait=True)
    wait_until(lambda: not any(p["draining"] for p in daemon.call("plugin.list")["plugins"]))
    return daemon.footprint(), daemon.counts()
