"""The hooks.json format: for each event, groups of a matcher and the handlers that it selects."""

import json
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    PositiveFloat,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from runtime_bridge import HostError

EVENTS = (
    *("SessionStart", "SessionEnd", "UserPromptSubmit", "Stop", "SubagentStart", "SubagentStop"),
    *("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "Notification"),
    *("PreCompact", "PostCompact", "Interrupt", "StopFailure"),
)
MAX_TIMEOUT = 600.0

_NAMES = re.compile(r"[\w|, -]+")


class Handler(BaseModel):
    """One entry of a group's `hooks`. Keys that only change how it is shown are ignored."""

    type: str = "command"
    command: str = ""
    args: list[str] | None = None
    """If given, `command` is a program, and no shell is used."""
    timeout: PositiveFloat | None = Field(
        None, validation_alias=AliasChoices("timeout", "timeoutSec")
    )
    background: bool = Field(False, alias="async")
    condition: str | None = Field(None, alias="if")
    """A tool and a pattern, as in `Bash(git *)`."""
    sandbox: bool | None = None
    """hostd's own key: whether a user's hook runs in the sandbox. None lets what it does decide."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type.lower() == "command" and not self.command.strip():
            raise ValueError("it needs a command")
        if "\0" in "".join([self.command, *(self.args or ())]):
            raise ValueError("a command cannot hold a null character")
        return self


class _Group(BaseModel):
    matcher: str | None = None
    hooks: list[Handler]


@dataclass(frozen=True, slots=True)
class CommandHook:
    """A command, and when it runs."""

    event: str
    matcher: str
    handler: Handler
    of_project: bool

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for hooks that do the same. Of those that an event selects, only the first runs."""
        handler = self.handler
        return self.event, handler.command, repr(handler.args), handler.background, handler.sandbox

    def matches(self, name: str) -> bool:
        """A matcher is `*`, a list of whole names, or a regular expression."""
        if self.matcher in ("", "*"):
            return True
        if _NAMES.fullmatch(self.matcher):
            return name.lower() in map(str.strip, re.split(r"[|,]", self.matcher.lower()))
        return re.search(self.matcher, name) is not None


@dataclass(frozen=True, slots=True)
class HookFile:
    """The hooks in one file, and a line for each part that hostd does not run."""

    hooks: tuple[CommandHook, ...] = ()
    skipped: tuple[str, ...] = ()
    text: str = ""
    """The file's `hooks` alone, as JSON. Empty if it has none."""


_TABLE = TypeAdapter(dict[str, list[_Group]])


@lru_cache(maxsize=64)
def parse(text: str, path: Path, *, of_project: bool) -> HookFile:
    """Read a file's text. Raises if it is wrong, since a guard must not be dropped in silence."""
    try:
        table = _hooks_in(_document(text, path))
        events = _TABLE.validate_python(table)
        hooks, skipped = [], []
        for found in _each_hook(events, of_project):
            if isinstance(found, str):
                skipped.append(f"{path}: {found}")
            else:
                hooks.append(found)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"hooks.{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except re.error as error:
        cause = f"the matcher {error.pattern!r} is not a regular expression: {error}"
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno} is not JSON: {error.msg}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    else:
        return HookFile(tuple(hooks), tuple(skipped), _as_text(table))
    raise HostError(f"{path} is wrong: {cause}. Correct it, or remove it.", kind="invalid_config")


def joined(files: Iterable[HookFile]) -> HookFile:
    """Several files as one, with each event's hooks in the order of the files."""
    hooks, skipped, table = list[CommandHook](), list[str](), dict[str, list[Any]]()
    for file in (each for each in files if each.text):
        hooks += file.hooks
        skipped += file.skipped
        for event, groups in json.loads(file.text)["hooks"].items():
            table.setdefault(event, []).extend(groups)
    return HookFile(tuple(hooks), tuple(skipped), _as_text(table))


def _as_text(table: dict[str, Any]) -> str:
    return json.dumps({"hooks": table}, indent=2, default=str) if table else ""


def _document(text: str, path: Path) -> object:
    if path.suffix != ".toml":
        return json.loads(text, object_pairs_hook=_unique) if text.strip() else {}
    if isinstance(table := tomllib.loads(text).get("hooks"), dict):
        table.pop("state", None)  # where Codex notes the hooks that it trusts
    return {"hooks": table}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"the key {key!r} appears twice in one object")
        table[key] = value
    return table


def _hooks_in(document: object) -> Any:
    if not isinstance(document, dict):
        raise ValueError('it must be an object with the key "hooks"')
    for key in document:
        if key != "hooks" and (key.strip().lower() == "hooks" or _event(key)):
            raise ValueError(f'{key!r} has no effect there: the events go under "hooks"')
    return {} if document.get("disableAllHooks") is True else document.get("hooks") or {}


def _event(name: str) -> str | None:
    plain = re.sub(r"[\W_]", "", name).lower()
    return next((event for event in EVENTS if event.lower() == plain), None)


def _each_hook(events: dict[str, list[_Group]], of_project: bool) -> Iterator[CommandHook | str]:
    for name, groups in events.items():
        if not (event := _event(name)):
            yield f"hostd has no event {name}, so its hooks do not run."
            continue
        for group in groups:
            for handler in group.hooks:
                hook = CommandHook(event, (group.matcher or "").strip(), handler, of_project)
                hook.matches("")  # raises for a bad pattern
                is_command = handler.type.lower() == "command"
                yield hook if is_command else f"a {handler.type} hook does not run, only commands."
