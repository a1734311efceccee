"""Retries in real time, on the native loop of a real daemon, in each wire format."""

import time

import pytest

from hostd.testing.scripted import Call, Cut, Fail


def assert_ended(daemon, session, status, requests):
    ends = [event["status"] for event in daemon.events(session, "turn.finished")]
    assert ends == [status], "the turn ended otherwise"
    assert len(daemon.model.requests) == requests
    items = daemon.call("host.resources")["items"]
    assert [item for item in items if item["kind"] == "call" and "plugin:" in item["owner"]] == []


def retry_after_is_obeyed(daemon, session):
    times, replies = [], iter([Fail(429, retry_after=1), "Done."])
    daemon.model.default = lambda _: times.append(time.monotonic()) or next(replies)
    daemon.run("Go.", session)
    assert_ended(daemon, session, "completed", requests=2)
    assert times[1] - times[0] >= 0.99


def a_cancel_does_not_wait_for_the_backoff(daemon, session):
    daemon.model.script(Fail(429, retry_after=100))
    daemon.call("session.subscribe", session_id=session)
    daemon.call("turn.start", session_id=session, input="Go.")
    types = (event["type"] for event in daemon.client.events(session))
    if (
        next(each for each in types if each in ("model.retrying", "turn.finished"))
        != "turn.finished"
    ):
        started = time.monotonic()
        daemon.call("turn.cancel", session_id=session)
        assert "turn.finished" in types
        assert time.monotonic() - started < 50
    assert_ended(daemon, session, "aborted", requests=1)


def failures_after_a_tool_do_not_run_it_again(daemon, session):
    daemon.model.script(
        Call("shell", {"command": "echo ran >> runs"}), Fail(500), Cut("So"), "Done."
    )
    daemon.run("Go.", session)
    assert_ended(daemon, session, "completed", requests=4)
    assert (daemon.workspace / "runs").read_text() == "ran\n"
    assert len(daemon.model.requests[-1].tool_results) == 1


each_scenario = pytest.mark.parametrize(
    "scenario",
    [
        retry_after_is_obeyed,
        a_cancel_does_not_wait_for_the_backoff,
        failures_after_a_tool_do_not_run_it_again,
    ],
)


@each_scenario
@pytest.mark.parametrize("wire_api", ["responses", "chat", "anthropic"])
def test_retries(make_daemon, scenario, wire_api):
    daemon = make_daemon(wire_api=wire_api)
    scenario(daemon, daemon.session(sandbox_mode="danger-full-access"))


@each_scenario
def test_control_it_fails_with_retries_turned_off(daemon, scenario):
    daemon.call("config.set", key="model_providers.scripted.request_max_retries", value=0)
    with pytest.raises(AssertionError, match="the turn ended otherwise"):
        scenario(daemon, daemon.session(sandbox_mode="danger-full-access"))
