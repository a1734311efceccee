"""Measures hostd against its speed goals, and prints the table of docs/performance.md."""

import argparse
import json
import os
import platform
import signal
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..kit import ARTIFACTS, NotRun
from ..kit.loopback import with_only_loopback
from . import comparisons, growth, model
from .harnesses import peer_versions
from .results import HEAD, Row, interleave
from .rig import Rig

ROWS = {row.name: row for row in (*comparisons.ROWS, *growth.ROWS)}
# Not in /tmp, which may be memory, where a sync is free; and which Codex refuses as a home.
_FOLDER = ARTIFACTS / "bench"


def measure(row: Row, rounds: int | None) -> object:
    """Print the row's lines, and return its samples."""
    with (
        tempfile.TemporaryDirectory(dir=_FOLDER, ignore_cleanup_errors=True) as folder,
        model.serving() as url,
        ExitStack() as stack,
    ):
        result = interleave(row, Rig(Path(folder), url, stack), rounds)
        print(result.markdown(), flush=True)
        return result.samples


def conditions() -> str:
    facts = [f"{os.cpu_count()} cores", f"load {os.getloadavg()[0]:.1f} at the start"]
    facts += [f"{platform.system()} {platform.release()}", f"Python {platform.python_version()}"]
    return f"Measured with {', '.join([*facts, *peer_versions()])}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m verify.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"of: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, help="by default, as many as fit a row's time")
    parser.add_argument("--only", action="append", metavar="NAME", help="a contender, as hostd")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}; there are {', '.join(ROWS)}")
    if args.rounds is not None and args.rounds < 1:
        parser.error("it takes at least 1 round")
    rows = [ROWS[name] for name in args.names or ROWS]
    if args.only:
        rows = [
            replace(row, contenders=chosen)
            for row in rows
            if (chosen := {k: v for k, v in row.contenders.items() if k in args.only})
        ]
    if not rows:
        parser.error(f"these rows have no contender {args.only[0]!r}")
    if not args.in_namespace:
        try:
            argv = with_only_loopback(*sys.orig_argv, "--in-namespace")
        except NotRun as reason:
            sys.exit(f"The benchmark was not run: {reason}.")
        os.execvp(argv[0], argv)

    _FOLDER.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the harnesses are stopped
    report: dict[str, object] = {"conditions": conditions()}
    print(HEAD)
    for row in rows:
        started = time.monotonic()
        try:
            samples = measure(row, args.rounds)
        except Exception:  # such as a harness that does not stop; the other rows still count
            traceback.print_exc()
            continue
        report[row.name] = {"seconds": round(time.monotonic() - started), "samples": samples}
        (_FOLDER / "samples.json").write_text(f"{json.dumps(report, indent=2)}\n")
    print(f"\n{report['conditions']}")


if __name__ == "__main__":
    main()
