import itertools
import json
import os
import tomllib

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostd.client import Client, RpcError
from hostd.config.editing import with_value
from hostd.config.redaction import HIDDEN, redacted
from hostd.config.store import ConfigStore
from runtime_bridge import HostError
from runtime_bridge.kernel import MAX_TEXT_FILE


def store_of(tmp_path, content):
    path = tmp_path / "config.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ConfigStore(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = '# mine\r\nmodel = "é"\r\nsandbox_mode = "Read_Only"\r\napproval_policy = "on-failure"'
    config = store_of(tmp_path, text.encode(encoding)).current
    assert (config.model, config.sandbox_mode) == ("é", "read-only")
    assert config.approval_policy == "on-request"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('model = "a"\nmodel = ', "line 2"),
        (b'\nmodel = "\xe9"', "line 2 is not UTF-8"),
        ("sandbox_mode = 'loose'", "sandbox_mode.*workspace-write"),
        ("model =\xa0'a'", "line 1.*no-break space"),
        ("model = \u201ca\u201d", "line 1.*left double quotation mark"),
        ("profile = 'work'", r"no \[profiles.work\]"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(HostError, match=f"config.toml: .*{cause}"):
        store_of(tmp_path, content)


def test_an_unknown_key_is_a_warning_with_the_nearest_known_one(tmp_path):
    first, second = store_of(tmp_path, "modle = 1\n[model_providers.a]\nBase_URL = ''").warnings
    assert "Did you mean model?" in first
    assert "model_providers.a.Base_URL" in second
    assert "Did you mean base_url?" in second


def test_the_user_s_file_lies_over_the_company_s_and_a_profile_over_both(tmp_path):
    with open(os.environ["HOSTD_SYSTEM_CONFIG"], "w") as system:  # noqa: PTH123
        system.write("model = 'a'\nruntime = 'r'\n[model_providers.p]\nbase_url = 'u'")
    own = (
        "model = 'b'\nprofile = 'x'\n[model_providers.p]\nenv_key = 'K'\n[profiles.x]\nmodel = 'c'"
    )
    config = store_of(tmp_path, own).current
    provider = config.model_providers["p"]
    assert (config.model, config.runtime, provider.base_url, provider.env_key) == (
        "c",
        "r",
        "u",
        "K",
    )


async def test_a_saved_edit_is_applied_and_a_bad_one_changes_nothing(host):
    path, changed, keys = host.home / "config.toml", anyio.Event(), []
    host.bridge().listen(
        "config.changed", lambda event: (keys.extend(event["keys"]), changed.set())
    )
    path.write_text(good := path.read_text() + "[harnesses.a]\nremote = true\n")
    await changed.wait()
    assert keys == ["harnesses.a"]
    path.write_text(good + "oops\n")
    shown = await host.call("config.get", key="model")
    assert shown["value"] == "scripted"
    assert f"line {good.count(chr(10)) + 1}" in shown["error"]
    assert shown["error"] in (await host.call("host.info"))["warnings"][0]
    with pytest.raises(RpcError, match="line"):
        await host.call("config.set", key="model", value="x")
    assert path.read_text() == good + "oops\n"


async def test_twenty_writers_all_land_and_comments_survive(host):
    path = host.home / "config.toml"
    real = path.rename(host.home / "dotfiles.toml")
    path.symlink_to(real)
    real.write_bytes(b"# keep me\r\nmodel = 'a'  # and me\r\n")

    async def write(number):
        async with Client(host.home, start=False) as client:
            await client.call("config.set", {"key": f"projects.p{number}.n", "value": number})

    async with anyio.create_task_group() as writers:
        for number in range(20):
            writers.start_soon(write, number)
    text = real.read_bytes().decode()
    assert text.startswith("# keep me\r\nmodel = 'a'  # and me\r\n")
    assert "\n" not in text.replace("\r\n", "")
    assert tomllib.loads(text)["projects"] == {f"p{n}": {"n": n} for n in range(20)}


async def test_a_refused_or_interrupted_write_leaves_the_file_whole(host, monkeypatch):
    path = host.home / "config.toml"
    before = path.read_text()
    for key, value in [("sandbox_mode", "loose"), ("model.deeper", 1), ("a b", 1), ("x", [None])]:
        with pytest.raises(RpcError) as refused:
            await host.call("config.set", key=key, value=value)
        assert refused.value.kind != "internal"

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", fail)
        with pytest.raises(RpcError, match="No space"):
            await host.call("config.set", key="model", value="b")
    assert path.read_text() == before
    assert not list(host.home.glob(".config*"))


async def test_no_secret_is_returned(host):
    server = {
        "enabled": False,
        "args": ["--token", "hunter2", "--api-key=hunter2", "visible", "X-Key: hunter2"],
        "url": "https://me:hunter2@example.test/mcp?sig=hunter2",
        "env": {"ANYTHING": "hunter2"},
    }
    await host.call("config.set", key="mcp_servers.a", value=server)
    await host.call(
        "config.set", key="model_providers.b.experimental_bearer_token", value="hunter2"
    )
    await host.call("credentials.set", name="MY_KEY", value="hunter2")
    shown = [await host.call(method) for method in ("config.get", "credentials.status")]
    assert "hunter2" not in json.dumps(shown)
    assert "visible" in json.dumps(shown)
    assert {"name": "MY_KEY", "present": True, "source": "auth.json"} in shown[1]["credentials"]
    assert (host.home / "auth.json").stat().st_mode & 0o777 == 0o600
    with pytest.raises(RpcError, match="overwrite a secret"):
        await host.call("config.set", key="mcp_servers", value=shown[0]["config"]["mcp_servers"])


@pytest.mark.parametrize(
    "token",
    ["k3J9xQ2mZ7pL4vB8nR1t", "QwErTyUiOpAsDfGhJkLzXcVb", "7c9e6679-7425-40de-944b-e07fc1f90ae7"],
)
def test_a_random_value_in_a_url_or_an_argument_is_hidden(token):
    plain = ["-y", "@modelcontextprotocol/server-github", f"/srv/{token}/main.py"]
    server = {"url": f"https://example.test/s/{token}/mcp", "args": [*plain, f"tok_{token}"]}
    assert redacted(server) == {
        "url": f"https://example.test/s/{HIDDEN}/mcp",
        "args": [*plain, HIDDEN],
    }


NAMES = st.sampled_from(["a", "b.c", "d e"])
VALUES = st.none() | st.integers(0, 9) | st.text(max_size=5) | st.lists(st.booleans(), max_size=2)


@given(st.lists(st.tuples(st.lists(NAMES, max_size=2), st.sampled_from("xy"), VALUES), max_size=8))
def test_any_edits_read_back_as_they_were_made(edits):
    text, expected = "# note\n", {}
    for tables, key, value in edits:
        text = with_value(text, [*tables, key], value)
        expected[*tables, key] = value
    assert "# note" in text
    for path, value in expected.items():
        found = tomllib.loads(text)
        for part in path[:-1]:
            found = found.get(part, {})
        assert found.get(path[-1]) == value


@pytest.mark.parametrize(
    "tables",
    [
        {"args": ["--header", "Authorization: Basic hunter2"]},
        {"args": ["run", "-e", "GITHUB_PAT=hunter2"]},
        {"args": ["--auth", "hunter2"]},
        {"shell_environment_policy": {"set": {"ANYTHING": "hunter2"}}},
        {"api_keys": ["hunter2"]},
        {"credentials": {"github": "hunter2"}},
        {"password": 2222},
        {"args": ["--pass", "hunter2"]},
        {"args": ["--db-pwd=hunter2"]},
        {"args": ["Server=db;Uid=me;Pwd=hunter2"]},
        {"args": ["--user", "me:hunter2"]},
        {"command": "curl -u me:hunter2 localhost"},
        {"args": ["me:hunter2@tcp(db)/app"]},
        {"passphrase": "hunter2"},
        {"cookie": "hunter2"},
    ],
)
def test_a_secret_is_hidden_however_it_is_spelled(tables):
    assert "2" not in json.dumps(redacted(tables))


def test_names_and_numbers_that_only_sound_secret_are_shown():
    tables = {"env_key": "A", "bearer_token_env_var": "B", "model_max_output_tokens": 5}
    tables |= {"auth": {"command": "sign-in"}, "mcp_servers": {"monkey": {"command": "run"}}}
    tables |= {"pass": ["NPM_TOKEN"], "args": ["--bypass", "cache", "git@host:a/b", "npm:a@1"]}
    assert redacted(tables) == tables


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        pytest.param("é" * (MAX_TEXT_FILE // 2), "4 MiB", id="large"),
        pytest.param("half of an emoji: \ud83d", "not valid Unicode", id="surrogate"),
        pytest.param(json.loads("[" * 400 + "]" * 400), "nested too deeply", id="deep"),
    ],
)
async def test_what_could_not_be_read_again_is_not_written(host, value, cause):
    before = (host.home / "config.toml").read_text()
    with pytest.raises(RpcError, match=cause):
        await host.call("config.set", key="developer_instructions", value=value)
    with pytest.raises(RpcError, match=cause):
        await host.call("agent.save", name="mine", preset={"instructions": value})
    assert (host.home / "config.toml").read_text() == before
    assert not (host.home / "agents/mine.toml").exists()


LAYOUTS = [
    'a.a.x = 1\na.b.x = 2\nsandbox_mode = "read-only"\n',
    "a.a.x = 1\nz = 0\na.b.x = 2\n[b.a]\nx = 3\n",
    "[a]\na.x = 1\nz = 0\n[b]\nz = 0\n[a.b]\nx = 2\n",
    "a = {a = {x = 1}, b.x = 2}\nz = 0\n",
    "[a.a]\nx = 1\n[b]\nz = 0\n[a.b]\nx = 2",
]


@pytest.mark.parametrize("text", LAYOUTS)
def test_an_edit_moves_no_other_key_however_the_file_is_laid_out(text):
    paths = ["a", "c.x", "a.a", "a.c", "a.a.x", "a.a.y", "a.b.x", "a.c.y.z", "b.c"]
    for path, value in itertools.product(paths, [7, {"k": {"n": 1}}, [{"k": 1}]]):
        *parents, key = path.split(".")
        table = expected = tomllib.loads(text)
        for parent in parents:
            table = table.setdefault(parent, {})
        table[key] = value
        edited = with_value(text, path.split("."), value)
        assert tomllib.loads(edited) == expected, edited


async def test_a_number_that_json_lacks_is_shown_as_text(host):
    (host.home / "config.toml").write_text("[projects.a]\nlimits = [inf, nan, 1.5]")
    shown = await host.call("config.get", key="projects.a.limits")
    assert shown["value"] == ["inf", "nan", 1.5]
