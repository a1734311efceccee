"""Replies that OpenAI's specification and SDK define, and that need more than plain parsing."""

import json

import pytest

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
