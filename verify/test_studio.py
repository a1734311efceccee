"""Studio from an installed wheel: unloads under an open page, and the speed of a long session."""

import json
import time
from collections import Counter

import psutil
import pytest

from hostd.testing.scripted import Call
from verify.kit import wait_until
from verify.kit.browser import errors_of
from verify.kit.wheel import installed_wheel

EVENTS = 10_000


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


pytestmark = pytest.mark.evidence("installed package", "scripted model")


@pytest.fixture(scope="module")
def python():
    with installed_wheel() as path:
        yield path


@pytest.fixture
def daemon(make_daemon, python):
    return make_daemon(python=python)


@pytest.fixture
def page(browser):
    return browser.new_page()


def test_unloads_under_an_open_page_leave_nothing(page, daemon, scaled, measure):
    def held():
        sockets = Counter(each.status for each in psutil.Process(daemon.pid).net_connections())
        return daemon.counts() | {"descriptors": daemon.footprint().descriptors, **sockets}

    def timers():
        items = daemon.call("host.resources")["items"]
        owned = (item for item in items if item["owner"] == "plugin:studio")
        return [item["generation"] for item in owned if item["kind"] == "timer"]

    daemon.call("plugin.unload", name="studio")
    wait_until(lambda: "LISTEN" not in held())
    # The page asks for this check. SQLite keeps its descriptor for reuse while a database is open.
    daemon.call("host.health")
    baseline = held()
    errors = errors_of(page)
    for number in range(scaled(20, at_least=2)):
        generation = daemon.call("plugin.load", name="studio")["generation"]
        if number == 0:
            page.goto(daemon.call("studio.open", page="plugins")["url"])
        page.get_by_text(f"Generation {generation} · hostd_studio").wait_for()
        loaded = held()
        for kind in ("listener", "route", "timer", "method", "call", "LISTEN", "ESTABLISHED"):
            assert loaded[kind] > baseline.get(kind, 0), f"loading adds to {kind}"
        assert timers() == [generation], "each generation makes its timer"

        assert daemon.call("plugin.unload", name="studio")["problems"] == []
        wait_until(lambda: held() == baseline)
        assert held() == baseline, "unloading returns to the baseline"
        assert timers() == []
    assert daemon.call("host.resources")["problems"] == []
    unreachable = ("WebSocket connection to", "Failed to load resource")
    assert [each for each in errors if not each.startswith(unreachable)] == []
    measure(added_while_loaded=dict(Counter(loaded) - Counter(baseline)))


def test_a_long_session_opens_and_scrolls(page, daemon, measure):
    store_long_session(daemon)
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
    assert elements < 2_000, "the page holds only a window of the session"
    assert errors == []
    measure(open_seconds=seconds, elements=elements)
    measure(median_frame_ms=round(frames[60], 1), p95_frame_ms=round(frames[113], 1))


def test_an_open_page_follows_a_turn_through_a_restart(page, daemon, artifacts):
    daemon.model.script(Call("shell", {"command": "echo once >> runs"}), "All done.")
    daemon.call("turn.start", session_id=daemon.session(approval_policy="untrusted"), input="Go.")
    page.goto(daemon.call("studio.open")["url"])
    page.locator(".session-row").click()
    allow = page.get_by_role("button", name="Allow once")
    allow.wait_for()
    with page.expect_websocket(timeout=120_000) as opened:
        assert "1 turn" in daemon.cli("restart").stdout
    opened.value.wait_for_event("framereceived")
    allow.click()
    page.get_by_text("All done.").wait_for()
    page.screenshot(path=artifacts / "after-a-restart.png")
    assert (daemon.workspace / "runs").read_text() == "once\n"


def test_a_restart_from_settings_shows_what_it_waits_for(page, daemon, artifacts):
    daemon.model.script(Call("shell", {"command": "until [ -e go ]; do sleep .1; done"}), "Done.")
    daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
    started = daemon.call("host.info")["started"]
    page.set_default_timeout(120_000)
    page.goto(daemon.call("studio.open", page="settings/host")["url"])
    since = page.locator(".facts dd").nth(1)
    before = since.text_content()
    page.get_by_role("button", name="Restart the Host").click()
    page.get_by_role("button", name="Restart", exact=True).click()
    page.get_by_text("The restart waits for this work").wait_for()
    page.screenshot(path=artifacts / "waiting.png")
    (daemon.workspace / "go").touch()
    page.get_by_text("The Host is restarting").wait_for(state="attached")
    since.filter(has_not_text=before).wait_for()
    assert daemon.call("host.info")["started"] != started
    page.goto(f"{page.url.partition('#')[0]}#/sessions/{session}")
    page.get_by_text("Done.").wait_for()


def store_long_session(daemon):
    events = [{"type": "session.created", "format": 1, "cwd": "/"}]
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
