from dataclasses import replace

import pytest

from hostd.testing.scripted import ScriptedModel
from hostd_models import anthropic, chat, responses
from hostd_models.client import HttpClient
from hostd_models.provider import HttpProvider
from runtime_bridge import Message, ModelRequest, ModelRoute, Text

WIRES = [responses.WIRE, chat.WIRE, anthropic.WIRE]


@pytest.fixture(params=[wire.name for wire in WIRES])
def wire_api(request):
    return request.param


@pytest.fixture
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
async def ask(server):
    """Asks the scripted server. Further keywords change the route."""
    client = HttpClient()
    providers = {w.name: HttpProvider(w, client, lambda *event, **fields: None) for w in WIRES}

    async def ask(wire_api, *surface, tools=(), on_delta=lambda delta: None, **changes):
        route = replace(ModelRoute("mine", wire_api, "m", base_url=server.url), **changes)
        surface = [Message("user", (Text("hello"),)), *surface]
        request = ModelRequest(route, "Be brief.", surface, tools=tools, cache_key="session-1")
        return await providers[wire_api].complete(request, on_delta)

    yield ask
    await client.aclose()
