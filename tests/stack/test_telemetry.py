"""Exported traces, decoded with OpenTelemetry's own protobuf types."""

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from agentlog import limits
from agentlog.runtime.telemetry.job import is_configured
from agentlog.runtime.telemetry.spans import CAPTURE
from tests.hubs.support import desk, refund
from tests.support.partner import tool
from tests.support.waiting import until

TRACE, PARENT = "4b" * 16, "0f" * 8


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


class Collector:
    def __init__(self):
        self.spans, self.bodies, self.refused, self.is_down = [], b"", 0, False
        self.refuses = lambda body: False

    async def receive(self, request):
        assert (request.path, request.headers["x-team"]) == ("/v1/traces", "ours")
        body = await request.read()
        if self.is_down:
            self.refused += 1
            return web.Response(status=500)
        if self.refuses(body):
            return web.Response(status=400)
        self.bodies += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.service = attributes(batch.resource)["service.name"]
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return web.Response()

    def roots(self):
        return {
            attributes(span)["agentlog.run.id"]: span for span in self.spans if "agentlog.run.id" in attributes(span)
        }


@pytest.fixture
async def collector(aiohttp_raw_server):
    collector = Collector()
    url = str((await aiohttp_raw_server(collector.receive)).make_url(""))
    collector.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=ours"}
    return collector


async def test_a_run_joins_its_callers_trace_and_is_sent_after_an_outage_and_a_kill(spawn, model, hub, collector):
    server, collector.is_down = await spawn(desk(model, hub.url), env=collector.env), True
    partner = await server.partner()
    model.script += [refund("hush"), "hush", "hush", web.Response(status=400, text="hush")]
    joined = await partner.call("bot", "hush", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    await partner.call("bot", "not sampled", headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    failed = await partner.call("bot", "hush", headers={"traceparent": "nonsense"})
    await until(lambda: collector.refused)
    await server.stop()
    collector.is_down = False
    await server.restart()
    await until(lambda: failed["runId"] in collector.roots())
    assert (collector.service, collector.roots().keys()) == ("agentlog", {joined["runId"], failed["runId"]})
    root = collector.roots()[joined["runId"]]
    assert (root.name, root.trace_id.hex(), root.parent_span_id.hex()) == ("invoke_agent bot", TRACE, PARENT)
    steps = list({span.span_id: span for span in collector.spans if span.parent_span_id == root.span_id}.values())
    assert [span.name for span in steps] == ["tools", "chat bot", "tools", "execute_tool refund", "chat bot"]
    assert all(root.start_time_unix_nano <= s.start_time_unix_nano < s.end_time_unix_nano for s in steps)
    usage = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 5, "gen_ai.provider.name": "openai"}
    assert usage.items() <= attributes(steps[1]).items()
    alone = [span for span in collector.spans if span.trace_id.hex() == failed["runId"] and span.status.code == 2]
    assert {(span.name, attributes(span)["error.type"]) for span in alone} == {
        ("invoke_agent bot", "EXECUTION_FAILED"),
        ("chat bot", "error"),
    }
    assert b"hush" not in collector.bodies


async def test_a_span_that_is_always_refused_holds_up_no_other(spawn, model, hub, collector):
    server = await spawn(desk(model, hub.url), env=collector.env)
    collector.refuses = lambda body: b"execute_tool refund" in body
    partner = await server.partner()
    model.script.append(refund())
    first, later = await partner.call("bot"), await partner.call("bot")
    await until(lambda: later["runId"] in collector.roots())
    names = [span.name for span in collector.spans if span.trace_id.hex() == first["runId"]]
    assert names == ["invoke_agent bot", "tools", "chat bot", "tools", "chat bot"]
    assert f"refuses the span 'execute_tool refund' of trace {first['runId']}" in server.log_file.read_text()


async def test_text_is_exported_when_asked_for_and_mcp_can_name_the_trace(spawn, model, hub, collector):
    server = await spawn(desk(model, hub.url), env=collector.env | {CAPTURE: "true", "OTEL_SERVICE_NAME": "desk"})
    partner = await server.partner()
    model.script += [refund("the-order"), "the-answer" + "." * 10**6]
    params = {"name": tool("bot"), "arguments": {"requestId": "r", "message": "the-question"}}
    message = partner.message("tools/call", params | {"_meta": {"traceparent": f"00-{TRACE}-{PARENT}-01"}})
    async with partner.post(message) as response:
        await response.read()
    (root,) = (await until(collector.roots)).values()
    assert (collector.service, root.trace_id.hex()) == ("desk", TRACE)
    assert "the-question" in attributes(root)["gen_ai.input.messages"]
    assert "the-answer" in attributes(root)["gen_ai.output.messages"]
    assert len(attributes(root)["gen_ai.output.messages"]) < 2 * limits.SPAN_TEXT_CHARS
    (call,) = [attributes(span) for span in collector.spans if span.name == "execute_tool refund"]
    assert call["gen_ai.tool.call.arguments"] == '{"order":"the-order"}'


def test_it_is_off_unless_an_endpoint_is_named_and_can_be_switched_off(monkeypatch):
    assert not is_configured()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:1")
    assert is_configured()
    for name, value in (("OTEL_TRACES_EXPORTER", "none"), ("OTEL_SDK_DISABLED", "TRUE")):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            assert not is_configured()
