"""One daemon under one back end, with a new repository and a clean policy for each promise."""

import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import Any, Self

from ..kit import Check, Daemon, NotRun
from ..kit.daemon import PATIENCE

SECRET = "made-up-0123456789abcdef"
PLUGIN = "from runtime_bridge import hookimpl\n@hookimpl\ndef hostd_setup(bridge): pass\n"

Json = dict[str, Any]
Answer = str | Callable[[Json], str | None]
"""A decision for every approval, or a function that gives one, or None to leave it waiting."""


@dataclass(frozen=True)
class Outcome:
    status: str
    output: str
    asked: list[Json]

    @property
    def ran(self) -> bool:
        return self.status == "completed"


class Bench:
    def __init__(self, logs: Path, sandbox_settings: str) -> None:
        self._logs = logs
        self._sandbox_settings = sandbox_settings
        self._numbers = count(1)

    def __enter__(self) -> Self:
        self._shared = tempfile.TemporaryDirectory(prefix="hostd-admin-")
        self.system_policy = Path(self._shared.name, "policy.toml")
        env = {"HOSTD_SYSTEM_POLICY": str(self.system_policy), "DEPLOY_TOKEN": SECRET}
        config = f"[plugins.sandbox]\n{self._sandbox_settings}\n"
        self.daemon = Daemon(self._logs, config, env=env | {"LC_ALL": "C.UTF-8"})
        self.system_policy.touch()
        self.daemon.__enter__()
        self.home, self.user = self.daemon.home, Path(self.daemon.env["HOME"])
        self._config = (self.home / "config.toml").read_text()
        identity = "[user]\nname = Test\nemail = test@example.invalid\n"
        (self.user / ".gitconfig").write_text(identity)
        self._other_client = self.daemon.connect()
        # Or an edit to the checkout would make the next CLI command replace the daemon.
        self._other_client.call("host.keep_alive", {"reason": "verification"})
        checks = self.daemon.call("host.doctor")["checks"]
        self.doctor = {check["name"]: check for check in checks}
        self.backend = self.doctor["sandbox"]["detail"].split()[0]
        return self

    def __exit__(self, *_: object) -> None:
        self._other_client.close()
        self.daemon.__exit__()
        self._shared.cleanup()

    def begin(self) -> None:
        if self.doctor["sandbox"]["status"] != "ok":
            raise NotRun(self.doctor["sandbox"]["detail"])
        self.daemon.call("turn.cancel_all")
        self.policy(user="", administrator="")
        self.configure("")
        self.outside = self.daemon.folder / str(next(self._numbers))
        self.repo = self.daemon.workspace = self.outside / "repo"
        self.repo.mkdir(parents=True)
        self.by_hand("git init -q -b main; git commit -q --allow-empty -m first")
        self.new_session()

    def new_session(self, **settings: Any) -> None:
        self.session = self.daemon.session(**settings)

    def configure(self, more: str) -> None:
        """`more` is TOML tables, added to the configuration that the daemon started with."""
        if (file := self.home / "config.toml").read_text() != f"{self._config}{more}":
            file.write_text(f"{self._config}{more}")
            self.daemon.call("config.reload")

    def policy(self, *, user: str | None = None, administrator: str | None = None) -> None:
        for file, text in ((self.home / "policy.toml", user), (self.system_policy, administrator)):
            if text is not None:
                file.write_text(text)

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

    def shell(self, line: str, answer: Answer = "deny", **arguments: Any) -> Outcome:
        return self.tool("shell", answer, command=line, **arguments)

    def add_file(self, path: str, text: str, answer: Answer = "deny") -> Outcome:
        patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
        return self.tool("apply_patch", answer, input=patch)

    def tool(self, name: str, answer: Answer = "deny", **arguments: Any) -> Outcome:
        result, asked = self.answering("tool.call", answer, name=name, arguments=arguments)
        return Outcome(result["status"], result["output"], asked)

    def turn(self, answer: Answer = "deny") -> tuple[Json, list[Json]]:
        return self.answering("turn.run", answer, input="Go on.")

    def answering(self, method: str, answer: Answer, **params: Any) -> tuple[Json, list[Json]]:
        """Make a call in the session, while another client answers its approvals."""
        asked: dict[str, Json] = {}
        reply = self.daemon.client.send(method, {"session_id": self.session, **params})
        give_up = time.monotonic() + PATIENCE
        while not reply.done:
            if time.monotonic() > give_up:
                raise TimeoutError(f"{method} did not end")
            self.daemon.client.receive(0.03)
            for approval in self.pending():
                if (approval_id := approval["approval_id"]) not in asked:
                    asked[approval_id] = approval
                    if decision := answer if isinstance(answer, str) else answer(approval):
                        self.respond(approval_id, decision)
        return reply.result(), list(asked.values())

    def pending(self) -> list[Json]:
        return list(self._other_client.call("approval.list")["approvals"])

    def respond(self, approval_id: str, decision: str) -> None:
        answer = {"approval_id": approval_id, "decision": decision, "reason": "as the test says"}
        self._other_client.call("approval.respond", answer)

    def audit(self, **filters: Any) -> list[Json]:
        newest = self.daemon.call("audit.query", limit=1000, newest_first=True, **filters)
        return list(newest["records"][::-1])


Promise = Callable[[Bench, Check], None]


def rule(decision: str, **subject: str) -> str:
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
