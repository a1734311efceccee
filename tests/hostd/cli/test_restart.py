"""`hostd restart` hands a working daemon over to a new process."""

import json
import os
import signal
import socket
import sys
import urllib.request

import pytest

from hostd.client import stop_daemon
from hostd.client.lifecycle import is_alive
from hostd.home import Home
from hostd.testing.scripted import Call, Hold
from verify.kit import wait_until
from verify.kit.temporal import INSTALL, TemporalServer, find_temporal

SECRET = "made-up-secret-of-one-session"
PLUGIN = """
from runtime_bridge import hookimpl

async def page(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"hello"})

@hookimpl
async def hostd_setup(bridge):
    bridge.add_route("/mine", page)
    bridge.add_method("mine.hello", lambda: {"said": "hello"})
"""


def shell(command):
    return Call("shell", {"command": command})


def until(client, session_id, event_type):
    return next(event for event in client.events(session_id) if event["type"] == event_type)


def result_of(client, reply):
    while not reply.done:
        client.receive()
    return reply.result()


def says(process, text):
    while text not in (line := process.stderr.readline()):
        assert line, f"it never said {text!r}"


@pytest.fixture
def running(fresh, model):
    fresh.use(model)
    assert fresh("restart").returncode == 0
    return fresh


@pytest.mark.slow
def test_a_turn_goes_on_with_its_approval_steering_environment_and_checkpoint(
    running, model, tmp_path
):
    calls = [shell("echo 1 >> runs"), shell('echo "$MINE" >> runs'), shell("echo 3 >> runs")]
    model.script(calls, "Done.")
    (tmp_path / "mine.py").write_text(PLUGIN)
    with running.client() as client:
        client.call("plugin.load", {"path": tmp_path / "mine.py"})
        before, url = client.info(), client.call("http.url")
        session_id = client.create_session(running.folder, approval_policy="untrusted")[
            "session_id"
        ]
        session = {"session_id": session_id}
        client.subscribe(session_id)
        env = {"MINE": "kept", "MY_TOKEN": SECRET, "PATH": os.defpath}
        turn = client.send("turn.run", session | {"input": "Go.", "env": env})
        client.respond(until(client, session_id, "approval.requested")["approval_id"], "allow")
        waiting = until(client, session_id, "approval.requested")
        client.steer_turn(session_id, "And be brief.")

        assert "1 turn" in running("restart").stdout

        assert client.info()["started"] != before["started"]
        assert [each["approval_id"] for each in client.list_approvals()["approvals"]] == [
            waiting["approval_id"]
        ]
        client.respond(waiting["approval_id"], "allow")
        last = until(client, session_id, "approval.requested")
        assert last["command"] == "echo 3 >> runs"
        client.respond(last["approval_id"], "allow")
        result = result_of(client, turn)
        logged = [event["type"] for event in client.read_events(session_id)["events"]]
        assert client.call("mine.hello") == {"said": "hello"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url['url']}/mine") as page:
            assert page.read() == b"hello"
        assert "+1\n+kept\n+3\n" in client.call("rewind.diff", session)["diff"]
        [record] = client.call("audit.query", {"kind": "turn"})["records"]

    assert (result["status"], result["turn_id"]) == ("completed", waiting["turn_id"])
    assert (running.folder / "runs").read_text() == "1\nkept\n3\n"
    for event_type in ("tool.started", "tool.finished", "approval.requested", "approval.resolved"):
        assert logged.count(event_type) == 3
    assert "And be brief." in model.requests[1].text
    assert record["steps"] == 2
    stop_daemon(running.home)
    stored = (file for file in running.home.rglob("*") if file.is_file())
    assert not [file for file in stored if SECRET.encode() in file.read_bytes()]


