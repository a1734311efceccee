"""Studio from an installed wheel: the login, 20 unloads under an open page, and a long session."""

import json
import sys
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

import httpx2
import psutil
from playwright.sync_api import Page

from .kit import Check, Daemon, Report, wait_until
from .kit.browser import chromium, errors_of
from .kit.report import CHECKOUT, fingerprint, source_under_test
from .kit.wheel import installed_wheel

CYCLES = 20
EVENTS = 10_000
SECRET = "sk-not-a-real-key-0123456789"

FRAME_TIMES_WHILE_SCROLLING = """async () => {
    const times = [];
    for (let last = performance.now(); times.length < 120; ) {
        document.querySelector(".log").scrollBy(0, -30);
        await new Promise(requestAnimationFrame);
        times.push(performance.now() - last);
        last = performance.now();
    }
    return times.sort((a, b) => a - b);
}"""


def main() -> int:
    with Report("studio", "installed package", "scripted model") as report, ExitStack() as stack:
        with report.check("the wheel installs, and is the work tree") as check:
            of_the_tree = fingerprint(CHECKOUT)
            python = stack.enter_context(installed_wheel())
            source = source_under_test(python)
            check.expect(source["installed"], "hostd is imported from the new environment")
            check.equal(source["fingerprint"], of_the_tree, "its fingerprint")
        if report.checks[0].status != "pass":
            return report.exit_code
        daemon = stack.enter_context(Daemon(report.logs, python=python))
        with report.check("a cookie opens credential status and settings") as check:
            log_in(check, daemon)
        for claim, verify in (
            (f"{CYCLES} unloads under an open page leave nothing", cycle),
            (f"a session of {EVENTS} events opens and scrolls", scroll),
        ):
            with report.check(claim) as check, chromium() as browser:
                verify(check, daemon, browser.new_page())
    return report.exit_code


def log_in(check: Check, daemon: Daemon) -> None:
    daemon.call("credentials.set", name="OPENAI_API_KEY", value=SECRET)
    link = daemon.cli("studio").stdout.strip()
    with httpx2.Client(base_url=link.partition("/login")[0], trust_env=False) as client:

        def post(method: str) -> httpx2.Response:
            return client.post("/rpc", json={"jsonrpc": "2.0", "id": 1, "method": method})

        check.equal(post("config.get").status_code, 401, "the status without a cookie")
        cookie = client.get(link).headers["set-cookie"].lower()
        check.expect("httponly" in cookie and "samesite" in cookie, "it is HttpOnly and SameSite")
        check.equal(client.get(link).status_code, 401, "the status of a used link")
        status, settings = post("credentials.status"), post("config.get")
    present = [each["name"] for each in status.json()["result"]["credentials"] if each["present"]]
    check.equal(present, ["OPENAI_API_KEY"], "the list of present keys")
    check.equal(settings.json()["result"]["config"]["model"], "scripted", "the model")
    check.expect(SECRET not in status.text + settings.text, "no answer holds the secret")


def cycle(check: Check, daemon: Daemon, page: Page) -> None:
    def held() -> dict[str, Any]:
        sockets = Counter(each.status for each in psutil.Process(daemon.pid).net_connections())
        return daemon.counts() | {"descriptors": daemon.footprint().descriptors, **sockets}

    def timers() -> list[int]:
        items = daemon.call("host.resources")["items"]
        owned = (item for item in items if item["owner"] == "plugin:studio")
        return [item["generation"] for item in owned if item["kind"] == "timer"]

    daemon.call("plugin.unload", name="studio")
    wait_until(lambda: "LISTEN" not in held())
    baseline = held()
    errors = errors_of(page)
    for number in range(CYCLES):
        generation = daemon.call("plugin.load", name="studio")["generation"]
        if number == 0:
            page.goto(daemon.call("studio.open", page="plugins")["url"])
        page.get_by_text(f"Generation {generation} · hostd_studio").wait_for()
        loaded = held()
        for kind in ("listener", "route", "timer", "method", "call", "LISTEN", "ESTABLISHED"):
            check.expect(loaded[kind] > baseline.get(kind, 0), f"loading adds to {kind}", loaded)
        check.expect(timers() == [generation], "each generation makes its timer", timers())

        check.equal(daemon.call("plugin.unload", name="studio")["problems"], [], "problems")
        wait_until(lambda: held() == baseline)
        check.expect(held() == baseline, "unloading returns to the baseline", (held(), baseline))
        check.equal(timers(), [], "the list of its timers after unloading")
    check.equal(daemon.call("host.resources")["problems"], [], "the Host's list of problems")
    unreachable = ("WebSocket connection to", "Failed to load resource")
    check.equal([each for each in errors if not each.startswith(unreachable)], [], "page errors")
    check.record(added_while_loaded=dict(Counter(loaded) - Counter(baseline)))


def scroll(check: Check, daemon: Daemon, page: Page) -> None:
    store_long_session(daemon)
    daemon.call("plugin.load", name="studio")
    errors = errors_of(page)
    page.goto(daemon.call("studio.open")["url"])
    row = page.locator(".session-row")
    row.wait_for()
    started = time.monotonic()
    row.click()
    page.get_by_text(f"Answer {EVENTS // 4 - 1}.").wait_for()
    seconds = round(time.monotonic() - started, 2)
    frames = page.evaluate(FRAME_TIMES_WHILE_SCROLLING)
    elements = page.locator("*").count()
    check.expect(elements < 2_000, "the page holds only a window of the session", elements)
    check.equal(errors, [], "page errors")
    check.record(open_seconds=seconds, elements=elements)
    check.record(median_frame_ms=round(frames[60], 1), p95_frame_ms=round(frames[113], 1))


def store_long_session(daemon: Daemon) -> None:
    events: list[dict[str, Any]] = [{"type": "session.created", "format": 1, "cwd": "/"}]
    for number in range(EVENTS // 4):
        answer = f"Answer {number}.\n\n" + "Some **Markdown**, with `code`. " * 10
        turn = [
            {"type": "turn.started", "runtime": "native"},
            {"type": "message", "role": "user", "text": f"Question {number}."},
            {"type": "message", "role": "assistant", "text": answer},
            {"type": "turn.finished", "status": "completed"},
        ]
        events += [event | {"turn_id": str(number), "time": "2030-01-01T00:00Z"} for event in turn]
    file = daemon.home / "sessions" / "long" / "rollout.jsonl"
    file.parent.mkdir(parents=True)
    lines = (json.dumps({"seq": seq} | event) + "\n" for seq, event in enumerate(events, 1))
    file.write_text("".join(lines))


if __name__ == "__main__":
    sys.exit(main())
