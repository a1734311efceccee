"""Runs a turn at the terminal: draws its events, asks for approvals, and cancels on Ctrl-C.

One `select` waits for the Host, the keyboard and Ctrl-C together, so a question is withdrawn as
soon as another client answers it.
"""

from __future__ import annotations

import os
import select
import signal
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, cast

from hostd.cli.describe import config_warning, headline, is_unused_default, tokens
from hostd.cli.notifications import notification
from hostd.cli.options import AnswerOptions
from hostd.cli.questions import (
    Terminal,
    chosen_answer,
    concerns,
    how_to_allow,
    parse_answer,
    present,
    present_question,
    question,
)
from hostd.cli.screen import Screen
from hostd.cli.transcript import Transcript
from hostd.client import ClientError, Reply, RpcError, SyncClient, connect
from hostd.client.lifecycle import private_host
from hostd.client.terminal import fit, one_line, to_json

if TYPE_CHECKING:
    from hostd.client.types import Approval, Event, Input, QuestionAsked, TurnResult

_EXIT_CODES = {"completed": 0, "failed": 1, "aborted": 130}
_LAST_EVENT_WITHIN = 5.0  # after the result; it never comes if the log could not be written
_NO_TERMINAL = (
    "There was no terminal to ask for approval. Use one, or add a rule to policy.toml. On a "
    "disposable machine, `--approval never --sandbox danger-full-access` allows every call."
)


@contextmanager
def session_client(*, private: bool) -> Iterator[SyncClient]:
    """Connect to the daemon, or to a private Host that ends with the block."""
    if private:
        with private_host() as home, SyncClient(home) as client:
            yield client
    else:
        with connect(reconnect=False) as client:
            yield client


