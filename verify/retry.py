"""Eight ways for a model request to fail, on the real loop of a real daemon."""

import sys
import time
from collections.abc import Callable
from typing import Any

from hostd.testing.scripted import Call, Cut, Fail, Hold, Reply

from .kit import Check, Daemon, Failed, Report

CAP = 2
CONFIG = 'sandbox_mode = "danger-full-access"'

Scenario = Callable[[Check, "Trial"], None]


class Trial:
    """One session, and the requests that it has made."""

    def __init__(self, daemon: Daemon, retries: int = CAP) -> None:
        daemon.call("config.set", key="model_providers.scripted.request_max_retries", value=retries)
        self.daemon = daemon
        self.session = daemon.session()
        self._earlier = len(daemon.model.requests)

    @property
    def requests(self) -> int:
        return len(self.daemon.model.requests) - self._earlier

    def run(self, *replies: Reply) -> dict[str, Any]:
        self.daemon.model.script(*replies)
        return self.daemon.run("Go.", self.session)

    def start(self, *replies: Reply) -> None:
        self.daemon.model.script(*replies)
        self.daemon.call("session.subscribe", session_id=self.session)
        self.daemon.call("turn.start", session_id=self.session, input="Go.")

    def wait_for(self, event_type: str) -> str:
        """Follow the live events up to one of this type, or else to the end of the turn."""
        events = self.daemon.client.events(self.session)
        return next(e["type"] for e in events if e["type"] in (event_type, "turn.finished"))

    def cancel(self) -> None:
        self.daemon.call("turn.cancel", session_id=self.session)
        self.wait_for("turn.finished")

    def expect(self, check: Check, status: str, requests: int) -> None:
        ends = [event["status"] for event in self.daemon.events(self.session, "turn.finished")]
        check.equal(ends, [status], "the list of turn.finished")
        check.equal(self.requests, requests, "the number of requests")
        items = self.daemon.call("host.resources")["items"]
        left = [item for item in items if item["kind"] == "call" and "plugin:" in item["owner"]]
        check.equal(left, [], "the list of calls that still run")


def success_after_a_5xx(check: Check, trial: Trial) -> None:
    result = trial.run(Fail(503), "Done.")
    trial.expect(check, "completed", requests=2)
    check.equal(result["text"], "Done.", "the answer")


def retry_after_is_obeyed(check: Check, trial: Trial) -> None:
    times: list[float] = []

    def at_what_time(reply: Reply) -> Reply:
        def note_the_time(request: object) -> Reply:
            times.append(time.monotonic())
            return reply

        return note_the_time

    trial.run(at_what_time(Fail(429, retry_after=1)), at_what_time("Done."))
    trial.expect(check, "completed", requests=2)
    check.record(waited=round(times[1] - times[0], 2))
    check.expect(times[1] - times[0] >= 0.99, "it waited the second that it was told to")


def a_cut_stream(check: Check, trial: Trial) -> None:
    half_a_call = Call("shell", {"command": "touch from-half-a-call"})
    trial.run(Cut(["Half a th", half_a_call]), "A whole thought.")
    trial.expect(check, "completed", requests=2)
    said = [event["text"] for event in trial.daemon.events(trial.session, "message")]
    check.equal(said, ["Go.", "A whole thought."], "the list of logged messages")
    check.equal(trial.daemon.events(trial.session, "tool.started"), [], "the list of tools run")


def an_auth_failure_is_not_retried(check: Check, trial: Trial) -> None:
    result = trial.run(Fail(401))
    trial.expect(check, "failed", requests=1)
    check.equal(result["error_kind"], "auth", "the kind of error")


def the_cap_is_reached(check: Check, trial: Trial) -> None:
    result = trial.run(*[Fail(503, retry_after=0)] * (CAP + 1))
    trial.expect(check, "failed", requests=CAP + 1)
    check.expect(f"{CAP + 1} attempts" in result["error"], "the error counts the attempts", result)


def a_cancel_in_the_backoff(check: Check, trial: Trial) -> None:
    trial.start(Fail(429, retry_after=100))
    check.equal(trial.wait_for("model.retrying"), "model.retrying", "what follows the failure")
    started = time.monotonic()
    trial.cancel()
    check.expect(time.monotonic() - started < 50, "the cancel did not wait for the backoff")
    trial.expect(check, "aborted", requests=1)


def a_cancel_in_the_stream(check: Check, trial: Trial) -> None:
    trial.start(hold := Hold("Thinking"))
    trial.wait_for("text.delta")
    trial.cancel()
    check.expect(hold.disconnected.wait(20), "the cancel reaches the provider")
    trial.expect(check, "aborted", requests=1)


def a_failure_after_a_tool_ran(check: Check, trial: Trial) -> None:
    runs = trial.daemon.workspace / f"{trial.session}.txt"
    trial.run(Call("shell", {"command": f"echo ran >> {runs.name}"}), Fail(500), Cut("So"), "Done.")
    trial.expect(check, "completed", requests=4)
    check.equal(runs.read_text(), "ran\n", "what the tool wrote")
    check.equal(len(trial.daemon.model.requests[-1].tool_results), 1, "the number of results sent")


SCENARIOS: list[Scenario] = [
    success_after_a_5xx,
    retry_after_is_obeyed,
    a_cut_stream,
    an_auth_failure_is_not_retried,
    the_cap_is_reached,
    a_cancel_in_the_backoff,
    a_cancel_in_the_stream,
    a_failure_after_a_tool_ran,
]
_NEED_NO_RETRY = (an_auth_failure_is_not_retried, a_cancel_in_the_stream)


def _control(check: Check, report: Report) -> None:
    for scenario in SCENARIOS:
        if scenario not in _NEED_NO_RETRY:
            with Daemon(report.logs, CONFIG) as daemon:
                try:
                    scenario(Check("control"), Trial(daemon, retries=0))
                except Failed:
                    check.expect(True, f"{scenario.__name__} fails")
                else:
                    raise Failed(f"{scenario.__name__} passes with retries turned off")


def main() -> int:
    with Report("retry", "scripted model") as report:
        for wire_api in ("responses", "chat", "anthropic"):
            with Daemon(report.logs, CONFIG, wire_api=wire_api) as daemon:
                for scenario in SCENARIOS:
                    with report.check(
                        f"{wire_api}: {scenario.__name__.replace('_', ' ')}"
                    ) as check:
                        scenario(check, Trial(daemon))
        with report.check("control: with retries off, the scenarios that need them fail") as check:
            _control(check, report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
