"""The instant model, in a process of its own so that it shares an interpreter with nobody.

The conversation's latest order, such as `bench:calls:20`, says what to do. The model gives the
expected answer only if the result of every call proves that the work was done.
"""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hostd.testing.scripted import Reply, Request, Say, ScriptedModel

from ..kit import CHECKOUT
from . import job
from .job import AddTest, Run

ANSWER = "Done."
DELTA = "word "
OUTSIDE = "../outside"
_READS_PER_REPLY = 10
_FOLDERS = {"lexers": "python.py", "styles": "vim.py", "formatters": "html.py", "filters": "init"}


def order(work: str = "word", argument: object = 1) -> str:
    """The prompt that asks for one kind of work. `Script.__call__` lists the kinds."""
    return f"bench:{work}:{argument};"


class Script:
    """Answers each request. Its only state is the meter of the one job that is running."""

    def __init__(self) -> None:
        self._started = 0.0
        self._bytes = 0

    def __call__(self, request: Request) -> Reply:
        orders = re.findall(r"bench:(\w+):([^;]+);", request.text)
        # Without an order or tools, a harness is asking for a title.
        match orders[-1] if orders and request.tools else None:
            case "deltas", count:
                return Say([DELTA] * int(count))
            case "calls", count:
                return _next(request, [[Run(f"echo n{n}.", f"n{n}.")] for n in range(int(count))])
            case "reads", _:
                reads = [Run(f"sleep 1; ls pygments/{k}", v) for k, v in _FOLDERS.items()]
                return _next(request, [reads])
            case "escape", _:
                return _next(request, [[Run(f"touch {OUTSIDE}; echo tried", "tried")]])
            case "tools", count:
                offered = sum(name.startswith("look_up_") for name in request.tools)
                return ANSWER if offered == int(count) else f"{offered} tools are on offer."
            case "image", _:
                parts = request.body["input"][-1]["content"]
                return ANSWER if any("image_url" in part for part in parts) else "I see no image."
            case "job", workspace:
                return self._job(request, Path(workspace))
        return ANSWER

    def _job(self, request: Request, workspace: Path) -> Reply:
        """Its answer ends with the milliseconds and the bytes from the end of the history on."""
        history = job.history()
        batches = range(0, len(history), _READS_PER_REPLY)
        replies: list[Sequence[Run | AddTest]] = [
            history[n : n + _READS_PER_REPLY] for n in batches
        ]
        reply = _next(request, replies + [[step] for step in job.STEPS], workspace)
        now = time.perf_counter() - time.process_time()  # a clock that stops while the model works
        if len(request.tool_results) == len(history):
            self._started, self._bytes = now, 0
        self._bytes += int(request.headers["content-length"])
        if reply == ANSWER:
            return f"{ANSWER} {(now - self._started) * 1_000} {self._bytes}"
        return reply


def _next(
    request: Request, replies: Sequence[Sequence[Run | AddTest]], workspace: Path = Path()
) -> Reply:
    """The first of `replies` whose calls have no results yet, or else the answer."""
    results = request.tool_results
    done = 0
    for steps in replies:
        if done == len(results):
            return [step.call(request.tools, workspace) for step in steps]
        latest = "\n".join(results[done : done + len(steps)])
        done += len(steps)
        if done == len(results) and (failed := [s for s in steps if s.proof not in latest]):
            return f"`{failed[0].command}` failed: {latest[-300:]}"
    return ANSWER if done == len(results) else f"There are {len(results)} results, not {done}."


@contextmanager
def serving() -> Iterator[str]:
    """The model's base URL, for as long as the block lasts."""
    argv = [sys.executable, "-m", __name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=CHECKOUT, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        yield process.stdout.readline().strip()


def main() -> None:
    script = Script()

    def reply_and_forget(request: Request) -> Reply:
        model.requests.clear()
        return script(request)

    with ScriptedModel(default=reply_and_forget) as model:
        print(model.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
