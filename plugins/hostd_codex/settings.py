"""`[plugins.codex]`, and where the program is."""

import importlib.util
import os
import shutil
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt

from runtime_bridge import SpawnError

HOW_TO_GET = (
    "Put a current `codex` on the daemon's PATH, run `make install EXTRAS=local,codex`,"
    " or set command under [plugins.codex]."
)


class Settings(BaseModel):
    """The table `[plugins.codex]`."""

    command: str | None = None
    args: list[str] = []
    """What goes between the command and `app-server`."""
    use_login: bool | None = None
    """Whether to use the user's own Codex login. By default, where hostd has no provider."""
    warm_servers: NonNegativeInt = 2
    max_servers: PositiveInt = 16
    idle_seconds: PositiveFloat = 300
    silence_seconds: PositiveFloat = 30
    """How long a server in a turn may leave a ping unanswered."""


def find_command(settings: Settings) -> tuple[str, ...]:
    """Find Codex on the daemon's PATH. A client's PATH may include a folder the agent can write."""
    if settings.command:
        program = shutil.which(os.path.expanduser(settings.command))  # noqa: PTH111
    else:
        program = shutil.which("codex") or _packaged()
    if not program:
        raise SpawnError(f"Cannot run {settings.command or 'codex'!r}: not found. {HOW_TO_GET}")
    return (program, *settings.args)


def _packaged() -> str | None:
    package = importlib.util.find_spec("codex_cli_bin")
    origin = package and package.origin
    return shutil.which(Path(origin).parent / "bin" / "codex") if origin else None
