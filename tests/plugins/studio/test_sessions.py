import base64
import json

import anyio
import pytest
from playwright.async_api import expect

from hostd.sessions.log import SessionLog
from hostd.testing import Call, Fail, Hold, Say
from runtime_bridge import HostError, Prompt

pytestmark = pytest.mark.slow

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PATCH = "*** Begin Patch\n*** Update File: q.sql\n@@\n--- old\n+select 2\n*** End Patch"
REFUSE_TURNS = """() => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) { send.call(this, text.replace('"input"', '"x"')); };
}"""


def store_log(host, session_id, events):
    head = {"type": "session.created", "format": 1, "cwd": str(host.workspace)}
    stamped = (
        {"seq": seq, "time": "2030-01-01T00:00:00.000Z"} | event
        for seq, event in enumerate([head, *events], 1)
    )
    file = host.home / "sessions" / session_id / "rollout.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text("".join(json.dumps(event) + "\n" for event in stamped))


async def test_a_task_shows_its_plan_cards_diff_and_images_and_is_rewound(studio, host, model):
    page, file = studio.page, host.workspace / "q.sql"
    file.write_text("-- old\n")
    (host.workspace / "dot.png").write_bytes(PIXEL)
    plan = [{"step": "Look", "status": "completed"}, {"step": "Mend", "status": "in_progress"}]
    model.script(
        [Call("update_plan", {"plan": plan}), Call("shell", {"command": "seq 99999; exit 3"})],
        [Call("apply_patch", {"input": PATCH}), Call("view_image", {"path": "dot.png"})],
        Say(
            "It is **mended**.\n\n| a |\n|---|\n| b &amp; c |\n```py\nif 1: # x\n```",
            reasoning="Think first.",
        ),
    )
    await studio.open(f"sessions?cwd={host.workspace}")
    await expect(studio.field("Message")).to_be_focused()
    await page.locator("[type=file]").set_input_files(host.workspace / "dot.png")
    await expect(page.get_by_role("img", name="Image")).to_be_visible()
    await studio.send("Mend the query")

    await expect(studio.log.locator(".markdown strong")).to_have_text("mended")
    await expect(studio.log.get_by_role("cell")).to_have_text("b & c")
    await expect(page.locator(".code-block pre span")).to_have_text(["if", "1", "# x"])
    await expect(page.locator(".code-block pre")).to_have_text("if 1: # x")
    await expect(page.locator(".plan")).to_contain_text("Mend1/2")
    await expect(page.locator(".tool .badge")).to_have_text(
        ["truncated", "failed", "completed", "completed"]
    )
    await expect(page.locator(".diff :is(.remove, .add) .grow")).to_have_text(
        ["-- old", "select 2"]
    )
    await expect(studio.log.get_by_role("img", name="Image")).to_have_count(2)
    await studio.press("Reasoning")
    await studio.shows("Think first.")

    await studio.follow("Timeline")
    await expect(page.locator(".turn .span-tool")).to_have_count(4)
    await studio.follow("Changes")
    await studio.shows("select 2")

    await studio.follow("Chat")
    await studio.press("Rewind to here")
    await studio.shows("-- old", studio.dialog)
    await studio.confirm("Rewind")
    await expect(page.locator(".tool")).to_have_count(0)
    await expect(studio.field("Message")).to_have_value("Mend the query")
    assert file.read_text() == "-- old\n"
    await studio.press("Undo the rewind")
    await studio.shows("select 2", studio.dialog)
    await studio.confirm("Undo the rewind")
    await expect(page.locator(".tool")).to_have_count(3)

    await studio.press("Rewind to here")
    await studio.field("The conversation").uncheck()
    await studio.shows("-- old", studio.dialog)
    await studio.confirm("Rewind")
    assert file.read_text() == "-- old\n"
    await page.reload()
    await studio.press("Undo the rewind")
    await studio.shows("select 2", studio.dialog)
    await studio.confirm("Undo the rewind")
    await expect(page.get_by_text("Undo the rewind")).to_have_count(0)
    assert file.read_text() == "select 2\n"


async def test_a_turn_is_steered_and_stopped_and_the_runtime_changed(studio, host, model):
    async def parrot(turn):
        raise RuntimeError(f"parrot heard {turn.input.text}")

    host.bridge().add_runtime("parrot", parrot)
    model.script(
        held := Hold("Thinking about"), Call("shell", {"command": "echo begun; sleep 300"})
    )
    await studio.open(f"sessions/{(session := await host.session())}")
    await studio.send("Go")
    await studio.shows("Thinking about")
    await studio.send("Mind the tests")
    await expect(studio.field("Message")).to_have_value("")
    held.release()
    await expect(studio.page.locator(".tool pre").last).to_have_text("begun")
    await expect(studio.page.locator(".tool .badge")).to_have_text("running")
    await studio.shows("Mind the tests", studio.log)
    await studio.field("Message").press("Escape")
    await expect(studio.log.locator(".badge")).to_have_text(["interrupted", "stopped"])

    await host.call("session.close", session_id=session)  # which ends its subscriptions
    await studio.choice("Runtime").select_option("parrot")
    await studio.send("Again")
    await expect(studio.log.get_by_role("alert")).to_contain_text("parrot heard Again")


