"""What a page of Studio does: one WebSocket, opened again whenever a reload ends it, and HTTP."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import anyio
import httpx2
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake

from .daemon import request
from .traffic import Traffic

_DURING_A_RELOAD = (OSError, ConnectionClosed, InvalidHandshake, httpx2.TransportError)


class StudioClient:
    """A logged-in client that follows some sessions by WebSocket, and reads others by HTTP."""

    def __init__(self, traffic: Traffic) -> None:
        self.seen: defaultdict[str, list[int]] = defaultdict(list)
        self._traffic = traffic
        link = traffic.daemon.call("studio.open")["url"]
        self._address = link.partition("/login")[0]
        cookie = httpx2.get(link, trust_env=False).headers["set-cookie"]
        self._login = {"Cookie": cookie.partition(";")[0]}

    async def follow(self, sessions: list[str]) -> None:
        while True:
            with self._through_reloads("sockets"):
                await self._follow(sessions)
            await anyio.sleep(0.2)

    async def browse(self, sessions: list[str]) -> None:
        async with httpx2.AsyncClient(
            base_url=self._address, headers=self._login, trust_env=False, timeout=None
        ) as http:
            while True:
                session = self._traffic.rng.choice(sessions)
                with self._through_reloads("posts"):
                    await http.get("/")
                    body = request("session.events", session_id=session)
                    self._note(session, await http.post("/rpc", content=body))
                await anyio.sleep(1)

    async def catch_up(self, last: dict[str, int]) -> None:
        while any(seq not in self.seen[session] for session, seq in last.items()):
            await anyio.sleep(0.05)

    async def _follow(self, sessions: list[str]) -> None:
        async with connect(
            f"ws{self._address.removeprefix('http')}/rpc",
            additional_headers=self._login,
            proxy=None,
            open_timeout=None,
            ping_interval=None,
        ) as socket:
            await socket.send(request("studio.watch"))
            for session in sessions:
                after = max(self.seen[session], default=0)
                await socket.send(request("session.subscribe", session_id=session, after=after))
            async for text in socket:
                message = json.loads(text)
                if "error" in message:
                    self._traffic.unexplained.append(message)
                event = message.get("params", {})
                if message.get("method") == "session.event" and "seq" in event:
                    self.seen[event["session_id"]].append(event["seq"])

    def _note(self, session: str, response: httpx2.Response) -> None:
        if response.is_success and "result" in response.json():
            for event in response.json()["result"]["events"]:
                self._traffic.acknowledge(session, event)
        elif response.status_code != 503:
            self._traffic.unexplained.append((response.status_code, response.text))

    @contextmanager
    def _through_reloads(self, what: str) -> Iterator[None]:
        self._traffic.tally[f"studio {what}"] += 1
        try:
            yield
        except _DURING_A_RELOAD:
            self._traffic.tally[f"studio {what} cut"] += 1
