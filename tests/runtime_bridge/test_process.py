"""No child outlives its scope or the Host."""

import errno
import os
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import psutil
import pytest

from runtime_bridge import Confinement, ScopeClosed, SpawnError

# Each of the four prints its pid: in the background, in a new session, orphaned, and in front.
SLEEPER = "sh -c 'echo $$; exec sleep 300'"
TREE = f"{SLEEPER} & setsid {SLEEPER} & (env -i {SLEEPER} &); {SLEEPER}"
STUBBORN = ["sh", "-c", "trap '' TERM; echo $$; exec sleep 300"]
HOST = """
import anyio, os, pathlib, sys
from runtime_bridge import RuntimeBridge
from runtime_bridge.kernel import PluginHost

async def main():
    bridge = RuntimeBridge(PluginHost(pathlib.Path(), dict, print).root)
    await bridge.open_process(["sh", "-c", sys.argv[1]], stdout=1)
    if os.fork() == 0:  # it holds the Host's sockets open, until the test closes stdin
        os.read(0, 1)
        os._exit(0)
    print(os.getpid(), flush=True)
    await anyio.sleep_forever()

anyio.run(main)
"""


async def announced(process, count):
    text = b""
    while text.count(b"\n") < count:
        text += await process.stdout.receive()
    return [psutil.Process(int(pid)) for pid in text.split()]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def until_gone(processes):
    with anyio.fail_after(20):
        while any(map(alive, processes)):
            await anyio.sleep(0.01)


async def output(process):
    return b"".join([chunk async for chunk in process.stdout])


async def test_closing_a_scope_ends_and_reaps_a_tree_however_it_detached(rig):
    bridge = rig.plugin()
    tree = await announced(await bridge.open_process(["sh", "-c", TREE]), 4)
    assert await bridge.aclose() == []
    assert not any(process.is_running() for process in tree)


async def test_sigkill_of_the_host_ends_every_tree():
    argv = [sys.executable, "-c", HOST, TREE]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        try:
            pids = {int(host.stdout.readline()) for _ in range(5)} - {host.pid}
            below = psutil.Process(host.pid).children(recursive=True)
            started = [process for process in below if HOST not in process.cmdline()]
        finally:
            host.kill()
        assert pids < {process.pid for process in started}
        await until_gone(started)


async def test_a_child_that_ignores_eof_and_sigterm_is_killed_after_the_grace(rig):
    process = await rig.plugin().open_process(STUBBORN, grace=0.05)
    [child] = await announced(process, 1)
    await process.aclose()
    assert (process.returncode, child.is_running(), rig.problems) == (-signal.SIGKILL, False, [])
    assert rig.kinds() == []


@pytest.mark.parametrize(
    "line",
    ["trap '' TERM; echo $$; cat; exit 7", "trap 'exit 7' TERM; echo $$; kill -STOP $$; sleep 300"],
    ids=["on EOF", "on SIGTERM, though stopped"],
)
async def test_a_child_that_ends_when_asked_costs_no_grace(rig, line):
    process = await rig.plugin().open_process(["sh", "-c", line], grace=300)
    [child] = await announced(process, 1)
    while "STOP" in line and child.status() != psutil.STATUS_STOPPED:
        await anyio.sleep(0.001)
    await process.aclose()
    assert process.returncode == 7


async def test_the_exit_does_not_wait_for_a_descendant_that_holds_the_pipes(rig):
    process = await rig.plugin().open_process(["sh", "-c", "sleep 300 & echo started"])
    assert (await process.wait(), process.left_running, rig.kinds()) == (0, 1, ["process"])
    await process.aclose()
    assert await output(process) == b"started\n"


async def test_a_tree_that_has_ended_leaves_its_scope_and_its_output_stays(rig):
    process = await rig.plugin().open_process(["sh", "-c", "echo out; echo err >&2; exit 3"])
    await process.wait_ended()
    assert (process.returncode, rig.kinds()) == (3, [])
    assert (await output(process), await process.stderr.receive()) == (b"out\n", b"err\n")


async def test_a_stopped_keeper_is_continued_to_kill_its_tree(rig):
    process = await rig.plugin().open_process(STUBBORN, grace=0)
    [child] = await announced(process, 1)
    child.parent().suspend()
    await process.aclose()
    assert (alive(child), rig.problems) == (False, [])


@pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})])
async def test_the_end_is_seen_when_the_keeper_exits_with_an_order_unread(rig):
    process = await rig.plugin().open_process(STUBBORN, grace=300)
    [child] = await announced(process, 1)
    (keeper := child.parent()).suspend()
    while keeper.status() != psutil.STATUS_STOPPED:
        await anyio.sleep(0.001)
    child.kill()
    while child.status() != psutil.STATUS_ZOMBIE:
        await anyio.sleep(0.001)
    process.release()
    keeper.resume()
    keeper.wait()  # which blocks the loop, so that the last line and the reset arrive together
    with anyio.fail_after(30):
        await process.wait_ended()


