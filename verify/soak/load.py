"""Waves of live sessions under every fault at once. Between two waves the daemon is measured."""

import itertools
from contextlib import AsyncExitStack

import anyio

from hostd.client import Client

from ..kit import Check, Footprint, Report, wait_until
from .mischief import SlowClient, kill_servers, reload_in_turn
from .page import Page
from .traffic import HARNESS, Traffic
from .unattended import submit_jobs, until_done
from .verdict import judge

TURNS = 2
MAX_GROWTH_MIB = 10.0

_CONNECTIONS = 10
_RUNTIMES = {0: "codex", 12: HARNESS}
_ROUND = 25
"""So many sessions have one on each of those runtimes, one on a page of Studio, and a job."""
_WAVE_SECONDS = 400


def run(report: Report, traffic: Traffic, sessions: int, waves: int) -> None:
    daemon = traffic.daemon
    daemon.start()
    at_rest: list[tuple[Footprint, dict[str, int]]] = []
    with report.check(f"load: {waves} waves of {sessions} live sessions") as check:
        for _ in range(waves):
            anyio.run(_wave, check, traffic, sessions)
            at_rest.append(_rest(traffic))
        check.record(peak_rss_mib=daemon.peak_rss_mib())
    with report.check("load: memory, descriptors, processes and the census are flat") as check:
        footprints = [footprint for footprint, _ in at_rest]
        check.record(
            rss_mib=[round(footprint.rss_mib) for footprint in footprints],
            descriptors=[footprint.descriptors for footprint in footprints],
            threads=[footprint.threads for footprint in footprints],
            descendants=[footprint.descendants for footprint in footprints],
        )
        # The first half warms up: the heap grows to what the busiest moment takes.
        (middle, counts), (last, last_counts) = at_rest[(waves - 1) // 2], at_rest[-1]
        check.expect(last_counts == counts, "the census is as it was", (counts, last_counts))
        check.expect(last.descriptors <= middle.descriptors, "no more descriptors are open")
        check.expect(last.descendants <= middle.descendants, "no more processes run")
        growth = last.rss_mib - middle.rss_mib
        claim = f"RSS grew by at most {MAX_GROWTH_MIB:g} MiB in the second half"
        check.expect(growth <= MAX_GROWTH_MIB, claim, growth)
    judge(report, "load", traffic)


async def _wave(check: Check, traffic: Traffic, size: int) -> None:
    address = traffic.daemon.home / "hostd.sock"
    async with AsyncExitStack() as stack:
        stack.enter_context(anyio.fail_after(_WAVE_SECONDS))
        enter = stack.enter_async_context
        admin, *clients = [await enter(traffic.client()) for _ in range(1 + _CONNECTIONS)]
        sessions = [
            await traffic.new_session(admin, n, _RUNTIMES.get(n % _ROUND)) for n in range(size)
        ]
        deaf, slow = [SlowClient(await enter(await anyio.connect_unix(address))) for _ in range(2)]
        await deaf.subscribe(sessions)
        await slow.subscribe(sessions)
        page, shown = Page(traffic), sessions[1::_ROUND]
        async with anyio.create_task_group() as studio:
            studio.start_soon(page.follow, shown)
            async with anyio.create_task_group() as beside:
                beside.start_soon(slow.trickle)
                beside.start_soon(page.browse, sessions)
                beside.start_soon(_make_mischief, traffic, admin)
                await submit_jobs(traffic, admin, len(shown))
                await _work(traffic, clients, sessions)
                beside.cancel_scope.cancel()
            jobs = await until_done(admin)
            await _expect_every_event(check, admin, {deaf: sessions, slow: sessions, page: shown})
            studio.cancel_scope.cancel()
        for session in [*sessions, *filter(None, (job["session_id"] for job in jobs))]:
            await admin.call("session.close", {"session_id": session})


async def _work(traffic: Traffic, clients: list[Client], sessions: list[str]) -> None:
    async with anyio.create_task_group() as users:
        for client, session in zip(itertools.cycle(clients), sessions):
            users.start_soon(traffic.work, client, session, TURNS)


async def _make_mischief(traffic: Traffic, admin: Client) -> None:
    async with anyio.create_task_group() as mischief:
        mischief.start_soon(reload_in_turn, traffic, admin, 0.2)
        mischief.start_soon(kill_servers, traffic, "marking_server.py", 8)
        mischief.start_soon(kill_servers, traffic, "app-server", 4)
        mischief.start_soon(kill_servers, traffic, f"harness.{HARNESS}", 8)


async def _expect_every_event(
    check: Check, admin: Client, subscribed: dict[SlowClient | Page, list[str]]
) -> None:
    for client, sessions in subscribed.items():
        last = {s: (await admin.call("session.get", {"session_id": s}))["seq"] for s in sessions}
        await client.catch_up(last)
        wrong = [s for s, seq in last.items() if client.seen[s] != list(range(1, seq + 1))]
        check.equal(wrong, [], "where a subscriber missed an event, or got one twice,")


def _rest(traffic: Traffic) -> tuple[Footprint, dict[str, int]]:
    """A reload of each plugin ends what it keeps warm, so that two rests are alike."""
    daemon = traffic.daemon
    for plugin in daemon.call("plugin.list")["plugins"]:
        if plugin["state"] == "active":
            daemon.call("plugin.reload", name=plugin["name"])
    daemon.call("mcp.list", wait=True)
    wait_until(lambda: not any(p["draining"] for p in daemon.call("plugin.list")["plugins"]))
    return daemon.footprint(), daemon.counts()
