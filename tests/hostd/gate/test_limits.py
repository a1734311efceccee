import subprocess

import pytest

from hostd.gate.limits import fingerprints, session_limits
from hostd.home import Home

GIT = "git -c user.name=T -c user.email=t@example.invalid"


@pytest.fixture
def repo(tmp_path):
    (repo := tmp_path.resolve() / "repo").mkdir()
    run(repo, "git init -q")
    return repo


def run(folder, line):
    subprocess.run(["bash", "-ec", line], cwd=folder, check=True, capture_output=True)


def limits_of(cwd, env=None, **paths):
    env = {"HOME": str(cwd.parent / "user"), **(env or {})}
    home, temp = Home(cwd.parent / "home"), cwd.parent / "temp"
    return session_limits(home, cwd, "workspace-write", temp_dir=temp, env=env, **paths)


@pytest.mark.parametrize("target", ["repo/.git", "repo/.git/worktrees/linked", "user", "x\0y"])
def test_a_git_file_that_the_agent_wrote_opens_no_other_folder(repo, target):
    run(repo, f"{GIT} commit --allow-empty -m a; git worktree add ../linked")
    (mine := repo.parent / "mine").mkdir()
    (mine / ".git").write_text(f"gitdir: {repo.parent}/{target}\n")
    limits = limits_of(mine)
    assert limits.writable == (mine, limits.temp, limits.cache)
    assert limits_of(repo.parent / "linked").can_write(repo / ".git/objects")


def test_a_root_within_the_repository_cannot_lead_out_of_it(repo):
    (repo / "build").symlink_to(repo.parent)
    assert not limits_of(repo, writable=["build"]).can_write(repo.parent / "other")


def test_credentials_are_hidden_where_the_environment_has_moved_them(repo):
    limits = limits_of(repo, {"CODEX_HOME": "/opt/codex", "KUBECONFIG": "/a:/dev/null:relative"})
    assert {"/opt/codex/auth.json", "/a"} <= set(map(str, limits.unreadable))
    assert all(path.is_absolute() and path.name != "null" for path in limits.unreadable)


@pytest.mark.parametrize(
    "index", ["--index-version 2", "--index-version 4", "--split-index", "--skip-worktree a/inner"]
)
def test_the_config_of_a_repository_that_was_added_is_watched(repo, index):
    before = fingerprints(limits_of(repo))
    run(repo, f"git init a/inner; {GIT} -C a/inner commit --allow-empty -m a")
    assert fingerprints(limits_of(repo)) == before
    run(repo, f"touch a/first; git add a; git update-index {index}")
    assert fingerprints(limits_of(repo)).keys() - before.keys() == {repo / "a/inner/.git/config"}


def test_a_hooks_folder_in_the_tree_is_watched_and_an_upstream_is_no_change(repo):
    run(repo, "git config core.hooksPath .githooks; mkdir .githooks")
    before = fingerprints(limits_of(repo))
    run(repo, "git config branch.a.remote origin; git config branch.a.merge refs/heads/a")
    run(repo, "mkfifo .githooks/pre-push")
    changed = fingerprints(limits_of(repo)).items() ^ before.items()
    assert [path.name for path, _ in changed] == ["pre-push"]


def test_a_repository_of_dotfiles_does_not_open_the_whole_home(repo, monkeypatch):
    monkeypatch.setenv("HOME", str(repo))
    (folder := repo / "notes").mkdir()
    assert not limits_of(folder).can_write(repo / ".bashrc")
