"""Makes a plugin's project from the files in `template`."""

import argparse
import re
import shlex
from pathlib import Path
from string import Template

from hostd.client import UsageError
from hostd.client.terminal import plain, table

_FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "plugin.py": "hostd_$word/__init__.py",
    "test_plugin.py": "tests/test_plugin.py",
}


def new(args: argparse.Namespace) -> int:
    """Make a project with a tool, a method, settings and a passing test."""
    from importlib.metadata import entry_points

    folder = Path(args.folder).expanduser()
    name = folder.name
    if not re.fullmatch(r"[a-z]([a-z0-9_-]{0,38}[a-z0-9])?", name):
        raise UsageError("Use up to 40 lower-case letters, digits and dashes, as in `weather`.")
    if name in entry_points(group="hostd").names:
        raise UsageError(f"A plugin named {name} is installed. Choose another name.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} exists already. Choose another name.")
    words = {"name": name, "word": name.replace("-", "_")}
    for source, target in _FILES.items():
        text = (Path(__file__).with_name("template") / f"{source}.in").read_text("utf-8")
        file = folder / Template(target).substitute(words)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(Template(text).substitute(words), "utf-8")
    place = shlex.quote(str(folder) if folder.is_absolute() else f"./{folder}")
    print(plain(f"Made {place}. Its code is in hostd_{words['word']}/__init__.py. Next:\n"))
    table(
        [
            ("", f"hostd plugin load --watch {place}", "# run it, and reload it on each save"),
            ("", f"""hostd call {name}.greet '{{"name": "Ada"}}'""", "# call its method"),
            ("", f"hostd plugin check {place}", "# look for leaks"),
            ("", f"hostd plugin install {place}", "# load it at every start"),
        ]
    )
    return 0
