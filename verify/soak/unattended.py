"""The work that nobody waits for: jobs, and learning from sessions."""

import re
from collections import Counter

import anyio

from hostd.client import Client

from ..kit import Check
from .evidence import Event, Evidence
from .model import FATAL, TASK, answer_to, fact_of
from .traffic import Traffic

_ALL = {"limit": 10_000}


async def submit_jobs(traffic: Traffic, client: Client, count: int) -> None:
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


def judge_jobs(check: Check, traffic: Traffic, *, killed: bool) -> None:
    def explained(job: Event, task: int) -> object:
        return {
            "completed": job["answer"] == answer_to(task),
            "failed": FATAL in str(job["error"]) or (killed and job["attempt"] == 5),
            "unknown": killed,
        }.get(job["status"], False)

    jobs = [(traffic.daemon.call("jobs.show", job_id=job), n) for job, n in traffic.jobs.items()]
    check.record(**Counter(job["status"] for job, _ in jobs))
    check.expect(jobs, "jobs were submitted")
    check.equal([job for job, n in jobs if not explained(job, n)][:3], [], "what ended otherwise")


def judge_memory(check: Check, evidence: Evidence, memory: str) -> None:
    by_people = (log for log in evidence.logs.values() if log and not log[0].get("origin"))
    messages = (e for log in by_people for e in log if e["type"] == "message")
    said = (e["text"] for e in messages if e["role"] == "user" and not e.get("source"))
    tasks = (int(task) for text in said for task in TASK.findall(text))
    expected = Counter(filter(None, map(fact_of, tasks)))
    learned = Counter(re.findall(r"(?m)^- (.*?) <!--", memory))
    check.record(facts=learned.total())
    check.expect(expected, "there was something to learn")
    check.equal(list(expected - learned)[:3], [], "what was not learned")
    check.equal(list(learned - expected)[:3], [], "what was learned twice, or from a job,")
