import errno
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.audit import chain
from hostd.audit.log import AuditLog


def sealed(count):
    lines, link = [], chain.ChainLink()
    for number in range(count):
        line, link = chain.seal({"kind": "action", "text": f"é{number}"}, link)
        lines.append(line)
    return lines, link


def problem(lines, head):
    return chain.verify([("here", line) for line in lines], head).problem


@pytest.fixture
def log(tmp_path):
    log = AuditLog(tmp_path / "audit")
    for number in range(5):
        log.append({"kind": "action", "number": number})
    return log


@given(st.integers(0, 4), st.integers(0, 1000), st.integers(1, 255))
def test_any_changed_byte_is_found_at_its_record(index, position, flip):
    lines, head = sealed(5)
    assert problem(lines, head) is None
    changed = bytearray(lines[index])
    changed[position % len(changed)] ^= flip
    lines[index] = bytes(changed)
    assert problem(lines, head).startswith(f"Record {index + 1} was changed")


@pytest.mark.parametrize("index", range(3))
def test_a_missing_record_is_named(index):
    lines, head = sealed(3)
    del lines[index]
    assert problem(lines, head).startswith(f"Record {index + 1} is missing")


def test_a_record_with_a_fresh_hash_breaks_the_link_to_the_next():
    lines, head = sealed(3)
    lines[1], _ = chain.seal({"kind": "forged"}, chain.unseal(lines[0])[1])
    assert problem(lines, head).startswith("Record 2 was replaced")


def test_the_hash_is_what_the_docs_say():
    [line], _ = sealed(1)
    assert hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest() == json.loads(line)["hash"]


def test_later_records_do_not_hide_a_cut_end(log):
    [file] = log.files()
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:3]))
    AuditLog(log.folder).append({"kind": "plugin"})
    assert log.verify().problem.startswith("Records 4 to 5 are missing")


def test_a_crash_between_a_record_and_the_head_breaks_nothing(log):
    behind = (log.folder / "head").read_bytes()
    log.append({"kind": "action"})
    (log.folder / "head").write_bytes(behind)
    log.append({"kind": "action"})
    assert (log.verify().problem, log.verify().records) == (None, 7)


def test_hosts_that_share_a_home_share_one_chain(log):
    def append_many(_):
        own = AuditLog(log.folder)
        for _ in range(150):
            own.append({"kind": "action", "padding": "x" * 300})

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(append_many, range(3)))
    assert (log.verify().problem, log.verify().records) == (None, 455)


def test_verifying_needs_no_right_to_write(log, monkeypatch):
    opened = os.open

    def read_only(path, flags, *rest):
        if flags & (os.O_RDWR | os.O_WRONLY | os.O_CREAT):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)
        return opened(path, flags, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(os, "open", read_only)
        finding = log.verify()
    assert (finding.records, finding.problem) == (5, None)
