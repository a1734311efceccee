"""The filter that selects audit records. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any


@dataclass(frozen=True, slots=True)
class Filter:
    """Selects records. Times are in UTC, written as in the records, so they compare as text."""

    patterns: Sequence[tuple[str, str]] = ()
    """Each names a field, and the glob that it must match."""
    text: str = ""
    """What the record's line must contain, in any letter case."""
    since: str = ""
    until: str = "~"
    after: int = 0
    before: int | None = None

    def matches_line(self, line: bytes) -> bool:
        return not self.text or self.text.lower() in line.decode(errors="replace").lower()

    def matches(self, record: Mapping[str, Any]) -> bool:
        return (
            self.after < record["seq"]
            and (self.before is None or record["seq"] < self.before)
            and self.since <= record["time"] < self.until
            and all(fnmatchcase(str(record.get(name, "")), glob) for name, glob in self.patterns)
        )
