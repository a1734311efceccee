"""Finds the folders outside its own environment from which a Python program imports code."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PYTHON = re.compile(r"(python|pypy)[\d.]*")
# Installers write the second form if the path is long, or has a space.
_SHEBANG = re.compile(r"#!(?:/bin/sh\n'''exec' ['\"]?([^'\"\n]+?)['\"]? \"\$0|(.*))")


def editable_installs(program: Path, search_path: str | None) -> Iterator[Path]:
    """The source folders of `pip install -e` and the like. Python may run any of them."""
    for site in _site_folders(python) if (python := _python_of(program, search_path)) else ():
        for file in site.glob("*.pth"):
            with suppress(OSError):
                lines = os.fsdecode(file.read_bytes()).splitlines()
                yield from (site / line for line in lines if re.match(r"(?!#|import\s)\S", line))
        for file in site.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                if (origin := json.loads(file.read_bytes()))["dir_info"]["editable"]:
                    yield Path(unquote(urlsplit(origin["url"]).path))


def _python_of(program: Path, search_path: str | None) -> Path | None:
    if _PYTHON.fullmatch(program.name):
        return program
    with suppress(OSError, ValueError):
        if program.is_file():
            with program.open("rb") as file:
                line = _SHEBANG.match(os.fsdecode(file.read(1024)))
            for word in ([line[1]] if line[1] else line[2].split()) if line else ():
                if _PYTHON.fullmatch(Path(word).name):
                    return Path(shutil.which(word, path=search_path) or word)
    return None


def _site_folders(python: Path) -> list[Path]:
    prefixes = [python.parent.parent]
    try:
        settings = (prefixes[0] / "pyvenv.cfg").read_text(errors="replace")
    except (OSError, ValueError):
        settings = "include-system-site-packages = true"  # it is no virtualenv
    if re.search(r"(?i)system-site-packages *= *true", settings):
        base = Path(os.path.realpath(python)).parent.parent
        prefixes += [base, base / "local", Path.home() / ".local"]
    return [site for each in prefixes for site in each.glob("lib/*py*/*-packages")]
