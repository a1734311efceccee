"""A rewind takes back what its session did, and nothing of anybody else."""

import os

import anyio
import pytest

from hostd.client import RpcError
from hostd.testing import Call, Hold, Say

from .workspaces import LINES, content, git, patch, paths, shell


def replace_in(file, old, new):
    file.write_text(file.read_text().replace(old, new))


async def test_the_user_s_later_work_stays_through_a_rewind_and_an_undo(
    host, repository, turn, session
):
    (long := repository / "long").write_text(LINES)
    point = await turn("sed -i 's/line 2$/agent/' long; touch made")
    replace_in(long, "line 17", "user")
    (repository / "b.txt").write_text("edited")
    (repository / "mine").write_text("new")
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), done["conflicts"]) == (["long", "made"], [])
    assert long.read_text() == LINES.replace("line 17", "user")

    replace_in(long, "line 10", "again")
    (repository / "more").write_text("newer")
    expected = content(repository)
    await host.call("rewind.undo", session_id=session)
    assert all(word in long.read_text() for word in ("agent", "user", "again"))
    assert {*content(repository)} == {*expected, "made"}
    assert (repository / "b.txt").read_text() == "edited"


async def test_a_conflict_changes_only_if_chosen_and_an_undo_brings_it_back(
    host, repository, turn, session
):
    point = await turn("echo agent | tee a.txt b.txt")
    for name in ("a.txt", "b.txt"):
        (repository / name).write_text("user\n")
    preview = await host.call("rewind.preview", **point)
    assert (preview["files"], paths(preview["conflicts"])) == ([], ["a.txt", "b.txt"])
    assert paths((await host.call("rewind.diff", **point))["files"]) == ["a.txt", "b.txt"]
    await host.call("rewind.apply", **point, revision=preview["revision"], overwrite=["a.txt"])
    assert [(repository / name).read_text() for name in ("a.txt", "b.txt")] == ["a.txt\n", "user\n"]
    await host.call("rewind.undo", session_id=session)
    assert (repository / "a.txt").read_text() == "user\n"


@pytest.mark.parametrize(("saved", "overwrite"), [("made", []), ("a.txt", ["a.txt"])])
async def test_a_file_saved_after_the_preview_makes_its_revision_stale(
    host, repository, turn, saved, overwrite
):
    point = await turn("echo agent | tee a.txt made")
    (repository / "a.txt").write_text("user\n")
    shown = {"revision": (await host.call("rewind.preview", **point))["revision"]}
    (repository / saved).write_text("saved meanwhile\n")
    before = content(repository)
    with pytest.raises(RpcError) as stale:
        await host.call("rewind.apply", **point, **shown, overwrite=overwrite)
    assert (stale.value.kind, content(repository)) == ("conflict", before)


async def test_a_change_while_the_model_thinks_is_the_user_s(host, repository, turn, session):
    async def save_between_calls():
        await anyio.to_thread.run_sync(thinking.started.wait)
        await host.call("rewind.diff", session_id=session)  # which waits for the closing scan
        replace_in(long, "line 10", "user")
        (repository / "b.txt").unlink()
        thinking.release()

    (long := repository / "long").write_text(LINES)
    thinking = Hold(then=shell("sed -i 's/line 18/second/' long"))
    async with anyio.create_task_group() as group:
        group.start_soon(save_between_calls)
        point = await turn(["sed -i 's/line 2$/first/' long", thinking])
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), done["conflicts"]) == (["long"], [])
    assert long.read_text() == LINES.replace("line 10", "user")


async def test_a_file_that_is_ignored_now_stays_as_its_program_left_it(host, repository, turn):
    (database := repository / "dev.db").write_text(LINES)
    point = await turn("sed -i 's/line 2$/agent/' dev.db; touch made")
    (repository / ".gitignore").write_text("dev.db\n")
    replace_in(database, "line 17", "row")
    expected = database.read_text()
    done = await host.call("rewind.apply", **point)
    assert (paths(done["conflicts"]), database.read_text()) == (["dev.db"], expected)


async def test_after_a_switch_of_branch_its_files_are_left_alone(host, repository, turn):
    git(repository, "switch", "-qc", "other")
    git(repository, "rm", "-q", "b.txt")
    git(repository, "commit", "-qm", "other")
    git(repository, "switch", "-q", "-")
    point = await turn("rm b.txt; echo agent > a.txt; touch made; GIT add -A; GIT commit -qm agent")
    git(repository, "switch", "-q", "other")
    done = await host.call("rewind.apply", **point)
    assert (done["files"], paths(done["conflicts"])) == ([], ["b.txt"])
    assert git(repository, "status", "--short", "--branch") == "## other"


async def test_what_a_background_command_may_have_done_is_a_conflict(host, repository, turn):
    start = Call("background_start", {"command": "touch early; echo up; cat", "wait_ms": 20_000})
    first = await turn(start)
    second = await turn("touch made")
    (repository / "late").touch()
    for point, files in ((first, ["early", "made"]), (second, ["made"])):
        preview = await host.call("rewind.preview", **point)
        assert (paths(preview["files"]), paths(preview["conflicts"])) == (files, ["late"])


