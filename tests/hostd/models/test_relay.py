import asyncio
from dataclasses import replace

from runtime_bridge import Provider


async def test_a_request_that_one_provider_hands_to_another_counts_once(host, model):
    bridge, heard = host.bridge(), asyncio.Queue()
    models = await bridge.require("models")

    class Relay(Provider):
        async def complete(self, request, on_delta):
            route = replace(request.route, wire_api="responses")
            return await models.complete(replace(request, route=route), on_delta)

    bridge.add_provider("relay", Relay())
    bridge.listen("*", heard.put_nowait)
    await host.call("config.set", key="model_providers.scripted.wire_api", value="relay")
    model.script("done")
    assert (await host.run("go"))["text"] == "done"
    types = []
    while "turn.finished" not in types:
        types.append((await heard.get())["type"])
    assert types.count("model.finished") == 1
