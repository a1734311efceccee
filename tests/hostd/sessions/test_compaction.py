import json

import anyio
import pytest

from hostd.testing import Call, Fail, Hold, Say, ScratchHost

WINDOW = 4_000
PLAN = [{"step": "paint the shed", "status": "in_progress"}]


def is_summary_request(request):
    return "working notes" in request.instructions


def small_model(answer, window=WINDOW):
    """Refuses whatever is past its window, as a real one does."""

    def reply(request):
        if len(json.dumps(request.body)) > 4 * window:
            return Fail(400, "maximum context length exceeded", code="context_length_exceeded")
        return "notes on the work" if is_summary_request(request) else answer(request)

    return reply


@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
@pytest.mark.slow
async def test_a_history_past_the_window_is_compacted_in_pieces(tmp_path, model, wire_api):
    async with ScratchHost(tmp_path, model, wire_api=wire_api) as host:
        host.bridge().add_tool("read", lambda: "data")
        model.script(
            Call("update_plan", {"plan": PLAN}), *[["talk " * 2_000, Call("read")]] * 12, "paused"
        )
        await host.run("TASK: paint it green", session := await host.session())
        model.default = small_model(lambda request: "went on", window=8_000)
        result = await host.run("go on", session)
        assert (result["status"], result["text"]) == ("completed", "went on")
    pieces = [request for request in model.requests if is_summary_request(request)]
    assert len(pieces) > 3
    assert "notes on the work" in pieces[-1].text
    assert not any(request.refusal for request in model.requests)
    for survivor in ("TASK: paint it green", "paint the shed", "notes on the work", "go on"):
        assert survivor in model.requests[-1].text


@pytest.mark.slow
async def test_a_500_turn_session_with_a_small_window_keeps_its_task(tmp_path, model):
    model.default = small_model(lambda request: "Done with that part. " * 12)
    async with ScratchHost(tmp_path, model, f"model_context_window = {WINDOW}") as host:
        await host.run("TASK: paint it green", session := await host.session())
        for number in range(499):
            assert (await host.run(f"part {number}", session))["status"] == "completed"
        compactions = await host.events(session, "surface.replaced")
    answered = [request for request in model.requests if not is_summary_request(request)]
    assert len(answered) == 500, "it compacts before the model has to refuse"
    assert 10 < len(compactions) < 50
    assert all(request.text.count("TASK: paint it green") == 1 for request in answered)


async def test_compacting_on_request_only_appends_and_outlasts_reopening(host, model):
    model.script("the long answer", "short notes", "ok")
    await host.run("the task", session := await host.session())
    before = await host.events(session)
    assert (await host.call("session.compact", session_id=session))["compacted"]
    await host.call("session.close", session_id=session)
    await host.run("next", session)
    assert (await host.events(session))[: len(before)] == before
    assert "short notes" in model.requests[-1].text
    assert "the long answer" not in model.requests[-1].text


async def test_a_model_that_refuses_everything_fails_the_turn_and_loses_nothing(host, model):
    model.default = small_model(None, window=1)
    result = await host.run("word " * 5_000, session := await host.session())
    assert (result["status"], result["error_kind"]) == ("failed", "window_exceeded")
    assert not await host.events(session, "surface.replaced")


async def test_a_long_new_request_that_fits_is_not_summarised(tmp_path, model):
    model.default = small_model(
        lambda request: Say("Done with that part. " * 200, input_tokens=2_500)
    )
    request = " ".join(f"line{number}" for number in range(600))
    async with ScratchHost(tmp_path, model, f"model_context_window = {WINDOW}") as host:
        await host.run("TASK", session := await host.session())
        await host.run(request, session)
        assert await host.events(session, "surface.replaced")
    assert model.requests[-1].last_user == request


