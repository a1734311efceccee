"""The model of the soak: seeded by each turn's task, and now and then at fault.

Every call that it makes leaves a mark of its own in a file, so the files say what ran how often.
"""

import json
import random
import re
import threading
from collections import Counter

from hostd.testing.scripted import Call, Cut, Fail, Hold, Raw, Reply, Request, Say, ScriptedModel

MARK = re.compile(r"mark-\d+-\d+")
MARKS_FILE = "marks"
FATAL = "the key was revoked"
TASK = re.compile(r"task-(\d+)")
STRAGGLERS = "sleep 300 & setsid sleep 300 & (env -i sleep 300 &); sleep 0.2"

_MAX_FAULTS = 3
"""In one turn: fewer than the retries of one request, so that no turn may fail for them."""


def answer_to(task: int) -> str:
    return f"Finished {task}."


def fact_of(task: int) -> str | None:
    """What there is to learn from the message that gives a task."""
    return None if task % 10 else f"The user counted to {task}."


class FaultyModel:
    """Answers for a `ScriptedModel` with tool calls, text and injected faults."""

    def __init__(self, server: ScriptedModel, seed: int) -> None:
        self.tally: Counter[str] = Counter()
        self.half_sent: set[str] = set()
        """The marks of calls whose stream was cut."""
        self.refusals: list[str] = []
        self._server = server
        self._seed = seed
        self._steps: Counter[int] = Counter()
        self._faults: Counter[int] = Counter()
        self._lock = threading.Lock()
        server.default = self._reply

    def _reply(self, request: Request) -> Reply:
        tasks = TASK.findall(request.text)
        with self._lock:
            self.forget_requests()
            if not (tasks and request.tools):
                return _beside_a_turn(request, tasks)
            task = int(tasks[-1])
            self._steps[task] += 1
            rng = random.Random(f"{self._seed} {task} {self._steps[task]}")
            mark = f"mark-{task}-{self._steps[task]}"
            if self._faults[task] < _MAX_FAULTS and rng.random() < 0.12:
                self._faults[task] += 1
                return self._fault(rng, request, mark)
            if self._steps[task] < 5 and rng.random() < 0.45:
                return _call(rng, request, mark)
            return Say(list(answer_to(task)), reasoning="Thinking. " * rng.randrange(50))

    def forget_requests(self) -> None:
        """Keep only why any was refused: all of them would take gigabytes."""
        while self._server.requests:
            if refusal := self._server.requests.pop(0).refusal:
                self.refusals.append(refusal)

    def _fault(self, rng: random.Random, request: Request, mark: str) -> Reply:
        faults: dict[str, Reply] = {
            "503": Fail(503),
            "429": Fail(429, retry_after=0.2),
            "401": Fail(401, FATAL),
            "cut in text": Cut("Half an ans"),
            "cut in a call": Cut(_shell(request, f"echo {mark} >> {MARKS_FILE}")),
            "garbage": Raw(b"data: {not json\n\n"),
            "silence": Hold("Half an ans"),
        }
        (name,) = rng.choices(list(faults), [4, 4, 1, 4, 4, 4, 1])
        self.tally[name] += 1
        self.half_sent.add(mark)
        return faults[name]


def _beside_a_turn(request: Request, tasks: list[str]) -> str:
    if "long-term memory" not in request.instructions:
        return "A summary."
    facts = filter(None, (fact_of(int(task)) for task in tasks))
    return json.dumps({"facts": list(facts), "drop": []})


def _call(rng: random.Random, request: Request, mark: str) -> Call:
    choice = rng.random()
    if choice < 0.3 and "marks__leave" in request.tools:
        return Call("marks__leave", {"mark": mark})
    rest = STRAGGLERS if choice > 0.9 else "seq 20000" if choice > 0.85 else "true"
    return _shell(request, f"echo {mark} >> {MARKS_FILE}; {rest}")


def _shell(request: Request, line: str) -> Call:
    if "exec_command" in request.tools:
        return Call("exec_command", {"cmd": line})
    return Call("shell", {"command": line})
