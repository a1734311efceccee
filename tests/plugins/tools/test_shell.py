import os
import re
import tracemalloc
from pathlib import Path

import psutil
import pytest

from hostd_tools.shell import parse_command
from runtime_bridge import MAX_SPILLED_BYTES, InvalidArguments


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("ls -l", "ls -l"),
        (["ls"], ("ls",)),
        (["grep", "|", "a b"], ("grep", "|", "a b")),
        (["ls -l | wc -l"], "ls -l | wc -l"),
        ('["ls", "-l"]', ("ls", "-l")),
        ('["ls -l"]', "ls -l"),
        ("[ -f x ]", "[ -f x ]"),
        ("true", "true"),
    ],
)
def test_a_command_is_read_as_the_model_meant_it(sent, meant):
    assert parse_command(sent) == meant


@pytest.mark.parametrize(
    "sent", ["", " ", [], [""], "[]", "a\0b", ["echo", "\ud800"], "apply_patch <<E\nE"], ids=ascii
)
def test_a_command_that_cannot_run_is_refused(sent):
    with pytest.raises(InvalidArguments):
        parse_command(sent)


async def test_the_result_holds_both_streams_and_how_the_command_ended(bench):
    assert await bench.call("shell", command="cat") == ("completed", "[no output]")
    assert await bench.call("shell", command=["echo", "$HOME;"]) == ("completed", "$HOME;\n")
    failing = await bench.call("shell", command=["echo out; printf err >&2; exit 3"])
    assert failing == ("failed", "out\nerr\n[exit code 3]")
    assert (await bench.events("tool.finished"))[-1]["details"]["exit_code"] == 3

    status, output = await bench.call("shell", command="kill -9 $$")
    assert (status, "signal 9" in output) == ("failed", True)
    status, output = await bench.call("shell", command=["no-such-program"])
    assert (status, "not found" in output) == ("failed", True)


async def test_cwd_is_relative_to_the_session(bench):
    status, output = await bench.call("shell", command="pwd", cwd="sub")
    assert (status, "is not a folder" in output) == ("failed", True)
    (bench.folder / "sub").mkdir()
    assert await bench.call("shell", command="pwd", cwd="sub") == (
        "completed",
        f"{bench.folder}/sub\n",
    )


async def test_a_command_keeps_the_clients_path_but_not_its_pager(open_bench):
    path = f"/venv/bin:{os.defpath}"
    bench = await open_bench(env={"PATH": path, "PAGER": "less"})
    for command in ("echo $PATH $PAGER", ["bash", "-lc", "echo $PATH $PAGER"]):
        assert await bench.call("shell", command=command) == ("completed", f"{path} cat\n")


@pytest.mark.slow
async def test_a_timeout_returns_the_output_so_far_and_ends_a_tree_that_ignores_sigterm(bench):
    command = "trap '' TERM; echo $$; sh -c 'echo $$; exec sleep 300' | cat"
    status, output = await bench.call("shell", command=command, timeout_ms=1000)
    *pids, footer = output.splitlines()
    assert status == "failed"
    assert "timed out after 1 s" in footer
    assert [psutil.pid_exists(int(pid)) for pid in pids] == [False, False]


async def test_a_background_process_does_not_hold_up_the_result_and_is_accounted_for(bench):
    status, output = await bench.call("shell", command="sleep 300 & echo started; echo $!")
    started, pid, footer = output.splitlines()
    assert (status, started) == ("completed", "started")
    assert "stopped 1 background process" in footer
    assert not psutil.pid_exists(int(pid))


@pytest.mark.parametrize(
    ("flood", "size"),
    [("yes | head -c {}", 200_000_000), ("head -c {} /dev/zero | tr '\\0' x", 5_000_000)],
    ids=["many lines", "one line"],
)
@pytest.mark.slow
async def test_a_flood_gives_head_tail_and_a_capped_file_in_flat_memory(bench, flood, size):
    await bench.call("shell", command="true")
    tracemalloc.start()
    try:
        command = f"printf HEAD; {flood.format(size)}; printf TAIL"
        status, output = await bench.call("shell", command=command)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 4_000_000
    assert (status, output[:4], output[-4:]) == ("completed", "HEAD", "TAIL")
    spill = Path(re.search(r"characters omitted; .* in (\S+) \.\.\.]", output)[1])
    assert spill.stat().st_size == min(size + 8, MAX_SPILLED_BYTES)


async def test_a_command_too_long_for_the_system_is_told_so(bench):
    assert (await bench.call("shell", command="#".ljust(131_071)))[0] == "completed"
    assert "128 KiB" in (await bench.call("shell", command="#".ljust(131_072)))[1]
