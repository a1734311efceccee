"""One server's table in config.toml.

The keys are the same as Codex's. People also paste entries from other clients, so this module
converts their spellings to ours, both for config.toml and for imports.
"""

import difflib
import os
import re
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from runtime_bridge import HostError

_SYNONYMS = {
    "type": "transport",
    "transport_type": "transport",
    "headers": "http_headers",
    "server_url": "url",
    "http_url": "url",
    "environment": "env",
    "include_tools": "enabled_tools",
    "exclude_tools": "disabled_tools",
}
_TRANSPORTS = {"streamablehttp": "http", "local": "stdio", "remote": None, "": None}


def _number(value: object) -> object:
    if isinstance(value, bool):  # or `true` would read as one second
        raise ValueError("it must be a number")
    return value


def _absolute(path: str) -> str:
    if not path.startswith(("/", "~/")) or "\0" in path:
        raise ValueError("it must be a folder's absolute path")
    return path


Seconds = Annotated[float, Field(gt=0, le=86_400), BeforeValidator(_number)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, coerce_numbers_to_str=True)


class OAuth(_Table):
    """OAuth settings, for an authorization server without dynamic client registration."""

    model_config = ConfigDict(extra="forbid")

    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    client_metadata_url: str | None = None
    issuer: str | None = None
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    callback_port: Annotated[int, Field(ge=0, le=65_535)] = 0


class ServerEntry(_Table):
    """The validated settings of one server: a table under `[mcp_servers]`."""

    transport: Literal["stdio", "http", "sse"] | None = None
    command: str | None = None
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    env_vars: list[str] = []
    cwd: str | None = None
    url: str | None = Field(default=None, repr=False)
    http_headers: dict[str, str] = Field(default={}, repr=False)
    env_http_headers: dict[str, str] = {}
    bearer_token_env_var: str | None = None
    scopes: list[str] | None = None
    oauth_resource: str | None = None
    oauth: OAuth | None = None
    enabled: bool = True
    required: bool = False
    per_workspace: bool = False
    project: Annotated[str, AfterValidator(_absolute)] | None = None
    startup_timeout_sec: Seconds = 30
    tool_timeout_sec: Seconds = 120
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    allowed_hosts: list[str] | None = None
    writable_roots: list[str] = []
    sandbox: bool = True
    """If false, it keeps the user's rights even when an agent can edit its code."""

    def table(self) -> dict[str, Any]:
        """Return the entry as it is written to config.toml."""
        return self.model_dump(exclude_defaults=True)

    def permits(self, tool: str) -> bool:
        def listed(patterns: list[str]) -> bool:
            return tool in patterns or any(fnmatchcase(tool, pattern) for pattern in patterns)

        allowed = self.enabled_tools is None or listed(self.enabled_tools)
        return allowed and not listed(self.disabled_tools)


def read_entry(table: object) -> tuple[ServerEntry, list[str]]:
    """Parse a table. Return the entry, and a warning for each unknown key."""
    if not isinstance(table, Mapping):
        raise _invalid("it must be a table with a `command` or a `url`")
    fields = _respelled(table)
    warnings = [_unknown(key) for key in fields if key not in ServerEntry.model_fields]
    try:
        entry = ServerEntry.model_validate(fields)
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise _invalid("; ".join(causes)) from None
    if contradiction := _contradiction(entry):
        raise _invalid(" ".join([contradiction, *warnings]).removesuffix("."))
    if "${workspaceFolder" in str(entry.table()):
        entry = entry.model_copy(update={"per_workspace": True})
    return entry, warnings


def check_name(name: str) -> None:
    """Raise `HostError` unless this is a valid server name."""
    if not (0 < len(name) <= 64 and name.isprintable()) or "." in name:
        raise HostError(
            "A server name must have 1 to 64 characters and no dot, since its tools are named"
            " `server.tool`. Rename it.",
            kind="invalid_config",
        )


def plain_name(written: str) -> str:
    """Convert another client's server name to one that hostd accepts."""
    return re.sub(r"[^\w-]+", "-", written).strip("-")[:64] or "server"


