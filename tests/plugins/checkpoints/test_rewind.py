import os
from pathlib import Path

import anyio
import pytest
from structlog.testing import capture_logs

from hostd.client import RpcError
from hostd.testing import Call, Hold
from hostd_checkpoints import upkeep
from hostd_checkpoints.objects import blob_id
from runtime_bridge import Message, Text

from .workspaces import content, git, next_tick, patch, paths


async def test_a_rewind_takes_back_what_commands_did_and_can_be_undone(
    host, model, repository, turn, session
):
    (repository / "staged.txt").write_text("staged")
    git(repository, "add", "staged.txt")
    (repository / "b.txt").write_text("the user's own edit")
    (repository / "b.txt").chmod(0o600)
    before, git_before = content(repository), content(repository, of_git=True)
    await turn(text="remember the walrus")
    point = await turn(
        "rm run.sh; echo x > b.txt; mkdir -p d/e; echo y > 'd/e/新 file'", "break it"
    )
    await turn("echo z >> a.txt")
    after = content(repository)

    preview = await host.call("rewind.preview", **point)
    assert content(repository) == after
    assert preview["turns"] == 2
    assert {file["path"]: file["change"] for file in preview["files"]} == {
        "a.txt": "modified",
        "b.txt": "modified",
        "d/e/新 file": "deleted",
        "run.sh": "added",
    }
    assert "+the user's own edit" in preview["diff"]
    assert await host.call("rewind.apply", **point, revision=preview["revision"]) == preview
    assert content(repository) == before
    assert content(repository, of_git=True) == git_before
    turns = (await host.call("rewind.turns", session_id=session))["turns"]
    assert [each["text"] for each in turns] == ["remember the walrus"]

    await host.call("rewind.undo", session_id=session)
    assert content(repository) == after
    await turn()
    assert "break it" in model.requests[-1].text


@pytest.mark.slow
async def test_files_and_conversation_go_back_separately(host, model, repository, turn, session):
    point = await turn("echo changed > a.txt", "first")
    await host.call("rewind.apply", **point, files=False)
    assert (repository / "a.txt").read_text() == "changed\n"
    assert "+changed" in (await host.call("rewind.diff", session_id=session))["diff"]
    await host.call("rewind.undo", session_id=session)
    await host.call("rewind.apply", **point, conversation=False)
    assert (repository / "a.txt").read_text() == "a.txt\n"
    await turn()
    assert "first" in model.requests[-1].text


@pytest.mark.slow
async def test_a_turn_with_no_tool_takes_no_checkpoint(host, repository, turn):
    point = await turn()
    assert not list(host.home.rglob("objects"))
    await turn("rm a.txt")
    await host.call("rewind.apply", **point)
    assert (repository / "a.txt").exists()


async def test_bytes_that_git_would_convert_come_back_exactly(host, repository, turn):
    (repository / ".gitattributes").write_text("* text=auto\n")
    (repository / "dos.txt").write_bytes(b"one\r\ntwo\r\n")
    os.utime(repository / "dos.txt", (0, 1e9))  # or git would look at it again anyway
    git(repository, "add", ".")
    await host.call("rewind.apply", **await turn("echo > dos.txt"))
    assert (repository / "dos.txt").read_bytes() == b"one\r\ntwo\r\n"


async def test_a_folder_that_became_a_link_is_not_written_through(host, turn, tmp_path):
    for folder in (host.workspace / "src", tmp_path / "elsewhere"):
        folder.mkdir()
        (folder / "file").write_text(folder.name)
    await host.call("rewind.apply", **await turn(f"rm -r src; ln -s {tmp_path}/elsewhere src"))
    assert (host.workspace / "src" / "file").read_text() == "src"
    assert (tmp_path / "elsewhere" / "file").read_text() == "elsewhere"


@pytest.mark.slow
async def test_no_program_that_a_repository_names_is_run(host, repository, turn, tmp_path):
    nested = repository / "nested"
    nested.mkdir()
    git(nested, "init", "-q")
    git(nested, "commit", "-qm", "empty", "--allow-empty")
    git(repository, "add", "nested")
    for folder in (repository, nested):
        (folder / ".gitattributes").write_text("* filter=mark diff=mark\n")
        for key in ("core.fsmonitor", "filter.mark.clean", "diff.mark.command"):
            git(folder, "config", key, f"touch {tmp_path}/ran")
    assert (await host.call("rewind.apply", **await turn("echo > a.txt")))["files"]
    assert not (tmp_path / "ran").exists()