async def test_markup_from_a_user_a_model_and_a_tool_stays_text(studio, host, model):
    markup = studio.markup
    (host.workspace / "page.html").write_text(markup)
    links = """\
[a](javascript:window.hacked=1) [a](&#106;avascript:1) [a](data:text/html,a) [a](/login) <b>c</b>
![b](http://127.0.0.1:1/b.png) [![d](http://127.0.0.1:1/d.png)](http://127.0.0.1:1/?e&amp;f)
[g](<http://127.0.0.1:1/" onclick="window.hacked=1>)"""
    model.script(
        [f"{markup}\n\n{links}", Call("shell", {"command": "cat page.html; false"})],
        Fail(400, markup),
    )
    await host.run(markup, session := await host.session())
    await studio.open(f"sessions/{session}")
    for place in ("h1", ".session-row", ".question", ".reply", ".tool", "[role=alert]"):
        await expect(studio.page.locator(place)).to_contain_text(markup)
    await expect(anchors := studio.log.locator("a")).to_have_text(["b", "d", "g"])
    await expect(anchors.nth(1)).to_have_attribute("href", "http://127.0.0.1:1/?e&f")
    await expect(studio.log.locator("img, b, [onclick]")).to_have_count(0)


async def test_a_session_shows_once_it_exists_and_tells_of_a_full_disk(
    studio, host, model, monkeypatch
):
    def refuse(*_):
        raise HostError("The disk is full.")

    await studio.open("sessions/late")
    await studio.shows("This session cannot be opened")
    await host.session(session_id="late")
    model.script(held := Hold("Half"), "Room again.")
    await studio.send("One")
    await studio.shows("Half")
    with monkeypatch.context() as patch:
        patch.setattr(SessionLog, "append", refuse)
        held.release()
        await expect(studio.log.get_by_role("alert")).to_contain_text("The disk is full.")
        await expect(studio.field("Stop")).to_have_count(0)
    await studio.send("Two")
    await studio.shows("Room again.")
    await expect(studio.log.get_by_role("alert")).to_have_count(1)


async def test_sessions_are_found_forked_exported_and_deleted(studio, host, model):
    model.script("A walrus.", "A heron.")
    await host.run("First question")
    await studio.open("approvals")
    await studio.shows("Nothing waits for you")
    await studio.page.keyboard.press("1")
    rows = studio.page.locator(".session-row .title")
    await expect(rows).to_have_text(["First question"])
    await host.run("Second question")
    await expect(rows).to_have_text(["Second question", "First question"])
    await studio.field("Search sessions").fill("walrus")
    await expect(rows).to_have_text(["First question"])
    await rows.click()
    await studio.field("Search sessions").fill("")

    await studio.field("More").click()
    async with studio.page.expect_download() as download:
        await studio.press("Export as Markdown")
    assert "A walrus." in (await (await download.value).path()).read_text()
    await studio.field("More").click()
    await studio.press("Fork")
    await expect(rows).to_have_count(3)
    await studio.field("More").click()
    await studio.press("Delete")
    await studio.confirm("Delete")
    await expect(rows).to_have_count(2)


async def test_a_page_loses_no_event_and_no_draft_to_a_reload_or_a_restart(studio, host, model):
    model.script(held := Hold("Half", then=" and half."), "While away.", "After all.")
    await studio.open(f"sessions/{(session := await host.session())}")
    await studio.send("One")
    await studio.shows("Half")
    await studio.field("Message").fill("A draft")

    await host.call("plugin.reload", name="studio")
    held.release()
    await studio.shows("Half and half.")

    await host.call("plugin.unload", name="studio")
    await studio.shows("Reconnecting")
    await studio.field("Message").press("Enter")
    await host.run("Two", session)
    await host.__aexit__()
    await host.__aenter__()
    await studio.shows("While away.")

    await studio.page.reload()
    await expect(studio.field("Message")).to_have_value("A draft")
    await studio.press("Send")
    await expect(studio.log.locator(".question, .reply")).to_have_text(
        ["One", "Half and half.", "Two", "While away.", "A draft", "After all."]
    )
    studio.excuse_lost_connections()