@pytest.mark.slow
def test_the_gate_stays_closed_for_a_plugin_that_checks_calls_and_is_down(running, tmp_path):
    def status():
        call = {"session_id": session_id, "name": "update_plan", "arguments": {"plan": []}}
        return client.call("tool.call", call)["status"]

    guard = "    import os; os._exit(1)\n@hookimpl\ndef hostd_verdict(action): ..."
    (path := tmp_path / "mine.py").write_text(PLUGIN + guard)
    assert running("plugin", "load", str(path)).returncode == 1
    path.write_text("import missing_library")
    assert running("restart").returncode == 0
    with running.client() as client:
        session_id = client.create_session(running.folder)["session_id"]
        assert status() == "denied"
        client.call("plugin.unload", {"name": "mine"})
        assert status() == "completed"


@pytest.mark.slow
def test_a_running_call_finishes_first_and_hostd_run_misses_no_event(running, model):
    os.mkfifo(fifo := running.folder / "fifo")
    model.script(Call("background_start", {"command": "sleep 300", "wait_ms": 0}))
    model.script(shell("cat fifo"), "Done.")
    run = running.start("run", "--json", "Go.")
    run.stdin.close()
    with fifo.open("w") as pipe:
        restart = running.start("restart")
        says(restart, "sleep 300")
        says(restart, "a call to shell")
        pipe.write("finished")
    assert "1 turn" in restart.stdout.read()
    events = [json.loads(line) for line in run.stdout]
    assert run.wait() == 0
    numbers = [event["seq"] for event in events if "seq" in event]
    assert numbers == list(range(1, len(numbers) + 1))
    assert "finished" in model.requests[2].tool_results[1]
    assert "Background command 1 ended" in model.requests[2].text


@pytest.mark.slow
def test_a_raw_clients_open_turn_points_to_turn_wait(running, model):
    model.script(hold := Hold(then=shell("echo once >> runs")), "Done.")
    with running.client() as client, socket.socket(socket.AF_UNIX) as raw:
        session = {"session_id": client.create_session(running.folder)["session_id"]}
        raw.connect(str(running.home / "hostd.sock"))
        request = {"jsonrpc": "2.0", "id": 1, "method": "turn.run"}
        raw.sendall(json.dumps(request | {"params": session | {"input": "Go."}}).encode() + b"\n")
        hold.started.wait()
        restart = running.start("restart")
        says(restart, "the model")
        hold.release()
        with raw.makefile() as lines:
            answer, last = map(json.loads, lines)
        error = answer["error"]["data"]
        assert (error["kind"], last["method"]) == ("restarting", "host.restarting")
        assert client.call("turn.wait", session | {"turn_id": error["turn_id"]})["text"] == "Done."
    assert restart.wait() == 0
    assert (running.folder / "runs").read_text() == "once\n"


@pytest.mark.slow
def test_a_restart_that_fails_or_is_called_off_changes_nothing(running, model, tmp_path):
    model.script(hold := Hold(then=shell("true")), "Done.")
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    with running.client() as client:
        client.call("plugin.load", {"path": plugin})
        before = client.info()["started"]
        session_id = client.create_session(running.folder)["session_id"]
        turn = client.send("turn.run", {"session_id": session_id, "input": "Go."})
        hold.started.wait()

        plugin.write_text("raise RuntimeError('no such luck')")
        failed = running("restart")
        assert failed.returncode == 1
        assert "no such luck" in failed.stderr

        plugin.write_text(PLUGIN)
        restart = running.start("restart")
        says(restart, "Waiting")
        restart.send_signal(signal.SIGINT)
        restart.wait()
        hold.release()
        assert result_of(client, turn)["text"] == "Done."
        assert client.info()["started"] == before


