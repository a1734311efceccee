"""Continue an earlier session: see how it ended, follow its running turn, and add tasks.

examples:
  hostd resume                        choose from a list
  hostd resume 7f3a                   a part of an ID is enough
  hostd resume --last "now commit it"
  hostd resume 7f3a -C ~/new-name     after its folder was renamed
"""

import argparse
import signal
import sys

from hostd.cli import options
from hostd.cli.conversation import can_draw, converse, say_how_to_resume, typed_tasks
from hostd.cli.finding import find, recent
from hostd.cli.questions import open_terminal
from hostd.cli.task import gather
from hostd.cli.turns import TurnClient
from hostd.client import SyncClient, UsageError, connect
from hostd.client.terminal import warn
from hostd.client.types import Session

_REPLAYED_EVENTS = 200
_REPLAYED_TURNS = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("id", nargs="?", metavar="ID", help="the session, as `hostd sessions` lists it")
    add("task", nargs="*", metavar="TASK", help="do this one task and exit, as `hostd run` would")
    add("--last", action="store_true", help="this folder's newest session, in place of an ID")
    options.add_folder_option(parser, "move the session to DIR, and go on there")
    options.add_session_options(parser)
    options.add_answer_options(parser)


def run(args: argparse.Namespace) -> int:
    name = None if args.last else args.id
    words = [args.id, *args.task] if args.last and args.id else args.task
    if not (name or args.last or can_draw()):
        raise UsageError("Name a session from `hostd sessions`, or pass --last.")
    if (args.output_schema or args.output_last_message) and not words:
        raise UsageError("--output-schema and -o need a TASK.")
    with connect(reconnect=False) as client:
        if words or not can_draw():
            return _line_by_line(client, find(client, name, args.cwd), args, words)
        from hostd.cli.chat import open_chat, pick_session

        if not (name or args.last or (name := pick_session(options.folder(args.cwd)))):
            return 128 + signal.SIGINT
        session_id = find(client, name, args.cwd)["session_id"]
        options.apply_settings(client, session_id, args)
    return open_chat(session_id, fresh=False, verbose=args.verbose)


def _line_by_line(
    client: SyncClient, session: Session, args: argparse.Namespace, words: list[str]
) -> int:
    session_id, cwd = session["session_id"], options.folder_of(session, args.cwd)
    with open_terminal() as terminal:
        task = gather(words, attended=terminal is not None) if words else None
        warn(f"Resuming {session_id} in {cwd}.")
        for damage in session["damage"]:
            warn(damage)
        answer = options.answer_options(args)
        turns = TurnClient(client, session_id, terminal, verbose=args.verbose, answer=answer)
        try:
            code = _catch_up(client, session, turns)
            if code and (task or not sys.stdin.isatty()):
                return code
            options.apply_settings(client, session_id, args)
            return turns.run(task) if task else converse(turns, typed_tasks())
        finally:
            say_how_to_resume(session_id)


def _catch_up(client: SyncClient, session: Session, turns: TurnClient) -> int:
    """Replay the last turns, and follow the one that is running, if any, to its exit code."""
    session_id, seq = session["session_id"], session["seq"]
    page = client.read_events(session_id, after=max(0, seq - _REPLAYED_EVENTS))
    events = page["events"]
    while page["more"] and events[-1]["seq"] < seq:  # images fill a page quickly
        page = client.read_events(session_id, after=events[-1]["seq"])
        events += page["events"]
    events = [event for event in events if event["seq"] <= seq]
    turns.transcript.replay(recent(events, _REPLAYED_TURNS))
    return turns.attach(turn_id, after=seq) if (turn_id := session["turn_id"]) else 0