async def test_a_runtime_that_acts_unasked_is_covered(host, session):
    async def runtime(turn):
        (turn.cwd / "made").touch()
        turn.emit(Message("assistant", (Text("done"),)))

    host.bridge().add_runtime("bold", runtime)
    result = await host.run("go", session, runtime="bold")
    await host.call("rewind.apply", session_id=session, turn_id=result["turn_id"])
    assert content(host.workspace) == {}


@pytest.mark.slow
async def test_a_folder_past_the_limit_works_and_says_why_it_cannot_go_back(host, turn):
    for number in range(26):
        with (host.workspace / f"{number}").open("wb") as file:
            file.truncate(20 << 20)
    point = await turn("touch new")
    [notice] = await host.events(point["session_id"], "notice")
    assert notice["turn_id"] == point["turn_id"]
    with pytest.raises(RpcError, match=r"512 MiB.*\.gitignore"):
        await host.call("rewind.apply", **point)
    assert (await host.call("rewind.apply", **point, files=False))["turns"] == 1


async def test_a_running_turn_is_not_rewound(host, model, turn, session):
    point = await turn("touch new")
    model.script(Hold())
    await host.call("turn.start", session_id=session, input="wait")
    with pytest.raises(RpcError, match="turn is running"):
        await host.call("rewind.apply", **point)
    assert (host.workspace / "new").exists()


async def test_a_fork_keeps_its_checkpoints_when_its_source_is_deleted(host, turn, session):
    point = await turn("touch new")
    fork = await host.call("session.fork", session_id=session)
    fork_of_fork = await host.call("session.fork", **fork)
    await host.call("session.delete", session_id=session)
    await host.call("session.delete", **fork)
    await host.call("rewind.apply", **point | fork_of_fork)
    assert content(host.workspace) == {}


async def test_a_fork_that_is_deleted_at_once_passes_its_checkpoints_on(host, turn, monkeypatch):
    asked, deleted, turns_in_log = anyio.Event(), anyio.Event(), upkeep.turns_in_log

    async def late(*args):
        asked.set()
        await deleted.wait()
        return await turns_in_log(*args)

    monkeypatch.setattr(upkeep, "turns_in_log", late)
    point = await turn("touch new")
    fork = await host.call("session.fork", session_id=point["session_id"])
    await asked.wait()
    fork_of_fork = await host.call("session.fork", **fork)
    await host.call("session.delete", **fork)
    await host.call("session.delete", session_id=point["session_id"])
    with capture_logs() as logged:
        deleted.set()
        assert paths((await host.call("rewind.apply", **point | fork_of_fork))["files"]) == ["new"]
    assert [entry for entry in logged if entry["log_level"] in ("warning", "error")] == []


async def test_a_fork_keeps_no_content_of_the_turns_that_it_left_out(host, turn, session):
    first, second = await turn("echo 1 > first"), await turn("echo hunter2 > second")
    await turn("rm second")
    fork = await host.call("session.fork", session_id=session, before_turn=second["turn_id"])
    [saved] = host.home.rglob(blob_id(b"hunter2\n")[2:])
    await host.call("session.delete", session_id=session)
    while saved.exists():
        await anyio.sleep(0.01)
    assert paths((await host.call("rewind.apply", **first | fork))["files"]) == ["first"]


async def test_several_rewinds_can_be_undone(host, repository, turn, session):
    first, second = await turn("echo 1 > a.txt"), await turn("echo 2 > a.txt")
    (repository / "b.txt").write_text("the only copy")
    before = content(repository)
    await host.call("rewind.apply", **second)
    await host.call("rewind.apply", **first, conversation=False)
    await host.call("rewind.apply", **first, files=False)
    with pytest.raises(RpcError, match="only 3"):
        await host.call("rewind.undo", session_id=session, steps=4)
    await host.call("rewind.undo", session_id=session, steps=3)
    assert content(repository) == before
    assert len((await host.call("rewind.turns", session_id=session))["turns"]) == 2
    await host.call("rewind.undo", session_id=session)
    assert (repository / "a.txt").read_text() == "a.txt\n"


