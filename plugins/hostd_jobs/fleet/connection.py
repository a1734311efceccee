"""The connection to Temporal. It is made at first use, so the plugin loads without it."""

import os
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import anyio
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, TLSConfig

from runtime_bridge import Audit, Check, Credentials, HostError, hookimpl

from ..settings import Settings

TIMEOUT = timedelta(seconds=15)


class TemporalConnection:
    """A Temporal client that connects when it is first needed."""

    def __init__(self, settings: Settings, credentials: Credentials, audit: Audit) -> None:
        assert settings.temporal
        self._address = settings.temporal
        self._settings = settings
        self._audit = audit
        self._api_key = credentials.get(settings.api_key_env) if settings.api_key_env else None
        if settings.api_key_env and not self._api_key:
            raise HostError(f"{settings.api_key_env}, Temporal's key, is neither set nor stored.")
        self._tls = _tls(settings)
        self._client: Client | None = None
        self._connecting = anyio.Lock()

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        """Yield the client, and convert Temporal's errors to ones that name the server."""
        try:
            yield self._client or await self._connect()
        except (RPCError, TimeoutError) as error:
            raise self._unavailable(error) from None

    async def check_namespace(self) -> None:
        request = DescribeNamespaceRequest(namespace=self._settings.namespace)
        async with self.client() as client:
            await client.workflow_service.describe_namespace(request, retry=True, timeout=TIMEOUT)

    def close(self) -> None:
        """End the connection. The next use connects again."""
        if client := self._client:
            # The SDK has no `close`, and its threads may hold a client long after its last use.
            client.service_client._bridge_client = None  # type: ignore[attr-defined]
        self._client = None

    @hookimpl
    async def hostd_doctor(self) -> list[Check]:
        try:
            async with self.client() as client:
                await client.count_workflows("WorkflowId = ''", rpc_timeout=TIMEOUT)
        except HostError as error:
            return [Check("fleet", "error", str(error), "See [plugins.jobs] in config.toml.")]
        return [Check("fleet", "ok", f"Temporal at {self._address}")]

    async def _connect(self) -> Client:
        with anyio.fail_after(TIMEOUT.total_seconds()):
            async with self._connecting:
                try:
                    self._client = self._client or await Client.connect(
                        self._address,
                        namespace=self._settings.namespace,
                        api_key=self._api_key and self._api_key.strip(),
                        tls=self._tls,
                        runtime=_runtime(),
                        identity=f"hostd {os.getpid()}@{socket.gethostname()}",
                    )
                except (RuntimeError, ValueError) as error:
                    raise self._unavailable(error) from None
        self._audit.record("connection", host=self._address, decision="allow", purpose="temporal")
        return self._client

    def _unavailable(self, error: Exception) -> HostError:
        innermost = re.findall(r'message: "([^"]+)"', str(error))  # the SDK dumps Rust's structures
        cause = innermost[-1] if innermost else str(error)[:500].rstrip(".") or "no answer in time"
        return HostError(f"Temporal at {self._address}: {cause}", kind="unavailable")


def _runtime() -> Runtime:
    """The SDK's threads. After a failed restart the daemon is a fork, which needs its own."""
    default = Runtime.default()
    by_process: dict[int, Runtime] = vars(default).setdefault("by_process", {os.getpid(): default})
    if os.getpid() not in by_process:
        by_process[os.getpid()] = Runtime(telemetry=TelemetryConfig())
    return by_process[os.getpid()]


def _tls(settings: Settings) -> TLSConfig | bool:
    files = (settings.tls_ca, settings.tls_cert, settings.tls_key)
    if not (any((*files, settings.api_key_env)) if settings.tls is None else settings.tls):
        return False
    try:
        ca, cert, key = (Path(file).expanduser().read_bytes() if file else None for file in files)
    except OSError as error:
        raise HostError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return TLSConfig(ca, settings.tls_server_name, cert, key)
