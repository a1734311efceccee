"""The hash chain. Pure.

A record is one line of JSON that ends with `prev` and `hash`. The hash covers the line's own bytes
up to that last member, so checking needs no canonical form, and no hostd either.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..wire import decode_line, encode_line

PRUNED = "audit.pruned"

_SEAL = b',"hash":"%s"}\n'
_SEAL_LENGTH = len(_SEAL % (b"0" * 64))


@dataclass(frozen=True, slots=True)
class ChainLink:
    """A record's place in the chain. The default is the place before the first."""

    seq: int = 0
    hash: str = "0" * 64


@dataclass(frozen=True, slots=True)
class ChainCheck:
    """The result of checking a chain."""

    records: int
    """How many were intact before the problem, if there is one."""
    last: ChainLink
    problem: str | None = None


def seal(fields: Mapping[str, object], previous: ChainLink) -> tuple[bytes, ChainLink]:
    seq = previous.seq + 1
    body = encode_line({"seq": seq, **fields, "prev": previous.hash}).removesuffix(b"}\n")
    digest = hashlib.sha256(body).hexdigest()
    return body + _SEAL % digest.encode(), ChainLink(seq, digest)


def unseal(line: bytes) -> tuple[ChainLink, ChainLink] | None:
    """The link that a line follows and its own, or None if it is not as it was written."""
    digest = hashlib.sha256(line[:-_SEAL_LENGTH]).hexdigest()
    if not line.endswith(_SEAL % digest.encode()):
        return None
    try:
        record = decode_line(line)
        return ChainLink(record["seq"] - 1, record["prev"]), ChainLink(record["seq"], digest)
    except (ValueError, KeyError, TypeError):
        return None


def verify(
    lines: Iterable[tuple[str, bytes]], head: ChainLink | None, after: int = 0
) -> ChainCheck:
    """Check lines, each with its place, up to `head`. Those before record `after` + 1 are skipped.

    The chain may begin anywhere that one of its own records says retention cut it.
    """
    count, last = 0, ChainLink(after)
    start: ChainLink | None = None
    beginnings = {ChainLink()}
    for place, line in lines:
        links = unseal(line)
        if start is None and after and (links is None or links[1].seq <= after):
            continue
        if links is None:
            return ChainCheck(count, last, f"Record {last.seq + 1} was changed ({place}).")
        if start is None:
            start = last = links[0]
        if problem := _break_between(last, links[0]):
            return ChainCheck(count, last, f"{problem} ({place}).")
        count, last = count + 1, links[1]
        if PRUNED.encode() in line and (record := decode_line(line)).get("kind") == PRUNED:
            beginnings.add(ChainLink(record["through"], record["through_hash"]))
        if head and last.seq == head.seq and last != head:
            return ChainCheck(count - 1, links[0], f"Record {last.seq} was replaced ({place}).")
    if start and start not in beginnings and not (after and start.seq == after):
        first = max([after, *(cut.seq for cut in beginnings if cut.seq < start.seq)]) + 1
        return ChainCheck(0, ChainLink(first - 1), f"{_missing(first, start.seq)}, at the start.")
    return ChainCheck(count, last, _short_of(head, last) if count or head else None)


def _break_between(last: ChainLink, expected: ChainLink) -> str | None:
    if expected.seq > last.seq:
        return _missing(last.seq + 1, expected.seq)
    if expected.seq < last.seq:
        return f"Record {expected.seq + 1} stands where record {last.seq + 1} should be"
    return f"Record {last.seq} was replaced" if expected != last else None


def _short_of(head: ChainLink | None, last: ChainLink) -> str | None:
    if head is None:
        return "The file `head` is missing or damaged, so records may be missing at the end."
    return f"{_missing(last.seq + 1, head.seq)}, at the end." if last.seq < head.seq else None


def _missing(first: int, last: int) -> str:
    return (
        f"Record {first} is missing" if first >= last else f"Records {first} to {last} are missing"
    )
