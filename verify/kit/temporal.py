"""Temporal's real development server, on a free loopback port, with its data in a file."""

import shutil
import socket
import subprocess
from pathlib import Path
from typing import Self

from .outside import wait_until
from .source import CHECKOUT

INSTALL = "micromamba create -y -p .tools/temporal -c conda-forge temporalio-cli"


def find_temporal() -> str | None:
    return shutil.which("temporal") or shutil.which(CHECKOUT / ".tools/temporal/bin/temporal")


class TemporalServer:
    def __init__(self, program: str, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._program = program
        self._folder = folder
        self._env = {"HOME": str(folder)}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        options = ["--headless", "--port", str(self.port), "--db-filename", "temporal.db"]
        with (self._folder / "temporal.log").open("a") as log:
            self._process = subprocess.Popen(
                [self._program, "server", "start-dev", *options],
                cwd=self._folder,
                env=self._env,
                stdout=log,
                stderr=log,
            )
        if not wait_until(lambda: self.cli("workflow", "count").returncode == 0, 60):
            self.kill()
            raise RuntimeError(f"Temporal did not start; see {log.name}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def cli(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        argv = [self._program, *arguments, "--address", self.address]
        return subprocess.run(argv, env=self._env, capture_output=True, text=True, timeout=60)
