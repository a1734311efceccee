"""Each test that takes `jobs` runs on one machine's queue, and on a fleet with a real Temporal."""

import asyncio
import base64
import gc
import json
import os
import secrets
import sqlite3
import ssl
import subprocess
import sys
from contextlib import AsyncExitStack, closing, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

import anyio
import hpack
import pytest
import trustme
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WorkflowHandle,
)

from hostd.client import RpcError
from hostd.testing import Call, Fail, Hold, ScratchHost
from hostd_jobs.checkout import Checkouts
from hostd_jobs.settings import Settings
from hostd_jobs.spec import Schedule as JobSchedule
from tests.plugins.jobs.schedules import make_due, rarely

APPEND = Call("shell", {"command": "echo once >> effect"})
ONLY_JOBS = "".join(
    f"[plugins.{name}]\nenabled = false\n" for name in entry_points(group="hostd").names - {"jobs"}
)


class Jobs:
    def __init__(self, host, desk):
        self.host = host
        self.desk = desk
        """Where the user sits: in a fleet, another Host, which runs no jobs."""

    async def submit(self, **spec):
        place = {} if "repo" in spec else {"cwd": str(self.host.workspace)}
        queued = await self.desk.call("jobs.submit", jobs=[{"task": "go", **place, **spec}])
        return queued["job_ids"][0]

    async def until(self, job_id, field="finished"):
        return await self.poll("jobs.show", lambda job: job[field], job_id=job_id)

    async def poll(self, method, ready, **params):
        with anyio.fail_after(60):
            while not ready(result := await self.desk.call(method, **params)):
                await anyio.sleep(0.05)  # jobs are asked after; they send no events
        return result

    async def restart(self):
        await self.host.__aexit__()
        await self.host.__aenter__()

    @property
    def effect(self):
        return (self.host.workspace / "effect").read_text()


@pytest.fixture(params=["local", pytest.param("fleet", marks=pytest.mark.slow)])
def fleet(request, temporal_if_installed):
    """The Temporal server, or None for one machine's queue."""
    return request.getfixturevalue("temporal") if request.param == "fleet" else None


@pytest.fixture
async def jobs(fleet, tmp_path, model):
    config = "[plugins.jobs]\n"
    async with AsyncExitStack() as stack:
        desk = None
        if fleet:
            config += f'temporal = "{fleet.address}"\ntask_queue = "{secrets.token_hex(4)}"\n'
            config += "heartbeat_seconds = 0.1\n"
            desk = ScratchHost(tmp_path / "desk", model, f"{config}concurrency = 0\n{ONLY_JOBS}")
            await stack.enter_async_context(desk)
        host = ScratchHost(tmp_path, model, config + "concurrency = 1")
        await stack.enter_async_context(host)
        yield Jobs(host, desk or host)


fleet_only = pytest.mark.parametrize(
    "fleet", [pytest.param("fleet", marks=pytest.mark.slow)], indirect=True
)
local_only = pytest.mark.parametrize("fleet", ["local"], indirect=True)


async def reached(hold):
    assert await anyio.to_thread.run_sync(hold.started.wait, 60)


async def test_a_job_in_a_fresh_checkout_has_its_answer_diff_usage_and_session(jobs, model):
    source = jobs.host.workspace
    commit = "git -c user.name=t -c user.email=t@example.com commit -qm"
    script = (
        f"git init -q; echo 1 > v; git add v; {commit} 1; git tag old; echo 2 > v; {commit} 2 v"
    )
    subprocess.run(script, shell=True, cwd=source, check=True)
    model.script(Call("shell", {"command": "echo 3 > v"}), "changed")
    job = await jobs.until(await jobs.submit(repo=str(source), ref="old"))
    assert (job["status"], job["answer"]) == ("completed", "changed")
    assert "-1\n+3" in job["diff"]
    assert job["usage"]["input_tokens"] > 0
    assert len(await jobs.host.events(job["session_id"], "turn.finished")) == 1
    assert (source / "v").read_text() == "2\n"


