"""The limits on what a checkpoint holds."""

import os

import pytest

from verify.soak.limits.attempts import MIB, assert_limit, changes_by


def _checkpoint_of(daemon, sizes):
    (folder := daemon.workspace / f"{len(sizes)}-{sum(sizes)}").mkdir()
    for number, size in enumerate(sizes):
        # Content that git or an earlier checkpoint has would not count.
        (file := folder / str(number)).write_text(f"{number} {folder.name}")
        os.truncate(file, size)  # sparse
    return not changes_by(daemon, "rm 0", folder)["files"] and "the change is not seen"


def file_count(daemon, size):
    return _checkpoint_of(daemon, [32] * size)


def total_size(daemon, size):
    whole, rest = divmod(size, 16 * MIB)
    return _checkpoint_of(daemon, [*[16 * MIB] * whole, rest])


@pytest.mark.parametrize(
    ("attempt", "limit", "says"),
    [
        (file_count, 20_000, "20,000"),
        (total_size, 512 * MIB, "512 MiB"),
    ],
)
def test_input_is_taken_at_the_limit_and_refused_past_it(daemon, attempt, limit, says):
    assert_limit(daemon, attempt, limit, says)
