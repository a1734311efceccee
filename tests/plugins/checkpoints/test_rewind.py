import os
import subprocess
from pathlib import Path

import pytest

from hostd.client import RpcError
from hostd.testing import Call, Hold, ScratchHost
from hostd_checkpoints.store import Store
from runtime_bridge import Message, Text


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)
    return done.stdout


def content(folder, *, of_git=False):
    return {
        str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if path.is_file() and (".git" in path.relative_to(folder).parts) == of_git
    }


@pytest.fixture
def repository(host):
    folder = host.workspace
    git(folder, "init", "-q")
    for name in ("a.txt", "b.txt", "run.sh"):
        (folder / name).write_text(f"{name}\n")
    (folder / "run.sh").chmod(0o755)
    (folder / ".gitignore").write_text(".env\n")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")
    return folder


@pytest.fixture
async def session(host):
    return await host.session(sandbox_mode="danger-full-access")


@pytest.fixture
def turn(host, model, session):
    async def turn(command=None, text="go"):
        model.script(*([Call("shell", {"command": command})] if command else []), "done")
        result = await host.run(text, session)
        assert (result["status"], result["denied"]) == ("completed", [])
        return {"session_id": session, "turn_id": result["turn_id"]}

    return turn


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
    assert await host.call("rewind.apply", **point) == preview
    assert content(repository) == before
    assert content(repository, of_git=True) == git_before
    turns = (await host.call("rewind.turns", session_id=session))["turns"]
    assert [each["text"] for each in turns] == ["remember the walrus"]

    await host.call("rewind.undo", session_id=session)
    assert content(repository) == after
    await turn()
    assert "break it" in model.requests[-1].text


async def test_files_and_conversation_go_back_separately(host, model, repository, turn, session):
    point = await turn("echo changed > a.txt", "first")
    await host.call("rewind.apply", **point, files=False)
    assert (repository / "a.txt").read_text() == "changed\n"
    await host.call("rewind.undo", session_id=session)
    assert "+changed" in (await host.call("rewind.diff", session_id=session))["diff"]
    await host.call("rewind.apply", **point, conversation=False)
    assert (repository / "a.txt").read_text() == "a.txt\n"
    await turn()
    assert "first" in model.requests[-1].text


async def test_a_turn_with_no_tool_takes_no_checkpoint(host, repository, turn):
    point = await turn()
    assert not list(host.home.rglob("objects"))
    await turn("rm a.txt")
    await host.call("rewind.apply", **point)
    assert (repository / "a.txt").exists()


async def test_committed_files_are_not_copied(host, repository, turn):
    (repository / "big").write_bytes(os.urandom(1 << 20))
    git(repository, "add", "big")
    git(repository, "commit", "-qm", "big")
    await turn("true")
    [objects] = host.home.rglob("objects")
    assert sum(path.stat().st_size for path in objects.rglob("*") if path.is_file()) < 10_000


async def test_bytes_that_git_would_convert_come_back_exactly(host, repository, turn):
    (repository / ".gitattributes").write_text("* text=auto\n")
    (repository / "dos.txt").write_bytes(b"one\r\ntwo\r\n")
    os.utime(repository / "dos.txt", (0, 1e9))  # or git would look at it again anyway
    git(repository, "add", ".")
    await host.call("rewind.apply", **await turn("echo > dos.txt"))
    assert (repository / "dos.txt").read_bytes() == b"one\r\ntwo\r\n"


async def test_a_file_that_the_checkpoint_passed_over_is_not_deleted(host, repository, turn):
    (repository / ".env").write_text("mine")
    with (repository / "huge").open("wb") as file:
        file.truncate(21 << 20)
    point = await turn("rm .gitignore; echo small > huge; touch new")
    await turn("true")
    await host.call("rewind.apply", **point)
    assert {".env", ".gitignore", "huge"} <= set(content(repository))
    assert not (repository / "new").exists()


