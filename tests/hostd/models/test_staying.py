"""A session changes provider only when someone chooses that."""

import json

import pytest

from hostd.config.schema import Config
from hostd.models.routes import Choice, destination
from hostd.sessions.destination import Destination, Destinations
from hostd.testing import Call, ScratchHost, ScriptedModel
from runtime_bridge import HostError

KEYS = {"OPENAI_API_KEY": "one", "ANTHROPIC_API_KEY": "two"}
TWO = {"model_providers": {name: {"base_url": f"http://{name}.test"} for name in ("mine", "more")}}


@pytest.fixture
def other():
    with ScriptedModel() as other:
        yield other


@pytest.fixture
def scratch(tmp_path, model, other):
    """One provider, no `model_provider`, and `openai` moved to the other server."""
    host = ScratchHost(tmp_path, model)
    (host.home / "config.toml").write_text(
        f'model = "m"\nopenai_base_url = "{other.url}"\n'
        f'[model_providers.mine]\nbase_url = "{model.url}"\nwire_api = "responses"\n'
    )
    return host


async def change_the_default(host, other):
    with (host.home / "config.toml").open("a") as config:
        config.write(f'[model_providers.second]\nbase_url = "{other.url}"\n')
    await host.call("credentials.set", name="OPENAI_API_KEY", value="made-up-key")


async def test_all_that_belongs_to_a_session_stays_until_a_provider_is_named(scratch, model, other):
    async with scratch as host:
        model.script("first")
        await host.run("go", session := await host.session())
        await change_the_default(host, other)
        model.script("open")
        assert (await host.run("go", session))["text"] == "open"
    async with scratch as host:
        fork = (await host.call("session.fork", session_id=session))["session_id"]
        model.script(Call("spawn_agents", {"tasks": ["look"]}), "child", "parent", "summary")
        assert (await host.run("go", fork))["text"] == "parent"
        assert (await host.call("session.compact", session_id=session))["compacted"]
        models = await host.bridge().require("models")
        assert ((await models.route(session)).provider, other.requests) == ("mine", [])

        other.script("new", "moved")
        assert (await host.run("go"))["text"] == "new"
        await host.call("session.update", session_id=session, model="openai:m")
        assert (await host.run("go", session))["text"] == "moved"


async def test_a_log_without_routes_sends_nothing_where_it_is_in_doubt(scratch, model, other):
    async with scratch as host:
        model.script("first")
        await host.run("go", session := await host.session())
        await change_the_default(host, other)
    log = scratch.home / "sessions" / session / "rollout.jsonl"
    events = [json.loads(line) for line in log.read_text().splitlines()]
    old = [{k: v for k, v in e.items() if k not in ("route", "provider_data")} for e in events]
    log.write_text("".join(json.dumps(event) + "\n" for event in old))
    async with scratch as host:
        for _ in range(2):
            assert (await host.run("go", session))["error_kind"] == "invalid_config"
        config = host.home / "config.toml"
        config.write_text(config.read_text().replace(other.url, other.url.replace(".1:", ".2:")))
        model.script("by the audit record")
        assert (await host.run("go", session))["text"] == "by the audit record"
    assert other.requests == []


def provider(history, named=None, env=KEYS, **config):
    choice = Choice(named, history=history)
    return destination(Config.model_validate(config), choice, env, env.get)[0].provider


@pytest.mark.parametrize(
    ("last", "model", "config", "expected"),
    [
        ("local", None, {}, "local"),
        ("anthropic", None, {}, "anthropic"),
        ("anthropic", "gpt-5.5", {}, "openai"),
        ("anthropic", "unheard-of", {}, "anthropic"),
        ("mine", "gpt-5.5", TWO, "mine"),
        ("mine", None, TWO | {"model": "gpt-5.5"}, "mine"),
        ("mine", None, TWO | {"model_provider": "more", "model": "m"}, "more"),
        ("openai", "small.gguf", {}, "local"),
    ],
)
def test_what_counts_as_a_choice(last, model, config, expected):
    assert provider(Destinations(Destination(last, "m")), model, **config) == expected


@pytest.mark.parametrize(
    "history",
    [
        Destinations(Destination("removed", "m")),
        Destinations(Destination("openai", "m", moved_to="relay.test")),
        Destinations(audited_host="127.0.0.1"),
        Destinations(),
    ],
)
def test_no_other_provider_stands_in_for_one_that_is_gone_or_unknown(history):
    with pytest.raises(HostError) as raised:
        provider(history)
    assert raised.value.kind == "invalid_config"
