"""Reads a command line with bash's grammar, to find every command in it. Pure.

The reading errs one way. Whatever might run is listed, for the rules that forbid. Whatever is not
fully understood makes the line `opaque`, and then no rule allows it.

The work here is linear in the line's length. The grammar's own is not for some broken lines, so
reading also has a limit on its CPU time.
"""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Words: TypeAlias = tuple[str | None, ...]
"""None stands for a word that is known only when the line runs."""

MAX_LINE = 256 << 10
"""Characters. Longer lines are searched for commands without the grammar."""
MAX_COMMAND = 1 << 20
"""Characters. Longer commands are not read at all."""

_MAX_SECONDS = 5.0
_QUICK_SECONDS = 0.005
_ALWAYS_QUICK, _NEVER_QUICK = 400, 64 << 10  # characters
_CHUNK = 4096
_MAX_NESTING = 8
_MAX_WRAPPED_WORDS = 200
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})
_SYSTEM_SHELL = re.compile(r"(/usr)?/bin/(ba|z|da)?sh|(ba|z|da)?sh")
_WRAPPER = re.compile(
    "env|sudo|doas|su|runuser|command|builtin|exec|eval|trap|coproc|time|timeout|nice|ionice|nohup"
    "|setsid|stdbuf|chrt|taskset|flock|watch|xargs|parallel|find|strace|busybox|npx|uvx"
)
_RUNNER = re.compile(r"(uv|poetry|pipenv|pdm|hatch|conda) run|(npm|pnpm|yarn|bundle) exec")
_UNDERSTOOD = re.compile(
    "program|list|pipeline|subshell|compound_statement|negated_command|redirected_statement"
    "|comment|command_name|word|number|string|string_content|raw_string|concatenation"
    "|simple_expansion|(special_)?variable_name|(command|process)_substitution|file_descriptor"
    "|heredoc_(start|body|content|end)|herestring_redirect"
)
_SUBSTITUTION = re.compile(rb"[$`]|[<>]\(")
_GAP = re.compile(rb"([ \t]|\\\n)*")
# The grammar parts words at these, and bash does not.
_MISREAD = re.compile(r"\S\\\n\S|[\r\v\f\0]|(^|\s)\\[ \t]")


@dataclass(frozen=True, slots=True)
class Simple:
    """One program with its arguments."""

    words: Words
    variables: tuple[str, ...] = ()
    substitutes: bool = False


@dataclass(slots=True)
class Line:
    """The commands and redirects that were found in a command line."""

    commands: list[Simple] = field(default_factory=list)
    possible: list[Words] = field(default_factory=list)
    """Those, and all that they may run in turn, as `sudo` and `xargs` do."""
    redirects: list[str | None] = field(default_factory=list)
    opaque: bool = False
    unread: bool = False
    """It is too long or too complex for the grammar, so `possible` is only a guess."""


def read(command: Sequence[str] | str) -> Line:
    """A string is a line for the shell, and anything else an argv."""
    if length(command) <= MAX_LINE:
        with suppress(TimeoutError):
            return _read_within(_MAX_SECONDS, command)
    text = command if isinstance(command, str) else " ".join(command)
    guessed = _guessed(text) if len(text) <= MAX_COMMAND else ()
    return Line(possible=list(dict.fromkeys(guessed)), opaque=True, unread=True)


def is_quick(command: Sequence[str] | str) -> bool:
    """Whether `read` takes only a few milliseconds, so that it may run on the event loop."""
    if not _ALWAYS_QUICK < (size := length(command)) < _NEVER_QUICK:
        return size <= _ALWAYS_QUICK
    _bash()  # its import does not count
    try:
        return sum(map(len, _read_within(_QUICK_SECONDS, command).possible)) < 5_000
    except TimeoutError:
        return False


def length(command: Sequence[str] | str) -> int:
    """The number of characters in a command, with a space between the words of an argv."""
    return len(command if isinstance(command, str) else " ".join(command))


def _read_within(seconds: float, command: Sequence[str] | str) -> Line:
    reader = _Reader(Line(), depth=0, deadline=time.thread_time() + seconds)
    if isinstance(command, str):
        reader.script(command)
    else:
        reader.simple(Simple(tuple(command)))
    return reader.line


