"""The scenarios. Each takes a running daemon, so the tests run them too, at a smaller size."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

from hostd.client import Reply, RpcError, SyncClient
from hostd.testing.scripted import Hold

from ..kit import Check, Daemon, alive, descendants, wait_until
from .baseline import Baseline, load

SETTLE = 10.0


def late_writes(check: Check, daemon: Daemon, cycles: int = 20) -> None:
    """Each cycle has a turn while the old generation drains, after it has written its route
    again, and while its cleanup is held up.
    """
    daemon.model.default = "Done."
    routed = {"base_url": daemon.model.url, "wire_api": "routed"}
    daemon.call("config.set", key="model_providers.routed", value=routed)
    load(daemon, "latch")
    _route_cycle(check, daemon, "warm-up")
    baseline = Baseline(daemon)
    for cycle in range(cycles):
        _route_cycle(check, daemon, f"model-{cycle}")
    check.record(cycles=cycles, turns=3 * cycles)
    baseline.expect_again(check, settle=SETTLE)


def _route_cycle(check: Check, daemon: Daemon, model: str) -> None:
    def timers() -> list[int]:
        items = daemon.call("host.resources")["items"]
        return [i["generation"] for i in items if (i["kind"], i["owner"]) == ("timer", owner)]

    def turn_at(latch: str) -> None:
        daemon.call("latch.reached", name=latch)
        check.equal(daemon.run("Go.", session)["status"], "completed", "each turn's status")
        route = daemon.model.requests[-1].body["model"]
        check.expect(route == f"{model} by {new}", "every turn takes the new route", route)
        daemon.call("latch.open", name=latch)

    owner = "plugin:router"
    daemon.call("agent.save", name="routed", preset={"model": model, "model_provider": "routed"})
    session = daemon.session(agent="routed")
    old = load(daemon, "router")
    check.expect(timers() == [old], "a load creates a timer", timers())
    writing = daemon.client.send("router.write_late")
    daemon.call("latch.reached", name=f"write {old}")
    new = daemon.call("plugin.reload", name="router")["generation"]
    check.expect(timers() == [new], "a reload swaps the timer", timers())
    for latch in ("write", "return", "cleanup"):
        turn_at(f"{latch} {old}")
    check.equal(_answer(daemon.client, writing), "written", "the old generation's answer")
    daemon.call("latch.wait", name=f"refused {old}")
    check.equal(daemon.call("plugin.unload", name="router")["problems"], [], "an unload's problems")
    check.expect(timers() == [], "an unload releases the timer", timers())
    daemon.call("session.close", session_id=session)


def unload_during_a_stream(check: Check, daemon: Daemon) -> None:
    for warming_up, plugin in [(True, "models"), (False, "models"), (False, "native")]:
        baseline = Baseline(daemon)
        session = daemon.session()
        daemon.model.script(hold := Hold("Thinking"))
        turn = daemon.client.send("turn.run", {"session_id": session, "input": "Go."})
        check.expect(hold.started.wait(60), "the stream has begun")
        check.equal(daemon.call("plugin.unload", name=plugin)["problems"], [], "the problems")
        check.expect(hold.disconnected.wait(SETTLE), "the cancel reaches the provider")
        _answer(daemon.client, turn)
        statuses = [event["status"] for event in daemon.events(session, "turn.finished")]
        check.equal(statuses, ["aborted"], "the list of turn.finished")
        daemon.call("session.close", session_id=session)
        daemon.call("plugin.load", name=plugin)
        if not warming_up:
            baseline.expect_again(check, settle=SETTLE)


def late_resource(check: Check, daemon: Daemon) -> None:
    load(daemon, "latch")
    baseline = Baseline(daemon)
    load(daemon, "spawner")
    starting = daemon.client.send("spawner.start_slowly")
    daemon.call("latch.reached", name="start")
    unloading = daemon.client.send("plugin.unload", {"name": "spawner"})
    check.expect(wait_until(lambda: _state(daemon, "spawner") == "unloading"), "it is unloading")
    daemon.call("latch.open", name="start")
    check.equal(_answer(daemon.client, unloading), {"problems": []}, "the unload's answer")
    check.equal(_answer(daemon.client, starting), "scope_closed", "the caller's answer")
    daemon.call("latch.wait", name="closed")
    baseline.expect_again(check, settle=SETTLE)


def stubborn_child(check: Check, daemon: Daemon, grace: float = 5.0) -> None:
    baseline = Baseline(daemon)
    load(daemon, "spawner")
    loaded = Baseline(daemon)
    daemon.call("spawner.spawn", script="echo up; exec cat", grace=3600, wait=True)
    loaded.expect_again(check, settle=SETTLE)
    deaf = "trap '' TERM; setsid sleep 600 & echo up; exec sleep 600"
    before = descendants(daemon.pid)
    pid = daemon.call("spawner.spawn", script=deaf, grace=grace, wait=False)
    tree = descendants(daemon.pid).keys() - before.keys()
    check.expect(pid in tree and len(tree) > 2, "the child and its own child run", tree)
    started = time.monotonic()
    check.equal(daemon.call("plugin.unload", name="spawner")["problems"], [], "the problems")
    took = time.monotonic() - started
    check.record(grace=grace, killed_after=round(took, 2))
    check.expect(took >= grace - 0.01, "it was given its grace period", took)
    check.expect(not any(map(alive, tree)), "its whole tree is gone when the unload returns")
    baseline.expect_again(check, settle=SETTLE)


def reloads_under_traffic(
    check: Check, daemon: Daemon, reloads: int = 1000, clients: int = 8, settle: float = SETTLE
) -> None:
    def reload(times: int) -> list[list[int | str]]:
        stop = threading.Event()
        with ThreadPoolExecutor(clients) as pool:
            callers = [pool.submit(_call_until, stop, ask) for ask in asks]
            try:
                for _ in range(times):
                    daemon.call("plugin.reload", name="counter")
            finally:
                stop.set()
        wait_until(lambda: not _listed(daemon, "counter")["draining"])
        return [caller.result() for caller in callers]

    load(daemon, "counter")
    with ExitStack() as stack:
        connections = [stack.enter_context(daemon.connect()) for _ in range(clients)]
        session = daemon.session()
        asks = [_by_tool(connections[0], session), *map(_by_method, connections[1:])]
        reload(max(reloads // 20, 5))  # a first use of anything imports and caches
        baseline = Baseline(daemon)
        started = time.monotonic()
        answers = reload(reloads)
        seconds = round(time.monotonic() - started, 1)
        seen = {answer for each in answers for answer in each}
        calls = sum(map(len, answers))
        check.record(reloads=reloads, seconds=seconds, calls=calls, generations_seen=len(seen))
        failures = [answer for answer in seen if isinstance(answer, str)]
        check.expect(not failures, "no call failed", failures[:3])
        rising = all(int(a) <= int(b) for each in answers for a, b in pairwise(each))
        check.expect(rising, "no client saw a generation go backwards")
        check.expect(len(seen) > reloads / 4, "the calls met many generations", len(seen))
        baseline.expect_again(check, rss_mib=5, settle=settle)


def _by_method(client: SyncClient) -> Callable[[], int | str]:
    return lambda: int(client.call("counter.generation", timeout=60))


def _by_tool(client: SyncClient, session: str) -> Callable[[], int | str]:
    def ask() -> int | str:
        params = {"session_id": session, "name": "generation", "arguments": {}}
        result = client.call("tool.call", params, timeout=60)
        return int(result["output"]) if result["status"] == "completed" else str(result)

    return ask


def _call_until(stop: threading.Event, ask: Callable[[], int | str]) -> list[int | str]:
    """Each answer: a generation, or the text of a failure."""
    answers: list[int | str] = []
    while not stop.is_set():
        try:
            answers.append(ask())
        except RpcError as error:
            answers.append(str(error))
    return answers


def _answer(client: SyncClient, reply: Reply) -> object:
    """The result of a call that was sent earlier, or the kind of its error."""
    while not reply.done:
        if not client.receive(60):
            raise TimeoutError("a call got no answer")
    try:
        return reply.result()
    except RpcError as error:
        return error.kind


def _listed(daemon: Daemon, name: str) -> Any:
    return next(each for each in daemon.call("plugin.list")["plugins"] if each["name"] == name)


def _state(daemon: Daemon, name: str) -> object:
    return _listed(daemon, name)["state"]
