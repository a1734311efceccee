import pytest

from hostd.testing import ScratchHost
from tests.runtimes import codex_harness


@pytest.fixture
def codex_host(tmp_path, model):
    """Makes a Host whose runtime is the real Codex. `settings` go under [plugins.codex].

    Codex starts its sandbox three times a turn, so only tests that are about it ask for it.
    """

    def make(config="", settings="", *, sandbox=False, **options):
        config += "" if sandbox else '\nsandbox_mode = "danger-full-access"'
        config = f'runtime = "codex"\n{config}\n{codex_harness.config(model, settings)}'
        return ScratchHost(tmp_path, model, config, **options)

    return make


@pytest.fixture
async def host(anyio_backend, codex_host):
    async with codex_host() as host:
        yield host
