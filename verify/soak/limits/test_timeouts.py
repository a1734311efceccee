"""The limits on time that can be configured. Each is set to 2 s, and tried with 1 s and 3 s."""

import threading
import time
from contextlib import suppress

import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call, Hold
from verify.kit import wait_until
from verify.soak.limits.attempts import (
    add_sized_server,
    assert_limit,
    call_tool,
    failure,
    harness_doing,
)

LIMIT = 2


def _turn_with_provider(daemon, name, **settings):
    entry = {"base_url": daemon.model.url, "request_max_retries": 0, "stream_max_retries": 0}
    daemon.call("config.set", key=f"model_providers.{name}", value=entry | settings)
    return failure(daemon.run("Go.", daemon.session(model=f"{name}:scripted")))


def _pause(daemon, seconds):
    """The model's next answer stops for so long in its middle."""

    def reply(_):
        hold = Hold("Do", "ne.")
        threading.Timer(seconds, hold.released.set).start()
        return hold

    daemon.model.script(reply)


def command(daemon, seconds):
    return failure(call_tool(daemon, "shell", command=f"sleep {seconds}", timeout_ms=LIMIT * 1000))


def stream(daemon, seconds):
    _pause(daemon, seconds)
    return _turn_with_provider(daemon, "hasty", stream_idle_timeout_ms=LIMIT * 1000)


def token_command(daemon, seconds):
    auth = {"command": "sh", "args": ["-c", f"sleep {seconds}; echo token"]}
    return _turn_with_provider(daemon, f"p{seconds}", auth=auth | {"timeout_ms": LIMIT * 1000})


def turn_budget(daemon, seconds):
    daemon.call("policy.set", text=f"[budget.turn]\nseconds = {LIMIT}")
    _pause(daemon, seconds)
    return failure(daemon.run("Go."))


def approval(daemon, seconds):
    daemon.call("policy.set", text=f"[approvals]\ntimeout_seconds = {LIMIT}")
    daemon.model.script(Call("shell", {"command": "touch a"}))
    session = daemon.session(approval_policy="untrusted")
    daemon.call("turn.start", session_id=session, input="Go.")
    wait_until(lambda: daemon.events(session, "approval.requested"))
    (question,) = daemon.events(session, "approval.requested")
    time.sleep(seconds)
    with suppress(RpcError):
        daemon.call("approval.respond", approval_id=question["approval_id"], decision="allow")
    wait_until(lambda: daemon.events(session, "turn.finished"))
    return failure(daemon.events(session, "tool.finished")[0])


def mcp_start(daemon, seconds):
    return add_sized_server(daemon, seconds_to_start=seconds, startup_timeout_sec=LIMIT)["error"]


def mcp_call(daemon, seconds):
    add_sized_server(daemon, tool_timeout_sec=LIMIT)
    return failure(call_tool(daemon, "sized.t0", seconds=seconds))


def harness_start(daemon, seconds):
    return harness_doing("silence", seconds, startup_timeout_sec=LIMIT)(daemon, 0)


def harness_silence(daemon, seconds):
    return harness_doing("silence", silence_timeout_sec=LIMIT)(daemon, seconds)


@pytest.mark.parametrize(
    "attempt",
    [
        command,
        stream,
        token_command,
        turn_budget,
        approval,
        mcp_start,
        mcp_call,
        harness_start,
        harness_silence,
    ],
)
def test_work_within_a_timeout_completes_and_work_past_it_does_not(daemon, attempt):
    assert_limit(daemon, attempt, LIMIT - 1, f"{LIMIT} s", step=2)
