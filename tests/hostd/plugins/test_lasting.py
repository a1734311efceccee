"""The changes to plugins that are written to config.toml."""

import os
import signal
import tomllib

import anyio
import pytest

from hostd.client import RpcError

SETTINGS = """
from pydantic import BaseModel, field_validator

class Settings(BaseModel):
    size: int = 1
    word: str = "a"

    @field_validator("size")
    @classmethod
    def odd(cls, size):
        if size % 2 == 0:
            raise ValueError("it must be odd")
        return size
"""
SETUP = """
settings = bridge.settings(Settings)
if settings.word == "refused":
    raise OSError("No such word.")
bridge.add_method("demo.ask", lambda: settings.size)
"""


@pytest.fixture
def plugin_file(few_plugins, tmp_path):
    body = "".join(f"    {line}\n" for line in SETUP.strip().splitlines())
    (file := tmp_path / "demo.py").write_text(
        f"from runtime_bridge import hookimpl\n{SETTINGS}\n"
        f"@hookimpl\nasync def hostd_setup(bridge):\n{body}"
    )
    return file


def table(host):
    return tomllib.loads((host.home / "config.toml").read_text()).get("plugins", {}).get("demo", {})


async def listed(host):
    return {each["name"]: each for each in (await host.call("plugin.list"))["plugins"]}


async def refusal(host, method, **params):
    with pytest.raises(RpcError) as raised:
        await host.call(method, **params)
    return raised.value.kind


async def test_a_plugin_is_enabled_disabled_and_uninstalled_in_the_file(plugin_file, host):
    assert not (await host.call("plugin.load", path=str(plugin_file)))["enabled"]
    await host.call("plugin.disable", name="demo")
    assert table(host) == {"enabled": False, "path": str(plugin_file)}
    assert await refusal(host, "plugin.configure", name="demo", patch={}) == "invalid_params"

    enabled = await host.call("plugin.enable", name="demo")
    assert (enabled["state"], enabled["enabled"]) == ("active", True)
    await host.call("demo.ask")
    assert (await listed(host))["demo"]["generation"] == enabled["generation"]
    assert await host.call("plugin.workers") == {"workers": []}

    await host.call("plugin.uninstall", name="demo")
    assert table(host) == {}
    assert "demo" not in await listed(host)
    assert await refusal(host, "plugin.uninstall", name="native") == "invalid_params"


async def test_a_path_that_does_not_load_is_not_kept(plugin_file, host):
    plugin_file.write_text("raise OSError")
    assert await refusal(host, "plugin.enable", path=str(plugin_file)) == "plugin_failed"
    assert table(host) == {}


@pytest.mark.parametrize("isolation", ["none", pytest.param("process", marks=pytest.mark.slow)])
async def test_settings_that_a_plugin_refuses_are_not_kept(plugin_file, host, isolation):
    await host.call("plugin.enable", path=str(plugin_file))
    await host.call("plugin.configure", name="demo", patch={"size": 3, "isolation": isolation})
    before = (host.home / "config.toml").read_text()
    for patch in ({"size": 2}, {"size": 5, "word": "refused"}, {"memory_mb": 0}):
        assert await refusal(host, "plugin.configure", name="demo", patch=patch) == "invalid_config"
        assert (host.home / "config.toml").read_text() == before
        assert await host.call("demo.ask") == 3
    assert (await listed(host))["demo"]["reason"] is None

    await host.call("plugin.unload", name="demo")
    await host.call("config.set", key="plugins.demo.size", value=2)
    assert await refusal(host, "plugin.load", name="demo") == "plugin_failed"
    assert (await listed(host))["demo"]["has_settings"]
    assert "size" in (await host.call("plugin.settings", name="demo"))["schema"]["properties"]
    await host.call("plugin.configure", name="demo", patch={"size": None})
    assert await host.call("demo.ask") == 1


@pytest.mark.slow
async def test_a_worker_reports_its_memory_and_restarts(plugin_file, host):
    await host.call("plugin.enable", path=str(plugin_file))
    await host.call("plugin.configure", name="demo", patch={"isolation": "process"})
    [first] = (await host.call("plugin.workers"))["workers"]
    assert 0 < first["memory_mb"] < first["memory_limit_mb"]
    os.kill(first["pid"], signal.SIGKILL)
    with anyio.fail_after(60):
        while True:  # a restart has no event that a client could wait for
            [now] = (await host.call("plugin.workers"))["workers"]
            if now["pid"] not in (None, first["pid"]):
                break
            await anyio.sleep(0.05)
    assert (first["restarts"], now["restarts"]) == (0, 1)
    assert "SIGKILL" in now["last_crash"]


@pytest.mark.parametrize("isolation", ["none", pytest.param("process", marks=pytest.mark.slow)])
async def test_no_edit_of_the_file_writes_a_setting_that_its_plugin_refuses(
    plugin_file, host, isolation
):
    own = {"path": str(plugin_file), "isolation": isolation}
    await host.call("config.set", key="plugins.demo", value=own)
    await host.call("config.set", key="profiles.even.plugins.demo.size", value=2)
    before = (host.home / "config.toml").read_text()
    for method, params in [
        ("config.set", {"key": "plugins.demo.size", "value": 2}),
        ("config.set", {"key": "plugins.demo.siez", "value": 3}),
        ("config.set", {"key": "plugins.demo", "value": own | {"size": "large"}}),
        ("config.set", {"key": "profile", "value": "even"}),
        ("config.update", {"patch": {"model": "other", "plugins": {"demo": {"size": 2}}}}),
    ]:
        with pytest.raises(RpcError, match=r"plugins\.demo.*size") as raised:
            await host.call(method, **params)
        assert raised.value.kind == "invalid_config"
        assert (host.home / "config.toml").read_text() == before
    for size in (3, 5, 7):  # each reloads the plugin while the next is checked
        await host.call("config.set", key="plugins.demo.size", value=size)
    assert table(host)["size"] == 7


async def test_a_plugin_with_a_wrong_setting_can_still_be_disabled(plugin_file, host):
    await host.call("plugin.enable", path=str(plugin_file))
    host._host.config.edit([(("plugins", "demo", "size"), 2)], "an editor")
    await host.call("config.set", key="plugins.demo.enabled", value=False)
    assert table(host)["size"] == 2
