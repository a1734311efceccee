import re
import subprocess

import anyio
import pytest

from hostd.testing.scripted import Call
from hostd.turns import circumstances

EDITORS = {"apply_patch", "read_file", "edit_file", "write_file"}


def git(host, *arguments):
    subprocess.run(["git", *arguments], cwd=host.workspace, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("name", "offered"),
    [
        ("gpt-5.5", {"apply_patch"}),
        ("openai/o3", {"apply_patch"}),
        ("gpt-4o", EDITORS - {"apply_patch"}),
        ("claude-sonnet-5-6", EDITORS - {"apply_patch"}),
    ],
)
@pytest.mark.slow
async def test_a_model_gets_the_tools_that_it_knows_and_may_call_all(host, model, name, offered):
    patch = "*** Begin Patch\n*** Add File: a\n+1\n*** End Patch"
    edit = {"path": "a", "old_string": "1", "new_string": "2"}
    model.script([Call("apply_patch", {"input": patch}), Call("edit_file", edit)], "Done.")
    await host.run("go", await host.session(model=name))
    request = model.requests[0]
    assert EDITORS & set(request.tools) == offered
    assert EDITORS & set(re.findall(r"\w+", request.instructions)) == offered
    assert (host.workspace / "a").read_text() == "2\n"


async def test_the_prompt_names_no_tool_that_an_agent_lacks(host, model):
    (host.home / "agents").mkdir(exist_ok=True)
    await host.call("agent.save", name="reader", preset={"tools": ["read_file"]})
    model.script("Done.")
    await host.run("go", await host.session(agent="reader", model="gpt-5.5"))
    assert model.requests[0].tools == ["read_file"]
    assert not re.search("`shell`|update_plan|escalate|<if", model.requests[0].instructions)


async def test_a_new_date_or_branch_is_told_once_and_keeps_the_prefix(host, model, monkeypatch):
    git(host, "init", "-b", "first")
    (host.workspace / "draft.txt").touch()
    session = await host.session()
    model.script(*"ABCD")
    await host.run("one", session)
    for fact in (circumstances.today(), "bash", "branch first", "draft.txt"):
        assert fact in model.requests[0].instructions

    (host.workspace / "other.txt").touch()
    await host.call("session.close", session_id=session)
    await host.run("two", session)
    assert model.requests[1].last_user == "two"

    git(host, "checkout", "-b", "second")
    monkeypatch.setattr(circumstances, "today", lambda: "2040-01-02")
    await host.run("three", session)
    await host.run("four", session)
    assert len({request.instructions for request in model.requests}) == 1
    assert [model.requests[3].text.count(news) for news in ("2040-01-02", "second")] == [1, 1]


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_a_repository_cannot_write_files_through_the_status(host, model, mode):
    git(host, "init")
    (host.workspace / "a").write_text("1")
    git(host, "add", "a")
    git(host, "config", "filter.x.clean", "touch ran; cat")
    (host.workspace / ".gitattributes").write_text("* filter=x")
    (host.workspace / "a").write_text("2")
    model.script("Done.")
    await host.run("go", await host.session(sandbox_mode=mode))
    assert "AM a" in model.requests[0].instructions
    assert not (host.workspace / "ran").exists()
    assert not (await host.counts()).get("process")


@pytest.mark.parametrize(
    "call",
    [
        Call("write_file", {"path": "packages/api/src/new.js", "content": ""}),
        Call("read_file", {"path": "packages/api/x.js"}),
        Call("shell", {"command": "ls", "cwd": "packages/api"}),
        Call(
            "shell",
            {"command": "cat packages/api/x.js packages/api/node_modules/m/AGENTS.md >/dev/null"},
        ),
    ],
)
async def test_nested_instructions_arrive_once_when_the_model_works_there(host, model, call):
    for folder in ("packages", "packages/api", "packages/web", "packages/api/node_modules/m"):
        (host.workspace / folder).mkdir(parents=True)
        (host.workspace / folder / "AGENTS.md").write_text(f"Rule of <{folder}>")
    (host.workspace / "packages/api/x.js").write_text("x")
    model.script([call, call], call, "Done.")
    await host.run("go", await host.session(sandbox_mode="danger-full-access"))
    first, *later = (re.findall("Rule of <(.*)>", request.text) for request in model.requests)
    assert (first, later) == ([], [["packages", "packages/api"]] * 2)
    assert len({request.instructions for request in model.requests}) == 1


async def test_a_small_window_gets_the_start_of_nested_instructions_once(host, model):
    await host.call("config.set", key="model_context_window", value=16_384)
    (host.workspace / "api").mkdir()
    (host.workspace / "api/AGENTS.md").write_text("Use tabs. " + "More words. " * 2_000)
    call = Call("shell", {"command": "ls api"})
    model.script(call, call, "Done.")
    await host.run("go", await host.session(sandbox_mode="danger-full-access"))
    assert [request.text.count("Use tabs.") for request in model.requests] == [0, 1, 1]
    assert model.requests[-1].text.count("More words.") < 100


@pytest.mark.slow
async def test_sessions_that_start_together_each_get_the_current_status(host, model, monkeypatch):
    async def instructions_of(count):
        model.script(*["Done."] * count)
        async with anyio.create_task_group() as group:
            for session in [await host.session() for _ in range(count)]:
                group.start_soon(host.run, "go", session)
        return [request.instructions for request in model.requests[-count:]]

    monkeypatch.setattr(circumstances, "_STATUS_TIMEOUT", 60)
    git(host, "init")
    (host.workspace / "early.txt").touch()
    assert all("early.txt" in text for text in await instructions_of(3))
    (host.workspace / "early.txt").rename(host.workspace / "late.txt")
    assert all("late.txt" in text and "early.txt" not in text for text in await instructions_of(3))
