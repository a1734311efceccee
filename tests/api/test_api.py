"""The public API is kept for good. After adding to it, run `make snapshots` and read the diff."""

from pathlib import Path

from verify.release import api


def pinned(name):
    return Path(__file__).with_name(name).read_text()


def test_python_names_keep_their_signatures():
    assert api.as_text(api.python_names(pinned("python.txt"))) == pinned("python.txt")


def test_commands_keep_their_options():
    assert api.as_text(api.command_line()) == pinned("cli.txt")


async def test_methods_keep_their_parameters_and_results():
    assert api.as_text(api.rpc_methods(await api.discover())) == pinned("rpc.txt")
