"""What a harness says becomes the events of any other runtime, and its failures are explained."""

import os
import sys
import time

import pytest

READ = {"toolCallId": "1", "title": "Look", "kind": "read"}


def text(value):
    return {"type": "text", "text": value}


def output(block):
    return [{"type": "content", "content": block}]


async def test_all_that_it_says_becomes_events_and_it_ends_with_its_session(puppet, host):
    session = await puppet.session()
    plan = [{"content": "Look", "status": "in_progress", "priority": "high"}]
    usage = {"totalTokens": 9, "inputTokens": 3, "cachedReadTokens": 4, "outputTokens": 2}
    file = {"type": "resource", "resource": {"uri": "file:///a", "text": "42"}}
    turn = await puppet.turn(
        ["print", "a banner"],
        ["update", "agent_thought_chunk", {"content": text("hm")}],
        ["say", "Let me "],
        ["say", "look."],
        ["update", "tool_call", READ | {"status": "pending", "rawInput": {}}],
        ["update", "tool_call_update", {"toolCallId": "1", "rawInput": {"path": "a"}}],
        ["update", "tool_call_update", READ | {"status": "completed", "content": output(file)}],
        ["update", "tool_call", READ | {"status": "failed", "rawOutput": {"why": "gone"}}],
        ["update", "plan", {"entries": plan}],
        ["update", "a_kind_from_the_future", {}],
        ["say", "Done."],
        ["end", {"usage": usage}],
        session=session,
    )
    assert (turn["status"], turn["text"]) == ("completed", "Done.")
    assert (turn["usage"]["input_tokens"], turn["usage"]["output_tokens"]) == (7, 2)
    said = [m for m in await host.events(session, "message") if m["role"] == "assistant"]
    assert (said[0]["text"], said[0]["reasoning"]) == ("Let me look.", "hm")
    started = await host.events(session, "tool.started")
    assert [call["arguments"] for call in started] == [{"path": "a"}, {}]
    assert [(e["status"], e["output"]) for e in await host.events(session, "tool.finished")] == [
        ("completed", "42"),
        ("failed", '{"why": "gone"}'),
    ]
    (updated,) = await host.events(session, "plan.updated")
    assert updated["plan"] == [{"step": "Look", "status": "in_progress"}]

    assert await puppet.running() == 1
    await host.call("session.close", session_id=session)
    items = (await host.call("host.resources"))["items"]
    kinds = {item["kind"] for item in items if item["owner"] == "plugin:acp"}
    assert kinds.isdisjoint({"process", "route", "task", "timer"})


async def test_cancel_tells_the_harness_hears_it_out_and_ends_it(puppet, host):
    def call(number, status):
        return ["update", "tool_call", READ | {"toolCallId": number, "status": status}]

    session = await puppet.session()
    before = ["say", "so far"], *(call(number, "in_progress") for number in "123")
    usage = {"totalTokens": 9, "inputTokens": 7, "outputTokens": 2}
    ending = ["end", {"stopReason": "cancelled", "usage": usage}]
    after = call("1", "completed"), call("2", "failed"), ending
    await puppet.start(*before, ["hold"], *after, session=session)
    await host.wait_for(session, "tool.started")
    await host.call("turn.cancel", session_id=session)
    finished = await host.wait_for(session, "turn.finished")
    assert (finished["status"], finished["text"]) == ("aborted", "so far")
    statuses = [card["status"] for card in await host.events(session, "tool.finished")]
    assert statuses == ["completed", "interrupted", "interrupted"]
    assert finished["usage"]["input_tokens"] == 7
    assert len(puppet.heard("session/cancel")) == 1
    assert await puppet.running() == 0


async def test_steering_follows_the_prompt_within_the_turn(puppet, host):
    session = await puppet.session(approvals="wait")
    options = [{"optionId": "yes", "name": "yes", "kind": "allow_once"}]
    request = {"toolCall": {"toolCallId": "1"}, "options": options}
    await puppet.start(["ask", "session/request_permission", request], session=session)
    question = await host.wait_for(session, "approval.requested")
    await host.call("turn.steer", session_id=session, input="and this")
    await host.call("approval.respond", approval_id=question["approval_id"], decision="deny")
    assert (await host.wait_for(session, "turn.finished"))["text"] == "ok"
    assert puppet.last_prompt() == "and this"


async def test_a_crash_fails_the_turn_with_its_last_words_and_no_secret(puppet, host):
    await host.call("credentials.set", name="STORED", value="hunter2-hunter2-hunter2")
    await puppet.configure(env={"API_KEY": "${STORED}"})
    session = await puppet.session()
    turn = await puppet.turn(["exit", "bad key hunter2-hunter2-hunter2"], session=session)
    assert turn["status"] == "failed"
    assert "exited with code 1" in turn["error"]
    assert "bad key" in turn["error"]
    assert "hunter2" not in turn["error"]
    assert (await host.run("again", session))["text"] == "ok"


async def test_a_secret_that_it_says_in_pieces_reaches_nobody(puppet, host):
    await host.call("credentials.set", name="KEY", value="hunter2-hunter2")
    pieces = ["It is hun", "ter2-hu", "nter2, no hunt"]
    plan = [{"content": "".join(pieces), "status": "pending", "priority": "low"}]
    await host.client.subscribe(session := await puppet.session())
    await puppet.turn(
        *(["update", "agent_thought_chunk", {"content": text(piece)}] for piece in pieces),
        *(["say", piece] for piece in pieces),
        ["update", "plan", {"entries": plan}],
        session=session,
    )
    events, shown = host.client.events(session), {"reasoning.delta": "", "text.delta": ""}
    while (event := await anext(events))["type"] != "turn.finished":
        if event["type"] in shown:
            shown[event["type"]] += event["text"]
    said = (await host.events(session, "message"))[-1]
    [step] = (await host.wait_for(session, "plan.updated"))["plan"]
    seen = {*shown.values(), said["text"], said["reasoning"], step["step"]}
    assert seen == {"It is [masked:KEY], no hunt"}


