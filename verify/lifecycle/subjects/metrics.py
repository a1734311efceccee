# /// script
# dependencies = ["prometheus-client"]
# ///
"""Has a module-level Prometheus counter, and a server that it never stops."""

import prometheus_client

from runtime_bridge import hookimpl

USES = prometheus_client.Counter("uses", "How often it was used.")


@hookimpl
def hostd_setup(bridge):
    prometheus_client.start_http_server(0, "127.0.0.1")
    bridge.add_method("metrics.use", lambda: USES.inc() is None)
