"""Loads, reloads and unloads under traffic, measured by the census and by the system."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from hostd.client import RpcError
from hostd.testing import Hold
from verify.kit import CHECKOUT, Baseline, alive, descendants, wait_until

MAX_GROWTH_MIB = 5


def load(daemon, name):
    """Load one of the plugins beside this file, and return its generation."""
    path = Path(__file__).with_name("plugins") / f"{name}.py"
    return daemon.call("plugin.load", path=str(path))["generation"]


def unload(daemon, name):
    assert daemon.call("plugin.unload", name=name)["problems"] == []


def listed(daemon, name):
    return next(each for each in daemon.call("plugin.list")["plugins"] if each["name"] == name)


def answer(daemon, reply):
    """The result of a call that was sent earlier, or the kind of its error."""
    while not reply.done:
        assert daemon.client.receive(60), "the call got no answer"
    try:
        return reply.result()
    except RpcError as error:
        return error.kind


@pytest.fixture
def routed(daemon):
    """A daemon with a provider that the plugin `router` serves."""
    daemon.model.default = "Done."
    provider = {"base_url": daemon.model.url, "wire_api": "routed"}
    daemon.call("config.set", key="model_providers.routed", value=provider)
    load(daemon, "latch")
    return daemon


def reload_with_a_late_write(daemon, model):
    """Run a turn while the old generation drains, after its late write, and during its cleanup."""

    def timers():
        items = daemon.call("host.resources")["items"]
        owned = (item for item in items if item["owner"] == "plugin:router")
        return [item["generation"] for item in owned if item["kind"] == "timer"]

    daemon.call("agent.save", name="routed", preset={"model": model, "model_provider": "routed"})
    session = daemon.session(agent="routed")
    old = load(daemon, "router")
    assert timers() == [old]
    writing = daemon.client.send("router.write_late")
    daemon.call("latch.reached", name=f"write {old}")
    new = daemon.call("plugin.reload", name="router")["generation"]
    assert timers() == [new]
    for latch in ("write", "return", "cleanup"):
        daemon.call("latch.reached", name=f"{latch} {old}")
        assert daemon.run("Go.", session)["status"] == "completed"
        assert daemon.model.requests[-1].body["model"] == f"{model} by {new}", "a stale route"
        daemon.call("latch.open", name=f"{latch} {old}")
    assert answer(daemon, writing) == "written"
    daemon.call("latch.wait", name=f"refused {old}")
    unload(daemon, "router")
    assert timers() == []
    daemon.call("session.close", session_id=session)


def test_every_turn_takes_the_new_route_despite_late_writes(routed, scaled, measure):
    reload_with_a_late_write(routed, "warm-up")
    baseline = Baseline(routed)
    for cycle in range(cycles := scaled(20, at_least=3)):
        reload_with_a_late_write(routed, f"model-{cycle}")
    assert baseline.leaks() == {}
    measure(cycles=cycles, **baseline.growth())


def test_control_a_stale_route_is_caught(routed):
    routed.call("config.set", key="plugins.router.fault", value="stale route")
    with pytest.raises(AssertionError, match="a stale route"):
        reload_with_a_late_write(routed, "model")


def test_an_unload_during_a_model_stream_aborts_the_turn_and_leaves_nothing(daemon):
    def unload_in_a_stream(plugin):
        session = daemon.session()
        daemon.model.script(hold := Hold("Thinking"))
        turn = daemon.client.send("turn.run", {"session_id": session, "input": "Go."})
        assert hold.started.wait(60)
        unload(daemon, plugin)
        assert hold.disconnected.wait(10)
        answer(daemon, turn)
        assert [end["status"] for end in daemon.events(session, "turn.finished")] == ["aborted"]
        daemon.call("session.close", session_id=session)
        daemon.call("plugin.load", name=plugin)

    unload_in_a_stream("models")  # to warm up
    for plugin in ("models", "native"):
        baseline = Baseline(daemon)
        unload_in_a_stream(plugin)
        assert baseline.leaks() == {}


def test_a_resource_that_finishes_starting_after_the_unload_leaves_nothing(daemon):
    load(daemon, "latch")
    baseline = Baseline(daemon)
    load(daemon, "spawner")
    starting = daemon.client.send("spawner.start_slowly")
    daemon.call("latch.reached", name="start")
    unloading = daemon.client.send("plugin.unload", {"name": "spawner"})
    assert wait_until(lambda: listed(daemon, "spawner")["state"] == "unloading")
    daemon.call("latch.open", name="start")
    assert answer(daemon, unloading) == {"problems": []}
    assert answer(daemon, starting) == "scope_closed"
    daemon.call("latch.wait", name="closed")
    assert baseline.leaks() == {}


def test_a_tree_that_ignores_eof_and_sigterm_is_gone_after_its_grace(daemon, scaled, measure):
    baseline = Baseline(daemon)
    load(daemon, "spawner")
    brief = {"script": "echo up; exec cat", "grace": 3600, "wait": True}
    daemon.call("spawner.spawn", **brief)  # its worker starts a fork server at the first use
    loaded = Baseline(daemon)
    daemon.call("spawner.spawn", **brief)
    assert loaded.leaks() == {}

    script, grace = "trap '' TERM; setsid sleep 600 & echo up; exec sleep 600", scaled(50) / 10
    before = descendants(daemon.pid)
    pid = daemon.call("spawner.spawn", script=script, grace=grace, wait=False)
    tree = descendants(daemon.pid).keys() - before.keys()
    assert pid in tree
    assert len(tree) > 2
    started = time.monotonic()
    unload(daemon, "spawner")
    seconds = time.monotonic() - started
    assert not any(map(alive, tree))
    assert seconds >= grace - 0.01
    assert baseline.leaks() == {}
    measure(grace=grace, killed_after=round(seconds, 2), **baseline.growth())


def reload_under_traffic(daemon, reloads, clients, settle=10):
    """Reload `counter` while clients call it. Return what went wrong, by name, and figures."""

    def by_method(client):
        return client.call("counter.generation", timeout=60)

    def by_tool(client):
        params = {"session_id": session, "name": "generation", "arguments": {}}
        result = client.call("tool.call", params, timeout=60)
        return int(result["output"]) if result["status"] == "completed" else str(result)

    def keep_calling(ask, stop):
        answers = []  # each a generation, or the text of a failure
        while not stop.is_set():
            try:
                answers.append(ask())
            except RpcError as error:
                answers.append(str(error))
        return answers

    def reload(times):
        stop = threading.Event()
        with ThreadPoolExecutor(clients) as pool:
            callers = [pool.submit(keep_calling, ask, stop) for ask in asks]
            try:
                for _ in range(times):
                    daemon.call("plugin.reload", name="counter")
            finally:
                stop.set()
        wait_until(lambda: not listed(daemon, "counter")["draining"])
        return [caller.result() for caller in callers]

    load(daemon, "counter")
    with ExitStack() as stack:
        first, *others = [stack.enter_context(daemon.connect()) for _ in range(clients)]
        session = daemon.session()
        asks = [partial(by_tool, first), *(partial(by_method, client) for client in others)]
        reload(max(reloads // 20, 5))  # a first use of anything imports and caches
        baseline = Baseline(daemon)
        answers = reload(reloads)
        faults = baseline.leaks(rss_mib=MAX_GROWTH_MIB, seconds=settle)
        figures = {"reloads": reloads, "calls": sum(map(len, answers)), **baseline.growth()}

    seen = {each for some in answers for each in some}
    if failures := [each for each in seen if isinstance(each, str)]:
        faults["failures"] = failures[:3]
    elif backwards := [(a, b) for some in answers for a, b in pairwise(some) if a > b]:
        faults["backwards"] = backwards[:3]
    return faults, figures | {"generations_seen": len(seen)}


@pytest.mark.parametrize("isolation", ["process", "none"])
def test_reloads_under_traffic_fail_no_call_and_leak_nothing(daemon, isolation, scaled, measure):
    daemon.call("config.set", key="plugins.counter.isolation", value=isolation)
    faults, figures = reload_under_traffic(daemon, scaled(1000, at_least=40), clients=8)
    measure(**figures)
    assert faults == {}
    assert figures["generations_seen"] > figures["reloads"] / 4


@pytest.mark.parametrize(
    ("fault", "caught_as"),
    [
        ("descriptor", "descriptors"),
        ("thread", "threads"),
        ("child", "descendants"),
        ("memory", "rss_mib"),
        ("timer", "census"),
        ("failed call", "failures"),
        ("going backwards", "backwards"),
    ],
)
def test_control_a_faulty_plugin_is_caught(daemon, fault, caught_as):
    settings = {"fault": fault, "isolation": "none"}  # a worker's leaks would end with it
    daemon.call("config.set", key="plugins.counter", value=settings)
    faults, _ = reload_under_traffic(daemon, 15, clients=2, settle=0.2)
    assert caught_as in faults


@pytest.mark.evidence("source test")
def test_the_rules_hold_in_many_more_seeded_orders_than_make_test_tries(scaled, measure):
    argv = [sys.executable, "-m", "pytest", "-qm", "slow", "tests/hostd/plugins/test_any_order.py"]
    measure(orders=(orders := scaled(200, at_least=20)))
    subprocess.run(argv, cwd=CHECKOUT, env=os.environ | {"PYTEST_SEEDS": str(orders)}, check=True)
