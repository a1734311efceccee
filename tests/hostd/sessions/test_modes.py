"""Plan mode, reviews, the Host's slash commands, and commands that the user ran."""

import json
import subprocess

import anyio
import pytest

from hostd.client import RpcError
from hostd.sessions.proposals import proposes_a_plan
from hostd.testing import Call, Hold
from hostd.turns.review_target import Target

PLAN = "## Proposed plan\n1. Make the file."
FINDING = {"path": "a.py", "line": 2, "end_line": 3, "priority": 1, "title": "Off", "body": "By 1."}
FOUND = json.dumps({"findings": [FINDING | {"priority": 3}, FINDING], "summary": "Two faults."})


def shell(command, **more):
    return Call("shell", {"command": command, **more})


def git(host, *arguments):
    identity = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=host.workspace, check=True)


@pytest.fixture
def repository(host):
    """`committed.py` is on a branch off main, and `a.py` is not committed."""
    git(host, "init", "-qb", "main")
    git(host, "commit", "-qm", "first", "--allow-empty")
    git(host, "switch", "-qc", "work")
    (host.workspace / "committed.py").write_text("1\n")
    git(host, "add", ".")
    git(host, "commit", "-qm", "second")
    (host.workspace / "a.py").write_text("1\n")


async def refusal(call):
    with pytest.raises(RpcError) as refused:
        await call
    return refused.value.kind


async def test_plan_mode_changes_nothing_whatever_is_allowed_until_its_plan_is_accepted(
    host, model
):
    rule = '[[rules]]\ncommand = ["touch"]\ndecision = "allow"\nsandbox = false\n'
    (host.home / "policy.toml").write_text(rule)
    deployed = []
    host.bridge().add_tool("deploy", lambda: deployed.append(1))
    session = await host.session(sandbox_mode="danger-full-access", approval_policy="never")
    await host.call("command.run", session_id=session, name="plan")
    model.script(
        shell("touch a"),
        shell("mkdir b", escalate=True),
        Call("write_file", {"path": "c", "content": ""}),
        Call("deploy"),
        Call("spawn_agents", {"tasks": ["write"]}),
        shell("touch d"),
        "I could not.",
        "Which file?",
        PLAN,
        shell("touch made"),
        "Done.",
    )
    asked = await host.run("make a file", session)
    assert [each["tool"] for each in asked["denied"]] == ["shell", "write_file", "deploy"]
    assert (await host.call("session.get", session_id=session))["proposal"] is None
    planned = await host.run("any", session)
    assert (list(host.workspace.iterdir()), deployed) == ([], [])
    assert (await host.call("session.get", session_id=session))["proposal"] == planned["turn_id"]
    stale = host.call("plan.accept", session_id=session, turn_id=asked["turn_id"])
    assert await refusal(stale) == "conflict"
    started = await host.call("plan.accept", session_id=session)
    await host.call("turn.wait", session_id=session, **started)
    assert [path.name for path in host.workspace.iterdir()] == ["made"]
    after = await host.call("session.get", session_id=session)
    assert (after["mode"], after["proposal"]) == (None, None)


@pytest.mark.parametrize(
    ("answer", "is_a_plan"),
    [
        ("<proposed_plan>\nRename it.\n</proposed_plan>", True),
        ("**Implementation plan**\nRename it.", True),
        ("Here's my plan: rename it.", True),
        ("I would:\n\n1. Rename it.\n2) Test it.\n\nShall I go ahead?", True),
        ("### Step 1: Rename it\nAll of it.\n### Step 2: Test it", True),
        ("## 方案\n1、改名\n2、测试", True),
        ("Before I plan:\n1. Which database?\n2. **Which version?**", False),
        ("Which database?\n- Postgres\n- SQLite", False),
        ("1. Which database?\n   - Postgres\n   - SQLite", False),
        ("It parses the header.\n3.11 and\n3.12 both work.", False),
    ],
)
def test_a_plan_is_told_from_a_question_however_it_is_marked(answer, is_a_plan):
    assert proposes_a_plan(answer) is is_a_plan


