"""Measures hostd against its speed goals, and prints the table of docs/performance.md."""

import argparse
import fcntl
import json
import os
import platform
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib import metadata
from pathlib import Path

from ..kit import ARTIFACTS, NotRun
from . import comparisons, growth, model
from .results import HEAD, Result, Row, interleave
from .rig import Rig

ROWS = {row.name: row for row in (*comparisons.ROWS, *growth.ROWS)}

_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def measure(row: Row, rounds: int, model_url: str) -> Result:
    # Not in /tmp, which may be memory, where a sync is free; and which Codex refuses as a home.
    with tempfile.TemporaryDirectory(dir=ARTIFACTS / "bench") as folder, ExitStack() as stack:
        try:
            trials = row.prepare(Rig(Path(folder), model_url, stack))
        except NotRun as reason:
            return Result(row, trouble=str(reason))
        return Result(row, interleave(trials, rounds))


def leave_the_network() -> None:
    """Start again where only loopback exists, so that no peer can call home."""
    if not shutil.which("unshare") or subprocess.call([*_UNSHARE, "true"]):
        print("Without a network namespace, only settings keep the peers offline.", file=sys.stderr)
        return
    os.execvp("unshare", [*_UNSHARE, *sys.orig_argv, "--in-namespace"])


def raise_loopback() -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def conditions(load: float) -> str:
    facts = [f"{os.cpu_count()} cores", f"load {load:.1f} at the start"]
    facts += [f"{platform.system()} {platform.release()}", f"Python {platform.python_version()}"]
    for name, package in (("Codex", "openai-codex-cli-bin"), ("dsh", "deepseek-harness-sdk")):
        with suppress(metadata.PackageNotFoundError):
            facts.append(f"{name} {metadata.version(package)}")
    return f"Measured with {', '.join(facts)}."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m verify.bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=f"of: {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, help="samples of each contender, at least 2")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}; there are {', '.join(ROWS)}")
    if args.rounds is not None and args.rounds < 2:
        parser.error("a spread takes at least 2 rounds")
    raise_loopback() if args.in_namespace else leave_the_network()

    about = conditions(os.getloadavg()[0])
    (ARTIFACTS / "bench").mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the harnesses are stopped
    samples = {}
    print(HEAD)
    with model.serving() as url:
        for row in (ROWS[name] for name in args.names or ROWS):
            result = measure(row, args.rounds or row.rounds, url)
            print(result.markdown(), flush=True)
            samples[row.name] = result.samples
    document = json.dumps({"conditions": about, "samples": samples}, indent=2)
    (ARTIFACTS / "bench" / "samples.json").write_text(f"{document}\n")
    print(f"\n{about}")


if __name__ == "__main__":
    main()