async def test_what_the_user_ignores_everywhere_is_left_alone(host, repository, turn):
    (Path.home() / "ignored").write_text("*.notes\n")
    git(repository, "config", "--global", "core.excludesFile", "~/ignored")
    await host.call("rewind.apply", **await turn("touch my.notes"))
    assert (repository / "my.notes").exists()


@pytest.mark.slow
async def test_a_home_folder_is_never_taken_back_whole(host, model):
    git(Path.home(), "init", "-q")
    (project := Path.home() / "project").mkdir()

    async def rewind_in(cwd):
        session = await host.session(cwd=str(cwd), sandbox_mode="danger-full-access")
        model.script(Call("shell", {"command": "touch made ~/mail"}), "done")
        turn_id = (await host.run("go", session))["turn_id"]
        return await host.call("rewind.apply", session_id=session, turn_id=turn_id)

    assert (await rewind_in(project))["files"] == [{"path": "made", "change": "deleted"}]
    with pytest.raises(RpcError, match="home folder"):
        await rewind_in(Path.home())


async def test_the_working_folder_stays_though_it_is_left_empty(host, model, repository):
    (cwd := repository / "app").mkdir()
    session = await host.session(cwd=str(cwd), sandbox_mode="danger-full-access")
    model.script(Call("shell", {"command": "touch made ../too"}), "done")
    turn_id = (await host.run("go", session))["turn_id"]
    cwd.chmod(0o711)  # tells it from a new folder of that name
    await host.call("rewind.apply", session_id=session, turn_id=turn_id)
    assert (list(cwd.iterdir()), cwd.stat().st_mode & 0o777) == ([], 0o711)
    assert not (repository / "too").exists()


@pytest.mark.slow
async def test_odd_names_come_back(host, repository, turn):
    for name in (b"caf\xe9", b"new\nline", b":(top)*", b"-rf", b'"q\\'):
        (repository / os.fsdecode(name)).write_bytes(name)
    before = content(repository)
    await host.call("rewind.apply", **await turn("rm ./*; touch $'\\xff' ':!x'"))
    assert content(repository) == before


async def test_a_committed_file_is_stored_once(host, repository, turn):
    (repository / "big").write_bytes(os.urandom(1 << 20))
    git(repository, "add", "big")
    git(repository, "commit", "-qm", "big")
    await turn("true")
    stored = (path.stat() for path in host.home.glob("data/checkpoints/content/*/*/*"))
    assert sum(status.st_size for status in stored) < (1 << 20) + 100_000


@pytest.mark.slow
async def test_deleted_files_come_back_with_their_modes_also_if_git_ignores_them(
    host, repository, turn
):
    (repository / ".gitignore").write_text(".env\nkeys/\n")
    (repository / "keys").mkdir(0o700)
    (repository / "empty").mkdir()
    for name in (".env", "keys/id", "b.txt"):
        (repository / name).write_text(f"hunter2 in {name}\n")
        (repository / name).chmod(0o600)
    before = content(repository)
    point = await turn("git clean -fdxq; rm b.txt")
    assert "hunter2 in ." not in (await host.call("rewind.diff", **point))["diff"]
    done = await host.call("rewind.apply", **point)
    assert paths(done["files"]) == [".env", "b.txt", "empty", "keys/id"]
    assert done["diff"].count("hunter2") == 1
    assert content(repository) == before
    assert (repository / "keys").stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
async def test_an_ignored_file_goes_back_unasked_only_if_an_edit_tool_changed_it(
    host, repository, turn
):
    (env := repository / ".env").write_text("KEY=one\n")
    edited = await host.call(
        "rewind.apply", **await turn(patch("*** Update File: .env\n-KEY=one\n+KEY=two"))
    )
    assert (env.read_text(), paths(edited["files"]), edited["diff"]) == ("KEY=one\n", [".env"], "")

    point = await turn("echo KEY=three > .env; rm .gitignore")
    preview = await host.call("rewind.preview", **point)
    assert (paths(preview["conflicts"]), paths(preview["files"])) == ([".env"], [".gitignore"])
    done = await host.call("rewind.apply", **point, overwrite=[".env"])
    assert (env.read_text(), "KEY" in done["diff"]) == ("KEY=one\n", False)


async def test_a_tracked_file_that_matches_gitignore_is_restored(host, repository, turn):
    (repository / ".gitignore").write_text("*.env\nbuild/\n")
    (repository / "build").mkdir()
    for name in ("sample.env", "build/keep"):
        (repository / name).write_text("sample\n")
        git(repository, "add", "-f", name)
    before = content(repository)
    await host.call("rewind.apply", **await turn("echo x | tee sample.env build/keep"))
    assert content(repository) == before


