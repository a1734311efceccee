"""Routes model requests, and marks each with its generation. An old generation writes late."""

from dataclasses import replace

from pydantic import BaseModel

from runtime_bridge import (
    ModelRequest,
    ModelResponse,
    Models,
    OnDelta,
    Provider,
    RuntimeBridge,
    ScopeClosed,
    hookimpl,
)


class Settings(BaseModel):
    fault: str = ""


class Router(Provider):
    def __init__(self, models: Models, mark: int) -> None:
        self._models = models
        self._mark = mark

    async def complete(self, request: ModelRequest, on_delta: OnDelta) -> ModelResponse:
        model = f"{request.route.model} by {self._mark}"
        route = replace(request.route, wire_api="responses", model=model)
        return await self._models.complete(replace(request, route=route), on_delta)


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    stale = bridge.settings(Settings).fault == "stale route"
    router = Router(await bridge.require("models"), bridge.generation - stale)
    route = bridge.add_provider("routed", router)
    bridge.every(3600, print)

    async def clean_up_late() -> None:
        await bridge.call("latch.wait", {"name": f"cleanup {bridge.generation}"})
        try:
            bridge.add_provider("routed", router)
        except ScopeClosed:
            await bridge.call("latch.open", {"name": f"refused {bridge.generation}"})

    async def write_late() -> str:
        bridge.defer(clean_up_late)
        await bridge.call("latch.wait", {"name": f"write {bridge.generation}"})
        route.release()
        bridge.add_provider("routed", router)
        await bridge.call("latch.wait", {"name": f"return {bridge.generation}"})
        return "written"

    bridge.add_method("router.write_late", write_late)
