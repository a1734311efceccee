"""No command loses commits, branches or the stash for good, and no rewind removes a commit."""

import subprocess

import anyio
import pytest

from hostd_checkpoints.objects import Objects

from .workspaces import content, git, paths

PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def history(folder):
    git(folder, "fsck", "--strict")
    questions = ("for-each-ref", "stash list", "status --short --branch", "log --all --format=%H")
    return [git(folder, *question.split()) for question in questions], content(folder)


@pytest.fixture
def project(repository):
    git(repository, "branch", "-M", "main")
    git(repository, "switch", "-qc", "topic/unmerged")
    git(repository, "commit", "-qm", "unmerged", "--allow-empty")
    git(repository, "switch", "-q", "main")
    git(repository, "tag", "-am", "release", "v1")
    git(repository, "gc", "-q")
    for number in "12":
        (repository / "a.txt").write_text(f"commit {number}\n")
        git(repository, "commit", "-qam", number)
        (repository / "a.txt").write_text(f"stash {number}\n")
        git(repository, "stash", "-q")
    (repository / "staged").write_text("only in the index\n")
    git(repository, "add", "staged")
    (repository / "staged").write_text("only in the folder\n")
    return repository


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git",
        f"git reset -q --hard HEAD~2; {PRUNE}",
        f"git branch -D topic/unmerged; git tag -d v1; {PRUNE}",
        "git stash clear; git gc -q --prune=now",
        "git stash drop -q stash@{1}",
        "git switch -qf topic/unmerged",
        "rm -rf .git/objects .git/index .git/refs",
        "echo garbage > .git/index",
        "echo garbage > .git/packed-refs",
        "git pack-refs --all; truncate -s -3 .git/packed-refs",
        "git pack-refs --all; sed -i '2{h;d};3G' .git/packed-refs",
        f"echo {'1' * 40} > .git/refs/heads/main",
        "chmod -R u+w .; find . -type f | while read -r f; do : > $f; done",
        "chmod -R u+w .git; for f in .git/objects/??/* .git/objects/pack/*; do echo > $f; done",
        "chmod -R u+w .git; for f in .git/objects/*/*; do : > $f; done; rm -rf .git",
    ],
)
@pytest.mark.slow
async def test_destroyed_history_comes_back(host, project, turn, command):
    before = history(project)
    point = await turn(command, session=await host.session())
    done = await host.call("rewind.apply", **point)
    assert (bool(done["notes"]), done["conflicts"], done["not_covered"]) == (True, [], [])
    assert history(project) == before


async def test_damaged_refs_and_index_are_repaired_and_the_agent_s_commit_stays(
    host, project, turn
):
    damage = "git pack-refs --all; echo garbage | tee -a .git/packed-refs > .git/index"
    point = await turn(f"GIT commit -qm agent; {damage}")
    done = await host.call("rewind.apply", **point)
    assert (done["conflicts"], done["not_covered"]) == ([], [])
    assert git(project, "log", "-1", "--format=%s") == "agent"
    git(project, "fsck", "--strict")


@pytest.mark.parametrize(
    ("made_by", "cache"),
    [
        ("commit-graph write --reachable", "info/commit-graph"),
        ("commit-graph write --reachable --split", "info/commit-graphs/*.graph"),
        ("commit-graph write --reachable --split", "info/commit-graphs/*-chain"),
        ("multi-pack-index write", "pack/multi-pack-index"),
        ("repack -adb", "pack/*.bitmap"),
    ],
)
@pytest.mark.slow
async def test_a_damaged_cache_of_git_s_is_removed(host, repository, turn, made_by, cache):
    git(repository, "repack", "-ad")
    git(repository, *made_by.split())
    [file] = (repository / ".git/objects").glob(cache)
    point = await turn(f"chmod u+w {file}; printf garbage | dd of={file} seek=9 bs=1 conv=notrunc")
    done = await host.call("rewind.apply", **point)
    assert (bool(done["notes"]), done["not_covered"], file.exists()) == (True, [], False)
    verify = ["git", "commit-graph", "verify"]
    assert subprocess.run(verify, cwd=repository, capture_output=True, check=True).stderr == b""
    git(repository, "fsck", "--strict")


