import re
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from hostd_tools.capture import Capture

PLAIN = SimpleNamespace(mask=str, settled=len)


@settings(max_examples=50)
@given(st.text("aé查😀\n", min_size=1, max_size=8), st.integers(0, 300), st.integers(1, 50))
def test_output_in_any_chunks_fits_the_limit_and_loses_nothing(tmp_path_factory, unit, times, size):
    text, streamed = unit * times, []
    data = text.encode()
    with closing(Capture(400, tmp_path_factory.mktemp("spill"), streamed.append, PLAIN)) as capture:
        for start in range(0, len(data), size):
            capture.feed(data[start : start + size])
        shown = capture.finish("")

    assert "".join(streamed) == text
    if len(text) <= 400:
        assert shown == text
        return
    assert len(shown) <= 400
    head, omitted, path, tail = re.split(r"\n\[\.\.\. (\S+) characters.* in (.+) \.\.\.]\n", shown)
    assert head + text[len(head) + int(omitted.replace(",", "")) :] == head + tail
    assert text.startswith(head)
    assert Path(path).read_bytes() == data


def test_short_output_makes_no_file(tmp_path):
    with closing(Capture(400, tmp_path, print, PLAIN)) as capture:
        capture.feed(b"caf\xe9")
        assert capture.finish("[exit code 1]") == "caf\ufffd\n[exit code 1]"
    assert not any(tmp_path.iterdir())


def test_output_that_cannot_be_saved_still_comes_back(tmp_path):
    with closing(Capture(400, tmp_path / "gone", print, PLAIN)) as capture:
        capture.feed(b"first" + b"." * 1000 + b"last")
        shown = capture.finish("")
    assert re.fullmatch(r"first.*could not be saved: No such file.*last", shown, re.DOTALL)


def test_overflow_files_of_all_sessions_share_one_budget_and_the_newest_stay(tmp_path, monkeypatch):
    monkeypatch.setattr("runtime_bridge._api.spill.MAX_SPILLED_IN_ALL", 10_000)
    for session in "abcde":
        (folder := tmp_path / session).mkdir()
        capture = Capture(500, folder, lambda _: None, PLAIN)
        capture.feed(b"x\n" * 10_000)
        capture.finish("")
        capture.close()
    files = list(tmp_path.glob("*/*"))
    assert sum(file.stat().st_size for file in files) <= 10_000
    assert "e" in {file.parent.name for file in files}
