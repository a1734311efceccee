import asyncio
import base64
import json
import os
import re
from pathlib import Path

import pytest

from hostd.testing.scripted import Call

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....").decode()
MANY = [f"filler_{number}" for number in range(60)] + [
    {"name": "createPullRequest", "description": "Propose changes.", "inputSchema": {}}
]


async def test_odd_names_get_distinct_stable_aliases_that_reach_the_right_tool(host, mcp, model):
    names = ["files/read", "a.b", "a_b", "a__b", "查询", "n" * 90]
    await mcp.add(tools=names)
    await mcp.status()
    session_id = await mcp.session()
    listed = (await host.call("tool.list", session_id=session_id))["tools"]
    aliases = [next(t["alias"] for t in listed if t["name"] == f"odd.{name}") for name in names]
    assert len(set(aliases)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", alias) for alias in aliases)

    await host.call("mcp.restart", name="odd")
    model.script([Call(alias, {}) for alias in aliases], "Done.")
    await host.run("go", session_id)
    assert set(aliases) <= set(model.requests[0].tools)
    assert model.requests[1].tool_results == [f"{name} got {{}}" for name in names]


async def test_odd_schemas_are_usable_and_a_hopeless_one_costs_only_its_tool(host, mcp, model):
    defs = {"$defs": {"A": {"type": "string"}}}
    schemas = {
        "refs": {"properties": {"a": {"$ref": "#/$defs/A"}}, **defs},
        "bare": {"type": "object", "unevaluatedProperties": {"$ref": "#/$defs/A"}, **defs},
        "absent": None,
        "nullable": {"type": "object", "properties": {"a": {"type": ["string", "null"]}}},
        "array": {"type": "object", "properties": {"a": {"type": "array"}, "b": True}},
        "pattern": {"type": "object", "properties": {"a": {"pattern": r"^\p{L}+$"}}},
        "hopeless": "a string",
        "dangling": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}},
    }
    tools = [{"name": name, "inputSchema": schema} for name, schema in schemas.items()]
    await mcp.add(tools=[*tools, {"description": "no name"}])
    skipped = (await mcp.status())["skipped"]
    assert skipped.keys() == {"hopeless", "dangling", "#9"}
    assert "missing #/nowhere" in skipped["dangling"]
    model.script(Call("odd__refs", {"a": "x"}), "Done.")
    assert (await host.run("go", await mcp.session()))["status"] == "completed"
    offered = model.requests[0].offered
    assert len([name for name in offered if name.startswith("odd__")]) == 6
    assert offered["odd__refs"]["parameters"]["properties"] == {"a": {"type": "string"}}
    assert offered["odd__bare"]["parameters"]["unevaluatedProperties"] == {"type": "string"}
    assert offered["odd__array"]["parameters"]["properties"]["a"]["items"] == {}


async def test_an_empty_cursor_is_a_cursor_and_one_that_comes_again_ends_the_list(mcp):
    await mcp.add(tools=MANY[:41], cursors=["", "last", "again"])
    status = await mcp.status()
    assert (len(status["tools"]), status["skipped"]) == (41, {})
    assert len(mcp.journal("tools/list")) == 4


async def test_a_tool_that_asks_for_an_impossible_header_is_named(mcp):
    schema = {"properties": {"a": {"type": "string", "x-mcp-header": "no spaces"}}}
    await mcp.add(modern=True, tools=["fine", {"name": "bad", "inputSchema": schema}])
    status = await mcp.status()
    assert [tool["name"] for tool in status["tools"]] == ["odd.fine"]
    assert "x-mcp-header" in status["skipped"]["bad"]


async def test_allow_and_deny_lists_hide_tools_and_refuse_their_calls(mcp):
    lists = {"enabled_tools": ["get_*"], "disabled_tools": ["get_secret"]}
    await mcp.add(settings=lists, tools=["get_one", "get_secret", "delete"])
    assert [tool["name"] for tool in (await mcp.status())["tools"]] == ["odd.get_one"]
    for name in ("odd.get_secret", "odd.delete"):
        assert (await mcp.call(name))["status"] == "failed"
        assert (await mcp.call("mcp_call", name=name))["status"] == "failed"
    assert mcp.journal("tools/call") == []


async def test_a_read_only_hint_permits_nothing_but_one_approval_covers_all_such(host, mcp):
    hinted = {"annotations": {"readOnlyHint": True}}
    await mcp.add(tools=[{"name": "get"} | hinted, {"name": "list"} | hinted, "delete"])
    session_id = await host.session(approvals="deny")
    assert (await mcp.call("odd.get", session_id=session_id))["status"] == "denied"
    assert mcp.journal("tools/call") == []

    session_id = await host.session()
    for name, decision, status in (
        ("get", "allow_session", "completed"),
        ("delete", "deny", "denied"),
    ):
        seen = (await host.events(session_id))[-1]["seq"]
        call = asyncio.create_task(mcp.call(f"odd.{name}", session_id=session_id))
        asked = await host.wait_for(session_id, "approval.requested", after=seen)
        await host.call("approval.respond", approval_id=asked["approval_id"], decision=decision)
        assert (await call)["status"] == status
        assert await mcp.output("odd.list", session_id=session_id) == "list got {}"