async def test_a_failure_names_its_cause_and_a_retry_is_a_new_job(jobs, model):
    nowhere = await jobs.until(await jobs.submit(repo=str(jobs.host.workspace / "none")))
    assert (nowhere["status"], "does not exist" in nowhere["error"]) == ("failed", True)
    model.script(Fail(401, "bad key"), "fine")
    failed = await jobs.until(await jobs.submit())
    assert (failed["status"], "bad key" in failed["error"]) == ("failed", True)
    again = await jobs.until(
        (await jobs.desk.call("jobs.retry", job_id=failed["job_id"]))["job_id"]
    )
    assert (again["status"], again["retry_of"]) == ("completed", failed["job_id"])
    await jobs.poll("jobs.list", lambda listed: len(listed["jobs"]) == 2, status="failed")


async def test_jobs_past_the_limit_wait_and_both_kinds_can_be_cancelled(jobs, model):
    model.script(hold := Hold())
    running = await jobs.submit()
    await reached(hold)
    queued = await jobs.submit()
    for job_id in (queued, running):
        assert await jobs.desk.call("jobs.cancel", job_id=job_id) == {"cancelled": True}
        assert (await jobs.until(job_id))["status"] == "cancelled"
    assert len(model.requests) == 1
    with pytest.raises(RpcError, match="no job"):
        await jobs.desk.call("jobs.show", job_id="missing")


async def test_an_approval_is_answered_from_the_user_s_host(jobs, model):
    model.script(APPEND, "done")
    job_id = await jobs.submit(approval_policy="untrusted")
    [approval] = (await jobs.until(job_id, "approvals"))["approvals"]
    assert "echo once" in approval["command"]
    answer = {"approval_id": approval["approval_id"], "decision": "allow"}
    await jobs.desk.call("jobs.respond", job_id=job_id, **answer)
    assert ((await jobs.until(job_id))["status"], jobs.effect) == ("completed", "once\n")
    [asked] = (await jobs.desk.call("audit.query", kind="job", text="respond"))["records"]
    [answers] = (await jobs.host.call("audit.summary"))["answers"]
    assert (answers["by"], answers["allowed"]) == (f"{asked['by']} via plugin:jobs", 1)


async def test_a_batch_is_read_counted_cancelled_and_retried_once(jobs, model):
    model.default = APPEND
    sheet = "Task;Approval policy\r\n" + "go;untrusted\r\n" * 3
    data = base64.b64encode(sheet.encode("utf-16")).decode()
    with pytest.raises(RpcError, match="line 2"):
        await jobs.desk.call("jobs.read", name="a.csv", data=data)
    read = await jobs.desk.call("jobs.read", name="a.csv", data=data, cwd=str(jobs.host.workspace))
    batch = (await jobs.desk.call("jobs.submit", **read, batch="0123456789"))["batch"]
    with pytest.raises(RpcError) as again:
        await jobs.desk.call("jobs.submit", jobs=[{"task": "other", "cwd": "/"}], batch=batch)
    assert again.value.kind == "conflict"

    async def counts_become(**wanted):
        def ready(got):
            return {state: count for state, count in got["counts"].items() if count} == wanted

        return await jobs.poll("jobs.count", ready, batch=batch)

    await counts_become(waiting=1, queued=2)
    other = await jobs.submit()
    for status in ("waiting", "running"):
        assert len((await jobs.desk.call("jobs.list", batch=batch, status=status))["jobs"]) == 1
    assert [each["batch"] for each in (await jobs.desk.call("jobs.count"))["batches"]] == [batch]
    model.default = Hold()
    assert await jobs.desk.call("jobs.cancel_batch", batch=batch) == {"cancelled": 3}
    await counts_become(cancelled=3)
    again = await jobs.desk.call("jobs.submit", jobs=[*read["jobs"], read["jobs"][0]], batch=batch)
    ended = [
        (await jobs.desk.call("jobs.show", job_id=id_))["finished"] for id_ in again["job_ids"]
    ]
    assert list(map(bool, ended)) == [True, True, True, False]
    assert not (await jobs.desk.call("jobs.show", job_id=other))["cancelling"]

    retry = partial(jobs.desk.call, "jobs.retry_batch", batch=batch, status="cancelled")
    await jobs.desk.call("jobs.retry", job_id=f"{batch}-2")
    preview = await retry(dry_run=True)
    assert (sorted(preview["retried"]), preview["job_ids"]) == ([f"{batch}-1", f"{batch}-3"], [])
    assert (await retry(only=[f"{batch}-3"]))["retried"] == [f"{batch}-3"]
    twice = await asyncio.gather(retry(), retry())
    assert [job_id for each in twice for job_id in each["retried"]] == [f"{batch}-1"]


