"""A config.toml that was copied from Codex restricts what it did there."""

import tomllib

import pytest

from hostd.cli.chat.composer import Composer
from hostd.config.schema import Config
from hostd.config.store import ConfigStore
from hostd.translation.codex.config import translate
from hostd.translation.codex.copied import with_restrictions
from runtime_bridge import HostError

ONLINE = "sandbox_workspace_write.network_access = true\n"


def store_of(tmp_path, text):
    (path := tmp_path / "config.toml").write_text(text)
    return ConfigStore(path, with_restrictions)


@pytest.mark.parametrize(
    ("proxy", "allowed"),
    [
        (" = true", []),
        ('.domains = {"**.a.org" = "allow"}', ["a.org", "*.a.org"]),
        (' = {mode = "limited", domains = {a = "allow"}}', []),
        (".domains = 3", []),
    ],
)
def test_a_proxy_keeps_the_network_closed_but_for_its_domains(tmp_path, proxy, allowed):
    store = store_of(tmp_path, f"{ONLINE}features.network_proxy{proxy}")
    settings = store.current.sandbox_workspace_write
    assert (settings.is_open, settings.allowed_hosts) == (False, allowed)


@pytest.mark.parametrize(
    "text",
    [
        'approval_policy = "never"\nmcp_servers.a.command = "a"',
        'forced_login_method = "chatgpt"',
        'forced_chatgpt_workspace_id = "a"',
        'notify = ["notify-send"]',
        "future_denylist = [1]",
        "features.memories = false\nagents.max_depth = 1",
        'shell_environment_policy = {inherit = "core", ignore_default_excludes = false}',
    ],
)
def test_a_copy_has_the_settings_of_an_import(tmp_path, text):
    copied = store_of(tmp_path, text).current
    imported = Config.model_validate(translate(tomllib.loads(text)).settings)
    compared = Config.model_fields.keys() - {"model_provider"}
    assert copied.model_dump(include=compared) == imported.model_dump(include=compared)


def test_a_profile_s_restrictions_hold_in_its_sessions_alone(tmp_path):
    profile = '[profiles.a]\nweb_search = "disabled"\nfeatures.network_proxy = true'
    store = store_of(tmp_path, f"{ONLINE}features.network_proxy = false\n{profile}")
    configs = store.current, store.overridden({"profile": "a"})
    assert [each.sandbox_workspace_write.is_open for each in configs] == [True, False]
    assert [each.rules for each in configs] == [[], [{"tool": "web_search", "decision": "deny"}]]


def test_a_permission_profile_grants_nothing_without_an_import(tmp_path):
    text = 'default_permissions = ":danger-full-access"'
    assert store_of(tmp_path, text).current.sandbox_mode == "workspace-write"


def test_a_folder_s_settings_lie_between_the_file_s_and_a_chosen_profile(tmp_path):
    store = store_of(
        tmp_path,
        'model = "file"\nprofiles.a.model = "profile"\n'
        '[projects."/a".settings]\nmodel = "folder"\nsandbox_mode = "read-only"',
    )
    assert [store.overridden(cwd=cwd).model for cwd in ("/ab", "/a/b")] == ["file", "folder"]
    chosen = store.overridden({"profile": "a"}, cwd="/a")
    assert (chosen.model, chosen.sandbox_mode, store.warnings) == ("profile", "read-only", [])
    with pytest.raises(HostError):
        store_of(tmp_path, 'projects."/a".settings.sandbox_mod = "read-only"')


@pytest.mark.parametrize(
    ("table", "kept"), [({"persistence": "none"}, []), ({"max_bytes": 90}, ["c", "b"])]
)
def test_the_chat_keeps_no_more_history_than_it_may(tmp_path, table, kept):
    history = Composer(tmp_path / "history", print).history
    history.configure(table)
    for text in "abc":
        history.store_string(text)
    assert list(history.load_history_strings()) == kept