async def test_the_running_request_and_its_steering_outlast_every_compaction(tmp_path, model):
    request = "SECOND: " + " ".join(f"rule{number}" for number in range(250))
    hold = Hold("thinking", then=Call("read"))
    steps = iter(["first done", hold, *[["talk " * 600, Call("read")]] * 8, "second done"])
    model.default = lambda sent: "notes" if is_summary_request(sent) else next(steps)
    async with ScratchHost(tmp_path, model, f"model_context_window = {WINDOW}") as host:
        host.bridge().add_tool("read", lambda: "data")
        await host.run("FIRST", session := await host.session())
        seq = (await host.events(session))[-1]["seq"]
        await host.call("turn.start", session_id=session, input=request)
        await anyio.to_thread.run_sync(hold.started.wait)
        await host.call("turn.steer", session_id=session, input="STEER")
        hold.release()
        assert (await host.wait_for(session, "turn.finished", seq))["text"] == "second done"
        assert len(await host.events(session, "surface.replaced")) > 1
    for sent in [each for each in model.requests if not is_summary_request(each)][2:]:
        assert [sent.text.count(said) for said in ("FIRST", request, "STEER")] == [1, 1, 1]


async def test_large_old_outputs_leave_before_anything_is_summarised(tmp_path, model):
    model.script(*[Call("read")] * 12, "done")
    async with ScratchHost(tmp_path, model, "model_context_window = 30000") as host:
        host.bridge().add_tool("read", lambda: "data " * 2_000)
        await host.run("TASK", session := await host.session())
        assert {e["reason"] for e in await host.events(session, "surface.replaced")} == {"pruning"}
    oldest, *_, newest = model.requests[-1].tool_results
    assert (len(oldest) < 1_000, len(newest)) == (True, 10_000)


async def test_results_that_a_note_follows_are_not_shortened_unread(tmp_path, model):
    model.script(*[Call("read")] * 6, [Call("read_file", {"path": "sub/f"})] * 2, "done")
    async with ScratchHost(tmp_path, model, "model_context_window = 30000") as host:
        (folder := host.workspace / "sub").mkdir()
        (folder / "AGENTS.md").write_text("A rule.")
        (folder / "f").write_text(f"{'word ' * 200}\n" * 13)
        host.bridge().add_tool("read", lambda: "data " * 2_000)
        await host.run("TASK")
    oldest, *_, newest = model.requests[-1].tool_results
    assert (len(oldest) < 1_000, len(newest) > 13_000) == (True, True)


async def test_what_was_refused_is_not_sent_again(host, model):
    refusal = Fail(400, "filtered", code="content_filter")
    host.bridge().add_tool("read", lambda: "BAD OUTPUT")
    model.script("hello", refusal, Call("read"), refusal, "fine")
    session = await host.session()
    said = ("GOOD", "BAD WORDS", "BAD IDEA", "REWORDED")
    kinds = [(await host.run(text, session))["error_kind"] for text in said]
    assert kinds == [None, "refusal", "refusal", None]
    last = model.requests[-1].text
    assert ("GOOD" in last, "BAD" in last, "REWORDED" in last) == (True, False, True)


@pytest.mark.slow
@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
async def test_in_100_steps_only_a_replacement_changes_what_was_sent(tmp_path, model, wire_api):
    step = [Say("Reading.", reasoning="Hm."), Call("read")]
    model.script(*[step] * 99, "done")
    async with ScratchHost(
        tmp_path, model, "model_context_window = 80000", wire_api=wire_api
    ) as host:
        host.bridge().add_tool("read", lambda: "data " * 1_000)
        await host.run("TASK", session := await host.session())
        events = await host.events(session)
    replies, replaced_before = 0, set()
    for event in events:
        replies += event.get("role") == "assistant"
        if event["type"] == "surface.replaced":
            replaced_before.add(replies)
    mark = ', "cache_control": {"type": "ephemeral"}'  # it moves, and is no part of what is cached
    sent = [json.dumps(request.body).replace(mark, "") for request in model.requests]
    breaks = {at for at in range(1, 100) if not sent[at].startswith(sent[at - 1][:-2])}
    assert breaks == replaced_before
    assert 0 < len(breaks) < 4