async def test_a_folder_that_became_a_link_is_not_written_through(host, turn, tmp_path):
    for folder in (host.workspace / "src", tmp_path / "elsewhere"):
        folder.mkdir()
        (folder / "file").write_text(folder.name)
    await host.call("rewind.apply", **await turn(f"rm -r src; ln -s {tmp_path}/elsewhere src"))
    assert (host.workspace / "src" / "file").read_text() == "src"
    assert (tmp_path / "elsewhere" / "file").read_text() == "elsewhere"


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


async def test_objects_that_the_user_pruned_change_no_file(host, repository, turn):
    (repository / "only-staged").write_text("soon gone")
    os.utime(repository / "only-staged", (0, 1e9))
    git(repository, "add", "only-staged")
    point = await turn("git rm -qf only-staged; echo > a.txt; git gc -q --prune=now")
    before = content(repository)
    with pytest.raises(RpcError, match="pruned"):
        await host.call("rewind.apply", **point)
    assert content(repository) == before


async def test_a_folder_past_the_limit_works_and_says_why_it_cannot_go_back(host, turn):
    for number in range(26):
        with (host.workspace / f"{number}").open("wb") as file:
            file.truncate(20 << 20)
    point = await turn("touch new")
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


async def test_a_fork_goes_back_by_its_source_s_checkpoints(host, turn, session):
    point = await turn("touch new")
    fork = await host.call("session.fork", session_id=session)
    await host.call("rewind.apply", **point | fork)
    assert content(host.workspace) == {}


@pytest.mark.parametrize("how", ["age", "deletion"])
async def test_what_is_no_longer_needed_leaves_the_disk(tmp_path, model, how):
    async with ScratchHost(tmp_path, model) as host:
        bridge = host.bridge()
        store = Store(bridge, keep_days=1e-12 if how == "age" else 1)
        for name in ("one", "two"):
            (host.workspace / "file").write_text(name)
            await store.take(name, name, host.workspace, [])
        [objects] = bridge.data_dir.rglob("objects")
        await store.delete_session("one")
        assert len(list(objects.glob("??/*"))) == 2  # a tree and a blob
        await (store.prune() if how == "age" else store.delete_session("two"))
        assert not objects.exists()
        assert store.get("two") is None


async def test_a_file_that_has_since_been_ignored_comes_back_with_the_undo(
    host, repository, turn, session
):
    point = await turn("rm a.txt; echo a.txt >> .gitignore")
    await turn("true")
    (repository / "a.txt").write_text("the only copy")
    await host.call("rewind.apply", **point)
    assert (repository / "a.txt").read_text() == "a.txt\n"
    await host.call("rewind.undo", session_id=session)
    assert (repository / "a.txt").read_text() == "the only copy"


@pytest.mark.parametrize(
    "command", ["rm a.txt; mkdir a.txt; echo mine > a.txt/.env", "rm -r d; echo d >> .gitignore"]
)
async def test_what_no_checkpoint_holds_is_never_written_over(host, repository, turn, command):
    (repository / "d").mkdir()
    (repository / "d" / "file").touch()
    point = await turn(command)
    (repository / "d").touch()
    before = content(repository)
    with pytest.raises(RpcError, match="would be overwritten"):
        await host.call("rewind.apply", **point)
    assert content(repository) == before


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


async def test_a_committed_file_that_is_hidden_shows_in_no_diff(host, repository):
    for name in ("a.txt", "b.txt"):
        os.utime(repository / name, (0, 1e9))
    git(repository, "status")
    async with Store(host.bridge(), 1).shadow(repository) as shadow:
        then = await shadow.snapshot(["a.txt"])
        (repository / "a.txt").write_text("changed by the user")
        assert (await shadow.comparable_with(then)).tree == then.tree


