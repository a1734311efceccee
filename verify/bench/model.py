"""The instant model, in a process of its own so that it shares an interpreter with nobody.

It keeps no script. The conversation's latest order, such as `bench:calls:20`, says what to do.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hostd.testing.scripted import Call, Reply, Request, Say, ScriptedModel

from ..kit import CHECKOUT

ANSWER = "Done."
DELTA = "word "

_SHELLS = {  # each harness's tool, and how it words the result of a command that succeeded
    "shell": ({"command": "true"}, r"\A\[no output\]\s*\Z"),
    "exec_command": ({"cmd": "true"}, r"exited with code 0"),
    "bash": ({"command": "true", "description": "Do nothing"}, r"\A\(no output\)\s*\Z"),
}
_READ = "sleep 1; ls"
_READERS = {"shell": "command", "exec_command": "cmd", "Bash": "command"}


def order(work: str = "word", count: int = 1) -> str:
    """The prompt that asks for one `word`, shell `calls`, slow `reads`, `deltas` or a `size`."""
    return f"bench:{work}:{count}"


def reply(request: Request) -> Reply:
    work, count = re.findall(r"bench:(\w+):(\d+)", request.text)[-1]
    if work == "word" or not request.tools:  # without tools, a harness is asking for a title
        return ANSWER
    if work == "deltas":
        return Say([DELTA] * int(count))
    if work == "size":
        body = json.dumps(request.body, ensure_ascii=False, separators=(",", ":"))
        return str(len(body.encode()))
    if work == "reads":
        return _reads(request, int(count))
    tool = next(name for name in _SHELLS if name in request.tools)
    arguments, success = _SHELLS[tool]
    results = request.tool_results
    if results and not re.search(success, results[-1]):
        return f"The command failed: {results[-1]}"
    return Call(tool, arguments) if len(results) < int(count) else ANSWER


def _reads(request: Request, count: int) -> Reply:
    if not (results := request.tool_results):
        tool = next(name for name in _READERS if name in request.tools)
        return [Call(tool, {_READERS[tool]: f"{_READ} package{n}"}) for n in range(count)]
    listed = all(f"module{20 * n}.py" in "".join(results) for n in range(count))
    return ANSWER if listed else f"A command failed: {results}"


@contextmanager
def serving() -> Iterator[str]:
    """The model's base URL, for as long as the block lasts."""
    argv = [sys.executable, "-m", __name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, cwd=CHECKOUT, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        yield process.stdout.readline().strip()


def main() -> None:
    def reply_and_forget(request: Request) -> Reply:
        model.requests.clear()
        return reply(request)

    with ScriptedModel(default=reply_and_forget) as model:
        print(model.url, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
