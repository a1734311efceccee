"""A model that says what a test tells it to, over real HTTP, in all three wire formats."""

from ._replies import Call, Cut, Fail, Hold, Raw, Reply, Say
from ._requests import Request
from ._server import ScriptedModel

__all__ = ["Call", "Cut", "Fail", "Hold", "Raw", "Reply", "Request", "Say", "ScriptedModel"]
