"""Replies that OpenAI's specification and SDK define, and that need more than plain parsing."""

import json

import pytest

from hostd.testing import ScratchHost
from hostd.testing.scripted import Fail, Raw, Say
from runtime_bridge import Message, ModelError, Text


def stream(*events):
    return Raw("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


def failed(**error):
    return stream({"type": "response.failed", "response": {"error": error}})


@pytest.mark.parametrize(
    "reply",
    [
        Fail(429, "No more.", code="credit_balance_exhausted"),
        Fail(429, "No more.", code="organization_usage_limit_exceeded"),
        stream({"type": "error", "code": "project_spend_limit_exceeded", "message": "No more."}),
    ],
)
async def test_a_spent_budget_is_no_reason_to_wait(ask, server, reply):
    server.script(reply)
    with pytest.raises(ModelError) as caught:
        await ask("responses")
    assert caught.value.kind == "quota"


STOP = {
    "code": "misalignment_policy_violation",
    "message": "Blocked after a review of the model's reasoning.",
    "misalignment": {"detailed_explanation": "It deleted the backups."},
}


@pytest.mark.parametrize(
    "reply", [Raw(json.dumps({"error": STOP}).encode(), status=403), failed(**STOP)]
)
async def test_a_conversation_that_was_stopped_for_review_is_not_sent_again(ask, server, reply):
    server.script(Say("Done.", reasoning="Hm."), reply, "went on")
    history = (await ask("responses")).message, Message("user", (Text("more"),))
    with pytest.raises(ModelError, match=r"deleted the backups.*what the agent did") as caught:
        await ask("responses", *history)
    assert (caught.value.kind, len(server.requests)) == ("bad_request", 2)


COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}}


def messages(*items):
    done = ({"type": "response.output_item.done", "item": item} for item in items)
    return stream(*done, {"type": "response.completed", "response": {}})


def said(text, phase):
    return {"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]}


async def test_commentary_is_no_part_of_a_typed_answer_and_still_goes_back(tmp_path, server):
    server.default = messages(said('{"n": 0}', "commentary"), said('{"n": 4}', "final_answer"))
    async with ScratchHost(tmp_path, server, wire_api="responses") as host:
        session = await host.session()
        assert (await host.run("Count.", session, output_schema=COUNT))["output"] == {"n": 4}
        assert (await host.run("Again.", session))["text"] == '{"n": 0}\n{"n": 4}'
    assert [item for item in server.requests[1].body["input"] if "phase" in item] == [
        {"type": "message", "role": "assistant", "content": '{"n": 0}', "phase": "commentary"},
        {"type": "message", "role": "assistant", "content": '{"n": 4}', "phase": "final_answer"},
    ]


REFUSALS = {
    "responses": messages({"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}),
    "chat": stream({"choices": [{"delta": {"refusal": "No."}, "finish_reason": "stop"}]}),
}


@pytest.mark.parametrize("wire_api", REFUSALS)
async def test_a_refusal_to_give_a_typed_answer_is_not_taken_for_bad_json(
    tmp_path, server, wire_api
):
    server.default = REFUSALS[wire_api]
    async with ScratchHost(tmp_path, server, wire_api=wire_api) as host:
        turn = await host.run("Count.", output_schema=COUNT)
        assert (turn["error_kind"], len(server.requests)) == ("refusal", 1)
        assert "No." in turn["error"]
        assert (await host.run("Count."))["text"] == "No."
