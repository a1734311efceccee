"""What goes on beside the users' work: reloads, kills, and clients that hardly read."""

import itertools
import json
from collections import defaultdict
from contextlib import suppress

import anyio
import anyio.to_thread
import psutil
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from hostd.client import Client

from .daemon import request
from .traffic import Traffic


async def reload_in_turn(traffic: Traffic, client: Client, pause: float) -> None:
    plugins = (await client.call("plugin.list"))["plugins"]
    names = [plugin["name"] for plugin in plugins if plugin["state"] != "disabled"]
    start = traffic.tally["reloads"] % len(names)
    for name in itertools.cycle(names[start:] + names[:start]):
        await anyio.sleep(pause)
        traffic.tally["reloads"] += 1
        reloaded = await client.call("plugin.reload", {"name": name})
        if reloaded["state"] != "active":
            traffic.unexplained.append(reloaded)


async def kill_servers(traffic: Traffic, word: str, pause: float) -> None:
    """Now and then, SIGKILL one of this daemon's own descendants that has `word` in its argv."""

    def kill_one() -> None:
        found = []
        for child in psutil.Process(traffic.daemon.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(argument.endswith(word) for argument in child.cmdline()):
                    found.append(child)
        if found:
            with suppress(psutil.NoSuchProcess):
                traffic.rng.choice(found).kill()
                traffic.tally[f"killed {word}"] += 1

    while True:
        await anyio.sleep(pause * (0.5 + traffic.rng.random()))
        await anyio.to_thread.run_sync(kill_one)


class SlowClient:
    """Subscribes to many sessions, and reads only when it is told to."""

    def __init__(self, stream: SocketStream) -> None:
        self.seen: defaultdict[str, list[int]] = defaultdict(list)
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)

    async def subscribe(self, sessions: list[str]) -> None:
        for session in sessions:
            await self._stream.send(request("session.subscribe", session_id=session, after=0))

    async def trickle(self) -> None:
        while True:
            await self._read()
            await anyio.sleep(0.02)

    async def catch_up(self, last: dict[str, int]) -> None:
        for session, seq in last.items():
            while seq not in self.seen[session]:
                await self._read()

    async def _read(self) -> None:
        event = json.loads(await self._lines.receive_until(b"\n", 1 << 20)).get("params", {})
        if "seq" in event:
            self.seen[event["session_id"]].append(event["seq"])
