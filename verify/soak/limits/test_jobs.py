"""The limits on what a job is given, and on its result."""

import json

import pytest

from hostd.testing.scripted import Call
from verify.kit import wait_until
from verify.soak.limits.attempts import (
    KIB,
    MIB,
    assert_limit,
    changes_by,
    cli_failure,
    set_up_plugin,
)


def _submit(daemon, tasks):
    jobs = [{"task": task, "cwd": str(daemon.workspace)} for task in tasks]
    return list(daemon.call("jobs.submit", jobs=jobs)["job_ids"])


def _result(daemon):
    (job_id,) = _submit(daemon, ["Go."])
    wait_until(lambda: daemon.call("jobs.show", job_id=job_id)["status"] == "completed")
    return dict(daemon.call("jobs.show", job_id=job_id))


def batch(daemon, size):
    set_up_plugin(daemon, "jobs", concurrency=0)
    _submit(daemon, ["Go."] * size)


def task(daemon, size):
    set_up_plugin(daemon, "jobs", concurrency=0)
    _submit(daemon, ["x" * size])


def file(daemon, size):
    set_up_plugin(daemon, "jobs", concurrency=0)
    line = json.dumps({"task": "x" * 4_000}) + "\n"
    (daemon.workspace / "jobs.jsonl").write_text((line * (size // len(line))).ljust(size))
    return cli_failure(daemon, "jobs", "submit", "jobs.jsonl")


def answer(daemon, size):
    daemon.model.script("x" * size)
    text = _result(daemon)["answer"]
    return len(text) != size and text[-100:]


def diff(daemon, size):
    (daemon.workspace / "a").unlink(missing_ok=True)
    overhead = len(changes_by(daemon, "echo > a")["diff"])
    (daemon.workspace / "a").unlink()
    line = f"{{ yes | tr -d '\\n' | head -c {size - overhead}; echo; }} > a"
    daemon.model.script(Call("shell", {"command": line}))
    text = _result(daemon)["diff"]
    return len(text) != size and text[-100:]


@pytest.mark.parametrize(
    ("attempt", "limit", "says"),
    [
        (batch, 10_000, "10000"),
        (file, 32 * MIB, "32 MiB"),
        (task, 100_000, "100000"),
        (answer, 64 * KIB, "Cut off"),
        (diff, 256 * KIB, "Cut off"),
    ],
)
def test_it_is_whole_at_the_limit_and_refused_or_cut_past_it(daemon, attempt, limit, says):
    assert_limit(daemon, attempt, limit, says)
