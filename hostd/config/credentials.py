"""Secrets by name: from an environment, or else from auth.json. No method ever returns one."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from runtime_bridge import Caller, read_text, write_atomically
from runtime_bridge.kernel import Scope, Stamp, ensure_format, invalid, stamp
from runtime_bridge.protocol import CredentialPresence, CredentialsChanged, CredentialStatuses

FORMAT = 1

_NOT_SECRETS = frozenset({"format", "auth_mode", "last_refresh"})  # the last two are Codex's

Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_.:/@-]{0,199}$")]


class CredentialStore:
    """Reads and writes auth.json, a JSON object of names and secrets. Other members are kept."""

    def __init__(
        self, scope: Scope, path: Path, provider_keys: Callable[[], Collection[str]]
    ) -> None:
        self._kernel = scope.kernel
        self._path = path
        self._provider_keys = provider_keys
        self._cached: tuple[Stamp, dict[str, Any]] = None, {}

    def get(self, name: str, env: Mapping[str, str] | None = None) -> str | None:
        from_env = (os.environ if env is None else env).get(name, "").strip()
        return from_env or self.stored().get(name)

    def set(self, name: str, value: str | None, by: str | None = None) -> None:
        document = self._read() | {"format": FORMAT, name: value}
        if value is None:
            del document[name]
        write_atomically(self._path, json.dumps(document, indent=2) + "\n", mode=0o600)
        self.announce(name, by)

    def announce(self, name: str, by: str | None) -> None:
        """Tell listeners that a secret has changed."""
        self._kernel.emit(CredentialsChanged(type="credentials.changed", name=name, by=by))

    def stored(self) -> dict[str, str]:
        return {
            name: value.strip()
            for name, value in self._read().items()
            if isinstance(value, str) and value.strip() and name not in _NOT_SECRETS
        }

    def without_keys(self, env: Mapping[str, str]) -> dict[str, str]:
        """An environment for commands: no variable that is, or repeats, a provider's key."""
        names = self._provider_keys()
        keys = {env[name] for name in names if len(env.get(name, "")) >= 16}
        return {name: value for name, value in env.items() if not (name in names or value in keys)}

    def status(self, env: dict[str, str] | None = None) -> CredentialStatuses:
        """For each provider's key and each stored secret: whether it is present, and from where."""
        environment = os.environ if env is None else env
        sources = dict.fromkeys(self.stored(), "auth.json")
        names = sorted({*self._provider_keys(), *sources})
        sources |= {name: "environment" for name in names if environment.get(name, "").strip()}
        return {
            "credentials": [
                {"name": name, "present": name in sources, "source": sources.get(name)}
                for name in names
            ]
        }

    def store(
        self, caller: Caller, name: Name, value: Annotated[str, Field(max_length=65_536)] | None
    ) -> CredentialPresence:
        """Store a secret in auth.json under a variable's name. A null value removes it."""
        if name in _NOT_SECRETS:
            raise invalid(self._path, f"{name} is not a name for a secret; choose another")
        self.set(name, (value or "").strip() or None, caller.name)
        return {"name": name, "present": name in self.stored()}

    def _read(self) -> dict[str, Any]:
        if (now := stamp(self._path)) != self._cached[0]:
            try:
                document = json.loads(read_text(self._path).strip() or "{}")
            except json.JSONDecodeError as error:
                raise invalid(self._path, f"line {error.lineno}: {error.msg}") from None
            if not isinstance(document, dict):
                raise invalid(self._path, 'it must be an object: {"OPENAI_API_KEY": "..."}')
            ensure_format(self._path, document.get("format"), FORMAT)
            self._cached = now, document
        return self._cached[1]
