import textwrap

import anyio
import pytest

from hostd.client import RpcError

HEADER = "import os, time, anyio\nfrom runtime_bridge import *\n"


class Plugins:
    """Writes plugins whose setup is a few lines, and loads them. The setup starts at line 6."""

    def __init__(self, host, folder):
        self.host = host
        self.folder = folder

    def write(self, setup, name="demo", top="", bottom=""):
        body = textwrap.indent(textwrap.dedent(setup).strip(), "    ")
        text = f"{HEADER}{top}\n@hookimpl\nasync def hostd_setup(bridge):\n{body}\n"
        (path := self.folder / f"{name}.py").write_text(text + textwrap.dedent(bottom))
        return path

    async def load(self, *args, **kwargs):
        return await self.host.call("plugin.load", path=str(self.write(*args, **kwargs)))

    async def unload(self, name="demo"):
        return (await self.host.call("plugin.unload", name=name))["problems"]

    async def listed(self, name="demo"):
        plugins = (await self.host.call("plugin.list"))["plugins"]
        return next((plugin for plugin in plugins if plugin["name"] == name), {})

    async def until(self, name="demo", **expected):
        with anyio.fail_after(60):
            while not expected.items() <= (listed := await self.listed(name)).items():
                await anyio.sleep(0.01)
        return listed

    async def error(self, method, /, **params):
        with pytest.raises(RpcError) as raised:
            await self.host.call(method, **params)
        return raised.value

    async def tool(self, name, session=None, /, **arguments):
        session = session or await self.host.session()
        return await self.host.call("tool.call", session_id=session, name=name, arguments=arguments)


@pytest.fixture
def plugins(few_plugins, host, tmp_path):
    return Plugins(host, tmp_path)
