"""Small damage to bytes, and to the shape of JSON."""

import json
import random
from collections.abc import Iterator, Sequence
from typing import Any

_BYTES = [b"\0", b"\r", b"\n", b"\r\n", b"\xff", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b" ", b"\t"]
_BYTES += [b'"', b"\\", b"{", b"}", b"[", b"]", b",", b":", b"[" * 3_000, b"9" * 5_000]
_VALUES = ["null", "true", "0", "-1", "1.5", "1e999", "NaN", str(2**64), '""', '"x"', "[]", "{}"]
_VALUES += ['"\\ud800"', '"\\u0000"', "[null]", "[[]]", '["x"]', '{"x":1}', "[" * 300 + "]" * 300]
_HOLE = "a hole for a value"


def damage_bytes(rng: random.Random, data: bytes, words: Sequence[bytes] = ()) -> bytes:
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(data))
        stop = start + rng.choice([0, 0, 1, 1, 5, 40])
        fill = [b"", rng.randbytes(1), data[start:stop] * 2, rng.choice([*_BYTES, *words])]
        data = data[:start] + rng.choices(fill, [2, 1, 1, 4])[0] + data[stop:]
    return data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data


def damage_json(rng: random.Random, text: bytes) -> bytes:
    """One member or item is left out, or takes a value of another kind."""
    document = json.loads(text)
    holder, key = rng.choice(list(_places(document)))
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = _HOLE
    spelled = json.dumps(document, separators=(",", ":"))
    return spelled.replace(f'"{_HOLE}"', rng.choice(_VALUES)).encode()


def damage_lines(rng: random.Random, lines: Sequence[bytes]) -> list[bytes]:
    """One line is lost, doubled or moved."""
    result = list(lines)
    line = result.pop(rng.randrange(len(result)))
    for _ in range(rng.randrange(3)):
        result.insert(rng.randint(0, len(result)), line)
    return result


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
