import asyncio
import sys
import threading

import anyio
import psutil
import pytest

from hostd import RpcError
from hostd.loader import generation, loader
from hostd.loader.admission import Admission
from hostd.testing import ScratchHost
from runtime_bridge import HostError
from runtime_bridge._kernel.tasks import Timer

NEEDS_A_SERVICE = """
    clock = await bridge.require("clock")
    bridge.add_method("demo.ask", lambda: clock())
"""


async def test_a_setup_that_raises_releases_all_that_it_had_acquired(author, probe):
    error = await author.refusal(
        author.load("""
            bridge.listen("*", print)
            bridge.every(60, print)
            probe.seen.append((await bridge.open_process(["sleep", "60"])).pid)
            bridge.defer(lambda: 1 / 0)
            raise ValueError("no")
        """)
    )
    assert str(error).endswith("demo.py:10: ValueError: no")
    assert ["ZeroDivisionError" in problem for problem in error.data["problems"]] == [True]
    assert not psutil.pid_exists(probe.seen[0])
    assert await author.owned() == []
    assert await author.until(state="failed", reason=str(error))


async def test_each_kind_of_broken_code_is_named_with_its_line(author):
    for top, expected in [
        ("def broken(:", "demo.py:3: SyntaxError"),
        ("import nowhere", "demo.py:3: ModuleNotFoundError"),
        ("raise SystemExit(2)", "demo.py:3: RuntimeError: a task tried to exit"),
        ("@hookimpl\ndef hostd_verdikt(): ...", "unknown hook 'hostd_verdikt'"),
        ("@hookimpl\ndef hostd_verdict(acton): ...", "acton"),
        ("hookimpl = lambda function: function", "@hookimpl"),
    ]:
        error = await author.refusal(author.load("pass", top=top))
        assert (error.kind, expected in str(error)) == ("plugin_failed", True), error
    assert not [name for name in sys.modules if name.startswith("hostd_plugin_demo")]


async def test_wrong_requests_are_refused_and_list_nothing_new(author, host):
    before = await host.call("plugin.list")
    file = str(author.write("pass"))
    for params, kind in [
        ({}, "invalid_params"),
        ({"name": "nope"}, "not_found"),
        ({"path": "demo.py"}, "invalid_params"),
        ({"path": "/a\0b.py"}, "invalid_params"),
        ({"path": str(author.folder)}, "not_found"),
        ({"path": "/" + "x" * 5000}, "not_found"),
        ({"path": file, "name": "../up"}, "invalid_params"),
        ({"path": file, "name": "tools"}, "conflict"),
    ]:
        assert (await author.refusal(host.call("plugin.load", **params))).kind == kind, params
    assert await host.call("plugin.list") == before


async def test_a_file_saved_with_a_bom_and_crlf_and_a_space_in_its_name_loads(author, host):
    file = author.answering("'é'", "my demo.py")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert (await host.call("plugin.load", path=str(file)))["name"] == "my demo"
    assert await author.ask() == "é"


async def test_a_plugin_named_like_a_library_does_not_replace_it(author, host):
    for file in ("json.py", "asyncio/__init__.py"):
        name = (await author.load("pass", file))["name"]
        assert not sys.modules[name].__file__.startswith(str(author.folder))


async def test_many_loads_at_once_set_up_once(author, host, probe):
    path = str(author.write("probe.seen.append(bridge.generation)"))
    answers = await asyncio.gather(*(host.call("plugin.load", path=path) for _ in range(10)))
    assert list({answer["generation"] for answer in answers}) == probe.seen


async def test_a_plugin_waits_visibly_for_a_service_and_then_serves(author, host, monkeypatch):
    monkeypatch.setattr(generation, "TIMEOUT", 0.5)
    loaded = await author.load(NEEDS_A_SERVICE)
    assert (loaded["state"], loaded["reason"]) == ("waiting", "waiting for the service 'clock'")
    await anyio.sleep(0.6)  # a wait is not held to the limit of a setup
    host.bridge("clock").provide("clock", lambda: "noon")
    await author.until(state="active", reason=None)
    assert await author.ask() == "noon"


async def test_a_wait_gives_way_to_a_reload_and_to_an_unload_whenever_they_come(author, host):
    path = str(author.write(NEEDS_A_SERVICE))
    for last, state in [("plugin.reload", "waiting"), ("plugin.unload", "unloaded")]:
        requests = [host.call("plugin.load", path=path), author.reload(), author.reload()]
        await asyncio.gather(*requests, host.call(last, name="demo"), return_exceptions=True)
        assert (await author.listed())["state"] == state
    assert await author.owned() == []
    await author.load(NEEDS_A_SERVICE)
    author.answering("'mended'")
    assert (await author.reload())["state"] == "active"


async def test_a_setup_that_never_ends_fails(author, monkeypatch):
    monkeypatch.setattr(generation, "TIMEOUT", 0.3)
    error = await author.refusal(author.load("await anyio.sleep_forever()"))
    assert "did not end within" in str(error)


async def test_a_load_outlives_its_caller(author, host, probe):
    path = author.write("probe.events['in'].set()\nawait probe.events['go'].wait()")
    caller = host.bridge("caller")
    caller.spawn(caller.call, "plugin.load", {"path": str(path)})
    await probe.events["in"].wait()
    await caller.aclose()
    probe.events["go"].set()
    await author.until(state="active")
    assert (await host.call("host.info"))["busy"]


