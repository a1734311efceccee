"""What a server offers, and a copy of that on disk.

The copy lets the first turn after a start or a reload see the tools of a server that is still on
its way up. A call to one of them waits for the server.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from runtime_bridge import HostError, write_atomically

from .entry import Entry

FORMAT = 1

Kind = Literal["tool", "list_resources", "read_resource", "list_prompts", "get_prompt"]


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool of the server's, or one that reaches its resources or prompts."""

    name: str
    description: str
    input_schema: dict[str, Any]
    read_only: bool = False
    """What the server claims. It permits nothing."""
    portable: bool = True
    """Every provider would take its schema."""
    kind: Kind = "tool"


@dataclass(frozen=True, slots=True)
class Catalog:
    offers: list[Offer] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each tool that cannot be used was left out."""
    instructions: str = ""

    @classmethod
    def recall(cls, file: Path, entry: Entry) -> Self | None:
        """What the server offered when it last ran with this entry."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(file.read_bytes())
            if stored["entry"] == _digest(entry):
                offers = [Offer(**offer) for offer in stored["offers"]]
                return cls(offers, stored["skipped"], stored["instructions"])
        return None

    def remember(self, file: Path, entry: Entry) -> None:
        with suppress(HostError):  # a missing copy costs only the head start
            write_atomically(file, json.dumps({"entry": _digest(entry), **asdict(self)}))


def _digest(entry: Entry) -> str:
    return hashlib.sha256(f"{FORMAT} {entry.model_dump_json()}".encode()).hexdigest()


def _reader(kind: Kind, description: str, required: str | None = None, **properties: Any) -> Offer:
    schema = {"type": "object", "properties": properties}
    needed = {"required": [required]} if required else {}
    return Offer(kind, description, schema | needed, read_only=True, kind=kind)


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
