"""A guard that does not load keeps the gate closed. Any other broken plugin stops nothing."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from hostd.loader import plugin
from hostd.testing import ScratchHost

pytestmark = pytest.mark.usefixtures("few_plugins")

TOP = "import asyncio, anyio\nfrom runtime_bridge import *\n"
VERDICT = "@hookimpl\ndef hostd_verdict(action): ...\n"
REDACTS = "@hookimpl(specname='hostd_after_call')\ndef hide(): return ToolOutput('hidden')\n"
HARMLESS = "@hookimpl\ndef hostd_setup(bridge): ...\n"
WAITS = "@hookimpl\nasync def hostd_setup(bridge): await bridge.require('go')\n"
CONFIG = "plugins.demo.path = '../demo.py'"


@pytest.fixture
def start(tmp_path, model):
    @asynccontextmanager
    async def start(code, config=CONFIG):
        (file := tmp_path / "demo.py").unlink(missing_ok=True)
        if code:
            file.write_text(TOP + code)
        async with ScratchHost(tmp_path, model, config, isolation="none") as host:
            yield host

    return start


async def call(host):
    return await host.client.call_tool(await host.session(), "update_plan", {"plan": []})


async def is_closed(host):
    result = await call(host)
    assert result["status"] == "completed" or "hostd plugin disable" in result["output"]
    return result["status"] != "completed"


@pytest.mark.parametrize(
    ("code", "closed"),
    [
        (VERDICT + "def (", True),
        ("import gone\n" + REDACTS, True),
        (None, True),
        (HARMLESS + "def (", False),
    ],
)
async def test_a_plugin_that_never_loaded_is_judged_by_its_text(start, code, closed):
    async with start(code) as host:
        assert await is_closed(host) == closed
        await host.call("plugin.unload", name="demo")
        assert not await is_closed(host)


@pytest.mark.slow
@pytest.mark.parametrize(("code", "closed"), [(VERDICT, True), (REDACTS, True), (HARMLESS, False)])
async def test_a_plugin_that_has_gone_is_judged_by_what_it_had(start, tmp_path, code, closed):
    async with start(code):
        pass
    async with start(None, "plugins.demo.level = 1") as host:
        assert await is_closed(host) == closed
    async with start(None, f"{CONFIG}\nplugins.demo.enabled = false") as host:
        assert not await is_closed(host)
    async with start(None) as host:
        assert await is_closed(host) == closed
        (tmp_path / "demo.py").write_text(TOP + code)
        await host.call("plugin.reload", name="demo")
        assert not await is_closed(host)


async def test_a_call_waits_for_a_slow_guard_and_is_denied_in_the_end(start, monkeypatch):
    async with start(WAITS + REDACTS) as host:
        monkeypatch.setattr(plugin, "GUARD_WAIT", 0)
        assert await is_closed(host)
        monkeypatch.setattr(plugin, "GUARD_WAIT", 60)
        session = await host.session()
        waiting = asyncio.ensure_future(host.client.call_tool(session, "update_plan", {"plan": []}))
        while "update_plan" not in str(await host.call("host.resources")):
            assert not waiting.done()
        host.bridge().provide("go", object())
        assert (await waiting)["output"] == "hidden"


async def test_command_hooks_that_cannot_load_close_the_gate(start):
    async with start(None, "plugins.hooks.files = 5") as host:
        assert await is_closed(host)
