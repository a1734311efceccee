import os
from pathlib import Path

import pytest

from hostd.testing import ScratchHost
from tests.runtimes import codex_harness


@pytest.fixture(autouse=True)
def quick_start(few_plugins):
    defaults = Path(os.environ["HOSTD_SYSTEM_CONFIG"])
    defaults.write_text(defaults.read_text().replace("plugins.codex.", "plugins.acp."))


@pytest.fixture
def codex_host(tmp_path, model):
    """Makes a Host whose runtime is the real Codex. `settings` go under [plugins.codex].

    Codex starts its sandbox three times a turn, so only tests that are about it ask for it.
    """

    def make(config="", settings="", *, sandbox=False, command=None):
        config += "" if sandbox else '\nsandbox_mode = "danger-full-access"'
        config = f'runtime = "codex"\n{config}\n{codex_harness.config(model, settings, command)}'
        return ScratchHost(tmp_path, model, config)

    return make


@pytest.fixture
async def host(anyio_backend, codex_host):
    async with codex_host() as host:
        yield host


@pytest.fixture
def without_namespaces(tmp_path):
    """The real Codex, in a place where no user namespace can be made."""
    wrapper = tmp_path / "codex-without-namespaces"
    wrapper.write_text(
        f"#!/bin/sh\nset -- '{codex_harness.program()}' \"$@\"\n"
        'unshare -Ur true 2>/dev/null || exec "$@"\n'
        "exec unshare -Ur sh -c"
        """ 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"' - "$@"\n"""
    )
    wrapper.chmod(0o755)
    return wrapper
