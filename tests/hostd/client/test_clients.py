import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import anyio
import pytest

from hostd import Client, RpcError, SyncClient
from hostd.client import Disconnected, UsageError, types
from hostd.testing.scripted import Call, Hold, Say

RPC_DOCS = Path(__file__).parents[3] / "docs" / "rpc.md"


def assert_is(value, declared):
    assert declared.__required_keys__ <= value.keys(), declared.__name__


def test_results_and_events_have_the_fields_that_their_types_promise(running_home, model, tmp_path):
    plan = Call("update_plan", {"plan": [{"step": "look", "status": "in_progress"}]})
    model.script(
        [Say("First.", reasoning="Hm."), plan, Call("shell", {"command": "echo hi"})], "ok"
    )
    declared = {get_args(get_type_hints(t)["type"])[0]: t for t in get_args(types.Event)}
    seen = set()
    with SyncClient(running_home) as client:
        session_id = client.create_session(tmp_path, approval_policy="untrusted")["session_id"]
        client.subscribe(session_id, after=0)
        client.subscribe_approvals()
        assert_is(client.start_turn(session_id, "go"), types.TurnRef)
        for event in client.events(session_id):
            assert_is(event, declared[event["type"]])
            seen.add(event["type"])
            if event["type"] == "approval.requested":
                assert next(client.notifications())["method"] == "approval.event"
                assert_is(client.list_approvals()["approvals"][0], types.Approval)
                client.respond(event["approval_id"], "allow")
            if event["type"] == "turn.finished":
                break
        assert_is(client.info(), types.HostInfo)
        assert_is(client.resources()["items"][0], types.Resource)
        assert_is(client.list_plugins()["plugins"][0], types.Plugin)
        assert_is(client.describe_model(session_id), types.Model)
        assert_is(client.get_session(session_id), types.Session)
        assert_is(client.list_sessions(cwd=tmp_path)["sessions"][0], types.SessionSummary)
        assert_is(client.list_tools(session_id)["tools"][0], types.Tool)
        assert_is(client.call_tool(session_id, "update_plan", plan.arguments), types.ToolResult)
    assert {"plan.updated", "approval.resolved", "tool.finished", "session.created"} <= seen


def test_every_typed_method_is_one_that_the_host_has(running_home):
    source = Path(types.__file__).with_name("_methods.py").read_text()
    with SyncClient(running_home) as client:
        live = {method["name"] for method in client.call("rpc.discover")["methods"]}
    assert {"turn.run"} < set(re.findall(r'Request\(\s*"([\w.]+)"', source)) <= live


def test_an_error_carries_its_code_and_kind(running_home):
    with SyncClient(running_home) as client:
        with pytest.raises(RpcError) as missing:
            client.get_session("nope")
        with pytest.raises(RpcError) as unknown:
            client.call("no.such.method")
    assert missing.value.kind == "not_found"
    assert unknown.value.code == -32601


def test_a_call_that_timed_out_does_not_confuse_the_next(running_home, model, tmp_path):
    model.script(hold := Hold(then="late"), "second")
    with SyncClient(running_home) as client:
        session_id = client.create_session(tmp_path)["session_id"]
        client.subscribe(session_id)
        with pytest.raises(TimeoutError):
            client.call("turn.run", {"session_id": session_id, "input": "go"}, timeout=0)
        hold.release()
        next(event for event in client.events(session_id) if event["type"] == "turn.finished")
        assert client.run_turn(session_id, "again")["text"] == "second"


async def test_tasks_share_a_client_without_waiting_for_each_other(running_home, model, tmp_path):
    model.script(hold := Hold(then="slow"))
    model.default = lambda request: request.last_user[:2]
    answers = []

    async def ask(text):
        session = await client.create_session(tmp_path)
        answers.append((await client.run_turn(session["session_id"], text))["text"])

    async with Client(running_home) as client, anyio.create_task_group() as slow:
        slow.start_soon(ask, "first")
        await anyio.to_thread.run_sync(hold.started.wait)
        async with anyio.create_task_group() as quick:
            for number in range(10, 20):
                quick.start_soon(ask, str(number) + " " * 300_000 + ".")
        hold.release()
    assert sorted(answers[:-1]) == [str(number) for number in range(10, 20)]
    assert answers[-1] == "slow"


async def test_cancelling_the_task_that_reads_strands_no_other(running_home, model, tmp_path):
    model.script(hold := Hold(then="done"))

    async def read_until_cancelled():
        with reader:
            await anext(client.notifications())

    async with Client(running_home) as client, anyio.create_task_group() as tasks:
        session_id = (await client.create_session(tmp_path))["session_id"]
        reader = anyio.CancelScope()
        tasks.start_soon(read_until_cancelled)
        await anyio.wait_all_tasks_blocked()
        tasks.start_soon(client.run_turn, session_id, "go")
        await anyio.to_thread.run_sync(hold.started.wait)
        reader.cancel()
        await anyio.wait_all_tasks_blocked()
        hold.release()
    assert reader.cancelled_caught


async def test_closing_wakes_every_waiting_task(running_home, tmp_path):
    woken = []

    async def listen():
        with pytest.raises(Disconnected):
            await anext(client.events(session_id))
        woken.append(True)

    async with Client(running_home) as client, anyio.create_task_group() as tasks:
        await client.subscribe(session_id := (await client.create_session(tmp_path))["session_id"])
        for _ in range(3):
            tasks.start_soon(listen)
        await anyio.wait_all_tasks_blocked()
        await client.aclose()
    assert len(woken) == 3


@pytest.mark.parametrize(
    ("language", "program"),
    [("sh", ["sh", "-e"]), ("js", ["node", "--input-type=module"]), ("python", [sys.executable])],
)
def test_the_examples_in_the_docs_run(language, program, running_home, model, tmp_path):
    if not shutil.which(needed := "socat" if language == "sh" else program[0]):
        pytest.skip(f"{needed} is not installed")
    model.default = lambda request: (
        "It holds a.txt." if request.tool_results else Call("shell", {"command": "ls"})
    )
    examples = re.findall(rf"```{language}\n(.*?)```", RPC_DOCS.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        env = {**os.environ, "HOSTD_HOME": str(running_home)}
        done = subprocess.run(
            program, input=example, env=env, cwd=tmp_path, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        assert "It holds a.txt." in done.stdout


def test_events_without_a_subscription_are_an_error(running_home, tmp_path):
    with SyncClient(running_home) as client:
        session_id = client.create_session(tmp_path)["session_id"]
        with pytest.raises(UsageError, match="subscribe"):
            next(client.events(session_id))


async def test_events_need_a_subscription_which_may_be_under_way(running_home, tmp_path):
    async with Client(running_home) as client:
        session_id = (await client.create_session(tmp_path))["session_id"]
        with anyio.fail_after(30):
            with pytest.raises(UsageError, match="subscribe"):
                await anext(client.events(session_id))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anext, client.events(session_id))
                await client.subscribe(session_id, after=0)
            await client.unsubscribe(session_id)
            with pytest.raises(UsageError, match="subscribe"):
                _ = [event async for event in client.events(session_id)]
