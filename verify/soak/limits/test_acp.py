"""The limits on what an ACP harness sends and asks for."""

import pytest

from verify.soak.limits.attempts import MIB, assert_limit, harness_doing


@pytest.mark.parametrize(
    ("action", "limit", "says"),
    [
        ("line", 64 * MIB, "64 MiB"),
        ("message", 16 * MIB, "16777216"),
        ("read", 16 * MIB, "16 MiB"),
        ("write", 16 * MIB, "16 MiB"),
        ("terminals", 64, "64"),
        ("output", MIB, "1,048,576"),
        ("requests", 256, "256"),
    ],
)
def test_input_is_taken_at_the_limit_and_refused_past_it(daemon, action, limit, says):
    assert_limit(daemon, harness_doing(action), limit, says)
