"""A model's window and price: from its server, the catalogue, the config or a refusal."""

import pytest

from hostd.models.catalogue import look_up
from hostd.models.known import priced
from hostd.models.routes import KNOWN
from hostd.testing import Call, Fail, Say, ScratchHost
from hostd.turns.window import token_limit
from hostd_models.failures import failure_from_response
from hostd_models.parser import stated_cost
from runtime_bridge import ModelInfo, ModelRoute, Price, Usage

pytestmark = pytest.mark.usefixtures("few_plugins")

TIERS = (
    Price(input=2, output=10, cached=0.1, cache_write=4),
    Price(input=4, output=20, above=1_000),
)
LOADED = {"models": [{"name": "scripted:latest", "context_length": 4_096}]}


def listing(**fields):
    return {"/v1/models": {"data": [{"id": "scripted", **fields}]}}


async def window(host, **params):
    return (await host.call("model.describe", **params))["context_window"]


async def test_each_kind_of_server_tells_its_window(host, model):
    lm_studio = {"id": "scripted", "max_context_length": 99_999, "loaded_context_length": 6}
    servers = {
        4_096: listing() | {"/api/ps": LOADED},
        2: listing(owned_by="vllm", max_model_len=2),
        3: listing(owned_by="llamacpp", meta={"n_ctx": 3, "n_ctx_train": 99_999}),
        5: listing() | {"/props": {"default_generation_settings": {"n_ctx": 5}}},
        6: listing() | {"/api/v0/models": {"data": [lm_studio]}},
        7: listing(context_length=7),
        8: listing(max_input_tokens=8),
        None: {
            "/v1/models": {"data": [7, {"id": "scripted", "context_length": "x", "pricing": 1}]}
        },
    }
    for size, model.pages in servers.items():
        listed = {"provider": "scripted", "context_window": size}
        models = (await host.call("model.list"))["models"]
        assert any(listed.items() <= each.items() for each in models)
        assert await window(host) == size


async def test_a_provider_without_a_list_offers_its_default_and_says_why(host, model):
    model.pages["/v1/models"] = Fail(401)
    listed = await host.call("model.list", provider="scripted")
    assert ([each["model"] for each in listed["models"]], len(listed["problems"])) == (
        ["scripted"],
        1,
    )


async def test_a_configured_window_belongs_to_the_configured_model(tmp_path, model):
    model.pages["/v1/models"] = {"data": [{"id": "other", "context_length": 90_000}]}
    async with ScratchHost(tmp_path, model, "model_context_window = 8000") as host:
        other = await host.session(model="other")
        assert (await window(host), await window(host, session_id=other)) == (8_000, 90_000)


async def test_a_window_that_a_refusal_names_outlasts_a_restart(tmp_path, model):
    scratch = ScratchHost(tmp_path, model)
    model.script(Fail(400, "prompt is too long: 210000 tokens > 200000 maximum"))
    async with scratch as host:
        await host.run("go")
    async with scratch as host:
        other = await host.session(model="other")
        assert (await window(host), await window(host, session_id=other)) == (200_000, None)


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("This model's maximum context length is 128,000 tokens. You requested 130000.", 128_000),
        ("request (8922 tokens) exceeds the available context size (2048 tokens)", 2_048),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("input length and max_tokens exceed context limit: 190000 + 32000 > 200000", 200_000),
        ("count (9) exceeds the maximum number of tokens allowed (1048576).", 1_048_576),
        ("Request too large for m on tokens per min: the limit of 30000", None),
        ("Your input exceeds the context window of this model.", None),
        ("This model's maximum context length is 128k tokens.", 128_000),
        ("The maximum context length is 131.072 tokens.", None),
        ("request_too_large: the body is over the limit of 1024 KB", None),
        ("request_too_large: the body is over the limit of 4096KiB", None),
        ("request_too_large: the PDF is over the limit of 100 pages", None),
        ("Input is too long: over the limit of 30,000 characters", None),
    ],
)
def test_a_refusal_s_window_is_read(words, named):
    error = failure_from_response(400, {}, words.encode()).explain(ModelRoute("p", "", ""), "")
    assert (error.kind, error.context_window) == ("window_exceeded", named)


