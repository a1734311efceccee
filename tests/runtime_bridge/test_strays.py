import asyncio
import subprocess
import sys
import threading

import anyio
import anyio.to_thread
import psutil
import pytest
import uvloop


@pytest.fixture(params=[asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"loop_factory": request.param}


def here():
    return f"{__file__}:{sys._getframe(1).f_lineno}"


async def within(bridge, work):
    bridge.add_method("demo.work", work)
    return await bridge.call("demo.work")


async def test_a_raw_task_and_a_raw_timer_are_ended_and_named_once_each(rig):
    bridge, made = rig.plugin(), []

    async def leak():
        made.append((asyncio.create_task(asyncio.sleep(60)), here()))
        loop = asyncio.get_running_loop()
        made.append((loop.call_later(60, print), here()))
        made.append((loop.call_at(loop.time() + 60, print), here()))

    await within(bridge, leak)
    assert rig.kinds() == ["method", "stray task", "stray timer", "stray timer"]
    problems = await bridge.aclose()
    assert [problem.site for problem in problems] == [site for _, site in made]
    assert all(stray.cancelled() for stray, _ in made)


async def test_what_a_plugin_cleans_up_itself_is_no_problem(rig):
    bridge, stop, started = rig.plugin(), threading.Event(), anyio.Event()

    async def tidy():
        bridge.defer(asyncio.create_task(asyncio.sleep(60)).cancel)
        bridge.defer(asyncio.get_running_loop().call_later(60, print).cancel)
        thread = threading.Thread(target=stop.wait)
        thread.start()
        bridge.defer(thread.join)
        bridge.defer(stop.set)
        await anyio.to_thread.run_sync(subprocess.run, ["true"])
        started.set()

    bridge.spawn(tidy)
    await started.wait()
    assert await bridge.aclose() == []


async def test_sleeps_timeouts_and_task_groups_are_not_called_strays(rig):
    async def ordinary():
        with anyio.move_on_after(60):
            async with anyio.create_task_group() as group:
                group.start_soon(anyio.sleep, 60)

    rig.plugin().spawn(ordinary)
    await anyio.wait_all_tasks_blocked()
    assert rig.kinds() == ["task", "task"]


async def test_a_raw_task_that_starts_its_successor_does_not_outlive_the_scope(rig):
    bridge, tasks = rig.plugin(), []

    async def phoenix():
        try:
            await asyncio.Event().wait()
        finally:
            tasks.append(asyncio.create_task(phoenix()))

    await within(bridge, lambda: tasks.append(asyncio.create_task(phoenix())))
    await bridge.aclose()
    await anyio.wait_all_tasks_blocked()
    assert all(task.done() for task in tasks)


async def test_a_thread_is_reported_with_the_line_that_started_it(rig):
    bridge, stop = rig.plugin(), threading.Event()
    thread = threading.Thread(target=stop.wait, name="poller")
    site = await within(bridge, lambda: thread.start() or here())
    problems = await bridge.aclose()
    stop.set()
    assert [(p.kind, p.name, p.site) for p in problems] == [("stray thread", "poller", site)]


async def test_a_process_is_reported_and_killed_however_it_was_started(rig):
    bridge, children = rig.plugin(), []

    async def leak():
        children.append(subprocess.Popen(["sleep", "60"]))
        children.append(await anyio.to_thread.run_sync(subprocess.Popen, ["sleep", "60"]))
        children.append(await asyncio.create_subprocess_exec("sleep", "60"))

    await within(bridge, leak)
    problems = await bridge.aclose()
    assert [problem.kind for problem in problems] == ["stray process"] * 3
    assert problems[0].site.startswith(__file__)
    assert problems[2].site.startswith(__file__)
    await children[2].wait()
    assert not any(psutil.pid_exists(child.pid) for child in children)


async def test_a_raw_process_is_killed_with_its_children(rig):
    bridge, shells = rig.plugin(), []
    argv = ["sh", "-c", "sleep 60 & echo up; wait"]
    await within(bridge, lambda: shells.append(subprocess.Popen(argv, stdout=subprocess.PIPE)))
    with shells[0] as shell:
        assert shell.stdout.readline() == b"up\n"
        await bridge.aclose()
        assert shell.communicate(timeout=20)[0] == b""  # the pipe ends with its last writer


async def test_what_the_host_makes_for_a_plugin_is_not_the_plugins(rig):
    bridge, made = rig.plugin(), []
    rig.host.add_method("host.work", lambda: made.append(asyncio.create_task(asyncio.sleep(60))))
    await bridge.spawn(bridge.call, "host.work").wait_ended()
    assert await bridge.aclose() == []
    assert made[0].cancel()