@fleet_only
async def test_two_hosts_that_retry_one_batch_run_each_job_once(jobs):
    gone = {"task": "go", "cwd": str(jobs.host.workspace / "gone")}
    batch = (await jobs.desk.call("jobs.submit", jobs=[gone] * 3))["batch"]
    await jobs.poll("jobs.count", lambda got: got["counts"]["failed"] == 3, batch=batch)
    await jobs.host.call("jobs.retry", job_id=f"{batch}-1")
    both = await asyncio.gather(
        *(host.call("jobs.retry_batch", batch=batch) for host in (jobs.desk, jobs.host))
    )
    assert sorted(both[0]["retried"] + both[1]["retried"]) == [f"{batch}-2", f"{batch}-3"]
    once_more = await jobs.desk.call("jobs.retry", job_id=f"{batch}-2")
    assert once_more["job_id"] not in both[0]["job_ids"] + both[1]["job_ids"]
    await jobs.poll("jobs.count", lambda got: got["counts"]["failed"] == 7)


@fleet_only
async def test_of_two_hosts_that_change_one_schedule_one_is_refused(jobs):
    schedule = {**rarely(), "name": "nightly", "job": {"task": "old", "repo": "/nowhere"}}
    revision = (await jobs.desk.call("schedule.add", schedule=schedule))["revision"]

    async def change(host, **values):
        try:
            return await host.call("schedule.update", schedule=schedule | values, revision=revision)
        except RpcError as error:
            return error.kind

    both = await asyncio.gather(
        change(jobs.desk, overlap="allow"), change(jobs.host, catch_up_seconds=60)
    )
    both.remove("conflict")
    assert both == [await jobs.desk.call("schedule.get", name="nightly")]


@pytest.mark.parametrize(
    ("before", "idempotent", "status", "effect"),
    [
        ([], False, "completed", 1),
        ([APPEND], False, "unknown", 1),
        ([APPEND], True, "completed", 2),
    ],
)
@pytest.mark.slow
async def test_after_a_restart_a_job_runs_again_only_if_that_is_safe(
    jobs, model, before, idempotent, status, effect
):
    model.script(*before, hold := Hold(), APPEND, "done")
    job_id = await jobs.submit(idempotent=idempotent)
    await reached(hold)
    await jobs.until(job_id, "session_id")  # Temporal takes 10 s to miss a workflow task
    await jobs.restart()
    job = await jobs.until(job_id)
    assert job["status"] == status, job
    assert jobs.effect == "once\n" * effect


async def test_a_job_goes_on_through_a_reload(jobs, model):
    model.script(APPEND, hold := Hold(then="done"))
    job_id = await jobs.submit()
    await reached(hold)
    await jobs.host.call("plugin.reload", name="jobs")
    hold.release()
    job = await jobs.until(job_id)
    assert (job["status"], job["attempt"], jobs.effect) == ("completed", 1, "once\n")


@fleet_only
async def test_an_unload_waits_for_a_job_that_has_acted(jobs, model):
    model.script(APPEND, hold := Hold(then="done"))
    job_id = await jobs.submit()
    await reached(hold)
    unloading = asyncio.create_task(jobs.host.call("plugin.unload", name="jobs"))
    while "jobs.list" in str(await jobs.host.call("rpc.discover")):
        pass
    hold.release()
    assert await unloading == {"problems": []}
    await jobs.host.call("plugin.load", name="jobs")
    assert (await jobs.until(job_id))["status"] == "completed"


@fleet_only
async def test_a_host_that_was_given_up_on_cannot_begin_to_act(jobs, model, temporal):
    model.script(hold := Hold(then=APPEND), "done")
    job_id = await jobs.submit()
    await reached(hold)
    session = (await jobs.until(job_id, "session_id"))["session_id"]
    await anyio.to_thread.run_sync(temporal.cli, "workflow", "terminate", "-w", job_id)
    hold.release()
    await jobs.host.wait_for(session, "turn.finished")
    assert not (jobs.host.workspace / "effect").exists()
    assert (await jobs.until(job_id))["status"] == "unknown"


