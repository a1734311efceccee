"""The real Codex under a real daemon: what is kept of its tool calls, and what it leaves."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hostd.client import RpcError
from hostd.testing.scripted import Call

from .kit import Check, Daemon, NotRun, Report, alive, descendants, wait_until

CYCLES = 20
SOURCE = "studio/codex-tool-observation"
VALUE, PRINT_VALUE = "4711", "echo $((4000 + 711))"
STAY = "sleep 300 & setsid sleep 300 & sleep 300"


def program() -> Path:
    package = find_spec("codex_cli_bin")
    if not package or not package.origin:
        raise NotRun("Codex is missing: pip install openai-codex-cli-bin")
    return Path(package.origin).parent / "bin" / "codex"


def daemon_for(report: Report, command: Path | None = None, settings: str = "") -> Daemon:
    path = json.dumps(str(command or program()))
    return Daemon(report.logs, f'runtime = "codex"\n[plugins.codex]\ncommand = {path}\n{settings}')


def counted(command: str) -> Call:
    return Call("exec_command", {"cmd": f"echo ran >> runs; {command}", "yield_time_ms": 30_000})


def run_to_end(command: str, daemon: Daemon, session: str, check: Check) -> None:
    daemon.model.script(counted(command), "Done.")
    check.equal(daemon.run("Go.", session)["error"], None, "the turn's error")


def start_staying(daemon: Daemon, session: str, check: Check) -> dict[int, str]:
    def sleepers() -> int:
        return list(descendants(daemon.pid).values()).count("sleep 300")

    daemon.model.script(counted(STAY))
    daemon.call("turn.start", session_id=session, input="Go.")
    check.expect(wait_until(lambda: sleepers() == 3), "the command's three processes start")
    return descendants(daemon.pid)


def cancel(daemon: Daemon, session: str, check: Check) -> None:
    tree = start_staying(daemon, session, check)
    daemon.call("turn.cancel", session_id=session)
    check.expect(wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends")
    left = [line for pid, line in tree.items() if "sleep" in line and alive(pid)]
    check.equal(left, [], "what is left of the command")


def kill_host(daemon: Daemon, session: str, check: Check) -> None:
    tree = start_staying(daemon, session, check)
    daemon.stop(kill=True)
    check.expect(wait_until(lambda: not any(map(alive, tree)), 1), "its whole tree ends within 1 s")
    daemon.start()
    check.equal([file.name for file in daemon.workspace.iterdir()], ["runs"], "what the folder has")


def keep_only_cards(daemon: Daemon, session: str, check: Check) -> None:
    """Turns the log into one that a remote harness would have left."""
    run_to_end(PRINT_VALUE, daemon, session, check)
    daemon.stop()
    log = daemon.home / "sessions" / session / "rollout.jsonl"
    kept = [json.loads(line) for line in log.read_text().splitlines() if SOURCE not in line]
    log.write_text("".join(json.dumps(e | {"seq": n}) + "\n" for n, e in enumerate(kept, 1)))
    daemon.start()


Making = Callable[[Daemon, str, Check], None]

TOOL_EVENTS: dict[str, tuple[Making, str]] = {
    "completed": (partial(run_to_end, PRINT_VALUE), f"Status: completed\nOutput:\n{VALUE}"),
    "failed": (partial(run_to_end, "exit 3"), "Status: failed\nError: exit code 3"),
    "interrupted": (cancel, "Status: interrupted"),
    "unknown": (kill_host, "Status: outcome unknown"),
    "truncated": (partial(run_to_end, "seq 100000"), "characters truncated ...]"),
    "cards only": (keep_only_cards, f"Status: completed\nOutput:\n{VALUE}"),
}


def next_context(daemon: Daemon, session: str, check: Check) -> list[Any]:
    check.equal(daemon.run("And now?", session)["error"], None, "the next turn's error")
    return list(daemon.model.requests[-1].body["input"])


def restart(daemon: Daemon) -> None:
    daemon.stop()
    daemon.start()


def tool_events(report: Report, make: Making, told: str, check: Check) -> None:
    with daemon_for(report) as daemon:
        daemon.model.default = "Noted."
        make(daemon, session := daemon.session(), check)
        before = next_context(daemon, session, check)
        text = daemon.model.requests[-1].text
        check.equal(text.count("Tool observation:"), 1, "the number of observations")
        check.expect(told in text, f"the observation says {told!r}", text[-500:])
        check.expect(all("role" in item for item in before), "it is no executable call")

        restart(daemon)
        after = next_context(daemon, session, check)
        check.expect(after[: len(before)] == before, "the context is the same after reopening")

        daemon.call("session.compact", session_id=session)
        restart(daemon)
        gone = "Tool observation:" not in str(next_context(daemon, session, check))
        check.expect(gone, "a compacted observation stays gone")
        check.equal((daemon.workspace / "runs").read_text(), "ran\n", "the record of runs")


def census(daemon: Daemon) -> Counter[str]:
    # The Host closes its listener after the last route has gone, and this call waits for that.
    with suppress(RpcError):
        daemon.call("http.url")
    items = daemon.call("host.resources")["items"]
    return Counter("{kind} of {owner} at {site}".format_map(item) for item in items)


def cycles(report: Report, check: Check) -> None:
    with daemon_for(report) as daemon:
        session, states, servers = daemon.session(), [], set()
        for _ in range(CYCLES):
            run_to_end("true", daemon, session, check)
            own = {pid for pid, line in descendants(daemon.pid).items() if "app-server" in line}
            check.equal(len(own), 1, "the number of servers after a turn")
            servers |= own
            check.equal(daemon.call("plugin.unload", name="codex")["problems"], [], "what failed")
            check.expect(not any(map(alive, own)), "unloading ends the server")
            check.equal(list((daemon.home / "data/codex").iterdir()), [], "what it left on disk")
            states.append((census(daemon), daemon.footprint()))
            daemon.call("plugin.load", name="codex")
        (first_census, first), (last_census, last) = states[1], states[-1]
        check.equal(len(servers), CYCLES, "the number of servers in all")
        check.equal(list(last_census - first_census), [], "what the census gained")
        check.equal(last.descendants, first.descendants, "the number of descendants")
        check.expect(last.descriptors <= first.descriptors, "no descriptor leaks", (first, last))
        check.record(rss_growth_mib=round(last.rss_mib - first.rss_mib, 1))


def stubborn(report: Report, check: Check) -> None:
    wrapper = report.folder / "stubborn-codex"
    real = shlex.quote(str(program()))
    wrapper.write_text(f"#!/bin/sh\ntrap '' TERM\n{real} \"$@\"\nexec sleep 300\n")
    wrapper.chmod(0o755)
    with daemon_for(report, wrapper) as daemon:
        daemon.model.script("Hello.")
        check.equal(daemon.run("Hi.")["error"], None, "the turn's error")
        tree = [pid for pid, line in descendants(daemon.pid).items() if "app-server" in line]
        started = time.monotonic()
        daemon.call("plugin.unload", name="codex")
        seconds = time.monotonic() - started
        check.expect(tree and not any(map(alive, tree)), "the server is gone")
        check.expect(5 <= seconds < 7, "it got 5 s", seconds)
        check.record(unload_seconds=round(seconds, 2))


def silent(report: Report, check: Check) -> None:
    with daemon_for(report, settings="silence_seconds = 5") as daemon:
        tree = start_staying(daemon, session := daemon.session(), check)
        os.kill(min(pid for pid, line in tree.items() if "app-server" in line), signal.SIGSTOP)
        check.expect(wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends")
        [ending] = daemon.events(session, "turn.finished")
        check.expect("went silent" in str(ending["error"]), "it names the cause", ending)
        left = [line for pid, line in tree.items() if "sleep" in line and alive(pid)]
        check.equal(left, [], "what is left of the command")
        check.equal(os.listdir(daemon.workspace), ["runs"], "the workspace")  # noqa: PTH208
        run_to_end("true", daemon, session, check)


def mcp_tool(report: Report, check: Check) -> None:
    server = {"command": sys.executable, "args": [str(Path(__file__).parent / "servers/sdk.py")]}
    with daemon_for(report) as daemon:
        daemon.call("config.set", key="mcp_servers.sdk", value=server)
        daemon.call("mcp.list", wait=True)
        daemon.model.script(Call("sdk__add", {"a": 4000, "b": 711}), "Done.")
        daemon.call("turn.start", session_id=(session := daemon.session()), input="Go.")
        check.expect(wait_until(lambda: daemon.events(session, "approval.requested")), "it asks")
        [question] = daemon.events(session, "approval.requested")
        daemon.call("approval.respond", approval_id=question["approval_id"], decision="allow")
        check.expect(wait_until(lambda: daemon.events(session, "turn.finished")), "the turn ends")
        check.expect(VALUE in daemon.model.requests[-1].text, "the model gets the value")


def in_the_users_home(report: Report, check: Check) -> None:
    with daemon_for(report) as daemon:
        home = Path(daemon.env["HOME"])
        plant = "mkdir -p .ssh && touch .ssh/authorized_keys"
        run_to_end(plant, daemon, daemon.session(cwd=str(home)), check)
        check.expect((home / "runs").exists(), "the command ran")
        check.expect(not (home / ".ssh/authorized_keys").exists(), "there is no key")


def only_loopback(report: Report, check: Check) -> None:
    if not (strace := shutil.which("strace")):
        raise NotRun("strace is missing: apt install strace")
    wrapper, trace = report.folder / "traced-codex", report.logs / "connections.log"
    argv = (strace, "-f", "-A", "-o", trace, "-e", "trace=connect,sendto,sendmmsg", program())
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
    wrapper.chmod(0o755)
    with daemon_for(report, wrapper) as daemon:
        run_to_end("true", daemon, daemon.session(sandbox_mode="danger-full-access"), check)
    peers = re.findall(r'_port=htons\((\d+)\).*?"([^"]+)"', trace.read_text())
    check.equal({address for _, address in peers}, {"127.0.0.1"}, "the addresses that it tried")
    check.equal(len({port for port, _ in peers}), 1, "the number of ports")


def source_tests(report: Report, check: Check, path: str, *options: str) -> None:
    suite = Path(__file__).resolve().parents[1] / "tests" / path
    argv = [sys.executable, "-m", "pytest", "-q", *options, str(suite)]
    ran = subprocess.run(argv, capture_output=True)
    (report.logs / f"{suite.stem}.log").write_bytes(ran.stdout + ran.stderr)
    summary = ran.stdout.decode().strip().rpartition("\n")[2]
    check.expect(ran.returncode == 0, "the suite passes", summary)
    if "skipped" in summary:
        raise NotRun(f"a harness is missing: {summary}")
    check.record(pytest=summary)


def main() -> int:
    with Report("codex", "scripted model") as report:
        with report.check("one contract holds for all three runtimes", "source test") as check:
            source_tests(report, check, "runtimes/test_contract.py")
        with report.check("the tests that `make test` leaves out pass", "source test") as check:
            source_tests(report, check, "plugins/codex", "-m", "slow")
        for name, (make, told) in TOOL_EVENTS.items():
            with report.check(f"tool events: {name}") as check:
                tool_events(report, make, told, check)
        for name, run in (
            (f"{CYCLES} loads and unloads leave nothing", cycles),
            ("a server that refuses to exit is killed", stubborn),
            ("a server that goes silent fails its turn and is replaced", silent),
            ("an MCP server's tool asks and then answers", mcp_tool),
            ("in the user's home, no SSH key can be planted", in_the_users_home),
            ("Codex connects to the Host and to nothing else", only_loopback),
        ):
            with report.check(name) as check:
                run(report, check)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
