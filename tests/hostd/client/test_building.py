"""What a program builds on: its own tools, typed answers, retries and a session's settings."""

import json
from functools import partial

import anyio
import pytest
from pydantic import BaseModel

from hostd.client import Client, RpcError, SyncClient, UsageError, connect
from hostd.rpc.methods import turns
from hostd.testing import Call, Fail, Hold, ScratchHost, ScriptedModel

pytestmark = pytest.mark.usefixtures("few_plugins")

LOOKUP = {
    "name": "lookup",
    "description": "Look it up.",
    "input_schema": {"type": "object", "properties": {"key": {"type": "string"}}},
}


class Count(BaseModel):
    n: int


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


async def refusal(call):
    with pytest.raises(RpcError) as refused:
        await call
    return refused.value.kind


async def started(hold):
    await anyio.to_thread.run_sync(hold.started.wait, 30)


def cut_connections(host):
    for scope in list(host._host.connections.stack):
        if scope.name.startswith("connection:") and scope is not host.own_connection:
            scope.release()


@pytest.fixture
async def client(host):
    await host.call("host.info")
    *_, host.own_connection = host._host.connections.stack
    async with Client(host.home, start=False) as client:
        yield client


# Tools


async def test_a_deleted_session_takes_its_tools_along(host):
    await host.call("session.create", session_id="mine", cwd=str(host.workspace))
    await host.call("tool.attach", session_id="mine", tools=[LOOKUP])
    await host.call("session.delete", session_id="mine")
    await host.call("session.create", session_id="mine", cwd=str(host.workspace))
    assert "lookup" not in str(await host.call("tool.list", session_id="mine"))
    assert "lookup" not in str(await host.call("host.resources"))


async def test_typed_functions_are_tools_that_pass_the_gate_and_the_audit(host, client, model):
    async def double(count: Count) -> Count:
        """Double a count."""
        return Count(n=count.n * 2)

    def broken() -> str:
        raise KeyError("gone")

    def forbidden() -> None:
        raise AssertionError

    (host.home / "policy.toml").write_text('rules = [{tool = "forbidden", decision = "deny"}]')
    session = await host.session()
    await client.attach_tools(session, [double, broken, forbidden])
    calls = Call("double", {"count": {"n": 2}}), Call("double", {"count": 2}), Call("broken", {})
    model.script(*calls, Call("forbidden", {}), "Done.")
    await client.run_turn(session, "Go.")
    ends = await host.events(session, "tool.finished")
    assert [end["status"] for end in ends] == ["completed", "failed", "failed", "denied"]
    assert (ends[0]["output"], ends[2]["output"]) == ('{"n": 4}', "KeyError: 'gone'")
    audited = (await host.call("audit.query", kind="action"))["records"]
    assert [record["tool"] for record in audited] == ["double", "broken", "forbidden"]


async def test_tools_belong_to_one_session_and_one_connection(host, client):
    first, second, third = [await host.session() for _ in range(3)]
    await client.tool_attach(session_id=first, tools=[LOOKUP])
    await host.call("tool.attach", session_id=second, tools=[LOOKUP])
    assert "lookup" not in str(await host.call("tool.list", session_id=third))
    for name in ("lookup", "shell"):
        attaching = host.call("tool.attach", session_id=first, tools=[LOOKUP | {"name": name}])
        assert await refusal(attaching) == "conflict"
    bad = LOOKUP | {"input_schema": {"type": "thing"}}
    assert await refusal(client.tool_attach(session_id=third, tools=[bad])) == "invalid_params"


@pytest.mark.parametrize("method", ["turn.run", "turn.start"])
async def test_a_call_in_flight_is_unknown_when_its_client_leaves(host, client, model, method):
    session = await host.session()
    await client.tool_attach(session_id=session, tools=[LOOKUP])
    model.script(Call("lookup", {"key": "a"}), "Done.")
    await client._request(method, {"session_id": session, "input": "Go."})
    request = (await anext(client.notifications()))["params"]
    stranger = host.call("tool.respond", request_id=request["request_id"], output="forged")
    assert await refusal(stranger) == "not_found"
    await client.aclose()
    assert (await host.wait_for(session, "tool.finished"))["status"] == "unknown"
    await host.wait_for(session, "turn.finished")
    assert "lookup" not in str(await host.call("tool.list", session_id=session))


