"""The acceptance scenarios at a small size, against a real daemon."""

from functools import partial

import pytest

from verify import retry
from verify.kit import Check, Daemon
from verify.lifecycle import controls, scenarios


@pytest.mark.parametrize(
    "scenario",
    [
        partial(scenarios.late_writes, cycles=3),
        scenarios.unload_during_a_stream,
        scenarios.late_resource,
        partial(scenarios.stubborn_child, grace=0.2),
        partial(scenarios.reloads_under_traffic, reloads=40),
        partial(controls.is_caught, fault="descriptor"),
    ],
    ids=lambda scenario: getattr(scenario, "func", scenario).__name__,
)
def test_lifecycle(scenario):
    with Daemon() as daemon:
        scenario(check := Check("quick"), daemon)
    assert check.held


@pytest.mark.slow
def test_the_eight_retry_scenarios():
    with Daemon(config=retry.CONFIG) as daemon:
        for scenario in retry.SCENARIOS:
            scenario(check := Check(scenario.__name__), retry.Trial(daemon))
            assert check.held