async def test_of_ten_thousand_events_only_a_window_is_in_the_page(studio, host, model):
    def turn(number):
        events = [
            {"type": "turn.started", "runtime": "native"},
            {"type": "message", "role": "user", "text": f"Question {number}."},
            {"type": "message", "role": "assistant", "text": f"Answer **{number}**."},
            {"type": "turn.finished", "status": "completed"},
        ]
        return [event | {"turn_id": f"turn-{number}"} for event in events]

    cut_off = {"type": "tool.started", "turn_id": "turn-2500", "call_id": "c", "tool": "shell"}
    events = [event for number in range(2501) for event in turn(number)]
    store_log(host, "long", [*events[:-1], cut_off])
    await studio.open("sessions/long")
    await expect(studio.page.locator(".tool .badge")).to_have_text("outcome unknown")
    await expect(studio.page.get_by_text("Answer 2500.")).to_be_in_viewport()
    assert await studio.log.locator("*").count() < 1_000

    await studio.page.get_by_role("button", name="Show earlier").click()
    await studio.shows("Question 2440.")
    await expect(studio.page.get_by_text("Question 2468.")).to_be_in_viewport()
    await expect(studio.field("Go to the end")).to_be_visible()
    model.script("Still here.")
    await studio.send("Hello?")
    await expect(studio.page.get_by_text("Still here.")).to_be_in_viewport()
    await expect(studio.page.get_by_text("Question 2440.")).to_have_count(0)


async def test_odd_output_reads_well_and_a_long_rewind_names_every_file(studio, host, model):
    page = studio.page
    codes = r"\033]8;;x\033\\link\033]8;;\033\\ \033[1mred\033(B\r\n1%%\r9%%\r\n\033]0;t\007end"
    command = f"seq 900 > a; touch z; printf '{codes}'; false"
    model.script(Call("shell", {"command": command}), "שלום, `a.py`!\n\nHello &rarr; you")
    await studio.open(f"sessions/{await host.session(approval_policy='untrusted')}")
    await studio.send("Go")
    await page.get_by_role("button", name="Allow once").press("Enter")
    await expect(page.locator(".markdown p:dir(rtl)")).to_have_text(["שלום, a.py!"])
    await expect(page.locator(".markdown p:dir(ltr)")).to_have_text(["Hello → you"])
    assert await page.locator(".tool pre").last.text_content() == "link red\n9%\nend\n[exit code 1]"
    await expect(studio.field("Message")).to_be_focused()

    await studio.press("Rewind to here")
    await expect(studio.dialog.get_by_role("listitem")).to_have_text(["adeleted", "zdeleted"])
    await expect(studio.dialog.locator(".diff > div").first).to_have_text("a")
    await expect(studio.dialog.get_by_role("button", name="Rewind")).to_be_in_viewport()


async def test_a_refused_first_message_leaves_no_session(studio, host):
    await studio.open(f"sessions?cwd={host.workspace}")
    await studio.page.evaluate(REFUSE_TURNS)
    deleted = anyio.Event()
    host.bridge().listen("session.deleted", lambda _: deleted.set())
    await studio.send("Go")
    with anyio.fail_after(30):
        await deleted.wait()
    await expect(studio.field("Message")).to_have_value("Go")
    assert (await host.call("session.list"))["sessions"] == []


async def test_a_session_whose_folder_was_renamed_is_moved(studio, host):
    session_id = await host.session()
    renamed = host.workspace.rename(host.workspace.with_name("renamed"))
    await studio.open(f"sessions/{session_id}")
    notice = studio.page.locator(".notice")
    await studio.press("Change folder", notice)
    await studio.field("Folder", studio.dialog).fill(str(renamed))
    await studio.confirm("Save")
    await expect(notice).to_have_count(0)
    assert (await host.call("session.get", session_id=session_id))["cwd"] == str(renamed)


async def test_a_plugins_slash_command_answers_or_prompts(studio, host, model):
    def echo(text):
        """Say it again."""
        return text

    bridge = host.bridge()
    bridge.add_command("echo", echo)
    bridge.add_command("explain", lambda: Prompt("Explain it all."))
    model.script("Explained.")
    await studio.open(f"sessions/{await host.session()}")
    await studio.field("Message").fill("/e")
    await studio.shows("Say it again.")
    await studio.send(f"/echo {studio.markup}")
    await expect(studio.page.locator(".command-output pre")).to_have_text(studio.markup)
    await studio.send("/explain")
    await studio.shows("Explained.", studio.log)
    assert [request.last_user for request in model.requests] == ["Explain it all."]


async def test_a_question_survives_a_reload_and_is_answered_on_its_card(studio, host, model):
    colour = Call("ask_user", {"question": "Which <b>colour</b>?", "options": ["red", "blue"]})
    model.script(colour, Call("ask_user", {"question": "And the name?"}), "Done.")
    await studio.open(f"sessions/{await host.session()}")
    await studio.send("go")
    await studio.shows("A question for you")
    await studio.page.reload()
    await studio.shows("A question for you")
    await studio.is_accessible()
    await studio.press("blue")
    await studio.shows("And the name?", studio.page.get_by_label("A question for you"))
    await expect(studio.page.locator(".session-row").get_by_label("waiting")).to_be_visible()
    await studio.field("Your answer").fill("Ada")
    await studio.follow("Approvals")
    await expect(studio.page).to_have_title("(1) Approvals · hostd Studio")
    await studio.field("Your answer").press("Enter")
    await studio.shows("Nothing waits for you")
    await studio.page.go_back()
    await studio.shows("Done.")
    assert [result.split()[-1] for result in model.requests[2].tool_results] == ["blue", "Ada"]