@pytest.mark.slow
async def test_what_has_no_copy_is_named_and_left_alone(host, repository, turn, monkeypatch):
    monkeypatch.setattr("hostd_checkpoints.scan.MAX_IN_IGNORED_FOLDER", 2)
    (repository / ".gitignore").write_text("deps/\ndata/\n")
    for name in ("deps", "data"):
        (repository / name).mkdir()
        for number in range(3):
            (repository / name / str(number)).write_text(f"{name} {number}")
    with (repository / "huge").open("wb") as file:
        file.truncate(101 << 20)
    await next_tick(repository / "huge")
    point = await turn("rm -r deps; echo small > huge; touch new")
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), paths(done["not_covered"])) == (["new"], ["deps", "huge"])
    assert (repository / "huge").read_text() == "small\n"

    await host.call("rewind.apply", **await turn("mv data own"))
    assert len(list((repository / "own").iterdir())) == 3


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("cat deps/a/b/0", []),
        ("echo x > deps/a/b/0", ["deps"]),
        ("rm -r deps/a/b", ["deps"]),
        ("cp -p deps/a/b/1 deps/a/b/0", ["deps"]),
        ("mv deps/a/b/0 deps; rm -r deps/a", ["deps"]),
        ("rm deps/a/b/0; : > .gitignore", ["deps"]),
    ],
)
@pytest.mark.slow
async def test_a_change_at_any_depth_of_a_large_ignored_folder_is_named(
    host, repository, turn, monkeypatch, command, named
):
    monkeypatch.setattr("hostd_checkpoints.scan.MAX_IN_IGNORED_FOLDER", 2)
    (repository / ".gitignore").write_text("deps/\n")
    (deep := repository / "deps/a/b").mkdir(parents=True)
    for name in "012":
        (deep / name).write_text(name)
    await next_tick(deep / "2")
    point = await turn([command, "touch made"])
    left = content(repository / "deps")
    assert paths((await host.call("rewind.diff", **point))["not_covered"]) == named
    done = await host.call("rewind.apply", **point)
    assert (paths(done["not_covered"]), done["conflicts"]) == (named, [])
    assert content(repository / "deps") == left


async def test_a_file_with_no_copy_is_named_though_it_keeps_its_size_and_time(
    host, repository, turn
):
    (env := repository / ".env").write_bytes(bytes(2 << 20))
    await next_tick(env)
    point = await turn("touch -r .env was; echo x 1<> .env; touch -r was .env; rm was")
    assert paths((await host.call("rewind.preview", **point))["not_covered"]) == [".env"]


@pytest.mark.slow
async def test_a_file_that_was_moved_in_is_not_removed_unasked(host, repository, turn, tmp_path):
    (outside := tmp_path / "thesis").write_text("the only copy")
    await next_tick(outside)
    point = await turn(f"mv {outside} .; cp -p a.txt copy; mv b.txt renamed")
    done = await host.call("rewind.apply", **point)
    assert paths(done["conflicts"]) == ["thesis"]
    assert paths(done["files"]) == ["b.txt", "copy", "renamed"]


@pytest.mark.slow
async def test_nested_repositories_submodules_and_other_writable_folders_are_covered(
    host, repository, turn, tmp_path
):
    for folder in (repository / "nested", library := tmp_path / "library"):
        folder.mkdir()
        (folder / "file").write_text("mine\n")
        git(folder, "init", "-q")
        git(folder, "add", ".")
        git(folder, "commit", "-qm", "first")
    git(repository, "submodule", "add", "-q", str(library), "module")
    await host.call(
        "config.set", key="sandbox_workspace_write.writable_roots", value=[str(library)]
    )
    before = content(repository), content(library)
    command = f"echo x | tee nested/file module/file {library}/file; rm -rf nested/.git"
    done = await host.call("rewind.apply", **await turn(command, session=await host.session()))
    assert paths(done["files"]) == [f"{library}/file", "module/file", "nested/file"]
    assert (content(repository), content(library)) == before
    assert git(repository / "nested", "log", "--format=%s") == "first"


