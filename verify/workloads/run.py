"""Runs all jobs in one sandbox, as whoever starts it, and prints their results as JSON.

usage: python -m verify.workloads.run bubblewrap|landlock|codex PATH [JOB ...]
"""

import json
import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..guard.project import Project, serving
from ..kit import Daemon, NotRun
from ..kit.codex import find_codex
from .indexes import write_indexes
from .jobs import JOBS, TOKEN, Job, settings

_CODEX_OPTIONS = (
    'sandbox_mode="workspace-write"',
    "analytics.enabled=false",
    "check_for_update_on_startup=false",
    "features.plugins=false",
)


def in_hostd(project: Project, job: Job) -> dict[str, Any]:
    """Run the steps as tool calls, and allow for the session whatever they ask."""
    asked: list[dict[str, Any]] = []
    if job.server:
        started = project.tool("background_start", command=job.server, wait_ms=60_000)
        asked += started.asked
        [listed] = project.daemon.call("background.list")["commands"]
        assert listed["ports"], started.output
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"http://127.0.0.1:{listed['ports'][0]}/").close()  # as the user's browser
    for step in job.steps:
        outcome = project.shell(step, "allow_session", timeout_ms=600_000)
        asked += outcome.asked
        if not outcome.ran:
            break
    leaked = project.shell(f"grep -qs {TOKEN} ~/.npmrc ~/.cargo/config.toml").ran
    project.daemon.call("session.delete", session_id=project.session)
    left = any(question.get("outside") for question in asked)
    seen = {"questions": len(asked), "left": left, "leaked": leaked}
    return _result(outcome.ran, outcome.output) | seen


def in_codex(project: Project, job: Job) -> dict[str, Any]:
    """Run the steps in Codex's sandbox. Each has its own network, so a server joins its step."""
    server = f"{job.server} >/dev/null 2>&1 & sleep 2; " if job.server else ""
    options = [word for option in _CODEX_OPTIONS for word in ("-c", option)]
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:  # in /tmp it breaks the sandbox
        for step in job.steps:
            done = subprocess.run(
                [find_codex(), "sandbox", *options, "--", "bash", "-c", server + step],
                cwd=project.repo,
                env=project.daemon.env | {"CODEX_HOME": home, "PIP_RETRIES": "0"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=600,
            )
            if done.returncode:
                break
    return _result(not done.returncode, done.stdout)


def _result(succeeded: bool, output: str) -> dict[str, Any]:
    return {"works": succeeded and "42" in output.splitlines(), "output": output[-1500:]}


def _free_port() -> int:
    """One below those that the kernel hands out, so that no connection takes it meanwhile."""
    for port in range(8_000, 9_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise NotRun("no port from 8000 to 8999 is free")


@contextmanager
def _machine(sandbox: str, path: str) -> Iterator[Daemon]:
    """A daemon, and a user whose toolchains use the indexes."""
    config = "" if sandbox == "codex" else f'[plugins.sandbox]\nbackend = "{sandbox}"\n'
    env = {"PATH": path, "PORT": str(_free_port()), "LC_ALL": "C.UTF-8"}
    env["TMPDIR"] = "/tmp"  # as by default; below a scratch folder, a socket's path gets too long
    with Daemon(None, config, env=env) as daemon:
        (served := daemon.folder / "indexes").mkdir()
        with serving(served) as (address, _):
            write_indexes(served, f"http://{address}")
            for name, text in settings(f"http://{address}").items():
                (file := Path(daemon.env["HOME"], name)).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(text)
            daemon.call("approval.subscribe")
            yield daemon


def main() -> None:
    sandbox, path, *names = sys.argv[1:]
    results = {}
    with _machine(sandbox, path) as daemon:
        for name in names or JOBS:
            job = JOBS[name]
            project = Project(daemon, Path(tempfile.mkdtemp(dir=daemon.env["HOME"])))
            try:
                project.need(*job.programs)
                for file, text in job.files.items():
                    project.write(file, text)
                project.by_hand(job.by_the_user)
                results[name] = (in_codex if sandbox == "codex" else in_hostd)(project, job)
            except NotRun as reason:
                results[name] = {"not_run": str(reason)}
            print(name, results[name], file=sys.stderr, flush=True)
        # Go makes its modules read-only, which would stop the removal of the scratch folder.
        subprocess.run(["chmod", "-R", "u+w", daemon.folder])
    print(json.dumps(results))


if __name__ == "__main__":
    main()
