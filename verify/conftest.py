"""The options and fixtures of all suites. `artifacts` and `measure` come from `verify.report`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser

from .kit import Daemon
from .kit.browser import chromium
from .report import suite_of


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--size", type=float, default=1.0, help="scales the work: 0.1 does a tenth")
    parser.addoption("--seed", type=int, default=1, help="for random traffic and fuzzing")


def pytest_configure() -> None:
    # So that SIGTERM tears down the fixtures too, and no daemon stays behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    paths = [Path(argument.partition("::")[0]).resolve() for argument in config.args]
    named = {suite_of(path.relative_to(config.rootpath).as_posix()) for path in paths}
    for item in items:
        if (marker := item.get_closest_marker("on_request")) and suite_of(item.nodeid) not in named:
            item.add_marker(pytest.mark.skip(reason=marker.args[0]))


@pytest.fixture(scope="session")
def scaled(pytestconfig: pytest.Config) -> Callable[..., int]:
    """Multiplies a count by `--size`, as in `scaled(1000, at_least=40)`."""
    return lambda count, at_least=1: max(round(count * pytestconfig.getoption("size")), at_least)


@pytest.fixture(scope="session")
def seed(pytestconfig: pytest.Config) -> int:
    """The value of `--seed`."""
    return int(pytestconfig.getoption("seed"))


@pytest.fixture
def make_daemon(artifacts: Path) -> Iterator[Callable[..., Daemon]]:
    """Makes a `Daemon` from its `config` and options. It stops when the test ends."""
    with ExitStack() as stack:

        def make(config: str = "", **options: Any) -> Daemon:
            return stack.enter_context(Daemon(artifacts, config, **options))

        yield make


@pytest.fixture
def daemon(make_daemon: Callable[..., Daemon]) -> Daemon:
    """A running daemon with the default settings and a scripted model."""
    return make_daemon()


@pytest.fixture
def browser() -> Iterator[Browser]:
    """The system's Chromium."""
    with chromium() as running:
        yield running
