"""200 jobs on three Hosts and one Temporal server, with a Host killed and the server restarted."""

import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from time import sleep
from typing import Any

from hostd.client import RpcError
from hostd.testing.scripted import Call, Hold, Reply, Request

from .kit import Check, Daemon, NotRun, Report, alive, descendants, wait_until
from .kit.temporal import INSTALL, TemporalServer, find_temporal

JOBS = 200
CONCURRENCY = 3
LOST_AFTER = 30


class Model:
    """Each job appends its own task to a file of that name. It can stall one Host's jobs."""

    def __init__(self) -> None:
        self.stalling = False
        self.stalled: dict[str, bool] = {}
        """For each stalled job, whether it had acted."""

    def __call__(self, request: Request) -> Reply:
        task, acted = request.last_user, bool(request.tool_results)
        # Jobs are stalled on both sides of their action, so that both rules are tried.
        if self.stalling and (acted or False not in self.stalled.values()):
            self.stalled[task] = acted
            return Hold()
        return "done" if acted else Call("shell", {"command": f"echo ran >> {task}"})


def run_fleet(check: Check, report: Report, stack: ExitStack) -> None:
    if not (program := find_temporal()):
        raise NotRun(f"it needs Temporal: {INSTALL}")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hostd-fleet-")))
    (effects := folder / "effects").mkdir()
    server = stack.enter_context(TemporalServer(program, folder))
    config = f'[plugins.jobs]\ntemporal = "{server.address}"\nconcurrency = {CONCURRENCY}\n'
    config += f"lost_after_seconds = {LOST_AFTER}"
    hosts = [stack.enter_context(Daemon(report.logs, config)) for _ in range(3)]
    desk, doomed = hosts[0], hosts[2]
    for host in hosts:
        host.model.default = stall = Model()

    specs = [{"task": f"task-{number}", "cwd": str(effects)} for number in range(JOBS)]
    ids = desk.call("jobs.submit", jobs=specs)["job_ids"]

    def ended(at_least: int) -> bool:
        sleep(0.5)
        with suppress(RpcError):  # while the server comes back
            jobs = desk.call("jobs.list", limit=JOBS)["jobs"]
            return sum(bool(job["finished"]) for job in jobs) >= at_least
        return False

    check.expect(wait_until(lambda: ended(30), 300), "jobs end before the Host is killed")
    stall.stalling = True
    check.expect(wait_until(lambda: len(stall.stalled) == CONCURRENCY, 120), "its slots are full")
    processes = descendants(doomed.pid)
    doomed.stop(kill=True)
    check.expect(wait_until(lambda: ended(100), 300), "jobs go on without it")
    server.kill()
    server.start()
    check.expect(wait_until(lambda: ended(JOBS), 600), "every job ends")

    jobs = [desk.call("jobs.show", job_id=job_id) for job_id in ids]
    check.record(**Counter(job["status"] for job in jobs))
    check.record(run_again=sum(job["attempt"] > 1 for job in jobs))
    check_outcomes(check, jobs, effects, stall.stalled)
    elsewhere = {
        job["job_id"]: job["status"] for job in hosts[1].call("jobs.list", limit=999)["jobs"]
    }
    check.expect(
        elsewhere == {j["job_id"]: j["status"] for j in jobs}, "each has one state, on any Host"
    )

    for host in hosts[:2]:
        processes |= descendants(host.pid)
        check.equal(host.call("plugin.unload", name="jobs"), {"problems": []}, "an unload's result")
        check.equal(host.stop(), 0, "a Host's exit code")
    check.expect(
        wait_until(lambda: not any(map(alive, processes))), "no process is left", processes
    )


def check_outcomes(
    check: Check, jobs: list[dict[str, Any]], effects: Path, stalled: dict[str, bool]
) -> None:
    times = {path.name: len(path.read_text().splitlines()) for path in effects.iterdir()}
    check.equal(max(times.values()), 1, "the most times that an effect happened")
    by_task = {job["task"]: job for job in jobs}
    check.equal(set(stalled.values()), {True, False}, "having acted, among the killed Host's jobs,")
    for task, job in by_task.items():
        check.expect(job["status"] in ("completed", "unknown"), "no job fails", job)
        if job["status"] == "completed":
            check.expect(task in times, "a completed job had its effect", job)
        if stalled.get(task):
            check.equal(job["status"], "unknown", "a killed job that had acted")
        elif task in stalled:
            check.expect(job["attempt"] > 1, "a killed job that had not acted ran again", job)


def main() -> int:
    with Report("fleet", "scripted model") as report:
        name = f"{JOBS} jobs on three Hosts, one of them killed, and the server restarted"
        with report.check(name) as check, ExitStack() as stack:
            run_fleet(check, report, stack)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
