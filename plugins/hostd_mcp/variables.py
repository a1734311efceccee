"""`${NAME}` in an entry. It is expanded at each start, so no value is ever written down."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runtime_bridge import HostError

from .entry import ServerEntry

REFERENCE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-((?:(?!\$\{)[^}])*+))?\}", re.ASCII)
MASK = "<hidden>"

_EXPANDED = ("command", "args", "env", "cwd", "url", "http_headers", "oauth", "writable_roots")
_SECRET_NAME = re.compile(
    r"token|secret|passw|credential|cookie|apikey|authorization|(^|[^a-z])(key|auth|pat|pass)$",
    re.IGNORECASE,
)
_SHORTEST_MASKED = 8  # a shorter value would also hide ordinary words


def is_secret_name(name: str) -> bool:
    """Whether the name of a variable, header or option suggests a secret."""
    return bool(_SECRET_NAME.search(name)) and not name.lower().endswith(("file", "path", "dir"))


@dataclass(slots=True)
class Variables:
    """Expands one entry, and remembers what it looked up."""

    lookup: Callable[[str], str | None]
    workspace: Path | None = None
    _used: dict[str, str | None] = field(default_factory=dict, repr=False)
    _secrets: set[str] = field(default_factory=set, repr=False)
    _unset: set[str] = field(default_factory=set)

    def within(self, workspace: Path | None) -> "Variables":
        """Return a view that shares this object's records, with `${workspaceFolder}` defined."""
        return Variables(self.lookup, workspace, self._used, self._secrets)

    def is_stale(self, name: str) -> bool:
        """Whether the variable was used, and its value has changed since."""
        return name in self._used and self._used[name] != self.lookup(name)

    def hide(self, secret: str) -> None:
        self._secrets.add(secret)

    def expand(self, entry: ServerEntry) -> ServerEntry:
        """Return the entry with its variables expanded into `env` and `http_headers`."""
        self._unset.clear()
        table = entry.table()
        table |= {key: self._expanded(table[key]) for key in _EXPANDED if key in table}
        passed_on = self._present((name, name) for name in entry.env_vars)
        table["env"] = passed_on | table.get("env", {})
        headers = table.get("http_headers", {}) | self._present(entry.env_http_headers.items())
        if entry.bearer_token_env_var:
            self._secrets.add(token := self._value(entry.bearer_token_env_var, None))
            headers["Authorization"] = f"Bearer {token}"
        if self._unset:
            names = ", ".join(sorted(self._unset))
            or_export = "" if entry.project else ", or export it and run `hostd restart`"
            advice = f"Store it with `hostd mcp secret {min(self._unset)}`{or_export}."
            raise HostError(f"Not set: {names}. {advice}", kind="variable_unset")
        for name, value in (table["env"] | headers).items():
            if is_secret_name(name):
                self._secrets.add(value)
        return ServerEntry.model_validate(table | {"http_headers": headers})

    def mask(self, text: str) -> str:
        """Return `text` with the secrets that this server was given hidden."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_MASKED:
                text = text.replace(secret, MASK)
        return text

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._expanded(item) for item in value]
        if isinstance(value, str):
            return REFERENCE.sub(lambda found: self._value(found[1], found[2]), value)
        return value

    def _present(self, variables: Iterable[tuple[str, str]]) -> dict[str, str]:
        return {key: value for key, name in variables if (value := self._value(name, ""))}

    def _value(self, name: str, default: str | None) -> str:
        self._used[name] = self.lookup(name)
        value = self._built_in(name) or self._used[name]
        if value and is_secret_name(name):
            self._secrets.add(value)
        if not value and default is None:
            self._unset.add(name)
        return value or default or ""

    def _built_in(self, name: str) -> str | None:
        """The names that VS Code, Cursor and Claude Code define."""
        if self.workspace and name in ("workspaceFolder", "CLAUDE_PROJECT_DIR"):
            return str(self.workspace)
        if self.workspace and name == "workspaceFolderBasename":
            return self.workspace.name
        return {"userHome": str(Path.home()), "pathSeparator": "/"}.get(name)
