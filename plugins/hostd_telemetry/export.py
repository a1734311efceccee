"""The SDK's providers, owned by the plugin's scope. The process-wide ones are left alone."""

from collections.abc import Mapping

import anyio.to_thread
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from runtime_bridge import RuntimeBridge

TIMEOUT = 2.0
"""Seconds for one export with its retries. A collector that is down must not delay an unload."""


class Exporter:
    """A tracer and a meter that export to an OTLP collector until the plugin unloads."""

    def __init__(
        self,
        bridge: RuntimeBridge,
        endpoint: str,
        headers: Mapping[str, str],
        service: str,
        version: str,
    ) -> None:
        resource = Resource.create({"service.name": service, "service.version": version})
        base = endpoint.rstrip("/").removesuffix("/v1/traces")

        traces = TracerProvider(resource=resource, shutdown_on_exit=False)
        bridge.defer(lambda: anyio.to_thread.run_sync(traces.shutdown))
        spans = OTLPSpanExporter(f"{base}/v1/traces", headers=dict(headers), timeout=TIMEOUT)
        traces.add_span_processor(BatchSpanProcessor(spans))
        self.tracer = traces.get_tracer("hostd", version)

        bridge.defer(lambda: anyio.to_thread.run_sync(metrics.shutdown))
        points = OTLPMetricExporter(f"{base}/v1/metrics", headers=dict(headers), timeout=TIMEOUT)
        reader = PeriodicExportingMetricReader(points)
        metrics = MeterProvider([reader], resource, shutdown_on_exit=False)
        self.meter = metrics.get_meter("hostd", version)