def snake_case(key: str) -> str:
    """Convert a key in camelCase, or with dashes or spaces, to snake_case."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def _respelled(table: Mapping[str, Any]) -> dict[str, Any]:
    fields = _renamed(table)
    if isinstance(kind := fields.get("transport"), str):
        kind = re.sub(r"[^a-z]", "", kind.lower())
        fields["transport"] = _TRANSPORTS.get(kind, kind)
    if "disabled" in fields:
        if not isinstance(disabled := fields.pop("disabled"), bool):
            raise _invalid("disabled: it must be true or false")
        fields["enabled"] = fields.get("enabled", True) if not disabled else False
    if isinstance(fields.get("startup_timeout_ms"), int | float):
        fields.setdefault("startup_timeout_sec", fields.pop("startup_timeout_ms") / 1000)
    if isinstance(env := fields.get("env"), Mapping):
        fields["env"] = {name: _text(value) for name, value in env.items() if value is not None}
    if isinstance(oauth := fields.get("oauth"), Mapping):
        fields["oauth"] = _with_callback_port(_renamed(oauth))
    if isinstance(names := fields.get("env_vars"), list):
        tables = (each if isinstance(each, Mapping) else {"name": each} for each in names)
        # A variable of a remote machine must not be filled with this machine's value.
        fields["env_vars"] = [t.get("name") for t in tables if t.get("source", "local") == "local"]
    for key in ("url", "cwd", "bearer_token_env_var"):
        if isinstance(fields.get(key), str):
            fields[key] = fields[key].strip() or None
    if isinstance(args := fields.get("args", []), list) and (
        words := _words(fields.get("command"))
    ):
        fields["command"], fields["args"] = words[0], [*words[1:], *map(_text, args)]
    return fields


def _with_callback_port(oauth: dict[str, Any]) -> dict[str, Any]:
    """hostd's callback is always on loopback, so only the port of a `callback_url` counts."""
    if port := re.match(r"\w+://[^/]*:(\d+)(?:/|$)", str(oauth.pop("callback_url", ""))):
        oauth.setdefault("callback_port", int(port[1]))
    return oauth


def _renamed(table: Mapping[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for written, value in table.items():
        key = _SYNONYMS.get(snake_case(written), snake_case(written))
        if value is None:
            continue
        if key in fields and fields[key] != value:
            raise _invalid(f"{key} is given twice, once as {written}; keep one")
        fields[key] = value
    return fields


def _words(command: object) -> list[Any]:
    """Split a command line into words, unless it is the path of a program with spaces in it."""
    if not isinstance(command, str):
        return command if isinstance(command, list) else []
    command = command.strip()
    if " " not in command and not command.startswith(("'", '"')):
        return [command]
    path = os.path.expanduser(command)  # noqa: PTH111  (pathlib raises on a bad name)
    if re.match(r"[A-Za-z]:\\", command) or (path.startswith("/") and os.path.isfile(path)):  # noqa: PTH113
        return [command]
    try:
        return shlex.split(command)
    except ValueError as error:
        raise _invalid(f"command: {error}") from None


def _text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _contradiction(entry: ServerEntry) -> str | None:
    if bool(entry.command) == bool(entry.url):
        return "it needs either a `command` or a `url`."
    if entry.transport and (entry.transport == "stdio") != bool(entry.command):
        needed = "command" if entry.transport == "stdio" else "url"
        return f"the transport {entry.transport} needs a `{needed}`."
    if entry.url and not entry.url.lower().startswith(("http://", "https://", "${")):
        return "the `url` must start with http:// or https://."
    if entry.allowed_hosts is not None and not entry.sandbox:
        return "`allowed_hosts` needs the sandbox, so remove it or `sandbox = false`."
    if entry.url and entry.allowed_hosts is not None:
        return "`allowed_hosts` applies only to a `command`. Limit a `url` in policy.toml."
    return None


def _unknown(key: str) -> str:
    near = difflib.get_close_matches(key[:100], ServerEntry.model_fields, n=1, cutoff=0.75)
    hint = f" Did you mean {near[0]}?" if near else ""
    return f"The key {key[:100]} is unknown, and is ignored.{hint}"


def _invalid(cause: str) -> HostError:
    return HostError(f"The server's entry is invalid: {cause}.", kind="invalid_config")
