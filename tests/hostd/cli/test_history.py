"""The commands that work on stored sessions."""

import pytest

from hostd.testing.scripted import Call


def test_a_session_is_searched_exported_forked_and_deleted(hostd, model):
    model.script("A walrus\x1b[2J.", "Later.")
    hostd("run", "--session", "zoo", "name an animal")
    hostd("run", "--session", "zoo", "and then?")
    [_, found] = hostd("sessions", "search", "WALRUS").stdout.splitlines()
    assert found.startswith("zoo ")
    assert "A walrus" in found
    fork = hostd("fork", "-n", "1").stdout.strip()
    exported = hostd("sessions", "export", fork).stdout
    assert "A walrus." in exported
    assert "Later." not in exported
    assert "--yes" in hostd("sessions", "delete", "zoo").stderr
    assert hostd("sessions", "delete", "--yes", "zoo", "").returncode == 2
    assert "whole ID" in hostd("sessions", "delete", "--yes", "zo").stderr
    assert (hostd.home / "sessions/zoo").exists()
    assert hostd("sessions", "delete", "--yes", "zoo", fork).returncode == 0
    assert hostd("sessions", "search", "walrus").stdout == ""


@pytest.mark.slow
def test_rewind_shows_asks_and_is_undone(hostd, model):
    made = hostd.folder / "made"
    model.script(Call("shell", {"command": "echo new > made"}), "Done.")
    hostd("run", "make it")
    assert "make it" in hostd("rewind", "--list").stdout
    assert hostd("rewind", "-n", "2").returncode == 2
    assert (hostd("rewind", "", "--yes").returncode, made.exists()) == (2, True)
    unattended = hostd("rewind")
    assert (unattended.returncode, made.exists()) == (1, True)
    assert "-new\n  deleted  made\nThis undoes 1 turn and changes 1 file." in unattended.stdout
    terminal = hostd.at_terminal("hostd rewind")
    terminal.shows("Rewind? [y/N]")
    terminal.enter("y")
    assert (terminal.finish(), made.exists()) == (0, False)
    assert (hostd("rewind", "--undo").returncode, made.exists()) == (1, False)
    made.write_text("mine\n")
    assert "Conflicts:\n  made: " in hostd("rewind", "--undo").stdout
    assert hostd("rewind", "--undo", "--yes", "--overwrite", "other").returncode == 2
    undone = hostd("rewind", "--undo", "--yes", "--overwrite", "made")
    assert (undone.returncode, made.read_text()) == (0, "new\n")
