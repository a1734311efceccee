import asyncio

import anyio
import pytest

from runtime_bridge import HostError, NotFound, ScopeClosed, current_bridge


class Counter:
    def now(self):
        return current_bridge().generation

    async def later(self):
        return current_bridge().generation


def provider(rig):
    bridge = rig.plugin("counter")
    bridge.provide("counter", Counter())
    return bridge


async def test_require_waits_visibly_and_its_handle_follows_the_provider(rig):
    waiting = asyncio.create_task(rig.plugin().require("counter"))
    await anyio.wait_all_tasks_blocked()
    assert ("wait", "counter") in [(item["kind"], item["name"]) for item in rig.items()]
    first = provider(rig)
    counter = await waiting
    kept_method = counter.later
    assert (counter.now(), rig.items()) == (first.generation, [])

    second = provider(rig)
    assert counter.now() == await kept_method() == second.generation
    await second.aclose()
    with pytest.raises(NotFound, match="'counter'"):
        await kept_method()


async def test_a_call_waits_for_a_provider_that_restarts(rig):
    old = provider(rig)
    counter = await rig.plugin().require("counter")
    with rig.restarting(old):
        await old.aclose()
        call = asyncio.create_task(counter.later())
        await anyio.wait_all_tasks_blocked()
        new = provider(rig)
    assert await call == new.generation


async def test_a_wait_ends_with_its_scope_whoever_awaits_it(rig):
    part = rig.plugin().child("part")
    waiting = asyncio.create_task(part.require("counter"))
    await anyio.wait_all_tasks_blocked()
    await part.aclose()
    with anyio.fail_after(5), pytest.raises(ScopeClosed):
        await waiting


async def test_a_cycle_of_waits_is_an_error_that_spells_it_out(rig):
    egg, hen = rig.staged("egg"), rig.staged("hen")
    hen.provide("laying", object())
    waiting = asyncio.create_task(egg.require("laying"))
    await anyio.wait_all_tasks_blocked()
    with pytest.raises(HostError, match="hen waits for 'egg', plugin:egg waits for 'laying'"):
        await hen.require("egg")
    rig.publish(hen)
    await waiting


async def test_a_wrapped_async_method_ends_with_its_provider_too(rig):
    bridge = rig.plugin("slow")
    bridge.provide("slow", lambda: anyio.sleep_forever())
    call = asyncio.create_task((await rig.plugin().require("slow"))())
    await anyio.wait_all_tasks_blocked()
    await bridge.aclose()
    with anyio.fail_after(2), pytest.raises(ScopeClosed):
        await call
