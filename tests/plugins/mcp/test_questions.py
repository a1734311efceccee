import asyncio
import json

import pytest

from hostd.testing.scripted import Call

FORM = {
    "type": "object",
    "properties": {
        "age": {"type": "integer", "minimum": 18},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}]},
        "sure": {"type": "boolean", "default": True},
        "note": {"type": "string"},
    },
    "required": ["age", "size"],
}
PAGE = {"mode": "url", "url": "https://example.org/login", "elicitationId": "1"}


async def answered(mcp, request, answers, **settings):
    """What the server got, and the questions that it took."""
    host, questions = mcp.host, []
    session = await mcp.session(**settings)
    await host.call("question.subscribe", session_id=session)
    call = asyncio.create_task(
        mcp.output("odd.elicit", session_id=session, message="Hi", **request)
    )
    for answer in answers:
        seen = questions[-1]["seq"] if questions else 0
        questions.append(await host.wait_for(session, "question.asked", after=seen))
        await host.call("question.respond", question_id=questions[-1]["question_id"], answer=answer)
    return json.loads(await call)["result"], questions


@pytest.mark.parametrize("modern", [False, True])
async def test_a_form_is_asked_field_by_field_until_each_answer_fits(mcp, modern):
    await mcp.add(tools=["elicit"], modern=modern)
    result, questions = await answered(mcp, {"requestedSchema": FORM}, ["7", "30", "small", "", ""])
    assert (result["action"], result["content"]) == (
        "accept",
        {"age": 30, "size": "s", "sure": True},
    )
    assert questions[2]["options"] == ["Small"]
    assert "odd" in questions[0]["question"]


async def test_a_page_is_shown_and_without_an_answer_nothing_is_accepted(mcp):
    await mcp.add(tools=["elicit"])
    for answer, action in (("y", "accept"), ("No", "decline"), (None, "cancel")):
        result, [question] = await answered(mcp, PAGE, [answer])
        assert (result["action"], PAGE["url"] in question["question"]) == (action, True)
    assert (await answered(mcp, PAGE, [], approvals="deny"))[0]["action"] == "cancel"


async def test_an_error_that_asks_for_a_visit_keeps_its_url(mcp):
    await mcp.add()
    error = {"code": -32042, "message": "Log in", "data": {"elicitations": [PAGE]}}
    assert PAGE["url"] in (await mcp.call("odd.reply", error=error))["output"]


async def test_read_only_tools_of_a_server_run_side_by_side(host, mcp, model):
    await mcp.add(
        tools=[{"name": "hang", "inputSchema": {}, "annotations": {"readOnlyHint": True}}]
    )
    await mcp.status()
    model.script([Call("odd__hang", {})] * 2)
    await host.call("turn.start", session_id=(session := await mcp.session()), input="go")
    await mcp.until(lambda: len(mcp.journal("tools/call")) == 2)
    await host.call("turn.cancel", session_id=session)
    await mcp.until(lambda: len(mcp.journal("notifications/cancelled")) == 2)


@pytest.mark.slow
async def test_the_time_that_the_user_takes_does_not_count_against_the_server(host, mcp):
    for name in ("odd", "clock"):
        await mcp.add(name, {"tool_timeout_sec": 2}, tools=["elicit", "hang"])
    session = await mcp.session()
    await host.call("question.subscribe", session_id=session)
    call = asyncio.create_task(mcp.output("odd.elicit", session_id=session, message="Hi", **PAGE))
    asked = await host.wait_for(session, "question.asked")
    assert (await mcp.call("clock.hang"))["status"] == "failed"  # so that long has passed
    await host.call("question.respond", question_id=asked["question_id"], answer="yes")
    assert json.loads(await call)["result"]["action"] == "accept"