async def test_sessions_in_one_folder_are_not_credited_with_each_other_s_changes(
    host, model, repository, monkeypatch
):
    monkeypatch.setattr("hostd_checkpoints.tracker.SHORT_COMMAND", 0)
    waiting, editing, running = [
        await host.session(sandbox_mode="danger-full-access") for _ in "abc"
    ]
    model.script(shell("touch started; until [ -e ran ]; do sleep 0.02; done"))
    await host.call("turn.start", session_id=waiting, input="go")
    while not (repository / "started").exists():
        await anyio.sleep(0.01)
    model.script(patch("*** Add File: edited\n+x"), "done")
    await host.run("go", editing)
    model.script(shell("touch ran"), "done", "done")
    await host.run("go", running)
    await host.wait_for(waiting, "turn.finished")
    diffs = [await host.call("rewind.diff", session_id=s) for s in (waiting, editing, running)]
    assert [paths(diff["files"]) for diff in diffs] == [["started"], ["edited"], []]
    assert [paths(diff["conflicts"]) for diff in diffs] == [["ran"], [], ["ran"]]


async def test_each_job_s_diff_has_its_own_file(host, model, repository, monkeypatch):
    monkeypatch.setattr("hostd_checkpoints.tracker.SHORT_COMMAND", 30)
    monkeypatch.setattr("hostd_checkpoints.tracker.MAX_WAIT_FOR_OTHERS", 30)

    def reply(request):
        name = next(name for name in names if name in request.text)
        return "done" if "exit code" in request.text else shell(f"echo x > {name}; false")

    names = ["file-one", "file-two", "file-three"]
    model.script(*[reply] * 6)
    jobs = [{"task": name, "cwd": str(repository)} for name in names]
    ids = (await host.call("jobs.submit", jobs=jobs))["job_ids"]
    while len((await host.call("jobs.list", status="completed"))["jobs"]) < 3:
        await anyio.sleep(0.02)
    for job_id, own in zip(ids, names, strict=True):
        diff = (await host.call("jobs.show", job_id=job_id))["diff"]
        assert [name for name in names if name in diff] == [own]


async def test_a_sub_agent_s_changes_belong_to_the_turn_that_started_it(host, repository, turn):
    spawn = Call("spawn_agents", {"tasks": ["make a file"]})
    point = await turn([spawn, "touch made", Say("made it")])
    assert paths((await host.call("rewind.apply", **point))["files"]) == ["made"]


async def test_a_cancelled_turn_is_recorded_before_it_finishes(host, model, repository, session):
    model.script(shell("touch made; sleep 600"))
    point = await host.call("turn.start", session_id=session, input="go")
    while not (repository / "made").exists():
        await anyio.sleep(0.01)
    await host.call("turn.cancel", session_id=session)
    await host.wait_for(session, "turn.finished")
    (repository / "mine").touch()
    done = await host.call("rewind.apply", session_id=session, turn_id=point["turn_id"])
    assert (paths(done["files"]), done["conflicts"]) == (["made"], [])


async def test_a_change_after_a_background_command_has_exited_is_the_user_s(host, repository, turn):
    point = await turn(
        Call("background_start", {"command": "touch made; echo up; cat", "wait_ms": 20_000})
    )
    await host.call("session.close", session_id=point["session_id"])
    await host.call("rewind.diff", **point)  # which notices the exit at once
    (repository / "mine").touch()
    preview = await host.call("rewind.preview", **point)
    assert (paths(preview["files"]), preview["conflicts"]) == (["made"], [])


async def test_an_undo_brings_back_what_was_saved_while_a_command_ran(
    host, repository, turn, session
):
    async def save_while_it_runs():
        gate = await anyio.to_thread.run_sync(open, pipe, "w")  # once the command reads it
        (repository / "b.txt").write_text("user\n")
        (repository / "mine").write_text("new\n")
        gate.close()

    os.mkfifo(pipe := repository / "pipe")
    async with anyio.create_task_group() as group:
        group.start_soon(save_while_it_runs)
        point = await turn("cat pipe; touch made")
    pipe.unlink()
    expected = content(repository)
    assert paths((await host.call("rewind.apply", **point))["files"]) == ["b.txt", "made", "mine"]
    await host.call("rewind.undo", session_id=session)
    assert content(repository) == expected


@pytest.mark.slow
async def test_a_save_during_a_command_that_cannot_write_is_the_user_s(host, repository, turn):
    async def save_while_it_runs():
        gate = await anyio.to_thread.run_sync(open, pipe, "w")
        (repository / "b.txt").write_text("user\n")
        gate.close()

    os.mkfifo(pipe := repository / "pipe")
    confined = await host.session(sandbox_mode="workspace-write")
    reads = [Call("shell", {"command": f"cat {name}"}) for name in ("pipe", "a.txt")]
    async with anyio.create_task_group() as group:
        group.start_soon(save_while_it_runs)
        point = await turn([reads, "touch made"], session=confined)
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), done["conflicts"]) == (["made"], [])
