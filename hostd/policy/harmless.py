"""Recognizes command lines that only read, so that they may run side by side. Pure.

This grants no permission. A line that is not recognized merely waits for its turn, so each doubt
counts against it.
"""

import re
from collections.abc import Sequence

from . import shell

MAX_LINE = 8_000
"""Characters. Longer lines are not worth parsing for this."""

# No argument makes these write.
_READERS = re.compile(
    "basename|cat|cd|cmp|column|comm|cut|df|diff|dirname|du|echo|egrep|expand|false|fgrep|fold|grep"
    "|head|id|jq|join|ls|md5sum|nl|nproc|od|paste|pwd|readlink|realpath|rev|seq|sha(1|256|512)sum"
    "|sleep|stat|strings|tac|tail|tr|true|type|uname|wc|which|whoami"
)
# These only read, unless an argument starts like this. Long options may be abbreviated.
_WRITING_OPTIONS = {
    "date": r"[^+-]|-[^-]*s|--s",
    "fd": r"-[^-]*[xX]|--exec",
    "file": r"-[^-]*C|--c",
    "find": r"-(delete|exec|ok|fls|fprint)",
    "printf": r"-v",
    "rg": r"--(pre|hostname-bin)",
    "sort": r"-[^-]*o|--(o|co)",
    "tree": r"-[^-]*[oR]",
}
_GIT_READS = re.compile(
    "blame|cat-file|diff|grep|log|ls-files|ls-tree|merge-base|rev-list|rev-parse|shortlog|show"
    "|show-ref|status"
)
_GIT_WRITING_OPTIONS = re.compile(r"--(ou|op|ext-)|-[^-]*O")
_GIT_LISTINGS = re.compile(
    r"branch( (-a|-r|-vv?|--all|--list|--show-current))*|remote( -v)?|tag( -l)?|stash list"
)
_SED_PRINTS = re.compile(r"((\d+|\$|/[^/\\\[\n]*/)(,(\+?\d+|\$|/[^/\\\[\n]*/))?[pq](; ?|\Z))+")
_LOCALE = re.compile(r"LANG|LC_\w+|NO_COLOR")


def only_reads(command: Sequence[str] | str) -> bool:
    """Whether every command in a line or argv is known to write nothing.

    A line that only sleeps does not count: its purpose is to delay what follows.
    """
    if sum(map(len, command)) > MAX_LINE or not shell.is_quick(command):
        return False
    line = shell.read(command)
    if line.opaque or line.redirects or all(c.words[:1] == ("sleep",) for c in line.commands):
        return False
    return all(all(map(_LOCALE.fullmatch, c.variables)) and _reads(c.words) for c in line.commands)


def _reads(words: shell.Words) -> bool:
    program, *rest = words or (None,)
    if program and _READERS.fullmatch(program):
        return True
    if program is None or None in rest:  # a word that is not known yet may be any option
        return False
    arguments = [word or "" for word in rest]
    match program, arguments:
        case "git", _:
            return _git_reads(arguments)
        case "sed", ["-n", script, *files]:
            return bool(_SED_PRINTS.fullmatch(script)) and all(f[:1] != "-" for f in files)
        case "uniq", _:  # a second operand is its output
            return all(re.fullmatch(r"-[a-z]+", word) for word in arguments)
    writing = _WRITING_OPTIONS.get(program)
    return writing is not None and not any(re.match(writing, word) for word in arguments)


def _git_reads(arguments: list[str]) -> bool:
    while arguments[:1] in (["--no-pager"], ["-C"]):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    if arguments and _GIT_READS.fullmatch(arguments[0]):
        return not any(map(_GIT_WRITING_OPTIONS.match, arguments))
    return bool(_GIT_LISTINGS.fullmatch(" ".join(arguments)))
