"""A worker that crashes, blocks, grows or leaks harms only its own plugin."""

import asyncio
import sys

import anyio
import psutil
import pytest
from structlog.testing import capture_logs

from hostd.loader import recovery, worker
from hostd.testing import Call, ScratchHost
from runtime_bridge import Caller

pytestmark = pytest.mark.workers

CRASHES = """
    bridge.add_method("demo.abort", lambda: os.abort())
    bridge.add_tool("quit", lambda: os._exit(3))
    bridge.add_method("demo.pid", lambda: os.getpid())
"""
GUARD = """
    @hookimpl
    def hostd_verdict(action): ...
"""
PLAN = {"plan": []}


@pytest.fixture
def impatient(host, monkeypatch):
    monkeypatch.setattr(worker, "TICK", 0.05)
    monkeypatch.setattr(worker, "WARN_AFTER", 0.5)
    host._host.plugins.supervisor.deadline = 1.0


@pytest.mark.slow
async def test_a_crash_fails_its_own_calls_and_the_code_that_ran_is_restarted(plugins, host):
    first = await plugins.load(CRASHES)
    other = await plugins.load("bridge.add_method('other.pid', lambda: os.getpid())", "other")
    plugins.write("raise ValueError('saved, and never reloaded')")

    error = await plugins.error("demo.abort")
    assert error.kind == "plugin_crashed"
    for part in ("plugin demo", "SIGABRT", "demo.py:6", "outcome unknown"):
        assert part in str(error)
    assert await host.call("demo.pid") != first["pid"]

    result = await plugins.tool("quit")
    assert result["status"] == "unknown"
    assert f"exited with code 3 at {plugins.folder}/demo.py:7" in result["output"]
    assert await host.call("demo.pid") == (await plugins.listed())["pid"]
    assert await host.call("other.pid") == other["pid"]


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["crash", "reload"])
async def test_a_listener_gets_the_events_of_a_restart_once_and_in_order(
    plugins, host, tmp_path, cause
):
    (hold := tmp_path / "hold").mkdir()
    await plugins.load(f"""
        bridge.restart_on_reload()
        bridge.add_method("demo.abort", lambda: os.abort())
        seen = bridge.data_dir / "seen"
        while seen.exists() and os.path.exists({str(hold)!r}):
            seen.with_name("held").touch()
            await anyio.sleep(0.01)
        seen.touch()
        def note(event):
            seen.write_text(seen.read_text() + event["session_id"] + " ")
        bridge.listen("session.created", note)
        bridge.add_method("demo.seen", lambda: seen.read_text().split())
    """)
    change = (
        plugins.error("demo.abort") if cause == "crash" else host.call("plugin.reload", name="demo")
    )
    changing = asyncio.ensure_future(change)
    with anyio.fail_after(60):
        while not (host.home / "data/demo/held").exists():
            await anyio.sleep(0.01)
        sessions = [await host.session() for _ in range(3)]
        hold.rmdir()
        await changing
        await plugins.until(state="active")
        sessions.append(await host.session())
        while sessions[-1] not in (seen := await host.call("demo.seen")):
            await anyio.sleep(0.01)
    assert seen == sessions


@pytest.mark.slow
async def test_a_restarted_plugin_is_told_of_the_event_that_it_died_with(plugins, host):
    await plugins.load("""
        missed, told = [], anyio.Event()
        bridge.listen("session.created", lambda event: os._exit(3))
        bridge.listen("events.missed", lambda event: (missed.append(event), told.set()))
        async def ask():
            await told.wait()
            return missed
        bridge.add_method("demo.missed", ask)
    """)
    session_id = await host.session()
    with anyio.fail_after(60):
        while not (await host.call("plugin.workers"))["workers"][0]["restarts"]:
            await anyio.sleep(0.01)
        [missed] = await host.call("demo.missed")
    assert (missed["owner"], missed["count"]) == ("plugin:demo", 1)
    page = await host.call(
        "session.events", session_id=session_id, after=missed["after"][session_id]
    )
    assert page["events"][0]["type"] == missed["first"]["type"] == "session.created"


@pytest.mark.slow
async def test_the_gate_denies_while_a_guard_is_down_until_it_is_back_or_unloaded(
    plugins, host, monkeypatch
):
    async def status():
        return (await plugins.tool("update_plan", **PLAN))["status"]

    await plugins.load("pass", "other")  # keeps the template, so that restarts are quick
    monkeypatch.setattr(recovery, "MAX_RESTARTS", 1)
    await plugins.load(CRASHES, bottom=GUARD)
    await plugins.error("demo.abort")
    await plugins.until(state="active")
    assert await status() == "completed"
    await plugins.error("demo.abort")
    assert await status() == "denied"
    assert "SIGABRT" in (await plugins.until(state="failed"))["reason"]
    assert await status() == "denied"

    monkeypatch.setattr(recovery, "FIRST_DELAY", 60)
    await host.call("plugin.reload", name="demo")
    assert await status() == "completed"
    await plugins.error("demo.abort")
    assert (await status(), (await plugins.listed())["state"]) == ("denied", "loading")
    await plugins.unload()
    assert await status() == "completed"
    assert (await plugins.error("demo.pid")).kind == "method_not_found"

    await plugins.error("plugin.load", path=str(plugins.write("os.abort()", bottom=GUARD)))
    assert await status() == "denied"


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["os.abort()", "raise OSError('the port is taken')"])
async def test_the_gate_denies_after_a_guard_fails_to_restart_on_a_reload(plugins, host, failure):
    await plugins.load(f"""
        if bridge.data_dir.joinpath("ran").exists(): {failure}
        bridge.data_dir.joinpath("ran").touch()
        bridge.restart_on_reload()
        class Guard:
            @hookimpl
            def hostd_verdict(self, action): ...
        bridge.add_hooks(Guard())
    """)
    await plugins.error("plugin.reload", name="demo")
    assert (await plugins.listed())["state"] == "failed"
    assert (await plugins.tool("update_plan", **PLAN))["status"] == "denied"
    await plugins.unload()
    assert (await plugins.tool("update_plan", **PLAN))["status"] == "completed"


