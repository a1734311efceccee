"""hostd installed as a tool outside the checkout, and an ordinary user who runs it."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hostd.testing import ScriptedModel

from ..kit import CHECKOUT, NotRun
from ..kit.daemon import TIMEOUT
from ..kit.user import hand_over, ordinary_user
from ..kit.wheel import uv

_NOT_NEEDED = shutil.ignore_patterns("site-packages", "test", "config-*", "*.a", "*.opt-?.pyc")


@dataclass(frozen=True)
class Python:
    path: Path
    env: dict[str, str] = field(default_factory=dict)


def find_python(version: str, scratch: Path) -> Python:
    """Find that version: the system's, the one that make put in .tools/, pyenv's or uv's."""
    name = f"python{version}"
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [Path("/usr/bin", name), CHECKOUT / ".tools" / name / "bin" / name]
    candidates += sorted(pyenv.glob(f"versions/*/bin/{name}"))
    with suppress(RuntimeError):
        candidates.append(Path(uv("python", "find", "--system", version)).resolve())
    path = next(filter(Path.exists, candidates), None)
    if path is None:
        raise NotRun(f"it needs Python {version}: uv python install {version}")
    return reachable_python(path, scratch)


def reachable_python(path: Path, scratch: Path) -> Python:
    """That interpreter, or a copy in `scratch` if the ordinary user may not run it where it is."""
    path = path.resolve()
    name = path.name
    with suppress(PermissionError):
        subprocess.run([path, "-c", ""], cwd="/", check=True, **ordinary_user())
        return Python(path)
    copy = scratch / name
    if not copy.exists():
        shutil.copytree(path.parents[1], copy, symlinks=True, ignore=_NOT_NEEDED)
    return Python(copy / "bin" / name, {"LD_LIBRARY_PATH": str(copy / "lib")})


class Installation:
    """The user owns `home` and `workspace`. The installation is the caller's."""

    def __init__(self, folder: Path, python: Python, model: ScriptedModel) -> None:
        self.home = folder / "user"
        self.workspace = self.home / "project"
        self.model = model
        self.python = folder / "tools/hostd/bin/python"
        self._folder = folder
        self._base = python
        self._env = python.env | {"HOME": str(self.home), "PATH": f"{folder}/bin:/usr/bin:/bin"}
        self._env["HOSTD_SYSTEM_CONFIG"] = str(folder / "no-system-config.toml")
        config = self.home / ".hostd/config.toml"
        for each in (self.workspace, config.parent):
            each.mkdir(parents=True)
        config.write_text(
            'model = "scripted"\nmodel_provider = "scripted"\n'
            f'[model_providers.scripted]\nbase_url = "{model.url}"\n'
        )
        hand_over(self.home, *self.home.rglob("*"))

    def install(self, *arguments: str | Path) -> None:
        """Install as a uv tool, as `make install` does."""
        env = {"UV_TOOL_DIR": f"{self._folder}/tools", "UV_TOOL_BIN_DIR": f"{self._folder}/bin"}
        options = "--compile-bytecode", "--reinstall-package", "hostd", "--python", self._base.path
        uv("tool", "install", *options, *arguments, env=env | self._base.env)

    def install_with_pip(self, *requirements: str) -> None:
        """Install into a new venv, at the newest versions, and with no compiler."""
        env = {**os.environ, **self._base.env, "CC": "false", "CXX": "false"}
        for argv in (
            [str(self._base.path), "-m", "venv", str(self.python.parents[1])],
            [str(self.python), "-m", "pip", "install", *requirements],
        ):
            done = subprocess.run(argv, cwd=self._folder, env=env, capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{argv[2]} failed: {done.stdout[-500:]}{done.stderr[-2000:]}")
        (self._folder / "bin").mkdir()
        (self._folder / "bin/hostd").symlink_to(self.python.with_name("hostd"))

    def start(self, *argv: str | Path, stdin: int = subprocess.DEVNULL) -> subprocess.Popen[str]:
        return subprocess.Popen(
            argv,
            cwd=self.workspace,
            env=self._env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **ordinary_user(),
        )

    def run(self, *argv: str | Path, exits_with: int = 0) -> tuple[str, str]:
        return finished(self.start(*argv), exits_with)

    def call(self, method: str, **params: object) -> Any:
        return json.loads(self.run("hostd", "call", method, json.dumps(params))[0])


def finished(process: subprocess.Popen[str], exits_with: int = 0) -> tuple[str, str]:
    """Its stdout and stderr."""
    try:
        output, errors = process.communicate(timeout=TIMEOUT)
    finally:
        process.kill()
    if process.returncode != exits_with:
        raise RuntimeError(f"{errors[-400:]} (exit code {process.returncode} of {process.args!r})")
    return output, errors


@contextmanager
def installed(folder: Path, python: Python, *arguments: str | Path) -> Iterator[Installation]:
    with ScriptedModel() as model:
        installation = Installation(folder, python, model)
        installation.install(*arguments)
        try:
            yield installation
        finally:
            installation.run("hostd", "stop")