def spelled(command: Sequence[str] | str) -> str:
    """One text for a command, whether it came as a line, an argv, or a line for `bash -c`."""
    if isinstance(command, str):
        return command.strip()
    return (_plain_script(tuple(command)) or shlex.join(command)).strip()


def program_of(words: Words) -> str | None:
    return words[0].rpartition("/")[2] if words and words[0] else None


@dataclass(frozen=True, slots=True)
class _Reader:
    """Walks a command line's syntax tree, and fills in a `Line`."""

    line: Line
    depth: int
    deadline: float
    """In this thread's CPU time. Past it, the reader raises `TimeoutError`."""
    source: bytes = b""
    """The text that is being walked. `Node.text` would copy it again at each level of nesting."""

    def script(self, text: str) -> None:
        reader = replace(self, source=text.encode(errors="replace"))
        if self.depth > _MAX_NESTING or reader._walk() or _MISREAD.search(text):
            self._guess(text)

    def _walk(self) -> bool:
        """Visit every node, and return whether the grammar misread any."""
        root = self._parse()
        misread = root.has_error
        # `Node.parent` searches from the root each time, so what a node inherits comes with it.
        waiting: list[tuple[Node, str, Sequence[Node]]] = [(root, "", ())]
        while waiting:
            self._check_time()
            node, parent_type, trailing = waiting.pop()
            self._visit(node, parent_type, trailing)
            misread = misread or _is_misread(node, self.source)
            waiting += reversed(list(_children(node, trailing)))
        return misread

    def _parse(self) -> Node:
        from tree_sitter import Parser

        parser, source = Parser(_bash()), self.source
        if len(source) > _ALWAYS_QUICK:
            try:  # only this form can be halted, and only the other gives nodes their text quickly
                parser.parse(
                    lambda start, _: source[start : start + _CHUNK],
                    progress_callback=lambda *_: time.thread_time() > self.deadline,
                )
            except ValueError:
                raise TimeoutError from None
        return parser.parse(source).root_node

    def _check_time(self) -> None:
        if time.thread_time() > self.deadline:
            raise TimeoutError

    def simple(self, command: Simple) -> None:
        words = command.words
        script = _plain_script(words)
        if script is not None and not command.variables:
            self.line.possible.append(words)
            replace(self, depth=self.depth + 1).script(script)
        else:
            self.line.commands.append(command)
            self._may_run(words)

    def _visit(self, node: Node, parent_type: str, trailing: Sequence[Node]) -> None:
        match node.type:
            case "command":
                self._command(node, trailing)
            case "file_redirect":
                self._redirect(node)
            case "heredoc_redirect":
                body = _heredoc(node)
                if "`" in body and not _is_quoted(node):  # the grammar does not look for these
                    self._guess(body)
            case "variable_assignment":
                self.line.opaque |= parent_type != "command"
            case other:
                self.line.opaque |= not _UNDERSTOOD.fullmatch(other)

    def _command(self, node: Node, trailing: Sequence[Node]) -> None:
        redirects = list(_with_nested([*node.children_by_field_name("redirect"), *trailing]))
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for redirect in redirects:  # in `git > log push`, the grammar gives `push` to the redirect
            parts += redirect.children_by_field_name("destination")[1:]
            parts += redirect.children_by_field_name("argument")
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        words = tuple(map(_literal, parts))
        substitutes = any(_substitutes(n, self.source) for n in [*parts, *assignments, *redirects])
        names = tuple(_text(each.child_by_field_name("name")) for each in assignments)
        self.simple(Simple(words, names, substitutes))
        if program_of(words) in SHELLS:
            for redirect in redirects:
                self._may_interpret(_heredoc(redirect) or _herestring(redirect))

    def _redirect(self, node: Node) -> None:
        if target := node.child_by_field_name("destination"):
            name = _literal(target)
            duplicates = any(child.type in (">&", "<&") for child in node.children)
            if name != "/dev/null" and not (duplicates and name and name.isdecimal()):
                self.line.redirects.append(name)

    def _may_run(self, words: Words) -> None:
        """Each wrapper has options of its own, so any later word may be where a command starts."""
        program = program_of(words) or ""
        wraps = _WRAPPER.fullmatch(program) or _RUNNER.fullmatch(f"{program} {[*words, ''][1]}")
        self.line.possible.append(words)
        if wraps:
            starts = range(1, min(len(words), _MAX_WRAPPED_WORDS))
            self.line.possible += (words[start:] for start in starts)
        if wraps or program in SHELLS:
            for word in words[1:_MAX_WRAPPED_WORDS]:
                if word and re.search(r"[\s;&|`(]", word):
                    self._may_interpret(word)
                elif word and not wraps:
                    self.line.possible.append((word,))

    def _may_interpret(self, text: str) -> None:
        if text:
            _Reader(Line(possible=self.line.possible), self.depth + 1, self.deadline).script(text)

    def _guess(self, text: str) -> None:
        self.line.opaque = True
        self.line.possible += _guessed(text)


