"""Which changes to a repository's git config are harmless: they cannot make git run a program.

A keeper imports this too, so it uses the standard library only. Only plain lines are understood.
Any other line counts as harmful if it changes, so git cannot read more into a file than this does.
"""

# ruff: noqa: PTH118
import os
import re
import stat
from collections.abc import Iterator, Sequence

MAX_SIZE = 1 << 20

_LINE = re.compile(rb"(?:[^\n]*\\\r?\n)*+[^\n]*\n?")  # a backslash continues it
_BLANK = re.compile(rb"[ \t]*(?:[#;][^\n\\]*)?\r?\n?")
_SECTION = re.compile(rb'[ \t]*\[([A-Za-z0-9-]+)(?: "([^"\\\0\n]*)")?\][ \t]*\r?\n?')
_ENTRY = re.compile(rb"[ \t]*([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=[ \t]*+([^\0\r\n]*))?\r?\n?")
_WITH_ANY_VALUE = re.compile(
    rb"""(?x) (user|author|committer)\.(name|email)
      | branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base)
      | remote\..+\.(fetch|push|tagopt|prune|promisor|partialclonefilter|gh-resolved)
      | submodule\.(.+\.)?(active|branch) | lfs\.(repositoryformatversion|.+\.(access|locksverify))
      | core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks
              |precomposeunicode|autocrlf|eol|quotepath|sparsecheckout(cone)?)
      | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees) | index\.sparse
      | init\.defaultbranch | pull\.(rebase|ff) | push\.(default|autosetupremote) | fetch\.prune
      | merge\.(ff|conflictstyle) | rerere\.enabled | (advice|color)\.\w+ | gc\.auto"""
)
_NAMES_A_REMOTE = re.compile(
    rb"remote\.(pushdefault|.+\.(push)?url)|branch\..+\.(push)?remote|submodule\..+\.url"
)
_URL = re.compile(rb"((https?|ssh|git)://[\w\[]|\w[\w.@-]*:(?!:|//))[\w.@:/~%+=\[\]-]*")
_PATH = re.compile(rb"(?:file://(?=/))?([\w./\x80-\xff][\w ./@+\x80-\xff-]*)")
_MAGIC = (b"/proc", b"/dev")  # paths there mean something else to each process
_LFS_FILTER = {
    b"filter.lfs.clean": b"git-lfs clean -- %f",
    b"filter.lfs.smudge": b"git-lfs smudge -- %f",
    b"filter.lfs.process": b"git-lfs filter-process",
    b"filter.lfs.required": b"true",
}


def is_harmless(old: bytes, new: bytes, file: bytes, writable: Sequence[bytes]) -> bool:
    """Whether `file` may go from one text to the other. An agent can write in `writable`."""
    if len(new) >= MAX_SIZE:
        return False
    before, after = (
        [entry for _, entry in _risky(text, file, writable) if entry] for text in (old, new)
    )
    kept = set(after)  # a remote may always go
    return after == [each for each in before if each in kept or not _is_remote(each)]


def harmless_part(old: bytes, new: bytes, file: bytes, writable: Sequence[bytes]) -> bytes:
    """`new` without the harmful lines that it adds. If that is not harmless, `old`."""
    known = {entry for _, entry in _risky(old, file, writable)} | {None}
    kept = b"".join(line for line, entry in _risky(new, file, writable) if entry in known)
    return kept if is_harmless(old, kept, file, writable) else old


def commit_lock(file: bytes, writable: Sequence[bytes]) -> bool:
    """Do for a confined git what its rename of the lock file would, if the change is harmless.

    The file is rewritten in place, since a new one would no longer be mounted read-only.
    """
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    with (
        os.fdopen(os.open(file + b".lock", flags), "rb") as lock,
        os.fdopen(os.open(file, flags | os.O_RDWR), "r+b") as config,
    ):
        if not stat.S_ISREG(os.fstat(lock.fileno()).st_mode):
            return False
        if not is_harmless(config.read(), new := lock.read(MAX_SIZE), file, writable):
            return False
        config.seek(0)
        config.write(new)
        config.truncate()
    os.unlink(file + b".lock")  # noqa: PTH108
    return True


def _is_remote(entry: tuple[bytes, bytes]) -> bool:
    return bool(_NAMES_A_REMOTE.fullmatch(entry[0]))


def _risky(
    text: bytes, file: bytes, writable: Sequence[bytes]
) -> Iterator[tuple[bytes, tuple[bytes, bytes] | None]]:
    """Each line, with its key and value unless it is harmless."""
    section = b""
    for line in _LINE.findall(text):
        if header := _SECTION.fullmatch(line):
            section = header[1].lower() + (b"." + header[2] if header[2] is not None else b"")
            yield line, None
        elif _BLANK.fullmatch(line):
            yield line, None
        elif (entry := _ENTRY.fullmatch(line)) and not line.rstrip().endswith(b"\\"):
            key, value = section + b"." + entry[1].lower(), (entry[2] or b"").rstrip()
            yield line, None if _is_plain(key, value, file, writable) else (key, value)
        else:
            yield line, (section, line)
            section = b"?" if b"[" in line else section


def _is_plain(key: bytes, value: bytes, file: bytes, writable: Sequence[bytes]) -> bool:
    folder = os.path.dirname(file)  # noqa: PTH120
    path = _PATH.fullmatch(value)
    if key == b"core.worktree" and path:  # of a submodule
        tree = os.path.realpath(os.path.join(folder, path[1]))
        return _within(tree, writable) and b"/.git/" not in tree + b"/"
    if not _NAMES_A_REMOTE.fullmatch(key):
        return bool(_WITH_ANY_VALUE.fullmatch(key)) or _LFS_FILTER.get(key) == value
    # A push runs the hooks of a local remote, so the gate watches those too.
    local = path and not _within(os.path.normpath(os.path.join(folder, b"..", path[1])), _MAGIC)
    return bool(local or _URL.fullmatch(value))


def _within(path: bytes, folders: Sequence[bytes]) -> bool:
    return any((path + b"/").startswith(folder.rstrip(b"/") + b"/") for folder in folders)