@pytest.mark.slow
async def test_steering_that_comes_as_a_runtime_returns_is_answered(plugins, host, model):
    await plugins.load("""
        async def run(turn):
            await turn.ask_model("")
            if not turn.take_steering() and turn.input.text == "First.":
                await bridge.call("turn.steer", {"session_id": turn.session_id, "input": "Second."})
        bridge.add_runtime("late", run, gated=True, in_process=True)
    """)
    model.script("One.", "Two.")
    session = await host.session()
    result = await host.call("turn.run", session_id=session, input="First.", runtime="late")
    assert (result["status"], result["text"]) == ("completed", "Two.")


@pytest.mark.slow
async def test_the_host_starts_without_a_plugin_that_crashes_in_its_setup(tmp_path, model):
    (tmp_path / "early.py").write_text("import ctypes\nctypes.string_at(0)")
    async with ScratchHost(tmp_path, model, "plugins.early.path = '../early.py'") as host:
        with anyio.fail_after(60):
            while not (warnings := (await host.call("host.info"))["warnings"]):
                await anyio.sleep(0.01)
        assert f"SIGSEGV (signal 11) at {tmp_path}/early.py:2" in warnings[0]


@pytest.mark.slow
async def test_a_blocked_worker_is_named_and_replaced(impatient, plugins, host, monkeypatch):
    monkeypatch.setattr(worker, "REPLACE_AFTER", 1.5)
    await plugins.load(CRASHES + "    bridge.add_method('demo.block', lambda: time.sleep(600))")
    with capture_logs() as logs:
        blocked = asyncio.create_task(plugins.error("demo.block"))
        assert (await plugins.tool("update_plan", **PLAN))["status"] == "completed"
        assert "demo.py:9" in str(await blocked)
    assert any(
        "blocks its worker at" in line["event"] and "demo.py:9" in line["event"] for line in logs
    )
    assert await host.call("demo.pid")


@pytest.mark.slow
async def test_an_oversized_worker_is_named_and_replaced(impatient, plugins, host):
    path = plugins.write("""
        async def grow():
            ballast = b"x" * (150 << 20)
            await anyio.sleep_forever()
        bridge.add_method("demo.grow", grow)
    """)
    await host.call("config.set", key="plugins.demo", value={"path": str(path), "memory_mb": 120})
    first = await plugins.until(state="active")
    assert "memory_mb of 120" in str(await plugins.error("demo.grow"))
    assert (await plugins.until(state="active"))["pid"] != first["pid"]


@pytest.mark.slow
async def test_an_unload_ends_a_disposer_that_blocks(impatient, plugins, tmp_path):
    await plugins.load(f"""
        bridge.defer(lambda: os.mkdir({str(tmp_path / "ran")!r}))
        bridge.defer(lambda: time.sleep(600))
    """)
    [problem] = await plugins.unload()
    assert "demo.py:7): TimeoutError" in problem
    assert (tmp_path / "ran").exists()

    loaded = await plugins.load("""
        def stubborn():
            while True:
                try: time.sleep(600)
                except Exception: pass
        bridge.defer(stubborn)
    """)
    [problem] = await plugins.unload()
    assert "demo.py:8" in problem
    assert not psutil.pid_exists(loaded["pid"])


async def test_what_a_careless_plugin_leaves_is_named_by_line_and_ended(plugins, host):
    loaded = await plugins.load(
        """
        os.system("sleep 900 &")
        KEPT.append(socket.create_server(("127.0.0.1", 0)))
        _thread.start_new_thread(time.sleep, (900,))
        KEPT.append(subprocess.Popen(["sleep", "900"]))
        threading.Thread(target=time.sleep, args=[900]).start()
        """,
        top="import _thread, socket, subprocess, threading; KEPT = []",
    )
    tree = psutil.Process(loaded["pid"]).parent().children(recursive=True)  # below its keeper
    assert len(tree) == 3
    problems = await plugins.unload()
    for kind, site in [
        ("process sleep", "demo.py:6"),
        ("descriptor of port", "demo.py:7"),
        ("thread of compiled code", "demo.py"),
        ("stray process sleep", "demo.py:9"),
        ("stray thread", "demo.py:10"),
    ]:
        assert [each for each in problems if each.startswith(kind) and site in each], problems
    assert len(problems) == 5, problems
    assert not any(process.is_running() for process in tree)


