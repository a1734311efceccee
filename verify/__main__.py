"""Runs the acceptance scripts, or those that are named, each in a process of its own."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from hostd.client.terminal import table

from .kit import ARTIFACTS

FOLDER = Path(__file__).resolve().parent

CHECK_NOTHING = {"bench", "chat_picture", "demo"}
ONLY_IF_NAMED = {
    "live": "spends your tokens, or downloads a model",
    "release": "is `make release-check`",
}


def scripts() -> list[str]:
    """Each module here, and each package with a `__main__`."""
    modules = {file.stem for file in FOLDER.glob("[!_]*.py")}
    packages = {file.parent.name for file in FOLDER.glob("*/__main__.py")}
    return sorted((modules | packages) - CHECK_NOTHING)


def run(name: str) -> tuple[str, str, str]:
    report = ARTIFACTS / name / "report.json"
    report.unlink(missing_ok=True)
    code = subprocess.call([sys.executable, "-m", f"verify.{name}"], cwd=FOLDER.parent)
    tally = json.loads(report.read_text())["summary"] if report.exists() else {}
    checks = ", ".join(f"{count} {status}" for status, count in tally.items()) or "no report"
    return name, "FAIL" if code else "pass" if tally.get("pass") else "not run", checks


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m verify", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(scripts())}")
    names = parser.parse_args().names
    if unknown := set(names) - set(scripts()):
        parser.error(f"there is no script {min(unknown)!r}; there are {', '.join(scripts())}")
    left_out = {} if names else ONLY_IF_NAMED
    results = [run(name) for name in names or scripts() if name not in left_out]
    results += [(name, "not run", f"it {why}") for name, why in left_out.items()]
    table([("SCRIPT", "RESULT", "CHECKS"), *results])
    return int(any(result == "FAIL" for _, result, _ in results))


if __name__ == "__main__":
    sys.exit(main())
