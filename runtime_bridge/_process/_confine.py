"""Starts a child under Landlock and seccomp. It runs in the child's keeper, and only on Linux."""

import _thread
import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")

_PR_SET_DUMPABLE = 4
_PR_CAPBSET_READ, _PR_CAPBSET_DROP = 23, 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SYS_LANDLOCK_RESTRICT_SELF = 446  # on every architecture
_SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_CAPABILITY_VERSION = 0x20080522
_FILE_CAPABILITIES = 0b1011  # CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER

_libc = ctypes.CDLL(None, use_errno=True)


class StartFailed(Exception):
    """A child could not be started. The arguments are the step that failed and an errno."""


class _SeccompProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


_CapabilityHeader = ctypes.c_uint32 * 2
_CapabilitySets = ctypes.c_uint32 * 6


def adopt_orphans() -> None:
    """Make this process a subreaper: its orphaned descendants become its children."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def in_own_thread(work: "Callable[[], T]") -> "T":
    """Call `work`, which restricts its thread and starts a child, in a thread that then ends.

    Restrictions belong to a thread and pass to its children, so the keeper stays unrestricted.
    """
    results: list[T] = []
    errors: list[Exception] = []
    done = _thread.allocate_lock()

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)
        done.release()

    _prctl(_PR_SET_DUMPABLE, 0)  # or the child could reach the keeper's memory through that thread
    done.acquire()
    _thread.start_new_thread(run, ())
    done.acquire()
    if errors:
        raise errors[0]
    return results[0]


def limit_capabilities_of_children() -> None:
    """Leave the programs that this process runs only the file capabilities, and keep its own."""
    header, held = _CapabilityHeader(_CAPABILITY_VERSION, 0), _CapabilitySets()
    checked(_libc.capget(header, held))
    held[2] = held[5] = 0  # the inheritable ones, and with them the ambient ones
    checked(_libc.capset(header, held))
    if not os.geteuid():  # any other user loses the rest by running a program
        for capability in range(64):
            present = _libc.prctl(_PR_CAPBSET_READ, ctypes.c_ulong(capability)) == 1
            if present and not _FILE_CAPABILITIES >> capability & 1:
                _prctl(_PR_CAPBSET_DROP, capability)


def restrict(ruleset: int | None, seccomp: bytes, *, brokered: bool) -> int:
    """Restrict this thread. If `brokered`, return the seccomp listener."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if ruleset is not None:
        _drop_capabilities()
        _syscall(_SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    if not brokered:
        return _install(seccomp, 0) if seccomp else 0
    try:  # a signal must not restart a call that the broker has already made
        return _install(seccomp, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError:  # before Linux 5.19
        return _install(seccomp, _NEW_LISTENER)


def _install(seccomp: bytes, flags: int) -> int:
    program = _SeccompProgram(len(seccomp) // 8, seccomp)
    number = _SYS_SECCOMP[os.uname().machine]
    return _syscall(number, _SET_MODE_FILTER, flags, ctypes.addressof(program))


def _drop_capabilities() -> None:
    """Drop all but the file capabilities, which root needs in another user's workspace."""
    header, held = _CapabilityHeader(_CAPABILITY_VERSION, 0), _CapabilitySets()
    checked(_libc.capget(header, held))
    kept = held[0] & _FILE_CAPABILITIES
    checked(_libc.capset(header, _CapabilitySets(kept, kept)))


def _prctl(option: int, value: int) -> None:
    checked(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _syscall(*arguments: int) -> int:
    return checked(_libc.syscall(*map(ctypes.c_long, arguments)))


def checked(result: int) -> int:
    """Return the result of a C function, or raise its errno if it failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result