@fleet_only
async def test_a_question_that_did_not_reach_temporal_is_sent_again(jobs, model, monkeypatch):
    signal, lost = WorkflowHandle.signal, []

    async def lose_one(handle, name, given, **options):
        if getattr(given, "approvals", None) and not lost:
            lost.append(given)
            raise TimeoutError
        await signal(handle, name, given, **options)

    monkeypatch.setattr(WorkflowHandle, "signal", lose_one)
    model.script(APPEND)
    job = await jobs.until(await jobs.submit(approval_policy="untrusted"), "approvals")
    assert job["approvals"] == lost[0].approvals


@fleet_only
async def test_the_longest_task_is_stored_once_for_each_attempt(jobs, model, temporal):
    """Temporal ends a workflow at 50 MB of history, and takes no payload over 2 MB."""
    task = "\N{GRINNING FACE}" * 100_000
    model.script(Call("shell", {"command": "yes éééééééé | head -20000 > big"}), "é" * 40_000)
    subprocess.run(["git", "init", "-q"], cwd=jobs.host.workspace, check=True)
    job_id = await jobs.submit(task=task, approval_policy="untrusted")
    waiting = await jobs.until(job_id, "approvals")
    answer = {"approval_id": waiting["approvals"][0]["approval_id"], "decision": "allow"}
    await jobs.desk.call("jobs.respond", job_id=job_id, **answer)
    job = await jobs.until(job_id)
    assert (job["status"], len(job["diff"]) > 100_000) == ("completed", True)
    assert job["task"] == waiting["task"] == task
    [listed] = (await jobs.poll("jobs.list", lambda got: got["jobs"]))["jobs"]
    assert listed["task"] == task[:200]
    describe = ("workflow", "describe", "-w", job_id, "-o", "json")
    described = json.loads((await anyio.to_thread.run_sync(temporal.cli, *describe)).stdout)
    assert int(described["workflowExecutionInfo"]["historySizeBytes"]) < 5 * 10**6

    schedule = {"name": "n", "cron": "@monthly", "job": {"task": task, "cwd": "/"}}
    await jobs.desk.call("schedule.add", schedule=schedule)


@pytest.mark.slow
async def test_a_worker_begins_once_its_namespace_exists(tmp_path, model, temporal, monkeypatch):
    monkeypatch.setattr("hostd_jobs.fleet.worker.RECONNECT", 0.1)
    model.script("done")
    config = f'[plugins.jobs]\ntemporal = "{temporal.address}"\nnamespace = "late"\n'
    async with ScratchHost(tmp_path, model, config) as host:
        jobs = Jobs(host, host)
        with pytest.raises(RpcError, match="late"):
            await jobs.submit()
        with pytest.raises(RpcError, match="late"):
            await host.call("jobs.show", job_id="any")
        create = ("operator", "namespace", "create", "-n", "late")
        await anyio.to_thread.run_sync(temporal.cli, *create)
        job_id = None
        with anyio.fail_after(60):
            while not job_id:  # the server learns of it at its next refresh
                with suppress(RpcError):
                    job_id = await jobs.submit()
                await anyio.sleep(0.05)
        assert (await jobs.until(job_id))["answer"] == "done"


@fleet_only
async def test_a_queued_job_can_be_cancelled_in_temporal(jobs, model, temporal):
    model.script(hold := Hold())
    await jobs.submit()
    await reached(hold)
    queued = await jobs.submit()
    await anyio.to_thread.run_sync(temporal.cli, "workflow", "cancel", "-w", queued)
    assert (await jobs.until(queued))["status"] == "cancelled"


@local_only
async def test_a_job_leaves_no_process_and_its_result_no_secret(jobs, model):
    await jobs.host.call("credentials.set", name="DEPLOY_KEY", value="opensesame-123")
    command = "printf 'open%s' sesame-123 > key; echo ready; exec sleep 300"
    model.script(Call("background_start", {"command": command, "wait_ms": 60_000}))
    model.script("It is opensesame-123.")
    job = await jobs.until(await jobs.submit())
    assert ("+[masked" in job["diff"], "opensesame" in str(job)) == (True, False)
    assert "process" not in await jobs.host.counts()


@local_only
async def test_the_queue_goes_on_after_its_disk_was_full(jobs, model, monkeypatch):
    store = sys.modules["hostd_jobs.store"].JobStore
    monkeypatch.setattr("hostd_jobs.local.RETRY_SECONDS", 0)
    save, refused = store.save, set()

    def refuse_each_status_once(self, given):
        if (status := given[0].status) != "queued" and status not in refused:
            refused.add(status)
            raise sqlite3.OperationalError("database or disk is full")
        save(self, given)

    monkeypatch.setattr(store, "save", refuse_each_status_once)
    model.script(APPEND, "done")
    job = await jobs.until(await jobs.submit())
    assert (job["answer"], jobs.effect, refused) == ("done", "once\n", {"running", "completed"})