async def test_the_blocking_client_runs_tools_and_returns_an_instance(host, model):
    def size(word: str) -> int:
        return len(word)

    def program():
        with SyncClient(host.home, start=False) as client:
            session = client.create_session(host.workspace)["session_id"]
            client.attach_tools(session, [size])
            return client.run_turn(session, "Go.", output_schema=Count)

    model.script(Call("size", {"word": "four"}), '{"n": 4}')
    assert (await anyio.to_thread.run_sync(program))["output"] == Count(n=4)
    assert model.requests[-1].tool_results == ["4"]


async def test_what_cannot_be_described_is_refused_before_it_is_sent(client):
    class Opaque:
        pass

    def takes_an_object(thing: Opaque) -> None: ...

    for tool in (takes_an_object, partial(int, "1"), lambda: 1):
        with pytest.raises(UsageError):
            await client.attach_tools("any", [tool])
    with pytest.raises(UsageError):
        await client.run_turn("any", "Go.", output_schema=Opaque)


# Typed answers


@pytest.mark.parametrize(
    ("wire_api", "path"),
    [
        ("responses", "text.format"),
        ("chat", "response_format.json_schema"),
        ("anthropic", "output_config.format"),
    ],
)
async def test_the_schema_goes_to_a_provider_until_it_is_refused(tmp_path, model, wire_api, path):
    schema = Count.model_json_schema() | {"additionalProperties": False}
    model.script(Fail(400, "json_schema is not supported"), '```json\n{"n": 1}\n```')
    async with ScratchHost(tmp_path, model, wire_api=wire_api) as host:
        assert (await host.run("Go.", output_schema=schema))["output"] == {"n": 1}
    outer, inner = path.split(".")
    first, second = (request.body for request in model.requests)
    assert first[outer][inner]["schema"] == schema
    assert outer not in second


async def test_an_answer_that_does_not_fit_goes_back_twice(host, model):
    model.script("Four.", '{"n": "four"}', '{"n": 4}', "No.", "No.", '{"m": 1}', "Unused.")
    schema = Count.model_json_schema()
    assert (await host.run("Go.", output_schema=schema))["output"] == {"n": 4}
    assert "$.n" in model.requests[-1].text
    failed = await host.run("Go.", output_schema=schema)
    assert (failed["error_kind"], failed["output"]) == ("invalid_output", None)
    assert len(model.requests) == 6


async def test_a_schema_never_makes_the_host_fetch_a_url(host, model):
    model.script("1")
    result = await host.run("Go.", output_schema={"$ref": f"{model.url}/schema"})
    assert (result["error_kind"], len(model.requests)) == ("invalid_params", 1)


# Retries


async def test_a_repeated_turn_runs_once_and_answers_alike_after_a_restart(tmp_path, model):
    model.script(hold := Hold(then="Once."))
    scratch = ScratchHost(tmp_path, model)
    async with scratch as host:
        turn = {"session_id": await host.session(), "turn_id": "mine"}
        for _ in range(2):
            assert await host.call("turn.start", **turn, input="Go.") == {"turn_id": "mine"}
        hold.release()
        result = await host.call("turn.wait", **turn)
        assert await refusal(host.call("turn.wait", **turn | {"turn_id": "no"})) == "not_found"
    async with scratch as host:
        assert await host.call("turn.run", **turn, input="Other.") == result
        assert await host.call("turn.wait", **turn) == result
    assert (result["text"], len(model.requests)) == ("Once.", 1)


async def test_a_repeated_turn_runs_nothing_in_a_fork_or_after_a_rewind(host, model):
    model.script("Once.")
    session = await host.session()
    turn = {"turn_id": "mine", "input": "Go."}
    result = await host.call("turn.run", session_id=session, **turn)
    fork = (await host.call("session.fork", session_id=session))["session_id"]
    await host.call("session.rewind", session_id=session, turn_id="mine")
    assert await host.call("turn.run", session_id=session, **turn) == result
    assert (await host.call("turn.run", session_id=fork, **turn))["text"] == "Once."
    assert len(model.requests) == 1


async def test_connect_gives_a_client_that_reconnects(host):
    await host.call("host.info")
    *_, host.own_connection = host._host.connections.stack
    with await anyio.to_thread.run_sync(connect, host.home) as client:
        cut_connections(host)
        assert await anyio.to_thread.run_sync(client.call, "session.list") is not None


