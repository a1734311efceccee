"""The chat in a real pseudo-terminal, read through a terminal emulator."""

import json
import re
import signal
import subprocess

import pytest
from PIL import Image

from hostd.testing.scripted import Call, Fail, Hold, Say

pytestmark = pytest.mark.slow

ESC, CTRL_C, CTRL_D, CTRL_J, CTRL_O, UP = "\x1b", "\x03", "\x04", "\n", "\x0f", "\x1b[A"
IDLE = "> Ask, / for commands"


def shell(command):
    return Call("shell", {"command": command})


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def sessions(hostd):
    with hostd.client() as client:
        return client.list_sessions(cwd=hostd.folder)["sessions"]


def answered(chat, text):
    chat.until(lambda screen: re.search(rf"{re.escape(text)}\n\n{IDLE}", screen))


def test_a_turn_scrolls_by_with_a_live_plan_folded_output_a_diff_and_markdown(hostd, model):
    (hostd.folder / "a.txt").write_text("old\n")
    patch = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"
    model.script(
        Call("update_plan", {"plan": [{"step": "Fix it", "status": "in_progress"}]}),
        shell(r"printf '\033]0;title\007\033[2J'; seq 101 140; exit 3"),
        Call("apply_patch", {"input": patch}),
        hold := Hold("It is **fixed**.\n\nHalf a", then=[" sentence.", finish_plan()]),
        "Bye.",
    )
    chat = hostd.chat(size=(20, 80))
    chat.enter("fix it")
    chat.shows("It is fixed.\n\nHalf a\n\nPlan\n  [>] Fix it\n")
    hold.release()
    chat.shows(f"Bye.\n\nPlan\n  [x] Fix it\n\n{IDLE}")
    chat.shows(" tokens in, ")
    assert (
        "  103\n  … 34 lines more (Ctrl-O) …\n  138\n  139\n  140\n  [exit code 3]\n\n"
        in chat.screen
    )
    assert [chat.screen.count(text) for text in ("> fix it", "Half a sentence.", "Plan")] == [1] * 3
    assert "\x1b[32m  +new" in chat.received
    chat.send(CTRL_O)
    chat.shows("\n120\n121\n")
    chat.send(CTRL_D)
    assert chat.finish() == 0
    assert not re.search(r"\x1b\]0;|\x1b\[2J|\x1b\[\?1049h", chat.received)
    assert chat.screen.endswith(f"hostd resume {sessions(hostd)[0]['session_id']}")


def finish_plan():
    return Call("update_plan", {"plan": [{"step": "Fix it", "status": "completed"}]})


def test_the_composer_takes_lines_pastes_files_pictures_and_history(hostd, model):
    model.default = lambda request: f"Answer {len(model.requests)}."
    subprocess.run(["git", "init", "-q"], cwd=hostd.folder, check=True)
    (hostd.folder / ".gitignore").write_text("cart.log\n")
    for name in ("cart.log", "the cart.py", "shot 1.gif"):
        Image.new("P", (1, 1)).save(hostd.folder / name, "GIF", comment="a")
    chat = hostd.chat()
    chat.send(f"one{CTRL_J}two\\\rthree\x1b[13;2usee @cart")
    chat.shows("\n the cart.py")
    assert "cart.log" not in chat.screen
    chat.send("\t" + pasted("line\x1b[2J\r\n" * 50))
    chat.shows('see @"the cart.py" [paste 1: 50 lines]')
    chat.enter("")
    answered(chat, "Answer 1.")
    assert (
        model.requests[0].last_user
        == 'one\ntwo\nthree\nsee @"the cart.py" ' + "line\n" * 49 + "line"
    )
    chat.enter(pasted(f"'{hostd.folder}/shot 1.gif' ") + "what is this?")
    answered(chat, "Answer 2.")
    assert "image/gif;base64,R0lGODlh" in json.dumps(model.requests[1].body)
    again = hostd.chat()
    again.send(UP)
    again.until(lambda screen: "whatisthis?" in "".join(screen.split()))  # wherever it wraps
    assert (hostd.home / "history").stat().st_mode & 0o777 == 0o600


def test_typing_steers_tab_queues_and_esc_cancels(hostd, model):
    model.script(first := Hold("Going", then=shell("true")), "Steered.", last := Hold("Next one"))
    chat = hostd.chat("'begin now'")
    chat.shows("Going")
    chat.send("afterwards\tturn left\r")
    chat.shows("↳ queued: afterwards\n  ↳ steering: turn left")
    first.release()
    chat.shows("Steered.\n\n> afterwards\n\nNext one")
    assert [request.last_user for request in model.requests] == [
        "begin now",
        "turn left",
        "afterwards",
    ]
    assert "↳" not in chat.screen
    chat.send(ESC)
    answered(chat, "Next one\n\nCancelled.")
    last.disconnected.wait()
    chat.send(f"a draft{CTRL_C}{CTRL_C}")
    chat.shows("Ctrl-C again to leave")
    chat.send(CTRL_C)
    assert chat.finish() == 0


