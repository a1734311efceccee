"""For testing plugins: a real Host in a scratch home, a scripted model, and a check for leaks.

With `pytest_plugins = ["hostd.testing.fixtures"]` they are the fixtures `host`, `model` and
`no_leaks`.
"""

from ._host import ScratchHost
from ._leaks import assert_no_leaks
from .scripted import Call, Cut, Fail, Hold, Raw, Reply, Request, Say, ScriptedModel

__all__ = [
    "Call",
    "Cut",
    "Fail",
    "Hold",
    "Raw",
    "Reply",
    "Request",
    "Say",
    "ScratchHost",
    "ScriptedModel",
    "assert_no_leaks",
]
