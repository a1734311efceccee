import asyncio
import signal
import threading

import psutil
import pytest
from structlog.testing import capture_logs

from hostd.loader import watchdog
from hostd.testing import ScratchHost, assert_no_leaks


async def test_the_second_of_three_disposers_raises_and_all_run(author, probe):
    await author.load("""
        bridge.defer(lambda: probe.seen.append(1))
        bridge.defer(lambda: 1 / 0)
        bridge.defer(lambda: probe.seen.append(3))
    """)
    [problem] = await author.unload()
    assert "demo.py:7): ZeroDivisionError" in problem
    assert (probe.seen, await author.owned()) == ([3, 1], [])


async def test_an_unload_cancels_a_running_setup(author, probe):
    setup = "bridge.defer(probe.events['undone'].set)\nprobe.events['in'].set()\n"
    loading = asyncio.create_task(author.load(setup + "await anyio.sleep_forever()"))
    await probe.events["in"].wait()
    assert await author.unload() == []
    assert probe.events["undone"].is_set()
    assert (await author.refusal(loading)).kind == "cancelled"
    assert await author.until(state="unloaded", reason=None)


async def test_a_child_that_exits_in_time_leaves_no_timer_on_the_loop(author, probe):
    def distant_timers():
        loop = asyncio.get_running_loop()
        return [t for t in loop._scheduled if not t.cancelled() and t.when() > loop.time() + 9e6]

    await author.load("probe.seen.append(await bridge.open_process(['cat'], grace=1e7))")
    [child] = probe.seen
    child.release()
    assert len(distant_timers()) == 1
    await child.aclose()
    assert distant_timers() == []


async def test_what_an_import_starts_is_the_plugins_too(author, probe):
    top = "import subprocess; probe.seen.append(subprocess.Popen(['sleep', '60']))"
    await author.load("pass", top=top)
    [problem] = await author.unload()
    assert "stray process sleep" in problem
    assert "demo.py:3" in problem
    assert not psutil.pid_exists(probe.seen[0].pid)


async def test_the_census_gives_each_things_line(author):
    await author.load("bridge.every(60, print)", top="@hookimpl\ndef hostd_doctor(): ...")
    sites = {item["kind"]: item["site"].rpartition("/")[2] for item in await author.owned()}
    assert (sites["hook"], sites["timer"]) == ("demo.py:3", "demo.py:7")


@pytest.fixture
def jumpy_watchdog(monkeypatch):
    monkeypatch.setattr(watchdog, "WARN_AFTER", 0.05)


async def test_a_plugin_that_blocks_the_loop_is_named_and_at_last_interrupted(
    jumpy_watchdog, author, monkeypatch
):
    await author.load("bridge.add_method('demo.ask', lambda: time.sleep(60))", top="import time")
    monkeypatch.setattr(watchdog, "INTERRUPT_AFTER", 0.1)
    with capture_logs() as logs:
        assert "TimeoutError" in str(await author.refusal(author.ask()))
    [warning] = [line["event"] for line in logs if line["log_level"] == "warning"]
    assert warning.startswith(f"plugin:demo blocks the event loop at {author.folder}/demo.py:6.")


async def test_a_closed_host_gives_its_signal_back(tmp_path, model):
    async with ScratchHost(tmp_path, model):
        assert signal.getsignal(signal.SIGUSR2) != signal.SIG_DFL
    assert signal.getsignal(signal.SIGUSR2) == signal.SIG_DFL


async def test_a_test_fails_if_the_plugin_that_it_loaded_leaks(tmp_path, model):
    (file := tmp_path / "leaky.py").write_text(
        "import asyncio, runtime_bridge\n@runtime_bridge.hookimpl\n"
        "def hostd_setup(): asyncio.get_running_loop().call_later(60, print)"
    )
    with pytest.raises(AssertionError, match=r"stray timer print .*leaky\.py:3"):
        async with ScratchHost(tmp_path, model) as host:
            await host.load(file)


async def test_the_leak_assertion_sees_each_kind_of_thing(tmp_path):
    stop = threading.Event()
    checking = assert_no_leaks(settle=0)
    await checking.__aenter__()
    task = asyncio.create_task(asyncio.sleep(60))
    threading.Thread(target=stop.wait).start()
    child = await asyncio.create_subprocess_exec("sleep", "60")
    with (tmp_path / "file").open("w"), pytest.raises(AssertionError) as failure:
        await checking.__aexit__(None, None, None)
    stop.set()
    task.cancel()
    child.kill()
    await child.wait()
    kinds = {line.split()[0] for line in str(failure.value).splitlines()[1:]}
    assert kinds == {"task", "timer", "thread", "descriptor", "child"}
