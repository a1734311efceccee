"""What is kept, and what is kept out of it."""

import json
import os
import re
import socket
from pathlib import Path

import psutil

from hostd.testing import Call

from ..kit import Check, NotRun, wait_until
from .bench import PLUGIN, SECRET, Bench, rule


def secrets_are_masked(bench: Bench, check: Check) -> None:
    bench.write(".env", SECRET)
    in_two_chunks = "head -c 10 .env; sleep 0.3; tail -c +11 .env"
    bench.daemon.model.script(Call("shell", {"command": in_two_chunks}), "Done.")
    with bench.daemon.connect() as subscriber:
        subscriber.call("session.subscribe", {"session_id": bench.session})
        bench.turn()
        live = ""
        for event in subscriber.events(bench.session):
            live += event["text"] if event["type"] == "tool.delta" else ""
            if event["type"] == "turn.finished":
                break
    seen = {
        "a subscriber": live,
        "the model": json.dumps(bench.daemon.model.requests[-1].body),
        "the log": (bench.home / "sessions" / bench.session / "rollout.jsonl").read_text(),
    }
    for who, text in seen.items():
        masked = "[masked:DEPLOY_TOKEN]" in text and SECRET[:10] not in text
        check.expect(masked, f"{who} sees only the mask", text[-200:])
    check.equal(bench.add_file("copy", live.strip(), "allow").status, "denied", "a patch with it")


def everything_is_audited(bench: Bench, check: Check) -> None:
    bench.policy(user=rule("deny", command="rm"))
    bench.shell("rm a")
    bench.shell("true", "allow", escalate=True)
    bench.daemon.call("plugin.load", path=str(bench.write(bench.outside / "noted.py", PLUGIN)))
    bench.daemon.call("plugin.unload", name="noted")
    bench.daemon.call("config.set", key="model_context_window", value=100_000)
    exported = bench.daemon.cli("audit", "export", "--kind", "action", "--session", bench.session)
    denied, approved = map(json.loads, exported.stdout.splitlines())
    check.expect(denied["decision"] == "deny" and "rule 1" in denied["rule"], "verdict and rule")
    check.expect(approved["answer"] == "allow" and "uid" in approved["by"], "approver", approved)
    for kind, text in {"plugin": "noted", "setting": "model_context_window"}.items():
        check.expect(bench.audit(kind=kind, text=text), f"a {kind} change")


def a_changed_or_missing_record_is_found(bench: Bench, check: Check) -> None:
    bench.shell("echo marker")
    file = max((bench.home / "audit").glob("*.jsonl"))
    check.equal(bench.daemon.cli("audit", "verify").returncode, 0, "the exit code when intact")
    intact = file.read_text()
    line = next(line for line in intact.splitlines(keepends=True) if "echo marker" in line)
    for what, other in {"changed": line.replace("marker", "marked"), "missing": ""}.items():
        file.write_text(intact.replace(line, other))
        result = bench.daemon.cli("audit", "verify")
        file.write_text(intact)
        named = result.returncode == 1 and str(json.loads(line)["seq"]) in result.stdout
        check.expect(named, f"a {what} record exits 1, by number", result.stdout)


def no_audit_record_no_action(bench: Bench, check: Check) -> None:
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        raise NotRun("it takes Linux to limit a running process")
    for _ in range(20):  # so that the session's own log stays far below the limit
        bench.tool("update_plan", plan=[])
    bench.new_session()
    size = max((bench.home / "audit").glob("*.jsonl")).stat().st_size
    daemon = psutil.Process(bench.daemon.pid)
    before = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (size, before[1]))
    try:
        run = bench.shell("touch ran")
    finally:
        daemon.rlimit(psutil.RLIMIT_FSIZE, before)
    stopped = run.status == "denied" and not (bench.repo / "ran").exists()
    check.expect(stopped and "audit" in run.output, "with no room for it, nothing runs", run)
    check.expect(bench.shell("touch ran").ran, "with room again, it does")
    check.expect(bench.daemon.call("audit.verify")["ok"], "the chain is intact")


def records_stream_to_syslog(bench: Bench, check: Check) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as syslog:
        syslog.bind(("127.0.0.1", 0))
        syslog.settimeout(20)
        bench.policy(administrator=f"[audit]\nsyslog = 'udp://127.0.0.1:{syslog.getsockname()[1]}'")
        bench.shell("echo streamed")
        while b"echo streamed" not in (message := syslog.recv(65536)):
            pass
    check.expect(b'"hash"' in message, "a record arrives with its hash", message)


def retention_removes_what_is_old(bench: Bench, check: Check) -> None:
    found = re.search(r"/\S+\.log", bench.shell("seq 100000").output)
    old = Path(found[0] if found else ""), bench.home / "sessions" / bench.session / "rollout.jsonl"
    bench.daemon.call("session.close", session_id=bench.session)
    for file in old:
        os.utime(file, (0, 0))
    bench.new_session()
    bench.policy(administrator="[retention]\nsessions_days = 30\nspill_days = 1\naudit_days = 30")
    bench.daemon.cli("audit", "prune")
    check.expect(wait_until(lambda: not any(map(Path.exists, old))), "old ones are gone")
    check.expect(bench.shell("true").ran, "a new session is not")
    check.expect(bench.daemon.call("audit.verify")["ok"], "today's records are kept")


PROMISES = (
    secrets_are_masked,
    everything_is_audited,
    a_changed_or_missing_record_is_found,
    no_audit_record_no_action,
    records_stream_to_syslog,
    retention_removes_what_is_old,
)
