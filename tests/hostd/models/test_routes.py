import json

import pytest

from hostd.config.schema import Config
from hostd.models.routes import Choice, resolve
from hostd.testing import Call, Cut, Fail, Hold
from runtime_bridge import HostError


def route_for(config=None, model=None, **env):
    return resolve(Config.model_validate(config or {}), Choice(model), env, env.get)


def test_with_nothing_configured_a_known_key_is_used_and_named():
    route, notice = route_for(ANTHROPIC_API_KEY="k")
    assert (route.provider, route.wire_api, route.api_key) == ("anthropic", "anthropic", "k")
    assert "ANTHROPIC_API_KEY" in notice
    both = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a"}
    assert route_for(model="claude-haiku-5-5", **both)[0].api_key == "a"


def test_the_local_model_is_the_last_resort_and_never_a_fallback():
    assert route_for()[0].provider == "local"
    for config in ({"model_provider": "openai"}, {"model": "gpt-5.5"}):
        with pytest.raises(HostError, match="OPENAI_API_KEY"):
            route_for(config)


def test_a_model_s_name_can_carry_its_provider():
    for config, model in (({}, "ollama:qwen3:8b"), ({"model": "ollama:qwen3:8b"}, None)):
        route, _ = route_for(config, model, OPENAI_API_KEY="k")
        assert (route.provider, route.model, route.api_key) == ("ollama", "qwen3:8b", None)


def test_a_known_name_with_another_url_does_not_inherit_the_known_key():
    providers = {"openai": {"base_url": "http://127.0.0.1:1/v1"}}
    route, _ = route_for({"model_providers": providers}, "m", OPENAI_API_KEY="k")
    assert route.api_key is None


def test_an_unknown_provider_lists_the_known_ones():
    with pytest.raises(HostError, match=r"\[model_providers.typo\].*ollama"):
        route_for({"model_provider": "typo", "model": "m"})


async def test_a_key_comes_from_the_client_or_from_codex_s_auth_file(host, model):
    await host.call("config.set", key="model_providers.scripted.env_key", value="OPENAI_API_KEY")
    model.default = "ok"
    assert (await host.run("go"))["error_kind"] == "auth"
    codex = {"auth_mode": "apikey", "OPENAI_API_KEY": "stored", "tokens": None}
    (host.home / "auth.json").write_text("\ufeff" + json.dumps(codex))
    await host.run("go")
    await host.run("go", env={"OPENAI_API_KEY": "exported\n"})
    sent = [request.headers["authorization"] for request in model.requests]
    assert sent == ["Bearer stored", "Bearer exported"]


@pytest.mark.slow
async def test_a_cut_or_silent_stream_is_retried_with_no_half_call_and_no_doubled_text(host, model):
    ran = []
    host.bridge().add_tool("act", lambda what: ran.append(what))
    await host.call("config.set", key="model_providers.scripted.stream_idle_timeout_ms", value=1000)
    call = Call("act", {"what": "once"})
    model.script(Cut(["Doing ", call]), call, Hold("Do"), "Done")
    result = await host.run("go", session := await host.session())
    assert (result["text"], ran) == ("Done", ["once"])
    assert [message["text"] for message in await host.events(session, "message")] == [
        "go",
        "",
        "Done",
    ]


@pytest.mark.parametrize(
    ("failure", "kind", "requests"),
    [
        (Fail(401), "auth", 1),
        (Fail(429, "quota", code="insufficient_quota"), "quota", 1),
        (Fail(429, retry_after=0), "rate_limit", 5),
        (Fail(429, retry_after=3_600), "rate_limit", 1),
    ],
)
async def test_only_passing_failures_are_retried_and_only_up_to_the_cap(
    host, model, failure, kind, requests
):
    await host.call("config.set", key="model_providers.scripted.request_max_retries", value=4)
    model.default = failure
    result = await host.run("go")
    assert (result["status"], result["error_kind"], len(model.requests)) == (
        "failed",
        kind,
        requests,
    )


async def test_a_command_s_token_that_is_refused_is_renewed_once(host, model, tmp_path):
    counting = f"echo >> {tmp_path}/runs; echo token-$(($(wc -l < {tmp_path}/runs)))"
    auth = {"command": "sh", "args": ["-c", counting], "refresh_interval_ms": 0}
    await host.call("config.set", key="model_providers.scripted.auth", value=auth)
    host.bridge().add_tool("act", lambda: "acted")
    model.script(Fail(401), Call("act"), Fail(401), Fail(401))
    assert (await host.run("go"))["error_kind"] == "auth"
    sent = [request.headers["authorization"][-1] for request in model.requests]
    assert sent == ["1", "2", "2", "3"]


def test_codex_s_key_for_another_openai_address_is_followed():
    config = {"openai_base_url": "https://proxy.test/v1"}
    assert route_for(config, OPENAI_API_KEY="k")[0].base_url == "https://proxy.test/v1"


async def test_a_wait_that_is_too_long_is_named(host, model):
    model.default = Fail(429, retry_after=3_000)
    assert "a wait of 3000 s" in (await host.run("go"))["error"]


@pytest.mark.parametrize(
    ("model", "keys", "goes_to"),
    [
        ("anthropic/claude-x", "OPENAI OPENROUTER", ("openrouter", "anthropic/claude-x")),
        ("qwen/qwen3", "ANTHROPIC OPENROUTER", ("openrouter", "qwen/qwen3")),
        ("anthropic/claude-x", "OPENAI ANTHROPIC", ("anthropic", "claude-x")),
        ("o3", "OPENAI OPENROUTER", ("openai", "o3")),
    ],
)
def test_a_model_goes_to_a_provider_that_has_it(model, keys, goes_to):
    route, _ = route_for(model=model, **{f"{name}_API_KEY": "k" for name in keys.split()})
    assert (route.provider, route.model) == goes_to


def test_a_vendor_gets_another_s_model_only_where_it_is_a_relay():
    with pytest.raises(HostError, match="ANTHROPIC_API_KEY"):
        route_for(model="claude-x", OPENAI_API_KEY="k")
    relay = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": "https://relay.test/v1"}
    assert route_for(model="claude-x", **relay)[0].provider == "openai"


def test_codex_s_own_effort_becomes_one_that_servers_take():
    route, _ = route_for({"model_reasoning_effort": "Ultra"}, OPENAI_API_KEY="k")
    assert route.reasoning_effort == "xhigh"
