"""Users at work: turns that are awaited, cancelled, steered, or left by a client that vanishes."""

import itertools
import json
import random
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import tomlkit

from hostd.client import Client, RpcError

from .daemon import WIRE_APIS, CappedDaemon, request
from .evidence import Event, Evidence
from .harness.marking import CRASH
from .model import FATAL, MARKS_FILE, STRAGGLERS, FaultyModel, answer_to

HARNESS = "marking"

_WORKSPACES = 20
_SERVER = Path(__file__).with_name("marking_server.py")
_CRASH_MESSAGES: dict[str | None, tuple[str, ...]] = {
    "codex": ("signal 9",),
    HARNESS: (CRASH, "signal 9", "code -9", "code 137"),
}
"""How a turn tells of its runtime's crash, or of a SIGKILL within or without the sandbox."""


class Traffic:
    """Configures a daemon, plays its users, and keeps all that they were told."""

    def __init__(self, daemon: CappedDaemon, seed: int, codex: Path) -> None:
        self.daemon = daemon
        self.rng = random.Random(seed)
        self.model = FaultyModel(daemon.model, seed)
        self.evidence = Evidence(half_sent=self.model.half_sent)
        self.tally: Counter[str] = Counter()
        self.unexplained: list[object] = []
        """Outcomes that no injected fault explains."""
        self.tasks = itertools.count(1)
        self.jobs: dict[str, int] = {}
        """The task of each job that the Host has accepted."""
        self._runtimes: dict[str, str] = {}
        for name in [*range(_WORKSPACES), "mcp"]:
            (daemon.workspace / str(name)).mkdir()
        arguments = ["-P", str(_SERVER), str(daemon.workspace / "mcp" / MARKS_FILE)]
        daemon.add_providers("stream_idle_timeout_ms = 10000\nrequest_max_retries = 6")
        daemon.configure(f"[mcp_servers.marks]\ncommand = {json.dumps(daemon.python)}")
        daemon.configure(f"args = {json.dumps(arguments)}\nsandbox = false")  # its file is data
        daemon.configure("[plugins.memory]\nidle_seconds = 1\ndaily_tokens = 1_000_000_000")
        harness = daemon.harness(HARNESS, MARKS_FILE, STRAGGLERS)
        daemon.configure(tomlkit.dumps({"harnesses": {HARNESS: harness}}))
        daemon.configure(f"[plugins.codex]\ncommand = {json.dumps(str(codex))}")
        daemon.configure("max_servers = 4")
        config = daemon.home / "config.toml"  # a key of the top level goes before every table
        config.write_text(f'mcp_without_approval = "all"\n{config.read_text()}')

    def client(self) -> Client:
        return Client(self.daemon.home, start=False, reconnect=False)

    def settings(self, number: int) -> dict[str, str]:
        return {
            "cwd": str(self.daemon.workspace / str(number % _WORKSPACES)),
            "model": f"{WIRE_APIS[number % 3]}:scripted",
            "approval_policy": "untrusted" if number % 7 == 1 else "never",
        }

    async def new_session(self, client: Client, number: int, runtime: str) -> str:
        settings = self.settings(number) | {"runtime": runtime}
        session: str = (await client.call("session.create", settings))["session_id"]
        self.acknowledge(session, {"type": "session.created", "cwd": settings["cwd"]})
        self._runtimes[session] = runtime
        return session

    def acknowledge(self, session: str, fields: Event) -> None:
        self.evidence.acknowledged.append((session, fields))

    async def work(self, client: Client, session: str, turns: int | None = None) -> None:
        """Subscribe, and run so many turns, or else turns without end."""
        await client.call("session.subscribe", {"session_id": session})
        ways = [self._awaited, self._cancelled, self._steered, self._abandoned, self._compacted]
        for _ in itertools.islice(itertools.count(), turns):
            (way,) = self.rng.choices(ways, [14, 2, 2, 2, 1])
            self.tally[way.__name__.strip("_")] += 1
            task = next(self.tasks)
            await way(client, {"session_id": session, "input": f"Do task-{task}."}, task)

    async def _awaited(self, client: Client, params: dict[str, Any], task: int) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._follow, client, params["session_id"], task)
            result = await client.call("turn.run", params)
            self.acknowledge(params["session_id"], {"type": "turn.finished", **result})

    async def _cancelled(self, client: Client, params: dict[str, Any], task: int) -> None:
        await self._start(client, params)
        await client.call("turn.cancel", {"session_id": params["session_id"]})
        await self._follow(client, params["session_id"], task, may_abort=True)

    async def _steered(self, client: Client, params: dict[str, Any], task: int) -> None:
        await self._start(client, params)
        try:
            await client.call("turn.steer", params | {"input": "And be brief."})
        except RpcError as error:
            if error.kind != "no_turn":
                raise
        await self._follow(client, params["session_id"], task)

    async def _abandoned(self, client: Client, params: dict[str, Any], task: int) -> None:
        session = params["session_id"]
        async with await anyio.connect_unix(self.daemon.home / "hostd.sock") as stream:
            await stream.send(request("session.subscribe", session_id=session, after=0))
            await stream.send(request("turn.run", 2, **params) + b'{"jsonrpc": "2.')
            await self._follow(client, session, task, until="turn.started")
            await anyio.sleep(self.rng.random() * 0.3)
        await self._follow(client, session, task, may_abort=True)

    async def _compacted(self, client: Client, params: dict[str, Any], task: int) -> None:
        await self._awaited(client, params, task)
        await client.call("session.compact", {"session_id": params["session_id"]})

    async def _start(self, client: Client, params: dict[str, Any]) -> None:
        started = await client.call("turn.start", params)
        self.acknowledge(params["session_id"], {"type": "turn.started", **started})
        await anyio.sleep(self.rng.random() * 0.3)

    async def _follow(
        self,
        client: Client,
        session: str,
        task: int,
        *,
        until: str = "turn.finished",
        may_abort: bool = False,
    ) -> None:
        async for received in client.events(session):
            event = {name: value for name, value in received.items() if name != "session_id"}
            if "seq" in event:
                self.acknowledge(session, event)
            if event["type"] == "approval.requested":
                await self._decide(client, event)
            elif event["type"] == "tool.finished":
                self._check_call(session, event)
            elif event["type"] == "turn.finished":
                self._check_turn(session, event, task, may_abort)
            if event["type"] == until:
                return

    async def _decide(self, client: Client, question: Event) -> None:
        decision = "deny" if self.rng.random() < 0.2 else "allow"
        answer = {"approval_id": question["approval_id"], "decision": decision}
        with suppress(RpcError):  # its turn may have ended meanwhile
            await client.call("approval.respond", answer)

    def _check_call(self, session: str, ending: Event) -> None:
        may_be_killed = ending["tool"] != "shell" or self._runtimes.get(session) in _CRASH_MESSAGES
        if ending["status"] in ("failed", "unknown") and not may_be_killed:
            self.unexplained.append(ending)

    def _check_turn(self, session: str, ending: Event, task: int, may_abort: bool) -> None:
        error = ending["error"] or ""
        causes = (FATAL, *_CRASH_MESSAGES.get(self._runtimes.get(session), ()))
        explained = {
            "completed": ending["text"] == answer_to(task),
            "aborted": may_abort,
            "failed": any(cause in error for cause in causes),
        }
        if not explained[ending["status"]]:
            self.unexplained.append(ending)
