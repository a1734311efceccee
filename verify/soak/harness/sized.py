"""A harness that does one thing at a size, as in `terminals 65`, and says why it was refused."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from .wire import Refused, Wire


def line(wire: Wire, size: int) -> None:
    wire.say("", padded_to=size)


def message(wire: Wire, size: int) -> None:
    for start in range(0, size, 1 << 20):
        wire.say("x" * min(size - start, 1 << 20))


def read(wire: Wire, size: int) -> None:
    (file := Path("read").absolute()).write_text(_lines(size))
    if wire.ask("fs/read_text_file", path=str(file))["content"] != _lines(size):
        raise Refused("another text was read")


def write(wire: Wire, size: int) -> None:
    file = Path(f"written-{size}").absolute()
    wire.ask("fs/write_text_file", path=str(file), content=_lines(size))
    if file.read_text() != _lines(size):
        raise Refused("another text was written")


def terminals(wire: Wire, size: int) -> None:
    for _ in range(size):
        wire.start("sleep 60")


def output(wire: Wire, size: int) -> None:
    terminal = wire.start(f"yes | head -c {size}")
    wire.ask("terminal/wait_for_exit", terminalId=terminal)
    if (kept := wire.ask("terminal/output", terminalId=terminal))["truncated"]:
        raise Refused(f"cut to {len(kept['output']):,}")


def requests(wire: Wire, size: int) -> None:
    terminal = wire.start("sleep 60")
    for number in range(size - 1):
        wire.post(number, "terminal/wait_for_exit", terminalId=terminal)
    wire.ask("terminal/kill", terminalId=terminal)


def silence(wire: Wire, size: int) -> None:
    time.sleep(size)


def _lines(size: int) -> str:
    return ("a line of forty characters, or so it is\n" * (size // 39))[:size]


ACTIONS: dict[str, Callable[[Wire, int], None]] = {
    action.__name__: action
    for action in (line, message, read, write, terminals, output, requests, silence)
}


def main(seconds_to_start: str = "0") -> None:
    def respond(prompt: str) -> str:
        *_, action, size = prompt.split()
        try:
            ACTIONS[action](wire, int(size))
        except Refused as refusal:
            return f"Refused: {refusal}"
        return ""

    time.sleep(int(seconds_to_start))
    (wire := Wire()).serve(respond)


if __name__ == "__main__":
    main(*sys.argv[1:])
