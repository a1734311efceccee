"""Builds the seccomp filter of both Linux back ends, as a classic BPF program. It does no I/O."""

import errno
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

ALLOW, ASK_BROKER, KILL = 0x7FFF0000, 0x7FC00000, 0x80000000
DENY, ABSENT = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
NUMBERS: dict[str, tuple[int, int | None]] = {  # on x86-64, on arm64
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chmod": (90, None),
    "chown": (92, None),
    "connect": (42, 203),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "fremovexattr": (199, 16),
    "fsetxattr": (190, 7),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "lchown": (94, None),
    "listen": (50, 201),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "open": (2, None),
    "open_by_handle_at": (304, 265),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "prlimit64": (302, 261),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "rename": (82, None),
    "renameat": (264, 38),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
    "userfaultfd": (323, 282),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
}

# Linux's values, which are the same on both architectures.
_UNIX, _INET, _INET6, _NETLINK = 1, 2, 10, 16
_STREAM, _DATAGRAM, _SEQPACKET, _TYPE_BITS = 1, 2, 5, 0xF
_TCP, _UDP, _ROUTE = 6, 17, 0
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_MSG_FASTOPEN, _NEW_LISTENER, _SETUID = 0x20000000, 1 << 3, 0o4000
_O_TRUNC, _O_ACCMODE = 0o1000, 0o3
_X32_CALLS, _ALL_BITS = 0x40000000, 0xFFFFFFFF
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ATTRIBUTE_CALLS = (
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)

Test = tuple[int, int, int]
"""The low 32 bits of an argument, a mask, and the value that they must give."""
Rule = tuple[str, int, *tuple[Test, ...]]
"""A system call, an outcome and its conditions. The first that matches decides."""


@dataclass(frozen=True, slots=True)
class FilterOptions:
    """The options that determine a seccomp filter."""

    brokered: bool
    any_address: bool
    """Allow TCP and UDP sockets, because the network is open or is a private namespace."""
    guard_truncation: bool = False
    """Deny truncating files, which Landlock cannot restrict before ABI 3."""
    shared_processes: bool = False
    """There is no pid namespace, so the user's other processes are visible."""
    broker_renames: bool = False
    """Show renames to the broker, which changes git's read-only config on git's behalf."""
    broker_attributes: bool = False
    """Have the broker change modes, owners and times, which Landlock does not restrict."""


@cache
def program(machine: str, wanted: FilterOptions) -> bytes:
    """Compile the filter for a processor architecture."""
    column = list(ARCHITECTURES).index(machine)
    code = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 1, 0, ARCHITECTURES[machine]),
        (_RETURN, 0, 0, KILL),  # a 32-bit call has other numbers
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, ABSENT),
    ]
    for name, outcome, *tests in (*_kernel_rules(wanted), *_socket_rules(wanted)):
        if (number := NUMBERS[name][column]) is None:
            continue
        block = [(_RETURN, 0, 0, outcome)]
        for argument, mask, value in reversed(tests):
            load = _LOAD, 0, 0, 16 + 8 * argument
            block[:0] = [load, (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(block), value)]
        code += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(block), number), *block]
    code.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in code)


def _kernel_rules(wanted: FilterOptions) -> Iterator[Rule]:
    yield "io_uring_setup", ABSENT  # it makes calls that no filter sees
    for name in ("add_key", "keyctl", "request_key"):
        yield name, DENY  # the user's keyrings hold credentials
    for name in ("bpf", "open_by_handle_at", "perf_event_open", "userfaultfd"):
        yield name, DENY
    for request in (_TIOCSTI, _TIOCLINUX):
        yield "ioctl", DENY, _is(1, request)  # types into a terminal
    yield "kill", DENY, _is(0, -1)
    yield "seccomp", DENY, _has(1, _NEW_LISTENER)  # a second broker would overrule the first
    for name, mode in (("chmod", 1), ("fchmod", 1), ("fchmodat", 2), ("fchmodat2", 2)):
        yield name, DENY, _has(mode, _SETUID)
    if wanted.broker_renames:
        yield "rename", ASK_BROKER
        yield "renameat", ASK_BROKER
    if wanted.broker_attributes:
        yield from ((name, ASK_BROKER) for name in _ATTRIBUTE_CALLS)
        yield from ((name, ABSENT) for name in ("setxattrat", "removexattrat"))
    if wanted.shared_processes:  # a limit of no CPU time kills as surely as a signal
        yield "prlimit64", ALLOW, _is(0, 0)
        yield "prlimit64", DENY
    if wanted.guard_truncation:
        yield "truncate", DENY
        yield "openat2", ABSENT
        for name, flags in (("open", 1), ("openat", 2)):
            for not_for_writing in (0, _O_ACCMODE):
                yield name, DENY, (flags, _O_TRUNC | _O_ACCMODE, _O_TRUNC | not_for_writing)


def _socket_rules(wanted: FilterOptions) -> Iterator[Rule]:
    # A datagram can be sent to any path without `connect`, so unix sockets come only as streams.
    for kind in (_STREAM, _SEQPACKET):
        for name in ("socketpair", "socket") if wanted.brokered else ("socketpair",):
            yield name, ALLOW, _is(0, _UNIX), (1, _TYPE_BITS, kind)
    kinds = [(_STREAM, _TCP)] if wanted.brokered or wanted.any_address else []
    kinds += [(_DATAGRAM, _UDP)] if wanted.any_address else []
    for family in (_INET, _INET6):
        for kind, protocol in kinds:
            for named in (0, protocol):
                yield "socket", ALLOW, _is(0, family), (1, _TYPE_BITS, kind), _is(2, named)
    yield "socket", ALLOW, _is(0, _NETLINK), _is(2, _ROUTE)  # lists the interfaces
    yield "socket", DENY
    yield "socketpair", DENY
    if wanted.brokered:
        yield "connect", ASK_BROKER
        yield "listen", ASK_BROKER
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            yield name, DENY, _has(flags, _MSG_FASTOPEN)  # connects as it sends


def _is(argument: int, value: int) -> Test:
    return argument, _ALL_BITS, value & _ALL_BITS


def _has(argument: int, bit: int) -> Test:
    return argument, bit, bit
