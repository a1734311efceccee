"""The filter for both architectures, run by a small BPF interpreter."""

import re
import struct
from pathlib import Path

import pytest

from hostd_sandbox.seccomp import (
    ABSENT,
    ALLOW,
    ARCHITECTURES,
    ASK_BROKER,
    DENY,
    KILL,
    NUMBERS,
    FilterOptions,
    program,
)

OFF = FilterOptions(brokered=True, any_address=False)
UNBROKERED = FilterOptions(brokered=False, any_address=False, guard_truncation=True)
HEADERS = "x86_64-linux-gnu/asm/unistd_64.h", "asm-generic/unistd.h"


def outcome(code, architecture, number, *arguments):
    data = struct.pack("=IIQ6q", number, architecture, 0, *(*arguments, *[0] * 6)[:6])
    instructions, at, value = list(struct.iter_unpack("=HBBI", code)), 0, 0
    while True:
        operation, if_true, if_false, operand = instructions[at]
        at += 1
        match operation:
            case 0x20:
                value = struct.unpack_from("=I", data, operand)[0]
            case 0x54:
                value &= operand
            case 0x15:
                at += if_true if value == operand else if_false
            case 0x35:
                at += if_true if value >= operand else if_false
            case _:
                return operand


@pytest.mark.parametrize(("column", "machine"), list(enumerate(ARCHITECTURES)))
def test_calls_get_the_same_outcome_on_both_architectures(column, machine):
    cases = [
        (OFF, "connect", (), ASK_BROKER),
        (OFF, "listen", (), ASK_BROKER),
        (OFF, "socket", (2, 1 | 0o2000000, 0), ALLOW),
        (OFF, "socket", (2, 1, 262), DENY),  # multipath TCP
        (OFF, "socket", (10, 2, 0), DENY),
        (OFF, "socket", (40, 1, 0), DENY),  # vsock
        (OFF, "ioctl", (0, 0x5412 | 1 << 32), DENY),  # the kernel ignores the high bits
        (OFF, "ioctl", (0, 0x5401), ALLOW),
        (OFF, "kill", (-1, 0), DENY),
        (OFF, "seccomp", (1, 8), DENY),
        (OFF, "seccomp", (1, 0), ALLOW),
        (OFF, "keyctl", (), DENY),
        (OFF, "io_uring_setup", (), ABSENT),
        (OFF, "truncate", (), ALLOW),
        (UNBROKERED, "truncate", (), DENY),
        (UNBROKERED, "openat", (0, 0, 0o1001), ALLOW),
        (UNBROKERED, "socket", (1, 1, 0), DENY),
        (UNBROKERED, "socket", (2, 1, 0), DENY),
        (UNBROKERED, "socketpair", (1, 1, 0), ALLOW),
    ]
    for wanted, name, arguments, expected in cases:
        code, number = program(machine, wanted), NUMBERS[name][column]
        assert outcome(code, ARCHITECTURES[machine], number, *arguments) == expected, name
    assert outcome(program(machine, OFF), 0x40000003, 1) == KILL
    assert outcome(program(machine, OFF), ARCHITECTURES[machine], 0x40000000 | 41) == ABSENT


@pytest.mark.parametrize(("column", "header"), list(enumerate(HEADERS)))
def test_the_numbers_are_those_of_the_kernels_headers(column, header):
    if not (file := Path("/usr/include", header)).exists():
        pytest.skip(f"{file} is missing: apt-get install linux-libc-dev")
    known = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", file.read_text()))
    known.setdefault("fchmodat2", "452")  # Linux 6.6
    known = {"setxattrat": "463", "removexattrat": "466"} | known  # Linux 6.13
    ours = {name: numbers[column] for name, numbers in NUMBERS.items()}
    assert ours == {name: int(known[name]) if name in known else None for name in ours}
