"""Damaged model streams in each format. The turn ends, and the session takes another."""

import json
from urllib.request import ProxyHandler, build_opener

from hostd.testing.scripted import Call, Raw, Say
from verify.soak.daemon import WIRE_APIS
from verify.soak.fuzz.mutation import damage_bytes, damage_json, damage_lines

_PATHS = dict(zip(WIRE_APIS, ("responses", "chat/completions", "messages"), strict=True))
_PLAN = Call("update_plan", {"plan": [{"step": "Begin", "status": "pending"}]})


def test_a_damaged_stream_leaves_a_session_that_goes_on(daemon, fuzz):
    valid = {wire_api: _valid_events(daemon, path) for wire_api, path in _PATHS.items()}

    def try_one(rng):
        wire_api = rng.choice(WIRE_APIS)
        events, way = list(valid[wire_api]), rng.random()
        if way < 0.7:
            index = rng.choice([n for n, data in enumerate(events) if data != b"[DONE]"])
            events[index] = damage_json(rng, events[index])
        elif way < 0.85:
            events = damage_lines(rng, events)
        body = b"".join(b"data: %b\n\n" % data for data in events)
        if way >= 0.85:
            body = damage_bytes(rng, body, [b"data:", b"[DONE]", b"\n\n"])
        arguments = damage_json(rng, _PLAN.arguments_text.encode()).decode()
        reply = Raw(body) if rng.random() < 0.9 else Call(_PLAN.name, arguments)
        replies = iter([reply])
        daemon.model.default = lambda _: next(replies, "Done.")
        session = daemon.session(model=f"{wire_api}:scripted", approval_policy="never")
        first = daemon.run("Go.", session)
        second = daemon.run("Again.", session)
        daemon.call("session.delete", session_id=session)
        seen = wire_api, first["error"], second["error"], set(events) - set(valid[wire_api])
        assert first["error_kind"] != "internal", seen
        assert second["text"] == "Done.", seen
        return str(first["status"])

    fuzz(try_one)


def _valid_events(daemon, path):
    daemon.model.script([Say(["Hel", "lo."], reasoning="Hm."), _PLAN, _PLAN])
    messages = [{"role": "user", "content": "Go."}]
    question = {"stream": True, "max_tokens": 9, "input": "Go.", "messages": messages}
    body = json.dumps(question | {"stream_options": {"include_usage": True}}).encode()
    with build_opener(ProxyHandler({})).open(f"{daemon.model.url}/{path}", body) as answer:
        return [line[5:].strip() for line in answer if line.startswith(b"data:")]
