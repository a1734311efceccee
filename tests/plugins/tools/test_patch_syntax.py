from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hostd_tools.patch.syntax import (
    MAX_PATCH_CHARACTERS,
    Add,
    Delete,
    Hunk,
    PatchError,
    Update,
    parse,
)

quick = settings(max_examples=60)

LOOKALIKES = ["", " ", "@@", "*** End Patch", "*** Add File: x", "*** End of File", "EOF", "+", "-"]
texts = st.sampled_from([*LOOKALIKES, "a = 1", "\tü\u2028\x0c"])
paths = st.sampled_from(["a.py", "with space/b.txt", "/abs/查询"])
hunks = st.builds(
    Hunk,
    st.lists(st.tuples(st.sampled_from(" -+"), texts).map("".join), min_size=1, max_size=4)
    .filter(lambda lines: lines[0].strip())
    .map(tuple),
    st.lists(st.sampled_from(["def f():", "  class A:"]), max_size=2).map(tuple),
    st.booleans(),
)
operations = st.one_of(
    st.builds(Add, paths, st.lists(texts, max_size=4).map(tuple)),
    st.builds(Delete, paths),
    st.builds(Update, paths, st.lists(hunks, min_size=1, max_size=3).map(tuple), st.none() | paths),
)


def written(operation):
    yield f"*** {type(operation).__name__} File: {operation.path}"
    if isinstance(operation, Add):
        yield from (f"+{line}" for line in operation.lines)
    if isinstance(operation, Update):
        if operation.move_to:
            yield f"*** Move to: {operation.move_to}"
        for hunk in operation.hunks:
            yield from [f"@@ {anchor}" for anchor in hunk.anchors] or ["@@"]
            yield from hunk.lines
            if hunk.at_end:
                yield "*** End of File"


@quick
@given(
    st.lists(operations, min_size=1, max_size=3),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(
        ["{}", "\ufeff{}", "\n  {}  \n", "<<'EOF'\n{}\nEOF\n", "apply_patch <<P\n{}\nP"]
    ),
)
def test_a_patch_reads_back_as_written_in_any_wrapping(operations, ending, wrapping):
    body = [line for operation in operations for line in written(operation)]
    patch = ending.join(["*** Begin Patch", *body, "*** End Patch"])
    assert parse(wrapping.format(patch)) == operations


@quick
@given(st.lists(texts | st.sampled_from(["*** Update File: f", "*** Move to: g", "***", "\r"])))
def test_any_jumble_of_lines_is_operations_or_a_patch_error(lines):
    with suppress(PatchError):
        assert parse("\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("", "first line"),
        ("--- a/f\n+++ b/f", "first line"),
        ("*** Begin Patch", "last line"),
        ("*** Begin Patch\n*** Add File: f\n+cut o", "cut off"),
        ("*** Begin Patch\n*** End Patch", "names no file"),
        ("*** Begin Patch\n*** Edit File: f\n*** End Patch", "Line 2 .*Edit File"),
        ("*** Begin Patch\n*** Add File: f\n+a\nb\n*** End Patch", r"Line 4 .*'\+' before"),
        ("*** Begin Patch\n*** Update File: f\n*** End Patch", "a hunk for f"),
        ("*** Begin Patch\n*** Update File: f\n@@\n-a\nb\n*** End Patch", "Line 5 .*found 'b'"),
        ("*** Begin Patch\n*** Add File: f\n+\ud800\n*** End Patch", "not valid Unicode"),
    ],
    ids=ascii,
)
def test_a_malformed_patch_is_refused_with_its_cause(patch, message):
    with pytest.raises(PatchError, match=message):
        parse(patch)


def test_an_oversized_patch_is_refused():
    with pytest.raises(PatchError, match="Split it"):
        parse("x" * (MAX_PATCH_CHARACTERS + 1))


def test_a_blank_line_without_its_plus_counts_only_inside_a_new_file():
    patch = "*** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n*** End Patch"
    assert parse(patch) == [Add("f", ("a", "", "b"))]


def test_a_repeated_end_is_read_as_codex_reads_it():
    patch = "*** Begin Patch\n*** Delete File: f\n*** End Patch"
    assert parse(f"{patch}\n*** End Patch") == parse(patch)
