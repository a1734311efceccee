import os

import pytest

from hostd.client import SyncClient, stop_daemon
from hostd.testing.scripted import ScriptedModel


@pytest.fixture(scope="module", autouse=True)
def _no_real_environment(tmp_path_factory):
    """A daemon that a client starts inherits this process's environment."""
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - {"PATH"}:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("user")))
        yield


@pytest.fixture(scope="module")
def running_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    SyncClient(home).close()
    yield home
    stop_daemon(home)


@pytest.fixture
def model(running_home):
    with ScriptedModel() as model, SyncClient(running_home) as client:
        (running_home / "config.toml").write_text(
            'model = "m"\nmodel_provider = "scripted"\nsandbox_mode = "danger-full-access"\n'
            f'[model_providers.scripted]\nbase_url = "{model.url}"\n'
        )
        client.call("config.reload")
        yield model
