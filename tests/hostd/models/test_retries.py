import math

import pytest

from hostd.models.retries import Retries
from runtime_bridge import ModelError, ModelRoute


def gives_up_after(kind, retry_after=None, has_answered=False, **route):
    """The seconds for which a failure that never ends is retried, and the last message."""
    retries, now = Retries(ModelRoute("p", "chat", "m", **route), has_answered), 0
    try:
        while True:
            now += retries.after(ModelError(kind, "Cause.", retry_after), now).delay
    except ModelError as error:
        return now, str(error)


@pytest.mark.parametrize("retry_after", [None, 0, 1, 30])
def test_an_overload_is_retried_for_minutes_and_longer_where_nobody_waits(retry_after):
    assert 120 < gives_up_after("overload", retry_after)[0] <= 320
    assert 600 < gives_up_after("overload", retry_after, unattended=True)[0] <= 1_200


def test_a_server_that_never_answered_is_given_seconds_and_one_that_did_minutes():
    assert gives_up_after("network", unattended=True)[0] < 5
    assert gives_up_after("network", has_answered=True)[0] > 120


def test_a_configured_count_is_kept():
    assert gives_up_after("rate_limit", 100, max_retries=3, unattended=True)[0] == 300


@pytest.mark.parametrize("kind", ["auth", "overload"])
def test_a_forbidden_retry_leaves_only_the_cause(kind):
    assert gives_up_after(kind, math.inf) == (0, "Cause.")


@pytest.mark.parametrize("host", ["api.model.test", "192.0.2.1:8000", "[2001:db8::1]"])
def test_a_hosted_server_that_never_answered_is_given_minutes_where_nobody_waits(host):
    assert gives_up_after("network", unattended=True, base_url=f"https://{host}/v1")[0] > 600
    assert gives_up_after("network", base_url=f"https://{host}/v1")[0] < 5


@pytest.mark.parametrize(
    "host", ["LocalHost:1", "a.localhost", "127.0.0.2:1", "[::1]:1", "0.0.0.0:1", "[broken", ""]
)
def test_a_local_server_that_never_answered_is_given_seconds(host):
    assert gives_up_after("network", unattended=True, base_url=f"http://{host}/v1")[0] < 5
