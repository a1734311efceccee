"""Results of `config.*` and `credentials.*`."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class Configuration(TypedDict):
    """The settings in force, with secrets hidden."""

    config: dict[str, Any]
    path: str
    warnings: list[str]
    error: str | None
    """Why the file was refused, if it was. The last good settings stay in force."""
    value: NotRequired[Any]
    """The value of the `key` that was asked for."""


class ConfigSchema(TypedDict):
    """The JSON schema of config.toml."""

    schema: dict[str, Any]


class ConfigUpdate(TypedDict):
    """The keys that changed when config.toml was read."""

    changed: list[str]
    warnings: list[str]


class CredentialPresence(TypedDict):
    """Whether a secret is set. Its value is never returned."""

    name: str
    present: bool


class CredentialStatus(CredentialPresence):
    """Whether a secret is set, and where."""

    source: str | None
    """`environment` or `auth.json`."""


class CredentialStatuses(TypedDict):
    """Each provider's key and each stored secret."""

    credentials: list[CredentialStatus]
