"""What a server offers, and a cache of it on disk.

The cache lets the first turn after a start or a reload see the tools of a server that is still
starting. A call to one of them waits for the server.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from runtime_bridge import HostError, write_atomically

from .entry import ServerEntry

FORMAT = 2

Kind = Literal["tool", "list_resources", "read_resource", "list_prompts", "get_prompt"]


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool that a server provides, or one that hostd adds to read its resources or prompts."""

    name: str
    description: str
    input_schema: dict[str, Any]
    annotations: dict[str, Any] = field(default_factory=dict)
    """The server's own claims, such as `readOnlyHint`. They grant no permission."""
    portable: bool = True
    """True if every model provider accepts the schema."""
    kind: Kind = "tool"

    @property
    def read_only(self) -> bool:
        return self.annotations.get("readOnlyHint") is True


@dataclass(frozen=True, slots=True)
class Catalog:
    """The tools and instructions of one server."""

    offers: list[Offer] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each tool that cannot be used was left out."""
    instructions: str = ""

    @classmethod
    def load(cls, file: Path, entry: ServerEntry) -> Self | None:
        """Load the cached catalog, if the server last ran with this same entry."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(file.read_bytes())
            if stored["entry"] == _digest(entry):
                offers = [Offer(**offer) for offer in stored["offers"]]
                return cls(offers, stored["skipped"], stored["instructions"])
        return None

    def save(self, file: Path, entry: ServerEntry) -> None:
        with suppress(HostError):  # without the cache, tools only appear later
            write_atomically(file, json.dumps({"entry": _digest(entry), **asdict(self)}))


def _digest(entry: ServerEntry) -> str:
    return hashlib.sha256(f"{FORMAT} {entry.model_dump_json()}".encode()).hexdigest()


def _reader(kind: Kind, description: str, required: str | None = None, **properties: Any) -> Offer:
    schema = {"type": "object", "properties": properties}
    needed = {"required": [required]} if required else {}
    return Offer(kind, description, schema | needed, {"readOnlyHint": True}, kind=kind)


RESOURCE_OFFERS = (
    _reader(
        "list_resources",
        "List this server's resources and URI templates.",
        cursor={"type": "string", "description": "From the page before."},
    ),
    _reader("read_resource", "Read a resource of this server.", "uri", uri={"type": "string"}),
)
PROMPT_OFFERS = (
    _reader(
        "list_prompts",
        "List this server's prompts, with their arguments.",
        cursor={"type": "string", "description": "From the page before."},
    ),
    _reader(
        "get_prompt",
        "Get a prompt of this server, filled in.",
        "name",
        name={"type": "string"},
        arguments={"type": "object", "properties": {}, "additionalProperties": {"type": "string"}},
    ),
)
