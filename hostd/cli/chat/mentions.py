"""`@file` in a message: completed while it is typed, and attached if it is a picture."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from heapq import nsmallest
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from hostd.cli.task import read_image
from hostd.client.types import ImagePart

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_MAX_FILES = 200_000
_FRESH_FOR = 5.0
_OFFERED = 50


def mention(path: str) -> str:
    """Write a path as an `@` mention, quoted if it has a space."""
    return f'@"{path}"' if " " in path else f"@{path}"


def pictures(text: str, folder: Path) -> list[ImagePart]:
    """Read the images that a message mentions."""
    names = (quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(text))
    paths = (folder / os.path.expanduser(name) for name in dict.fromkeys(names))  # noqa: PTH111
    return [read_image(path) for path in paths if _is_picture(path)]


def dropped_picture(pasted: str) -> str | None:
    """The path, if this is what a terminal pastes when a picture is dropped on it."""
    spellings = [pasted.strip(), unquote(pasted.strip().removeprefix("file://"))]
    with suppress(ValueError):
        if len(words := shlex.split(pasted[:4096])) == 1:
            spellings += words
    return next((s for s in spellings if s.startswith("/") and _is_picture(Path(s))), None)


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _PICTURES and os.path.isfile(path)  # noqa: PTH113 (never raises)


class Files:
    """The files under a folder, except those that git ignores."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._names: list[str] = []
        self._stale_at = 0.0

    def matching(self, typed: str) -> list[str]:
        """Return matches, best first: by file name, then by path, then by letters in order."""
        if typed.startswith(("/", "~/", "./", "../")):
            return self._beside(typed)
        if time.monotonic() > self._stale_at:
            self._names = self._listed_by_git() or list(islice(self._walked(), _MAX_FILES))
            self._stale_at = time.monotonic() + _FRESH_FOR
        wanted = typed.lower()
        in_order = re.compile("".join(f"[^{c}]*+{c}" for c in map(re.escape, wanted)))

        def rank(name: str) -> tuple[bool, bool, bool, int, str]:
            path = name.lower()
            base = path.rpartition("/")[2]
            misses = not base.startswith(wanted), wanted not in base, wanted not in path
            return *misses, len(name), name

        return nsmallest(_OFFERED, (n for n in self._names if in_order.match(n.lower())), key=rank)

    def _beside(self, typed: str) -> list[str]:
        parent, _, start = typed.rpartition("/")
        with suppress(OSError), os.scandir(self.folder / Path(f"{parent}/").expanduser()) as found:
            names = (e.name + "/" * e.is_dir() for e in found if e.name.startswith(start))
            return [f"{parent}/{name}" for name in nsmallest(_OFFERED, names)]
        return []

    def _listed_by_git(self) -> list[str]:
        # A repository's own settings can name a monitor, which git would run.
        listing = ["git", "-c", "core.fsmonitor=false", "ls-files", "-zco", "--exclude-standard"]
        with suppress(OSError, subprocess.SubprocessError):
            names = subprocess.check_output(
                listing,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=5,
            )
            return list(filter(None, names.decode(errors="replace").split("\0")))[:_MAX_FILES]
        return []

    def _walked(self) -> Iterator[str]:
        deadline = time.monotonic() + 2
        for parent, folders, names in os.walk(self.folder):
            if time.monotonic() > deadline:
                return
            folders[:] = [f for f in folders if f[0] != "." and f != "node_modules"]
            inside = Path(parent).relative_to(self.folder)
            yield from (os.fsencode(inside / name).decode(errors="replace") for name in names)
