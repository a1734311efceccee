import pytest

from hostd.config.store import ConfigStore
from runtime_bridge import HostError


def store(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    return ConfigStore(tmp_path / "config.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model_context_window = true", "model_context_window.*must be a number"),
        ("http_port = 70000", "http_port"),
        ('[plugins.memory]\nenabled = "no"', "plugins.memory.*true or false"),
        ("[plugins.memory]\nenabled = 0", "plugins.memory.*true or false"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused(tmp_path, text, cause):
    with pytest.raises(HostError, match=cause):
        store(tmp_path, text)


@pytest.mark.parametrize("table", ["mcp_servers.a.env", "projects.a"])
def test_a_setting_that_was_added_below_a_table_is_warned_about(tmp_path, table):
    [warning] = store(tmp_path, f'[{table}]\nsandbox_mode = "read-only"').warnings
    assert f"sandbox_mode has no effect under [{table}]" in warning


def test_a_profile_may_hold_such_a_setting(tmp_path):
    assert store(tmp_path, '[profiles.a]\nsandbox_mode = "read-only"').warnings == []


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("model_context_window", '"8000"', 8000),
        ("model_providers.a.request_max_retries", '"3"', 3),
        ("sandbox_workspace_write.network_access", '"false"', False),
        ("plugins.memory.enabled", '"False"', False),
        ("unknown.size", '"7"', "7"),
    ],
)
def test_a_quoted_value_is_shown_as_it_was_understood(tmp_path, key, typed, meant):
    shown = store(tmp_path, f"{key} = {typed}").get(key)["value"]
    assert (shown, type(shown)) == (meant, type(meant))
