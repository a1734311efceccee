"""A harness that does a task as the soak's model does: each of its commands leaves a mark."""

import random
import re
import sys
from contextlib import suppress

from .wire import Refused, Wire

CRASH = "the harness lost its way"


def main(marks_file: str, stragglers: str) -> None:
    wire = Wire()

    def respond(prompt: str) -> str:
        if not (tasks := re.findall(r"task-(\d+)", prompt)):
            return ""  # to steering
        task = int(tasks[-1])
        rng = random.Random(task)
        for step in range(rng.randrange(3)):
            rest = stragglers if rng.random() < 0.2 else "true"
            with suppress(Refused):
                terminal = wire.start(f"echo mark-{task}-{step} >> {marks_file}; {rest}")
                if rng.random() < 0.1:
                    sys.exit(CRASH)
                wire.ask("terminal/wait_for_exit", terminalId=terminal)
        return f"Finished {task}."

    wire.serve(respond)


if __name__ == "__main__":
    main(*sys.argv[1:])
