"""Where one Host keeps its files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_SOCKET_PATH = 100  # sun_path holds 108 bytes on Linux and 104 on macOS


class Home:
    """The paths of the files in one home folder."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        chosen = path or os.environ.get("HOSTD_HOME") or "~/.hostd"
        self.path = Path(os.path.realpath(os.path.expanduser(chosen)))
        self.socket = self.path / "hostd.sock"
        self.lock = self.path / "hostd.lock"
        self.http_port = self.path / "http.port"
        self.config = self.path / "config.toml"
        self.auth = self.path / "auth.json"
        self.policy = self.path / "policy.toml"
        self.instructions = self.path / "AGENTS.md"
        self.known_models = self.path / "known-models.json"
        self.agents = self.path / "agents"
        self.sessions = self.path / "sessions"
        self.audit = self.path / "audit"
        self.indexes = self.path / "indexes"
        self.logs = self.path / "logs"
        self.packages = self.path / "packages"
        self.plugin_guards = self.path / "guards"
        self.plugin_data = self.path / "data"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_mode & 0o077:
            self.path.chmod(0o700)

    @contextmanager
    def socket_address(self) -> Iterator[str]:
        """A name for the socket that `bind` and `connect` accept, however long the home's is."""
        if len(os.fsencode(self.socket)) <= _MAX_SOCKET_PATH:
            yield str(self.socket)
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="hostd-", dir="/tmp") as short:
            os.symlink(self.path, f"{short}/home")
            yield f"{short}/home/{self.socket.name}"