@local_only
async def test_old_checkouts_and_records_go_and_nothing_else(jobs, model):
    subprocess.run(["git", "init", "-q"], cwd=jobs.host.workspace, check=True)
    model.script("done", hold := Hold(then=APPEND))
    ended = await jobs.until(await jobs.submit(repo=str(jobs.host.workspace)))
    job_id = await jobs.submit(repo=str(jobs.host.workspace), approval_policy="untrusted")
    await reached(hold)
    (folder := Path(ended["workspace"]).parent).joinpath("job-applications").mkdir()
    for each in folder.iterdir():
        os.utime(each, (0, 0))
    hold.release()
    waiting = await jobs.until(job_id, "approvals")
    await Checkouts(Settings(), None, None).prune()
    assert {each.name for each in folder.iterdir()} == {"job-applications", waiting["session_id"]}

    with closing(sqlite3.connect(next(jobs.host.home.rglob("jobs/data.sqlite")))) as database:
        database.executescript("UPDATE jobs SET finished = '2000' WHERE finished IS NOT NULL")
    await jobs.submit()
    await jobs.poll("jobs.list", lambda got: not got["jobs"], status="completed")


async def test_a_schedule_is_added_listed_and_removed(jobs):
    job = {"task": "look", "cwd": str(jobs.host.workspace)}
    schedule = {"name": "night", "cron": "30 3 * * FRI-SUN", "time_zone": "asia/tokyo", "job": job}
    added = await jobs.desk.call("schedule.add", schedule=schedule)
    assert added["next"].endswith("T18:30:00Z")
    with pytest.raises(RpcError, match="exists"):
        await jobs.desk.call("schedule.add", schedule=schedule)
    assert await jobs.poll("schedule.list", lambda got: got["schedules"]) == {"schedules": [added]}
    await jobs.desk.call("schedule.remove", name="night")
    with pytest.raises(RpcError, match="no schedule"):
        await jobs.desk.call("schedule.remove", name="night")


async def test_only_a_fleet_refuses_a_time_that_the_clock_repeats(jobs, fleet):
    job = {"task": "look", "cwd": str(jobs.host.workspace)}
    schedule = {"name": "n", "cron": "30 1 1-7 11 *", "time_zone": "America/New_York", "job": job}
    with pytest.raises(RpcError, match="repeats 01:30") if fleet else nullcontext():
        await jobs.desk.call("schedule.add", schedule=schedule)


@pytest.mark.parametrize(
    ("cron", "zone", "found"),
    [
        ("30 2 * * *", "America/New_York", "2026-03-08 02:30:00"),
        ("30 1 * * *", "America/New_York", "2026-11-01 01:30:00"),
        ("0 2 25 * *", "Europe/Berlin", "2026-10-25 02:00:00"),
        ("@daily", "America/Santiago", "2026-09-06 00:00:00"),
        ("0 3 * * *", "Europe/Berlin", "None"),
        ("30 2 * * mon-fri", "Europe/Berlin", "None"),
        ("@hourly", "Europe/Berlin", "None"),
        ("30 2 * * *", "UTC", "None"),
    ],
)
def test_a_schedule_knows_which_of_its_times_a_clock_change_hits(cron, zone, found):
    schedule = JobSchedule(name="n", cron=cron, time_zone=zone, job={"task": "t", "cwd": "/"})
    assert str(schedule.time_in_a_clock_change(datetime(2026, 1, 1, tzinfo=UTC))) == found


@fleet_only
async def test_a_missing_job_is_not_taken_for_a_missing_namespace(jobs):
    with pytest.raises(RpcError) as caught:
        await jobs.desk.call("jobs.show", job_id="namespace-1")
    assert caught.value.kind == "not_found"


async def run_now(jobs, fleet, name):
    """Start a schedule's job, as its time would."""
    if fleet:
        queue = (await jobs.desk.call("config.get", key="plugins.jobs.task_queue"))["value"]
        await anyio.to_thread.run_sync(fleet.cli, "schedule", "trigger", "-s", f"{queue}.{name}")
    else:
        make_due(jobs.host, name)
        await jobs.host.call("plugin.reload", name="jobs")


