"""Do one task as `codex exec` does, with its options, defaults and JSON.

examples:
  hostd exec "summarise this repository"
  hostd exec -s workspace-write -o answer.md "fix the failing test"
  hostd exec --json "list the TODOs" | jq -r 'select(.type == "item.completed").item.text'
  hostd exec resume --last "now add a test"     also: fork ID TASK
  hostd exec review --base main

Nobody is asked for approval. The sandbox is read-only, unless an option or config.toml names one,
or config.toml has `trust_level = "trusted"` for the project.
"""

import argparse
import os
from contextlib import ExitStack, nullcontext
from pathlib import Path

from hostd.cli import options
from hostd.cli.codex_events import CodexEvents
from hostd.cli.commands import review
from hostd.cli.finding import find
from hostd.cli.task import gather
from hostd.cli.turns import TurnClient, session_client
from hostd.cli.worktree import add_worktree_option, working_folder
from hostd.client import ClientError, RpcError, SyncClient, UsageError
from hostd.client.terminal import warn
from hostd.paths import nearest_repository

_ACTIONS = ("resume", "fork", "review")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="*", metavar="TASK", help="what to do; piped input is added")
    options.add_folder_option(parser)
    add_worktree_option(parser)
    options.add_session_options(parser)
    options.add_image_option(parser)
    options.add_answer_options(parser)
    add("--json", action="store_true", help="print Codex's JSON events, in place of the answer")
    add("--color", choices=("always", "never", "auto"), help="`never` turns colour off")
    add("--skip-git-repo-check", action="store_true", help="also run outside a git repository")
    add("--ephemeral", action="store_true", help="delete the session at the end")
    options.add_private_option(parser)
    add("--last", action="store_true", help="resume, fork: this folder's newest session")
    add("--all", action="store_true", help="with --last: the newest of any folder")
    review.add_targets(parser)


def run(args: argparse.Namespace) -> int:
    action = args.task.pop(0) if args.task and args.task[0] in _ACTIONS else None
    cwd, answer = options.folder(args.cwd), options.answer_options(args)
    _check(args, action, cwd)
    if args.color == "never":
        os.environ["NO_COLOR"] = "1"
    name = args.task.pop(0) if action in ("resume", "fork") and not args.last else None
    wanted = review.target(args) if action == "review" else None
    task = "" if wanted else gather(args.task, args.image, attended=False)
    with ExitStack() as stack:
        client = stack.enter_context(session_client(private=args.no_daemon))
        if action in ("resume", "fork"):
            session_id = _reopen(client, args, name, fork=action == "fork")
        else:
            trusted = _is_trusted(client, cwd)
            cwd = stack.enter_context(
                working_folder(lambda: nullcontext(client), cwd, worktree=args.worktree)
            )
            session_id = _create(client, args, cwd, as_configured=trusted or bool(wanted))
        if args.ephemeral:
            stack.callback(client.call, "session.delete", {"session_id": session_id})
        turns = TurnClient(
            client, session_id, None, as_json=args.json, verbose=args.verbose, answer=answer
        )
        turns.translate = CodexEvents(session_id).translate
        return turns.review(wanted) if wanted else turns.run(task)


def _check(args: argparse.Namespace, action: str | None, cwd: str) -> None:
    continues = action in ("resume", "fork")
    if continues and not (args.last or args.task):
        raise UsageError(f"Name a session, as in `hostd exec {action} ID TASK`, or pass --last.")
    if (args.last and not continues) or (args.worktree and continues):
        raise UsageError("--last is for `resume` and `fork`, and --worktree for a new session.")
    if action != "review" and (args.uncommitted or args.base or args.commit):
        raise UsageError("--uncommitted, --base and --commit are for `hostd exec review`.")
    if action == "review" and (args.output_schema or args.image):
        raise UsageError("A review takes no --output-schema and no --image.")
    if action == "resume" and args.ephemeral:
        raise UsageError("--ephemeral would delete that session. Use `hostd exec fork` with it.")
    if not (nearest_repository(Path(cwd)) or args.skip_git_repo_check or args.unrestricted):
        raise ClientError("This folder is in no git repository. Add --skip-git-repo-check.")


def _is_trusted(client: SyncClient, cwd: str) -> bool:
    """As in Codex, the folder's own entry counts, or else that of its repository."""
    projects = client.call("config.get", {"key": "projects"})["value"] or {}
    levels = {
        str(Path(path).expanduser().resolve()): project.get("trust_level")
        for path, project in projects.items()
        if path.startswith(("/", "~/"))
    }
    repository = str(nearest_repository(Path(cwd)) or cwd)
    return bool((levels.get(cwd) or levels.get(repository)) == "trusted")


def _create(client: SyncClient, args: argparse.Namespace, cwd: str, *, as_configured: bool) -> str:
    settings = {"cwd": cwd, "env": os.environ, "title": args.title, **options.settings(args)}
    session_id: str = client.call("session.create", settings)["session_id"]
    session = client.get_session(session_id)
    if "sandbox_mode" in session["defaults"] and not (as_configured or args.plan):
        client.call("session.update", {"session_id": session_id, "sandbox_mode": "read-only"})
        warn("The sandbox is read-only. To allow changes, add `-s workspace-write`.")
    # `untrusted` stays, since `never` would run what it asks about.
    if session.get("approval_policy") == "on-request" and not args.approval:
        try:
            client.call("session.update", {"session_id": session_id, "approval_policy": "never"})
        except RpcError as error:
            if error.kind != "forbidden":  # else its questions are denied, which is stricter
                raise
    return session_id


def _reopen(client: SyncClient, args: argparse.Namespace, name: str | None, *, fork: bool) -> str:
    session_id = find(client, name, args.cwd, anywhere=args.all)["session_id"]
    if fork:
        session_id = client.call("session.fork", {"session_id": session_id})["session_id"]
    options.apply_settings(client, session_id, args)
    return session_id