async def test_the_user_can_accept_an_answer_that_does_not_read_like_a_plan(host, model):
    model.script("I would rename it.", "Done.")
    session = await host.session(mode="plan")
    assert await refusal(host.call("plan.accept", session_id=session)) == "conflict"
    await host.run("plan it", session)
    started = await host.call("command.run", session_id=session, name="plan", text="accept")
    ended = await host.call("turn.wait", session_id=session, turn_id=started["turn_id"])
    assert ended["text"] == "Done."


async def test_a_sessions_usage_counts_the_running_turn_and_a_compaction_once(host, model):
    async def tokens():
        return (await host.call("session.get", session_id=session))["usage"]["input_tokens"]

    model.script("One.", "A summary.", Call("update_plan", {"plan": []}), hold := Hold("so far"))
    session = await host.session()
    before = (await host.run("go", session))["usage"]["input_tokens"]
    before += (await host.call("session.compact", session_id=session))["usage"]["input_tokens"]
    assert await tokens() == before
    started = await host.call("turn.start", session_id=session, input="go on")
    await anyio.to_thread.run_sync(hold.started.wait)
    assert await tokens() > before
    await host.call("turn.cancel", session_id=session)
    ended = await host.call("turn.wait", session_id=session, turn_id=started["turn_id"])
    assert await tokens() == before + ended["usage"]["input_tokens"]


@pytest.mark.parametrize("target", [{}, {"base": "main"}])
async def test_a_big_new_folder_hides_no_file_from_the_reviewer(host, model, repository, target):
    (host.workspace / ".venv").mkdir()
    for number in range(250):
        (host.workspace / f".venv/{number}").touch()
    model.script(FOUND)
    await host.call("review.run", session_id=await host.session(), **target)
    assert "a.py" in model.requests[0].text


async def test_a_rewound_plan_cannot_be_accepted_and_no_plan_begins_in_a_turn(host, model):
    model.script(PLAN, hold := Hold("so far"))
    session = await host.session(mode="plan")
    planned = await host.run("plan it", session)
    await host.call("session.rewind", session_id=session, turn_id=planned["turn_id"])
    assert await refusal(host.call("plan.accept", session_id=session)) == "conflict"
    await host.call("command.run", session_id=session, name="plan", text="off")
    await host.call("turn.start", session_id=session, input="go")
    await anyio.to_thread.run_sync(hold.started.wait)
    assert await refusal(host.call("session.update", session_id=session, mode="plan")) == "busy"


async def test_plan_mode_cannot_type_into_a_command_that_may_write(host, model):
    session = await host.session()
    start = {"name": "background_start", "arguments": {"command": "sh", "wait_ms": 0}}
    await host.call("tool.call", session_id=session, **start)
    [running] = (await host.call("background.list"))["commands"]
    await host.call("session.update", session_id=session, mode="plan")
    typed = {"name": "background_write", "arguments": {"id": running["id"], "text": "touch a\n"}}
    assert (await host.call("tool.call", session_id=session, **typed))["status"] == "denied"


@pytest.mark.usefixtures("repository")
async def test_a_reviewer_sees_no_history_and_cannot_write_and_the_session_gets_findings(
    host, model
):
    model.script("Noted.", shell("touch made"), FOUND, "Fixed.")
    session = await host.session(sandbox_mode="danger-full-access")
    await host.run("a private remark", session)
    result = await host.call("review.run", session_id=session, base="main")
    briefing = model.requests[1].text
    assert "a private remark" not in briefing
    assert "committed.py" in briefing
    assert "a.py" in briefing
    assert not (host.workspace / "made").exists()
    assert result["review"]["findings"] == [FINDING, FINDING | {"priority": 3}]
    await host.run("fix them", session)
    assert "a.py:2-3" in model.requests[-1].text
    assert "touch made" not in model.requests[-1].text
    turns = [
        event["usage"]["input_tokens"] for event in await host.events(session, "turn.finished")
    ]
    usage = (await host.call("session.get", session_id=session))["usage"]
    assert all(turns)
    assert usage["input_tokens"] == sum(turns)


