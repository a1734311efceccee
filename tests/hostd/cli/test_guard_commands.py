import csv
import json
import shlex

import pytest

from hostd.testing import Call, Hold

RULES = """
[[rules]]
command = ["npm", "publish"]
decision = "deny"
reason = "Releases go through CI."

[[rules]]
command = ["git", "status"]
decision = "allow"
"""


def test_policy_check_and_trust(hostd):
    (hostd.folder / ".hostd").mkdir()
    (hostd.folder / ".hostd/policy.toml").write_text(RULES)
    denied = hostd("policy", "check", "--", "npm", "publish", "--tag", "x")
    assert (denied.returncode, denied.stdout.split()[0]) == (1, "deny")
    assert "Releases go through CI.\n  rule 1 of" in denied.stdout
    assert "hostd trust" in hostd("policy").stderr
    unattended = hostd("trust")
    assert (unattended.returncode, "npm" in unattended.stdout) == (1, True)
    assert hostd("trust", "--yes").returncode == 0
    allowed = hostd("policy", "check", "--json", "--", "git status | head")
    assert (allowed.returncode, json.loads(allowed.stdout)["rule"][:6]) == (0, "rule 2")


@pytest.mark.slow
def test_the_agent_is_refused_at_the_socket_and_the_record_shows_any_edit(fresh, model):
    fresh.use(model)
    own_call = f"(setsid {shlex.join(fresh.program)} call approval.list 2>&1 &) | cat"
    model.script(Call("shell", {"command": own_call}), Call("shell", {"command": "=1+1"}), "done")
    fresh("run", "go")
    assert "does not serve the processes that it started" in str(model.requests[1].body)
    exported = fresh("audit", "export", "--format", "csv").stdout
    rows = list(csv.DictReader(exported.splitlines()))
    assert [row["what"] for row in rows if row["kind"] == "action"] == [own_call, "'=1+1"]
    assert "refused" in {row["kind"] for row in rows}
    assert fresh("audit", "verify").returncode == 0
    for mistake, meant in (
        ("--decision=denied", "--decision deny?"),
        ("--kind=actions", "--kind action?"),
        ("--host=a.test:443", "--host a.test?"),
        ("--host=https://a.test/x", "--host a.test?"),
    ):
        assert meant in fresh("audit", "export", mistake).stderr

    [file] = (fresh.home / "audit").glob("*.jsonl")
    file.write_text(file.read_text().replace("=1+1", "=1+2"))
    broken = fresh("audit", "verify")
    seq = next(row["seq"] for row in rows if row["what"] == "'=1+1")
    assert (broken.returncode, f"Record {seq} was changed" in broken.stdout) == (1, True)


def test_stop_turns_cancels_them_and_leaves_the_daemon(hostd, model):
    model.script(hold := Hold("so far"))
    running = hostd.start("run", "go")
    running.stdin.close()
    assert hold.started.wait(60)
    assert hostd("stop", "--turns").stdout == "Cancelled 1 turn.\n"
    assert running.wait(60) == 130
    with hostd.client() as client:
        assert client.call("host.info")["turns"] == 0
