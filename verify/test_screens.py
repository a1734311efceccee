"""Photographs every page of Studio: light, dark, on a phone and in Chinese.

It runs an installed wheel, and axe-core checks each page.
The pictures go to `.artifacts/screens/`. `docs/images/studio.png` is `light-chat.png`.
"""

import json
from pathlib import Path

import pytest

from hostd.testing.scripted import Call, Fail, Say
from verify.kit import Daemon, wait_until
from verify.kit.accessibility import axe_script, hover_contrast_script
from verify.kit.browser import errors_of
from verify.kit.wheel import installed_wheel
from verify.report import artifacts_of

DESKTOP = {"viewport": {"width": 1360, "height": 880}, "device_scale_factor": 1.5}
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
LOOKS = {
    "light": DESKTOP,
    "dark": DESKTOP | {"color_scheme": "dark"},
    "phone": PHONE,
    "chinese": DESKTOP | {"locale": "zh-CN"},
}
PAGES = {
    "sessions": "sessions",
    "start": "sessions?new",
    "chat": "sessions/rounding",
    "failed": "sessions/flaky",
    "proposal": "sessions/export",
    "question": "sessions/preview",
    "timeline": "sessions/rounding/timeline",
    "changes": "sessions/rounding/changes",
    "approvals": "approvals",
    "jobs": "jobs",
    "job": "jobs/queue/{job_id}",
    "new-job": "jobs/queue?new",
    "batches": "jobs/batches",
    "batch": "jobs/batches/{batch}",
    "file": "jobs/batches?new",
    "schedule": "jobs/schedules/weekly",
    "submission": "jobs/schedules?new",
    "schedules": "jobs/schedules",
    "agents": "agents",
    "agent": "agents/reviewer",
    "new-agent": "agents?new",
    "agent-file": "agents/reviewer/file",
    "agent-rules": "agents/reviewer/rules",
    "revisions": "agents/reviewer/revisions",
    "servers": "resources",
    "skills": "resources/skills",
    "memory": "resources/memory",
    "plugins": "plugins",
    "scopes": "plugins/scopes",
    "audit": "audit",
    "records": "audit/records",
    "models": "settings",
    "credentials": "settings/credentials",
    "policy": "settings/policy",
    "host": "settings/host",
    "browser": "settings/browser",
}

TOTAL = """\
def total(prices, tax):
    net = sum(prices)
    return int(net * (1 + tax))
"""
PATCH = """\
*** Begin Patch
*** Update File: invoice.py
@@
-    return int(net * (1 + tax))
+    return round(net * (1 + tax))
*** End Patch"""
POLICY = """\
[[rules]]
command = ["git", "push"]
decision = "ask"
reason = "A push is seen by others."

[[rules]]
command = ["npm", "publish"]
decision = "deny"
reason = "Releases go through CI."
"""
SERVER = """\
from mcp.server import MCPServer

server = MCPServer("tracker")
server.tool(name="find_issue", description="Find an issue by its title.")(lambda title: title)
server.run()
"""
REVIEW = """\
## Two findings

| file | risk |
|---|---|
| `invoice.py` | Floats hold money |
| `tax.py` | No test for a zero rate |

Use whole cents:

```python
cents = sum(price.cents for price in prices)
```
"""
PROPOSAL = """\
## Proposed plan

1. Add `to_csv()` to `invoice.py`.
2. Write amounts in cents, and test a total with tax.
"""
OVERFLOWING_ELEMENTS = """() => [...document.querySelectorAll("html, .scroller, .log, nav, .tabs")]
    .filter((box) => box.scrollWidth > box.clientWidth)
    .map((box) => box.className || box.tagName)"""


@pytest.fixture(scope="module")
def daemon(request):
    with (
        installed_wheel() as python,
        Daemon(artifacts_of(request), python=python, start=False) as daemon,
    ):
        daemon.home = daemon.home.rename(Path(daemon.env["HOME"], ".hostd"))  # as users have it
        daemon.env["HOSTD_HOME"] = str(daemon.home)
        daemon.start()
        add_settings(daemon)
        add_sessions(daemon)
        yield daemon


