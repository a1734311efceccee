"""The commit under test: a fresh clone of it, the packages built from that, and what they hold."""

import re
import subprocess
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..kit import Check
from ..kit.report import CHECKOUT
from ..kit.wheel import uv

_SOURCE_ROOTS = ("hostd/", "runtime_bridge/", "plugins/")
_DATA_FOLDERS = ("prompts", "template", "templates", "static")


def git(repository: Path, *arguments: str | Path) -> str:
    argv = ["git", "-C", repository, *arguments]
    return subprocess.check_output(argv, text=True, errors="replace")


def git_files(repository: Path, *options: str) -> list[str]:
    return git(repository, "ls-files", "-z", *options).split("\0")[:-1]


@dataclass(frozen=True)
class Build:
    clone: Path
    sdist: Path
    wheel: Path

    @classmethod
    def of_head(cls, folder: Path, version: str | None = None) -> Self:
        """The wheel is built from the sdist. With `version`, the same code claims to be that."""
        clone, packages = folder / "clone", folder / "dist"
        git(CHECKOUT, "clone", "--quiet", ".", clone)
        if version:
            file = clone / "hostd/build.py"
            file.write_text(re.sub("VERSION = .*", f'VERSION = "{version}"', file.read_text()))
        uv("build", "--out-dir", packages, clone)
        (sdist,), (wheel,) = packages.glob("*.tar.gz"), packages.glob("*.whl")
        return cls(clone, sdist, wheel)

    @property
    def version(self) -> str:
        return self.wheel.name.split("-")[1]


def the_sdist_is_the_commit(check: Check, build: Build) -> None:
    with tarfile.open(build.sdist) as sdist:
        files = {member.name.partition("/")[2] for member in sdist if member.isfile()}
    check.record(files=len(files), kib=build.sdist.stat().st_size >> 10)
    differing = files ^ {*git_files(build.clone), "PKG-INFO"}
    check.equal(sorted(differing), [], "the list of files that are in only one of them")


def the_wheel_is_the_product(check: Check, build: Build) -> None:
    with zipfile.ZipFile(build.wheel) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist()}
    check.record(files=len(files), kib=build.wheel.stat().st_size >> 10)
    metadata = f"hostd-{build.version}.dist-info"
    check.expect(f"{metadata}/licenses/LICENSE" in files, "it carries the licence")

    tops = {name.partition("/")[0] for name in files} - {metadata}
    foreign = [top for top in tops if top != "runtime_bridge" and top.split("_")[0] != "hostd"]
    check.equal(foreign, [], "what it installs besides hostd, runtime_bridge and hostd_*")

    sources = {
        name.removeprefix("plugins/"): (build.clone / name).read_bytes()
        for name in git_files(build.clone)
        if name.startswith(_SOURCE_ROOTS)
    }
    installed = {name: data for name, data in files.items() if not name.startswith(metadata)}
    differing = {name for name, _ in sources.items() ^ installed.items()}
    check.equal(sorted(differing), [], "the list of files that differ from the source")
    for folder in _DATA_FOLDERS:
        check.expect(any(f"/{folder}/" in name for name in files), f"it has files in {folder}/")
    untyped = [top for top in tops if f"{top}/py.typed" not in files]
    check.equal(untyped, [], "the list of packages without py.typed")


def at_lower_bounds(build: Build, folder: Path) -> list[str]:
    """Options for uv that hold each dependency to the oldest version that hostd allows."""
    project = tomllib.loads((build.clone / "pyproject.toml").read_text())["project"]
    (file := folder / "direct.txt").write_text("\n".join(project["dependencies"]))
    return ["--resolution", "lowest-direct", "--with-requirements", str(file)]
