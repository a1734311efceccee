from pathlib import Path

import anyio
import pytest

from hostd.sessions.event_masking import masked_event
from hostd.sessions.masking import Mask
from hostd.testing import Call
from runtime_bridge import (
    HostError,
    Message,
    PlanStep,
    PlanUpdated,
    Progress,
    ProviderData,
    Retrying,
    Text,
    TextDelta,
    ToolCall,
    ToolFinished,
    ToolStarted,
)

SECRET = "s3cr3t-value-0123456789"
MASK = "[masked:STORED]"


@pytest.fixture(autouse=True)
async def stored_secret(host):
    await host.call("credentials.set", name="STORED", value=SECRET)


async def everything_seen(host, text="go", **params):
    session, live = await host.session(), []
    await host.client.subscribe(session)
    result = await host.run(text, session, **params)
    async for event in host.client.events(session):
        live.append(event)
        if event["type"] == "turn.finished":
            break
    streamed = "".join(event["text"] for event in live if event["type"] == "text.delta")
    return str([result, live, streamed, [file.read_text() for file in host.home.rglob("*.jsonl")]])


@pytest.mark.parametrize("error", [HostError, ValueError])
async def test_nothing_that_a_runtime_reports_holds_a_secret(host, error):
    async def runtime(turn):
        plan = f'{{"plan": [{{"step": "{SECRET}", "status": "pending"}}]}}'
        assert (await turn.call_tool(ToolCall("1", "update_plan", plan))).status == "completed"
        turn.emit(PlanUpdated((PlanStep(SECRET, "pending"),), SECRET))
        turn.emit(Progress(SECRET))
        turn.emit(Retrying("network", SECRET, attempt=1, max_attempts=2, delay=0))
        turn.emit(ToolStarted("2", SECRET, {SECRET: 1, "type": SECRET}))
        turn.emit(ToolFinished("2", "completed", details={"status": Path(SECRET)}))
        turn.emit(Message("user", (Text(SECRET),), source="plugin"))
        signed = ProviderData("a:b:c", {"thinking": SECRET})
        turn.emit(Message("assistant", (Text(SECRET),), reasoning=SECRET, provider_data=signed))
        raise error(f"the end {SECRET}")

    host.bridge().add_runtime("own", runtime)
    seen = await everything_seen(host, runtime="own")
    assert (SECRET in seen, f"the end {MASK}" in seen) == (False, True)


async def test_nor_does_what_the_user_or_the_model_says(host, model):
    model.script(Call("update_plan", {"plan": [{"step": SECRET, "status": "pending"}]}), SECRET)
    seen = await everything_seen(host, f"{'x' * 65} {SECRET}")  # the title ends inside it
    assert (SECRET[:8] in seen, MASK in seen) == (False, True)


async def test_a_turn_that_is_aborted_inside_a_secret_shows_no_part_of_it(host):
    async def runtime(turn):
        turn.emit(TextDelta(f"it is {SECRET[:-1]}"))
        await host.call("turn.cancel", session_id=turn.session_id)
        await anyio.sleep_forever()

    host.bridge().add_runtime("own", runtime)
    seen = await everything_seen(host, runtime="own")
    assert (SECRET[:8] in seen, f"it is {MASK}" in seen) == (False, True)


async def test_an_import_and_its_fork_are_masked(host):
    items = [{"role": "user", "text": f"{SECRET} known-only-later"}]
    imported = await host.call("session.import", cwd="/", origin="x", items=items, title=SECRET)
    assert SECRET not in str(await host.events(imported["session_id"]))
    await host.call("credentials.set", name="LATER", value="known-only-later")
    fork = await host.call("session.fork", **imported)
    assert (await host.events(fork["session_id"], "message"))[0]["text"] == f"{MASK} [masked:LATER]"


def test_ids_images_keywords_and_signed_data_are_left_whole():
    event = {
        "type": "message",
        "role": "assistant",
        "images": [{"media_type": "image/png", "data": "AAassistantAA"}],
        "calls": [{"call_id": "assistant-1", "name": "shell", "arguments": "{}"}],
        "provider_data": {"origin": "a:b:c", "data": {"signature": "xyz"}},
    }
    assert masked_event(event, Mask({"assistant": "WORD"})) == event


def test_a_mask_is_not_masked_again():
    mask = Mask({"password": "db_password"})
    assert mask(mask("a password")) == "a [masked:db_password]"


def test_signed_data_is_searched_at_any_depth():
    def kept(innermost):
        for _ in range(300):
            innermost = [innermost]
        event = {"type": "message", "provider_data": {"origin": "a:b:c", "data": innermost}}
        return "provider_data" in masked_event(event, Mask({SECRET: "NAME"}))

    assert (kept("a signature"), kept(SECRET)) == (True, False)
