"""A session's page shows the Host's state, loses nothing, and offers all that the chat does."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from playwright.async_api import expect

from hostd.testing import Call, Fail, Hold
from tests.hostd.gate.echo_server import echo_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

GIF = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"
IMAGE = {"name": "dot.gif", "mimeType": "image/gif", "buffer": GIF}
LOSE_THE_NEXT_ANSWER = """(method) => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
        if (JSON.parse(text).method === method) {
            WebSocket.prototype.send = send;
            this.onmessage = null;
            window.deaf = this;
        }
        send.call(this, text);
    };
}"""
HOLD_THE_NEXT_CALL = """(method) => {
    const { send } = WebSocket.prototype;
    WebSocket.prototype.send = function (text) {
        if (JSON.parse(text).method !== method) return send.call(this, text);
        WebSocket.prototype.send = send;
        window.release = () => this.send(text);
    };
}"""
ASKS_BEFORE_LEAVING = '() => !dispatchEvent(new Event("beforeunload", { cancelable: true }))'
FILL_STORAGE = """() => {
    for (let size = 1 << 23; size; size >>= 1) {
        try { localStorage.setItem(size, "x".repeat(size)); } catch {}
    }
}"""
DRAFTS = "() => Object.keys(localStorage).filter((name) => name.includes('.draft.'))"


def shell(command):
    return Call("shell", {"command": command})


async def choose(studio, action):
    await studio.field("More").click()
    await studio.press(action)


async def tab_to(studio, name, key="Shift+Tab"):
    """Move the focus to a control with the keyboard alone."""
    control = studio.page.get_by_role("button", name=name, exact=True).or_(studio.field(name))
    await expect(control).to_be_visible()
    for _ in range(30):
        if await control.evaluate("(control) => control === document.activeElement"):
            return
        await studio.page.keyboard.press(key)
    pytest.fail(f"{key} does not reach {name}")


async def test_a_session_is_run_approved_denied_and_stopped_by_keyboard_alone(studio, host, model):
    keyboard = studio.page.keyboard
    (host.home / "policy.toml").write_text('rules = [{command = ["touch"], decision = "ask"}]')
    model.script(shell("touch yes"), shell("touch no"), shell("echo begun; sleep 300"))
    await studio.open(f"sessions?cwd={host.workspace}")
    await expect(studio.field("Message")).to_be_focused()
    await studio.is_accessible()
    await keyboard.type("Go\n")
    await tab_to(studio, "Allow once")
    await studio.is_accessible()
    await keyboard.press("Enter")
    await studio.shows("touch no", studio.card("Approval"))
    await tab_to(studio, "Reason")
    await keyboard.type("Not that one.\n")
    await expect(studio.page.locator(".tool pre").last).to_have_text("begun")
    await tab_to(studio, "Chat")
    await keyboard.press("Escape")
    await expect(studio.page.locator(".turn-end .badge")).to_have_text("stopped")
    assert [file.name for file in host.workspace.iterdir()] == ["yes"]
    assert "Not that one." in model.requests[2].tool_results[-1]


async def test_undo_follows_the_host_through_rewinds_another_client_and_a_fork(studio, host, model):
    page, file = studio.page, host.workspace / "a.txt"
    undo = studio.log.get_by_role("button", name="Undo the rewind")
    model.script(shell("echo one > a.txt"), "First.", shell("echo two > a.txt"), "Second.")
    await host.run("One", session := await host.session())
    await host.run("Two", session)

    async def rewind(*, conversation):
        await page.get_by_role("button", name="Rewind to here").last.click()
        await studio.field("The conversation").set_checked(conversation)
        await expect(studio.dialog.locator(".diff")).to_be_visible()
        await studio.confirm("Rewind")

    async def undo_to(text):
        await undo.click()
        await expect(studio.dialog.locator(".diff .add .grow")).to_have_text(text)
        await studio.confirm("Undo the rewind")
        assert file.read_text() == f"{text}\n"

    await studio.open(f"sessions/{session}")
    await rewind(conversation=True)
    await expect(page.locator(".question")).to_have_count(1)
    await rewind(conversation=False)
    assert not file.exists()
    await page.reload()
    await undo_to("one")
    await page.reload()
    await undo_to("two")
    await expect(undo).to_have_count(0)

    await rewind(conversation=False)
    await undo.click()
    await expect(studio.dialog.locator(".diff")).to_be_visible()
    await studio.is_accessible()
    await host.call("rewind.undo", session_id=session)
    await studio.press("Undo the rewind", studio.dialog)
    await expect(studio.dialog.get_by_role("alert").first).to_be_visible()
    assert file.read_text() == "two\n"
    await studio.press("Cancel")
    await expect(undo).to_have_count(0)

    file.write_text("the user's\n")
    await page.get_by_role("button", name="Rewind to here").last.click()
    await studio.field("Overwrite a.txt").check()
    await studio.confirm("Rewind")
    assert file.read_text() == "one\n"
    await expect(undo).to_be_visible()
    await choose(studio, "Fork")
    await studio.shows("Source of this fork")
    await studio.shows("The conversation was rewound")
    await expect(undo).to_have_count(0)


async def test_a_session_is_renamed_told_from_its_fork_found_and_deleted(studio, host, model):
    model.default = "A walrus."
    (checkout := host.home.parent / "checkout").mkdir()
    await host.run("Question", await host.session(session_id="quokka"))
    await host.session(cwd=str(checkout), origin="job:1", title="A job")
    rows = studio.page.locator(".session-row")
    await studio.open("sessions?new")
    await expect(studio.field("Folder")).to_have_value(str(host.workspace))

    await studio.field("Search sessions").fill("quokka")
    await expect(rows).to_have_count(1)
    await rows.click()
    await choose(studio, "Rename")
    await studio.field("Title").fill("Arctic")
    await studio.confirm("Save")
    await expect(rows.locator(".title")).to_have_text("Arctic")
    await studio.field("Search sessions").fill("walrus")
    await choose(studio, "Fork")
    await studio.shows("Source of this fork")
    await expect(rows.locator(".title")).to_have_text(["Arctic", "Arctic"])
    await expect(rows.locator(".badge")).to_have_count(1)
    await choose(studio, "Delete")
    await studio.confirm("Delete")
    await expect(rows).to_have_count(1)


async def test_an_image_steering_and_live_output_stay_in_sight_and_are_exported(
    studio, host, model
):
    page, gate = studio.page, host.workspace / "gate"
    model.script(shell("echo begun; until [ -e gate ]; do sleep .1; done"), "Seen.", "Dropped.")
    await studio.open(f"sessions/{(session := await host.session())}")
    await page.locator("[type=file]").set_input_files(IMAGE)
    await expect(page.locator(".composer img")).to_be_visible()
    await studio.follow("Timeline")
    await studio.shows("No turn has run yet")
    await studio.follow("Chat")
    await expect(page.locator(".composer img")).to_be_visible()
    await studio.send("Look")
    await expect(page.locator(".tool pre").last).to_have_text("begun")
    await studio.send("Mind the tests")
    await expect(page.locator(".queued p")).to_have_text("Mind the tests")
    await page.reload()
    await expect(page.locator(".queued p")).to_have_text("Mind the tests")
    await expect(page.locator(".tool pre").last).to_have_text("begun")
    gate.touch()
    await expect(page.locator(".turn-end")).to_be_visible()
    await expect(page.locator(".question")).to_have_text(["Look", "Mind the tests"])

    turn = await host.run("Never mind", session)
    await host.call("session.rewind", session_id=session, turn_id=turn["turn_id"])
    async with page.expect_download() as download:
        await choose(studio, "Export as Markdown")
    exported = (await (await download.value).path()).read_text()
    assert "](data:image/gif;base64," in exported
    assert ("Seen." in exported, "Dropped." in exported) == (True, False)


async def test_a_plan_on_a_chosen_model_is_accepted_and_its_work_reviewed(studio, host, model):
    page = studio.page
    git = ["git", "-C", host.workspace, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "First"], check=True)
    finding = {"path": "a.py", "line": 1, "end_line": 1, "priority": 1, "title": "It is empty"}
    review = {"findings": [finding | {"body": "Fill it."}], "summary": "One fault."}
    model.script("# Proposed plan\nMake a.py.", shell("echo > a.py"), "Made.", json.dumps(review))
    await studio.open(f"sessions?cwd={host.workspace}")
    await studio.field("Model").fill("chosen-model")
    await studio.field("Message").fill("/pl")
    await studio.shows("/plan", page.get_by_role("group", name="Commands"))
    await studio.field("Message").press("Tab")
    await page.keyboard.type("Make a file\n")
    await expect(studio.card("The proposed plan")).to_be_visible()
    await expect(studio.choice("Mode")).to_have_value("plan")
    await expect(page.locator(".turn-end")).to_contain_text("chosen-model")
    await studio.press("Accept the plan")
    await expect(page.locator(".turn-end")).to_have_count(2)
    await expect(studio.choice("Mode")).to_have_value("default")
    assert (host.workspace / "a.py").exists()

    await choose(studio, "Review changes")
    await studio.confirm("Review")
    await studio.shows("[P1] It is empty", studio.log)
    await expect(page.locator(".turn-end")).to_have_count(3)

    await studio.send("/nonsense")
    await expect(page.locator(".toast.bad")).to_contain_text("/nonsense")
    await expect(studio.field("Message")).to_have_value("/nonsense")
    tabs, toast = [await page.locator(each).bounding_box() for each in (".tabs", ".toast.bad")]
    assert toast["y"] > tabs["y"] + tabs["height"]
    model.script(Fail(401, "Expired."))
    await studio.send("/etc/hosts is a path")
    await expect(studio.log.get_by_role("link", name="Credentials")).to_be_visible()


async def test_a_server_has_a_link_and_a_request_names_its_secret(studio, host, model):
    serve = shlex.join([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "0"])
    (host.workspace / "hello.txt").write_text("Hello")
    session = await host.session()
    start = {"name": "background_start", "arguments": {"command": serve, "wait_ms": 0}}
    await host.call("tool.call", session_id=session, **start)
    await studio.open(f"sessions/{session}")
    running = studio.page.get_by_role("list", name="Running commands")
    url = await running.get_by_role("link").get_attribute("href")
    assert await (await studio.page.request.get(f"{url}hello.txt")).text() == "Hello"
    await studio.press("Stop", running)
    await studio.confirm("Stop")
    await expect(running).to_have_count(0)

    with echo_server() as site:
        secret = f'secrets = [{{name = "THING", hosts = ["{site.address}"]}}]'
        rule = f'rules = [{{host = "{site.address}", decision = "allow"}}]'
        (host.home / "policy.toml").write_text(f"{rule}\n{secret}")
        post = f'curl -sS --noproxy "" -H "Authorization: Bearer $THING" -d x {site.url}/pulls'
        model.script(shell(post), "Sent.")
        env = {"PATH": os.environ["PATH"], "THING": "a-token-of-the-user-0123456789"}
        await host.call("turn.start", session_id=session, input="Post", env=env)
        await expect(studio.card("Approval").locator(".request")).to_have_text("POST /pulls")
        await expect(studio.card("Approval").locator("dd").first).to_have_text("THING")
        await studio.press("Allow once")
        await studio.shows("Sent.", studio.log)
    assert [each.authorization for each in site.seen] == [f"Bearer {env['THING']}"]


async def test_a_diff_shows_line_endings_modes_and_binary_files(studio, host, model):
    files = {"a b.bin": b"\0a", "dos": b"old\r\n", "ends": b"same\n", "run": b"x\n"}
    for name, content in files.items():
        (host.workspace / name).write_bytes(content)
    change = r"printf '\0b' > 'a b.bin'; printf 'new\r\n' > dos; printf 'same\r\n' > ends"
    model.script(shell(f"{change}; chmod +x run"), "Done.")
    await host.run("Go", session := await host.session())
    await studio.open(f"sessions/{session}/changes")
    await expect(studio.page.locator(".diff .grow, .diff .ending")).to_have_text(
        [
            *("a b.bin", "A binary file. Its content is not shown."),
            *("dos", "old", "new"),
            *("ends", "same", "same", "CRLF"),
            *("run", "Mode before: not executable", "Mode now: executable"),
        ]
    )
    await studio.is_accessible()
    await studio.page.evaluate("document.body.append(document.createElement('select'))")
    with pytest.raises(AssertionError, match="select-name"):  # the check can fail
        await studio.is_accessible()
    await studio.follow("Timeline")
    zone = "new Date().toLocaleString('en', { timeZoneName: 'short' }).split(/\\s/).at(-1)"
    await expect(studio.page.locator(".turn")).to_contain_text(await studio.page.evaluate(zone))


async def test_a_message_runs_once_and_a_logout_is_done_or_says_that_it_is_not(studio, host, model):
    page = studio.page
    model.default = "Once."
    await studio.open(f"sessions/{(session := await host.session())}")
    await expect(studio.field("Message")).to_be_visible()
    await page.evaluate(LOSE_THE_NEXT_ANSWER, "turn.start")
    await studio.send("Go")
    await host.wait_for(session, "turn.finished")
    await page.evaluate("deaf.close()")
    await studio.shows("Once.", studio.log)
    await page.reload()
    await studio.press("Send")
    await expect(studio.field("Message")).to_have_value("")
    assert len(await host.events(session, "turn.started")) == 1

    model.script(hold := Hold())
    turn = await host.call("turn.start", session_id=session, input="Again")
    await expect(studio.field("Stop")).to_be_visible()
    await page.evaluate(LOSE_THE_NEXT_ANSWER, "turn.steer")
    await studio.send("Use tabs")
    while not (await host.call("session.get", session_id=session))["steering"]:
        await page.evaluate("new Promise(requestAnimationFrame)")
    hold.release()
    await host.call("turn.wait", session_id=session, **turn)
    await page.evaluate("deaf.close()")
    await studio.shows("Use tabs", studio.log)
    await studio.press("Send")
    await expect(studio.field("Message")).to_have_value("")
    assert [each["text"] for each in await host.events(session, "message")].count("Use tabs") == 1

    await studio.field("Message").fill("A private draft")
    await studio.follow("Settings")
    await studio.follow("Browser")
    await studio.press("Log out")
    await host.call("plugin.unload", name="studio")
    await studio.shows("Reconnecting")
    await studio.press("Log out", studio.dialog)
    await expect(studio.dialog.get_by_role("alert")).to_be_visible()
    await host.call("plugin.load", name="studio")
    await expect(page.locator(".offline")).to_have_count(0)
    assert await page.evaluate(DRAFTS)
    await studio.confirm("Log out")
    await studio.shows("Log in to Studio")
    assert await page.evaluate(DRAFTS) == []
    studio.excuse_lost_connections()


async def test_a_first_message_runs_once_but_one_typed_anew_runs_again(studio, host, model):
    page, model.default = studio.page, "Heard."

    async def send_and_lose_the_answer(text):
        await page.evaluate(LOSE_THE_NEXT_ANSWER, "turn.start")
        await studio.send(text)
        await page.wait_for_function("() => window.deaf")
        await page.reload()

    await studio.open(f"sessions?cwd={host.workspace}")
    await send_and_lose_the_answer("Go")
    await studio.press("Send")
    await expect(page.locator(".turn-end")).to_have_count(1)
    assert len((await host.call("session.list"))["sessions"]) == 1

    await send_and_lose_the_answer("More")
    await expect(page.locator(".turn-end")).to_have_count(2)
    await studio.field("Message").fill("")
    await studio.send("More")
    await expect(page.locator(".question")).to_have_text(["Go", "More", "More"])


async def test_what_the_browser_does_not_keep_is_not_lost_unasked(studio, host, model):
    page = studio.page

    async def asks(expected):
        await page.wait_for_function(f"() => ({ASKS_BEFORE_LEAVING})() === {json.dumps(expected)}")

    await studio.open("sessions?new")
    await studio.field("Message").fill("Ask me")
    await asks(False)
    await studio.field("Folder").fill(str(host.workspace))
    await page.locator("[type=file]").set_input_files(IMAGE)
    await expect(page.locator(".composer img")).to_be_visible()
    await studio.follow("Agents")
    await studio.shows("No agents yet")
    await asks(True)
    await studio.follow("Sessions")
    await expect(studio.field("Folder")).to_have_value(str(host.workspace))
    model.script(Call("ask_user", {"question": "Which?"}), "Done.")
    await studio.press("Send")
    await studio.shows("A question for you")
    await asks(False)
    await studio.field("Your answer").fill("That one")
    await asks(True)
    await studio.press("Answer")
    await expect(page.locator(".turn-end")).to_be_visible()
    await asks(False)

    await choose(studio, "Rename")
    await studio.field("Title").fill("A long title")
    await asks(True)
    await page.keyboard.press("Escape")
    await studio.shows("Press Esc again", studio.dialog)
    await expect(studio.field("Title")).to_have_value("A long title")
    await page.keyboard.press("Escape")
    await expect(studio.dialog).to_have_count(0)
    await asks(False)

    await page.locator("[type=file]").set_input_files(IMAGE)
    await studio.send("/rename Short")
    await expect(studio.field("Message")).to_have_value("")
    await expect(page.locator(".composer img")).to_be_visible()
    await choose(studio, "Delete")
    await studio.confirm("Delete")
    await studio.shows("What should the agent do?")
    await asks(False)

    await studio.field("Message").fill("Typed in this tab")
    await page.evaluate("localStorage['hostd.1.draft.new-session'] = '\"Typed in another\"'")
    await asks(True)
    await studio.field("Message").fill("")
    await asks(False)

    await page.evaluate(FILL_STORAGE)
    await studio.field("Message").fill("There is no room for this draft.")
    await asks(True)


async def test_a_late_answer_to_a_closed_dialog_is_told_and_closes_no_other(studio, host):
    page = studio.page
    await studio.open(f"sessions/{await host.session()}")
    await choose(studio, "Rename")
    await studio.field("Title").fill("Late")
    await page.evaluate(HOLD_THE_NEXT_CALL, "session.update")
    await studio.press("Save")
    await studio.press("Cancel")
    await choose(studio, "Change folder")
    await studio.field("Folder").fill("/no/such")
    await page.evaluate("release()")
    await expect(page.locator("h1")).to_have_text("Late")
    await page.evaluate(HOLD_THE_NEXT_CALL, "session.update")
    await studio.press("Save")
    await studio.press("Cancel")
    await page.evaluate("release()")
    await expect(page.locator(".toast.bad")).to_contain_text("/no/such")
