"""The `[harnesses.NAME]` entries of config.toml. An invalid one does not affect the others.

A preset is an entry that nobody has to write.
"""

import difflib
import re
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from runtime_bridge import HostError, RuntimeBridge

from .presets import HarnessPreset, catalogue

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_HOST = r"^((\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(:\d{1,5})?$"
RESERVED = ("native", "codex")


class HarnessEntry(BaseModel):
    """The validated settings of one harness."""

    model_config = ConfigDict(
        extra="allow", frozen=True, defer_build=True, coerce_numbers_to_str=True
    )

    command: Annotated[str, Field(pattern=r"\S")]
    args: list[str] = []
    env: dict[str, str] = Field({}, repr=False)
    hosts: list[Annotated[str, Field(pattern=_HOST)]] = []
    writable_roots: list[str] = []
    options: dict[str, bool | str] = {}
    remote: bool = False
    cwd: str | None = None
    startup_timeout_sec: PositiveFloat = 60
    silence_timeout_sec: PositiveFloat = 600
    enabled: bool = True
    _name: str = ""

    @property
    def preset(self) -> HarnessPreset:
        """The preset of the program that it runs, or else of its name. Empty if there is none."""
        presets = {} if self.remote else catalogue().presets
        programs = {Path(word).name for word in self._words}
        known = (preset for preset in presets.values() if preset.command in programs)
        return next(known, None) or presets.get(self._name) or HarnessPreset()

    @property
    def argv(self) -> list[str]:
        """The command line. A preset's program, if it is given alone, gets its usual arguments."""
        words, preset = self._words, self.preset
        alone = [Path(word).name for word in words] == [preset.command]
        return [*words, *preset.args] if alone and "args" not in self.model_fields_set else words

    @property
    def _words(self) -> list[str]:
        """`command` may hold the whole command line, unless it is a path with spaces in it."""
        if self.args or shutil.which(Path(self.command).expanduser()):
            return [self.command, *self.args]
        try:
            return shlex.split(self.command)
        except ValueError:
            return [self.command]

    def warnings(self) -> list[str]:
        found = []
        for key in self.model_extra or ():
            near = difflib.get_close_matches(key.lower(), list(HarnessEntry.model_fields), n=1)
            found.append(f"The key {key} is unknown." + "".join(f" Try {word}." for word in near))
        if self.cwd and not self.remote:
            found.append("The key cwd is ignored without remote = true.")
        return found


class _Tables(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


def tables(bridge: RuntimeBridge) -> dict[str, Any]:
    """Return the unvalidated tables under `[harnesses]`, by name."""
    return bridge.settings(_Tables, "harnesses").model_extra or {}


def read_entry(bridge: RuntimeBridge, name: str) -> HarnessEntry:
    """Return a harness's validated settings, or raise `HostError` with the cause."""
    if name in RESERVED:
        problem = "a built-in runtime has that name"
    elif not _NAME.fullmatch(name):
        problem = "a name has up to 64 letters, digits, dots, dashes and underscores"
    else:
        table = tables(bridge).get(name, {})
        if isinstance(table, dict) and (preset := catalogue().presets.get(name)):
            table = {"command": preset.command} | table
        try:
            entry = HarnessEntry.model_validate(table)
        except ValidationError as error:
            problem = first_problem(error)
        else:
            entry._name = name
            return entry
    raise HostError(
        f"[harnesses.{name}] in config.toml is invalid: {problem}.", kind="invalid_config"
    )


def first_problem(error: ValidationError) -> str:
    """Describe the first validation error without its value, which may be a secret."""
    problem = error.errors()[0]
    return ": ".join(filter(None, (".".join(map(str, problem["loc"])), problem["msg"])))