def test_one_key_approves_but_the_start_of_a_word_does_not(hostd, model):
    model.script(shell("touch first"), shell("touch second"), shell("touch third"), "Done.")
    chat = hostd.chat("-a untrusted go")
    chat.shows("[y] Yes")
    chat.send("\ryesterday\r")
    chat.send("t\r")
    chat.shows("What should it do instead?")
    chat.enter("use git")
    chat.until(lambda screen: "│ $ touch second" in screen and "[y] Yes" in screen)
    assert "use git" in model.requests[1].tool_results[0]
    chat.send("y")
    chat.until(lambda screen: "│ $ touch third" in screen and "[y] Yes" in screen)
    with hostd.client() as client:
        [approval] = client.list_approvals()["approvals"]
        client.respond(approval["approval_id"], "deny")
    chat.shows("Answered elsewhere")
    chat.shows("Done.")
    chat.shows("\n\n> yesterday")
    assert [path.name for path in hostd.folder.iterdir()] == ["second"]


def test_a_sub_agents_question_comes_up_and_a_strangers_does_not(hostd, model):
    model.script(shell("touch other"))
    hostd("call", "host.info")
    with hostd.client() as client:
        other = client.create_session("/", approval_policy="untrusted")["session_id"]
        client.subscribe(other)
        client.start_turn(other, "elsewhere")
        next(event for event in client.events(other) if event["type"] == "approval.requested")
        model.script(Call("spawn_agents", {"tasks": ["make it"]}), shell("touch made"))
        chat = hostd.chat("-a untrusted go")
        chat.shows("[y] Yes")
        assert "A sub-agent needs approval" in chat.screen
        assert "touch other" not in chat.screen
        chat.send(ESC)
        answered(chat, "Cancelled.")
        client.close_session(other)
    assert not (hostd.folder / "made").exists()


def test_a_turn_outlives_its_terminal_and_resume_attaches_again(hostd, model):
    model.script("Other.", hold := Hold("Busy", then=shell("touch made")), "Finished.")
    chat = hostd.chat("-a untrusted 'an older task'")
    answered(chat, "Other.")
    chat.enter("/new")
    chat.shows("A new session.")
    chat.enter("the long task")
    chat.shows("Busy")
    chat.kill(signal.SIGHUP)
    chat.finish()
    hold.release()
    again = hostd.at_terminal("hostd resume")
    again.shows("> running · the long task\n  just now · an older task")
    again.enter("long")
    again.shows("[y] Yes")
    assert "> the long task\n\nBusy\n\n$ touch made" in again.screen
    again.enter("y")
    answered(again, "Finished.")
    again.enter("/resume")
    again.shows("Which session?")
    again.enter("an older")
    again.shows("> an older task\n\nOther.")


@pytest.mark.parametrize(
    ("command", "advice"),
    [("/model other hihg", "The effort is one of"), ("/runtime nativ", "The runtime is one of")],
)
def test_a_mistyped_setting_is_refused_before_it_can_fail_a_turn(hostd, command, advice):
    chat = hostd.chat()
    chat.enter(command)
    chat.until(lambda screen: advice in screen or "Model: " in screen or "Runtime: " in screen)
    assert advice in chat.screen


def test_settings_change_by_name_or_from_a_list_and_show_in_the_status_line(hostd, model):
    config = hostd.home / "config.toml"
    config.write_text(f"model_context_window = 100000\n{config.read_text()}")
    model.script(Say("Hello.", input_tokens=25_000), "The summary.", Fail(401, "a wrong key"))
    chat = hostd.chat()
    chat.enter("/model other")
    chat.enter("/approvals")
    chat.shows("> on-request (now)")
    chat.enter("\x1b[B")
    chat.enter("hi")
    chat.shows("other · danger-full-access · 25% of window · untrusted")
    assert model.requests[0].body["model"] == "other"
    for command, effect in (
        ("/status", "of 100,000"),
        ("/help", "Ctrl-O"),
        ("/mcp", "No MCP server"),
        ("/memory", "Nothing is remembered"),
        ("/skills", "There are no skills"),
        ("/runtime native", "Runtime: native."),
        ("/stauts", "Did you mean /status?"),
        ("/a.b", "no command /a.b"),
        ("/model other high", "other · high · "),
        ("/rename Billing", "now called"),
        ("/copy", "clipboard."),
        ("/export notes.md", "Saved as"),
        ("/compact", "Compacted"),
        ("/usr/bin is no command", "a wrong key"),
        ("/agent absent", "\n> /agent absent"),
    ):
        chat.enter(command)
        chat.shows(effect)
    assert "\x1b]52;c;SGVsbG8u\a" in chat.received
    assert "Hello." in (hostd.folder / "notes.md").read_text()


