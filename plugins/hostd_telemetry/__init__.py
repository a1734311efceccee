"""OpenTelemetry traces and metrics. With no endpoint it does nothing, and imports nothing."""

from importlib import import_module

import anyio.to_thread
from pydantic import BaseModel, ConfigDict, Field

from runtime_bridge import HostError, RuntimeBridge, hookimpl


class Settings(BaseModel):
    """The table `[plugins.telemetry]`."""

    model_config = ConfigDict(extra="forbid")

    endpoint: str | None = Field(
        None, pattern="^https?://", description="An OTLP/HTTP collector: http://localhost:4318"
    )
    secret_headers: dict[str, str] = Field(
        {}, description="For each header, the variable or stored credential that holds its value."
    )
    service_name: str = "hostd"
    include_content: bool = Field(False, description="Also send prompts, arguments and output.")


@hookimpl
async def hostd_setup(bridge: RuntimeBridge) -> None:
    settings = bridge.settings(Settings)
    if not settings.endpoint:
        return
    credentials, policy = await bridge.require("credentials"), await bridge.require("policy")
    headers = {header: credentials.get(name) for header, name in settings.secret_headers.items()}
    if unset := [settings.secret_headers[header] for header in headers if not headers[header]]:
        raise HostError(f"{unset[0]} is neither set nor stored. Run `hostd login {unset[0]}`.")
    try:  # in a thread, since it takes long enough to hold up turns
        await anyio.to_thread.run_sync(import_module, f"{__name__}.export")
    except ImportError:
        raise HostError(
            "Install the `telemetry` extra: make install EXTRAS=local,telemetry"
        ) from None
    from .export import Exporter
    from .recorder import Recorder

    version = (await bridge.call("host.info"))["version"]
    exporter = Exporter(bridge, settings.endpoint, headers, settings.service_name, version)
    recorder = Recorder(
        exporter.tracer, exporter.meter, policy.mask if settings.include_content else None
    )
    bridge.defer(recorder.close)
    bridge.listen("*", recorder.record)