async def test_a_refusal_by_policy_is_the_reason_and_runs_no_code(author, host, probe, monkeypatch):
    def forbid(name, source):
        raise HostError("Not here.")

    monkeypatch.setattr(Admission, "admit", staticmethod(forbid))
    await author.refusal(author.load("pass", top="probe.seen.append('ran')"))
    assert await author.until(state="failed", reason="Not here.")
    assert probe.seen == []
    assert not (await host.call("host.info"))["busy"]


async def test_the_configuration_loads_reloads_and_unloads(author, host):
    top = "import pydantic\nclass Settings(pydantic.BaseModel):\n    size: int = 1"
    setup = "size = bridge.settings(Settings).size\nbridge.add_method('demo.ask', lambda: size)"
    await host.call("config.set", key="plugins.demo.path", value=str(author.write(setup, top=top)))
    first = await author.until(state="active")
    assert "size" in (await host.call("plugin.settings", name="demo"))["schema"]["properties"]

    host._host.config.edit([(("plugins", "demo", "size"), "large")], "an editor")
    with anyio.fail_after(30):
        while not (reason := (await author.listed())["reason"]):
            await anyio.sleep(0.005)
    assert "[plugins.demo] in config.toml is wrong: size" in reason
    assert await author.until(state="active", generation=first["generation"])

    await host.call("config.set", key="plugins.demo.enabled", value=False)
    await author.until(state="unloaded", reason="it is disabled in config.toml")
    await host.call("config.set", key="plugins.demo", value={"path": first["source"], "size": 2})
    await author.until(state="active")
    assert await author.ask() == 2


async def test_a_slow_machine_still_starts_with_the_built_in_plugins(tmp_path, model, monkeypatch):
    monkeypatch.setattr(loader, "START_TIMEOUT", 0)
    async with ScratchHost(tmp_path, model) as host:
        assert {each["state"] for each in (await host.call("plugin.list"))["plugins"]} == {"active"}


async def test_no_broken_plugin_stops_the_host_from_starting(tmp_path, model, probe, monkeypatch):
    monkeypatch.setattr(loader, "START_TIMEOUT", 0.5)
    monkeypatch.setattr(generation, "_IMPORT_LOCK_TIMEOUT", 0.1)
    probe.unstick = threading.Event()
    setup = "import anyio, runtime_bridge\n@runtime_bridge.hookimpl\nasync def hostd_setup():\n "
    files = {
        "syntax": "def (",
        "stuck": "import probe; probe.unstick.wait()",
        "endless": f"{setup} await anyio.sleep_forever()",
        "exits": f"{setup} raise SystemExit",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    tables = "".join(f"[plugins.{name}]\npath = '../{name}.py'\n" for name in [*files, "missing"])
    try:
        async with ScratchHost(tmp_path, model, tables + "[plugins.typo]\nx = 1") as host:
            listed = {each["name"]: each for each in (await host.call("plugin.list"))["plugins"]}
            states = [listed[name]["state"] for name in [*files, "missing", "native"]]
            assert states == ["failed", "loading", "loading", "failed", "failed", "active"]
            assert "missing.py" in listed["missing"]["reason"]
            assert await host.call("plugin.unload", name="stuck") == {"problems": []}
    finally:
        probe.unstick.set()


@pytest.mark.parametrize("path", ["~no-such-user/demo.py", "../loop", "../odd", "a\\u0000b"])
async def test_a_path_that_leads_nowhere_is_named_and_stops_no_start(tmp_path, model, path):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd/pyproject.toml").write_text("project = 1")
    async with ScratchHost(tmp_path, model, f'[plugins.demo]\npath = "{path}"') as host:
        [warning] = (await host.call("host.info"))["warnings"]
        assert "plugin demo failed" in warning
        with pytest.raises(RpcError) as raised:
            await host.call("plugin.load", path=path.replace("..", str(tmp_path)))
        assert raised.value.kind in ("invalid_params", "not_found")


async def test_a_dangling_path_file_stops_no_start(tmp_path, model, monkeypatch):
    (tmp_path / "gone.pth").symlink_to("nowhere")
    monkeypatch.syspath_prepend(tmp_path)
    async with ScratchHost(tmp_path, model) as host:
        assert (await host.call("host.info"))["warnings"] == []


async def test_the_installed_plugin_returns_when_its_stand_in_leaves_the_configuration(
    author, host
):
    installed = (await author.listed("skills"))["source"]
    await host.call("config.set", key="plugins.skills.path", value=str(path := author.answering(1)))
    await author.until("skills", source=str(path), state="active", draining=[])
    await host.call("config.set", key="plugins.skills.path", value=None)
    await author.until("skills", source=installed, state="active")


async def test_the_time_that_a_setup_waited_for_a_service_does_not_count(
    author, host, probe, monkeypatch
):
    timers = []
    monkeypatch.setattr(Timer, "start", lambda timer: timers.append(timer))
    await author.load(
        "await bridge.require('late')\nprobe.events['in'].set()\nawait probe.events['go'].wait()"
    )
    tick = [timer for timer in timers if timer.scope.name == "plugins"][-1]._callback
    for _ in range(100):
        tick()
    host.bridge().provide("late", object())
    await probe.events["in"].wait()
    tick()
    probe.events["go"].set()
    await author.until(state="active")