def test_rewind_shows_what_it_changes_and_can_be_undone_and_forked(hostd, model):
    made = hostd.folder / "made"
    model.script("First.", shell("echo new > made"), "Second.", "Third.")
    chat = hostd.chat("'task one'")
    answered(chat, "First.")
    chat.enter("task two")
    answered(chat, "Second.")
    chat.enter("/diff")
    chat.shows("\n+new\n")
    chat.send(ESC)
    chat.shows("Esc again")
    chat.send(ESC)
    chat.shows("Go back to before:\n> task two")
    chat.enter("")
    chat.shows("This undoes 1 turn and changes 1 file.")
    assert "\n-new\n" in chat.screen
    chat.enter("y")
    chat.until(lambda screen: re.search(r"Restored made.*> task two\n", screen, re.DOTALL))
    assert not made.exists()
    chat.enter(f"{CTRL_C}/undo")
    chat.shows("The rewind is undone.")
    assert made.read_text() == "new\n"
    chat.enter("/fork")
    chat.enter("task three")
    answered(chat, "Third.")
    assert "task two" in model.requests[-1].text
    assert len(sessions(hostd)) == 2


def test_a_narrow_window_without_colour_loses_no_text_and_keeps_no_empty_session(hostd, model):
    words = "这是一个很长的中文句子用来测试换行"
    model.script(f"{words}\n\n| key | value |\n|-|-|\n| averyveryverylongkey | 1 |\n\nEnd.")
    chat = hostd.chat(size=(10, 20), NO_COLOR="1")
    chat.enter("你好")
    chat.until(lambda screen: re.search(r"End\.\n[^>]*\n\n> Ask", screen))
    assert model.requests[0].last_user == "你好"
    assert chat.screen.replace("\n", "").count(words) == 1
    assert "…\n─" not in chat.screen
    assert not re.search(r"\x1b\[(\d+;)*(3|4|9)\d(;\d+)*m", chat.received)
    chat.enter("/new")
    chat.shows("A new session.")
    chat.enter("/exit")
    assert chat.finish() == 0
    assert [session["title"] for session in sessions(hostd)] == ["你好"]


def test_the_chat_goes_on_after_another_client_closes_or_deletes_its_session(hostd, model):
    model.script("First.", "From elsewhere.")
    hostd("call", "host.info")
    chat = hostd.chat("你好", OURS="exported")
    answered(chat, "First.")
    session_id = sessions(hostd)[0]["session_id"]
    with hostd.client() as client:
        client.close_session(session_id)
        client.run_turn(session_id, "meanwhile")
        answered(chat, "First.\n\n> meanwhile\n\nFrom elsewhere.")
        chat.enter('!echo "[$OURS]"')
        chat.shows("[exported]")
        client.call("session.delete", {"session_id": session_id})
    chat.shows("was deleted")
    chat.send(CTRL_D)
    assert chat.finish() == 0
    assert "hostd resume" not in chat.screen


def test_a_new_session_keeps_the_users_choices_and_leaves_the_rest_to_an_agent(hostd):
    hostd("call", "agent.save", '{"name": "careful", "preset": {"sandbox_mode": "read-only"}}')
    chat = hostd.chat("-a untrusted")
    chat.enter("/new")
    chat.shows("A new session.")
    chat.enter("/agent careful")
    chat.shows("agent careful · read-only · untrusted")


def test_a_command_of_the_users_is_cancelled_and_the_chat_survives_the_daemon(fresh, model):
    fresh.use(model)
    model.script("Still here.")
    chat = fresh.chat()
    chat.enter("!echo be''gun; sleep 300")
    chat.shows("  begun")
    chat.send(ESC)
    chat.until(lambda screen: "[stopped]" in screen and "Esc stops" not in screen)
    with fresh.client() as client:  # the output is reported after it is drawn
        client.subscribe(session_id := sessions(fresh)[0]["session_id"], after=0)
        next(event for event in client.events(session_id) if event["type"] == "message")
    fresh("stop")
    chat.shows("Your next message")
    chat.enter("hello?")
    answered(chat, "Still here.")
    assert chat.screen.count("  begun") == 1
    assert "begun\n[stopped by the user]" in model.requests[0].text
    fresh("stop")
    chat.until(lambda screen: screen.count("Your next message") == 2)
    fresh("call", "host.info")
    chat.until(lambda screen: screen.count("Connected again.") == 2)


