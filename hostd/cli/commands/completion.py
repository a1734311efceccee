"""Print the script that completes commands, options and session IDs in a shell.

examples:
  eval "$(hostd completion bash)"       in ~/.bashrc
  eval "$(hostd completion zsh)"        in ~/.zshrc, after compinit
  hostd completion fish | source        in ~/.config/fish/config.fish
"""

import argparse
from collections.abc import Iterable
from contextlib import suppress

from hostd.cli.dispatch import command_names, parser_of
from hostd.client import ClientError, SyncClient
from hostd.client.terminal import one_line

# Each asks this command, so a plugin's commands are completed too. With no answer, files are.
_SCRIPTS = {
    "bash": """\
_hostd() {
  local word
  COMPREPLY=()
  while IFS= read -r word; do COMPREPLY+=("$word"); done \\
    < <(hostd completion bash --words "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null)
}
complete -o default -F _hostd hostd""",
    "zsh": """\
_hostd() {
  local -a found=(${(f)"$(hostd completion zsh --words "${(@)words[1,CURRENT]}" 2>/dev/null)"})
  if (( $#found )); then compadd -a found; else _files; fi
}
compdef _hostd hostd""",
    "fish": """\
function __hostd_complete
  set -l typed (commandline -ct)
  hostd completion fish --words (commandline -opc) "$typed" 2>/dev/null | string match -r '.+'
  or __fish_complete_path "$typed"
end
complete -c hostd -f -a '(__hostd_complete)'""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SCRIPTS)
    parser.add_argument("--words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.words is None:
        print(_SCRIPTS[args.shell])
        return 0
    *before, typed = args.words[1:] or [""]
    with suppress(ClientError):
        for word in _candidates(before, typed):
            if word.startswith(typed):
                print(one_line(word))
    return 0


def _candidates(before: list[str], typed: str) -> Iterable[str]:
    if before in ([], ["help"]) and not typed.startswith("-"):
        return command_names()
    name, *words = before if before and not before[0].startswith("-") else ["chat", *before]
    parser = parser_of(name)
    expected: argparse.Action | None = None
    positionals = _positionals(parser)
    for word in words:  # argparse has no public way to list what a parser takes
        if expected:
            expected = None
        elif option := parser._option_string_actions.get(word):
            expected = option if option.nargs != 0 else None
        elif positionals and isinstance(actions := positionals[0].choices, dict):
            parser = actions[word] if isinstance(actions.get(word), type(parser)) else parser
            positionals = _positionals(parser) if parser is actions.get(word) else positionals[1:]
        elif positionals and positionals[0].nargs not in ("*", "+"):
            positionals = positionals[1:]
    if not expected and typed.startswith("-"):
        shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
        return [flag for action in shown for flag in action.option_strings if flag[1] == "-"]
    return _values(action) if (action := expected or next(iter(positionals), None)) else ()


def _positionals(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if not action.option_strings]


def _values(action: argparse.Action) -> Iterable[str]:
    """Return the values of an argument. Completion asks the daemon, but never starts it."""
    if action.choices:
        return map(str, action.choices)
    lists = {
        "ID": ("session.list", "sessions", "session_id"),
        "METHOD": ("rpc.discover", "methods", "name"),
        "agent": ("agent.list", "agents", "name"),
        "runtime": ("runtime.list", "runtimes", "name"),
    }
    if not (found := lists.get(str(action.metavar)) or lists.get(action.dest)):
        return ()
    method, key, field = found
    with SyncClient(start=False, reconnect=False) as client:
        listed = client.call(method, {"limit": 200} if key == "sessions" else {}, timeout=2)
    return [each[field] for each in listed[key]]
