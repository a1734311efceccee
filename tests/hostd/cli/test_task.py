import os
import subprocess
import sys
import threading

import pytest

from hostd.cli import task
from hostd.client import UsageError


@pytest.fixture
def pipe():
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as sink:
        yield reader, sink


def test_a_pipe_that_never_speaks_is_given_up_on_aloud(pipe, capsys):
    assert task.read_pipe(pipe[0], give_up_after=0) == b""
    assert "Continuing without stdin" in capsys.readouterr().err


def test_a_pipe_that_has_begun_is_waited_for_with_an_explanation(pipe, monkeypatch):
    reader, sink = pipe
    explained = threading.Event()
    monkeypatch.setattr(task, "_EXPLAIN_AFTER", 0)
    monkeypatch.setattr(task, "warn", lambda message: explained.set())

    def finish():
        explained.wait()
        sink.write(b" and slow")
        sink.close()

    sink.write(b"quick")
    (producer := threading.Thread(target=finish)).start()
    assert task.read_pipe(reader, give_up_after=0) == b"quick and slow"
    producer.join()


@pytest.mark.skipif(sys.platform != "linux", reason="only /proc names a pipe's writer")
def test_a_command_that_is_piped_in_is_waited_for_however_slow(monkeypatch):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "read go; echo 3 failed"], **pipes) as slow:
        monkeypatch.setattr(task, "_EXPLAIN_AFTER", 0)
        monkeypatch.setattr(task, "warn", lambda message: slow.stdin.close())
        assert task.read_pipe(slow.stdout.fileno(), give_up_after=0) == b"3 failed\n"


def test_endless_input_is_refused():
    with open("/dev/zero", "rb") as zeros, pytest.raises(UsageError, match="over 8 MiB"):  # noqa: PTH123
        task.read_pipe(zeros.fileno())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_reads_the_same_however_it_was_saved(encoding):
    assert (
        task.decode("\ufeffcafé 😀".encode(encoding))
        == task.decode("café 😀".encode())
        == "café 😀"
    )


def test_what_is_not_text_or_not_a_picture_is_refused(tmp_path):
    with pytest.raises(UsageError, match="not text"):
        task.decode(b"\x89PNG\0")
    with pytest.raises(UsageError, match="is not a PNG"):
        task.gather(["look"], [__file__], attended=False)
    with pytest.raises(UsageError, match="Cannot read"):
        task.gather(["look"], [str(tmp_path / "absent.png")], attended=False)
