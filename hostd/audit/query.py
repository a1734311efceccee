"""The filter that selects audit records. Pure."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

_WORD = re.compile(r"[a-z0-9]+")


@dataclass(frozen=True, slots=True)
class Filter:
    """Selects records. Times are in UTC, written as in the records, so they compare as text."""

    patterns: Sequence[tuple[str, str]] = ()
    """Each names a field, and the glob that it must match. Of a list, one item must."""
    text: str = ""
    """What the record must contain, in any letter case: in its line, or as a person reads it."""
    since: str = ""
    until: str = "~"
    after: int = 0
    before: int | None = None

    def may_match(self, line: bytes) -> bool:
        """A quick test before a line is parsed. It uses only what JSON never escapes."""
        if not self.text:
            return True
        lowered = line.decode(errors="replace").lower()
        return all(word in lowered for word in _WORD.findall(self.text.lower()))

    def matches_text(self, line: bytes, record: Mapping[str, Any]) -> bool:
        text = self.text.lower()
        return not text or any(text in each.lower() for each in _readings(line, record))

    def matches(self, record: Mapping[str, Any]) -> bool:
        return (
            self.after < record["seq"]
            and (self.before is None or record["seq"] < self.before)
            and self.since <= record["time"] < self.until
            and all(_fits(record.get(name, ""), glob) for name, glob in self.patterns)
        )


def _fits(value: object, glob: str) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(fnmatchcase(str(item), glob) for item in items)


def _readings(line: bytes, record: Mapping[str, Any]) -> Iterator[str]:
    """The line, each text in the record, and each command or request as it is shown."""
    yield line.decode(errors="replace")
    if "path" in record:
        yield f"{record.get('method')} {record.get('host')}{record['path']}"
    pending: list[object] = [record]
    while pending:
        match value := pending.pop():
            case str():
                yield value
            case dict():
                pending += [*value, *value.values()]
            case list():
                pending += value
                words = [word for word in value if isinstance(word, str)]
                yield from (" ".join(words), shlex.join(words))
