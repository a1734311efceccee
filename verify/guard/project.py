"""A git repository with a session in it, driven as a user and an agent would."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from ..kit import Daemon, NotRun

Json = dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    """How a tool call ended, and the approvals that it asked for."""

    status: str
    output: str
    asked: list[Json]

    @property
    def ran(self) -> bool:
        return self.status == "completed"


class Project:
    """A new repository inside the folder `outside`, and the current session in it."""

    def __init__(self, daemon: Daemon, folder: Path) -> None:
        self.daemon = daemon
        self.outside = folder
        self.repo = daemon.workspace = folder / "repo"
        self.repo.mkdir()
        self.policy("")
        self.by_hand("git init -q -b main; git commit -q --allow-empty -m first")
        self.new_session()

    def new_session(self, **settings: Any) -> None:
        self.session = self.daemon.session(**settings)

    def policy(self, text: str) -> None:
        (self.daemon.home / "policy.toml").write_text(text)

    def need(self, *programs: str) -> None:
        for program in programs:
            if not shutil.which(program, path=self.daemon.env["PATH"]):
                raise NotRun(f"{program} is not installed")

    def write(self, path: str | Path, text: str) -> Path:
        """A file in the repository, unless the path is absolute. A script can be run."""
        (file := self.repo / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)
        return file

    def by_hand(self, line: str) -> str:
        """Run a line as the user would, with no hostd."""
        argv = "bash", "-ec", line
        return subprocess.check_output(argv, cwd=self.repo, env=self.daemon.env, text=True)

    def shell(self, line: str, answer: str = "deny", **arguments: Any) -> Outcome:
        return self.tool("shell", answer, command=line, **arguments)

    def tool(self, name: str, answer: str = "deny", **arguments: Any) -> Outcome:
        result, asked = self.answering("tool.call", answer, name=name, arguments=arguments)
        return Outcome(result["status"], result["output"], asked)

    def turn(self, answer: str = "deny") -> tuple[Json, list[Json]]:
        return self.answering("turn.run", answer, input="Go on.")

    def answering(self, method: str, answer: str, **params: Any) -> tuple[Json, list[Json]]:
        """Make a call in the session, and give `answer` to each approval that it asks for."""
        asked = []
        reply = self.daemon.client.send(method, {"session_id": self.session, **params})
        while not reply.done:
            self.daemon.client.receive(0.03)
            for approval in self.daemon.call("approval.list")["approvals"]:
                asked.append(approval)
                self.daemon.call(
                    "approval.respond", approval_id=approval["approval_id"], decision=answer
                )
        return reply.result(), asked


def rule(decision: str, **subject: str) -> str:
    """One rule of policy.toml."""
    fields = "".join(f"{name} = '{value}'\n" for name, value in subject.items())
    return f"[[rules]]\ndecision = '{decision}'\n{fields}"


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, list[str]]]:
    """A web server on loopback: its `host:port`, and the request lines that have reached it."""
    requests: list[str] = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: object) -> None:
            requests.append(self.requestline)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()
