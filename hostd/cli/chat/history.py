"""The slash commands that work on a session's history, or go to another session."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from hostd.cli.changes import change_lines
from hostd.cli.describe import abbreviated, age, rewinding
from hostd.cli.finding import only_match, resumable
from hostd.client import Client, ClientError
from hostd.client.terminal import one_line

from .leaving import may_switch
from .menu import Option, Question
from .view import View

if TYPE_CHECKING:
    from .chat import Chat

_SETTINGS = ("runtime", "model", "approval_policy", "sandbox_mode")
_OWN_SETTINGS = ("agent", "config", "instructions", "mode")


async def compact(chat: Chat, _: str) -> None:
    """`/compact`: replace the history with a summary."""
    with chat.view.working("Compacting…"):
        await chat.here.share_environment()
        if not (await chat.here.call("session.compact"))["compacted"]:
            chat.view.say("There is nothing to compact.")


async def rewind(chat: Chat, _: str) -> None:
    """`/rewind`: choose a turn, preview the changes, and restore what the user picks."""
    here, view = chat.here, chat.view
    if here.running:
        raise ClientError("A turn is running. Wait for it, or cancel it with Esc.")
    turns = {turn["turn_id"]: turn for turn in (await here.call("rewind.turns"))["turns"]}
    if not turns:
        raise ClientError("There is no turn to go back to.")
    options = [Option(key, turn["text"][:300], age(turn["time"])) for key, turn in turns.items()]
    if not (turn_id := await view.menu.ask(Question("Go back to before:", options[::-1]))):
        return
    preview = await here.call("rewind.preview", turn_id=turn_id)
    show_changes(view, preview)
    parts = [
        Option("conversation", "Only the conversation", key="c"),
        Option("files", "Only the files", key="f"),
    ]
    options = [
        Option("both", "Yes", key="y"),
        *(parts if preview["files"] or preview["conflicts"] or preview["notes"] else ()),
        Option("", "No", key="n"),
    ]
    question = Question(f"{rewinding(preview, conversation=True)} Rewind?", options)
    if not (what := await view.menu.ask(question)):
        view.say("Nothing was rewound.")
        return
    conversation, files = what != "files", what != "conversation"
    if (overwrite := await _choose_conflicts(view, preview) if files else []) is None:
        view.say("Nothing was rewound.")
        return
    shown = {"revision": preview["revision"], "overwrite": overwrite}
    done = await here.call(
        "rewind.apply", turn_id=turn_id, conversation=conversation, files=files, **shown
    )
    view.say(f"{_restored(done['files'])}/undo reverses the rewind.")
    if conversation:
        view.composer.offer(turns[turn_id]["text"])


async def undo(chat: Chat, _: str) -> None:
    """`/undo`: reverse the last rewind."""
    preview = await chat.here.call("rewind.preview_undo")
    if preview["conflicts"] or preview["not_covered"]:
        show_changes(chat.view, preview)
    if (overwrite := await _choose_conflicts(chat.view, preview)) is None:
        chat.view.say("Nothing was undone.")
        return
    done = await chat.here.call("rewind.undo", revision=preview["revision"], overwrite=overwrite)
    chat.view.say(f"{_restored(done['files'])}The rewind is undone.")


def show_changes(view: View, changes: Mapping[str, Any]) -> None:
    """Show a diff, its files, and what is left alone."""
    view.transcript.interject()
    for line, style in change_lines(changes):
        view.scrollback.line(line, style)


async def _choose_conflicts(view: View, preview: Mapping[str, Any]) -> list[str] | None:
    """Ask which conflicting files to change anyway. Returns None if the user cancels."""
    paths, chosen = [conflict["path"] for conflict in preview["conflicts"]], []
    for index, path in enumerate(paths):
        options = [
            Option("keep", "Keep it as it is", key="k"),
            Option("change", "Overwrite it", key="o"),
        ]
        if rest := len(paths) - index - 1:
            options.append(Option("keep all", f"Keep it and the other {rest}"))
            options.append(Option("change all", f"Overwrite it and the other {rest}"))
        match await view.menu.ask(Question(f"{one_line(path)} is a conflict.", options)):
            case "change":
                chosen.append(path)
            case "change all":
                return chosen + paths[index:]
            case "keep all":
                break
            case answer if not answer:
                return None
    return chosen


async def fork(chat: Chat, _: str) -> None:
    """`/fork`: continue in a copy of the session."""
    if not await may_switch(chat):
        return
    copy = await chat.here.call("session.fork")
    chat.view.say(f"Forked. The original stays as it is: hostd resume {chat.session_id}")
    chat.go_to(copy["session_id"], replay=False)


async def new(chat: Chat, _: str) -> None:
    """Start a session with this one's settings. Defaults stay unset, so an agent can set them."""
    if not await may_switch(chat):
        return
    client, old = chat.here.client, chat.here.session
    own = {key: old.get(key) for key in _OWN_SETTINGS}
    own["writable_roots"] = list(filter(os.path.isdir, old.get("writable_roots") or ()))
    created = await client.call("session.create", {"cwd": old["cwd"], "env": os.environ, **own})
    defaults = await client.get_session(created["session_id"])
    chosen = {key: old.get(key) for key in _SETTINGS if old.get(key) != defaults.get(key)}
    await client.call("session.update", {**created, **chosen})
    chat.go_to(created["session_id"], fresh=True)