async def test_a_schedule_is_changed_and_has_only_its_own_jobs_and_result(jobs, fleet, model):
    (folder := jobs.host.workspace / "docs").mkdir()
    schedule = {**rarely(), "name": "nightly", "job": {"task": "old", "cwd": str(folder)}}
    added = await jobs.desk.call("schedule.add", schedule=schedule)
    await jobs.desk.call("schedule.add", schedule=schedule | {"name": "nightly-docs"})
    changed = schedule | {"overlap": "allow", "job": {"task": "new", "cwd": str(folder)}}
    update = partial(jobs.desk.call, "schedule.update", revision=added["revision"])
    updated = await update(schedule=changed)
    assert await jobs.desk.call("schedule.get", name="nightly") == updated != added
    for refused, kind in ((schedule, "conflict"), (schedule | {"name": "none"}, "not_found")):
        with pytest.raises(RpcError) as raised:
            await update(schedule=refused)
        assert raised.value.kind == kind

    model.script("done")
    await run_now(jobs, fleet, "nightly")
    await jobs.poll("schedule.get", lambda got: got["last"], name="nightly")
    folder.rmdir()
    await run_now(jobs, fleet, "nightly-docs")
    docs = await jobs.poll("schedule.get", lambda got: got["last"], name="nightly-docs")
    assert (docs["last"]["status"], bool(docs["problem"])) == ("failed", not fleet)
    [own] = (await jobs.desk.call("jobs.list", batch="nightly"))["jobs"]
    assert (own["task"], own["status"]) == ("new", "completed")
    assert (await jobs.desk.call("schedule.get", name="nightly"))["last"] == own


async def test_a_schedule_whose_every_run_would_fail_is_refused(jobs):
    for wrong in ({"cwd": "/no/such/folder"}, {"agent": "nobody"}, {"runtime": "none"}):
        schedule = {"name": "n", "cron": "@daily", "job": {"task": "go", "cwd": "/", **wrong}}
        for method in ("schedule.add", "schedule.update"):
            with pytest.raises(RpcError, match=next(iter(wrong.values()))) as raised:
                await jobs.host.call(method, schedule=schedule)
            assert raised.value.kind == "invalid_params"


@fleet_only
async def test_a_schedule_that_the_first_release_put_in_temporal_can_be_changed(jobs, temporal):
    queue = (await jobs.desk.call("config.get", key="plugins.jobs.task_queue"))["value"]
    stored = {"name": "old", "cron": "0 3 29 2 *", "job": {"task": "look", "cwd": "/", "ref": None}}
    action = ScheduleActionStartWorkflow("hostd.job", id="old", task_queue=queue)
    client = await Client.connect(temporal.address)
    await client.create_schedule(
        f"{queue}.old", Schedule(action, ScheduleSpec()), memo={"schedule": stored}
    )
    [listed] = (await jobs.poll("schedule.list", lambda got: got["schedules"]))["schedules"]
    assert (listed["cron"], listed["job"]["task"]) == ("0 3 29 2 *", "look")
    changed = stored | {"cron": "0 4 29 2 *"}
    await jobs.desk.call("schedule.update", schedule=changed, revision=listed["revision"])
    assert (await jobs.desk.call("schedule.get", name="old"))["cron"] == "0 4 29 2 *"


@fleet_only
async def test_temporal_s_schedule_runs_a_job(jobs, model, temporal):
    job = {"task": "look", "cwd": str(jobs.host.workspace)}
    await jobs.desk.call("schedule.add", schedule={"name": "n", "cron": "@monthly", "job": job})
    model.script("looked")
    fleet = (await jobs.desk.call("config.get", key="plugins.jobs.task_queue"))["value"]
    await anyio.to_thread.run_sync(temporal.cli, "schedule", "trigger", "-s", f"{fleet}.n")
    [listed] = (await jobs.poll("jobs.list", lambda got: got["jobs"], prefix="n-"))["jobs"]
    job = await jobs.until(listed["job_id"])
    assert (job["answer"], job["schedule"]) == ("looked", "n")


