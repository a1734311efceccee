"""Records histories of the job workflow, which the tests then replay.

Run `python -m verify.release.fleet_histories FOLDER` for each release that changes the workflow,
with a new folder under tests/plugins/jobs/histories. Never record an old one again.
"""

import asyncio
import json
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from hostd_jobs.fleet.workflow import ACTIVITY, WORKFLOW, JobWorkflow
from hostd_jobs.job import Job

from ..kit.temporal import INSTALL, TemporalServer, find_temporal

OUTCOMES = {
    "approved": "completed",
    "handed-back": "completed",
    "lost-after-acting": "unknown",
    "cancelled": "cancelled",
    "cancelled-in-temporal": "cancelled",
}


@activity.defn(name=ACTIVITY)
async def attempt(job: Job) -> Job:
    """Plays a worker and a user, as the job's id says."""
    workflow = activity.client().get_workflow_handle(job.job_id)
    job = replace(job, status="running")
    if job.job_id == "handed-back" and job.attempt == 1:
        return job
    if job.job_id == "approved":
        await workflow.signal(JobWorkflow.report, replace(job, approvals=[{"approval_id": "a"}]))
        await workflow.signal(JobWorkflow.respond, {"approval_id": "a", "decision": "allow"})
    if job.job_id in ("approved", "lost-after-acting"):
        assert await workflow.execute_update(JobWorkflow.act, job.attempt)
    if job.job_id == "lost-after-acting":
        activity.raise_complete_async()
    if job.job_id.startswith("cancelled"):
        by_signal = job.job_id == "cancelled"
        await (workflow.signal(JobWorkflow.cancel) if by_signal else workflow.cancel())
        with suppress(asyncio.CancelledError):
            while True:
                activity.heartbeat()
                await asyncio.sleep(0.1)
        return job  # as if its Host were stopping just then
    return replace(job, status="completed", answer="Done.")


async def record(address: str, folder: Path) -> None:
    client = await Client.connect(address, identity="hostd")
    async with Worker(
        client,
        task_queue="hostd",
        workflows=[JobWorkflow],
        activities=[attempt],
        build_id="hostd",
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_cached_workflows=0,
        max_heartbeat_throttle_interval=timedelta(seconds=0.1),
    ):
        for name, status in OUTCOMES.items():
            job = Job(name, {"task": "Look at the failed builds", "cwd": "/srv/app"}, "")
            workflow = await client.start_workflow(
                WORKFLOW, args=[job, 5.0], id=name, task_queue="hostd", result_type=Job
            )
            if (ended := await workflow.result()).status != status:
                sys.exit(f"The job {name} is {ended.status}, and should be {status}.")
            history = (await workflow.fetch_history()).to_json_dict()
            (folder / f"{name}.json").write_text(f"{json.dumps(history)}\n")


def main() -> None:
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    program = find_temporal() or sys.exit(f"This needs Temporal: {INSTALL}")
    with tempfile.TemporaryDirectory() as data, TemporalServer(program, Path(data)) as server:
        asyncio.run(record(server.address, folder))


if __name__ == "__main__":
    main()