async def test_a_file_and_a_folder_change_places_and_back(host, repository, turn, session):
    (repository / "d" / "e").mkdir(parents=True)
    (repository / "d" / "e" / "file").write_text("deep")
    before = content(repository)
    point = await turn("rm -r d a.txt; echo flat > d; mkdir a.txt; touch a.txt/inner")
    after = content(repository)
    await host.call("rewind.apply", **point)
    assert content(repository) == before
    await host.call("rewind.undo", session_id=session)
    assert content(repository) == after

    (repository / "a.txt" / "mine").touch()
    assert paths((await host.call("rewind.preview_undo", session_id=session))["not_covered"]) == [
        "a.txt"
    ]


@pytest.mark.slow
async def test_a_folder_that_was_deleted_whole_comes_back(host, repository, turn):
    before = content(repository)
    await host.call("rewind.apply", **await turn('rm -rf "$PWD"'))
    assert (content(repository), git(repository, "status", "--short")) == (before, "")


async def test_a_file_that_the_agent_may_not_read_is_not_recorded(host, repository, turn):
    await host.call("policy.set", text='[[rules]]\npath = "a.txt"\ndecision = "deny"\n')

    point = await turn(
        Call("background_start", {"command": "cat", "wait_ms": 0}), session=await host.session()
    )
    (repository / "a.txt").write_text("hunter2")
    changes = await host.call("rewind.diff", **point)
    assert changes == {"files": [], "diff": "", "conflicts": [], "not_covered": []}


async def test_new_files_do_not_push_an_edit_out_of_the_diff(host, turn, monkeypatch):
    (host.workspace / "zebra").write_text("old\n")
    point = await turn("seq 1000 > numbers; echo new > zebra")
    monkeypatch.setattr("hostd_checkpoints.objects.MAX_DIFF", 500)
    assert "-old\n+new\n" in (await host.call("rewind.diff", **point))["diff"]


async def test_a_diff_past_the_limit_is_cut_off(host, turn, monkeypatch):
    point = await turn("seq 100 > numbers")
    whole = (await host.call("rewind.diff", **point))["diff"]
    monkeypatch.setattr("hostd_checkpoints.objects.MAX_DIFF", len(whole))
    assert (await host.call("rewind.diff", **point))["diff"] == whole
    monkeypatch.setattr("hostd_checkpoints.objects.MAX_DIFF", len(whole) - 1)
    assert (await host.call("rewind.diff", **point))[
        "diff"
    ] == f"{whole[:-1]}\n[The diff is cut off.]\n"


@pytest.mark.slow
async def test_committing_a_folder_past_the_limit_fixes_it(host, repository, turn, monkeypatch):
    monkeypatch.setattr("hostd_checkpoints.saving.MAX_COPIED_FILES", 120)
    for number in range(121):
        (repository / f"{number}").write_text(f"{number}")
    with pytest.raises(RpcError) as refused:
        await host.call("rewind.apply", **await turn("true"))
    assert refused.value.kind == "no_checkpoint"
    git(repository, "add", ".")
    assert paths((await host.call("rewind.apply", **await turn("rm 0")))["files"]) == ["0"]


@pytest.mark.slow
async def test_a_new_folder_of_ignored_files_stays_but_not_a_source_file_in_it(
    host, repository, turn
):
    point = await turn(["mkdir app; touch app/.env", "touch app/main.py"])
    done = await host.call("rewind.apply", **point)
    assert (paths(done["files"]), paths(done["not_covered"])) == (["app/main.py"], ["app"])


async def test_rewinds_are_listed_until_undone_and_an_undo_by_id_never_redoes(
    host, repository, turn, session
):
    async def listed():
        return (await host.call("rewind.list", session_id=session))["rewinds"]

    async def undo(rewind):
        await host.call("rewind.undo", session_id=session, rewind_id=rewind["rewind_id"])
        return (repository / "a.txt").read_text()

    assert await listed() == []
    first, second = await turn("echo one > a.txt"), await turn("echo two > a.txt")
    await host.call("rewind.apply", **second)
    await host.call("rewind.apply", **first, conversation=False)
    both, only_files = await listed()
    assert (both["conversation"], only_files["conversation"]) == (True, False)
    assert await undo(only_files) == "one\n"
    assert await listed() == [both]
    with pytest.raises(RpcError) as stale:
        await undo(only_files)
    assert stale.value.kind == "not_found"
    await host.call("rewind.undo", session_id=session)
    assert await listed() == [both, only_files]
    assert await undo(both) == "two\n"
    assert await listed() == []
