import json

from hostd.testing.scripted import Call, Hold

ASK = "hostd run --approval untrusted go"


def touch(name):
    return Call("shell", {"command": f"touch {name}"})


def test_the_answer_streams_and_shows_once(hostd, model):
    model.script(hold := Hold("One \x1b[2Jhalf", then=" and the other."))
    terminal = hostd.at_terminal("hostd run go", NO_COLOR="1")
    terminal.expect_exact("One half")
    hold.release()
    assert terminal.finish() == 0
    assert terminal.screen.count("One half") == 1
    assert "One half and the other.\n" in terminal.screen
    assert "\x1b" not in terminal.received.replace("\r\x1b[K", "")


def test_the_answer_shows_once_through_a_pipe_too(hostd, model):
    model.script("The answer.")
    terminal = hostd.at_terminal("hostd run go | cat")
    terminal.finish()
    assert terminal.received.count("The answer.") == 1


def test_ctrl_c_cancels_the_turn(hostd, model):
    model.script(hold := Hold("Let me"))
    terminal = hostd.at_terminal("hostd run go")
    terminal.expect_exact("Let me")
    terminal.sendintr()
    assert terminal.finish() == 130
    hold.disconnected.wait()
    assert "aborted" in terminal.screen


def test_the_whole_diff_is_asked_about_though_every_stream_is_redirected(hostd, model):
    added = "".join(f"+line {number}\n" for number in range(300))
    patch = f"*** Begin Patch\n*** Add File: a.txt\n{added}*** End Patch"
    model.script(Call("apply_patch", {"input": patch}), "Done.")
    terminal = hostd.at_terminal(f"echo y | {ASK} >out 2>err")
    terminal.expect(r"Allow all 30\d lines\?")
    assert all(f"+line {number}\x1b" in terminal.received for number in range(300))
    assert not (hostd.folder / "a.txt").exists()
    terminal.sendline("y")
    assert terminal.finish() == 0
    assert (hostd.folder / "a.txt").exists()
    assert (hostd.folder / "out").read_text() == "Done.\n"
    assert "+line 0" in (hostd.folder / "err").read_text()


def test_a_command_cannot_hide_and_a_refusal_tells_the_model_why(hostd, model):
    model.script(hold := Hold(then=touch("a #\x1b[2K\r$ ls")), "Fine.")
    terminal = hostd.at_terminal(ASK)
    hold.started.wait()
    terminal.sendline("y")  # typed ahead, so no answer
    terminal.expect_exact("y\r\n")
    hold.release()
    terminal.expect_exact("Allow?")
    assert r"│ $ touch a #\x1b[2K\r$ ls" in terminal.screen
    terminal.sendline("a good idea?")
    terminal.expect_exact("Allow?")
    terminal.sendline("n use git instead")
    assert terminal.finish() == 0
    assert "use git instead" in model.requests[1].tool_results[0]
    assert not (hostd.folder / "a").exists()


def test_a_question_ends_when_another_client_answers_or_on_ctrl_c(hostd, model):
    model.script(touch("first"), touch("second"))
    terminal = hostd.at_terminal(ASK)
    terminal.expect_exact("Allow?")
    with hostd.client() as client:
        [approval] = client.list_approvals()["approvals"]
        client.respond(approval["approval_id"], "allow")
        terminal.expect_exact("Answered elsewhere.")
        terminal.expect_exact("Allow?")
        terminal.sendintr()
        assert terminal.finish() == 130
        assert client.list_approvals()["approvals"] == []
    assert [path.name for path in hostd.folder.iterdir()] == ["first"]


def test_a_dumb_terminal_takes_one_task_a_line(hostd, model):
    model.script(Hold("Slowly"), "Second answer.")
    terminal = hostd.at_terminal("hostd", TERM="dumb")
    terminal.expect_exact("> ")
    terminal.sendline("first task")
    terminal.expect_exact("Slowly")
    terminal.sendintr()
    terminal.expect_exact("> ")
    terminal.sendline("second task")
    terminal.expect_exact("Second answer.")
    terminal.expect_exact("> ")
    terminal.sendeof()
    assert terminal.finish() == 0
    assert "first task" in model.requests[1].text
    [session] = json.loads(hostd("sessions", "--here", "--json").stdout)["sessions"]
    assert terminal.screen.endswith(f"hostd resume {session['session_id']}")


