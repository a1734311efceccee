"""Finds the session that a user means, and the part of it that is worth showing again."""

from collections.abc import Iterable

from hostd.cli.describe import plural
from hostd.cli.options import folder
from hostd.client import ClientError, RpcError, SyncClient, UsageError
from hostd.client.types import LoggedEvent, Session, SessionSummary


def find(
    client: SyncClient, name: str | None, cwd: str | None = None, *, anywhere: bool = False
) -> Session:
    """Find a session by its title, its ID or a part of that. No name means the folder's newest."""
    if name == "":  # an unset variable in a script must not mean the newest
        raise UsageError("The session's ID is empty.")
    if name is None:
        where = None if anywhere else folder(cwd)
        sessions = resumable(client.list_sessions(cwd=where, limit=200)["sessions"])
        if not sessions:
            raise ClientError(
                "This folder has no session yet. `hostd sessions` lists all, and"
                " `hostd resume ID -C .` moves one here."
            )
        return client.get_session(sessions[0]["session_id"])
    try:
        return client.get_session(name)
    except RpcError as error:
        if error.kind not in ("not_found", "invalid_params"):
            raise
    return client.get_session(only_match(name, client.list_sessions(limit=100_000)["sessions"]))


def only_match(name: str, sessions: Iterable[SessionSummary]) -> str:
    """Return the one session whose ID contains `name`, or whose title it is."""
    matching = [
        session["session_id"]
        for session in sessions
        if name in session["session_id"] or name.casefold() == (session["title"] or "").casefold()
    ]
    if name in matching:
        return name
    if not matching:
        raise UsageError(f"There is no session {name!r}. `hostd sessions` lists them.")
    if len(matching) > 1:
        raise UsageError(f"Several sessions match {name!r}: {', '.join(matching[:5])}.")
    return matching[0]


def resumable(sessions: Iterable[SessionSummary]) -> list[SessionSummary]:
    """Return the sessions that have a message and are not a sub-agent's."""
    return [session for session in sessions if session["title"] and not session["parent"]]


def turn_from_the_end(session: Session, count: int) -> str:
    """Return the ID of the `count`-th turn from the end."""
    if not 0 < count <= len(session["turns"]):
        raise UsageError(
            f"Cannot go back by {count}: it has {plural(len(session['turns']), 'turn')}."
        )
    return session["turns"][-count]


def recent(events: list[LoggedEvent], turns: int) -> list[LoggedEvent]:
    """Return the events of the last `turns` turns."""
    starts = [n for n, event in enumerate(events) if event["type"] == "turn.started"]
    return events[starts[-turns] :] if len(starts) >= turns else events