def test_a_prompt_is_started_by_its_name_with_arguments(hostd, model):
    (prompts := hostd.folder / ".claude" / "commands").mkdir(parents=True)
    (prompts / "fix.md").write_text("Fix issue $1.")
    model.script("Fixed.")
    chat = hostd.chat()
    chat.enter("/fix 12")
    answered(chat, "Fixed.")
    assert "Fix issue 12." in model.requests[0].text


def test_a_plugins_slash_command_answers_or_prompts(hostd, model):
    (plugin := hostd.folder / "slashes.py").write_text(
        "from runtime_bridge import Prompt, hookimpl\n"
        "@hookimpl\n"
        "def hostd_setup(bridge):\n"
        "    bridge.add_command('to-upper', lambda text: text.upper())\n"
        "    bridge.add_command('review', lambda: Prompt('Look closely.'))\n"
    )
    model.script("Looked.")
    chat = hostd.chat()
    assert hostd("plugin", "load", str(plugin)).returncode == 0
    chat.enter("/to-upper quiet words")
    chat.shows("QUIET WORDS")
    chat.enter("/slashes:review")
    answered(chat, "Looked.")
    assert model.requests[0].last_user == "Look closely."
    assert hostd("plugin", "unload", "slashes").returncode == 0


def test_a_question_is_answered_from_its_options_or_in_other_words(hostd, model):
    colour = Call("ask_user", {"question": "Colour?", "options": ["red", "blue"]})
    model.script(colour, Call("ask_user", {"question": "Name?"}), "Done.")
    chat = hostd.chat()
    chat.enter("go")
    chat.shows("> red\n  blue")
    chat.enter("\x1b[B")
    chat.shows("Your answer")
    chat.enter("Ada")
    answered(chat, "Done.")
    assert [result.split()[-1] for result in model.requests[2].tool_results] == ["blue", "Ada"]


@pytest.mark.slow
def test_a_plan_is_revised_by_typing_and_started_with_a_key(hostd, model):
    model.script(
        "## Proposed plan\nFirst.", "## Proposed plan\nSecond.", shell("touch made"), "Ok."
    )
    chat = hostd.chat(HOSTD_NOTIFY_AFTER="0")
    chat.enter("/plan make a file")
    chat.shows("Start on this plan?")
    chat.enter("also test it")
    chat.until(lambda screen: re.search(r"Second\..*Start on this plan", screen, re.DOTALL))
    assert model.requests[1].last_user == "also test it"
    chat.shows("· plan mode ·")
    chat.send("y")
    answered(chat, "Ok.")
    assert (hostd.folder / "made").exists()
    chat.until(lambda _: "\x1b]9;hostd: Ok.\x07" in chat.received)


@pytest.mark.slow
def test_long_work_is_announced_also_if_a_short_queued_turn_ends_it(hostd, model):
    model.script(first := Hold("Going", then=shell("sleep 1")), "Slept.", "Last.")
    chat = hostd.chat("'begin now'", HOSTD_NOTIFY_AFTER="1")
    chat.shows("Going")
    chat.send("afterwards\t")
    chat.shows("queued: afterwards")
    first.release()
    chat.until(lambda _: "\x1b]9;hostd: Last.\x07" in chat.received)
    assert "hostd: Slept." not in chat.received


@pytest.mark.slow
def test_leaving_offers_to_stop_what_runs_and_what_is_kept_still_asks(hostd, model):
    server = Call("background_start", {"command": "sleep 300", "wait_ms": 0})
    model.script(server, hold := Hold("Busy", then=Call("ask_user", {"question": "Colour?"})))
    chat = hostd.chat("-c model_reasoning_effort=low go")
    chat.shows("Busy")
    chat.enter("/new")
    chat.shows("Still running: 1 turn; sleep 300")
    chat.shows("[k] Keep")
    chat.send("k")
    chat.shows("A new session.")
    hold.release()
    chat.shows("Another session asks: Colour?")
    chat.enter("/status")
    chat.until(lambda screen: re.search(r"effort +low", screen))
    chat.send(CTRL_D)
    chat.shows("[s] Stop")
    chat.send("s")
    assert chat.finish() == 0
    with hostd.client() as client:
        [old] = sessions(hostd)
        turn_id = client.get_session(old["session_id"])["turns"][0]
        assert client.wait_turn(old["session_id"], turn_id)["status"] == "aborted"
        assert client.background_list(session_id=old["session_id"])["commands"] == []
