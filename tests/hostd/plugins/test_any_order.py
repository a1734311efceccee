"""Loads, unloads, reloads, failing setups, calls and cancels, overlapping in a seeded order.

`PYTEST_SEEDS` says how many orders to try.
"""

import asyncio
import os
import random

import anyio
import pytest

from runtime_bridge import HostError, ScopeClosed
from runtime_bridge.kernel import METHODS

SEEDS = int(os.environ.get("PYTEST_SEEDS", 12))
STEPS = 80


class World:
    """Is the plugin, and checks the rules after each step."""

    def __init__(self, host, seed):
        self.random = random.Random(seed)
        self.client = host.bridge(f"client-{seed}")
        self.loader, self.kernel = host._host.loader, host._host.kernel
        self.open = {}  # the bridge of each generation that has not been cleaned up
        self.everyone = []
        self.set_up = set()
        self.exclusive = seed % 3 == 0
        self.failing = self.just_failed = False
        self.gates = []
        self.calls = []
        self.changes = []
        self.unloads = 0
        self.newest = 0

    async def setup(self, bridge):
        number = bridge.generation
        self.everyone.append(bridge)
        self.open[number] = bridge
        bridge.defer(lambda: self.open.pop(number))
        if self.exclusive:
            bridge.restart_on_reload()
            assert list(self.open) == [number], "an exclusive plugin runs alone"
        bridge.defer(self.maybe_pause)
        bridge.every(60, print)
        bridge.spawn(anyio.sleep_forever)

        async def ask():
            assert number in self.set_up, "only a generation whose setup succeeded answers"
            assert number >= self.newest, "no generation goes backwards"
            self.newest = number
            await self.maybe_pause()
            assert number in self.open, "cleanup comes after the calls"
            return number

        bridge.add_method("demo.ask", ask)
        await self.maybe_pause()
        self.just_failed = self.failing and not self.just_failed  # so the old code can come back
        if self.just_failed:
            self.failing = False
            raise ValueError("on purpose")
        self.set_up.add(number)

    async def maybe_pause(self):
        if self.random.random() < 0.5:
            self.gates.append(gate := asyncio.Event())
            await gate.wait()

    async def change(self, method, params):
        try:
            await self.client.call(method, params)
        except HostError as error:
            if error.kind != "cancelled" and "on purpose" not in str(error):
                raise

    async def call(self):
        """Only an unload may fail a call to a plugin that serves, or that restarts."""
        restarting = self.kernel.registry.held(METHODS, "demo.ask")
        serves = restarting or self.loader.plugins["demo"].state == "active"
        quiet = all(task.done() for task in self.changes if task.get_name() == "unload")
        unloads = self.unloads
        try:
            await self.client.call("demo.ask")
        except HostError:
            if serves and quiet and self.unloads == unloads:
                raise

    def step(self, action):
        match action:
            case "load" | "reload" | "unload":
                self.unloads += action == "unload"
                change = self.change(f"plugin.{action}", {"name": "demo"})
                self.changes.append(asyncio.create_task(change, name=action))
            case "fail":
                self.failing = True
            case "call":
                self.calls.append(asyncio.create_task(self.call()))
            case "cancel" if self.calls:
                self.random.choice(self.calls).cancel()
            case "write late" if self.everyone:
                self.write_late(self.random.choice(self.everyone))
            case "go on" if self.gates:
                self.gates.pop(self.random.randrange(len(self.gates))).set()

    def write_late(self, bridge):
        if bridge.closed:
            with pytest.raises(ScopeClosed):
                bridge.add_method("demo.ask", print)
        elif bridge._scope.activation.retired:
            bridge.add_method("demo.ask", lambda: pytest.fail("a late write was seen"))

    def check(self):
        plugin = self.loader.plugins["demo"]
        items = [item for item in self.kernel.census()["items"] if item["owner"] == "plugin:demo"]
        visible = [b.generation for b in self.everyone if b._scope.activation.published]
        assert len(visible) <= 1
        assert set(visible) <= self.set_up
        assert plugin.state != "active" or visible
        timers = {item["generation"] for item in items if item["kind"] == "timer"}
        assert all(number >= max(visible, default=0) for number in timers), "old timers stop"
        assert set(self.open) <= {item["generation"] for item in items}, "the census has it all"

    async def wind_down(self):
        self.step("unload")
        while not all(task.done() for task in [*self.changes, *self.calls]):
            while self.gates:
                self.gates.pop().set()
            await asyncio.sleep(0)
        for task in [*self.changes, *self.calls]:
            assert task.cancelled() or task.result() is None
        await self.client.aclose()


ACTIONS = (
    ["unload", "fail", "cancel", "write late"] + ["load", "reload"] * 2 + ["call", "go on"] * 5
)


@pytest.mark.timeout(60 + SEEDS)
@pytest.mark.slow
async def test_the_rules_hold_after_every_step(author, host, probe, monkeypatch):
    async def at_once(function, **options):  # a thread would make the order depend on luck
        await asyncio.sleep(0)
        return function()

    path = author.write("if probe.seen: await probe.seen[-1].setup(bridge)")
    await host.call("plugin.load", path=str(path))
    await author.unload()
    baseline, answered = await host.counts(), 0
    monkeypatch.setattr(anyio.to_thread, "run_sync", at_once)
    for seed in range(SEEDS):
        probe.seen.append(world := World(host, seed))
        for _ in range(STEPS):
            world.step(world.random.choice(ACTIONS))
            for _ in range(world.random.choice([0, 1, 3, 12])):
                await asyncio.sleep(0)
            world.check()
        await world.wind_down()
        assert (world.open, await host.counts()) == ({}, baseline), seed
        answered += bool(world.newest)
    assert answered > SEEDS / 2
    assert (await host.call("host.resources"))["problems"] == []
