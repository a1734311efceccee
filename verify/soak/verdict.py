"""The checks that follow any traffic, and the controls that show that they can fail."""

from collections import Counter
from collections.abc import Callable

from ..kit import Report
from .evidence import PROMISES, Evidence
from .model import MARKS_FILE
from .rig import orphans
from .traffic import Traffic
from .unattended import judge_jobs, judge_memory


def judge(report: Report, part: str, traffic: Traffic) -> None:
    """The daemon runs when this begins, and has stopped when it ends."""
    daemon, evidence = traffic.daemon, traffic.evidence
    with report.check(f"{part}: the audit chain verifies") as check:
        finding = daemon.call("audit.verify")
        check.record(records=finding["records"])
        check.expect(finding["ok"] and finding["records"], "it is whole", finding["problem"])
    with report.check(
        f"{part}: every job ends, and only a fault keeps it from its answer"
    ) as check:
        judge_jobs(check, traffic, killed=part == "kills")
    memory = daemon.call("memory.get")["text"]
    with report.check(f"{part}: a stop leaves no process, and no scrap in a workspace") as check:
        check.equal(daemon.stop(), 0, "the daemon's exit code")
        check.equal(orphans(1), [], "what outlives it")
        files = (file.name for file in daemon.workspace.glob("*/*"))
        check.equal(sorted(set(files) - {MARKS_FILE}), [], "what no tool made")
    evidence.read_disk(daemon.home, daemon.folder)
    with report.check(f"{part}: nothing fails but by an injected fault") as check:
        traffic.model.forget_requests()
        check.record(
            turns=dict(Counter(event["status"] for event in evidence.events("turn.finished"))),
            calls=dict(Counter(event["status"] for event in evidence.events("tool.finished"))),
            provider_faults=traffic.model.tally.total(),
            acknowledged=len(evidence.acknowledged),
            **traffic.tally,
        )
        surprises = "".join(f"{surprise}\n" for surprise in traffic.surprises)
        (report.logs / f"{part}-surprises.log").write_text(surprises)
        check.expect(evidence.marks, "tools ran")
        check.equal(traffic.surprises[:3], [], "what no fault explains")
        check.equal(traffic.model.refusals[:3], [], "why a vendor would refuse a history")
    with report.check(f"{part}: memory learns each fact once") as check:
        judge_memory(check, evidence, memory)
    with report.check(f"{part}: the daemon logs no error") as check:
        check.equal(daemon.logged_errors().most_common(5), [], "the errors")
    for promise, breaches in PROMISES.items():
        with report.check(f"{part}: {promise}") as check:
            check.equal(list(breaches(evidence))[:3], [], "what breaks this")
    with report.check(f"{part}: control: each promise breaks on forged evidence") as check:
        for promise, forge in _FORGERIES.items():
            forge(forged := evidence.copy())
            check.expect(any(PROMISES[promise](forged)), f"'{promise}' can fail")


def _repeat(event_type: str) -> Callable[[Evidence], object]:
    def forge(evidence: Evidence) -> None:
        event = evidence.events(event_type)[0]
        log = next(log for log in evidence.logs.values() if event in log)
        log.insert(log.index(event), event)

    return forge


def _ask_in_vain(evidence: Evidence) -> None:
    evidence.logs["forged"] = [{"type": "approval.requested", "approval_id": "forged"}]


def _run_in_another_session(evidence: Evidence) -> None:
    evidence.logs["forged"] = evidence.events("tool.started")


_FORGERIES: dict[str, Callable[[Evidence], object]] = dict(
    zip(
        PROMISES,
        [
            lambda evidence: evidence.logs.pop(evidence.acknowledged[0][0]),
            _repeat("message"),
            _repeat("turn.finished"),
            _repeat("tool.finished"),
            _ask_in_vain,
            lambda evidence: evidence.marks.update([min(evidence.marks)]),
            _run_in_another_session,
            lambda evidence: evidence.audited.discard(min(evidence.marks)),
            lambda evidence: evidence.half_sent.add(min(evidence.marks)),
            lambda evidence: evidence.marks.clear(),
        ],
        strict=True,
    )
)