async def test_ollama_gets_no_request_that_it_would_cut(tmp_path, model):
    model.pages = {"/api/ps": LOADED, "/api/chat": {"prompt_eval_count": 4_000}}
    model.default = "ok"
    async with ScratchHost(tmp_path, model, wire_api="chat") as host:
        assert (await host.run("1 " * 1_500))["usage"]["cost"] == 0
        assert model.requests[0].body["max_tokens"] == 96
        model.pages["/api/chat"] = Fail(400, "the input length exceeds the context length")
        result = await host.run("1 " * 3_000)
    assert (result["error_kind"], len(model.requests)) == ("window_exceeded", 1)
    assert "OLLAMA_CONTEXT_LENGTH" in result["error"]


def test_a_price_counts_the_cache_and_the_tier():
    usage = Usage(input_tokens=1_000, cached_tokens=500, cache_write_tokens=100, output_tokens=10)
    assert priced(usage, TIERS).cost == pytest.approx((800 + 50 + 400 + 100) / 1e6)
    assert priced(Usage(input_tokens=2_000, cached_tokens=9), TIERS).cost == pytest.approx(0.008)
    assert priced(Usage(input_tokens=5, cost=7), TIERS).cost == 7
    assert (priced(usage, TIERS) + priced(usage, ())).cost is None


@pytest.mark.parametrize(
    ("pricing", "cost"),
    [
        ({"prompt": "0.000002", "completion": "0"}, 0.006),
        ({"prompt": "0.000002", "completion": "0", "input_cache_read": None}, 0.006),
        (
            {
                "prompt": "0.000002",
                "completion": "0",
                "overrides": [{"min_prompt_tokens": 2_000, "prompt": "0.000004"}],
            },
            0.012,
        ),
        ({"prompt": "-1", "completion": "-1"}, None),
        ({"prompt": 0.3, "completion": 1.2}, None),  # for a million tokens, as some servers list it
    ],
)
async def test_a_server_s_list_of_prices_gives_a_turn_its_cost(host, model, pricing, cost):
    model.pages = listing(context_length=900_000, pricing=pricing)
    model.script(Say("ok", input_tokens=3_000))
    assert (await host.run("go"))["usage"]["cost"] == pytest.approx(cost)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.5),
        ({"cost": 0}, 0),
        ({"cost": "free"}, None),
        ({"cost": -1}, None),
    ],
)
def test_a_response_s_own_cost_is_read(usage, cost):
    assert stated_cost(usage) == cost


def test_room_is_made_before_a_higher_tier_unless_a_limit_is_set():
    route = ModelRoute("p", "chat", "m", context_window=9_000, info=ModelInfo(prices=TIERS))
    assert [token_limit(route, set_to) for set_to in (None, 8_000, 99_000)] == [900, 8_000, 7_200]


async def test_a_turn_has_a_cost_and_a_budget_in_dollars_ends_it(host, model):
    (host.home / "policy.toml").write_text("[budget.turn]\ndollars = 0.5")
    model.default = [Say(input_tokens=3_000), Call("update_plan", {"plan": []})]
    assert ((await host.run("go"))["error_kind"], model.requests) == ("budget", [])
    price = {"scripted": {"input": 100, "output": 0}}
    await host.call("config.set", key="model_providers.scripted.prices", value=price)
    result = await host.run("go")
    assert (result["error_kind"], result["usage"]["cost"]) == ("budget", pytest.approx(0.6))
    assert (await host.call("audit.summary"))["usage"][0]["cost"] == pytest.approx(0.6)


@pytest.mark.slow
async def test_a_hosted_model_s_window_and_price_come_from_the_catalogue(host, model):
    model.default = "ok"
    session = await host.session(model="claude-haiku-4-5")
    assert await window(host, session_id=session) == 200_000
    assert (await host.run("go", session))["usage"]["cost"] > 0
    assert (await host.run("go"))["usage"]["cost"] is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai", "anthropic", "deepseek"])
def test_the_catalogue_knows_each_default_model(name):
    [entry] = look_up(KNOWN[name].base_url, [KNOWN[name].model])
    assert entry["context_window"]
    assert entry["prices"]