async def resume(chat: Chat, name: str) -> None:
    """`/resume`: switch to the named session, or to one chosen from a list."""
    client = chat.here.client
    if name:
        chosen = only_match(name, (await client.list_sessions(limit=100_000))["sessions"])
    else:
        chosen = await choose_session(client, chat.view, chat.here.session["cwd"]) or ""
    if chosen and chosen != chat.session_id and await may_switch(chat):
        chat.go_to(chosen)


async def move(chat: Chat, name: str) -> None:
    """Change the session's working folder. A relative name starts from the present one."""
    if not name:
        raise ClientError("Name the folder: /cd DIR")
    folder = os.path.normpath(chat.here.folder / os.path.expanduser(name))  # noqa: PTH111
    moved = await chat.here.call("session.update", cwd=folder)
    chat.view.say(f"From the next turn on, this session works in {abbreviated(moved['cwd'])}.")


async def choose_session(client: Client, view: View, folder: str) -> str | None:
    """This folder's sessions come first."""
    here = (await client.list_sessions(cwd=folder, limit=200))["sessions"]
    others = [s for s in (await client.list_sessions(limit=200))["sessions"] if s not in here]
    options = [
        Option(
            session["session_id"],
            f"{'running' if session['running'] else age(session['updated'])} · {session['title']}",
            "" if session["cwd"] == folder else abbreviated(session["cwd"]),
        )
        for session in resumable([*here, *others])
    ]
    if not options:
        raise ClientError("There is no session to resume yet.")
    return await view.menu.ask(Question("Which session?", options))


async def export(chat: Chat, name: str) -> None:
    """`/export`: save the session as Markdown, without overwriting a file."""
    path = chat.here.folder / os.path.expanduser(name or f"session-{chat.session_id}.md")  # noqa: PTH111
    pages = [await chat.here.call("session.export", after=0)]
    while after := pages[-1]["next"]:
        pages.append(await chat.here.call("session.export", after=after))
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.writelines(page["markdown"] for page in pages)
    except OSError as error:
        raise ClientError(f"Cannot write {path}: {error.strerror}.") from error
    chat.view.say(f"Saved as {abbreviated(str(path))}.")


async def copy_answer(chat: Chat, _: str) -> None:
    """`/copy`: put the last turn's answer on the clipboard."""
    here = chat.here
    ended = [turn for turn in here.session["turns"] if turn != here.session["turn_id"]]
    if not (answer := ended and (await here.call("turn.wait", turn_id=ended[-1]))["text"]):
        raise ClientError("There is no answer to copy.")
    chat.view.copy(answer)
    chat.view.say("Sent to the terminal's clipboard. In tmux, that needs `set-clipboard on`.")


def _restored(files: list[dict[str, str]]) -> str:
    names = [file["path"] for file in files]
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"Restored {', '.join(names[:5])}{more}. " if names else ""
