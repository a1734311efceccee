"""The commit under test: a fresh clone of it, and the packages built from that."""

import re
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..kit import CHECKOUT
from ..kit.wheel import uv


def git(repository: Path, *arguments: str | Path) -> str:
    argv = ["git", "-C", repository, *arguments]
    return subprocess.check_output(argv, text=True, errors="replace")


def git_files(repository: Path, *options: str) -> list[str]:
    return git(repository, "ls-files", "-z", *options).split("\0")[:-1]


@dataclass(frozen=True)
class Build:
    """A clone of the checkout, and its packages."""

    clone: Path
    sdist: Path
    wheel: Path

    @classmethod
    def of(cls, commit: str, folder: Path, version: str | None = None) -> Self:
        """The wheel is built from the sdist. With `version`, the same code claims to be that."""
        clone, packages = folder / "clone", folder / "dist"
        git(CHECKOUT, "clone", "--quiet", ".", clone)
        git(clone, "checkout", "--quiet", commit)
        if version:
            file = clone / "hostd/build.py"
            file.write_text(re.sub("VERSION = .*", f'VERSION = "{version}"', file.read_text()))
        uv("build", "--out-dir", packages, clone)
        (sdist,), (wheel,) = packages.glob("*.tar.gz"), packages.glob("*.whl")
        return cls(clone, sdist, wheel)

    @property
    def version(self) -> str:
        return self.wheel.name.split("-")[1]


def at_lower_bounds(build: Build, folder: Path) -> list[str]:
    """Options for uv that hold each dependency to the oldest version that hostd allows."""
    project = tomllib.loads((build.clone / "pyproject.toml").read_text())["project"]
    (file := folder / "direct.txt").write_text("\n".join(project["dependencies"]))
    return ["--resolution", "lowest-direct", "--with-requirements", str(file)]
