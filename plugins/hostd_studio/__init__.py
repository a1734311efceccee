"""Studio: a web app to watch, steer and govern the agents."""

from runtime_bridge import RuntimeBridge, hookimpl

from .studio import Studio


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    bridge.restart_on_reload()  # a WebSocket would never drain; its page reconnects instead
    studio = Studio(bridge, await bridge.require("audit"))
    bridge.add_method("studio.open", studio.open)
    bridge.add_method("studio.logout", studio.logout)
    bridge.add_method("studio.watch", studio.watch)
    bridge.add_method("studio.callback", studio.callbacks.wait)
    studio.resume()
