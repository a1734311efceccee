import pytest

from .workspaces import git, shell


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
    async def turn(step=None, text="go", session=session):
        """Run a turn with one command, one reply of the model, or a list of replies."""
        steps = step if isinstance(step, list) else [step] if step else []
        model.script(*(shell(each) if isinstance(each, str) else each for each in steps), "done")
        result = await host.run(text, session)
        assert (result["status"], result["denied"]) == ("completed", [])
        return {"session_id": session, "turn_id": result["turn_id"]}

    return turn