class TurnClient:
    """Runs the turns of one session. Each method that runs one returns its exit code."""

    def __init__(
        self,
        client: SyncClient,
        session_id: str,
        terminal: Terminal | None,
        *,
        as_json: bool = False,
        verbose: bool = False,
        answer: AnswerOptions | None = None,
    ) -> None:
        self._answer = answer or AnswerOptions()
        self._client = client
        self._session_id = session_id
        self._terminal = terminal
        self._as_json = as_json
        self.translate: Callable[[Event], Iterable[object]] = lambda event: [event]
        """Gives the JSON lines to print for an event."""
        self._backlog: deque[Event] = deque()
        self._questions: deque[QuestionAsked] = deque()
        self._screen = Screen(sys.stderr)
        # Whether text is the answer is known only at its end. Where both streams are the terminal
        # that makes no difference, and it can be shown as it comes.
        self._streaming = self._screen.is_terminal and sys.stdout.isatty()
        self.transcript = Transcript(self._screen, answers=self._streaming, verbose=verbose)
        self._introduced = False
        self._cancelled = False
        self._ctrl_c = -1

    def run(self, task: Input, *, after: int | None = None) -> int:
        """Run a turn. It is aborted if this process is killed."""
        schema = self._answer.schema
        result = self._turn("turn.run", after, input=task, output_schema=schema)
        if schema is not None:  # a program reads this, so it gets checked JSON or nothing
            result["text"] = to_json(result["output"]) if result["status"] == "completed" else ""
        code = self._report(result)
        if self._answer.file:
            _save(self._answer.file, result["text"] if code == 0 else "")
        return code

    def review(self, target: Mapping[str, object], *, save_json: bool = False) -> int:
        """Run a review. The answer's file gets its text, or with `save_json` its findings."""
        result = self._turn("review.run", None, **target)
        code = self._report(result)
        if self._answer.file:
            answer = to_json(result["output"]) if save_json else result["text"]
            _save(self._answer.file, answer if code == 0 else "")
        return code

    def command(self, name: str, text: str) -> int:
        """Run one of the Host's slash commands, and the turn that it leads to, if any."""
        if name == "review" and not self._introduced:
            self._introduce()
        seq = self._client.get_session(self._session_id)["seq"]
        result = self._client.command_run(
            session_id=self._session_id,
            name=name,
            text=text,
            env=dict(os.environ),
            approvals="wait" if self._terminal else "deny",
        )
        if result["text"]:
            self._screen.line(result["text"])
        if turn_id := result.get("turn_id"):
            return self.attach(turn_id, after=seq)
        return self.run(result["prompt"]) if result["prompt"] else 0

    def attach(self, turn_id: str, *, after: int) -> int:
        """Follow a turn that another client started."""
        with self._watching(after):
            for approval in self._client.list_approvals()["approvals"]:
                if approval["seq"] <= after or approval["session_id"] != self._session_id:
                    self._approve(approval)
            while True:
                event = self._next_event()
                if event and event["type"] == "turn.finished" and event["turn_id"] == turn_id:
                    break
        return self._report(event)

    def _turn(self, method: str, after: int | None, **params: object) -> TurnResult:
        if not self._introduced:
            self._introduce()
        began, approvals = monotonic(), "wait" if self._terminal else "deny"
        with self._watching(after):
            result = self._follow(self._send(method, **params, env=os.environ, approvals=approvals))
        if not self._cancelled:
            self._notify(result["error"] or result["text"] or "Done.", after=monotonic() - began)
        return result

    def _introduce(self) -> None:
        if refused := config_warning(self._client.call("config.get")):
            self._screen.line(f"hostd: {refused}", "yellow")
        try:
            model = self._client.describe_model(self._session_id, env=os.environ, prepare=True)
        except RpcError:
            return  # if the turn needs this model, it fails with the same words, and is logged
        if (model["notice"] or model["consent"]) and is_unused_default(
            model, self._client.get_session(self._session_id)["runtime"]
        ):
            return
        if notice := model["notice"]:
            self._screen.line(notice, "dim")
        if consent := model["consent"]:
            if not self._terminal:
                self._screen.line(f"{consent} Continuing, since there is no terminal.")
            elif not self._terminal.confirm(consent):
                raise ClientError(
                    "Nothing ran. Choose another model with --model or `hostd login`."
                )
        self._introduced = True

    @contextmanager
    def _watching(self, after: int | None) -> Iterator[None]:
        self._collect()
        self._backlog.clear()
        self._cancelled = False
        self._client.send("approval.subscribe")
        self._client.subscribe(self._session_id, after=after)
        if self._terminal:
            waiting = self._client.call("question.subscribe", {"session_id": self._session_id})
            self._questions = deque(waiting["questions"])
        try:
            with _catch_first_ctrl_c() as self._ctrl_c:
                yield
        finally:
            self._screen.end_line()
        self._client.unsubscribe(self._session_id)

    def _follow(self, reply: Reply) -> TurnResult:
        finished = None
        while not reply.done:
            if (event := self._next_event()) and event["type"] == "turn.finished":
                finished = event["turn_id"]
        result: TurnResult = reply.result()
        while finished != result["turn_id"]:
            self._collect()
            if not self._backlog:
                if not self._client.receive(_LAST_EVENT_WITHIN):
                    break
            elif (event := self._next_event()) and event["type"] == "turn.finished":
                finished = event["turn_id"]
        return result

    def _next_event(self) -> Event | None:
        """Handle one event, or else wait for something to happen."""
        self._collect()
        if not self._backlog:
            if self._questions and self._terminal:
                self._ask_question(self._terminal, self._questions[0])
            else:
                self._wait()
            return None
        event = self._backlog.popleft()
        if event.get("session_id") != self._session_id and event.get("parent") != self._session_id:
            return None
        if "child" in event:
            return None  # a live copy of a sub-agent's approval, which `_collect` queues reliably
        if self._as_json:
            for line in self.translate(event):
                print(to_json(line), flush=True)
        else:
            self.transcript.show(event)
        if event["type"] == "approval.requested":
            self._approve(event)
        elif event["type"] == "turn.started" and self._cancelled:
            self._send("turn.cancel")  # the first one came before there was a turn
        return event

    def _collect(self) -> None:
        """Queue the session's events, its questions, and the approvals of all sub-agents."""
        self._backlog.extend(self._client.take_events(self._session_id))
        for notice in self._client.take_notifications():
            event = notice["params"]
            if notice["method"] == "approval.event" and event.get("parent"):
                self._backlog.append(cast("Event", event))
            elif notice["method"] == "question.event":
                others = (q for q in self._questions if q["question_id"] != event["question_id"])
                self._questions = deque(others)
                if event["type"] == "question.asked":
                    self._questions.append(cast("QuestionAsked", event))

    def _wait(self, *keyboard: Terminal) -> bool:
        """True if a line has been typed."""
        watched: list[Terminal | SyncClient | int] = [self._client, self._ctrl_c, *keyboard]
        ready = select.select(watched, [], [])[0]
        if self._ctrl_c in ready:
            os.read(self._ctrl_c, 1)
            self._cancelled = True
            self._send("turn.cancel")
            self._screen.status("Cancelling… (Ctrl-C again to leave at once)")
        elif self._client in ready:
            self._client.receive(0)
        else:
            return True
        return False

    def _approve(self, approval: Approval) -> None:
        if not (concerns(approval, self._session_id) and self._is_open(approval)):
            return
        if not (terminal := self._terminal):
            self._screen.line(how_to_allow(approval["approval_id"]))
            return
        self._screen.end_line()
        present(terminal.screen, approval)
        self._notify(f"Approval needed: {headline(approval)}")
        if self._screen.is_terminal:
            self.transcript.reviewed(approval["call_id"])
        answer = None
        while not answer:
            terminal.prompt(question(approval))
            if not self._wait_for_answer(terminal, approval):
                terminal.screen.line("" if self._cancelled else "Answered elsewhere.", "dim")
                return
            answer = parse_answer(approval, terminal.read())
        try:
            self._client.respond(approval["approval_id"], *answer)
        except RpcError as error:
            terminal.screen.line(str(error), "yellow")

    def _ask_question(self, terminal: Terminal, asked: QuestionAsked) -> None:
        self._screen.end_line()
        present_question(terminal.screen, asked, options=True)
        self._notify(asked["question"])
        terminal.prompt(
            f"{'A number, or your' if asked['options'] else 'Your'} answer (Ctrl-D skips):"
        )
        typed = False
        while asked in self._questions and not (typed or self._cancelled):
            self._drop_deltas()
            typed = self._wait(terminal)
            self._collect()
        if asked in self._questions:
            self._questions.remove(asked)
        if not typed:
            terminal.screen.line("" if self._cancelled else "Answered elsewhere.", "dim")
            return
        answer = {
            "question_id": asked["question_id"],
            "answer": chosen_answer(asked, terminal.read()),
        }
        try:
            self._client.call("question.respond", answer)
        except RpcError as error:
            terminal.screen.line(str(error), "yellow")

    def _wait_for_answer(self, terminal: Terminal, approval: Approval) -> bool:
        while self._is_open(approval):
            self._drop_deltas()
            if self._wait(terminal):
                return True
        return False

    def _drop_deltas(self) -> None:
        """Drop queued deltas: a question may stay open for hours while another call prints."""
        self._backlog = deque(e for e in self._backlog if not e["type"].endswith(".delta"))

    def _is_open(self, approval: Approval) -> bool:
        self._collect()
        return not self._cancelled and not any(
            event["type"] == "turn.finished"
            or (
                event["type"] == "approval.resolved"
                and event["approval_id"] == approval["approval_id"]
            )
            for event in self._backlog
        )

    def _notify(self, text: str, *, after: float | None = None) -> None:
        if self._screen.can_redraw:
            print(notification(text, after=after), end="", file=sys.stderr, flush=True)

    def _send(self, method: str, **params: object) -> Reply:
        return self._client.send(method, {"session_id": self._session_id, **params})

    def _report(self, result: TurnResult) -> int:
        screen, status = self._screen, result["status"]
        if result["text"] and not (self._streaming or self._as_json):
            answer = Screen(sys.stdout)
            answer.write(result["text"])
            answer.end_line()
        if result["denied"] and not self._terminal:
            screen.line("Denied:", "yellow")
            for denial in result["denied"]:
                screen.line(f"  {fit(one_line(headline(denial)), 200)}")
                screen.line(f"    {one_line(denial['reason'])}", "dim")
            if any(denial.get("unattended") for denial in result["denied"]):
                screen.line(_NO_TERMINAL)
        if status != "completed":
            screen.line(f"hostd: {result['error'] or f'The turn was {status}.'}", "red")
        usage = result.get("usage") or {}
        if (screen.is_terminal or usage.get("cost")) and (spent := tokens(usage)):
            screen.line(spent, "dim")
        return _EXIT_CODES[status]


def _save(file: str, answer: str) -> None:
    try:
        Path(file).write_bytes(answer.encode(errors="replace"))
    except OSError as error:
        raise ClientError(f"Cannot write the answer to {file}: {error.strerror}.") from None


@contextmanager
def _catch_first_ctrl_c() -> Iterator[int]:
    """A descriptor that the first Ctrl-C makes readable. The second one raises as usual."""
    readable, writable = os.pipe()

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    os.set_blocking(writable, False)
    earlier_descriptor = signal.set_wakeup_fd(writable)
    earlier_handler = signal.signal(signal.SIGINT, note)
    try:
        yield readable
    finally:
        signal.signal(signal.SIGINT, earlier_handler)
        signal.set_wakeup_fd(earlier_descriptor)
        os.close(readable)
        os.close(writable)
