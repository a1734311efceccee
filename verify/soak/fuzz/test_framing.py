"""Damaged requests, in chunks of any size. Each gets JSON-RPC back, and the next one is served."""

import json
import socket

from verify.soak.daemon import request
from verify.soak.fuzz.mutation import damage_bytes, damage_json

_LAST_ID = 777_777_777


def test_a_damaged_request_is_answered_and_the_next_is_served(daemon, fuzz):
    session, cwd = daemon.session(), str(daemon.workspace)
    said = {"role": "user", "text": "Hello."}
    call = {"call_id": "c", "name": "shell", "arguments": "{}"}
    items = [said, {"role": "assistant", "text": "", "calls": [call]}]
    items += [{"role": "tool", "call_id": "c", "status": "completed", "text": "x"}]
    plan = {"plan": [{"step": "Begin", "status": "pending"}]}
    valid = [
        request("host.info"),
        request("session.create", cwd=cwd, approvals="deny", env={"A": "b"}, origin="fuzz"),
        request("session.events", session_id=session, after=0, limit=3),
        request("session.list", cwd=cwd, limit=1),
        request("session.search", query="hello", limit=1),
        request("session.restore", session_id=session, seq=2),
        request("session.import", cwd=cwd, origin="fuzz", items=[*items, {"compacted": [said]}]),
        request("turn.steer", session_id=session, input=[{"type": "text", "text": "Hi."}]),
        request("tool.call", session_id=session, name="update_plan", arguments=plan),
        request("audit.query", kind="act*", since="2020-01-31", after=0, limit=1),
        request("policy.check", path="a", access="read", cwd=cwd),
    ]
    valid.append(b"[%b,%b]" % (valid[0].strip(), valid[2].strip()))

    def try_one(rng):
        line = rng.choice(valid).strip()
        line = damage_bytes(rng, line) if rng.random() < 0.5 else damage_json(rng, line)
        data = line + b"\n" + request("host.info", _LAST_ID)
        with daemon.dial() as connection, connection.makefile("rb") as reader:
            connection.settimeout(30)
            cuts = sorted(rng.choices(range(len(data)), k=3))
            for start, stop in zip([0, *cuts], [*cuts, len(data)], strict=True):
                connection.sendall(data[start:stop])
            connection.shutdown(socket.SHUT_WR)
            lines = [json.loads(text.decode(), parse_constant=_not_json) for text in reader]
        answers = [one for each in lines for one in (each if isinstance(each, list) else [each])]
        kinds = [answer["error"]["data"]["kind"] for answer in answers if "error" in answer]
        served = [answer for answer in answers if answer["id"] == _LAST_ID and "result" in answer]
        assert len(served) == 1, line[:400]
        assert "internal" not in kinds, line[:400]
        return "refused" if kinds else "served"

    fuzz(try_one)


def _not_json(constant):
    raise ValueError(f"the daemon sent {constant}, which is not JSON")