@pytest.mark.parametrize("look", LOOKS)
def test_every_page_fits_is_accessible_and_logs_no_error(daemon, browser, look, artifacts):
    page = browser.new_context(**LOOKS[look]).new_page()
    errors = errors_of(page)
    page.goto(daemon.call("studio.open")["url"])
    page.wait_for_selector("nav")
    page.wait_for_selector(".health")
    page.screenshot(path=artifacts.parent / f"{look}-health.png", animations="disabled")
    faults = {"health": found} if (found := page.evaluate(axe_script())) else {}
    page.locator(".health .button").last.press("Enter")  # a pointer would stay in the pictures
    home = page.url.partition("#")[0]
    job = daemon.call("jobs.list")["jobs"][0]
    for name, path in PAGES.items():
        page.goto(f"{home}#/{path.format_map(job)}")
        page.wait_for_timeout(300)  # for what a page fills in without a spinner
        page.wait_for_selector(".loading", state="detached")
        page.screenshot(path=artifacts.parent / f"{look}-{name}.png", animations="disabled")
        found = page.evaluate(OVERFLOWING_ELEMENTS) + page.evaluate(axe_script())
        if look in ("light", "dark"):
            found += page.evaluate(hover_contrast_script())
        if found:
            faults[name] = found
    assert not faults, json.dumps(faults, indent=2)
    assert errors == []


def add_settings(daemon):
    """What a user has set up after a while."""
    skill = daemon.home / "skills" / "release-notes" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: release-notes\ndescription: Write the notes for a tag.\n---\nGo.")
    (daemon.home / "policy.toml").write_text(POLICY)
    (daemon.folder / "tracker.py").write_text(SERVER)
    tracker = {"command": daemon.python, "args": [str(daemon.folder / "tracker.py")]}
    servers = {"tracker": tracker, "wiki": {"command": "wiki-mcp-server"}}
    daemon.call("mcp.import", text=json.dumps({"mcpServers": servers}))
    daemon.call("mcp.list", wait=True)
    daemon.call("memory.set", text="- Prefers small commits.\n- Money is kept in cents.\n")
    reviewer = {"description": "Reads a change and names its risks.", "instructions": "Be brief."}
    daemon.call("agent.save", name="reviewer", preset=reviewer)
    daemon.call("agent.save", name="reviewer", preset=reviewer | {"sandbox_mode": "read-only"})
    daemon.call("agent.save", name="triage", preset={"description": "Sorts new bug reports."})


def add_sessions(daemon):
    """A few sessions, the last of which waits for an approval."""
    project = Path(daemon.env["HOME"], "code", "billing")
    project.mkdir(parents=True)
    (project / "invoice.py").write_text(TOTAL)
    here = {"cwd": str(project)}
    daemon.model.script("Three are duplicates.", Say(REVIEW, reasoning="Read the diff first."))
    job = {"task": "Sort this week's bug reports", "agent": "triage", **here}
    daemon.call("schedule.add", schedule={"name": "weekly", "cron": "0 6 * * mon", "job": job})
    daemon.call("jobs.submit", jobs=[job])
    wait_until(lambda: daemon.call("jobs.list", status="completed")["jobs"])
    flaky = daemon.session(session_id="flaky", agent="reviewer", **here)
    daemon.run("Review the tax refactoring", flaky)
    daemon.model.script(Call("shell", {"command": "ls tests"}), Fail(401, "The key has expired."))
    daemon.run("Now run its tests", flaky)

    daemon.model.script(PROPOSAL)
    daemon.run("Add a CSV export", daemon.session(session_id="export", mode="plan", **here))
    serve = {"command": "python -m http.server -b 127.0.0.1 0", "wait_ms": 0}
    question = {"question": "Which layout should the preview use?", "options": ["A4", "Letter"]}
    daemon.model.script(Call("background_start", serve), Call("ask_user", question))
    preview = daemon.session(session_id="preview", **here)
    daemon.call("turn.start", session_id=preview, input="Serve a preview of the invoice")
    wait_until(lambda: daemon.events(preview, "question.asked"))
    daemon.call("turn.steer", session_id=preview, input="Put the logo on the left.")

    def plan(*statuses):
        steps = ("Reproduce the wrong total", "Round instead of truncating", "Push the fix")
        return Call(
            "update_plan",
            {"plan": [{"step": s, "status": x} for s, x in zip(steps, statuses, strict=True)]},
        )

    trial = {"command": 'python -Bc "from invoice import total; print(total([1999], 0.19))"'}
    daemon.model.script(
        [plan("in_progress", "pending", "pending"), Call("shell", trial)],
        [
            "`int()` truncates, so **2378.81** becomes 2378. It should round.",
            Call("apply_patch", {"input": PATCH}),
        ],
        plan("completed", "completed", "in_progress"),
        Call("shell", {"command": "git push origin fix-rounding"}),
    )
    rounding = daemon.session(session_id="rounding", **here)
    task = "Invoices come out one cent short. Find out why, fix it and push."
    daemon.call("turn.start", session_id=rounding, input=task)
    wait_until(lambda: daemon.call("approval.list")["approvals"])