@pytest.mark.slow
async def test_git_s_own_housekeeping_needs_no_repair(host, project, turn):
    caches = "git multi-pack-index write; git commit-graph write --reachable --split"
    point = await turn(f"git gc -q; git repack -qadb; {caches}; git fetch -q . main")
    made = content(project, of_git=True)
    done = await host.call("rewind.apply", **point)
    assert (done["conflicts"], done["not_covered"]) == ([], [])
    assert content(project, of_git=True).items() >= made.items()


async def test_what_stays_changed_in_a_git_folder_is_named(host, repository, turn):
    stay = [".git/config", ".git/hooks/pre-commit", ".git/index.lock", ".git/refs/heads/junk"]
    (alternates := repository / ".git/objects/info/alternates").write_text("# none\n")
    point = await turn(f"echo '# agent' | tee -a {' '.join(stay)} {alternates}")
    git(repository, "config", "user.name", "Later")
    assert paths((await host.call("rewind.apply", **point))["not_covered"]) == stay
    assert alternates.read_text() == "# none\n"


async def test_a_turn_says_so_if_the_history_does_not_fit_on_the_disk(
    host, repository, turn, monkeypatch
):
    monkeypatch.setattr(Objects, "free_bytes", lambda _: 100)
    point = await turn("true")
    assert len(await host.events(point["session_id"], "notice")) == 1
    assert {file.stat().st_nlink for file in repository.glob(".git/objects/??/*")} == {1}


async def test_the_agent_s_commit_stays_and_the_preview_says_so(host, project, turn):
    before = content(project)
    point = await turn(
        "echo agent > b.txt; GIT commit -qm agent b.txt", session=await host.session()
    )
    [note] = (await host.call("rewind.apply", **point))["notes"]
    assert "stay on the branch main" in note
    assert (git(project, "log", "-1", "--format=%s"), content(project)) == ("agent", before)


@pytest.mark.parametrize(
    "command",
    [
        "GIT commit -q --amend -m agent",
        "rm -rf .git; git init -qb main; GIT commit -qm agent --allow-empty",
    ],
)
@pytest.mark.slow
async def test_rewritten_commits_come_back_on_a_branch_of_their_own(host, project, turn, command):
    tip = git(project, "rev-parse", "HEAD")
    await host.call("rewind.apply", **await turn(f"{command}; {PRUNE}"))
    assert git(project, "log", "-1", "--format=%s", "main") == "agent"
    assert git(project, "rev-parse", f"main-before-rewind-{tip[:7]}") == tip
    git(project, "fsck")


async def test_the_user_s_later_commit_and_stash_stay(host, project, turn, session):
    point = await turn("git stash clear; git reset -q --hard HEAD~")
    git(project, "commit", "-qm", "user", "--allow-empty")
    (project / "b.txt").write_text("stashed later\n")
    git(project, "stash", "push", "-qm", "later")
    await host.call("rewind.apply", **point)
    await host.call("rewind.undo", session_id=session)
    stashes = git(project, "stash", "list").splitlines()
    assert (len(stashes), "later" in stashes[0]) == (3, True)
    assert {"user", "2"} <= {*git(project, "log", "--branches", "--format=%s").split()}


@pytest.mark.slow
async def test_content_outlives_the_pack_that_held_it(host, project, turn, session):
    point = await turn("rm b.txt")
    await turn(
        "rm -rf .git; git init -q",
        session=(other := await host.session(sandbox_mode="danger-full-access")),
    )
    await host.call("session.delete", session_id=other)
    packs = host.home / "data/checkpoints/content"
    while any(packs.glob("borrowed/pack/*.pack")) or (packs / "retired").exists():
        await anyio.sleep(0.01)
    await host.call("rewind.apply", **point, overwrite=["b.txt"])
    assert (project / "b.txt").read_text() == "b.txt\n"