@pytest.mark.slow
async def test_a_spawn_pool_runs_a_function_of_a_one_file_plugin(plugins, host):
    await plugins.load(
        """
        pool = await bridge.enter(multiprocessing.get_context("spawn").Pool(1))
        bridge.add_method("demo.square", lambda: anyio.to_thread.run_sync(pool.apply, square, [7]))
        """,
        "my demo",
        top="import multiprocessing\ndef square(n): return n * n",
    )
    assert await host.call("demo.square") == 49
    assert [each for each in await plugins.unload("my demo") if "process" in each] == []


@pytest.mark.slow
async def test_what_cannot_cross_names_the_way_out(plugins, host):
    await plugins.load("bridge.provide('maker', lambda *_: object())", "maker")
    await plugins.load("""
        maker = await bridge.require("maker")
        bridge.add_method("demo.result", lambda: maker())
        bridge.add_method("demo.callback", lambda: maker(print))
    """)
    for method in ("demo.result", "demo.callback"):
        error = await plugins.error(method)
        assert (error.kind, 'isolation = "none"' in str(error)) == ("cannot_cross", True)
    with pytest.raises(Exception, match='isolation = "none"'):
        (await host.bridge().require("maker"))()


@pytest.mark.slow
async def test_workers_that_would_block_each_other_get_an_error(plugins, host):
    first = """
        two = []
        async def connect(): two.append(await bridge.require("two"))
        bridge.add_method("one.connect", connect)
        bridge.provide("one", lambda: two[0]())
    """
    await plugins.load(first, "one")
    await plugins.load("""
        one = await bridge.require("one")
        bridge.provide("two", lambda: 2)
        bridge.add_method("demo.ask", lambda: one())
    """)
    await host.call("one.connect")
    assert (await plugins.error("demo.ask")).kind == "cycle"


@pytest.mark.slow
async def test_a_worker_is_its_own_plugin_and_the_socket_refuses_it(plugins, host):
    host.bridge().add_method("test.who", who)
    await plugins.load(
        f"""
        async def ask(context: ToolContext):
            context.session_bridge.spawn(anyio.sleep_forever)
            return await context.session_bridge.call("test.who")
        bridge.add_tool("ask", ask)
        def dial():
            try: SyncClient({str(host.home)!r}, start=False).call("host.info")
            except Exception as error: return str(error)
        bridge.add_method("demo.dial", dial)
        """,
        top="from hostd.client import SyncClient",
    )
    assert "processes that it started" in await host.call("demo.dial")
    session = await host.session()
    assert (await plugins.tool("ask", session))["output"] == "plugin:demo"
    await plugins.unload()
    items = (await host.call("host.resources"))["items"]
    assert [each for each in items if "demo" in each["name"] + each["owner"]] == []


def who(caller: Caller):
    return caller.name


@pytest.mark.slow
async def test_the_built_in_runtime_and_skills_run_in_workers(tmp_path, model):
    config = "".join(f"plugins.{name}.isolation = 'process'\n" for name in ("native", "skills"))
    (folder := tmp_path / "home/skills/greet").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSay hello.")
    async with ScratchHost(tmp_path, model, config) as host:
        for name in ("native", "skills"):
            assert (await host.call("plugin.load", name=name))["pid"]
        model.script(Call("skill", {"name": "greet"}), "Hello.")
        assert (await host.run("Greet."))["text"] == "Hello."
        assert "greet: Greets." in model.requests[0].instructions
        assert "Say hello." in model.requests[1].tool_results[0]


@pytest.mark.slow
async def test_a_configured_plugin_with_a_timer_keeps_the_daemon_up(impatient, plugins, host):
    for name, setup in [("quiet", "pass"), ("demo", "bridge.every(60, print)")]:
        await host.call(
            "config.set", key=f"plugins.{name}.path", value=str(plugins.write(setup, name))
        )
        await plugins.until(name, state="active")
    with anyio.fail_after(30):
        while not (reasons := (await host.call("host.info"))["kept_alive_by"]):
            await anyio.sleep(0.01)
    assert reasons == ["the plugin demo"]


@pytest.mark.slow
async def test_a_package_that_was_installed_beside_hostd_gets_a_worker(plugins, host, monkeypatch):
    (package := plugins.folder / "site/corp/demo").mkdir(parents=True)
    (package / "__init__.py").write_text("from corp.demo.part import hooks")
    plugins.write("bridge.add_method('demo.pid', lambda: os.getpid())").rename(package / "hooks.py")
    (package / "part.py").write_text("from . import hooks")
    (info := plugins.folder / "site/demo-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[hostd]\ndemo = corp.demo:hooks\n")
    monkeypatch.syspath_prepend(info.parent)
    [loaded] = (await host.call("plugin.rescan"))["plugins"]
    assert (loaded["package"], loaded["pid"]) == ("demo", await host.call("demo.pid"))
    sys.modules.pop("corp", None)
