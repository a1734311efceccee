import csv
import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from playwright.async_api import expect

from hostd.testing import Call

pytestmark = pytest.mark.slow

POLICY = """
[[rules]]
command = ["touch"]
decision = "ask"

[[rules]]
command = ["echo", "no"]
decision = "deny"
"""


@pytest.fixture
async def zone(studio):
    """The browser is where the date is not UTC's."""
    name = "Pacific/Kiritimati" if datetime.now(UTC).hour >= 10 else "Pacific/Pago_Pago"
    devtools = await studio.page.context.new_cdp_session(studio.page)
    await devtools.send("Emulation.setTimezoneOverride", {"timezoneId": name})
    yield ZoneInfo(name)
    await devtools.detach()


async def exported(studio, button, within=None):
    async with studio.page.expect_download() as download:
        await studio.press(button, within)
    return Path(await (await download.value).path()).read_bytes().decode()


def rows_of(text):
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:])))


async def test_who_allowed_a_command_is_found_by_its_text_and_the_local_day(
    studio, host, model, zone
):
    (host.home / "policy.toml").write_text(POLICY)
    model.script([Call("shell", {"command": each}) for each in ('touch "a b"', "echo no")], "Done.")
    session = await host.session()
    await host.call("turn.start", session_id=session, input="Go")
    await studio.open("approvals")
    await studio.press("Allow once")
    await host.wait_for(session, "turn.finished")

    await studio.follow("Audit")
    await studio.follow("Records")
    subjects = studio.page.locator(".records code")
    await studio.choice("Kind").select_option("action")
    await expect(subjects).to_have_text(["echo no", 'touch "a b"'])
    await expect(studio.page.locator(".records .decider")).to_contain_text(["Rule: ", "studio"])
    await studio.is_accessible()
    await studio.field("Decided by").fill("studio")
    await expect(subjects).to_have_text(['touch "a b"'])

    [record] = (await host.call("audit.query", kind="action", by="studio"))["records"]
    day = datetime.fromisoformat(record["time"]).astimezone(zone).date()
    await studio.field("Since").fill(str(day + timedelta(days=1)))
    await studio.shows("Nothing matches.")
    await studio.field("Search the record").fill('touch "a b"')
    for name in ("Since", "Through"):
        await studio.field(name).fill(str(day))
    await studio.page.reload()
    await expect(studio.field("Through")).to_have_value(str(day))
    await expect(subjects).to_have_text(['touch "a b"'])
    assert json.loads(await exported(studio, "Export JSON lines")) == record

    (file,) = (path for path in (host.home / "audit").iterdir() if "echo no" in path.read_text())
    file.write_text(file.read_text().replace("echo no", "echo ok"))
    await studio.press("Check again")
    await studio.shows("The chain is broken")


async def test_cost_and_credentials_are_reported_and_exported_as_text(studio, host, zone):
    audit = await host.bridge().require("audit")
    for agent, cost in (("triage", 1.25), ("triage", 0.5), ("=cmd()", None)):
        audit.record("turn", agent=agent, cost=cost, input_tokens=10)
    sent = {"method": "POST", "path": "/pulls", "decision": "allow", "effect": "change"}
    audit.record("request", host="[::1]", secrets=["FORGE"], answer="allow", by="pid 7", **sent)
    for decision in ("allow_session", "deny", "cancelled"):
        audit.record("approval", decision=decision, by="pid 7")
    guarded = ["=1+1", " @SUM(A1)", "\t-2", "＋1", "007", "1e5", "3/4", "true"]  # noqa: RUF001
    plain = ['say "你好",\nthen', studio.markup, *(f"echo {n}" for n in range(1_000))]
    for command in guarded + plain:
        audit.record("observed", tool="shell", command=command)

    def report(name):
        return studio.page.get_by_role("region", name=name, exact=True)

    await studio.open("audit")
    await studio.choice("Measure").select_option("cost")
    await studio.page.reload()
    await expect(studio.page.locator(".agent-chart")).to_have_text("triage$1.75")
    await expect(studio.page.locator(".day-chart i").first).to_be_attached()
    answers = report("Who answered approvals").get_by_role("cell")
    await expect(answers).to_contain_text(["pid 7", "1", "1"])
    await studio.is_accessible()
    costs = rows_of(await exported(studio, "Export CSV", report("Cost by day and agent")))
    [turn] = (await host.call("audit.query", agent="=*"))["records"]
    day = str(datetime.fromisoformat(turn["time"]).astimezone(zone).date())
    assert [(row["day"], row["cost"]) for row in costs if row["agent"] == "'=cmd()"] == [(day, "")]

    traffic = report("What left the machine")
    await expect(traffic.get_by_role("cell")).to_contain_text(["[::1]", "FORGE", "pid 7"])
    await traffic.get_by_role("link", name="[::1]").click()
    await expect(studio.page.locator(".records code")).to_have_text(["POST [::1]/pulls"])
    await studio.press("Clear filters")
    await studio.choice("Kind").select_option("observed")
    rows = rows_of(await exported(studio, "Export CSV"))
    assert [row["what"] for row in rows] == [f"'{text}" for text in guarded] + plain