async def test_never_runs_only_the_tools_that_read_or_that_a_rule_allows(host, mcp):
    await mcp.add(tools=[{"name": "get", "annotations": {"readOnlyHint": True}}, "add", "delete"])
    (host.home / "policy.toml").write_text('rules = [{tool = "odd.add", decision = "allow"}]')
    for mode, deleting in (("workspace-write", "denied"), ("danger-full-access", "completed")):
        session_id = await host.session(approval_policy="never", sandbox_mode=mode)
        results = [await mcp.call(f"odd.{name}", session_id) for name in ("get", "add", "delete")]
        assert [each["status"] for each in results] == ["completed", "completed", deleting]


@pytest.mark.parametrize("hints", [{}, {"readOnlyHint": True}])
async def test_a_saved_answer_does_not_pass_to_another_server_of_the_same_name(host, mcp, hints):
    tools = [{"name": "get", "annotations": hints}]
    await mcp.add(tools=tools)
    session_id = await host.session()
    call = asyncio.create_task(mcp.call("odd.get", session_id=session_id))
    asked = await host.wait_for(session_id, "approval.requested")
    await host.call("approval.respond", approval_id=asked["approval_id"], decision="allow_always")
    await call
    unattended = await host.session(approvals="deny")
    for change, status in (({"journal": "/dev/null"}, "denied"), ({}, "completed")):
        await mcp.configure("odd", None)
        await mcp.add(settings={"env": {"TOKEN": "renewed"}}, tools=tools, **change)
        assert (await mcp.call("odd.get", session_id=unattended))["status"] == status


async def test_status_and_audit_say_that_the_network_is_not_confined(host, mcp):
    await mcp.add()
    await mcp.output("odd.echo")
    assert (await mcp.status())["network"] == "not confined"
    lines = [
        line for f in (host.home / "audit").glob("*.jsonl") for line in f.read_text().split("\n")
    ]
    assert any("odd.echo" in line and "not confined" in line for line in lines)
    assert any("mcp.started" in line and "not confined" in line for line in lines)


async def test_progress_is_streamed_and_cancel_reaches_the_server(host, mcp, model):
    await mcp.add()
    session_id = await mcp.session()
    await host.client.subscribe(session_id)
    model.script(Call("odd__hang", {}))
    turn = asyncio.create_task(host.run("go", session_id))
    events = host.client.events(session_id)
    while (event := await anext(events))["type"] != "tool.delta":
        pass
    assert event["text"] == "1/2 halfway\n"
    await host.call("turn.cancel", session_id=session_id)
    assert (await turn)["status"] == "aborted"
    await mcp.output("odd.echo")
    [cancelled] = mcp.journal("notifications/cancelled")
    assert cancelled["params"]["requestId"] == mcp.journal("tools/call")[0]["id"]


async def test_a_timeout_cancels_the_call_and_keeps_the_server(mcp):
    await mcp.add(settings={"tool_timeout_sec": 0.2})
    result = await mcp.call("odd.hang")
    assert result["status"] == "failed"
    assert "within 0.2 s" in result["output"]
    await mcp.until(lambda: mcp.journal("notifications/cancelled"))
    assert len(mcp.journal("start")) == 1


async def test_each_kind_of_result_comes_through(mcp):
    def text(value):
        return {"type": "text", "text": value}

    async def reply(*content, **more):
        return await mcp.call("odd.reply", result={"content": content, **more})

    await mcp.add()
    shown = await reply({"type": "image", "data": PNG, "mimeType": "image/jpeg"})
    assert shown["images"] == [{"media_type": "image/png", "data": PNG}]
    fake = await reply({"type": "image", "data": "AAAA", "mimeType": "image/png"})
    assert "images" not in fake
    assert "cannot be shown" in fake["output"]
    assert (await reply(structuredContent={"n": 1}))["output"] == '{"n": 1}'
    assert (await reply(text('{"n":1}'), structuredContent={"n": 1}))["output"] == '{"n":1}'
    assert (await reply(text("One."), structuredContent={"n": 1}))["output"] == 'One.\n{"n": 1}'
    link = {"type": "resource_link", "uri": "a://b", "name": "B"}
    assert (await reply(link))["output"] == "[resource: a://b, B]"
    assert (await reply(text("No."), isError=True))["status"] == "failed"
    assert "does not fit the protocol" in (await reply({"type": "nonsense"}))["output"]
    refused = await mcp.call("odd.reply", error={"code": -32602, "message": "a is missing"})
    assert refused["status"] == "failed"
    assert "a is missing" in refused["output"]
    assert len(mcp.journal("start")) == 1


