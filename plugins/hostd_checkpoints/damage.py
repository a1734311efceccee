"""Tells whether one of git's own files is damaged, from its format alone."""

import hashlib
import os
import re
from pathlib import Path
from typing import BinaryIO

from .git import opened, read_bytes

GIT_CACHE = re.compile(
    r"/objects/(info/commit-graph(s/[\w-]+(\.graph)?)?"
    r"|pack/(multi-pack-index|[\w-]+\.(bitmap|rev|mtimes)))\Z"
)
"""The files that git can do without and makes again, but fails or complains if they are damaged."""

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_PACKED_REF = re.compile(rb"^(%b (refs/[^\0- ]+)\n)" % _ID, re.MULTILINE)
_PACKED_REFS = re.compile(
    rb"(?:# pack-refs with:(.*)\n)?(?:%b refs/[^\0- ]+\n(?:\^%b\n)?)*+" % (_ID, _ID)
)
_CHUNK = 1 << 20


def repaired_packed_refs(content: bytes) -> bytes:
    """Return the content itself if git can read it, or else its lines that are whole refs."""
    refs = _PACKED_REF.findall(content)
    names = [name for _, name in refs]
    whole = _PACKED_REFS.fullmatch(content)
    if whole and (b" sorted" not in (whole[1] or b"") or names == sorted(names)):
        return content
    return b"".join(line for line, _ in refs)  # with no header, git sorts them itself


def is_damaged_cache(path: Path) -> bool:
    """Whether a `GIT_CACHE` file is damaged, or is a chain that names one that is. It blocks."""
    if path.name != "commit-graph-chain":
        with opened(path) as file:
            return not (file and has_checksum(file))
    ids = read_bytes(path).splitlines()
    return not ids or any(
        not re.fullmatch(_ID, each)
        or is_damaged_cache(path.with_name(f"graph-{each.decode()}.graph"))
        for each in ids
    )


def has_checksum(file: BinaryIO) -> bool:
    """Whether a file ends with the hash of all before it, or with zeros, as an index may."""
    size = file.seek(0, os.SEEK_END)
    for algorithm in ("sha1", "sha256"):
        digest = hashlib.new(algorithm, usedforsecurity=False)
        file.seek(0)
        is_index, left = file.read(4) == b"DIRC", size - digest.digest_size
        file.seek(0)
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            digest.update(chunk)
            left -= len(chunk)
        ending = file.read(digest.digest_size)
        if ending == digest.digest() or (is_index and ending == bytes(digest.digest_size)):
            return True
    return False
