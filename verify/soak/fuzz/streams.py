"""Damaged model streams in each format. The turn ends, and the session takes another."""

import json
import random
from collections.abc import Callable
from urllib.request import ProxyHandler, build_opener

from hostd.testing.scripted import Call, Raw, Reply, Say

from ...kit import Check
from ..rig import WIRE_APIS, CappedDaemon
from .mutation import damage_bytes, damage_json, damage_lines

_PATHS = dict(zip(WIRE_APIS, ("responses", "chat/completions", "messages"), strict=True))
_PLAN = Call("update_plan", {"plan": [{"step": "Begin", "status": "pending"}]})


def prepare(daemon: CappedDaemon, dice: random.Random, check: Check) -> Callable[[], str]:
    valid = {wire_api: _valid_events(daemon, path) for wire_api, path in _PATHS.items()}

    def try_one() -> str:
        wire_api = dice.choice(WIRE_APIS)
        events, way = list(valid[wire_api]), dice.random()
        if way < 0.7:
            index = dice.choice([n for n, data in enumerate(events) if data != b"[DONE]"])
            events[index] = damage_json(dice, events[index])
        elif way < 0.85:
            events = damage_lines(dice, events)
        body = b"".join(b"data: %b\n\n" % data for data in events)
        if way >= 0.85:
            body = damage_bytes(dice, body, [b"data:", b"[DONE]", b"\n\n"])
        arguments = damage_json(dice, _PLAN.arguments_text.encode()).decode()
        reply: Reply = Raw(body) if dice.random() < 0.9 else Call(_PLAN.name, arguments)
        replies = iter([reply])
        daemon.model.default = lambda _: next(replies, "Done.")
        session = daemon.session(model=f"{wire_api}:scripted", approval_policy="never")
        first = daemon.run("Go.", session)
        second = daemon.run("Again.", session)
        daemon.call("session.delete", session_id=session)
        seen = wire_api, first["error"], second["error"], set(events) - set(valid[wire_api])
        check.expect(first["error_kind"] != "internal", "no error is an internal one", seen)
        check.expect(second["text"] == "Done.", "the next turn's history is valid", seen)
        return str(first["status"])

    return try_one


def _valid_events(daemon: CappedDaemon, path: str) -> list[bytes]:
    daemon.model.script([Say(["Hel", "lo."], reasoning="Hm."), _PLAN, _PLAN])
    messages = [{"role": "user", "content": "Go."}]
    question = {"stream": True, "max_tokens": 9, "input": "Go.", "messages": messages}
    body = json.dumps(question | {"stream_options": {"include_usage": True}}).encode()
    with build_opener(ProxyHandler({})).open(f"{daemon.model.url}/{path}", body) as answer:
        return [line[5:].strip() for line in answer if line.startswith(b"data:")]