@local_only
@pytest.mark.parametrize(("overlap", "runs"), [("skip", {1}), ("allow", {2, 3})])
async def test_missed_runs_are_caught_up_within_their_window(jobs, model, overlap, runs):
    model.default = Hold()
    job = {"task": "look", "cwd": str(jobs.host.workspace)}
    schedule = {"name": "n", "cron": "* * * * *", "catch_up_seconds": 120, "overlap": overlap}
    await jobs.desk.call("schedule.add", schedule=schedule | {"job": job})
    await jobs.host.call("plugin.unload", name="jobs")
    database = sqlite3.connect(next(jobs.host.home.rglob("jobs/data.sqlite")))
    database.executescript("UPDATE schedules SET handled_until = handled_until - 86400")
    database.close()
    await jobs.host.call("plugin.load", name="jobs")
    listed = await jobs.poll("jobs.list", lambda got: got["jobs"])
    assert len(listed["jobs"]) in runs  # a third if a minute ends meanwhile
    assert (await jobs.host.call("host.info"))["busy"]


@local_only
@pytest.mark.slow
async def test_the_command_waits_exits_with_1_and_retries_each_failure_once(jobs, model):
    def hostd_jobs(*arguments):
        argv = [sys.executable, "-m", "hostd", "jobs", *arguments]
        env = os.environ | {"HOSTD_HOME": str(jobs.host.home)}
        return anyio.run_process(argv, cwd=jobs.host.workspace, env=env, check=False)

    model.script("fine")
    (jobs.host.workspace / "jobs.csv").write_text("Task;CWD\nfirst;.\nsecond;missing\n")
    done = await hostd_jobs("submit", "jobs.csv", "--wait")
    assert done.returncode == 1
    assert b"1 completed, 1 failed" in done.stderr
    [failed] = (await jobs.desk.call("jobs.list", status="failed"))["jobs"]
    batch = failed["job_id"].removesuffix("-2")
    assert [len((await hostd_jobs("retry", batch)).stdout.split()) for _ in range(2)] == [1, 0]
    added = await hostd_jobs("schedule", "n", "@daily", "look", "-s", "read-only", "--json")
    assert json.loads(added.stdout)["job"]["sandbox_mode"] == "read-only"


@pytest.mark.slow
async def test_a_fleet_is_reached_with_tls_a_certificate_and_a_key(
    tmp_path, model, temporal, monkeypatch
):
    authority, sent = trustme.CA(), bytearray()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    authority.configure_trust(context)
    authority.issue_cert("temporal.test").configure_cert(context)
    own = authority.issue_cert("host.test")
    files = {"ca": authority.cert_pem, "cert": own.cert_chain_pems[0], "key": own.private_key_pem}
    relays = []

    async def copy(reader, writer, record):
        with suppress(OSError):
            while data := await reader.read(65536):
                record += data
                writer.write(data)

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        upstream, onward = await asyncio.open_connection("127.0.0.1", temporal.port)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(copy(reader, onward, sent), copy(upstream, writer, bytearray()))
        for each in (writer, onward):
            each.transport.abort()

    monkeypatch.setenv("TEMPORAL_KEY", "the-key")
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as proxy:
        config = f'[plugins.jobs]\ntemporal = "127.0.0.1:{proxy.sockets[0].getsockname()[1]}"\n'
        config += (
            'api_key_env = "TEMPORAL_KEY"\ntls_server_name = "temporal.test"\nconcurrency = 0\n'
        )
        for name, pem in files.items():
            pem.write_to_path(tmp_path / name)
            config += f'tls_{name} = "{tmp_path / name}"\n'
        async with ScratchHost(tmp_path, model, config) as host:
            assert (await host.call("jobs.list"))["jobs"] == []
        for task in relays:
            task.cancel()
        await asyncio.gather(*relays)
    gc.collect()
    assert ("authorization", "Bearer the-key") in first_headers(bytes(sent))


def first_headers(stream):
    at = len(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    while True:
        size, kind = int.from_bytes(stream[at : at + 3]), stream[at + 3]
        if kind == 1:
            return hpack.Decoder().decode(stream[at + 9 : at + 9 + size])
        at += 9 + size


async def test_a_job_with_a_schema_has_a_typed_output(jobs, model):
    model.script("Three.", '{"count": 3}')
    job = await jobs.until(await jobs.submit(output_schema={"required": ["count"]}))
    assert (job["status"], job["output"]) == ("completed", {"count": 3})
