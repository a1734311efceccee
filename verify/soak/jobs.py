"""Submits jobs beside the users' turns, and waits for the background work to end."""

import anyio

from hostd.client import Client

from .evidence import Event
from .traffic import Traffic

_ALL = {"limit": 10_000}


async def submit_jobs(traffic: Traffic, client: Client, count: int) -> None:
    """Submit so many new tasks, and note them in `traffic.jobs`."""
    tasks = [next(traffic.tasks) for _ in range(count)]
    jobs = [{"task": f"Do task-{task}.", **traffic.settings(task)} for task in tasks]
    answer = await client.call("jobs.submit", {"jobs": [j | {"approvals": "deny"} for j in jobs]})
    traffic.jobs |= zip(answer["job_ids"], tasks, strict=True)


async def until_done(client: Client) -> list[Event]:
    """The jobs, once all have ended and all has been learned."""
    while True:
        jobs: list[Event] = (await client.call("jobs.list", _ALL))["jobs"]
        learning = (await client.call("memory.status"))["waiting"]
        if not (learning or any(job["status"] in ("queued", "running") for job in jobs)):
            return jobs
        await anyio.sleep(0.2)
