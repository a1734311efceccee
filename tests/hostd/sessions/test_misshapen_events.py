"""A line can be damaged and still be JSON. `make verify-soak` tries many more of these."""

import json

import pytest

from hostd.testing import Call, Say

MISSHAPEN = [
    ("session.created", "cwd", "5"),
    ("session.created", "model", "[]"),
    ("session.created", "sandbox_mode", '"\\u0000"'),
    ("turn.started", "title", "{}"),
    ("turn.started", "time", "1e999"),
    ("message", "role", "5"),
    ("message", "provider_data", '{"origin": "responses:scripted:scripted", "data": 5}'),
    (
        "message",
        "provider_data",
        '{"origin": "responses:scripted:scripted", "data": {"blocks": [{}]}}',
    ),
    ("plan.updated", "plan", '[{"status": "pending"}]'),
    ("tool.started", "command", "5"),
    ("turn.finished", "window_used", '"many"'),
]


@pytest.mark.off_protocol
async def test_a_field_of_the_wrong_shape_leaves_a_session_that_goes_on(host, model):
    plan = Call("update_plan", {"plan": [{"step": "Begin", "status": "pending"}]})
    model.script([Say("Well.", reasoning="Hm."), plan])
    model.default = "fine"
    await host.run("go", session := await host.session())
    file = host.home / "sessions" / session / "rollout.jsonl"
    events = await host.events(session)

    for event_type, field, value in MISSHAPEN:
        await host.call("session.close", session_id=session)
        holed = [
            event | {field: "HOLE"} if event["type"] == event_type else event for event in events
        ]
        file.write_text("".join(f"{json.dumps(e)}\n" for e in holed).replace('"HOLE"', value))

        assert await host.events(session)
        assert await host.call("session.export", session_id=session)
        assert (await host.run("more", session))["text"] == "fine", (field, value)
        assert (await host.call("session.compact", session_id=session))["compacted"]


async def test_no_session_is_in_a_folder_that_cannot_exist(host):
    await host.session()
    assert await host.call("session.list", cwd="\0") == {"sessions": []}
