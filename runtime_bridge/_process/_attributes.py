"""Changes a file's mode, owner, times or extended attributes for a confined tree, in its keeper.

Landlock does not restrict these calls. The broker opens the file that a call names, checks where it
is, and changes that same open file, so the caller cannot swap the path after the check.
"""

# pathlib would enlarge the keeper.
# ruff: noqa: PTH101, PTH115, PTH123
import ctypes
import errno
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._broker import SystemCall

_PATH, _LINK, _DESCRIPTOR, _AT = range(4)
"""How a call names its file: by path, by unfollowed path, by descriptor, or by folder and path."""

# Its numbers on x86-64 and arm64, its first arguments, which argument has flags, and the change.
_TABLE = (
    (90, None, _PATH, None, "mode"),  # chmod
    (91, 52, _DESCRIPTOR, None, "mode"),
    (268, 53, _AT, None, "mode"),
    (452, 452, _AT, 3, "mode"),
    (92, None, _PATH, None, "owner"),  # chown
    (93, 55, _DESCRIPTOR, None, "owner"),
    (94, None, _LINK, None, "owner"),
    (260, 54, _AT, 4, "owner"),
    (132, None, _PATH, None, "utime"),
    (235, None, _PATH, None, "utimes"),
    (261, None, _AT, None, "utimes"),
    (280, 88, _AT, 3, "utimensat"),
    (188, 5, _PATH, None, "setxattr"),
    (189, 6, _LINK, None, "setxattr"),
    (190, 7, _DESCRIPTOR, None, "setxattr"),
    (197, 14, _PATH, None, "removexattr"),
    (198, 15, _LINK, None, "removexattr"),
    (199, 16, _DESCRIPTOR, None, "removexattr"),
)
_CALLS = {row[os.uname().machine == "aarch64"]: row[2:] for row in _TABLE}
_TIMES_SIZE = {"utime": 16, "utimes": 32, "utimensat": 32}
_CURRENT_FOLDER, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_MAX_PATH, _MAX_VALUE = 4096, 1 << 16
_OWN_LINKS = {
    b"/proc/self/": b"/proc/%d/",
    b"/proc/thread-self/": b"/proc/%d/",
    b"/dev/fd/": b"/proc/%d/fd/",
}
_ALWAYS_WRITABLE = (b"/dev/shm/", b"/memfd:", b"pipe:", b"socket:")
_UNPRIVILEGED = (b"user.", b"system.posix_acl_")  # root's keeper has more rights than its child

_libc = ctypes.CDLL(None, use_errno=True)


def change(call: "SystemCall", may_write: "Callable[[bytes], bool]") -> None:
    """Make the call if its file may be written, and otherwise raise `OSError`."""
    start, flags_at, what = _CALLS[call.number]
    flags = call.arguments[flags_at] if flags_at else _NO_FOLLOW * (start == _LINK)
    with open(f"/proc/{call.thread}/mem", "rb", buffering=0) as opened:
        memory = opened.fileno()
        file = _open(call, memory, start, flags, null_path=what in _TIMES_SIZE)
        try:
            call.ensure_waiting()
            path = os.readlink(pinned := b"/proc/self/fd/%d" % file)
            touches_device = what in _TIMES_SIZE and path.startswith(b"/dev/")
            if not (touches_device or path.startswith(_ALWAYS_WRITABLE) or may_write(path)):
                raise OSError(errno.EACCES, "")
            _apply(what, pinned, call.arguments[1 + (start == _AT) :], memory)
        finally:
            os.close(file)


def _open(call: "SystemCall", memory: int, start: int, flags: int, *, null_path: bool) -> int:
    """Open the file that a call names, as the caller would find it."""
    address = call.arguments[start == _AT]
    path = b""
    if start != _DESCRIPTOR and (address or not (null_path and start == _AT)):
        path = _string(memory, address)
        if not (path or flags & _EMPTY_PATH):
            raise OSError(errno.ENOENT, "")
    for prefix, own in _OWN_LINKS.items():
        if path.startswith(prefix):
            path = own % call.thread + path.removeprefix(prefix)
    if not path.startswith(b"/"):
        in_cwd = start in (_PATH, _LINK) or call.descriptor == _CURRENT_FOLDER
        base = b"/proc/%d/%s" % (call.thread, b"cwd" if in_cwd else b"fd/%d" % call.descriptor)
        if not path:
            return os.open(base, os.O_PATH)
        path = base + b"/" + path
    return os.open(path, os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0))


def _apply(what: str, file: bytes, arguments: list[int], memory: int) -> None:
    first, second = arguments[:2]
    if what == "mode":
        os.chmod(file, first & 0o7777)
    elif what == "owner":
        _checked(_libc.chown(file, ctypes.c_uint(first), ctypes.c_uint(second)))
    elif what in _TIMES_SIZE:
        times = _read(memory, first, _TIMES_SIZE[what]) if first else None
        if what == "utimensat":
            _checked(_libc.utimensat(_CURRENT_FOLDER, file, times, 0))
        else:
            _checked(getattr(_libc, what)(file, times))
    elif not (name := _string(memory, first)).startswith(_UNPRIVILEGED):
        raise OSError(errno.ENOTSUP, "")
    elif what == "removexattr":
        os.removexattr(file, name)
    elif (size := arguments[2]) > _MAX_VALUE:
        raise OSError(errno.E2BIG, "")
    else:
        os.setxattr(file, name, _read(memory, second, size), arguments[3] & 0xFFFFFFFF)


def _string(memory: int, address: int) -> bytes:
    text, end, _ = os.pread(memory, _MAX_PATH, address).partition(b"\0")
    if not end:
        raise OSError(errno.ENAMETOOLONG, "")
    return text


def _read(memory: int, address: int, size: int) -> bytes:
    if len(data := os.pread(memory, size, address)) < size:
        raise OSError(errno.EFAULT, "")
    return data


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
