"""A full disk, a kill and a damaged database leave nothing half done, and are told."""

import errno
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress

import anyio
import pytest

from hostd.client import ClientError, RpcError, SyncClient
from hostd.testing import ScratchHost
from hostd_checkpoints.objects import Objects, blob_id

from .workspaces import content, paths, shell

KILLED_HOST = """
import os, sys, signal
from hostd.cli import main
from runtime_bridge import FileTransaction

replace = os.replace

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def replace_or_die(source, target, **folders):
    if target == sys.argv[1]:
        die()
    replace(source, target, **folders)

os.replace = replace_or_die
FileTransaction.finish = die
main(["serve"])
"""


async def test_a_turn_whose_first_checkpoint_failed_is_not_half_rewound(
    host, repository, turn, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patched:

        def make_room(_):
            patched.undo()
            return shell("touch second")

        patched.setattr(Objects, "add", full)
        point = await turn(["touch first", make_room])
    assert len(await host.events(point["session_id"], "notice")) == 1
    with pytest.raises(RpcError) as refused:
        await host.call("rewind.apply", **point)
    assert refused.value.kind == "no_checkpoint"
    assert {"first", "second"} <= {*content(repository)}


async def test_a_rewind_that_finds_no_room_changes_nothing(host, repository, turn, session):
    room = 4_000_000
    (repository / "large").write_bytes(b"x" * (room + 1))
    before = content(repository)
    point = await turn("echo | tee a.txt large run.sh; touch made")
    after, limits = content(repository), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(RpcError) as refused:
            await host.call("rewind.apply", **point)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (refused.value.kind, content(repository)) == ("write_failed", after)
    with pytest.raises(RpcError, match="no rewind"):
        await host.call("rewind.undo", session_id=session)
    await host.call("rewind.apply", **point)
    assert content(repository) == before


@pytest.mark.slow
@pytest.mark.parametrize(("dies_at", "rewound"), [("b", False), ("the end", True)])
async def test_a_rewind_that_is_killed_ends_up_whole_or_not_done(tmp_path, model, dies_at, rewound):
    async with ScratchHost(tmp_path, model) as host:
        for name in "abc":
            (host.workspace / name).write_text(name)
        before = content(host.workspace)
        session = await host.session(sandbox_mode="danger-full-access")
        model.script(shell("echo | tee a b c made"), "done")
        point = {"session_id": session, "turn_id": (await host.run("go", session))["turn_id"]}
    after, env = content(host.workspace), os.environ | {"HOSTD_HOME": str(host.home)}
    with subprocess.Popen([sys.executable, "-c", KILLED_HOST, dies_at], env=env) as daemon:
        while daemon.poll() is None:
            with suppress(ClientError), SyncClient(host.home, start=False) as client:
                client.call("rewind.apply", point)
            await anyio.sleep(0.05)
    assert daemon.returncode == -signal.SIGKILL
    assert content(host.workspace) not in (before, after)
    async with ScratchHost(tmp_path, model) as host:
        turns = (await host.call("rewind.turns", session_id=session))["turns"]
        assert (content(host.workspace), len(turns)) == ((before, 0) if rewound else (after, 1))
        if rewound:
            await host.call("rewind.undo", session_id=session)
            assert content(host.workspace) == after


async def test_what_a_recovery_needs_is_on_the_disk_before_a_file_is_replaced(
    host, repository, turn, monkeypatch
):
    point = await turn("echo agent > a.txt")
    steps, fsync, replace = [], os.fsync, os.replace
    journals = host.home / "data/checkpoints/journals"
    [undo_copy] = host.home.rglob(blob_id(b"agent\n")[2:])

    def note_sync(descriptor):
        steps.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def note_replace(source, target, **folders):
        if target == "a.txt":
            needed = (journals, *journals.iterdir(), repository / source, undo_copy)
            steps.append({path.stat().st_ino for path in needed})
        replace(source, target, **folders)

    monkeypatch.setattr(os, "fsync", note_sync)
    monkeypatch.setattr(os, "replace", note_replace)
    await host.call("rewind.apply", **point)
    [swap] = [number for number, step in enumerate(steps) if isinstance(step, set)]
    assert steps[swap] <= set(steps[:swap])
    assert steps[swap + 1 :][-2:] == [repository.stat().st_ino, journals.stat().st_ino]


async def test_a_copy_that_a_power_cut_left_empty_is_named(host, repository, turn):
    (repository / "notes").write_text("not committed")
    point = await turn("rm notes; touch made")
    [saved] = host.home.rglob(blob_id(b"not committed")[2:])
    saved.write_bytes(b"")
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), paths(done["not_covered"])) == (["made"], ["notes"])


@pytest.mark.parametrize("kept", [0, 4096])
@pytest.mark.slow
async def test_a_damaged_database_is_kept_and_shows_in_the_turn_and_the_doctor(
    tmp_path, model, kept
):
    async def act(host):
        model.script(shell("date +%N > made"), "done")
        session = await host.session(sandbox_mode="danger-full-access")
        assert (await host.run("go", session))["status"] == "completed"
        return await host.events(session, "notice")

    async with ScratchHost(tmp_path, model) as host:
        assert await act(host) == []
    file = host.home / "data/checkpoints/data.sqlite"
    file.write_bytes(damaged := file.read_bytes()[:kept].ljust(file.stat().st_size, b"x"))
    async with ScratchHost(tmp_path, model) as host:
        assert len(await act(host)) == 1
        checks = (await host.call("host.doctor"))["checks"]
    [check] = [check for check in checks if check["name"] == "checkpoints"]
    assert (check["status"], str(file) in check["detail"]) == ("error", True)
    assert file.read_bytes() == damaged


async def test_what_no_session_needs_leaves_the_disk(host, repository, turn, session):
    assert paths((await host.call("rewind.apply", **await turn("touch made")))["files"])
    store = host.home / "data/checkpoints/content"
    kept = [*store.glob("*/??/*")]
    assert kept
    await host.call("session.delete", session_id=session)
    while any(path.exists() for path in kept) or (store / "retired").exists():
        await anyio.sleep(0.01)


@pytest.mark.parametrize(
    "fields",
    ['"role":"user"', '"text":"Hm."', '"time":0', '"turn_id":[1]', f'"x":{"[" * 300}{"]" * 300}'],
    ids=["no text", "no role", "time", "turn_id", "deep"],
)
async def test_a_damaged_event_hides_no_turn(host, model, fields):
    model.default = "Done."
    await host.run("One.", session := await host.session())
    await host.call("session.close", session_id=session)
    start = '"seq":99,"time":"2026-01-01T00:00:00Z","type":"message","turn_id":"other"'
    with (host.home / "sessions" / session / "rollout.jsonl").open("a") as log:
        log.write(f"{{{start},{fields}}}\n")
    turns = (await host.call("rewind.turns", session_id=session))["turns"]
    assert [turn["text"] for turn in turns] == ["One."]
