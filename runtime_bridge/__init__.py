"""Everything that a hostd plugin imports. Start with `RuntimeBridge` and `hookimpl`.

`_public.py` lists the names. They are loaded on first use, so that a client which imports only
`runtime_bridge.protocol` does not pay for the kernel, asyncio and pydantic.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        # `from runtime_bridge import protocol` asks here before it imports the submodule.
        if name != "protocol" and name in __dir__():
            return getattr(import_module("._public", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [name for name in dir(import_module("._public", __name__)) if name[0] != "_"]