def test_resume_replays_and_takes_over_a_waiting_question(hostd, model):
    model.script("Earlier answer.", touch("made"), "Later answer.")
    hostd("run", "--session", "detached", "--approval", "untrusted", "earlier task")
    with hostd.client() as client:
        client.subscribe("detached")
        client.start_turn("detached", "later task", approvals="wait")
        next(event for event in client.events("detached") if event["type"] == "approval.requested")
    terminal = hostd.at_terminal("hostd resume --last", TERM="dumb")
    terminal.expect_exact("Allow?")
    assert "> earlier task\nEarlier answer.\n\n> later task\n$ touch made" in terminal.screen
    terminal.sendline("y")
    terminal.expect_exact("Later answer.")
    terminal.expect_exact("> ")
    terminal.sendline("/exit")
    assert terminal.finish() == 0
    assert (hostd.folder / "made").exists()


def test_a_sub_agents_question_is_asked_once(hostd, model):
    model.script(Call("spawn_agents", {"tasks": ["make it"]}), touch("made"), "Made.", "Done.")
    terminal = hostd.at_terminal(ASK)
    terminal.shows("A sub-agent needs approval")
    terminal.shows("Allow?")
    terminal.sendline("y")
    assert terminal.finish() == 0
    assert terminal.screen.count("Allow?") == 1
    assert (hostd.folder / "made").exists()


CAUTIOUS_PROVIDER = """
from runtime_bridge import ModelError, ModelInfo, Provider, hookimpl

class Cautious(Provider):
    async def describe(self, route):
        return ModelInfo(notice="This model is small.", consent="Download 3 GB?")

    async def complete(self, request, on_delta):
        raise ModelError("bad_request", "The download began.")

@hookimpl
async def hostd_setup(bridge):
    bridge.add_provider("cautious", Cautious())
"""


def test_a_download_is_asked_about_first_or_with_no_terminal_announced(hostd, tmp_path):
    (tmp_path / "cautious.py").write_text(CAUTIOUS_PROVIDER)
    with (hostd.home / "config.toml").open("a") as config:
        config.write('wire_api = "cautious"\n')
    hostd("call", "config.reload")
    with hostd.client() as client:
        client.load_plugin(path=tmp_path / "cautious.py")
        for answer in "yn":
            terminal = hostd.at_terminal("hostd run go")
            terminal.expect_exact("Download 3 GB? [y/N]")
            terminal.sendline(answer)
            terminal.finish()
            assert "This model is small." in terminal.screen
            assert ("The download began." in terminal.screen) == (answer == "y")
        chat = hostd.chat()
        chat.enter("go")
        chat.shows("Download 3 GB?\n\nContinue?")
        chat.enter("n")
        chat.shows("`hostd login`.\n\n> go\n")
        unattended = hostd("run", "go").stderr
        client.unload_plugin("cautious")
    assert "Download 3 GB?" in unattended
    assert "The download began." in unattended


def test_a_watch_asks_before_it_runs_code_that_an_agent_could_have_written(hostd):
    (plugin := hostd.folder / "watched.py").write_text(CAUTIOUS_PROVIDER)
    hostd("call", "session.create", json.dumps({"cwd": str(hostd.folder)}))
    terminal = hostd.at_terminal("hostd plugin load --watch watched.py")
    terminal.expect_exact("Watching")
    for answer, outcome in (("n", "not approved"), ("y", "watched: active")):
        plugin.write_text(f"{plugin.read_text()}# {answer}\n")
        terminal.expect_exact("Reload it? [y/N]", timeout=20)
        terminal.sendline(answer)
        terminal.expect_exact(outcome)
    assert terminal.screen.count("not approved") == 1
    with hostd.client() as client:
        client.unload_plugin("watched")


def test_a_question_takes_a_number_or_words_and_ctrl_d_skips_it(hostd, model):
    ask = Call("ask_user", {"question": "Which\x1b[2J?", "options": ["red", "blue"]})
    model.script([ask, ask, ask], "Done.")
    terminal = hostd.at_terminal("hostd run go")
    for keys in ("2\n", "green\n", "\x04"):
        terminal.expect_exact("skips):")
        terminal.send(keys)
    assert terminal.finish() == 0
    first, second, third = model.requests[1].tool_results
    assert (first.split()[-1], second.split()[-1], third.split()[0]) == ("blue", "green", "Nobody")
    assert "\x1b[2J" not in terminal.received