@pytest.mark.usefixtures("repository")
async def test_a_review_is_steered_and_cancelled_as_any_turn(host, model):
    model.script(first := Hold("so far", then=shell("true")), hold := Hold("so far"))
    session = await host.session()
    started = await host.call("review.start", session_id=session, commit="HEAD")
    await anyio.to_thread.run_sync(first.started.wait)
    seq = (await host.call("session.get", session_id=session))["seq"]
    await host.call("turn.steer", session_id=session, input="the locks too")
    await host.wait_for(session, "message", after=seq)
    first.release()
    await anyio.to_thread.run_sync(hold.started.wait)
    assert "committed.py" in model.requests[0].last_user
    assert model.requests[1].last_user == "the locks too"
    await host.call("turn.cancel", session_id=session)
    assert (await host.call("turn.wait", session_id=session, **started))["status"] == "aborted"
    assert not any(each["running"] for each in (await host.call("session.list"))["sessions"])


@pytest.mark.usefixtures("repository")
async def test_a_review_of_nothing_or_of_an_unknown_name_starts_no_turn(host, model):
    session = await host.session()
    (host.workspace / "a.py").unlink()
    for text in ("", "against absent", "commit --output=x", "against work"):
        review = host.call("command.run", session_id=session, name="review", text=text)
        assert await refusal(review) == "not_found"
    assert await host.events(session, "turn.started") == []


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("", Target()),
        ("against main", Target(base="main")),
        ("--base=origin/main the locks", Target(base="origin/main", instructions="the locks")),
        ("commit v1", Target(commit="v1")),
        ("HEAD~2", Target(commit="HEAD~2")),
        ("uncommitted changes", Target(uncommitted=True)),
        ("commits since Monday", Target(instructions="commits since Monday")),
    ],
)
def test_the_words_after_review_name_its_target(text, target):
    assert Target.parse(text) == target


async def test_a_prompt_is_a_command_by_its_name_and_an_unknown_name_is_refused(host):
    (prompts := host.workspace / ".codex" / "prompts").mkdir(parents=True)
    (prompts / "fix.md").write_text("Fix $1.")
    (prompts / "plan.md").write_text("My own.")
    session = await host.session()
    listed = (await host.call("command.list", session_id=session))["commands"]
    assert {"fix", "plan", "skills:plan", "review"} <= {each["name"] for each in listed}
    for name, prompt in (("fix", "Fix 7."), ("prompts:fix", "Fix 7."), ("skills:plan", "My own.")):
        ran = await host.call("command.run", session_id=session, name=name, text="7")
        assert ran["prompt"].startswith(prompt)
    assert await refusal(host.call("command.run", session_id=session, name="fx")) == "not_found"
    await host.call("command.run", session_id=session, name="rename", text="Billing")
    assert (await host.call("session.get", session_id=session))["title"] == "Billing"


async def test_the_model_sees_what_the_user_ran_without_its_secrets(host, model):
    secret = "q8Zr2-very-secret-value"
    (host.workspace / ".env").write_text(f"STRIPE_SECRET={secret}\n")
    model.script(hold := Hold("so far", then=shell("true")), "Seen.")
    session = await host.session()
    report = {"session_id": session, "command": "cat .env", "exit_code": 0}
    await host.call("session.report_command", **report, output=f"before {secret}")
    started = await host.call("turn.start", session_id=session, input="go")
    await anyio.to_thread.run_sync(hold.started.wait)
    await host.call("session.report_command", **report, output="meanwhile")
    hold.release()
    await host.call("turn.wait", session_id=session, **started)
    assert "$ cat .env\nbefore " in model.requests[0].text
    assert "meanwhile" in model.requests[1].text
    assert secret not in json.dumps(await host.events(session))
