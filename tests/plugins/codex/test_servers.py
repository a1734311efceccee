"""The pool of app-servers, and servers that misbehave."""

import os
import signal
from urllib.parse import urlsplit

import anyio
import httpx2
import pytest

from hostd.testing import Hold, ScratchHost
from tests.runtimes.codex_harness import program, shell
from tests.runtimes.processes import Sleepers, programs, until


def servers():
    return {pid: line for pid, line in programs().items() if line.startswith(f"{program()} app-s")}


async def test_a_server_stays_warm_and_its_route_is_shut_between_turns(host, model):
    model.default = "Hello."
    await host.run("One.")
    [(pid, line)] = servers().items()
    await host.run("Two.")
    assert list(servers()) == [pid]
    assert "One." not in model.requests[-1].text

    url = line.partition('base_url="')[2].partition('"')[0]
    assert urlsplit(url).hostname == "127.0.0.1"
    async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
        refusal = await client.post(f"{url}/responses", headers={"authorization": "Bearer None"})
    assert refusal.status_code == 401


async def test_an_idle_server_stops_and_takes_its_files_along(codex_host, model):
    model.script("Hello.")
    async with codex_host(settings="idle_seconds = 0.05") as host:
        assert (await host.run("Hi."))["status"] == "completed"
        await until(lambda: not programs() and not any((host.home / "data/codex").iterdir()))


async def test_cancel_ends_even_a_stubborn_command_and_harms_no_other_turn(host, model):
    doomed, spared = Sleepers(), Sleepers()
    sessions = []
    for sleepers in (doomed, spared):
        sessions.append(await host.session(sandbox_mode="danger-full-access"))
        model.script(shell(f"trap '' TERM; {sleepers.command}", yield_time_ms=250), held := Hold())
        await host.call("turn.start", session_id=sessions[-1], input="Wait.")
        await sleepers.started()
        await until(held.started.is_set)
    await host.call("turn.cancel", session_id=sessions[0])
    assert (await host.wait_for(sessions[0], "turn.finished"))["status"] == "aborted"
    assert (doomed.running(), spared.running()) == (0, 3)

    held.release()
    assert (await host.wait_for(sessions[1], "turn.finished"))["status"] == "completed"
    assert spared.running() == 0, "nothing outlives a turn that completes, either"
    assert (await host.call("host.resources"))["problems"] == []


@pytest.mark.parametrize(
    ("harm", "silence", "cause"),
    [(signal.SIGKILL, 30, "killed by signal 9"), (signal.SIGSTOP, 2, "went silent")],
)
async def test_a_lost_server_fails_its_turn_and_is_replaced(
    codex_host, model, harm, silence, cause
):
    async with codex_host(settings=f"silence_seconds = {silence}", sandbox=True) as host:
        session, sleepers = await host.session(), Sleepers()
        model.script(shell(sleepers.command), "Back.")
        await host.call("turn.start", session_id=session, input="Wait.")
        await sleepers.started()
        os.kill(min(servers()), harm)
        ending = await host.wait_for(session, "turn.finished")
        assert (ending["status"], ending["error_kind"]) == ("failed", "runtime_failed")
        assert cause in ending["error"]
        assert programs() == {}
        assert list(host.workspace.iterdir()) == []

        assert (await host.run("Again.", session))["text"] == "Back."
        assert "Status: outcome unknown" in model.requests[-1].text


async def test_a_warm_server_that_died_costs_no_turn(host, model):
    model.default = "Hello."
    await host.run("One.")
    os.kill(min(servers()), signal.SIGKILL)
    await until(lambda: not programs())
    assert (await host.run("Two."))["status"] == "completed"


async def test_turns_beyond_the_limit_wait_for_a_server(codex_host, model):
    model.default = "Hello."
    results = []

    async def turn():
        results.append((await host.run("Hi."))["status"])

    async with codex_host(settings="max_servers = 1") as host:
        async with anyio.create_task_group() as turns:
            for _ in range(3):
                turns.start_soon(turn)
        assert (results, len(servers())) == (["completed"] * 3, 1)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "not found. Put a current `codex`"),
        ("echo 'no such option' >&2; exit 2", "exited with code 2. Its last words: no such option"),
        ("""read _; echo '{"id":1,"result":{"userAgent":"x/0.9.0"}}'; read _""", "Codex 0.9.0"),
    ],
)
async def test_a_wrong_program_is_named_by_the_turn_and_the_doctor(tmp_path, model, script, cause):
    command = tmp_path / "codex"
    if script:
        command.write_text(f"#!/bin/sh\n{script}\n")
        command.chmod(0o755)
    config = f'runtime = "codex"\n[plugins.codex]\ncommand = "{command}"'
    async with ScratchHost(tmp_path, model, config) as host:
        assert cause in (await host.run("Hi."))["error"]
        check = await doctor(host)
    assert check["status"] == "error"
    assert cause in check["fix"]


async def test_the_doctor_tries_the_sandbox_and_leaves_nothing(host):
    check = await doctor(host)
    assert (check["status"], check["detail"].rpartition("; ")[2]) == ("ok", "its sandbox works")
    assert servers() == {}


async def doctor(host):
    checks = (await host.call("host.doctor"))["checks"]
    return next(check for check in checks if check["name"] == "codex")
