"""Reads another client's configuration. Pure."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from runtime_bridge import HostError, InvalidArguments

from . import relaxed_json
from .entry import ServerEntry, plain_name, read_entry, snake_case
from .secrets import variable_name

MAX_TEXT = 16 << 20
MAX_SERVERS = 200

_NONE_FOUND = (
    'No servers were found. They belong under "mcpServers", "servers" or "mcp_servers",'
    " each with its name."
)
_SECTIONS = ("mcp_servers", "mcpservers", "servers", "context_servers", "mcp", "mcp.servers")


@dataclass(frozen=True, slots=True)
class ImportedServer:
    """A server found in imported text: its entry, or the error that makes it unusable."""

    name: str
    entry: ServerEntry | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def find_servers(text: str) -> list[ImportedServer]:
    """Parse the servers in another client's JSON or TOML. There must be at least one."""
    if found := _servers(_parse(text)):
        return found
    raise InvalidArguments(_NONE_FOUND)


def servers_in(text: str, *, strict: bool) -> list[ImportedServer]:
    """Parse a project's file. With `strict` it holds only servers, and else also other settings."""
    document = _parse(text)
    if not isinstance(document, Mapping):
        raise InvalidArguments(_NONE_FOUND)
    if not strict:
        # An entry without a command or a URL only changes one of the user's servers.
        tables = dict(_tables({"mcp_servers": document.get("mcp_servers")}))
        return _servers({"mcp_servers": {k: v for k, v in tables.items() if _is_server(v)}})
    found, sections = _servers(document), (snake_case(key) in _SECTIONS for key in document)
    if document and not (found or any(sections)):
        raise InvalidArguments(_NONE_FOUND)
    return found


def in_project(found: ImportedServer, project: str) -> ImportedServer:
    """Tie a server to the project whose file it is from. That file cannot lift the sandbox."""
    if not found.entry:
        return found
    own = None if found.entry.per_workspace else project
    return replace(found, entry=found.entry.model_copy(update={"project": own, "sandbox": True}))


def _servers(document: object) -> list[ImportedServer]:
    tables: dict[str, object] = {}
    for written, table in _tables(document):
        name = plain_name(written)
        if tables.setdefault(name, table) != table:
            raise InvalidArguments(f"Two servers would both be named {name}. Rename one.")
    if len(tables) > MAX_SERVERS:
        raise InvalidArguments(f"The text has {len(tables)} servers; the limit is {MAX_SERVERS}.")
    return [_found(name, table) for name, table in tables.items()]


def _found(name: str, table: object) -> ImportedServer:
    try:
        entry, warnings = read_entry(_without_inputs(table))
    except HostError as error:
        return ImportedServer(name, error=str(error))
    if (entry.command or "").endswith("hostd") and entry.args[:2] == ["mcp", "serve"]:
        return ImportedServer(name, error="It is hostd itself.")
    return ImportedServer(name, entry, warnings)


def _parse(text: str) -> Any:
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    text = re.sub(r"(?m)^[ \t]*```.*$", "", text)  # the fence of a README's code block
    start = re.sub(r"\A(?:\s+|//.*|/\*(?s:.*?)\*/)*+", "", text)
    if not start.startswith(("{", '"', "'")) and not re.match(r"\[\s*[{\]]", start):
        try:
            return tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InvalidArguments(f"The text is neither JSON nor TOML: {error}.") from None
    if start.startswith(('"', "'")):  # members that were copied without their braces
        text = f"{{{text}\n}}"
    try:
        return relaxed_json.loads(text)
    except json.JSONDecodeError as error:
        cause = f" at line {error.lineno}: {error.msg.removesuffix(' at')}"
    except ValueError as error:
        cause = f": {error}"
    quotes = " It has curly quotes; use straight ones." if re.search("[“”]", text) else ""
    raise InvalidArguments(f"The JSON is invalid{cause}.{quotes}")


def _tables(document: object, *, listed: bool = False) -> Iterator[tuple[str, object]]:
    """Yield each server's name and table. Claude Code also keeps servers under `projects`."""
    if not isinstance(document, Mapping):
        return
    sections = [value for key, value in document.items() if snake_case(key) in _SECTIONS]
    if listed and (not sections or any(map(_is_server, document.values()))):
        yield from document.items()
        return
    if not sections:
        yield from ((name, table) for name, table in document.items() if _is_server(table))
    for section in sections:
        yield from _tables(section, listed=True)
    if isinstance(projects := document.get("projects"), Mapping):
        for path, project in projects.items():
            own = project.get("mcpServers") if isinstance(project, Mapping) else None
            for name, table in _tables(own, listed=True):
                yield name, {**table, "project": path} if isinstance(table, Mapping) else table


def _is_server(table: object) -> bool:
    keys = set(map(snake_case, table)) if isinstance(table, Mapping) else set()
    return not keys.isdisjoint({"command", "url", "server_url", "http_url"})


def _without_inputs(value: Any) -> Any:
    """Replace VS Code's prompts, such as `${input:api-key}`, with variables (`${API_KEY}`)."""
    if isinstance(value, Mapping):
        return {key: _without_inputs(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_inputs(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"\$\{input:([^{}]+)\}", lambda hit: f"${{{variable_name(hit[1])}}}", value)
    return value