@pytest.mark.slow
def test_a_job_and_its_sub_agent_go_on_and_a_queued_job_keeps_its_environment(running, model):
    model.script(Call("spawn_agents", {"tasks": ["Help."]}), hold := Hold(then=shell("true")))
    model.script("Helped.", *[shell('echo "$MINE" >> runs'), "Done."] * 2)
    with running.client() as client:
        client.call("config.set", {"key": "plugins.jobs.concurrency", "value": 1})
        client.call("plugin.reload", {"name": "jobs"})
    jobs = json.dumps({"task": "Go.", "cwd": str(running.folder)}) + "\n"
    (running.folder / "jobs.jsonl").write_text(jobs * 2)
    submit = running.start("jobs", "submit", "jobs.jsonl", "--wait", "--json", env={"MINE": "kept"})
    hold.started.wait()
    restart = running.start("restart")
    says(restart, "the model")
    hold.release()
    assert "2 turns" in restart.stdout.read()
    ended = [json.loads(line) for line in submit.stdout]
    assert [(job["status"], job["attempt"]) for job in ended] == [("completed", 1)] * 2
    assert (running.folder / "runs").read_text() == "kept\nkept\n"


@pytest.mark.slow
def test_the_chat_keeps_its_open_approval(running, model):
    model.script(shell("echo once >> runs"), "All done.")
    chat = running.chat("--approval untrusted")
    chat.enter("Go.")
    chat.shows("tell the model why")
    assert "1 turn" in running("restart").stdout
    chat.send("y")
    chat.shows("All done.")
    assert "connects again" not in chat.screen
    assert (running.folder / "runs").read_text() == "once\n"


def test_a_clients_tool_is_attached_again_before_the_turn_goes_on(running, model):
    def look_up() -> str:
        """Look it up."""
        return "found"

    model.script(hold := Hold(then=Call("look_up")), "Done.")
    with running.client() as client:
        session_id = client.create_session(running.folder)["session_id"]
        client.attach_tools(session_id, [look_up])
        turn = client.send("turn.run", {"session_id": session_id, "input": "Go."})
        hold.started.wait()
        restart = client.send("host.restart")
        assert next(client.notifications())["method"] == "host.waiting"
        hold.release()
        assert result_of(client, restart) == {"turns": 1}
        assert result_of(client, turn)["status"] == "completed"
    assert model.requests[1].tool_results == ["found"]


@pytest.mark.slow
def test_a_slow_call_postpones_the_restart_and_other_turns_go_on(running, model):
    os.mkfifo(fifo := running.folder / "fifo")
    model.script(shell("cat fifo"), "Quick.", "Slow.")
    with running.client() as client:
        slow, quick = (client.create_session(running.folder)["session_id"] for _ in range(2))
        turn = client.send("turn.run", {"session_id": slow, "input": "Go."})
        with fifo.open("w"):
            restart = client.send("host.restart")
            next(client.notifications())
            assert client.run_turn(quick, "Go.")["text"] == "Quick."
            assert not restart.done
        assert result_of(client, restart) == {"turns": 1}
        assert result_of(client, turn)["text"] == "Slow."


@pytest.mark.slow
def test_an_approval_is_asked_anew_if_its_file_changed_and_a_stop_ends_it(running, model):
    (file := running.folder / "file").write_text("old\n")
    model.script(Call("write_file", {"path": "file", "content": "new\n"}))
    with running.client() as client:
        session = client.create_session(running.folder, approval_policy="untrusted")
        client.subscribe(session_id := session["session_id"])
        client.start_turn(session_id, "Go.")
        first = until(client, session_id, "approval.requested")
        file.write_text("the user's\n")
        client.call("host.restart")
        ended = until(client, session_id, "approval.resolved")
        assert (ended["approval_id"], ended["decision"]) == (first["approval_id"], "cancelled")
        assert "-the user's" in until(client, session_id, "approval.requested")["diff"]
        pid = client.info()["pid"]
        client.call("host.restart")
        os.kill(pid, signal.SIGTERM)
    stop_daemon(running.home)
    log = (running.home / "sessions" / session_id / "rollout.jsonl").read_text()
    last = json.loads(log.splitlines()[-1])
    assert (last["status"], last["error_kind"]) == ("aborted", "host_stopped")
    assert file.read_text() == "the user's\n"


def logged(client, session_id, event_type):
    events = client.read_events(session_id)["events"]
    return [event for event in events if event["type"] == event_type]


