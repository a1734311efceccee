"""200 jobs on three Hosts and one Temporal server, with a Host killed and the server restarted."""

from collections import Counter
from contextlib import suppress
from time import sleep

import pytest

from hostd.client import RpcError
from hostd.testing.scripted import Call, Hold
from verify.kit import alive, descendants, wait_until
from verify.kit.temporal import INSTALL, TemporalServer, find_temporal

JOBS = 200
CONCURRENCY = 3
LOST_AFTER = 30


class Model:
    """Each job appends its own task to a file of that name. It can stall one Host's jobs."""

    def __init__(self):
        self.stalling = False
        self.stalled = {}
        """For each stalled job, whether it had acted."""

    def __call__(self, request):
        task, acted = request.last_user, bool(request.tool_results)
        # Jobs are stalled on both sides of their action, so that both rules are tried.
        wanted = CONCURRENCY - 1 if acted else 1
        if self.stalling and list(self.stalled.values()).count(acted) < wanted:
            self.stalled[task] = acted
            return Hold()
        return "done" if acted else Call("shell", {"command": f"echo ran >> {task}"})


@pytest.fixture
def server(tmp_path):
    if not (program := find_temporal()):
        pytest.skip(f"it needs Temporal: {INSTALL}")
    with TemporalServer(program, tmp_path) as running:
        yield running


@pytest.mark.timeout(1500)
def test_no_job_is_lost_or_acts_twice(server, make_daemon, tmp_path, scaled, measure):
    count = scaled(JOBS, at_least=40)
    (effects := tmp_path / "effects").mkdir()
    config = f'[plugins.jobs]\ntemporal = "{server.address}"\nconcurrency = {CONCURRENCY}\n'
    config += f"lost_after_seconds = {LOST_AFTER}"
    hosts = [make_daemon(config) for _ in range(3)]
    submitter, victim = hosts[0], hosts[2]
    for host in hosts:
        host.model.default = stall = Model()

    specs = [{"task": f"task-{number}", "cwd": str(effects)} for number in range(count)]
    ids = submitter.call("jobs.submit", jobs=specs)["job_ids"]

    def ended(at_least):
        sleep(0.5)
        with suppress(RpcError):  # while the server comes back
            jobs = submitter.call("jobs.list", limit=count)["jobs"]
            return sum(bool(job["finished"]) for job in jobs) >= at_least
        return False

    assert wait_until(lambda: ended(count // 7), 300), "jobs end before the Host is killed"
    stall.stalling = True
    assert wait_until(lambda: len(stall.stalled) == CONCURRENCY, 120), "its slots are full"
    processes = descendants(victim.pid)
    victim.stop(kill=True)
    assert wait_until(lambda: ended(count // 2), 300), "jobs go on without it"
    server.kill()
    server.start()
    assert wait_until(lambda: ended(count), 600), "every job ends"

    jobs = [submitter.call("jobs.show", job_id=job_id) for job_id in ids]
    measure(**Counter(job["status"] for job in jobs))
    measure(run_again=sum(job["attempt"] > 1 for job in jobs))
    assert_outcomes(jobs, effects, stall.stalled)
    elsewhere = {
        job["job_id"]: job["status"] for job in hosts[1].call("jobs.list", limit=count)["jobs"]
    }
    assert elsewhere == {j["job_id"]: j["status"] for j in jobs}, "each has one state, on any Host"

    for host in hosts[:2]:
        processes |= descendants(host.pid)
        assert host.call("plugin.unload", name="jobs") == {"problems": []}
        assert host.stop() == 0
    assert wait_until(lambda: not any(map(alive, processes))), "no process is left"


def assert_outcomes(jobs, effects, stalled):
    times = {path.name: len(path.read_text().splitlines()) for path in effects.iterdir()}
    assert max(times.values()) == 1
    by_task = {job["task"]: job for job in jobs}
    assert set(stalled.values()) == {True, False}
    for task, job in by_task.items():
        assert job["status"] in ("completed", "unknown"), "no job fails"
        if job["status"] == "completed":
            assert task in times, "a completed job had its effect"
        if stalled.get(task):
            assert job["status"] == "unknown"
        elif task in stalled:
            assert job["attempt"] > 1, "a killed job that had not acted ran again"
