import secrets
import subprocess

import anyio
import pytest
from playwright.async_api import expect

from hostd.testing import Call, Hold, ScratchHost
from tests.plugins.jobs.schedules import make_due, rarely
from verify.guard.project import serving

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

WRITE = Call("shell", {"command": "echo made > a"})


@pytest.fixture
def fleet(request, temporal_if_installed):
    """The Temporal server, or None for one machine's queue."""
    return request.getfixturevalue("temporal") if getattr(request, "param", None) else None


on_both = pytest.mark.parametrize("fleet", [False, True], ids=["local", "fleet"], indirect=True)


@pytest.fixture
async def host(fleet, tmp_path, model):
    config = "[plugins.jobs]\nconcurrency = 3\n"
    if fleet:
        config += f'temporal = "{fleet.address}"\ntask_queue = "{secrets.token_hex(4)}"\n'
        config += "heartbeat_seconds = 0.2\n"
    async with ScratchHost(tmp_path, model, config) as host:
        yield host


async def counts(studio, *texts):
    group = studio.page.get_by_role("group", name="Status")
    for text in texts:
        await expect(group.get_by_role("button", name=text, exact=True)).to_be_visible()


def task_of(studio):
    return studio.page.get_by_role("textbox", name="Task")


@on_both
async def test_a_batch_is_submitted_as_a_file_and_steered_as_a_whole(studio, host, model, fleet):
    size = 6 if fleet else 100
    model.default = WRITE

    async def check(text):
        file = {"name": "jobs.csv", "mimeType": "text/csv", "buffer": text.encode("utf-16")}
        await studio.field("File of jobs").set_input_files(file)
        await studio.press("Check the file")

    await studio.open("jobs")
    await studio.press("Submit a file")
    await studio.field("Folder").fill(str(host.workspace))
    await check("Task;Approval policy\r\nfirst;untrusted\r\nsecond;sometimes\r\n")
    await studio.shows("jobs.csv, line 3")
    await check("Task;Approval policy\r\n" + f'"Fix it; {size}";untrusted\r\n' * size)
    await studio.shows(f"Jobs: {size}")
    await studio.drop_after("jobs.submit", "Submit")
    await studio.press("Submit")
    await counts(studio, f"{size} all", "3 waiting", f"{size - 3} queued")
    badges = studio.page.locator(".jobs .badge")
    await expect(badges).to_have_text(["waiting"] * 3 + ["queued"] * (size - 3))
    waiting = (await host.call("jobs.list", status="waiting"))["jobs"]
    assert len((await host.call("jobs.list", limit=1_000))["jobs"]) == size

    model.default = Hold()
    await studio.press("Allow waiting")
    await expect(studio.dialog.locator("pre")).to_have_text(["echo made > a"] * 3)
    await studio.is_accessible()
    await studio.confirm("Allow once")
    for job in waiting:
        assert (await host.wait_for(job["session_id"], "tool.finished"))["status"] == "completed"
    await counts(studio, "0 waiting", "3 running")
    await studio.press("Cancel unfinished")
    await studio.confirm("Cancel the jobs")
    await studio.press(f"{size} cancelled")
    await studio.page.reload()
    await expect(badges).to_have_text(["cancelled"] * size)
    await studio.is_accessible()
    await studio.press("Run again")
    await studio.shows(f"as a new batch: {size}.")
    await studio.confirm("Run again")
    await counts(studio, f"{size} all", "0 cancelled")
    await studio.page.go_back()
    await studio.press("Run again")
    await studio.shows("as a new batch: 0.")
    await studio.press("Cancel", studio.dialog)
    await studio.follow("Back")
    await expect(studio.page.get_by_text(f"Jobs: {size}")).to_have_count(2)
    await studio.is_accessible()


async def test_a_job_on_a_served_git_url_is_approved_and_never_rerun_by_accident(
    studio, host, model, tmp_path
):
    script = (
        "git init -q; echo old > a; git add a; git -c user.name=t -c user.email=t@example.com"
        " commit -qm 1; git tag v1; git clone -q --bare . ../site/r; git -C ../site/r"
        " update-server-info"
    )
    subprocess.run(script, shell=True, cwd=host.workspace, check=True)
    model.script("Hello.", WRITE, studio.markup, Hold())
    await host.run("Hello", await host.session())
    place = studio.field("Folder or git URL")
    with serving(tmp_path / "site") as (address, requests):
        await studio.open("jobs")
        await studio.press("New job")
        await expect(place).to_have_value(str(host.workspace))
        await place.fill(f"http://{address}/r")
        await studio.field("Branch, tag or commit").fill("v1")
        await studio.choice("Approvals").select_option("untrusted")
        await task_of(studio).fill("Change the file")
        await studio.is_accessible()
        await studio.press("Submit")
        await studio.press("Allow once")
        await studio.shows(studio.markup)
        await expect(studio.page.locator(".diff .add")).to_contain_text("made")
        assert (bool(requests), (host.workspace / "a").read_text()) == (True, "old\n")

        await studio.press("Run again")
        await studio.shows("Change the file", studio.dialog)
        await studio.confirm("Run again")
        await studio.shows("Retry of")
        cancel = studio.page.get_by_role("button", name="Cancel", exact=True)
        before = await cancel.bounding_box()
        await cancel.click()
        await studio.confirm("Cancel the job")
        await studio.shows("cancelled")
    await expect(cancel).to_be_disabled()
    assert await cancel.bounding_box() == before
    await studio.follow("Back")
    await expect(studio.page.locator(".jobs .badge")).to_have_text(["cancelled", "completed"])
    await studio.press("New job")
    await expect(place).to_have_value(str(host.workspace))