@pytest.mark.slow
def test_a_question_stays_open_under_its_id_and_is_approved_only_once(running, model):
    (running.home / "policy.toml").write_text('rules = [{tool = "ask_user", decision = "ask"}]')
    model.script([Call("ask_user", {"question": "Which?"}), shell("echo once >> runs")], "Done.")
    with running.client() as client:
        session = {"session_id": client.create_session(running.folder)["session_id"]}
        client.subscribe(session_id := session["session_id"])
        turn = client.send("turn.run", session | {"input": "Go."})
        client.respond(until(client, session_id, "approval.requested")["approval_id"], "allow")
        asked = until(client, session_id, "question.asked")
        for _ in range(2):
            assert client.call("host.restart") == {"turns": 1}
        assert client.call("question.subscribe", session)["questions"] == [asked]
        client.call("question.respond", {"question_id": asked["question_id"], "answer": "Red."})
        assert result_of(client, turn)["text"] == "Done."
        for event_type in ("question.asked", "question.answered", "approval.requested"):
            assert len(logged(client, session_id, event_type)) == 1
    assert "Red." in model.requests[1].tool_results[0]
    assert (running.folder / "runs").read_text() == "once\n"


@pytest.mark.slow
def test_a_crash_ends_an_open_question(running, model):
    model.script(Call("ask_user", {"question": "Which?"}))
    with running.client() as client:
        client.subscribe(session_id := client.create_session(running.folder)["session_id"])
        client.start_turn(session_id, "Go.")
        until(client, session_id, "question.asked")
        os.kill(client.info()["pid"], signal.SIGKILL)
    assert wait_until(lambda: not is_alive(Home(running.home)))
    assert running("restart").returncode == 0
    with running.client() as client:
        [ended] = logged(client, session_id, "question.answered")
    assert ended["answer"] is None


@pytest.mark.slow
def test_sub_agents_go_on_with_their_approvals_and_answers(running, model):
    def reply(request):
        task = request.last_user
        if request.tool_results or task == "quick":
            return f"{task} is done: {request.tool_results}"
        if task == "slow":
            return shell("echo once >> runs")
        return Call("spawn_agents", {"tasks": ["quick", "nested"] if task == "Go." else ["slow"]})

    model.default = reply
    (running.home / "policy.toml").write_text('rules = [{tool = "shell", decision = "ask"}]')
    with running.client() as client:
        session = {"session_id": client.create_session(running.folder)["session_id"]}
        client.subscribe(session["session_id"])
        turn = client.send("turn.run", session | {"input": "Go."})
        until(client, session["session_id"], "approval.requested")
        waiting = client.list_approvals()["approvals"]
        for _ in range(2):
            assert client.call("host.restart")["turns"] >= 3
        assert client.list_approvals()["approvals"] == waiting
        client.respond(waiting[0]["approval_id"], "allow")
        answer = result_of(client, turn)["text"]
        assert len(client.call("session.list")["sessions"]) == 4
        assert "+once" in client.call("rewind.diff", session)["diff"]
    assert all(f"{task} is done" in answer for task in ("quick", "nested", "slow"))
    assert (running.folder / "runs").read_text() == "once\n"
    assert len(model.requests) == 7


