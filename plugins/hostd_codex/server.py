"""One `codex app-server` process, and the JSON lines that go to and from it.

Each has a home of its own that ends with it, so the user's Codex files are never read or written.
"""

import asyncio
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import anyio
import anyio.to_thread

from runtime_bridge import HostError, InternalError, PeerEnded, RuntimeBridge, StdioPeer

from .settings import HOW_TO_GET

Json: TypeAlias = dict[str, Any]

MAX_MESSAGE = 256 << 20
OLDEST_VERSION = (0, 167)
"""The first that is known to ask about every command, and to honour a permissions profile."""

_PING_SECONDS = 5.0
_WORK_SECONDS = 30.0
_HURRIED_GRACE = 1.0


class ServerFailed(HostError):
    """The app-server exited, stopped answering, or cannot be used."""

    kind = "runtime_failed"


class Refused(ServerFailed):
    """The server answered a request with an error."""


@dataclass(frozen=True, slots=True)
class ServerCommand:
    """How to start a server. An idle one is reused by any turn with an equal command."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    login: Json | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Incoming:
    """A notification from Codex, or with `reply` a request."""

    method: str
    params: Json
    reply: Callable[[Json], Awaitable[None]] | None = None


class AppServer:
    """A `codex app-server` process, with its own temporary Codex home."""

    def __init__(self, bridge: RuntimeBridge, silence_timeout: float) -> None:
        self.bridge = bridge
        self.name = f"{os.getpid()}-{secrets.token_hex(8)}"
        self.version = ""
        self.home = bridge.data_dir / self.name
        self.inbox: asyncio.Queue[Incoming | ServerFailed] = asyncio.Queue()
        self._silence_timeout = silence_timeout
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._peer: StdioPeer | None = None
        self._failure: ServerFailed | None = None

    async def start(self, launch: ServerCommand) -> None:
        self.bridge.defer(partial(anyio.to_thread.run_sync, shutil.rmtree, self.home, True))
        # Codex's sandbox breaks if its home is inside what it takes for the temp folder.
        temp = self.home / "scratch"
        temp.mkdir(parents=True)
        env = {**launch.env, "CODEX_HOME": str(self.home), "TMPDIR": str(temp)}
        process = await self.bridge.open_process(launch.argv, cwd=self.home, env=env)
        self._peer = StdioPeer(self.bridge, process, max_line=MAX_MESSAGE)
        self.bridge.spawn(self._read, self._peer)
        hello = await self.request(
            "initialize",
            clientInfo={"name": "hostd", "version": "1"},
            capabilities={"experimentalApi": True},
        )
        self.version = _checked_version(hello.get("userAgent", ""), launch.argv[0])
        await self._send({"method": "initialized"})
        if launch.login:
            await self.request("account/login/start", **launch.login)

    async def stop(self) -> None:
        """End the server's process tree, with a short grace period since a turn is waiting."""
        if self._peer:
            self._peer.process.grace = _HURRIED_GRACE
        await self.bridge.aclose()

    async def request(self, method: str, /, **params: Any) -> Json:
        return await self._request(method, params, max(self._silence_timeout, _WORK_SECONDS))

    async def _request(self, method: str, params: Json, timeout: float) -> Json:
        request_id = next(self._ids)
        answered = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            with anyio.move_on_after(timeout):
                if not self._failure:
                    await self._send({"id": request_id, "method": method, "params": params})
                    await answered
        finally:
            del self._pending[request_id]
        if answered.cancelled() or not answered.done():
            self._fail(f"Codex went silent: no answer to {method} within {timeout:g} s.")
        if self._failure:
            raise self._failure
        if error := answered.result().get("error"):
            raise Refused(f"Codex refused {method}: {error.get('message')}")
        return dict(answered.result().get("result") or {})

    async def ping(self) -> None:
        """Check that the server responds. A busy one may send nothing else for minutes."""
        with suppress(Refused):
            await self._request("thread/loaded/list", {}, self._silence_timeout)

    async def watch_for_silence(self) -> None:
        while True:
            await anyio.sleep(min(_PING_SECONDS, self._silence_timeout / 4))
            await self.ping()

    async def sandbox_trouble(self) -> str | None:
        """Try Codex's sandbox. Return why it does not work, or None if it does."""
        try:
            ran = await self.request(
                "command/exec", command=["/bin/sh", "-c", ":"], permissionProfile=":read-only"
            )
        except Refused as error:
            return str(error)
        code = ran["exitCode"]
        return (ran["stderr"].strip() or f"exit code {code}") if code else None

    async def receive(self) -> Incoming:
        incoming = await self.inbox.get()
        if isinstance(incoming, ServerFailed):
            raise incoming
        return incoming

    async def _send(self, message: Json) -> None:
        assert self._peer
        await self._peer.send(encode(message))

    async def _read(self, peer: StdioPeer) -> None:
        try:
            while True:
                self._dispatch(await peer.receive())
        except PeerEnded as cause:
            self._fail(peer.explain(f"Codex {cause}") + ("\n" if peer.tail else ""))
            if peer.process.returncode is not None:
                self.bridge.release()
        except Exception as error:
            self.fail_from_bug(error)

    def _dispatch(self, message: Json) -> None:
        """Route a message. Codex's request ids overlap ours, so `method` marks a request."""

        async def reply(answer: Json) -> None:
            await self._send({"id": message["id"], **answer})

        if "method" in message:
            params = message.get("params") or {}
            asks = "id" in message
            self.inbox.put_nowait(Incoming(message["method"], params, reply if asks else None))
        elif (answered := self._pending.get(message.get("id", 0))) and not answered.done():
            answered.set_result(message)

    def fail_from_bug(self, error: Exception) -> None:
        """End its turn with an error of hostd's own, before Codex seems silent or broken."""
        self._fail(str(InternalError.logged(error)), kind=InternalError.kind)

    def _fail(self, cause: str, kind: str | None = None) -> None:
        if self._failure:
            return
        self._failure = ServerFailed(f"{cause} The next turn starts a new server.", kind=kind)
        self.inbox.put_nowait(self._failure)
        for answered in self._pending.values():
            if not answered.done():
                answered.set_result({})


def encode(value: object) -> bytes:
    """Codex drops a message that holds a lone surrogate, as a name that is not UTF-8 gives."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def _checked_version(user_agent: str, program: str) -> str:
    found = re.match(r"[^/]*/((\d+)\.(\d+)\S*)", user_agent)
    version = found[1] if found else "of unknown version"
    if not found or (int(found[2]), int(found[3])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise ServerFailed(
            f"{program} is Codex {version}, but hostd needs {oldest} or later"
            f" to enforce its policy. {HOW_TO_GET}"
        )
    return version