async def test_a_job_whose_answer_was_lost_is_queued_once_also_after_a_reload(studio, host, model):
    model.default = "Done."
    await studio.open("jobs/queue?new")
    await studio.field("Folder or git URL").fill(str(host.workspace))
    await task_of(studio).fill("Only once")
    await studio.drop_after("jobs.submit", "Submit")
    await studio.page.reload()
    await studio.press("Submit")
    await studio.shows("Done.")
    assert len((await host.call("jobs.list"))["jobs"]) == 1


@on_both
async def test_a_schedule_is_edited_without_loss_and_shows_its_own_last_result(
    studio, host, model, fleet
):
    (folder := host.workspace / "docs").mkdir()
    job = {"task": "Tidy the docs", "cwd": str(folder)}
    await host.call("schedule.add", schedule={"name": "nightly-docs", "job": job, **rarely()})

    async def stored():
        entry = await host.call("schedule.get", name="nightly")
        return {key: entry[key] for key in ("name", "cron", "job", "time_zone", "overlap")}

    async def meanwhile(**changes):
        schedule = await stored()
        await host.call("schedule.update", schedule=schedule | {"job": schedule["job"] | changes})

    async def saved():
        await expect(studio.page.get_by_role("button", name="Save", exact=True)).to_be_disabled()

    await studio.open("jobs/schedules")
    await studio.press("New schedule")
    await studio.field("Name").fill("nightly")
    await studio.field("When").fill("often")
    await task_of(studio).fill("Look at the builds")
    await studio.field("Folder or git URL").fill(f"{host.workspace}/none")
    await studio.press("Save")
    await studio.shows("write minute, hour, day")
    await studio.field("When").fill("0 3 29 2 *")
    await studio.press("Save")
    await studio.shows("/none does not exist")
    await studio.field("Folder or git URL").fill(str(host.workspace))
    await studio.press("Save")
    await studio.shows("Next run: 2/2", studio.card("nightly"))

    await studio.card("nightly").get_by_role("link", name="Edit").click()
    await task_of(studio).fill("Mine")
    await meanwhile(task="Theirs", model="theirs")
    await studio.press("Save")
    await studio.field("Keep mine").check()
    await studio.is_accessible()
    await studio.press("Save")
    await saved()
    assert {"task": "Mine", "model": "theirs"}.items() <= (await stored())["job"].items()

    await studio.field("Time zone").fill("Moon/Base")
    await studio.press("Save")
    await studio.shows("name a zone")
    await studio.field("Time zone").fill("Asia/Tokyo")
    await studio.drop_after("schedule.update", "Save")
    await studio.press("Save")
    await saved()
    assert (await stored())["time_zone"] == "Asia/Tokyo"

    await task_of(studio).fill("Kept")
    await host.call("schedule.remove", name="nightly")
    await studio.press("Save")
    await saved()
    assert (await stored())["job"]["task"] == "Kept"

    folder.rmdir()
    if fleet:
        queue = (await host.call("config.get", key="plugins.jobs.task_queue"))["value"]
        trigger = ("schedule", "trigger", "-s", f"{queue}.nightly-docs")
        await anyio.to_thread.run_sync(fleet.cli, *trigger)
    else:
        make_due(host, "nightly-docs")
        await host.call("plugin.reload", name="jobs")
    await studio.follow("Back")
    docs = studio.card("nightly-docs")
    await expect(docs.locator(".badge")).to_have_text(["failed"])
    await studio.shows("Its next run will fail.", docs)
    await docs.get_by_role("link", name="Last run").click()
    await studio.shows("Press Run again on the job")
    await studio.page.go_back()
    await studio.press("Remove", docs)
    await studio.confirm("Remove")
    await expect(docs).to_have_count(0)
    await studio.card("nightly").get_by_role("link", name="Jobs").click()
    await counts(studio, "0 all")
    await studio.shows("No jobs yet")
