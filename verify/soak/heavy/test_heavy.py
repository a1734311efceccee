"""Each heavy operation, at ten times its usual size, holds up none of 30 large sessions."""

import json
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from hostd.client import RpcError
from hostd.rpc.dispatch import MAX_LINE
from verify.kit import wait_until
from verify.soak.daemon import MAX_HOLD_MS, request
from verify.soak.heavy.stores import write_audit, write_session

_OUTPUT = "a line of a build's output, as long as most\n" * 420


def call(daemon, method, /, **params):
    """With no time limit: the first reading of a store takes long on a loaded machine."""
    return daemon.client.call(method, params)


def seconds(work):
    start = time.monotonic()
    work()
    return round(time.monotonic() - start, 2)


def test_control_a_held_loop_is_noticed(daemon):
    daemon.start()
    daemon.call("probe.hold", seconds=0.15)
    assert daemon.longest_hold()["held_ms"] > MAX_HOLD_MS


def test_a_log_of_200_mb(daemon, beside_sessions, scaled, measure):
    turns, named = scaled(10_000), {"session_id": "long"}
    write_session(daemon.home / "sessions/long", daemon.workspace, turns, _OUTPUT)
    measure(log_mb=(daemon.home / "sessions/long/rollout.jsonl").stat().st_size // 10**6)
    with beside_sessions():
        assert len(call(daemon, "session.get", **named)["turns"]) == turns
        assert call(daemon, "session.events", **named, limit=100_000)["events"]
        assert call(daemon, "session.search", query=f"task {turns - 1}.")["sessions"]
        page, exported = {"next": 0}, 0
        while page["next"] is not None:
            page = call(daemon, "session.export", **named, after=page["next"])
            exported += page["markdown"].count("## User")
        assert exported == turns
        call(daemon, "session.rewind", **named, turn_id=f"turn-{turns - 1}")
        rewind = call(daemon, "session.rewind", **named, turn_id="turn-1")
        undone = call(daemon, "session.restore", **named, seq=rewind["seq"])
        assert len(undone["turns"]) == turns - 2
        call(daemon, "session.delete", **call(daemon, "session.fork", **named))


def test_a_million_audit_records(daemon, beside_sessions, scaled, measure):
    write_audit(daemon.home / "audit", records := scaled(1_000_000))
    with beside_sessions():
        idle = _workers(daemon)
        with daemon.dial() as leaving:
            leaving.sendall(request("audit.verify"))
            assert wait_until(lambda: _workers(daemon) > idle)
        assert wait_until(lambda: _workers(daemon) == idle), "an abandoned scan stops"
        with daemon.dial() as studio, studio.makefile("rb") as answers:
            studio.sendall(request("audit.summary", until="2020-02-01") * 3)
            counts = [json.loads(answers.readline())["result"]["records"] for _ in range(3)]
        assert counts == [records] * 3
        measure(
            records=records,
            summary_seconds=seconds(lambda: call(daemon, "audit.summary")),
            query_seconds=seconds(lambda: call(daemon, "audit.query", host="nowhere")),
        )
        assert call(daemon, "audit.query", text="nowhere", day="2020-01-02")["records"] == []
        assert call(daemon, "audit.verify")["ok"]


def test_20_000_sessions(daemon, beside_sessions, scaled, measure):
    for number in range(count := scaled(20_000)):
        folder = daemon.home / f"sessions/old-{number}"
        write_session(folder, daemon.folder / f"project-{number % 100}", 2, f"word{number}x " * 50)
    with beside_sessions():
        for when in ("first", "again"):
            timings = {
                "list": lambda: call(daemon, "session.list", limit=20),
                "folder": lambda: call(daemon, "session.list", cwd=str(daemon.folder), limit=20),
                "search": lambda: call(daemon, "session.search", query="word1x"),
            }
            measure(**{f"{name}_{when}_seconds": seconds(work) for name, work in timings.items()})
        [found] = call(daemon, "session.search", query="word1x")["sessions"]
        assert found["session_id"] == "old-1"
        assert len(call(daemon, "session.list")["sessions"]) > count


def test_long_command_lines(daemon, beside_sessions):
    (daemon.home / "policy.toml").write_text('rules = [{command = "git push", decision = "deny"}]')
    with beside_sessions():
        for line in (
            "echo " + "{a:1," * 30_000,
            "true && " * 30_000 + "true",
            "echo " + ")" * 10**5,
        ):
            assert call(daemon, "policy.check", command=f"git push\n{line}")["decision"] == "deny"


def test_clients_that_ask_for_gigabytes_or_send_floods(daemon, beside_sessions, scaled):
    write_session(daemon.home / "sessions/two-mb", daemon.workspace, 100, _OUTPUT)
    line, count = request("session.events", session_id="two-mb"), scaled(3_000, at_least=300)
    with beside_sessions(), daemon.dial() as deaf, daemon.dial() as client:
        deaf.sendall(line * 300)
        with client.makefile("rb") as answers:
            client.sendall(b"[%b]\n" % b",".join([line.strip()] * count))
            kinds = Counter(_kind(answer) for answer in json.loads(answers.readline()))
            assert (kinds.keys(), kinds.total()) == ({"ok", "too_large"}, count)
            client.sendall(b"[%b[]]\n" % (b"[]," * 10_000_000))
            assert _kind(json.loads(answers.readline())) == "too_large"
            client.sendall(b"x\n" * count)
            assert {_kind(json.loads(answers.readline())) for _ in range(count)} == {"parse_error"}


def test_the_longest_messages(daemon, beside_sessions, scaled):
    text = "a line of text, é\n" * scaled(800_000)  # 16 million characters is the most
    with beside_sessions():
        session = call(daemon, "session.create", cwd=str(daemon.workspace))
        with pytest.raises(RpcError) as refused:
            call(daemon, "turn.run", **session, input="x" * scaled(MAX_LINE - 1_000, 17 << 20))
        assert refused.value.kind == "invalid_params"
        call(daemon, "turn.run", **session, input=text)
        assert text in [each.get("text") for each in _all_events(daemon, session)]


@pytest.mark.parametrize(
    "output",
    [_OUTPUT, "构建输出的一行和大多数一样长\n" * 420, f"🙂{_OUTPUT}"],
    ids=["English", "Chinese", "an emoji"],
)
def test_an_export_in_one_piece(daemon, beside_sessions, scaled, output):
    write_session(daemon.home / "sessions/long", daemon.workspace, turns := scaled(3_300), output)
    with beside_sessions():
        exported = call(daemon, "session.export", session_id="long")["markdown"]
        assert exported.count("## User") == turns


def test_large_patches(daemon, beside_sessions, scaled):
    lines = [f"line {number} of a long file\n" for number in range(scaled(100_000))]
    added = "".join(f"+{line}" for line in lines)
    hunks = "".join(f"@@\n-{line}+changed {line}" for line in lines[::50])
    with beside_sessions():
        session = call(daemon, "session.create", cwd=str(daemon.workspace))
        for name, arguments in (
            ("apply_patch", _patch(f"*** Add File: long.txt\n{added}")),
            ("apply_patch", _patch(f"*** Update File: long.txt\n{hunks}")),
            ("write_file", {"path": "long.txt", "content": "".join(reversed(lines))}),
            ("apply_patch", _patch("*** Delete File: long.txt\n")),
        ):
            result = call(daemon, "tool.call", **session, name=name, arguments=arguments)
            assert result["status"] == "completed", result["output"][:500]


def _patch(body):
    return {"input": f"*** Begin Patch\n{body}*** End Patch\n"}


def _all_events(daemon, session):
    after, more = 0, True
    while more:
        page = call(daemon, "session.events", **session, after=after)
        yield from page["events"]
        after, more = page["events"][-1]["seq"], page["more"]


def _kind(answer):
    return answer["error"]["data"]["kind"] if "error" in answer else "ok"


def _workers(daemon):
    count = 0
    for child in psutil.Process(daemon.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            count += "hostd.offload" in child.cmdline()
    return count
