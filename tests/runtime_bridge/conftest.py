import pytest

from runtime_bridge import RuntimeBridge
from runtime_bridge.kernel import PluginHost, detect_strays


class Rig:
    """A bare kernel, and the problems that it has reported."""

    def __init__(self, folder):
        self.problems = []
        self.kernel = PluginHost(
            folder, lambda path: {}, lambda scope, problem, error: self.problems.append(problem)
        )
        detect_strays(self.kernel.root)
        self.host = RuntimeBridge(self.kernel.root)

    def impatient(self):
        self.kernel.root.supervisor.deadline = 0.05

    def staged(self, name="demo"):
        return RuntimeBridge(self.kernel.generations.activate(self.kernel.root, f"plugin:{name}"))

    def publish(self, bridge):
        self.kernel.generations.publish(bridge._scope)
        return bridge

    def plugin(self, name="demo"):
        return self.publish(self.staged(name))

    def restarting(self, bridge):
        return self.kernel.registry.holding(bridge._scope.walk())

    def items(self, owner="plugin:demo"):
        items = self.kernel.census()["items"]
        return [item for item in items if item["owner"] == owner and item["kind"] != "scope"]

    def kinds(self):
        return [item["kind"] for item in self.items()]


@pytest.fixture
async def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    await rig.kernel.root.aclose()