async def test_committing_a_folder_past_the_limit_mends_it(host, repository, monkeypatch):
    monkeypatch.setattr("hostd_checkpoints.survey.MAX_COPIED_FILES", 8)
    store = Store(host.bridge(), 1)
    for number in range(9):
        (repository / f"{number}").touch()
    await store.take("before", "s", repository, [])
    git(repository, "add", ".")
    for number in range(9):  # as after a copy: git's index is out of date, the content is not
        os.utime(repository / f"{number}", (0, 1e9))
    await store.take("after", "s", repository, [])
    assert [bool(store.get(name).snapshot) for name in ("before", "after")] == [False, True]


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


async def test_only_a_diff_past_the_limit_is_cut_off(host, repository, monkeypatch):
    async with Store(host.bridge(), 1).shadow(repository) as shadow:
        old = await shadow.snapshot([])
        (repository / "a.txt").write_text("changed\n")
        trees = old.tree, (await shadow.snapshot([])).tree
        whole = await shadow.diff(*trees)
        monkeypatch.setattr("hostd_checkpoints.shadow.MAX_DIFF", len(whole))
        assert await shadow.diff(*trees) == whole
        monkeypatch.setattr("hostd_checkpoints.shadow.MAX_DIFF", len(whole) - 1)
        assert await shadow.diff(*trees) == f"{whole[:-1]}\n[The diff is cut off.]\n"


async def test_a_nested_repository_that_lost_its_git_folder_keeps_its_files(host, repository, turn):
    git(repository, "init", "-q", "nested")
    (repository / "nested" / "file").write_text("mine\n")
    await host.call("rewind.apply", **await turn("rm -rf nested/.git; echo more >> nested/file"))
    assert (repository / "nested" / "file").read_text() == "mine\nmore\n"


async def test_what_was_there_unseen_is_not_taken_for_new(host, repository, turn, monkeypatch):
    monkeypatch.setattr("hostd_checkpoints.survey.CLOCK_SLACK", 0)
    for name in ("data", "private", "src"):
        (repository / name).mkdir()
        (repository / name / "file").write_text(name)
    (repository / "data" / ".gitignore").write_text("*\n")
    (repository / ".git" / "info" / "exclude").write_text("private\n")
    point = await turn("rm data/.gitignore .git/info/exclude; mv private own; mv src lib")
    await host.call("rewind.apply", **point)
    assert {path.parent.name for path in repository.glob("*/file")} == {"data", "own", "src"}
    monkeypatch.setattr("hostd_checkpoints.shadow.MAX_PATHS_IN_ARGV", 1)
    await host.call("rewind.undo", session_id=point["session_id"])
    assert {path.parent.name for path in repository.glob("*/file")} == {"data", "own", "lib"}


async def test_the_working_folder_stays_though_it_is_left_empty(host, model, repository):
    (cwd := repository / "app").mkdir()
    session = await host.session(cwd=str(cwd), sandbox_mode="danger-full-access")
    model.script(Call("shell", {"command": "touch made ../too"}), "done")
    turn_id = (await host.run("go", session))["turn_id"]
    cwd.chmod(0o711)  # tells it from a new folder of that name
    await host.call("rewind.apply", session_id=session, turn_id=turn_id)
    assert (list(cwd.iterdir()), cwd.stat().st_mode & 0o777) == ([], 0o711)
    assert not (repository / "too").exists()


async def test_a_folder_that_was_deleted_whole_comes_back(host, turn):
    (host.workspace / "file").write_text("mine")
    point = await turn('rm -r "$PWD"')
    with pytest.raises(RpcError, match="Create it again"):
        await host.call("rewind.apply", **point)
    host.workspace.mkdir()
    await host.call("rewind.apply", **point)
    assert (host.workspace / "file").read_text() == "mine"


async def test_odd_names_come_back(host, repository, turn):
    for name in (b"caf\xe9", b"new\nline", b":(top)*", b"-rf", b'"q\\'):
        (repository / os.fsdecode(name)).write_bytes(name)
    before = content(repository)
    await host.call("rewind.apply", **await turn("rm ./*; touch $'\\xff' ':!x'"))
    assert content(repository) == before
