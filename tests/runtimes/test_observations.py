"""What the model later sees of tools that an outside runtime ran by itself."""

import json

import anyio
import pytest

from hostd.sessions import observations
from runtime_bridge import HostError, Message, Text, ToolFinished, ToolStarted

MARK = "Tool observation:"


@pytest.fixture
def outside(host):
    """Runs a turn of a runtime that emits these events. An exception among them is raised."""
    script = []

    async def runtime(turn):
        for event in script:
            if isinstance(event, Exception):
                raise event
            if event == "cancel":
                await host.call("turn.cancel", session_id=turn.session_id)
                await anyio.sleep_forever()
            turn.emit(Message("assistant", (Text(event),)) if isinstance(event, str) else event)

    async def run(session, *events, text="Go."):
        script[:] = events
        return await host.run(text, session, runtime="outside")

    host.bridge().add_runtime("outside", runtime)
    return run


@pytest.fixture
def context(host, model):
    """What a new turn tells the model of the past, the same before and after reopening the log."""

    async def ask(session):
        model.script("Seen.")
        result = await host.run("?", session)
        await host.call("session.rewind", session_id=session, turn_id=result["turn_id"])
        return model.requests[-1].body["input"][:-1]

    async def texts(session):
        items = await ask(session)
        await host.call("session.close", session_id=session)
        assert await ask(session) == items
        assert {item.get("type", "message") for item in items} == {"message"}, "never a call"
        contents = (item["content"] for item in items)
        return [each if isinstance(each, str) else each[0]["text"] for each in contents]

    return texts


def card(name, *, card_only=False):
    started = ToolStarted(name, "probe", {"of": name}, card_only=card_only)
    return started, ToolFinished(name, "completed", f"value of {name}")


def outline(texts):
    return [text.rpartition("\n")[2] if text.startswith(MARK) else text for text in texts]


async def test_an_observation_starts_unknown_and_ends_as_its_call(host, outside, context):
    for ending, told in [
        (ToolFinished("a", "completed", "42"), "Status: completed\nOutput:\n42"),
        (
            ToolFinished("a", "failed", "oops", error="code 2"),
            "failed\nError: code 2\nOutput:\noops",
        ),
        ("cancel", "Status: interrupted\nOutput:\nInterrupted: the call was cancelled."),
        (HostError("The harness died."), "Status: outcome unknown"),
    ]:
        await outside(session := await host.session(), card("a")[0], ending)
        first = (await host.events(session, "message"))[1]
        assert (first["role"], first["source"]) == ("user", "studio/codex-tool-observation")
        assert first["text"].endswith("Status: outcome unknown")
        _, observation = await context(session)
        assert 'Tool: probe\nArguments: {"of": "a"}\n' in observation
        assert told in observation


async def test_calls_that_overlap_keep_the_places_where_they_began(host, outside, context):
    (a, a_end), (b, b_end) = card("a"), card("b")
    await outside(session := await host.session(), a, "Waiting.", b, b_end, a_end, "Done.")
    seen = outline(await context(session))
    assert seen == ["Go.", "value of a", "Waiting.", "value of b", "Done."]


async def test_each_field_has_a_cap_and_its_marker_is_stored(host, outside, context):
    def long(word):
        return f"{word}-head {'x' * 100_000} {word}-tail"

    started = ToolStarted("a", long("name"), {"of": long("argument")})
    session = await host.session()
    await outside(
        session, started, ToolFinished("a", "failed", long("output"), error=long("error"))
    )
    _, observation = await context(session)
    [stored] = (await host.events(session, "surface.replaced"))[0]["items"]
    assert stored["text"] == observation
    assert observation.count("characters truncated") == 4
    for word in ("name", "argument", "output", "error"):
        assert f"{word}-head" in observation
        assert f"{word}-tail" in observation
    caps = ("MAX_NAME", "MAX_ARGUMENTS", "MAX_OUTPUT", "MAX_ERROR")
    assert len(observation) < sum(getattr(observations, cap) for cap in caps) + 200


async def test_bare_cards_are_backfilled_once_in_place_and_by_appending(host, outside, context):
    session = await host.session()
    a, b, c = (card(name, card_only=True) for name in "abc")
    await outside(session, *a, *b, "Between.", c[0], "Done.")
    assert observations.SOURCE not in json.dumps(await host.events(session))
    log = host.home / "sessions" / session / "rollout.jsonl"
    before = log.read_bytes()

    unknown = "Status: outcome unknown"
    expected = ["Go.", "value of a", "value of b", "Between.", unknown, "Done."]
    assert outline(await context(session)) == expected
    assert log.read_bytes().startswith(before)
    replaced = await host.events(session, "surface.replaced")
    assert [event["call_id"] for event in replaced if "call_id" in event] == ["a", "b", "c"]


async def test_a_call_id_that_returns_in_a_later_turn_is_another_call(host, outside, context):
    session, (started, _) = await host.session(), card("a", card_only=True)
    await outside(session, started, ToolFinished("a", "completed", "first"), text="One.")
    await outside(session, started, ToolFinished("a", "completed", "second"), text="Two.")
    assert outline(await context(session)) == ["One.", "first", "Two.", "second"]


async def test_what_was_compacted_or_rewound_stays_gone(host, model, outside, context):
    session = await host.session()
    await outside(session, *card("a"), *card("b", card_only=True), "Done.")
    model.script("A summary.")
    await host.call("session.compact", session_id=session)
    gone = await outside(session, *card("c", card_only=True), "Gone.")
    await host.call("session.rewind", session_id=session, turn_id=gone["turn_id"])
    seen = "\n".join(await context(session))
    assert "A summary." in seen
    assert "value of" not in seen


async def test_a_crash_in_the_middle_of_a_call_leaves_its_outcome_unknown(host, outside, context):
    await outside(session := await host.session(), *card("a"))
    await host.call("session.close", session_id=session)
    log = host.home / "sessions" / session / "rollout.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    end = next(n for n, line in enumerate(lines) if json.loads(line)["type"] == "tool.finished")

    log.write_text("".join(lines[:end]))
    assert outline(await context(session)) == ["Go.", "Status: outcome unknown"]


@pytest.mark.parametrize("declared", [True, False])
async def test_the_host_goes_by_what_a_runtime_declares(host, outside, declared):
    session, seen = await host.session(), []
    await outside(session, *card("a", card_only=True))

    async def runtime(turn):
        seen.append(turn.gated)

    host.bridge("other").add_runtime("other", runtime, gated=declared, keeps_history=declared)
    await host.run("Go on.", session, runtime="other")
    started = (await host.events(session, "turn.started"))[-1]
    assert seen == [started.get("gated", False)] == [declared]
    assert bool(await host.events(session, "surface.replaced")) != declared