async def test_a_killed_keeper_takes_its_tree_and_no_other(rig):
    bridge = rig.plugin()
    other = await announced(await bridge.open_process(["sh", "-c", TREE]), 4)
    process = await bridge.open_process(["sh", "-c", TREE])
    tree = await announced(process, 4)
    psutil.Process(process.pid).parent().kill()
    await until_gone(tree)
    assert await process.wait() == -signal.SIGKILL
    assert all(map(alive, other))


async def test_a_killed_fork_server_is_replaced_and_its_trees_stay_kept(rig):
    bridge = rig.plugin()
    tree = await announced(await bridge.open_process(["sh", "-c", TREE]), 4)
    server = psutil.Process(rig.kernel.fork_server.pid)
    server.kill()
    await until_gone([server])
    assert await (await bridge.open_process(["true"])).wait() == 0
    await bridge.aclose()
    assert not any(map(alive, tree))


async def test_a_keeper_that_stays_stopped_is_reported_and_cannot_hold_up_the_end(rig, monkeypatch):
    monkeypatch.setattr("runtime_bridge._process.process._KILL_TIMEOUT", 0.1)
    monkeypatch.setattr(signal, "SIGCONT", signal.SIGSTOP)  # as if its tree stopped it again
    process = await rig.plugin().open_process(STUBBORN, grace=0)
    [child] = await announced(process, 1)
    child.parent().suspend()
    await process.aclose()
    await until_gone([child])
    assert "SIGKILL" in rig.problems[0].message


@pytest.mark.parametrize("steps", range(1, 8))
async def test_a_scope_that_closes_during_the_start_leaves_nothing(rig, steps):
    bridge = rig.plugin()
    await (await bridge.open_process(["true"])).wait_ended()

    async def start():
        with suppress(ScopeClosed):
            await bridge.open_process(["sleep", "300"], env={"BIG": "x" * 100_000})

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start)
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        await bridge.aclose()
    await until_gone(psutil.Process(rig.kernel.fork_server.pid).children(recursive=True))
    assert rig.problems == []


async def test_a_child_gets_its_environment_folder_and_descriptors_and_no_more(rig, tmp_path):
    (tmp_path / "given").write_text("given\n")
    (tmp_path / "show").write_text(
        "#!/bin/bash\n/bin/cat <&3; echo $A $PWD ${HOME-none}; /bin/ls /proc/self/fd;"
        " /bin/grep -E 'Sig(Ign|Blk)' /proc/self/status"
    )
    (tmp_path / "show").chmod(0o755)
    with (tmp_path / "given").open() as file:
        process = await rig.plugin().open_process(
            ["show"], cwd=tmp_path, env={"A": "é", "PATH": str(tmp_path)}, pass_fds=[file.fileno()]
        )
    *words, _, blocked, _, ignored = (await output(process)).decode().split()
    assert words == ["given", "é", str(tmp_path), "none", "0", "1", "2", "3", "4"]  # 4 is ls's own
    assert (int(blocked, 16) | int(ignored, 16)) & 0x7FFFFFFF == 0


async def test_input_and_output_larger_than_a_pipe_flow_at_once(rig):
    process = await rig.plugin().open_process(["cat"])
    data = os.urandom(3_000_000)

    async def feed():
        async with process.stdin:
            await process.stdin.send(data)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(feed)
        assert await output(process) == data
    with pytest.raises(anyio.BrokenResourceError):
        await process.stdin.send(b"late")


async def test_many_can_start_at_once(rig):
    bridge, said = rig.plugin(), set()

    async def echo(number):
        said.add(int(await output(await bridge.open_process(["echo", str(number)]))))

    async with anyio.create_task_group() as tasks:
        for number in range(40):
            tasks.start_soon(echo, number)
    assert said == set(range(40))


@pytest.mark.parametrize(
    ("argv", "options", "words"),
    [
        (["nothing-here"], {}, "not found"),
        (["/"], {}, "Permission denied"),
        (["true"], {"cwd": "/nothing/here"}, "in /nothing/here"),
        (["echo", "a\0"], {}, "NUL"),
        (["echo", "x" * 200_000], {}, "too long"),
        ("ls -l", {}, "list of arguments"),
        (["true"], {"stdin": "devnull"}, "stdin must be"),
        (["true"], {"stdout": "stdout"}, "stdout must be"),
        (["true"], {"stderr": subprocess.PIPE}, "stderr must be"),
        (["true"], {"pass_fds": [0] * 70}, "at most"),
        (["true"], {"confinement": Confinement(seccomp_filter=b"\xff" * 8)}, "Cannot confine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_start_that_fails_names_the_cause_and_leaves_nothing(rig, argv, options, words):
    with pytest.raises(SpawnError, match=words):
        await rig.plugin().open_process(argv, **options)
    assert rig.kinds() == []


async def test_a_start_without_descriptors_for_its_pipes_fails_at_once(rig, monkeypatch):
    def exhausted():
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    monkeypatch.setattr(os, "pipe", exhausted)
    with pytest.raises(SpawnError, match="Too many open files"):
        await rig.plugin().open_process(["true"])
    assert (rig.kinds(), rig.problems) == ([], [])