def _guessed(text: str) -> Iterator[Words]:
    """Without the grammar: drop the quoting, and let a command start at any word."""
    for piece in re.split(r"[;&|()`\n]", re.sub(r"\\\n|[\\'\"]", "", text)):
        words = tuple(piece.split())
        yield from (words[start : start + 32] for start in range(len(words)))


@cache
def _bash() -> Language:
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def _plain_script(words: Words) -> str | None:
    """The line of a `bash -c LINE` that does nothing but run it."""
    match words:
        case (str(shell), "-c" | "-lc", str(script)) if _SYSTEM_SHELL.fullmatch(shell):
            return script
        case _:
            return None


def _is_misread(node: Node, source: bytes) -> bool:
    """The grammar lets some words and commands run on past where bash ends them."""
    if node.type == "word":
        return bool(re.search(r"[\s;&|`()<>]", re.sub(r"\\.", "", _text(node))))
    if node.type != "command":
        return False
    return not all(
        _GAP.fullmatch(source, a.end_byte, b.start_byte) for a, b in pairwise(node.children)
    )


def _children(node: Node, trailing: Sequence[Node]) -> Iterator[tuple[Node, str, Sequence[Node]]]:
    """Each child, its parent's type, and the redirects that follow it.

    The grammar hangs the redirects of a list's last command on the whole list.
    """
    kind = node.type
    own = node.children_by_field_name("redirect") if kind == "redirected_statement" else ()
    for child in node.named_children:
        is_last = (
            kind in ("list", "pipeline", "negated_command") and child.end_byte == node.end_byte
        )
        yield child, kind, trailing if is_last else own


def _with_nested(redirects: Sequence[Node]) -> Iterator[Node]:
    for redirect in redirects:
        yield redirect
        yield from redirect.children_by_field_name("redirect")


def _literal(node: Node) -> str | None:
    match node.type:
        case "word" | "number" | "==" | "=~":
            text = _text(node)
            return None if _is_pattern(text) else re.sub(r"\\(.)", r"\1", text)
        case "raw_string":
            return _text(node)[1:-1]
        case "ansi_c_string" if "\\" not in _text(node):
            return _text(node)[2:-1]
        case "string" if all(part.type == "string_content" for part in node.named_children):
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", _text(node)[1:-1])
        case "command_name" | "concatenation":
            bare = "".join(_text(part) for part in node.children if part.type == "word")
            parts = [_literal(part) for part in node.children]
            unknown = None in parts or _is_pattern(bare)
            return None if unknown else "".join(filter(None, parts))
        case _:
            return None


def _is_pattern(word: str) -> bool:
    """Whether the shell expands it: as a glob, or as braces with a comma or a range."""
    braced = word.partition("{")[2].rpartition("}")[0]
    return bool(re.search(r"[*?[]", word)) or "," in braced or ".." in braced


def _substitutes(node: Node, source: bytes) -> bool:
    match node.type:
        case "heredoc_redirect":
            return not _is_quoted(node) and bool(re.search("[$`]", _heredoc(node)))
        case "variable_assignment" | "file_redirect" | "herestring_redirect":
            return any(_substitutes(child, source) for child in node.named_children)
        case _:
            found = _SUBSTITUTION.search(source, node.start_byte, node.end_byte)
            return bool(found) and _literal(node) is None


def _heredoc(redirect: Node) -> str:
    return "".join(_text(child) for child in redirect.children if child.type == "heredoc_body")


def _herestring(redirect: Node) -> str:
    parts = redirect.named_children if redirect.type == "herestring_redirect" else ()
    return "".join(_literal(part) or "" for part in parts)


def _is_quoted(heredoc: Node) -> bool:
    starts = (_text(child) for child in heredoc.children if child.type == "heredoc_start")
    return any(quote in start for start in starts for quote in "'\"\\")


def _text(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""
