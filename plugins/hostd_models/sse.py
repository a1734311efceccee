"""Splits a byte stream into server-sent events.

httpx2's reader requires the SSE content type, and drops lines that are not SSE fields. Some servers
put an error in those lines, or a whole answer that they did not stream.
"""

from codecs import BOM_UTF8

_OTHER_FIELDS = (b"event:", b":", b"id:", b"retry:")


class EventDecoder:
    """An incremental decoder of server-sent events that also keeps all other lines."""

    def __init__(self) -> None:
        self.other_lines = bytearray()
        """The lines that are not SSE fields."""
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        events = []
        for line in lines:
            line = line.removeprefix(BOM_UTF8)
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
            elif line and not line.startswith(_OTHER_FIELDS):
                self.other_lines += line + b"\n"
        return events

    def close(self) -> list[bytes]:
        """Return the last event, if the server left out the blank line after it."""
        if any(field.startswith(self._partial) for field in (b"data:", *_OTHER_FIELDS)):
            self._partial.clear()  # Cut off within a field's name.
        self._after_cr = False
        return self.feed(b"\n\n")
