"""A real Host in the test's own event loop, reached over its real socket."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

import anyio

from runtime_bridge import Event, HostError, RuntimeBridge
from runtime_bridge.kernel import DEADLINE

from ..client import Client
from ..home import Home
from ..host import Host
from ..loader.plugin import Isolation
from .scripted import ScriptedModel

_WAIT_TIMEOUT = 30.0


class ScratchHost:
    """A real Host for a test, with its home and a workspace under `folder`.

    Use it with `async with`. Entering it a second time restarts the Host on the same home. `config`
    is TOML that is added to a configuration in which `model` is the provider. Plugins get workers,
    as in the daemon. With `isolation="none"` they run in the test's process instead.
    """

    isolation: Isolation = "process"
    """The default for the plugins that are not built in."""

    def __init__(
        self,
        folder: Path,
        model: ScriptedModel,
        config: str = "",
        *,
        wire_api: str = "responses",
        deadline: float = DEADLINE,
        isolation: Isolation | None = None,
    ) -> None:
        self.isolation = isolation or self.isolation
        self.home = folder / "home"
        self.workspace = folder / "workspace"
        self._deadline = deadline
        self._exit = AsyncExitStack()
        self.home.mkdir(parents=True, exist_ok=True)
        self.workspace.mkdir(exist_ok=True)
        (self.home / "config.toml").write_text(
            f'model = "scripted"\nmodel_provider = "scripted"\n{config}\n'
            f'[model_providers.scripted]\nbase_url = "{model.url}"\nwire_api = "{wire_api}"\n'
        )

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            host = Host(
                Home(self.home), deadline=self._deadline, isolation=self.isolation, find_leaks=True
            )
            self._host = await stack.enter_async_context(host)
            await host.listen()
            self.client = await stack.enter_async_context(
                Client(self.home, start=False, reconnect=False)
            )
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def call(self, method: str, /, **params: Any) -> Any:
        """Call an RPC method over the Host's socket, and return its result."""
        return await self.client.call(method, params)

    async def load(
        self, path: Path, name: str | None = None, *, isolation: Isolation | None = None
    ) -> str:
        """Load a plugin, replacing any with the same name, and return the name.

        On exit the plugin is unloaded. That raises `AssertionError` if the Host recorded a problem
        with it: a failed task or disposer, a crash, or anything that it left behind.
        """
        name = name or path.resolve().stem
        if name in self._host.loader.plugins:
            await self.call("plugin.unload", name=name)
        with suppress(HostError):  # the call reports it
            plugin = self._host.loader.at(name, path.absolute())
            plugin.default_isolation = isolation or self.isolation
        await self.call("plugin.load", name=name, path=str(path.absolute()))
        self._exit.push_async_callback(self._unload_cleanly, name)
        return name

    async def _unload_cleanly(self, name: str) -> None:
        if plugin := self._host.loader.plugins.get(name):
            await plugin.unload()
        if problems := [each for each in self._host.problems if each["owner"] == f"plugin:{name}"]:
            lines = ["{kind} {name} ({site}): {message}".format_map(each) for each in problems]
            raise AssertionError("\n  ".join([f"the plugin {name} had problems:", *lines]))

    async def session(self, **settings: Any) -> str:
        """Create a session and return its id. Its `cwd` defaults to the workspace."""
        created = await self.call("session.create", **{"cwd": str(self.workspace)} | settings)
        return str(created["session_id"])

    async def run(self, text: str, session_id: str | None = None, **params: Any) -> Event:
        """Run one turn and return its result. Without `session_id`, create a session first."""
        session_id = session_id or await self.session()
        return dict(await self.call("turn.run", session_id=session_id, input=text, **params))

    async def events(self, session_id: str, event_type: str | None = None) -> list[Event]:
        """Return a session's logged events, or only those of one type."""
        page = await self.call("session.events", session_id=session_id, limit=100_000)
        return [event for event in page["events"] if event_type in (None, event["type"])]

    async def wait_for(self, session_id: str, event_type: str, after: int = 0) -> Event:
        """Return the first event of a type whose `seq` is above `after`, waiting if needed."""
        with anyio.fail_after(_WAIT_TIMEOUT):
            async with Client(self.home, start=False, reconnect=False) as watcher:
                await watcher.subscribe(session_id, after=after)
                events = watcher.events(session_id)
                while (event := await anext(events))["type"] != event_type:
                    pass
                return dict(event)

    async def counts(self) -> dict[str, int]:
        """Return how many resources of each kind the Host owns."""
        return dict((await self.call("host.resources"))["counts"])

    def bridge(self, name: str = "test") -> RuntimeBridge:
        """Return the bridge of a new, empty plugin, on which a test can register things."""
        scope = self._host.kernel.generations.activate(self._host.plugins, f"plugin:{name}")
        self._host.kernel.generations.publish(scope)
        return RuntimeBridge(scope)
