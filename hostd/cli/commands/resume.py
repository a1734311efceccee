"""Go on with an earlier session: see how it ended, follow its running turn, and add tasks.

examples:
  hostd resume                        choose from this folder's sessions
  hostd resume 7f3a                   a part of an ID is enough
  hostd resume --last "now commit it"
"""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from hostd.cli import options
from hostd.cli.conversation import converse, say_how_to_resume, typed_tasks
from hostd.cli.describe import age
from hostd.cli.questions import Terminal, open_terminal
from hostd.cli.task import gather
from hostd.cli.turns import Turns
from hostd.client import ClientError, RpcError, SyncClient, UsageError, connect
from hostd.client.terminal import table, warn

if TYPE_CHECKING:
    from hostd.client.types import Session

_REPLAYED_EVENTS = 200
_REPLAYED_TURNS = 3
_CHOICES = 9


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session, as `hostd sessions` lists it")
    add("task", nargs="*", metavar="TASK", help="do this one task and exit, as `hostd run` would")
    add("--last", action="store_true", help="this folder's newest session, in place of an ID")
    options.add_session_options(parser)


def run(args: argparse.Namespace) -> int:
    words = [args.id, *args.task] if args.last and args.id else args.task
    with connect() as client, open_terminal() as terminal:
        task = gather(words, attended=terminal is not None) if words else None
        if args.id and not args.last:
            session = _find(client, args.id)
        else:
            session = client.get_session(_choose(client, terminal, last=args.last))
        session_id = session["session_id"]
        warn(f"Resuming {session_id} in {session['cwd']}.")
        for damage in session["damage"]:
            warn(damage)
        turns = Turns(client, session_id, terminal, verbose=args.verbose)
        try:
            code = _catch_up(client, session, turns)
            if code and (task or not sys.stdin.isatty()):
                return code
            options.apply_settings(client, session_id, args)
            return turns.run(task) if task else converse(turns, typed_tasks())
        finally:
            say_how_to_resume(session_id)


def _find(client: SyncClient, name: str) -> Session:
    try:
        return client.get_session(name)
    except RpcError as error:
        if error.kind not in ("not_found", "invalid_params"):
            raise
    known = (session["session_id"] for session in client.list_sessions(limit=100_000)["sessions"])
    match [session_id for session_id in known if name in session_id]:
        case [only]:
            return client.get_session(only)
        case []:
            raise UsageError(
                f"There is no session {name!r}. `hostd sessions` lists them, "
                "and `hostd resume --last TASK` needs no ID."
            )
        case several:
            raise UsageError(f"Several sessions match {name!r}: {', '.join(several[:5])}.")


def _choose(client: SyncClient, terminal: Terminal | None, *, last: bool) -> str:
    sessions = client.list_sessions(cwd=options.folder(None), limit=_CHOICES)["sessions"]
    if not sessions:
        raise ClientError("This folder has no session yet. `hostd sessions` lists all.")
    if last:
        return sessions[0]["session_id"]
    if not terminal:
        raise UsageError("Name a session from `hostd sessions`, or pass --last.")
    choices = {str(number): session for number, session in enumerate(sessions, 1)}
    table(((key, age(s["updated"]), s["title"]) for key, s in choices.items()), sys.stderr)
    while True:
        terminal.prompt("Which session? [1]")
        if (typed := terminal.read()) is None:
            raise KeyboardInterrupt
        if chosen := choices.get(typed or "1"):
            return chosen["session_id"]


def _catch_up(client: SyncClient, session: Session, turns: Turns) -> int:
    """Replay the last turns, and follow the one that is running, if any, to its exit code."""
    session_id, seq = session["session_id"], session["seq"]
    page = client.read_events(session_id, after=max(0, seq - _REPLAYED_EVENTS))
    events = [event for event in page["events"] if event["seq"] <= seq]
    starts = [n for n, event in enumerate(events) if event["type"] == "turn.started"]
    turns.transcript.replay(
        events[starts[-_REPLAYED_TURNS] :] if len(starts) >= _REPLAYED_TURNS else events
    )
    if not (turn_id := session["turn_id"]):
        return 0
    pending = {approval["approval_id"] for approval in client.list_approvals()["approvals"]}
    waiting = [
        event
        for event in events
        if event["type"] == "approval.requested" and event["approval_id"] in pending
    ]
    return turns.attach(turn_id, after=seq, waiting=waiting)
