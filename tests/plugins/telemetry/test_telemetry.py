import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from hostd.testing import Call, Fail, Say, ScratchHost


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.bodies[self.path] += body  # concatenated protobuf messages merge
            server.authorization = self.headers["authorization"]
            self.send_response(200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = {"/v1/traces": b"", "/v1/metrics": b""}
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def one_turn(tmp_path, model, collector, settings=""):
    config = f'[plugins.telemetry]\nendpoint = "http://127.0.0.1:{collector.server_port}"\n'
    model.script(Fail(retry_after=0), Call("echo", {"text": "walrus"}))
    model.script(Say("walrus", input_tokens=70))
    async with ScratchHost(tmp_path, model, config + settings) as host:
        host.bridge().add_tool("echo", lambda text: text)
        text = "a walrus".ljust(15_989) + "opensesame-123"  # across the place where it is cut
        await host.run(text, env={"MY_TOKEN": "opensesame-123"})
        assert await host.call("plugin.unload", name="telemetry") == {"problems": []}


async def test_a_turn_is_one_trace_with_no_text(tmp_path, model, collector, monkeypatch):
    monkeypatch.setenv("COLLECTOR_KEY", "Bearer k")
    await one_turn(tmp_path, model, collector, 'secret_headers.Authorization = "COLLECTOR_KEY"')
    traces = ExportTraceServiceRequest.FromString(collector.bodies["/v1/traces"])
    *steps, turn = [span for each in traces.resource_spans for span in each.scope_spans[0].spans]
    chat = "chat scripted"
    assert [step.name for step in steps] == [chat, chat, "execute_tool echo", chat]
    assert (turn.name, {step.parent_span_id for step in steps}) == ("invoke_agent", {turn.span_id})
    assert "error.type" in {attribute.key for attribute in steps[0].attributes}
    assert {a.key: a.value.int_value for a in steps[-1].attributes}[
        "gen_ai.usage.input_tokens"
    ] == 70
    attributes = {a.key: a.value.string_value for a in steps[-1].attributes}
    assert attributes["gen_ai.provider.name"] == "scripted"
    assert "gen_ai.usage.cache_read.input_tokens" in attributes

    metrics = ExportMetricsServiceRequest.FromString(collector.bodies["/v1/metrics"])
    names = {metric.name for metric in metrics.resource_metrics[0].scope_metrics[0].metrics}
    assert {"gen_ai.client.token.usage", "gen_ai.client.operation.duration"} <= names
    assert b"walrus" not in b"".join(collector.bodies.values())
    assert collector.authorization == "Bearer k"


async def test_content_is_sent_on_request_and_masked(tmp_path, model, collector):
    await one_turn(tmp_path, model, collector, "include_content = true")
    assert collector.bodies["/v1/traces"].count(b"walrus") == 4
    assert b"opensesame" not in collector.bodies["/v1/traces"]


async def test_with_no_endpoint_it_holds_nothing(host):
    items = (await host.call("host.resources"))["items"]
    assert {item["kind"] for item in items if item["owner"] == "plugin:telemetry"} == {"scope"}
