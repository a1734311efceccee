"""`hostd run` as a script or CI sees it: with pipes, and no terminal."""

import json
import os
import signal

from PIL import Image

from hostd.testing.scripted import Call, Fail, Hold, Say

PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"
HEAVY = {"pydantic", "anyio", "asyncio", "rich", "structlog", "runtime_bridge", "dataclasses"}


def test_the_work_goes_to_stderr_and_only_the_answer_to_stdout(hostd, model):
    (hostd.folder / "a.txt").write_text("old\n")
    steps = [{"step": "Read", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    model.script(
        ["I will look.", Call("update_plan", {"plan": steps})],
        Call("shell", {"command": "cat a.txt; exit 3"}),
        Call("apply_patch", {"input": PATCH}),
        "Fixed \x1b]0;title\x07it.",
    )
    done = hostd("run", "fix", "it")
    assert (done.returncode, done.stdout) == (0, "Fixed it.\n")
    assert (
        "I will look.\nPlan\n  [x] Read\n  [>] Fix\n"
        "$ cat a.txt; exit 3\n  old\n  [exit code 3]\napply_patch a.txt\n"
    ) in done.stderr
    assert done.stderr.endswith("  -old\n  +new\n")
    assert model.requests[0].last_user == "fix it"


def test_json_is_one_event_a_line_from_the_first_to_the_last(hostd, model):
    model.script(Say(["a\x9b", "b"]))
    done = hostd("run", "--json", "hi")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("session.created", "turn.finished")
    assert events[-1]["text"] == "a\x9bb"
    assert "\x9b" not in done.stdout


def test_the_callers_folder_environment_input_and_picture_reach_the_turn(hostd, model):
    hostd("call", "host.info")
    (hostd.folder / "sub").mkdir()
    Image.new("P", (1, 1)).save(hostd.folder / "p.gif", comment="a")
    model.script(Call("shell", {"command": 'echo "$LATER in $PWD"'}), "ok")
    env = {"LATER": "exported", "LATIN": os.fsdecode(b"caf\xe9")}
    done = hostd("run", "-C", "sub", "-i", "p.gif", "explain", input="\ufeffa log\n", env=env)
    assert done.returncode == 0, done.stderr
    assert model.requests[0].last_user == "explain\n\n<stdin>\na log\n</stdin>"
    assert "image/gif;base64,R0lGODlh" in json.dumps(model.requests[0].body)
    assert f"exported in {hostd.folder / 'sub'}" in model.requests[1].tool_results[0]


def test_a_failed_turn_exits_with_1_and_says_why(hostd, model):
    model.script(Fail(401, "the key is wrong"))
    done = hostd("run", "hi")
    assert (done.returncode, done.stdout) == (1, "")
    assert "the key is wrong" in done.stderr


def test_with_no_terminal_a_question_is_denied_and_listed_with_the_way_out(hostd, model):
    model.script(Call("shell", {"command": ["touch", "a file"]}), "I could not.")
    done = hostd("run", "--approval", "untrusted", "go")
    assert (done.returncode, done.stdout) == (0, "I could not.\n")
    assert "Denied:\n  $ touch 'a file'" in done.stderr
    assert "--approval never" in done.stderr
    assert not (hostd.folder / "a file").exists()


def test_what_a_rule_forbids_is_not_blamed_on_the_missing_terminal(hostd, model):
    (hostd.folder / ".hostd").mkdir()
    (hostd.folder / ".hostd/policy.toml").write_text('rules = [{command="ls", decision="deny"}]')
    model.script(Call("shell", {"command": "ls"}), "I could not.")
    done = hostd("run", "go")
    assert "Denied:\n  $ ls" in done.stderr
    assert "terminal" not in done.stderr


def test_an_edit_of_the_settings_that_was_refused_is_mentioned(hostd, model):
    model.script("Hello.")
    hostd("call", "host.info")
    (hostd.home / "config.toml").write_text("sandbox_mode = read-only")
    hostd("call", "config.reload")
    done = hostd("run", "hi")
    assert done.stdout == "Hello.\n"
    assert "line 1, column 16). The last good settings stay" in done.stderr


def test_a_named_session_goes_on_where_it_was(hostd, model):
    model.script("Noted.", "Blue.")
    hostd("run", "--session", "colours", "I like blue")
    assert hostd("run", "--session", "colours", "-m", "other", "which?").stdout == "Blue.\n"
    assert "I like blue" in model.requests[1].text
    assert model.requests[1].body["model"] == "other"
    assert hostd("run", "--session", "colours", "-C", "/", "hi").returncode == 2


def test_a_busy_session_refuses_and_a_killed_command_aborts_its_turn(hostd, model):
    model.script(hold := Hold())
    first = hostd.start("run", "--session", "busy", "-")
    first.stdin.write("go")
    first.stdin.close()
    hold.started.wait()
    assert hostd("run", "--session", "busy", "too").returncode == 1
    assert not hold.disconnected.is_set()
    first.kill()
    hold.disconnected.wait()


def test_a_reader_that_has_left_is_no_error_to_report(hostd, model):
    model.script("An answer.")
    reader, writer = os.pipe()
    os.close(reader)
    done = hostd("run", "hi", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, "")


def test_run_and_call_import_nothing_heavy(hostd, model):
    hostd("call", "host.info")
    model.script("ok")
    for args in (["run", "hi"], ["call", "host.info"]):
        done = hostd(*args, env={"PYTHONPROFILEIMPORTTIME": "1"})
        modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0
        assert "hostd.client" in modules
        assert not modules & (HEAVY | {"importlib.metadata", "hostd.daemon"})
        assert not any(module.startswith("hostd_") for module in modules)


def test_a_typed_answer_goes_to_stdout_and_a_file_and_c_sets_a_key(hostd, model):
    (hostd.folder / "schema.json").write_text('{"type": "object", "required": ["ok"]}', "utf-8-sig")
    model.script("Yes.", '```json\n{"ok":true}\n```', *["No."] * 3)
    options = "--output-schema", "schema.json", "-o", "out.json"
    done = hostd("run", *options, "-c", "model_reasoning_effort=high", "Well?")
    assert (done.returncode, done.stdout) == (0, '{"ok": true}\n')
    assert (hostd.folder / "out.json").read_text() == '{"ok": true}'
    assert model.requests[0].body["reasoning"]["effort"] == "high"
    failed = hostd("run", *options, "Well?")
    assert (failed.returncode, failed.stdout, (hostd.folder / "out.json").read_text()) == (
        1,
        "",
        "",
    )
    assert hostd("run", "-o", "missing/out.json", "Well?").returncode == 2
