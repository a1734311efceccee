"""Heavy traffic under faults, and under SIGKILL. Each runs once, and many tests read its result."""

import re
from collections import Counter
from types import SimpleNamespace

import anyio
import pytest

from verify.kit.codex import find_codex
from verify.report import artifacts_of
from verify.soak import kills, load
from verify.soak.daemon import CappedDaemon, adopting_orphans, orphans
from verify.soak.evidence import INVARIANTS
from verify.soak.model import FATAL, MARKS_FILE, TASK, answer_to, fact_of
from verify.soak.traffic import Traffic

MAX_GROWTH_MIB = 10

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture(scope="class")
def traffic(request, seed):
    with CappedDaemon(artifacts_of(request), start=False) as daemon, adopting_orphans():
        yield Traffic(daemon, seed, find_codex())


def finish(traffic, **results):
    """Ask the daemon what the tests need to know, stop it, and read what it left on disk."""
    daemon = traffic.daemon
    run = SimpleNamespace(
        audit=daemon.call("audit.verify"),
        jobs={task: daemon.call("jobs.show", job_id=job) for job, task in traffic.jobs.items()},
        memory=daemon.call("memory.get")["text"],
        plugins=daemon.call("plugin.list")["plugins"],
        exit_code=daemon.stop(),
        orphans=orphans(1),
        evidence=traffic.evidence,
        **results,
    )
    traffic.evidence.read_disk(daemon.home, daemon.folder)
    traffic.model.forget_requests()
    return run


def repeat(event_type):
    def forge(evidence):
        event = evidence.events(event_type)[0]
        log = next(log for log in evidence.logs.values() if event in log)
        log.insert(log.index(event), event)

    return forge


# One for each of INVARIANTS, in their order.
FORGERIES = [
    lambda evidence: evidence.logs.pop(evidence.acknowledged[0][0]),
    repeat("message"),
    repeat("turn.finished"),
    repeat("tool.finished"),
    lambda evidence: evidence.logs.update(x=[{"type": "approval.requested", "approval_id": "x"}]),
    lambda evidence: evidence.marks.update([min(evidence.marks)]),
    lambda evidence: evidence.logs.update(x=evidence.events("tool.started")),
    lambda evidence: evidence.audited.discard(min(evidence.marks)),
    lambda evidence: evidence.half_sent.add(min(evidence.marks)),
    lambda evidence: evidence.marks.clear(),
]


class AfterAnyTraffic:
    """The tests that both runs must pass. A subclass provides the fixture `run`."""

    @pytest.mark.parametrize("name", INVARIANTS)
    def test_invariant(self, run, name):
        assert list(INVARIANTS[name](run.evidence))[:3] == []

    def test_control_each_invariant_breaks_on_forged_evidence(self, run):
        for (name, violations), forge in zip(INVARIANTS.items(), FORGERIES, strict=True):
            forge(forged := run.evidence.copy())
            assert any(violations(forged)), name

    def test_the_audit_chain_verifies(self, run, measure):
        measure(records=run.audit["records"])
        assert run.audit["ok"], run.audit["problem"]
        assert run.audit["records"]

    def test_every_job_ends_with_its_answer_or_by_an_injected_fault(self, run, measure):
        def explained(job, task):
            return {
                "completed": job["answer"] == answer_to(task),
                "failed": FATAL in str(job["error"]) or (run.killed and job["attempt"] == 5),
                "unknown": run.killed,
            }.get(job["status"])

        measure(**Counter(job["status"] for job in run.jobs.values()))
        assert run.jobs
        assert [job for task, job in run.jobs.items() if not explained(job, task)][:3] == []

    def test_a_stop_leaves_no_process_and_no_stray_file(self, run, traffic):
        assert (run.exit_code, run.orphans) == (0, [])
        assert {file.name for file in traffic.daemon.workspace.glob("*/*")} == {MARKS_FILE}

    def test_nothing_fails_but_by_an_injected_fault(self, run, traffic, measure, artifacts):
        measure(
            turns=dict(Counter(end["status"] for end in run.evidence.events("turn.finished"))),
            calls=dict(Counter(end["status"] for end in run.evidence.events("tool.finished"))),
            provider_faults=traffic.model.tally.total(),
            acknowledged=len(run.evidence.acknowledged),
            **traffic.tally,
        )
        (artifacts / "unexplained.log").write_text("\n".join(map(str, traffic.unexplained)))
        assert traffic.unexplained[:3] == []
        assert traffic.model.refusals[:3] == [], "a vendor would refuse a history"
        assert [plugin for plugin in run.plugins if plugin["state"] == "failed"] == []

    def test_memory_learns_each_fact_of_a_user_once(self, run, measure):
        of_users = (log for log in run.evidence.logs.values() if log and not log[0].get("origin"))
        messages = (event for log in of_users for event in log if event["type"] == "message")
        said = (e["text"] for e in messages if e["role"] == "user" and not e.get("source"))
        tasks = (int(task) for text in said for task in TASK.findall(text))
        expected = Counter(filter(None, map(fact_of, tasks)))
        learned = Counter(re.findall(r"(?m)^- (.*?) <!--", run.memory))
        measure(facts=learned.total())
        assert expected
        assert learned == expected

    def test_the_daemon_logs_no_error(self, run, traffic):
        assert traffic.daemon.logged_errors().most_common(5) == []


class TestLoad(AfterAnyTraffic):
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, traffic, scaled):
        traffic.daemon.start()
        misdelivered, at_rest = [], []
        for _ in range(scaled(5, at_least=2)):
            misdelivered += anyio.run(load.wave, traffic, scaled(500, at_least=25))
            at_rest.append(load.measure_at_rest(traffic))
        peak = traffic.daemon.peak_rss_mib()
        return finish(traffic, killed=False, misdelivered=misdelivered, at_rest=at_rest, peak=peak)

    def test_each_subscriber_gets_each_event_once_and_in_order(self, run):
        assert run.misdelivered == []

    def test_memory_descriptors_processes_and_the_census_are_flat(self, run, measure):
        for name in ("rss_mib", "descriptors", "threads", "descendants"):
            measure(**{name: [round(getattr(footprint, name)) for footprint, _ in run.at_rest]})
        measure(peak_rss_mib=run.peak)
        # The first half warms up: the heap grows to what the busiest moment takes.
        middle, middle_census = run.at_rest[(len(run.at_rest) - 1) // 2]
        last, last_census = run.at_rest[-1]
        assert last_census == middle_census
        assert last.descriptors <= middle.descriptors
        assert last.descendants <= middle.descendants
        assert last.rss_mib - middle.rss_mib <= MAX_GROWTH_MIB


class TestKills(AfterAnyTraffic):
    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, traffic, scaled):
        survivors = kills.kill_repeatedly(traffic, scaled(100, at_least=5))
        traffic.daemon.start()
        sessions = kills.resume_all(traffic)
        return finish(traffic, killed=True, survivors=survivors, sessions=sessions)

    def test_no_process_outlives_a_killed_host(self, run):
        assert run.survivors == []

    def test_every_session_on_disk_opens_again(self, run, measure):
        measure(sessions=len(run.sessions), torn=sum(bool(s["damage"]) for s in run.sessions))
        created = {s for s, told in run.evidence.acknowledged if told["type"] == "session.created"}
        assert created
        assert created <= {session["session_id"] for session in run.sessions}
