"""The types of presets.toml: what hostd knows about some harnesses, and about model providers.

Paths and values may hold `${NAME}` and `${NAME:-default}`, as those of an entry do.
"""

import tomllib
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ProviderHosts(_Table):
    """Where a provider's keys may go."""

    hosts: list[str] = []
    keys: list[str] = []
    """The variables that hold one."""
    base_url: str = ""
    """The variable that names another endpoint, in place of `hosts`."""
    header: str = "x-api-key"
    """The header that may carry a key, besides `Authorization`."""


class LoginSource(_Table):
    """A document of the user's with a login or settings. The harness never sees the original.

    A value under the name of a variable that the harness reads is passed in that variable.
    """

    files: list[str] = []
    """JSON, YAML or `NAME=value` lines. Later ones are merged over earlier ones."""
    text: str = ""
    """A variable with JSON, which is merged last."""
    variables: dict[str, str] = {}
    """More values to pass: a dotted path, and the variable for it."""
    copy_to: str = ""
    """A file for a copy, with stand-ins for its secrets. Those are valid for one session only."""
    pass_in: str = ""
    """A variable for such a copy."""
    keep: list[str] | None = None
    """The top-level keys of the copy, if not all."""
    added: dict[str, object] = {}
    """Settings of hostd's for the copy."""
    provider_at: int | None = None
    """Which key of a path names the provider. By default all is about the preset's first."""
    withheld: str = ""
    """Matches the dotted paths of refresh tokens. Using one would end the user's own login."""
    exposed_to: list[str] = []
    """If given, no stand-in can work, so the copy has the real login for these hosts."""


class Mirror(_Table):
    """Links in the state folder to some entries of a folder of the user's."""

    folder: str
    into: str
    only: list[str]
    opens: bool = True
    """Whether the entries become readable. If not, the session's limits decide."""


class Reports(_Table):
    """How a harness reports a command, where ACP leaves that open."""

    command_in_title: bool = False
    exit_code: str = ""
    """Finds the exit code in the end of a completed command's raw output, or else of its text."""
    stopped: str = ""
    """Matches in the text of a completed command that was killed, and so has no exit code."""
    framing: str = ""
    """Matches the words that the harness puts around a command's output. They are dropped."""


class HarnessPreset(_Table):
    """How to run one well-known harness."""

    command: str = ""
    args: list[str] = []
    install: str = ""
    log_in: str = "Log in with its own command, or give it a key under its `env`."
    env: dict[str, str] = {}
    options: dict[str, bool | str] = {}
    """Config options of its session. One that it refuses is left as it is."""
    reports: Reports = Reports()
    added_to_results: dict[str, object] = {}
    """Fields that it needs in each MCP result of hostd's tools."""
    providers: list[str] = []
    """Those whose keys it gets from the client's environment. The first is its default."""
    reads: list[str] = []
    """Patterns for the variables that it takes from `sources`, besides those of its providers."""
    writes: list[str] = []
    """Variables that name a folder which it must be able to write."""
    sandbox_mode_in: str = ""
    """A variable for the mode of its own sandbox, which cannot start within hostd's."""
    seeds: dict[str, str] = {}
    """Files to put into its state folder, with their text."""
    sources: list[LoginSource] = []
    mirrors: list[Mirror] = []


class Catalogue(_Table):
    """All of presets.toml."""

    presets: dict[str, HarnessPreset]
    providers: dict[str, ProviderHosts]


@cache
def _tables() -> dict[str, dict[str, object]]:
    return tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))


def preset_names() -> set[str]:
    """Return the names of the presets, without the cost of validating them."""
    return set(_tables()["presets"])


@cache
def catalogue() -> Catalogue:
    """Return the presets and the providers."""
    return Catalogue.model_validate(_tables())
