from pathlib import Path

import anyio
import pytest

from hostd.client import RpcError

from .workspaces import git, paths, shell


@pytest.mark.parametrize(
    ("command", "removed"),
    [
        ("mkdir __pycache__; touch __pycache__/x", True),
        ("touch new", False),
        ("echo KEY=1 > .env", False),
        *(
            pytest.param(
                f"git update-index {flag} a.txt; echo x > a.txt", False, marks=pytest.mark.slow
            )
            for flag in ("--assume-unchanged", "--skip-worktree")
        ),
        ("GIT commit -qm work --allow-empty", False),
        ("git switch -q --detach; GIT commit -qm work --allow-empty", False),
    ],
)
async def test_a_worktree_is_removed_only_if_it_holds_no_work(
    host, repository, turn, command, removed
):
    (repository / ".git/info/exclude").write_text("__pycache__/\n")
    made = await host.call("worktree.create", cwd=str(repository))
    await turn(command, session=await host.session(cwd=made["cwd"]))
    assert (await host.call("worktree.remove", path=made["path"]))["removed"] == removed
    assert Path(made["path"]).exists() != removed
    assert bool(git(repository, "branch", "--list", made["branch"])) != removed
    assert git(repository, "status", "--short") == ""


async def test_a_rewind_in_a_worktree_covers_the_history_that_it_shares(host, repository, turn):
    git(repository, "branch", "mine")
    made = await host.call("worktree.create", cwd=str(repository))
    point = await turn("git branch -D mine; rm a.txt", session=await host.session(cwd=made["cwd"]))
    assert paths((await host.call("rewind.apply", **point))["files"]) == ["a.txt"]
    assert git(repository, "branch", "--list", "mine")


async def test_only_a_repository_gets_a_worktree_and_only_a_worktree_is_removed(host):
    for method, name in (("worktree.create", "cwd"), ("worktree.remove", "path")):
        with pytest.raises(RpcError) as refused:
            await host.call(method, **{name: str(host.workspace)})
        assert refused.value.kind == "invalid_params"


async def test_jobs_work_side_by_side_each_in_its_own_worktree(host, model, repository):
    def reply(request):
        idle = "do nothing" in request.text or "exit code" in request.text
        return "done" if idle else shell("pwd > a.txt; false")

    model.script(*[reply] * 5)
    jobs = [
        {"task": task, "cwd": str(repository), "worktree": True}
        for task in ("go", "go", "do nothing")
    ]
    ids = (await host.call("jobs.submit", jobs=jobs))["job_ids"]
    while len((await host.call("jobs.list", status="completed"))["jobs"]) < 3:
        await anyio.sleep(0.02)
    *working, idle = [await host.call("jobs.show", job_id=job_id) for job_id in ids]
    assert all(f"+{job['workspace']}" in job["diff"] for job in working)
    branches = git(repository, "branch", "--list", "hostd/*", "--format=%(refname:short)").split()
    assert (sorted(job["branch"] for job in working), idle["branch"]) == (branches, None)
    assert (repository / "a.txt").read_text() == "a.txt\n"
