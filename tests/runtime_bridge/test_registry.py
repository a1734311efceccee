import asyncio

import anyio
import pytest

from hostd.hooks import call_hooks
from runtime_bridge import Conflict, NotFound, hookimpl
from runtime_bridge.kernel import HOOKS


def answer_with_generation(bridge, name="demo.which"):
    return bridge.add_method(name, lambda: bridge.generation)


async def test_a_generation_shows_and_starts_only_once_it_is_published(rig):
    old, new, started = rig.plugin(), rig.staged(), []
    answer_with_generation(old)
    answer_with_generation(new)
    old.every(60, print)
    new.after(0, lambda: started.append("timer"))
    new.spawn(lambda: started.append("task"))
    await anyio.wait_all_tasks_blocked()
    assert (await rig.host.call("demo.which"), started) == (old.generation, [])

    rig.publish(new)
    timers = [item["generation"] for item in rig.items() if item["kind"] == "timer"]
    assert timers == [new.generation]
    assert await rig.host.call("demo.which") == new.generation
    await anyio.wait_all_tasks_blocked()
    assert sorted(started) == ["task", "timer"]


async def test_a_late_write_by_an_old_generation_is_never_seen_and_removes_only_itself(rig):
    old, new = rig.plugin(), rig.plugin()
    answer_with_generation(new)
    answer_with_generation(old)
    answer_with_generation(old, "demo.late")
    assert await rig.host.call("demo.which") == new.generation
    with pytest.raises(NotFound):
        await rig.host.call("demo.late")
    await old.aclose()
    assert await rig.host.call("demo.which") == new.generation


async def test_an_old_generation_stays_hidden_when_its_successor_closes(rig):
    old = rig.plugin()
    answer_with_generation(old)
    await rig.plugin().aclose()
    with pytest.raises(RuntimeError, match="newer generation"):
        rig.publish(old)
    with pytest.raises(NotFound):
        await rig.host.call("demo.which")


async def test_two_owners_claiming_one_key_is_an_error_that_names_both(rig):
    handle = answer_with_generation(rig.plugin("first"))
    second = rig.staged("second")
    with pytest.raises(Conflict, match=r"plugin:second .* plugin:first .*test_registry.py:\d+"):
        answer_with_generation(second)
    handle.release()
    handle.release()
    answer_with_generation(second)


async def test_a_hook_is_awaited_while_any_plugin_that_has_it_restarts(rig):
    class Guard:
        @hookimpl
        def hostd_verdict(self): ...

    slow, quick = rig.plugin("slow"), rig.plugin("quick")
    slow.add_hooks(Guard())
    quick.add_hooks(Guard())
    with rig.restarting(slow):
        with rig.restarting(quick):
            lookup = asyncio.create_task(rig.kernel.registry.find(HOOKS, "hostd_verdict"))
            await anyio.wait_all_tasks_blocked()
        await anyio.wait_all_tasks_blocked()
        assert not lookup.done()
    assert await lookup


async def test_a_plugin_that_reloads_between_two_hooks_speaks_once(rig):
    class Hooks:
        @hookimpl
        def hostd_instructions(self, bridge):
            if bridge.owner == "plugin:a":
                rig.plugin("a").add_hooks(Hooks())
                rig.plugin("b").add_hooks(Hooks())
            return "text"

    for name in "ab":
        rig.plugin(name).add_hooks(Hooks())
    results = await call_hooks(rig.kernel.registry, "hostd_instructions", str, turn=None)
    owners = [result.owner for result in results]
    assert owners == ["plugin:a", "plugin:b"]