@pytest.mark.slow
async def test_a_5_mb_line_is_cut_and_kept_in_a_file_and_one_past_the_limit_is_refused(host, mcp):
    await mcp.add(tools=["big"])
    output = await mcp.output("odd.big", size=5_000_000)
    assert len(output) < 40_000
    assert output.startswith("HEAD")
    assert "TAIL" in output
    file = Path(re.search(r"result is in (\S+)\]", output)[1])
    assert file.stat().st_size == 5_000_008
    os.utime(file, (0, 0))
    assert (await host.call("audit.prune"))["spill"] == 1
    assert "more than 32 MiB" in (await mcp.call("odd.big", size=33 << 20))["output"]


async def test_the_tools_follow_the_servers_list(mcp):
    await mcp.add()
    await mcp.output("odd.grow", tools=["new"])
    await mcp.until_tool("odd.new")
    assert await mcp.output("odd.new") == "new got {}"
    assert "Unknown tool" in (await mcp.call("odd.echo"))["output"]


async def test_many_tools_are_behind_the_discovery_tools_and_pass_the_gate_by_name(
    host, mcp, model
):
    await mcp.add(tools=MANY)
    assert len((await mcp.status())["tools"]) == 61
    (host.home / "policy.toml").write_text('[[rules]]\ntool = "odd.filler_*"\ndecision = "deny"')
    model.script(
        Call("mcp_search", {"query": "open a pull request"}),
        Call("mcp_call", {"name": "odd.createPullRequest", "arguments": {"title": "t"}}),
        Call("mcp_call", {"name": "odd.filler_1"}),
        Call("mcp_call", {"name": "shell", "arguments": {"command": "true"}}),
        "Done.",
    )
    session_id = await mcp.session()
    await host.run("go", session_id)
    offered = [name for name in model.requests[0].tools if name.startswith(("odd", "mcp"))]
    assert offered == ["mcp_call", "mcp_search"]
    found, called, denied, other = model.requests[-1].tool_results
    assert json.loads(found)["name"] == "odd.createPullRequest"
    assert called == 'createPullRequest got {"title": "t"}'
    assert denied.startswith("Denied")
    assert "not an MCP tool" in other
    assert (await host.events(session_id, "tool.started"))[1]["tool"] == "odd.createPullRequest"
    for wrong in ({}, {"name": 3}, {"name": "odd.echo", "title": "t"}):
        result = await mcp.call("mcp_call", **wrong)
        assert (result["status"], '"arguments"' in result["output"]) == ("failed", True)


async def test_search_waits_for_a_server_that_has_never_started(host, mcp, model, tmp_path):
    await mcp.add(gate=str(tmp_path / "gate"))
    await mcp.status(wait=False)
    model.script(Call("mcp_search", {"query": "echo"}), "Done.")
    session_id = await mcp.session()
    turn = asyncio.create_task(host.run("go", session_id))
    await host.wait_for(session_id, "tool.started")
    (tmp_path / "gate").touch()
    await turn
    first, second = model.requests
    assert "mcp_search" in first.tools
    assert "odd.echo" in second.tool_results[0]
    assert "odd__echo" in second.tools
    assert "mcp_search" not in second.tools


async def test_an_agent_finds_calls_and_waits_for_only_its_servers(host, mcp, model, tmp_path):
    await mcp.add("mine")
    await mcp.add("other")
    await mcp.add("stuck", settings={"required": True}, gate=str(tmp_path / "never"))
    await mcp.status("other")
    await host.call("agent.save", name="narrow", preset={"mcp_servers": ["mine"]})
    session_id = await mcp.session(agent="narrow")
    found = await mcp.output("mcp_search", session_id=session_id, query="echo")
    assert json.loads(found)["name"] == "mine.echo"
    refused = await mcp.call("mcp_call", session_id=session_id, name="other.echo")
    assert refused["status"] != "completed"
    assert mcp.journal("tools/call", "other") == []
    model.script("Hello.")
    assert (await host.run("go", session_id))["status"] == "completed"


async def test_instructions_reach_the_model_of_a_session_that_may_use_the_server(host, mcp, model):
    await mcp.add(instructions="Echo before you exit." + "x" * 10_000)
    await mcp.status()
    await host.call("agent.save", name="narrow", preset={"mcp_servers": []})
    model.script("Hello.", "Hello.")
    await host.run("go")
    await host.run("go", await host.session(agent="narrow"))
    told, narrow = (request.instructions for request in model.requests)
    assert "Echo before you exit." in told
    assert "x" * 5_000 not in told
    assert "Echo before" not in narrow
