"""Jobs and schedules as a terminal shows them."""

import json
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from typing import Any

from hostd.client.terminal import fit, one_line, plain, table, visible, warn

Job = dict[str, Any]

_POLL_SECONDS = 0.3


def list_jobs(jobs: list[Job]) -> None:
    """Print a table of jobs."""
    rows = [[job["job_id"], state(job), local_time(job["created"]), job["task"]] for job in jobs]
    table([["JOB", "STATUS", "CREATED", "TASK"], *rows] if jobs else [["No jobs."]])


def list_schedules(schedules: list[Job]) -> None:
    """Print a table of schedules."""
    rows = [
        [
            *(s["name"], s["cron"], s["time_zone"], local_time(s["next"])),
            s["last"] and state(s["last"]),
            s["job"]["task"],
        ]
        for s in schedules
    ]
    head = ["NAME", "CRON", "ZONE", "NEXT", "LAST", "TASK"]
    table([head, *rows] if rows else [["No schedules."]])
    for schedule in schedules:
        if schedule["problem"]:
            warn(f"{schedule['name']} cannot run. {schedule['problem']}")


def show(job: Job) -> None:
    """Print one job in full."""
    spec, usage = job["spec"], job["usage"]
    facts = {
        "job": job["job_id"],
        "status": state(job),
        "error": job["error"],
        "repo": " ".join(filter(None, (spec.get("repo"), spec.get("ref")))),
        "folder": job["workspace"] or spec.get("cwd"),
        "branch": job["branch"],
        "host": job["host"],
        "variables": job.get("environment") and f"the {job['environment']}'s",
        "session": job["session_id"],
        "attempt": job["attempt"] > 1 and job["attempt"],
        "retry of": job["retry_of"],
        "started": local_time(job["started"]),
        "finished": local_time(job["finished"]),
        "tokens": usage and f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out",
        "denied": job["denied"] and f"{job['denied']} of its calls",
    }
    for name, value in facts.items():
        if value:
            print(f"{name:<10}{one_line(str(value))}")
    for title in ("task", "answer", "diff"):
        if job[title]:
            print(f"\n{title.capitalize()}:\n{plain(job[title]).rstrip()}")
    if job["uncertain"]:
        print("\nAlso changed, maybe by somebody else, or with no saved copy:")
        print("\n".join(f"  {one_line(path)}" for path in job["uncertain"]))
    for approval in job["approvals"]:
        print(f"\n{question(job, approval)}")


def question(job: Job, approval: Job) -> str:
    """Describe a job's approval request, with the command that answers it."""
    what = approval.get("diff") or approval.get("command") or json.dumps(approval["arguments"])
    what = shlex.join(what) if isinstance(what, list) else what
    ids = f"{job['job_id']} {approval['approval_id']}"
    return visible(
        f"{job['job_id']} asks to use {approval['tool']}. {approval['reason']}\n  {what}\n"
        f"  Answer with: hostd jobs approve {ids}   (or deny)"
    )


def follow(fetch: Callable[[], list[Job]], total: int) -> list[Job]:
    """Print each job that ends and each approval request, until all jobs have ended."""
    told: set[str] = set()
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""
    while True:
        jobs = fetch()[::-1]
        news = {job["job_id"]: _ending(job) for job in jobs if job["finished"]}
        news |= {a["approval_id"]: question(job, a) for job in jobs for a in job["approvals"]}
        for key in (key for key in news if key not in told):
            print(erase + news[key], file=sys.stderr)
        told.update(news)
        counts = ", ".join(f"{n} {name}" for name, n in Counter(map(state, jobs)).most_common())
        if sum(bool(job["finished"]) for job in jobs) == total:
            print(erase + counts, file=sys.stderr)
            return jobs
        print(erase and erase + counts, end="", file=sys.stderr, flush=True)
        time.sleep(_POLL_SECONDS + total / 1_000)


def state(job: Job) -> str:
    """Return a job's status in the words shown to users."""
    if job["status"] == "unknown":
        return "outcome unknown"
    return "waiting for approval" if job["approvals"] else str(job["status"])


def local_time(stamp: str | None) -> str:
    """Format a timestamp in the local time zone."""
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M") if stamp else ""


def _ending(job: Job) -> str:
    cause = f"\n  {one_line(job['error'])}" if job["error"] else ""
    return f"{job['job_id']}  {state(job):<10} {fit(one_line(job['task']), 60)}{cause}"
