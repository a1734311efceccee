"""Unified diffs, written straight from the edits: comparing the files would be quadratic."""

from collections.abc import Iterator, Sequence

from .edits import Edit

_CONTEXT = 3


def unified_diff(
    old_name: str | None, new_name: str | None, lines: Sequence[bytes], edits: Sequence[Edit]
) -> str:
    """Return the diff of one file. A name is None on the side where the file does not exist."""
    output = [f"--- {_label('a', old_name)}\n", f"+++ {_label('b', new_name)}\n"]
    shift = 0
    for group in _groups(edits):
        start = max(0, group[0].start - _CONTEXT)
        stop = min(len(lines), group[-1].stop + _CONTEXT)
        growth = sum(len(edit.lines) - (edit.stop - edit.start) for edit in group)
        old, new = _span(start, stop - start), _span(start + shift, stop - start + growth)
        output.append(f"@@ -{old} +{new} @@\n")
        for edit in group:
            output += _prefixed(" ", lines[start : edit.start])
            output += _prefixed("-", lines[edit.start : edit.stop])
            output += _prefixed("+", edit.lines)
            start = edit.stop
        output += _prefixed(" ", lines[start:stop])
        shift += growth
    return "".join(output)


def _groups(edits: Sequence[Edit]) -> list[list[Edit]]:
    """Edits whose context lines touch share a hunk."""
    groups: list[list[Edit]] = []
    for edit in edits:
        if groups and edit.start - groups[-1][-1].stop <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return groups


def _label(side: str, name: str | None) -> str:
    if name is None:
        return "/dev/null"
    return name if name.startswith("/") else f"{side}/{name}"


def _span(start: int, count: int) -> str:
    return f"{start + 1 if count else start},{count}"


def _prefixed(sign: str, lines: Sequence[bytes]) -> Iterator[str]:
    for line in lines:
        yield sign + line.decode(errors="replace")
        if line.endswith(b"\r"):
            yield "\n"
        elif not line.endswith(b"\n"):
            yield "\n\\ No newline at end of file\n"