FAILS_ONCE = """
import pathlib
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    mark = pathlib.Path(__file__).with_name("fail")
    if mark.exists() and not (await bridge.call("host.info"))["private"]:
        mark.unlink()
        raise RuntimeError("no such luck")
"""


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["program", "plugin"])
def test_the_old_build_goes_on_if_the_new_one_fails_after_its_trial(
    running, model, tmp_path, fault
):
    model.script(shell('echo "$MINE" >> runs'), "Done.")
    (tmp_path / "mine.py").write_text(FAILS_ONCE)
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\ncase "$*" in *--trial*) exec {sys.executable} "$@";; esac; kill -9 $$\n'
    )
    python.chmod(0o700)
    with running.client() as client:
        client.call("plugin.load", {"path": tmp_path / "mine.py"})
        session = client.create_session(running.folder, approval_policy="untrusted")
        client.subscribe(session_id := session["session_id"])
        turn = client.send("turn.run", session | {"input": "Go.", "env": {"MINE": "kept"}})
        waiting = until(client, session_id, "approval.requested")
        if fault == "program":
            client.call("host.restart", {"python": python})
        else:
            (tmp_path / "fail").touch()
            failed = running("restart")
            assert (failed.returncode, "no such luck" in failed.stderr) == (1, True)
        assert client.info()["restart_error"]
        assert "restart" in [check["name"] for check in client.call("host.health")["checks"]]
        assert "1 turn" in running("restart").stdout
        assert not client.info()["restart_error"]
        client.respond(waiting["approval_id"], "allow")
        assert result_of(client, turn)["text"] == "Done."
    assert (running.folder / "runs").read_text() == "kept\n"


HOLDS_A_PORT = """
import socket
from runtime_bridge import hookimpl

@hookimpl
async def hostd_setup(bridge):
    {declaration}
    bridge.defer(socket.create_server(("127.0.0.1", {port})).close)
"""


@pytest.mark.slow
@pytest.mark.parametrize("declaration", ["bridge.restart_on_reload()", "pass"])
def test_a_plugin_that_holds_a_port_has_it_again(running, tmp_path, declaration):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    (tmp_path / "mine.py").write_text(HOLDS_A_PORT.format(declaration=declaration, port=address[1]))
    assert running("plugin", "load", str(tmp_path / "mine.py")).returncode == 0
    assert running("restart").returncode == 0
    socket.create_connection(address).close()


@pytest.mark.slow
def test_a_fleets_job_goes_on_and_can_be_approved_or_cancelled(running, model, tmp_path):
    if not (program := find_temporal()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Temporal: {INSTALL}")

    def until_job(job_id, field):
        assert wait_until(lambda: client.call("jobs.show", {"job_id": job_id})[field], 120)
        return client.call("jobs.show", {"job_id": job_id})

    model.default = lambda request: "Done." if request.tool_results else shell("echo once >> runs")
    spec = {"task": "Go.", "cwd": str(running.folder), "approval_policy": "untrusted"}
    with TemporalServer(program, tmp_path) as server, running.client() as client:
        with (running.home / "config.toml").open("a") as config:
            config.write(f'[plugins.jobs]\ntemporal = "{server.address}"\n')
        assert running("restart").returncode == 0
        jobs = [spec | {"approvals": "wait"}] * 2
        approved, cancelled = client.call("jobs.submit", {"jobs": jobs})["job_ids"]
        until_job(cancelled, "approvals")
        [approval] = until_job(approved, "approvals")["approvals"]
        for _ in range(2):
            assert "2 turns" in running("restart").stdout
        answer = {"approval_id": approval["approval_id"], "decision": "allow"}
        client.call("jobs.respond", {"job_id": approved, **answer})
        client.call("jobs.cancel", {"job_id": cancelled})
        ended = [until_job(job_id, "finished") for job_id in (approved, cancelled)]
        stop_daemon(running.home)
    assert [(job["status"], job["attempt"]) for job in ended] == [
        ("completed", 1),
        ("cancelled", 1),
    ]
    assert (running.folder / "runs").read_text() == "once\n"


@pytest.mark.slow
def test_a_client_that_comes_back_late_learns_of_a_question(running, model):
    model.script(Call("ask_user", {"question": "Which?"}))
    with running.client() as late, running.client() as client:
        session = {"session_id": client.create_session(running.folder)["session_id"]}
        late.call("question.subscribe", session)
        client.call("host.restart")
        client.subscribe(session["session_id"])
        client.start_turn(session["session_id"], "Go.")
        asked = until(client, session["session_id"], "question.asked")
        assert next(late.notifications())["params"] == asked
