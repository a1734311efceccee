"""Reads another client's configuration. Pure."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from runtime_bridge import HostError, InvalidArguments

from . import relaxed_json
from .entry import ServerEntry, plain_name, read_entry, snake_case
from .secrets import variable_name

MAX_TEXT = 16 << 20
MAX_SERVERS = 200

_SECTIONS = ("mcp_servers", "mcpservers", "servers", "context_servers", "mcp", "mcp.servers")


@dataclass(frozen=True, slots=True)
class ImportedServer:
    """A server found in imported text: its entry, or the error that makes it unusable."""

    name: str
    entry: ServerEntry | None = None
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def find_servers(text: str) -> list[ImportedServer]:
    """Parse the servers in another client's JSON or TOML."""
    tables: dict[str, object] = {}
    for written, table in _tables(_parse(text)):
        name = plain_name(written)
        if tables.setdefault(name, table) != table:
            raise InvalidArguments(f"Two servers would both be named {name}. Rename one.")
    if not tables:
        raise InvalidArguments(
            'No servers were found. They belong under "mcpServers", "servers" or "mcp_servers",'
            " each with its name."
        )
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
        for project in projects.values():
            if isinstance(project, Mapping):
                yield from _tables(project.get("mcpServers"), listed=True)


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
