"""Keeps the content of files, as blobs in a git repository of hostd's own.

The object files of the user's repositories are borrowed, that is, copied as they are. So committed
content is stored once, and it outlives `rm -rf .git`.
"""

import hashlib
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import anyio.from_thread
import anyio.to_thread

from runtime_bridge import HostError, RuntimeBridge, folder_of

from .git import FILE_FLAGS, Git
from .locks import locked
from .versions import Version

MAX_FILE = 100 << 20
MAX_DIFF = 1 << 20

_BATCH_BYTES = 32 << 20


class Objects:
    """The store of file contents. Its synchronous methods block, so run them in a thread."""

    def __init__(self, bridge: RuntimeBridge) -> None:
        self._folder = bridge.data_dir / "content"
        self._own = self._folder / "objects"
        self._borrowed = self._folder / "borrowed"
        env = {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        self.git = Git(bridge, self._folder, env | {"GIT_DIR": str(self._folder)})

    @asynccontextmanager
    async def in_use(self, *, alone: bool = False) -> AsyncIterator[None]:
        """Hold this from storing content until the record names it. `prune` needs it alone."""
        async with locked(self._folder / "lock", shared=not alone):
            if not (self._folder / "HEAD").exists():
                for name in ("objects/info", "borrowed/pack", "refs"):
                    (self._folder / name).mkdir(parents=True, exist_ok=True)
                self._write(self._own / "info/alternates", b"../borrowed\n")
                self._write(self._folder / "config", b"[core]\nbare = true\nquotePath = false\n")
                self._write(self._folder / "HEAD", b"ref: refs/heads/none\n")
            yield

    def git_with(self, objects: Path) -> Git:
        """Return a git that also finds the objects in another folder."""
        quoted = str(objects).replace("\\", "\\\\").replace('"', '\\"')
        return self.git.with_env(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"')

    def add(self, content: bytes) -> str:
        """Store a blob, and return its id."""
        blob = blob_id(content)
        if not self.holds(blob):
            self._write(self._path(blob), zlib.compress(_header(content) + content, 1))
        return blob

    def holds(self, blob: str) -> bool:
        with suppress(FileNotFoundError):
            return self._path(blob).stat().st_size > 0  # a power cut can leave it empty
        return False

    def sync(self, blobs: Iterable[str]) -> None:
        """Write these blobs to disk."""
        files = [self._path(blob) for blob in blobs if self.holds(blob)]
        for path in (*files, *{file.parent for file in files}, self._own):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._folder).free

    def read(self, blob: str) -> bytes:
        """Return a blob that `add` or `fetch` has stored."""
        with suppress(zlib.error):
            content = zlib.decompress(self._path(blob).read_bytes()).partition(b"\0")[2]
            if blob_id(content) == blob:
                return content
        raise HostError(f"its saved copy, {self._path(blob)}, is damaged")

    def copy(self, version: Version, target: BinaryIO) -> None:
        """Write a version's content to an open file."""
        if version.is_borrowed:
            with (self._borrowed / version.content).open("rb") as source:
                shutil.copyfileobj(source, target)
        else:
            target.write(self.read(version.content))

    def has_borrowed(self, name: str) -> bool:
        return (self._borrowed / name).exists()

    def matches_borrowed(self, path: str, status: os.stat_result, name: str) -> bool:
        """Whether one of git's object files has the bytes that were borrowed under its name."""
        if (descriptor := _open_unchanged(path, status)) is None:
            return False
        with os.fdopen(descriptor, "rb") as file, (self._borrowed / name).open("rb") as saved:
            for chunk in _chunks(file):
                if chunk != saved.read(len(chunk)):
                    return False
            return not saved.read(1)

    def borrow(self, path: str, status: os.stat_result, name: str) -> bool:
        """Copy one of git's object files. Returns false if it cannot be read."""
        if (descriptor := _open_unchanged(path, status)) is None:
            return False
        with os.fdopen(descriptor, "rb") as source, self._creating(self._borrowed / name) as file:
            file.writelines(_chunks(source))
        return True

    async def sizes(self, blobs: Iterable[str], git: Git | None = None) -> dict[str, int]:
        """Return the size of each blob that git can find, which may be in a borrowed file."""
        if not (asked := _lines(blobs)):
            return {}
        listed = await (git or self.git).run("cat-file", "--buffer", "--batch-check", given=asked)
        rows = map(str.split, listed.decode().splitlines())
        return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}

    async def fetch(self, blobs: Iterable[str], git: Git | None = None) -> set[str]:
        """Copy blobs out of borrowed files, so that `read` has them. Returns the lost ones."""
        wanted = await anyio.to_thread.run_sync(self._lacking, blobs)
        for batch in _batches(await self.sizes(wanted, git)):
            with suppress(HostError):  # a damaged pack
                output = await (git or self.git).run("cat-file", "--batch", given=_lines(batch))
                await anyio.to_thread.run_sync(self._add_all, output)
        return await anyio.to_thread.run_sync(self._lacking, wanted)

    async def merge(self, base: str, ours: str, theirs: str) -> str | None:
        """Merge three blobs line by line. Returns None if they conflict, or are not text."""
        async with self.as_files(ours, base, theirs) as files:
            try:
                merged = await self.git.run("merge-file", "-p", "-q", *files)
            except HostError:
                return None
        return await anyio.to_thread.run_sync(self.add, merged)

    @asynccontextmanager
    async def as_files(self, *blobs: str) -> AsyncIterator[list[str]]:
        """Yield the paths of temporary files with these blobs."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            files = [Path(folder, str(number)) for number in range(len(blobs))]
            for file, blob in zip(files, blobs, strict=True):
                content = await anyio.to_thread.run_sync(self.read, blob)
                await anyio.to_thread.run_sync(file.write_bytes, content)
            yield list(map(str, files))

    async def diff(self, old: Mapping[str, Version], new: Mapping[str, Version]) -> str:
        """Return the unified diff between two sets of files, which are given by relative path."""
        if old == new:
            return ""
        trees = [await self._tree(files) for files in (old, new)]
        diff = partial(self.git.run, "diff-tree", "-r", "-p", *trees, limit=MAX_DIFF + 1)
        patch = await diff()
        if len(patch) > MAX_DIFF:  # edited files go first, so that a big new folder hides none
            patch = await diff("--diff-filter=M") + await diff("--diff-filter=m")
        ending = "\n[The diff is cut off.]\n" if len(patch) > MAX_DIFF else ""
        return patch[:MAX_DIFF].decode(errors="replace") + ending

    async def prune(self, needed: Collection[Version]) -> None:
        """Delete all but the needed content. What only a departing pack holds is copied first."""
        retired = self._folder / "retired"
        blobs = await anyio.to_thread.run_sync(self._retire, needed, retired)
        if retired.exists():
            await self.fetch(blobs.difference(await self.sizes(blobs)), self.git_with(retired))
            await anyio.to_thread.run_sync(shutil.rmtree, retired)

    def _retire(self, needed: Collection[Version], retired: Path) -> set[str]:
        blobs = {version.blob for version in needed if version.blob}
        names = {version.content for version in needed if version.is_borrowed}
        for file in self._own.glob("??/*"):
            if file.parent.name + file.name not in blobs:
                file.unlink()
        for file in self._borrowed.glob("*/*"):
            if (name := f"{file.parent.name}/{file.name}") not in names:
                (retired / name).parent.mkdir(parents=True, exist_ok=True)
                file.replace(retired / name)
        return blobs

    async def _tree(self, files: Mapping[str, Version]) -> str:
        entries = (f"{_git_mode(v):o} {v.blob}\t{path}\0" for path, v in files.items() if v.blob)
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            git = self.git.with_env(GIT_INDEX_FILE=f"{folder}/index")
            await git.run("update-index", "-z", "--index-info", given=os.fsencode("".join(entries)))
            return await git.text("write-tree")

    def _lacking(self, blobs: Iterable[str]) -> set[str]:
        return {blob for blob in blobs if not self.holds(blob)}

    def _add_all(self, batch: bytes) -> None:
        """Store the output of `cat-file --batch`. Each id is computed anew, and so checked."""
        position = 0
        while position < len(batch):
            start = batch.index(b"\n", position) + 1
            size = batch[position:start].split()[-1]
            if size.isdigit():
                self.add(batch[start : start + int(size)])
            position = start + int(size) + 1 if size.isdigit() else start

    def _path(self, blob: str) -> Path:
        return self._own / blob[:2] / blob[2:]

    def _write(self, path: Path, content: bytes) -> None:
        with self._creating(path) as file:
            file.write(content)

    @contextmanager
    def _creating(self, path: Path) -> Iterator[BinaryIO]:
        path.parent.mkdir(exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def blob_id(content: bytes) -> str:
    """Return the id that git gives this content."""
    digest = hashlib.sha1(_header(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest()


def _open_unchanged(path: str, status: os.stat_result) -> int | None:
    """Open the file that had this status, and never what a link has put in its place since."""
    with suppress(OSError):
        descriptor = os.open(path, FILE_FLAGS)
        now = os.fstat(descriptor)
        if os.path.samestat(now, status) and stat.S_ISREG(now.st_mode):
            return descriptor
        os.close(descriptor)
    return None


def content_of(path: str, status: os.stat_result) -> bytes | None:
    """Return a file's bytes or a link's target, or None if it is too large or cannot be read."""
    anyio.from_thread.check_cancelled()
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            with folder_of(Path(path)) as folder:
                return os.readlink(os.fsencode(Path(path).name), dir_fd=folder)
        readable = stat.S_ISREG(status.st_mode) and status.st_size <= MAX_FILE
        if readable and (descriptor := _open_unchanged(path, status)) is not None:
            try:
                content = os.read(descriptor, status.st_size + 1)
            finally:
                os.close(descriptor)
            return content if len(content) == status.st_size else None
    return None


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(1 << 20):
        anyio.from_thread.check_cancelled()
        yield chunk


def _header(content: bytes) -> bytes:
    return b"blob %d\0" % len(content)


def _lines(blobs: Iterable[str]) -> bytes:
    return "".join(f"{blob}\n" for blob in blobs).encode()


def _batches(sizes: Mapping[str, int]) -> Iterator[Sequence[str]]:
    batch: list[str] = []
    total = 0
    for blob, size in sizes.items():
        if batch and total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(blob)
        total += size + 100
    if batch:
        yield batch


def _git_mode(version: Version) -> int:
    if not version.is_file:
        return stat.S_IFLNK
    return 0o100755 if version.mode & stat.S_IXUSR else 0o100644
