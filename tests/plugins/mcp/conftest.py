import json
import sys
from pathlib import Path

import anyio
import pytest

ODD_SERVER = Path(__file__).with_name("odd_server.py")


class Mcp:
    """Sets up servers on a Host, and looks at them from both ends."""

    def __init__(self, host, folder):
        self.host = host
        self.folder = folder
        self._session = None

    def entry(self, name, **habits):
        habits = {"journal": str(self.folder / f"{name}.journal")} | habits
        return {"command": sys.executable, "args": ["-IS", str(ODD_SERVER), json.dumps(habits)]}

    async def configure(self, name, entry):
        await self.host.call("config.set", key=f'mcp_servers."{name}"', value=entry)

    async def add(self, name="odd", settings=None, **habits):
        await self.configure(name, self.entry(name, **habits) | (settings or {}))

    async def status(self, name="odd", wait=True):
        return (await self.host.call("mcp.list", name=name, wait=wait))["servers"][0]

    async def session(self, **settings):
        config = {"mcp_without_approval": "all"}
        return await self.host.session(approval_policy="never", config=config, **settings)

    async def call(self, tool, /, session_id=None, **arguments):
        self._session = self._session or await self.session()
        session_id = session_id or self._session
        return await self.host.call(
            "tool.call", session_id=session_id, name=tool, arguments=arguments
        )

    async def output(self, tool, /, **arguments):
        result = await self.call(tool, **arguments)
        assert result["status"] == "completed", result
        return result["output"]

    def journal(self, method, name="odd"):
        path = self.folder / f"{name}.journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry.get("method") == method]

    async def until(self, condition):
        """Poll for what sends no event, such as another process's writing."""
        with anyio.fail_after(30):
            while not (await held if hasattr(held := condition(), "__await__") else held):
                await anyio.sleep(0.01)

    async def until_state(self, state, name="odd"):
        async def reached():
            return (await self.status(name, wait=False))["state"] == state

        await self.until(reached)
        return await self.status(name, wait=False)

    async def until_tool(self, tool):
        async def listed():
            tools = (await self.status(tool.partition(".")[0]))["tools"]
            return tool in [each["name"] for each in tools]

        await self.until(listed)


@pytest.fixture(autouse=True)
def quick_start(few_plugins):
    pass


@pytest.fixture
async def mcp(host, tmp_path):
    yield Mcp(host, tmp_path)
    assert (await host.call("host.resources"))["problems"] == []


@pytest.fixture
def site(mcp_site):
    return mcp_site