FAILURES = [
    ({"silence_timeout_sec": 0.1}, ["hold"], "said nothing for 0.1 s"),
    ({}, ["end", {"stopReason": "refusal"}], "refused to continue"),
    ({}, ["end", {"stopReason": 7}], "not ACP: stopReason"),
    ({"env": {"REFUSE": "session/new"}}, [], "Log in with its own command"),
    ({"env": {"KEY": "${NOT_THERE}"}}, [], "needs NOT_THERE, which is not set"),
    ({"command": "no-such-harness"}, [], "no-such-harness"),
    ({"args": "acp"}, [], "[harnesses.puppet] in config.toml is invalid: args"),
    ({"command": "sleep 60", "args": [], "startup_timeout_sec": 0.1}, [], "did not start"),
    (
        {"env": {"REFUSE": "session/set_config_option"}, "options": {"model": "big"}},
        [],
        "refused the option model",
    ),
]


@pytest.mark.slow
async def test_a_failure_names_its_cause_and_leaves_no_process(puppet):
    for keys, step, cause in FAILURES:
        await puppet.configure(**keys)
        turn = await puppet.turn(step)
        assert (turn["status"], await puppet.running()) == ("failed", 0), cause
        assert cause in turn["error"]


@pytest.mark.slow
async def test_an_endless_line_ends_the_harness(puppet, monkeypatch):
    monkeypatch.setattr("hostd_acp.peer.MAX_LINE", 1 << 20)
    turn = await puppet.turn(["print", "x" * (2 << 20)])
    assert "a message of more than 1 MiB" in turn["error"]


async def test_images_go_only_to_a_harness_that_takes_them(puppet, host):
    given = [{"type": "image", "media_type": "image/png", "data": "AAAA"}]
    await host.run(given, await puppet.session())
    assert "An image is left out" in puppet.last_prompt()
    await puppet.configure({"promptCapabilities": {"image": True}})
    await host.run(given, await puppet.session())
    last_block = puppet.heard("session/prompt")[-1]["prompt"][-1]
    assert last_block == {"type": "image", "mimeType": "image/png", "data": "AAAA"}


@pytest.mark.slow
async def test_only_a_few_harnesses_stay_warm_and_unloading_ends_them(puppet, host, monkeypatch):
    await host.call("plugin.unload", name="acp")
    before = await host.counts()
    await host.call("plugin.load", name="acp")
    monkeypatch.setattr("hostd_acp.pool.MAX_IDLE", 2)
    sessions = [await puppet.session() for _ in range(3)]
    for session in sessions:
        await host.run("hello", session)
    await host.run("again", sessions[-1])
    assert (len(puppet.heard("initialize")), len(puppet.heard("session/resume"))) == (3, 0)
    await host.run("again", sessions[0])
    assert len(puppet.heard("session/resume")) == 1
    assert await host.call("plugin.unload", name="acp") == {"problems": []}
    assert (await host.counts()).get("process") == before.get("process")


async def test_runtimes_follow_the_config_and_doctor_names_each_fault(puppet, host):
    entries = {
        "absent": {"command": "no-such-harness"},
        "exits": {"command": "false"},
        "native": {"command": sys.executable},
        "typo": {"command": sys.executable, "remot": True},
    }
    for name, entry in entries.items():
        await host.call("config.set", key=f"harnesses.{name}", value=entry)
    checks = {check["name"]: check for check in (await host.call("host.doctor"))["checks"]}
    assert checks["harness puppet"]["status"] == "ok"
    assert "not found" in checks["harness absent"]["detail"]
    assert "exited with code 1" in checks["harness exits"]["detail"]
    assert (await puppet.running(), puppet.states.exists()) == (0, False)
    assert "built-in" in checks["harness native"]["detail"]
    assert checks["harness typo"]["detail"] == "The key remot is unknown. Try remote."
    await host.call("config.set", key="harnesses.puppet", value=None)
    assert "no runtime 'puppet'" in (await puppet.turn(["say", "hi"]))["error"]


async def test_a_start_removes_old_caches_and_older_state_of_other_folders(puppet):
    ages = {"a": 2, "b": 3, "c": 4, "d": 5, "e": 100}
    for name, days in ages.items():
        (puppet.states / name / "read-only/cache").mkdir(parents=True)
        os.utime(puppet.states / name, (0, time.time() - days * 86_400))
    await puppet.results(["run", "true"])
    assert sorted(file.parts[-2] for file in puppet.states.glob("?/read-only")) == list("abcd")
    assert sorted(file.parts[-3] for file in puppet.states.glob("?/*/cache")) == list("abc")


@pytest.mark.parametrize("usage", [None, 7, {"totalTokens": 9}, {"inputTokens": "many"}])
async def test_a_turn_does_not_depend_on_the_shape_of_its_usage(puppet, usage):
    turn = await puppet.turn(["end", {"usage": usage}])
    assert turn["status"] == "completed", turn["error"]


@pytest.mark.parametrize("place", ["report.Reporter.end_prompt", "report.Reporter.update"])
async def test_a_bug_in_hostd_is_not_blamed_on_the_harness(puppet, monkeypatch, place):
    monkeypatch.setattr(f"hostd_acp.{place}", lambda *_: None.missing)
    turn = await puppet.turn(["say", "Hello"])
    assert (turn["error_kind"], "AttributeError" in turn["error"]) == ("internal", True)
