"""A real daemon in a process of its own, with a scratch home and a scripted model."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from hostd.client import Disconnected, SyncClient
from hostd.testing import ScriptedModel

from .outside import Footprint, footprint, wait_until
from .source import interpreter

TIMEOUT = 120.0
_KEPT_VARIABLES = ("LANG", "LC_ALL", "TERM", "LD_LIBRARY_PATH")


def scratch_environment(folder: Path, python: str | None = None) -> dict[str, str]:
    """An environment with none of the user's keys, proxies or files."""
    for name in ("user", "tmp"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ} | {
        "PATH": os.pathsep.join([str(Path(python or interpreter()).parent), *os.get_exec_path()]),
        "HOME": str(folder / "user"),
        "TMPDIR": str(folder / "tmp"),
        "HOSTD_HOME": str(folder / "home"),
        "HOSTD_SYSTEM_CONFIG": str(folder / "no-system-config.toml"),
        "GIT_CONFIG_NOSYSTEM": "1",
    }


class Daemon:
    """A hostd process that runs during a `with` block. Its logs are then copied under `logs`.

    `config` is TOML, added to a configuration in which `model` is the provider `scripted`. To put
    files in `home` before the first start, pass `start=False` and call `start`.
    """

    client: SyncClient

    def __init__(
        self,
        logs: Path | None = None,
        config: str = "",
        *,
        env: Mapping[str, str] | None = None,
        python: str | None = None,
        wire_api: str = "responses",
        start: bool = True,
    ) -> None:
        self.python = python or interpreter()
        self.model = ScriptedModel()
        self._logs = logs
        self._config = config
        self._extra_env = env or {}
        self._wire_api = wire_api
        self._start_at_once = start
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="hostd-verify-"))
            self.folder = Path(scratch).resolve()
            self.env = scratch_environment(self.folder, self.python) | dict(self._extra_env)
            self.home = Path(self.env["HOSTD_HOME"])
            self.workspace = self.folder / "workspace"
            self.workspace.mkdir()
            (self.home / "logs").mkdir(parents=True, exist_ok=True)
            stack.enter_context(self.model)
            (self.home / "config.toml").write_text(
                f'model = "scripted"\nmodel_provider = "scripted"\n{self._config}\n'
                f'[model_providers.scripted]\nbase_url = "{self.model.url}"\n'
                f'wire_api = "{self._wire_api}"\n'
            )
            stack.callback(self._keep_logs)
            stack.callback(self.stop)
            if self._start_at_once:
                self.start()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def start(self) -> None:
        """Start the daemon, or start it again, and connect `client`."""
        output = self.home / "logs" / "daemon.out"
        with output.open("ab") as file:
            process = self._process = subprocess.Popen(
                [self.python, "-P", "-m", "hostd.daemon"],
                cwd="/",
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.pid = process.pid
        wait_until(lambda: process.poll() is not None or self._dial(), TIMEOUT)
        if process.poll() is not None or not hasattr(self, "client"):
            raise RuntimeError(f"the daemon did not start: {output.read_text()[-2000:]}")

    def stop(self, *, kill: bool = False) -> int | None:
        """End it with SIGTERM, or with SIGKILL, and return its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        if hasattr(self, "client"):
            self.client.close()
            del self.client
        if not kill:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(TIMEOUT)
        process.kill()
        return process.wait()

    def restart(self) -> None:
        """Stop it with SIGTERM, and start it on the same home."""
        self.stop()
        self.start()

    def connect(self) -> SyncClient:
        """One more connection, for the caller to close."""
        return SyncClient(self.home, start=False, reconnect=False)

    def call(self, method: str, /, **params: Any) -> Any:
        """Call an RPC method, and return its result."""
        return self.client.call(method, params, timeout=TIMEOUT)

    def cli(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Run the `hostd` command in the workspace."""
        return subprocess.run(
            [self.python, "-P", "-m", "hostd", *arguments],
            cwd=self.workspace,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )

    def session(self, **settings: Any) -> str:
        """A new session, in the workspace unless `cwd` says otherwise."""
        created = self.call("session.create", **{"cwd": str(self.workspace)} | settings)
        return str(created["session_id"])

    def run(self, text: str, session_id: str | None = None, **params: Any) -> dict[str, Any]:
        """The result of one turn, in a new session unless one is given."""
        session_id = session_id or self.session()
        return dict(self.call("turn.run", session_id=session_id, input=text, **params))

    def events(self, session_id: str, event_type: str | None = None) -> list[dict[str, Any]]:
        """A session's logged events, or those of one type."""
        page = self.call("session.events", session_id=session_id, limit=100_000)
        return [event for event in page["events"] if event_type in (None, event["type"])]

    def counts(self) -> dict[str, int]:
        """What the daemon says that it holds."""
        return dict(self.call("host.resources")["counts"])

    def footprint(self) -> Footprint:
        """What the system says that it holds."""
        return footprint(self.pid)

    def _dial(self) -> bool:
        with suppress(Disconnected):
            self.client = self.connect()
        return hasattr(self, "client")

    def _keep_logs(self) -> None:
        if self._logs and (self.home / "logs").is_dir():
            self._logs.mkdir(parents=True, exist_ok=True)
            number = len(list(self._logs.glob("daemon-*"))) + 1
            shutil.copytree(self.home / "logs", self._logs / f"daemon-{number:02}")
