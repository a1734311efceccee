import asyncio
import sys
import textwrap
from collections import defaultdict
from types import ModuleType

import anyio
import pytest

from hostd.client import RpcError

HEADER = "import anyio, probe\nfrom runtime_bridge import *\n"


@pytest.fixture
def probe(monkeypatch):
    """A module that a test shares with its plugins: a list `seen`, and named `events`."""
    module = ModuleType("probe")
    module.seen, module.events = [], defaultdict(asyncio.Event)
    monkeypatch.setitem(sys.modules, "probe", module)
    return module


class Author:
    """Writes plugins whose setup is a few lines, and drives them over RPC."""

    def __init__(self, host, folder):
        self.host = host
        self.folder = folder

    def write(self, setup, file="demo.py", top=""):
        path = self.folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        body = textwrap.indent(textwrap.dedent(setup).strip(), "    ")
        path.write_text(f"{HEADER}{top}\n@hookimpl\nasync def hostd_setup(bridge):\n{body}\n")
        return path

    def answering(self, answer, file="demo.py", top=""):
        return self.write(f"bridge.add_method('demo.ask', lambda: {answer})", file, top)

    async def load(self, setup, file="demo.py", top=""):
        return await self.host.call("plugin.load", path=str(self.write(setup, file, top)))

    async def reload(self, name="demo"):
        return await self.host.call("plugin.reload", name=name)

    async def unload(self, name="demo"):
        return (await self.host.call("plugin.unload", name=name))["problems"]

    async def ask(self):
        return await self.host.call("demo.ask")

    async def listed(self, name="demo"):
        plugins = (await self.host.call("plugin.list"))["plugins"]
        return next((plugin for plugin in plugins if plugin["name"] == name), {})

    async def until(self, name="demo", **expected):
        with anyio.fail_after(30):
            while not expected.items() <= (listed := await self.listed(name)).items():
                await anyio.sleep(0.005)
        return listed

    async def owned(self, name="demo"):
        items = (await self.host.call("host.resources"))["items"]
        return [item for item in items if item["owner"] == f"plugin:{name}"]

    @staticmethod
    async def refusal(call):
        with pytest.raises(RpcError) as raised:
            await call
        return raised.value


@pytest.fixture
def author(host, tmp_path, probe):
    return Author(host, tmp_path / "plugins")
