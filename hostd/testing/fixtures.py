"""pytest fixtures. Turn them on with `pytest_plugins = ["hostd.testing.fixtures"]`."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

from . import ScratchHost, ScriptedModel, assert_no_leaks


@pytest.fixture
def anyio_backend() -> str:
    """Run async tests on asyncio, which the Host requires."""
    return "asyncio"


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    """A model server on loopback. Give it replies with `model.script(...)`."""
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def host(
    anyio_backend: str, tmp_path: Path, model: ScriptedModel
) -> AsyncIterator[ScratchHost]:
    """A running Host in a scratch home, whose provider is `model`."""
    async with ScratchHost(tmp_path, model) as scratch:
        yield scratch


@pytest.fixture
async def no_leaks(anyio_backend: str) -> AsyncIterator[None]:
    """Fails the test if it leaves a task, timer, thread, descriptor or child behind."""
    async with assert_no_leaks():
        yield
