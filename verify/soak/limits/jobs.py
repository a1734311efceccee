"""The limits on what a job is given, and on its result."""

import json
from typing import Any

from hostd.testing.scripted import Call

from ...kit import wait_until
from ..rig import CappedDaemon
from .checkpoints import writing_a_diff
from .steps import KIB, MIB, both_sides, cli_failure, set_up_plugin


def _submit(daemon: CappedDaemon, tasks: list[str]) -> list[str]:
    jobs = [{"task": task, "cwd": str(daemon.workspace)} for task in tasks]
    return list(daemon.call("jobs.submit", jobs=jobs)["job_ids"])


def _result(daemon: CappedDaemon) -> dict[str, Any]:
    (job_id,) = _submit(daemon, ["Go."])
    wait_until(lambda: daemon.call("jobs.show", job_id=job_id)["status"] == "completed")
    return dict(daemon.call("jobs.show", job_id=job_id))


def batch(daemon: CappedDaemon, size: int) -> None:
    set_up_plugin(daemon, "jobs", concurrency=0)
    _submit(daemon, ["Go."] * size)


def task(daemon: CappedDaemon, size: int) -> None:
    set_up_plugin(daemon, "jobs", concurrency=0)
    _submit(daemon, ["x" * size])


def file(daemon: CappedDaemon, size: int) -> object:
    set_up_plugin(daemon, "jobs", concurrency=0)
    line = json.dumps({"task": "x" * 4_000}) + "\n"
    (daemon.workspace / "jobs.jsonl").write_text((line * (size // len(line))).ljust(size))
    return cli_failure(daemon, "jobs", "submit", "jobs.jsonl")


def answer(daemon: CappedDaemon, size: int) -> object:
    daemon.model.script("x" * size)
    text = _result(daemon)["answer"]
    return len(text) != size and text[-100:]


def diff(daemon: CappedDaemon, size: int) -> object:
    (daemon.workspace / "a").unlink(missing_ok=True)
    daemon.model.script(Call("shell", {"command": writing_a_diff(daemon, size)}))
    text = _result(daemon)["diff"]
    return len(text) != size and text[-100:]


TRIALS = {
    "a batch of jobs, 10,000": both_sides(batch, 10_000, "10000"),
    "a file of jobs, 32 MiB": both_sides(file, 32 * MIB, "32 MiB"),
    "a job's task, 100,000 characters": both_sides(task, 100_000, "100000"),
    "a job's answer, 64 KiB": both_sides(answer, 64 * KIB, "Cut off"),
    "a job's diff, 256 KiB": both_sides(diff, 256 * KIB, "Cut off"),
}
