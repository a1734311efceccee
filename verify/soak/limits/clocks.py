"""The limits on time that can be configured. Each is set to 2 s, and tried with 1 s and 3 s."""

import threading
import time
from contextlib import suppress

from hostd.client import RpcError
from hostd.testing.scripted import Call, Fail, Hold

from ...kit import wait_until
from ..rig import CappedDaemon
from . import acp
from .steps import Attempt, Trial, add_sized_server, both_sides, call_tool, failure

LIMIT = 2


def _around_the_limit(attempt: Attempt, words: str = f"{LIMIT} s") -> Trial:
    return both_sides(attempt, LIMIT - 1, words, past=2)


def _turn_with_provider(daemon: CappedDaemon, name: str, **settings: object) -> object:
    entry = {"base_url": daemon.model.url, "request_max_retries": 0, "stream_max_retries": 0}
    daemon.call("config.set", key=f"model_providers.{name}", value=entry | settings)
    return failure(daemon.run("Go.", daemon.session(model=f"{name}:scripted")))


def _pause(daemon: CappedDaemon, seconds: int) -> None:
    """The model's next answer stops for so long in its middle."""

    def reply(_: object) -> Hold:
        hold = Hold("Do", "ne.")
        threading.Timer(seconds, hold.released.set).start()
        return hold

    daemon.model.script(reply)


def command(daemon: CappedDaemon, seconds: int) -> object:
    return failure(call_tool(daemon, "shell", command=f"sleep {seconds}", timeout_ms=LIMIT * 1000))


def stream(daemon: CappedDaemon, seconds: int) -> object:
    _pause(daemon, seconds)
    return _turn_with_provider(daemon, "hasty", stream_idle_timeout_ms=LIMIT * 1000)


def token_command(daemon: CappedDaemon, seconds: int) -> object:
    auth = {"command": "sh", "args": ["-c", f"sleep {seconds}; echo token"]}
    return _turn_with_provider(daemon, f"p{seconds}", auth=auth | {"timeout_ms": LIMIT * 1000})


def retry_wait(daemon: CappedDaemon, seconds: int) -> object:
    """Not configurable, but whether the Host would wait shows at once."""
    daemon.model.script(Fail(429, retry_after=seconds))
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    wait_until(lambda: daemon.events(session, "turn.finished"), LIMIT)
    daemon.call("turn.cancel", session_id=session)
    wait_until(lambda: daemon.events(session, "turn.finished"))
    (ending,) = daemon.events(session, "turn.finished")
    return ending["status"] == "failed" and ending["error"]


def turn_budget(daemon: CappedDaemon, seconds: int) -> object:
    daemon.call("policy.set", text=f"[budget.turn]\nseconds = {LIMIT}")
    _pause(daemon, seconds)
    return failure(daemon.run("Go."))


def approval(daemon: CappedDaemon, seconds: int) -> object:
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


def mcp_start(daemon: CappedDaemon, seconds: int) -> object:
    return add_sized_server(daemon, seconds_to_start=seconds, startup_timeout_sec=LIMIT)["error"]


def mcp_call(daemon: CappedDaemon, seconds: int) -> object:
    add_sized_server(daemon, tool_timeout_sec=LIMIT)
    return failure(call_tool(daemon, "sized.t0", seconds=seconds))


def harness_start(daemon: CappedDaemon, seconds: int) -> object:
    return acp.doing("silence", seconds, startup_timeout_sec=LIMIT)(daemon, 0)


TRIALS = {
    "time for a command": _around_the_limit(command),
    "time for a silent stream": _around_the_limit(stream),
    "time for a provider's token command": _around_the_limit(token_command),
    "time that a provider may ask to wait, 120 s": both_sides(retry_wait, 120, "121"),
    "time for a turn": _around_the_limit(turn_budget),
    "time for an approval": _around_the_limit(approval),
    "time for an MCP server's start": _around_the_limit(mcp_start),
    "time for an MCP call": _around_the_limit(mcp_call),
    "time for a harness's start": _around_the_limit(harness_start),
    "time for a silent harness": _around_the_limit(acp.doing("silence", silence_timeout_sec=LIMIT)),
}
