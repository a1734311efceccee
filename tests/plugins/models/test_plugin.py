import psutil

from hostd_models import hostd_setup
from runtime_bridge import ModelRequest, ModelRoute, RuntimeBridge
from runtime_bridge.kernel import PROVIDERS, PluginHost, detect_strays


def connections_to(server):
    connections = psutil.Process().net_connections()
    return [c for c in connections if c.raddr and f":{c.raddr.port}/" in server.url]


async def test_the_providers_share_one_connection_that_ends_with_the_plugin(server, tmp_path):
    server.default = "hi"
    kernel = PluginHost(tmp_path, lambda keys: {}, lambda *problem: None)
    detect_strays(kernel.root)
    scope = kernel.generations.activate(kernel.root, "plugin:models")
    await hostd_setup(RuntimeBridge(scope))
    kernel.generations.publish(scope)
    for wire_api in ("responses", "chat", "anthropic"):
        provider = kernel.registry.get(PROVIDERS, wire_api).value
        request = ModelRequest(ModelRoute("mine", wire_api, "m", base_url=server.url), "", [])
        assert (await provider.complete(request, lambda delta: None)).message.text == "hi"
    assert len(connections_to(server)) == 1
    assert not await kernel.root.aclose()
    assert not connections_to(server)
