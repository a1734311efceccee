import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call

ASK = Call("ask_user", {"question": "Tabs or spaces?", "options": ["tabs", "spaces"]})


async def test_the_first_answer_reaches_the_model(host, model):
    model.script(ASK, "Done.")
    session = await host.session()
    await host.call("turn.start", session_id=session, input="go")
    asked = await host.wait_for(session, "question.asked")
    [waiting] = (await host.call("question.subscribe", session_id=session))["questions"]
    assert (waiting["question_id"], waiting["options"]) == (
        asked["question_id"],
        ["tabs", "spaces"],
    )
    assert (await host.call("question.list"))["questions"] == [waiting | {"lineage": [session]}]
    await host.call("question.respond", question_id=asked["question_id"], answer="neither")
    assert await host.call("question.list") == {"questions": []}
    with pytest.raises(RpcError) as late:
        await host.call("question.respond", question_id=asked["question_id"], answer="tabs")
    await host.wait_for(session, "turn.finished")
    assert late.value.kind == "not_found"
    assert model.requests[1].tool_results[0].endswith("neither")


@pytest.mark.parametrize(
    "settings", [{"approvals": "deny"}, {"origin": "job"}, {"approval_policy": "never"}]
)
async def test_nothing_waits_where_nobody_is_there(host, model, settings):
    model.script(ASK, "Done.")
    assert (await host.run("go", session := await host.session(**settings)))["text"] == "Done."
    assert await host.events(session, "question.asked") == []