async def test_a_client_goes_on_after_a_lost_connection(host, client, model):
    def ping() -> str:
        return "pong"

    async def cut_in_the_middle():
        await started(hold)
        cut_connections(host)
        while "ping" in str(await host.call("tool.list", session_id=session)):
            pass
        while "ping" not in str(await host.call("tool.list", session_id=session)):
            pass
        hold.release()

    session = await host.session()
    await client.subscribe(session, after=0)
    await client.attach_tools(session, [ping])
    model.script(hold := Hold(then=Call("ping", {})), "Done.")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cut_in_the_middle)
        assert (await client.run_turn(session, "Go."))["text"] == "Done."
    assert model.requests[-1].tool_results == ["pong"]
    logged, seen = await host.events(session), []
    while len(seen) < len(logged):
        event = await anext(client.events(session))
        seen += [event["seq"]] if "seq" in event else []
    assert seen == [event["seq"] for event in logged]


async def test_an_approval_that_was_asked_meanwhile_still_arrives(host, client, model):
    await client.subscribe_approvals()
    cut_connections(host)
    session = await host.session(approval_policy="untrusted")
    model.script(Call("shell", {"command": "touch made"}))
    await host.call("turn.start", session_id=session, input="Go.")
    asked = await host.wait_for(session, "approval.requested")
    assert (await anext(client.notifications()))["params"]["approval_id"] == asked["approval_id"]


@pytest.mark.parametrize(("leave", "grace"), [("close", 600), ("vanish", 0.05)])
async def test_a_named_run_ends_with_its_caller(host, client, model, monkeypatch, leave, grace):
    monkeypatch.setattr(turns, "RECONNECT_GRACE", grace)
    session = await host.session()
    model.script(hold := Hold(then="Late."))
    await client._request("turn.run", {"session_id": session, "input": "Go.", "turn_id": "t"})
    await started(hold)
    await client.aclose() if leave == "close" else cut_connections(host)
    assert (await host.wait_for(session, "turn.finished"))["status"] == "aborted"


# Settings


async def test_a_session_has_its_own_settings_over_its_agents(host, model):
    preset = {"title": "Review", "config": {"model_reasoning_effort": "low", "model": "other"}}
    await host.call("agent.save", name="careful", preset=preset)
    config = {"model_reasoning_effort": "high"}
    session = await host.session(agent="careful", instructions="Rhyme. " * 5_000, config=config)
    model.script("One.", "Two.", "Three.")
    await host.run("Go.", session)
    assert (await host.call("session.get", session_id=session))["title"] == "Review"
    await host.call("session.update", session_id=session, title="New", config=dict.fromkeys(config))
    await host.call("session.close", session_id=session)
    (listed,) = (await host.call("session.list"))["sessions"]
    assert (listed["title"], listed["cwd"]) == ("New", str(host.workspace))
    await host.run("Go.", session)
    await host.run("Go.")
    bodies = [request.body for request in model.requests]
    assert [body["reasoning"].get("effort") for body in bodies] == ["high", "low", None]
    assert [body["model"] for body in bodies] == ["other", "other", "scripted"]
    assert ["Rhyme." in json.dumps(body) for body in bodies] == [True, True, False]


async def test_only_the_root_sessions_config_widens_the_sandbox(host, tmp_path):
    (extra := tmp_path / "extra").mkdir()
    config = {"sandbox_workspace_write.writable_roots": [str(extra)]}
    child = await host.session(parent=await host.session(), config=config)
    for name, session in {"child": child, "root": await host.session(config=config)}.items():
        await host.client.call_tool(session, "shell", {"command": f"touch {extra}/{name}"})
    assert [file.name for file in extra.iterdir()] == ["root"]


async def test_config_that_is_wrong_or_forbidden_is_refused(system_policy, host):
    system_policy.write_text('[allowed]\nsandbox_modes = ["read-only", "workspace-write"]')
    assert await refusal(host.session(config={"sandbox_mode": "danger-full-access"})) == "forbidden"
    for key, value in {
        "model_reasoning_efort": "high",
        "model_context_window": "wide",
        "plugins.sandbox.enabled": False,
        "model_providers.scripted.experimental_bearer_token": "secret",
        "not a key": 1,
    }.items():
        assert await refusal(host.session(config={key: value})) == "invalid_params", key
    assert (await host.call("session.list"))["sessions"] == []
